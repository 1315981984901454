"""Having the ledger timestamped by an RFC 3161 authority: now, or every so often."""

from functools import partial

from sayso.audit.upkeep import Upkeep, has_news
from sayso.authority.times import Duration, seconds
from sayso.ledger import timestamps
from sayso.recording.recorder import Recorder


def timestamp(recorder: Recorder, url: str) -> int:
    """Have all that is on record timestamped, and return the entry that keeps the answer."""
    checkpoint = recorder.ledger.checkpoint()
    facts = timestamps.request_timestamp(url, checkpoint)
    exact = {"tsa": timestamps.authority_name(url), "entries": checkpoint.size}
    return recorder.record(timestamps.KIND, exact=exact, facts=facts)


def _timestamp_news(recorder: Recorder, url: str) -> None:
    latest = next(recorder.ledger.entries(kind=timestamps.KIND, newest_first=True), None)
    if has_news(recorder.ledger, timestamps.size_stamped(latest.leaf) if latest else 0):
        timestamp(recorder, url)


def keep_timestamping(recorder: Recorder, url: str, every: Duration) -> Upkeep:
    """Start timestamping in the background. A wrong setting or a missing extra is reported now."""
    timestamps.authority_name(url)
    timestamps.client()
    interval = seconds(every, "tsa_every")
    work = partial(_timestamp_news, recorder, url)
    return Upkeep((id(recorder.store), url, interval), work, "timestamped", interval, timestamps.TIMEOUT + 1)
