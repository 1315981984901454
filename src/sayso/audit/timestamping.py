"""Having the ledger timestamped: now, or every so often from a thread that no call waits for."""

import logging
import threading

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
    def __init__(self, recorder: Recorder, url: str, every: Duration) -> None:
        timestamps.authority_name(url)  # report a wrong setting or a missing extra now
        timestamps.client()
        self._recorder = recorder
        self._url = url
        self._every = seconds(every, "tsa_every")
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="sayso-stamper", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        last = False
        while not last:
            last = self._closing.wait(self._every)
            try:
                if _has_news(self._recorder.ledger):
                    timestamp(self._recorder, self._url)
            except Exception as error:  # the next turn tries again, and verification reports the gap
                logging.getLogger("sayso").error("the ledger could not be timestamped: %s", error)

    def close(self) -> None:
        """Stamp what is left, and stop. An authority that hangs is given up on."""
        self._closing.set()
        self._thread.join(timestamps.TIMEOUT + 1)
