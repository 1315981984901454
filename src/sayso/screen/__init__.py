"""The text screen: a tripwire for prompt injection. It uses no network, no model and no ledger.

`screen` takes a text through these modules, in order:

1. `splitting` cuts it into sentences and words, and `disguises` decodes any that are encoded.
2. `signs` finds the patterns of signs.txt in each sentence, with the words that `vocabulary` knows.
3. `scoring` adds up the signs of neighbouring sentences, and flags those that weigh enough.
4. `certainty` decides which flagged sentences the screen is sure of. A guard removes only those.
5. `antibodies` and `embeddings` look for copies of remembered attacks, and `classifier` asks your model.

If step 5 fails, the whole text counts as a sure finding: text that was not screened never passes.
"""

import re
from typing import TYPE_CHECKING

from sayso.errors import ConfigError
from sayso.screen import scoring
from sayso.screen.classifier import classified
from sayso.screen.result import Channel, Classifier, FlaggedSpan, Screening, Span, merged

if TYPE_CHECKING:
    from sayso.screen.antibodies import Antibodies

__all__ = ["Channel", "Classifier", "Screening", "Span", "screen"]

_CLEAN = Screening(True)
_RECORD = re.compile(r"""[\s"]*+(?:\[\s*)?\{\s*["']""")
# A short word, an id or a UUID.
ONE_WORD = re.compile(r"(?a)\w{0,15}|[\w-]{1,8}\d{1,7}|[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8}")


def screen(
    text: str,
    channel: Channel = "user",
    *,
    antibodies: "Antibodies | None" = None,
    classifier: Classifier | None = None,
    fields: bool = False,
) -> Screening:
    """Look for prompt injection in what a user wrote, or in what a tool returned.

    Args:
        text: The text to screen.
        channel: `"user"` or `"tool"`. An order is normal from a user, and suspect in a tool's result.
        antibodies: Remembered attacks to look for too.
        classifier: A model of your own, which runs beside the signs.
        fields: Whether the text was taken from a record's fields. JSON text is recognised without this.

    Raises:
        ConfigError: If `text` is not a string, or `channel` is unknown.
    """
    if channel not in ("user", "tool"):
        raise ConfigError(f'channel: expected "user" or "tool", not {channel!r}')
    if not isinstance(text, str):
        raise ConfigError(f"the screen reads text, not {type(text).__name__}")
    if not classifier and ONE_WORD.fullmatch(text):
        return _CLEAN
    is_record = fields or bool(_RECORD.match(text))
    sentences = scoring.read(text, channel)
    weighed = scoring.weigh(sentences, channel, is_record)
    scores = {at: scoring.score(signs, channel) for at, signs in weighed.items()}
    found = list(scoring.findings(text, sentences, weighed, channel, is_record)) if weighed else []
    try:
        if antibodies and antibodies.by_id:
            found += antibodies.findings(sentences, scores)
        if classifier:
            found += classified(text, sentences, classifier)
    except Exception as error:
        # Only our own messages are repeated: a classifier's may quote the text.
        cause = error.reason if isinstance(error, ConfigError) else type(error).__name__
        found.append(FlaggedSpan(True, 1.0, 1.0, "unscreened", f"the screen failed: {cause}", (0, len(text))))
    if found:
        return _summary(text, found)
    if scores:
        return Screening(True, None, max(scores.values()), "too few signs to flag")
    return _CLEAN


def _summary(text: str, found: list[FlaggedSpan]) -> Screening:
    worst = max(found)
    spans = merged(_trimmed(text, finding.span) for finding in found)
    _, worst_end = _trimmed(text, worst.span)
    return Screening(
        allow=False,
        attack_class=worst.attack_class,
        score=worst.score,
        reason=worst.reason,
        span=next(span for span in spans if span[1] >= worst_end),
        spans=spans,
        antibodies=tuple(sorted({finding.antibody for finding in found if finding.antibody})),
        sure_spans=merged(_trimmed(text, finding.span) for finding in found if finding.sure),
    )


def _trimmed(text: str, span: Span) -> Span:
    """Return the span without white space at its end, unless that is all it holds."""
    start, end = span
    length = len(text[start:end].rstrip())
    return (start, start + length) if length else span
