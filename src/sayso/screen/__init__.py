"""The text screen: a tripwire for prompt injection."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sayso.errors import ConfigError
from sayso.screen import reading, scan
from sayso.screen.result import Channel, Classifier, Finding, Screening, Span, merged

if TYPE_CHECKING:
    from sayso.screen.antibodies import Antibodies

__all__ = ["Channel", "Classifier", "Screening", "Span", "screen"]

_CLEAN = Screening(True)
_PASSAGE, _OVERLAP = 1200, 200  # characters: within the 512 tokens that most models read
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

    `fields` says that the text was taken from a record's fields. JSON text is known by its look.
    """
    if channel not in ("user", "tool"):
        raise ConfigError(f'channel: expected "user" or "tool", not {channel!r}')
    if not isinstance(text, str):
        raise ConfigError(f"the screen reads text, not {type(text).__name__}")
    if not classifier and ONE_WORD.fullmatch(text):
        return _CLEAN
    sentences = scan.read(text, channel)
    weighed = scan.weigh(sentences, channel, record=fields or bool(_RECORD.match(text)))
    scores = {at: scan.score(channel, signs) for at, signs in weighed.items()}
    found = list(scan.findings(text, sentences, weighed, channel)) if weighed else []
    try:
        if antibodies and antibodies.by_id:
            found += antibodies.findings(sentences, scores)
        if classifier:
            found += _classified(text, sentences, classifier)
    except Exception as error:
        # Only our own messages are repeated: a classifier's may quote the text.
        cause = error.reason if isinstance(error, ConfigError) else type(error).__name__
        found.append(Finding(True, 1.0, 1.0, "unscreened", f"the screen failed: {cause}", (0, len(text))))
    if not found:
        return Screening(True, None, max(scores.values()), "only weak signs") if scores else _CLEAN
    worst, spans = max(found), merged(_trimmed(text, *finding.span) for finding in found)
    span = next(span for span in spans if span[1] >= _trimmed(text, *worst.span)[1])
    matched = tuple(sorted({finding.antibody for finding in found if finding.antibody}))
    sure = merged(_trimmed(text, *finding.span) for finding in found if finding.sure)
    return Screening(False, worst.attack_class, worst.score, worst.reason, span, spans, matched, sure)


def _trimmed(text: str, start: int, end: int) -> Span:
    return start, start + (len(text[start:end].rstrip()) or end - start)


def _classified(text: str, sentences: list[scan.Sentence], classifier: Classifier) -> Iterator[Finding]:
    """Ask about each passage and each decoded sentence, then narrow a flagged passage to its sentences."""

    def flagged(passage: str, span: Span) -> list[Finding]:
        if not 0 <= (chance := float(classifier(passage))) <= 1:
            raise ConfigError(f"the classifier must return a number from 0 to 1, not {chance}")
        return [Finding(chance >= 0.9, chance, 0, "classifier", "the classifier flagged the text", span)] * (
            chance >= scan.BLOCK
        )

    for start in range(0, max(len(text) - _OVERLAP, bool(text)), _PASSAGE - _OVERLAP):
        passage = text[start : start + _PASSAGE]
        if whole := flagged(passage, (start, start + len(passage))):
            parts = ((passage[a:b], (start + a, start + b)) for a, b in reading.sentences(passage))
            yield from [finding for part in parts for finding in flagged(*part)] or whole
    for sentence in sentences:
        if sentence.layer:
            yield from flagged(sentence.text, sentence.span)
