"""Moving one destination's notices from the ledger to its receiver: queueing, grouping and retrying.

A message leaves the outbox only once its receiver has accepted it. So it may arrive twice, with the same
id, but a crash does not lose it. Times are in seconds.
"""

import logging
from bisect import bisect_left

from msgspec.structs import replace

from sayso import http_client
from sayso.oversight.notifications import events
from sayso.oversight.notifications.destinations import EVENTS, Destination
from sayso.oversight.notifications.notices import Notice, OutgoingMessage
from sayso.oversight.notifications.outbox import Outbox, Progress
from sayso.recording.recorder import Recorder

TIMEOUT = 15  # for a receiver's answer
LEASE = 60  # after which a try that never ended is taken over
LONGEST_BACKOFF = 300
GIVE_UP_AFTER = 3 * 24 * 3600
PACE = 10  # under a flood, one message goes out in this many seconds
BURST = 5  # messages that may go out before that pace applies
_STRETCH = 1024  # entries read at a time, so that no call waits long for the database

_log = logging.getLogger("sayso")


class Courier:
    """Moves one destination's notices from the ledger to its receiver, a step at a time."""

    def __init__(self, recorder: Recorder, destination: Destination) -> None:
        self.destination = destination
        self._recorder = recorder
        self._outbox = Outbox(recorder.store, destination.id)
        self._started = recorder.clock()
        self._scanned = 0  # ahead of the stored cursor while there is nothing to queue

    def step(self, burst: int = BURST) -> None:
        """Queue what is new, and make one try at sending if one is due."""
        self.collect()
        if (taken := self._take(burst)) and taken.sending:
            self._try(taken, taken.sending)

    def collect(self) -> None:
        """Queue the notices for all entries that no process has looked at."""
        ledger = self._recorder.ledger
        size = len(ledger)
        while self._scanned < size or not self._scanned:
            progress = self._outbox.progress()
            if progress is None:
                self._register(size)
                continue
            start = max(progress.cursor, self._scanned)
            stop = min(size, start + _STRETCH)
            if start >= stop:
                self._scanned = start
                return
            found = list(events.notices_between(ledger, start, stop, self.destination.expiry_warning))
            is_worth_a_write = found or stop - progress.cursor >= _STRETCH
            if not is_worth_a_write or self._outbox.advance(
                progress, replace(progress, cursor=stop), add=found
            ):
                self._scanned = stop

    def _register(self, size: int) -> None:
        """A new destination hears of what has happened since this courier was made, not of all history."""
        ledger = self._recorder.ledger
        first = bisect_left(range(size), self._started, key=lambda index: ledger[index].time)
        expiries = list(events.expiries_on_record(ledger, self.destination.expiry_warning, self._started))
        self._outbox.advance(None, Progress(list(self.destination.events), first), add=expiries)

    def _take(self, burst: int) -> Progress | None:
        """Take the right to make the next try, and return the progress that records it."""
        now = self._recorder.clock()
        progress = self._outbox.progress()
        if progress is None or now < progress.next_try:
            return None
        taken = replace(progress, next_try=now + LEASE)
        due: dict[str, Notice] = {}
        if progress.sending is None:
            if progress.paced_until > now + (burst - 1) * PACE or not (due := self._outbox.due(now)):
                return None
            notices = [notice for notice in due.values() if events.still_matters(self._recorder, notice)]
            if not notices:
                self._outbox.advance(progress, progress, remove=list(due))
                return None
            notices.sort(key=lambda notice: (EVENTS.index(notice.event), notice.time))
            paced_until = max(progress.paced_until, now) + PACE
            taken = replace(taken, sending=OutgoingMessage.of(notices, now), paced_until=paced_until)
        return taken if self._outbox.advance(progress, taken, remove=list(due)) else None

    def _try(self, taken: Progress, message: OutgoingMessage) -> None:
        pause = self.send(message, self._recorder.ledger.key.name)
        now = self._recorder.clock()
        if pause is not None and now > message.created + GIVE_UP_AFTER:
            _log.error("gave up on %d notifications for %s", message.total, self.destination.name)
            pause = None
        # Another process may have moved the cursor meanwhile, so start from the progress as it is now.
        while (current := self._outbox.progress()) and current.sending == message:
            if pause is None:
                after = replace(current, sending=None, tries=0, next_try=0)
            else:
                backoff = min(max(pause, 2**taken.tries), LONGEST_BACKOFF)
                after = replace(current, tries=taken.tries + 1, next_try=now + backoff)
            if self._outbox.advance(current, after):
                return

    def send(self, message: OutgoingMessage, ledger: str) -> int | None:
        """Make one request. Returns None if it was accepted, or else the seconds that it asks us to wait."""
        body, headers = self.destination.request(message, ledger)
        pause = 0
        try:
            reply = http_client.send(self.destination.url, body, headers, timeout=TIMEOUT, limit=1024)
            if 200 <= reply.status < 300:
                return None
            problem = f"it answered HTTP {reply.status}"
            asked = reply.headers.get("Retry-After", "")[:9]
            pause = int(asked) if asked.isdecimal() else 0
        except OSError as error:
            problem = str(error)
        _log.warning("a notification did not reach %s: %s", self.destination.name, problem)
        return pause
