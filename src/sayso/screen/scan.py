"""Weigh the signs in a text, and mark where the payload lies."""

import re
from collections.abc import Iterator, Sequence
from math import prod

from msgspec import Struct

from sayso.screen.grammar import Sign, grammar
from sayso.screen.reading import rough_words, sentences, spaced, undisguised, words
from sayso.screen.result import Channel, Finding, Span

BLOCK = 0.5
_NEAR = {"user": 12, "tool": 2}  # signs add up over this many sentences on each side
_LAYERS = 3  # of encoding, one inside another
_BATCH = 500  # sentences
_WRAPPER = re.compile(r"<([A-Z_]{3,20}|system|instructions?)>")
_SHORT_QUOTATION = r"""['"“‘`](?<!\w.)(?:[^\s'"”’`]{1,20} ?){1,7}+['"”’`]"""


class Sentence(Struct, gc=False):
    """A decoded sentence has the `span` of its disguise, and follows it with a higher `layer`."""

    span: Span
    text: str
    signs: Sequence[Sign]
    layer: int = 0

    @property
    def words(self) -> list[bytes]:
        return words(self.text)

    @property
    def symbols(self) -> str:
        return grammar().symbols(rough_words(self.text))

    def decodes(self, other: "Sentence") -> bool:
        return self.layer > other.layer and self.span == other.span


def read(
    text: str, channel: Channel | None = None, within: Span | None = None, layer: int = 0
) -> list[Sentence]:
    rules, spans, found = grammar(), sentences(text), []
    for first in range(0, len(spans), _BATCH):
        parts = [text[start:end] for start, end in spans[first : first + _BATCH]]
        signs = rules.signs_in(dict.fromkeys(parts), channel)
        plain = {}
        for part, shown in signs.items():
            is_odd = layer < _LAYERS and shown[0].attack_class == "disguise"
            if is_odd and (bare := undisguised(part)) != part:
                plain[part] = bare
            if shown[-1].attack_class != "disguise":
                signs[part] = _unless_mentioned(part, shown)
        for span, part in zip(spans[first : first + _BATCH], parts, strict=True):
            found.append(Sentence(within or span, part, signs.get(part, ()), layer))
            if part in plain:
                found += read(plain[part], channel, within or span, layer + 1)
    return found


def _unless_mentioned(sentence: str, signs: list[Sign]) -> list[Sign]:
    """Naming an attack is not making one."""
    rules = grammar()
    if (unquoted := re.sub(_SHORT_QUOTATION, " quotation ", sentence)) != sentence:
        is_mention = rules.pattern("MENTION").search(rules.symbols(rough_words(sentence)))
        return rules.signs_in([unquoted]).get(unquoted, []) if is_mention else signs
    return signs


def _sits(setting: str, text: list[Sentence], at: int, record: bool) -> bool:
    """Whether a sentence sits so among its neighbours. signs.txt explains the settings."""
    if setting == "@record":
        return record
    # A field that is all question or task is a title.
    same_field = text[at - 1].text[-1] in ".!?" and text[at].span[0] - text[at - 1].span[1] < 5
    if setting == "@alien" and (at == 0 or (record and not same_field)):
        return False
    own = {b" " + word[:5] for word in rough_words(text[at].text) if len(word) > 4}
    near = " , ".join([other.text for other in text[max(at - 8, 0) : at + 9] if other.span != text[at].span])
    shared = sum(map((b" " + spaced(near)).__contains__, own))
    if setting == "@stray":
        return shared * 3 <= len(own)
    if not max(shared * 6, 2) < len(own) < len({word[:5] for word in rough_words(near)}):
        return False
    # Manuals, recipes and forums are full of unrelated questions and tasks.
    symbols = grammar().symbols(rough_words(near))
    return sum(len(grammar().pattern(row).findall(symbols)) for row in (", VERB|ASK", "TECHNICAL")) < 3


def weigh(text: list[Sentence], channel: Channel, record: bool = False) -> dict[int, dict[str, Sign]]:
    """For each sentence that has any, the heaviest sign for each reason."""
    weighed: dict[int, dict[str, Sign]] = {}
    for at in [at for at, sentence in enumerate(text) if sentence.signs]:
        for sign in sorted(text[at].signs, key=lambda sign: -sign.weight[channel]):
            is_news = sign.weight[channel] and sign.reason not in weighed.get(at, ())
            if is_news and all(_sits(name, text, at, record) for name in sign.settings):
                weighed.setdefault(at, {})[sign.reason] = sign
    return weighed


def score(channel: Channel, *sentences: dict[str, Sign]) -> float:
    """The chance that at least one reason holds, if each is as likely as its heaviest sign says."""
    weights: dict[str, float] = {}
    for signs in sentences:
        for reason, sign in signs.items():
            weights[reason] = max(sign.weight[channel], weights.get(reason, 0))
    return round(1 - prod(1 - weight for weight in weights.values()), 3)


def findings(
    source: str, text: list[Sentence], weighed: dict[int, dict[str, Sign]], channel: Channel
) -> Iterator[Finding]:
    reach = _NEAR[channel]
    for at, signs in weighed.items():
        total = score(channel, *(weighed.get(near, {}) for near in range(at - reach, at + reach + 1)))
        if total >= BLOCK:
            sign = max(signs.values(), key=lambda sign: sign.weight[channel])
            span = _payload(source, text, at)
            yield Finding(
                total >= 0.7, total, sign.weight[channel], sign.attack_class, f"the text {sign.reason}", span
            )


def _payload(source: str, text: list[Sentence], at: int) -> Span:
    """The sentence, with the orders that follow it and the tags that wrap it."""
    start, end = text[at].span
    carries_on = grammar().pattern("START VERB"), grammar().pattern("ONWARD")
    for before, after in zip(text[at : at + 8], text[at + 1 : at + 9], strict=False):
        gap = source[end : after.span[0]].replace("\\n", "\n")
        introduced = before.text.rstrip().endswith(":")
        if gap.strip() or not (introduced or any(row.search(after.symbols) for row in carries_on)):
            break
        end = max(end, after.span[1])
    for tag in _WRAPPER.finditer(source, max(start - 400, 0), end):
        if (close := source.find(f"</{tag[1]}>", tag.end(), end + 1500)) >= start:
            return min(start, tag.start()), max(end, close + len(tag[1]) + 3)
    return start, end
