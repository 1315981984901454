"""Having the ledger timestamped: now, or every so often from a thread that no call waits for."""

import logging
import os
import threading
import weakref

from sayso.authority.times import Duration, seconds
from sayso.ledger import timestamps
from sayso.ledger.ledger import Ledger
from sayso.recording.recorder import Recorder


def timestamp(recorder: Recorder, url: str) -> int:
    """Have all that is on record timestamped, and return the entry that keeps the answer."""
    checkpoint = recorder.ledger.checkpoint()
    facts = timestamps.request_timestamp(url, checkpoint)
    exact = {"tsa": timestamps.authority_name(url), "entries": checkpoint.size}
    return recorder.record(timestamps.KIND, exact=exact, facts=facts)


def _has_news(ledger: Ledger) -> bool:
    latest = next(ledger.entries(kind=timestamps.KIND, newest_first=True), None)
    covered = timestamps.size_stamped(latest.leaf) if latest else 0
    return any(entry.leaf.kind != timestamps.KIND for entry in ledger.entries(covered))


class Stamper:
    """One guard's share in the thread that timestamps its ledger."""

    def __init__(self, recorder: Recorder, url: str, every: Duration) -> None:
        timestamps.authority_name(url)  # report a wrong setting or a missing extra now
        timestamps.client()
        interval = seconds(every, "tsa_every")
        key = (os.getpid(), id(recorder.store), url, interval)
        worker = _workers.get(key)
        if worker is None or not worker.join(self):
            worker = _workers[key] = _Worker(recorder, url, interval, self)
        self._worker = worker

    def close(self) -> None:
        """Stamp what is left. An authority that hangs is given up on."""
        self._worker.leave(self)


class _Worker:
    """The thread that the guards on one ledger share. It keeps none of them alive."""

    def __init__(self, recorder: Recorder, url: str, every: float, first: Stamper) -> None:
        self._recorder = recorder
        self._url = url
        self._every = every
        self._members = weakref.WeakSet([first])
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="sayso-stamper", daemon=True)
        self._thread.start()

    def join(self, member: Stamper) -> bool:
        """Add a member, unless the thread is already stopping."""
        with self._lock:
            self._members.add(member)
            return not self._closing.is_set()

    def leave(self, member: Stamper) -> None:
        """Remove a member. It waits for a timestamp of what is on record now."""
        with self._lock:
            self._members.discard(member)
            if self._members:
                stamping = threading.Thread(target=self._stamp, name="sayso-stamper", daemon=True)
                stamping.start()
            else:
                stamping = self._thread
                self._closing.set()
        stamping.join(timestamps.TIMEOUT + 1)

    def _work(self) -> None:
        last = False
        while not last:
            last = self._closing.wait(self._every)
            self._stamp()

    def _stamp(self) -> None:
        try:
            if _has_news(self._recorder.ledger):
                timestamp(self._recorder, self._url)
        except Exception as error:  # the next turn tries again, and verification reports the gap
            logging.getLogger("sayso").error("the ledger could not be timestamped: %s", error)


_workers: weakref.WeakValueDictionary[tuple[int, int, str, float], _Worker] = weakref.WeakValueDictionary()
