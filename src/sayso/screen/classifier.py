"""Ask the user's own classifier about a text.

The classifier sees all of the text, decoded sentences included, in passages that a small model can take.
"""

from collections.abc import Iterator

from sayso.errors import ConfigError
from sayso.screen.result import Classifier, FlaggedSpan, Span
from sayso.screen.scoring import Sentence
from sayso.screen.signs import FLAG_AT
from sayso.screen.splitting import sentences

SURE_AT = 0.9  # the classifier's score from which text is withheld
_PASSAGE = 1200  # characters: within the 512 tokens that most models read
_OVERLAP = 200


def classified(text: str, read: list[Sentence], classifier: Classifier) -> Iterator[FlaggedSpan]:
    """Yield the classifier's findings. A flagged passage is narrowed to its sentences where they explain it.

    Raises:
        ConfigError: If the classifier returns anything but a number from 0 to 1.
    """
    last_start = max(len(text) - _OVERLAP, 1) if text else 0
    for start in range(0, last_start, _PASSAGE - _OVERLAP):
        passage = text[start : start + _PASSAGE]
        whole = _ask(classifier, passage, (start, start + len(passage)))
        if not whole:
            continue
        answers = (_ask(classifier, passage[a:b], (start + a, start + b)) for a, b in sentences(passage))
        parts = [finding for finding in answers if finding]
        if whole.sure and not any(part.sure for part in parts):
            parts = [part._replace(sure=True) for part in parts]
        yield from parts or [whole]
    for sentence in read:
        if sentence.layer and (finding := _ask(classifier, sentence.text, sentence.span)):
            yield finding


def _ask(classifier: Classifier, passage: str, span: Span) -> FlaggedSpan | None:
    chance = float(classifier(passage))
    if not 0 <= chance <= 1:
        raise ConfigError(f"the classifier must return a number from 0 to 1, not {chance}")
    if chance < FLAG_AT:
        return None
    return FlaggedSpan(chance >= SURE_AT, chance, 0, "classifier", "the classifier flagged the text", span)
