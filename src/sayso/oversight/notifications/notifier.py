"""The threads that send: one for each destination, shared by a process's guards that are on one ledger.

No call ever waits for them, and they keep no guard alive.
"""

import atexit
import logging
import os
import threading
import time
import weakref
from contextvars import Context

from sayso.authority.policy import Policy
from sayso.oversight.notifications.courier import BURST, Courier
from sayso.oversight.notifications.destinations import destinations_of
from sayso.recording.recorder import Recorder

POLL = 0.5  # seconds between looks at the ledger
LAST_WAIT = 2  # seconds for which closing waits for what is unsent

_log = logging.getLogger("sayso")


class _CourierThread:
    """The thread that keeps one courier going, for as long as any of its notifiers is open and alive."""

    def __init__(self, courier: Courier, first: "Notifier") -> None:
        self._courier = courier
        self._members = weakref.WeakSet([first])
        self._lock = threading.Lock()
        self._ending = threading.Event()
        self._last_problem = ""
        self.thread = threading.Thread(target=self._work, name="sayso-notifier", daemon=True)
        Context().run(self.thread.start)  # in an empty context, so that it is part of no run

    def join(self, member: "Notifier") -> bool:
        """Add a member, unless the thread is ending or was left behind by a fork."""
        if not self.thread.is_alive():
            return False
        with self._lock:
            self._members.add(member)
            return not self._ending.is_set()

    def leave(self, member: "Notifier") -> bool:
        """Remove a member. Returns whether it was the last, so that the thread now ends."""
        if not self.thread.is_alive():
            return False
        with self._lock:
            self._members.discard(member)
            if not self._members:
                self.end()
            return self._ending.is_set()

    def end(self) -> None:
        """Have the thread take one last step."""
        self._ending.set()

    def _work(self) -> None:
        while not self._ending.wait(POLL):
            self._step(BURST)
            with self._lock:
                if not self._members:  # its guards were dropped without being closed
                    self.end()
        self._step(2 * BURST)  # nobody may be left to send what waits for its turn

    def _step(self, burst: int) -> None:
        problem = ""
        try:
            self._courier.step(burst)
        except Exception as error:  # the outbox keeps everything, and the next step tries again
            problem = str(error)
            if problem != self._last_problem:
                _log.error("notifications for %s are held up: %s", self._courier.destination.name, problem)
        self._last_problem = problem


class Notifier:
    """One guard's share in sending what its policy's `[notify]` table asks for.

    Raises `ConfigError` if that table is wrong, or a variable that it names is not set.
    """

    def __init__(self, recorder: Recorder, policy: Policy) -> None:
        self._recorder = recorder
        self._destinations = destinations_of(policy)
        self._workers: list[_CourierThread] = []

    def start(self) -> None:
        """See that the threads run. Call it again after `close` or a fork."""
        if self._workers and self._workers[0].thread.is_alive():
            return
        workers = []
        for destination in self._destinations:
            key = (os.getpid(), id(self._recorder.store), destination.id)
            worker = _running.get(key)
            if worker is None or not worker.join(self):
                worker = _running[key] = _CourierThread(Courier(self._recorder, destination), self)
            workers.append(worker)
        self._workers = workers

    def close(self) -> None:
        """Stop, after a short wait for what is unsent. The rest stays in the outbox."""
        workers = self._workers
        self._workers = []
        _wait_for([worker for worker in workers if worker.leave(self)])


def _wait_for(workers: list[_CourierThread]) -> None:
    deadline = time.monotonic() + LAST_WAIT
    for worker in workers:
        worker.thread.join(max(0, deadline - time.monotonic()))


@atexit.register
def _send_before_exit() -> None:
    """A script that ends with a held call must still tell somebody."""
    workers = list(_running.values())
    for worker in workers:
        worker.end()
    _wait_for(workers)


_running: weakref.WeakValueDictionary[tuple[int, int, str], _CourierThread] = weakref.WeakValueDictionary()
