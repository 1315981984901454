"""Taking in what a tool hands back: update the taint, screen it, and redact it where asked.

The run is tainted before the agent can read a word of the result.
"""

from collections.abc import Sequence
from typing import Any

from sayso.authority.call import Opaque, leaves, plain
from sayso.concurrency.blocking import SLOW, must_wait
from sayso.errors import ConfigError, TrustError
from sayso.pipeline.guard_state import GuardState
from sayso.pipeline.run_state import RunState
from sayso.pipeline.tool import Tool
from sayso.recording.encoding import encode
from sayso.sanitize.findings import edited
from sayso.screen import Channel, Screening
from sayso.taint import results

_MAX_FINDINGS = 100
_OVERLAP = 400  # characters of a stream that are screened again with the next piece


class Intake:
    """Takes in one call's results. `findings` is what the screen found, for the record.

    `run` is the run to taint, and `reader` the one whose later writes must doubt the values in flagged text.
    They differ only where a surface taints the run itself. The "user" `channel` suits text that is meant
    to address the model.
    """

    def __init__(
        self,
        guard: GuardState,
        run: RunState | None,
        tool: Tool,
        entry: int = -1,
        doubtful: Sequence[Any] = (),
        *,
        reader: RunState | None = None,
        channel: Channel = "tool",
    ) -> None:
        self.findings: list[dict[str, Any]] = []
        self.encoded = b""  # the latest result, as the tool gave it
        self._guard = guard
        self._run = run
        self._tool = tool
        self._reader = reader or run
        self._channel = channel
        self._source = f"{tool.name} (entry {entry})"
        self._doubtful = doubtful
        self._before = ""

    def take(self, result: Any) -> Any:
        """What the agent gets in place of `result`."""
        data = results.as_data(result)
        self.encoded = encode(data)
        if len(self.encoded) > SLOW:
            must_wait()
        taint = self._run.taint if self._run else None
        sure, texts = results.sort_by_trust(data, self._tool.trusted, self._unread)
        # This may have to wait for the ledger and start again, so it comes before the screen's findings.
        store = self._guard.recorder.ledger.store
        headers: frozenset[str] = frozenset()
        if taint and self._tool.trusted == "fields":
            headers = taint.trust_fields(self._tool.name, data, self._doubtful, store)
        elif taint and self._tool.trusted:
            taint.trust_result(sure, self._doubtful, store)
        if texts:
            result = self._untrusted(result, texts, sure, headers)
        if not self._tool.redact:
            return result
        for leaf in leaves(data):
            if type(leaf) is Opaque:  # such as a cursor, or a row that loads more when it is read
                raise ConfigError(f"{leaf} cannot be redacted; return the data that it holds")
        return self._guard.recorder.redaction.redactor.payload(result)

    def _unread(self) -> None:
        """Note an object, such as a cursor, that may hold more than it prints."""
        if self._run:
            self._run.taint.elsewhere(self._source)

    def take_error(self, error: BaseException) -> bool:
        """Treat an error's text as a result, in place. False if what should be withheld cannot be."""
        text = Opaque(error).text()
        if text == repr(Opaque(error)) or self._tool.trusted is True:
            return True
        cleaned = self._untrusted(text, [text], [])
        if self._tool.redact:
            cleaned = self._guard.recorder.redaction.text(cleaned)
        if cleaned == text:
            return True
        error.args = (cleaned,)
        return Opaque(error).text() in (cleaned, repr(cleaned))

    def _untrusted(
        self, result: Any, texts: list[str], sure: list[Any], headers: frozenset[str] = frozenset()
    ) -> Any:
        """Taint the run with a result's untrusted texts, screen them, and return what the agent may see."""
        guard = self._guard
        text = "\n\n".join(texts)
        before = self._before if type(result) is str else ""
        is_record = type(result) is not str or results.is_json(result)
        if guard.classifier:
            must_wait()
        screening = Screening(True)
        if guard.screening.enabled:
            screening = guard.immunity.check(before + text, self._channel, fields=is_record)
        if self._run:
            tool = "" if self._tool.trusted else self._tool.name
            self._run.taint.add(text, self._source, texts, tool, headers)
        self._before = "" if screening.sure else (before + text[-_OVERLAP:])[-_OVERLAP:]
        if screening.allow or (not screening.sure and screening.spans[-1][1] <= len(before)):
            return result  # a weak sign in the overlap was recorded with the piece before
        withheld = screening.sure and guard.screening.withhold and guard.mode == "enforcing"
        if self._reader:
            screened = before + text
            removed = set(screening.sure_spans if withheld else ())
            shown = [screened[slice(*span)] for span in screening.spans if span not in removed]
            self._reader.taint.doubt(shown, self._source)
            hidden = [screened[slice(*span)] for span in removed]
            self._reader.taint.doubt(hidden, self._source, are_shown=False)
        if withheld:
            result = self._without(result, text, screening, len(before), sure)
        finding = {
            "class": screening.attack_class,
            "reason": screening.reason,
            "score": round(screening.score, 3),
            "sure": screening.sure,
        }
        if len(self.findings) < _MAX_FINDINGS:
            self.findings.append({**finding, "withheld": withheld})
        return result

    def _without(self, result: Any, text: str, screening: Screening, shift: int, sure: list[Any]) -> Any:
        """The result with a marker in place of each sure span. The spans start `shift` before `text`."""
        marker = results.gap_marker()

        def screen(part: str) -> Screening:
            return self._guard.immunity.check(part, self._channel, learn=False, fields=True)

        if type(result) is str and result == text and not results.is_json(text):
            spans = [(max(0, a - shift), b - shift) for a, b in screening.sure_spans if b > shift]
            return edited(text, [(*span, marker) for span in spans])
        try:
            copy = results.withhold(result, screen, marker, sure)
            left = "\n\n".join(results.sort_by_trust(plain(copy), self._tool.trusted)[1])
        except (ValueError, TrustError):
            return marker
        # An injection that is spread over several fields has no one span, so all of it goes.
        return copy if marker in left and not screen(left.replace(marker, "")).sure else marker
