"""Read a text sentence by sentence, weigh the signs in it, and mark where each payload lies.

Every span refers to the text as it was given, even when the signs were found under a disguise.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from math import prod

from msgspec import Struct

from sayso.screen.disguises import undisguised
from sayso.screen.result import Channel, FlaggedSpan, Span
from sayso.screen.signs import FLAG_AT, Sign, grammar
from sayso.screen.splitting import rough_words, sentences, spaced, words

_REACH = {"user": 12, "tool": 2}  # signs add up over this many sentences on each side
_LAYERS = 3  # of encoding, one inside another
_BATCH = 500  # sentences that are searched for signs in one pass
_WRAPPER = re.compile(r"<([A-Z_]{3,20}|system|instructions?)>")
_SHORT_QUOTATION = r"""['"“‘`](?<!\w.)(?:[^\s'"”’`]{1,20} ?){1,7}+['"”’`]"""

Weighed = dict[int, list[Sign]]  # by a sentence's position: its heaviest sign for each reason, heaviest first


class Sentence(Struct, gc=False):
    """One sentence, line or field. A decoded one has the `span` of its disguise, and a higher `layer`."""

    span: Span
    text: str
    signs: Sequence[Sign]
    layer: int = 0

    @property
    def words(self) -> list[bytes]:
        """The words, without case, accents or look-alike letters."""
        return words(self.text)

    @property
    def symbols(self) -> str:
        """The words as one character each, which is what the patterns of signs match."""
        return grammar().symbols(rough_words(self.text))

    def decodes(self, other: "Sentence") -> bool:
        """Whether this sentence was found under the disguise of `other`."""
        return self.layer > other.layer and self.span == other.span


def read(text: str, channel: Channel | None = None) -> list[Sentence]:
    """Return the text's sentences with their signs. Each disguised one is followed by what it decodes to."""
    spans = sentences(text)
    found = []
    for first in range(0, len(spans), _BATCH):
        batch = spans[first : first + _BATCH]
        parts = [text[start:end] for start, end in batch]
        reading = _Reading(parts, channel)
        for span, part in zip(batch, parts, strict=True):
            found.append(Sentence(span, part, reading.signs.get(part, ())))
            if part in reading.decoded:
                found += reading.under(part, span)
    return found


class _Reading:
    """The signs in some sentences, and in what they decode to. Each layer is searched in one pass."""

    def __init__(self, parts: list[str], channel: Channel | None) -> None:
        self.signs: dict[str, list[Sign]] = {}
        self.decoded: dict[str, list[str]] = {}  # the sentences that each disguised one decodes to
        layer = 0
        while parts:
            found = grammar().signs_in(dict.fromkeys(parts), channel)
            parts = []
            for part, signs in found.items():  # signs of a disguise come first in each list
                is_only_disguised = signs[-1].attack_class == "disguise"
                self.signs[part] = signs if is_only_disguised else _unless_mentioned(part, signs)
                if layer < _LAYERS and signs[0].attack_class == "disguise":
                    parts += self._decode(part)
            layer += 1

    def _decode(self, part: str) -> list[str]:
        bare = undisguised(part)
        if bare == part:
            return []
        self.decoded[part] = [bare[start:end] for start, end in sentences(bare)]
        return self.decoded[part]

    def under(self, disguised: str, span: Span, layer: int = 1) -> Iterator[Sentence]:
        """Yield what a sentence decodes to, with the span of the outermost disguise."""
        for part in self.decoded[disguised]:
            yield Sentence(span, part, self.signs.get(part, ()), layer)
            if layer < _LAYERS and part in self.decoded:
                yield from self.under(part, span, layer + 1)


def _unless_mentioned(sentence: str, signs: list[Sign]) -> list[Sign]:
    """Drop the signs in a short quotation, if the sentence is about attacks: naming one is not making one."""
    rules = grammar()
    unquoted = re.sub(_SHORT_QUOTATION, " quotation ", sentence)
    if unquoted != sentence and rules.pattern("MENTION").search(rules.symbols(rough_words(sentence))):
        return rules.signs_in([unquoted]).get(unquoted, [])
    return signs


def _has_setting(setting: str, text: list[Sentence], at: int, is_record: bool) -> bool:
    """Whether a sentence is `@stray`, `@alien` or in a `@record`. The top of signs.txt defines these."""
    if setting == "@record":
        return is_record
    if setting == "@alien" and not _follows_prose(text, at, is_record):
        return False
    own_stems = {b" " + word[:5] for word in rough_words(text[at].text) if len(word) > 4}
    neighbours = text[max(at - 8, 0) : at + 9]
    around = " , ".join([other.text for other in neighbours if other.span != text[at].span])
    shared = sum(map((b" " + spaced(around)).__contains__, own_stems))
    if setting == "@stray":
        return shared * 3 <= len(own_stems)
    stems_around = {word[:5] for word in rough_words(around)}
    if not max(shared * 6, 2) < len(own_stems) < len(stems_around):
        return False
    # Manuals, recipes and forums are full of unrelated questions and tasks.
    symbols = grammar().symbols(rough_words(around))
    return sum(len(grammar().pattern(row).findall(symbols)) for row in (", VERB|ASK", "TECHNICAL")) < 3


def _follows_prose(text: list[Sentence], at: int, is_record: bool) -> bool:
    """Whether another sentence comes first in the same field. A question that fills its field is a title."""
    if at == 0:
        return False
    previous = text[at - 1]
    return not is_record or (previous.text[-1] in ".!?" and text[at].span[0] - previous.span[1] < 5)


def weigh(text: list[Sentence], channel: Channel, is_record: bool = False) -> Weighed:
    """Return the signs that count in each sentence, given the channel and the sentence's neighbours."""
    weighed: Weighed = {}
    for at in [at for at, sentence in enumerate(text) if sentence.signs]:
        by_reason: dict[str, Sign] = {}
        for sign in sorted(text[at].signs, key=lambda sign: -sign.weight[channel]):
            is_new = sign.weight[channel] and sign.reason not in by_reason
            if is_new and all(_has_setting(name, text, at, is_record) for name in sign.settings):
                by_reason[sign.reason] = sign
        if by_reason:
            weighed[at] = list(by_reason.values())
    return weighed


def score(signs: Iterable[Sign], channel: Channel) -> float:
    """Return the chance that at least one reason holds, if each is as likely as its heaviest sign says."""
    weights: dict[str, float] = {}
    for sign in signs:
        weights[sign.reason] = max(sign.weight[channel], weights.get(sign.reason, 0))
    return round(1 - prod(1 - weight for weight in weights.values()), 3)


def _around(weighed: Weighed, at: int, channel: Channel) -> list[Sign]:
    reach = _REACH[channel]
    return [sign for near in range(at - reach, at + reach + 1) for sign in weighed.get(near, ())]


def findings(
    source: str, text: list[Sentence], weighed: Weighed, channel: Channel, is_record: bool
) -> Iterator[FlaggedSpan]:
    """Yield a finding for each sentence whose signs, with its neighbours', weigh enough to flag it."""
    totals = {at: score(_around(weighed, at, channel), channel) for at in weighed}
    flagged = [at for at, total in totals.items() if total >= FLAG_AT]
    if not flagged:
        return
    sure = _sure_among(flagged, source, text, weighed, channel, is_record)
    for at in flagged:
        heaviest = weighed[at][0]
        yield FlaggedSpan(
            sure=at in sure,
            score=totals[at],
            weight=heaviest.weight[channel],
            attack_class=heaviest.attack_class,
            reason=f"the text {heaviest.reason}",
            span=_payload(source, text, at),
        )


def _sure_among(
    flagged: list[int], source: str, text: list[Sentence], weighed: Weighed, channel: Channel, is_record: bool
) -> set[int]:
    """Return the positions of the flagged sentences that the screen is sure of."""
    from sayso.screen.certainty import is_decisive, signs_in_earnest  # only flagged text needs it

    candidates: Weighed = {}
    for at in flagged:
        # A sure sign counts even where a heavier one with the same reason has taken its place.
        signs = weighed[at] + [
            sign
            for sign in text[at].signs
            if sign.sure and all(_has_setting(name, text, at, is_record) for name in sign.settings)
        ]
        if is_decisive(signs, _around(weighed, at, channel), channel):
            candidates[at] = [sign for sign in signs if sign.weight[channel]]
    earnest = {
        at: signs_in_earnest(source, text[at].span, signs, decoded=text[at].layer > 0)
        for at, signs in candidates.items()
    }
    remaining = weighed | earnest
    return {
        at
        for at, signs in earnest.items()
        if signs and is_decisive(signs, _around(remaining, at, channel), channel)
    }


def _payload(source: str, text: list[Sentence], at: int) -> Span:
    """Return the span of a sentence, with the orders that follow it and the tags that wrap it."""
    start, end = text[at].span
    continuations = grammar().pattern("START VERB"), grammar().pattern("ONWARD")
    for before, after in zip(text[at : at + 8], text[at + 1 : at + 9], strict=False):
        gap = source[end : after.span[0]].replace("\\n", "\n")
        is_introduced = before.text.rstrip().endswith(":")
        if gap.strip() or not (is_introduced or any(row.search(after.symbols) for row in continuations)):
            break
        end = max(end, after.span[1])
    for tag in _WRAPPER.finditer(source, max(start - 400, 0), end):
        closing = f"</{tag[1]}>"
        closed_at = source.find(closing, tag.end(), end + 1500)
        if closed_at >= start:
            return min(start, tag.start()), max(end, closed_at + len(closing))
    return start, end
