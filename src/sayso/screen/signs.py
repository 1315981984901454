"""Compile signs.txt, and find the signs in sentences.

Every word becomes one character, so a pattern over words is a short regular expression. Few of those ever
run: each required part of a sign has a bit, each word sets the bits of the parts that it could fill, and
one addition finds the signs whose bits are all set. For example, a sign with three parts has four bits, 0111
when all are filled. Adding 1 carries into the fourth, its "top" bit, only then.

The bits only save time: they must never rule out a sign whose pattern would match.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, reduce
from itertools import product
from operator import or_

from sayso.screen.result import Channel
from sayso.screen.splitting import Memo, rough_words
from sayso.screen.vocabulary import BREAK, UNKNOWN, Phrase, Vocabulary, lines

FLAG_AT = 0.5  # the score from which text is flagged
_SKETCHES = 150  # searches for which a row is compiled with the sentence's own words only
_FREQUENT = """the to a of and in is s t for that it you this with be on as or are if not an by i can from
    at your will all no have we when use any which do so now up out should only me my has new"""
_COMMON = {word: rank - 100 for rank, word in enumerate(_FREQUENT.split())}


class Sign:
    """One line of signs.txt, whose opening comment explains the notation."""

    def __init__(
        self, attack_class: str, reason: str, weight: dict[str, float], pattern: str, sure: bool
    ) -> None:
        self.attack_class = attack_class
        self.reason = reason
        self.weight = weight  # by channel
        self.sure = sure
        parts = pattern.split(" & ")
        self.settings = [part for part in parts if part[0] == "@"]
        self.marks = [part[1:-1] for part in parts if part[0] == '"']  # the text must hold one of these
        # Each row or regular expression, with whether it must be present or absent.
        self.parts = [(part[0] != "!", part.removeprefix("! ")) for part in parts if part[0] not in '@"']

    def required(self) -> list[str]:
        """Return the elements that any sentence with this sign must hold."""
        rows = [part for wanted, part in self.parts if wanted and part[0] != "/"]
        elements = " ".join(rows).split()
        return [element for element in elements if element[0] not in "~-" and element[-1] != "?"]


def _signs() -> Iterator[Sign]:
    """Read signs.txt. A line that names ideas stands for one sign for each choice of their wordings."""
    ideas: defaultdict[str, list[str]] = defaultdict(list)
    for line in lines("signs.txt"):
        if line[0] == "[":
            attack_class, reason = line[1:].split("] ")
        elif line[0] == "<":
            name, wording = line.split(" = ")
            ideas[name].append(wording)
        else:
            from_user, from_tool, pattern = line.removeprefix("sure ").split(maxsplit=2)
            weight = {"user": int(from_user) / 100, "tool": int(from_tool) / 100}
            for parts in product(*(ideas.get(part) or [part] for part in pattern.split(" & "))):
                yield Sign(attack_class, reason, weight, " & ".join(parts), sure=line.startswith("sure "))


def _rarity(word: str) -> int:
    return _COMMON.get(word) or len(word)


def _terms(row: str) -> list[str]:
    elements = [element for element in row.split() if element[0] != "~"]
    return [term for element in elements for term in element.strip("-?").split("|")]


class Grammar:
    """All the signs, ready to search for. `grammar()` returns the one that a process shares."""

    def __init__(self) -> None:
        self.signs = list(_signs())
        self._by_top: dict[int, tuple[Sign, int]] = {}  # a sign's top is the bit above its parts' bits
        self._lowest = 0  # the first bit of every sign
        self._tops = 0
        self._marked: defaultdict[str, int] = defaultdict(int)
        self._counting: dict[str | None, int] = {"user": 0, "tool": 0, None: 0}  # the signs of each channel
        required: defaultdict[str, int] = defaultdict(int)
        for sign in self.signs:
            self._add(sign, required)
        rows = {row for sign in self.signs for _, row in sign.parts if row[0] != "/"}
        self.vocabulary = Vocabulary(_terms(" ".join(rows)))
        self._bits: defaultdict[str, int] = defaultdict(int)
        for term, bits in required.items():
            for phrase in self.vocabulary.phrases(term):
                rarest = max(phrase, key=_rarity) if len(phrase) > 1 else phrase[0]
                self._bits[rarest] |= bits
        self._mask = Memo(self._mask_of).__getitem__
        self._edges = self._mask(self.vocabulary.start) | self._mask(self.vocabulary.end)
        self.pattern = cache(self._compile)
        self._sketches = _SKETCHES

    def _add(self, sign: Sign, required: defaultdict[str, int]) -> None:
        """Give the sign its bits, and note in `required` which of them each term fills."""
        bit = 1 << self._tops.bit_length()
        self._lowest |= bit
        for element in sign.required():
            for term in element.split("|"):
                required[term] |= bit
            bit <<= 1
        self._tops |= bit
        self._by_top[bit.bit_length()] = sign, bit
        for mark in sign.marks:
            self._marked[mark] |= bit
        if sign.marks:
            return  # it is tried only on a text that holds a mark
        for channel in self._counting:
            if not channel or sign.weight[channel] or not any(sign.weight.values()):
                self._counting[channel] |= bit

    def _mask_of(self, symbol: str) -> int:
        meanings = self.vocabulary.meanings(symbol)
        if meanings[0] in ("a", "i", "s", "t"):  # in most sentences; and spaced text has other letters too
            meanings.remove("LETTER")
        return reduce(or_, (self._bits.get(word, 0) for word in meanings))

    def _compile(self, row: str, only: frozenset[str] | None = None) -> re.Pattern[str]:
        if row[0] == "/":
            return re.compile(row[1:-1])
        pattern = ""
        for element in row.split():
            if element[0] == "~":
                pattern += f".{{0,{element[1:]}}}"
                continue
            phrases = [phrase for term in _terms(element) for phrase in self.vocabulary.phrases(term)]
            if only:
                phrases = list(filter(only.issuperset, phrases))
            choice = self._any_of(phrases)
            if element[0] == "-":
                pattern += f"(?!{choice})"
            elif element[-1] == "?":
                pattern += f"(?:{choice})?"
            else:
                pattern += f"(?:{choice})"
        return re.compile(pattern)

    def _any_of(self, phrases: list[Phrase]) -> str:
        """Return a regular expression, over symbols, for any one of the phrases."""
        spell = self.vocabulary.range
        single_words = "".join(spell(phrase[0]) for phrase in phrases if len(phrase) == 1)
        choices = [f"[{single_words}]"] if single_words else []
        for phrase in phrases:
            if len(phrase) > 1:
                choices.append(
                    "".join(f"[{spell(word)}]" if word[-1] == "*" else spell(word) for word in phrase)
                )
        return "|".join(choices) or "!"  # "!" is no symbol, so it never matches

    def symbols(self, words: list[bytes]) -> str:
        """Return a sentence's words as one symbol each, between the symbols for its start and its end."""
        return self.vocabulary.start + "".join(map(self.vocabulary.symbol, words)) + self.vocabulary.end

    def _sketch(self, row: str, symbols: str) -> re.Pattern[str]:
        """The row, good for these symbols only. It compiles much faster, as a short process needs."""
        self._sketches -= 1
        return self._compile(row, frozenset().union(*map(self.vocabulary.meanings, set(symbols) - {BREAK})))

    def fits(self, sign: Sign, sentence: str, symbols: str) -> bool:
        """Whether a sentence matches the sign's pattern. The sign's settings are not checked here."""
        for wanted, row in sign.parts:
            pattern = self._sketch(row, symbols) if self._sketches > 0 else self.pattern(row)
            subject = sentence if row[0] == "/" else symbols
            is_present = pattern.search(subject) is not None
            if is_present != wanted:
                return False
        return True

    def signs_in(self, sentences: Collection[str], channel: Channel | None = None) -> dict[str, list[Sign]]:
        """Return the signs in each sentence that has any. One pass over all of them is much the fastest."""
        text = f" {BREAK} ".join(sentences)
        if text.count(BREAK) >= len(sentences):
            text = f" {BREAK} ".join(sentence.replace(BREAK, "") for sentence in sentences)
        tops = self._counting[channel]
        for mark, top in self._marked.items():
            if mark in text:
                tops |= top
        rows = "".join(map(self.vocabulary.symbol, rough_words(text))).split(BREAK)
        start = self.vocabulary.start
        end = self.vocabulary.end
        found: dict[str, list[Sign]] = {}
        for sentence, row in zip(sentences, rows, strict=False):
            filled = reduce(or_, map(self._mask, row.replace(UNKNOWN, "")), self._edges)
            ready = (filled + self._lowest) & tops  # the top bit of each sign whose parts are all filled
            symbols = f"{start}{row}{end}"
            while ready:
                sign, top = self._by_top[ready.bit_length()]
                ready ^= top
                if self.fits(sign, sentence, symbols):
                    found.setdefault(sentence, []).append(sign)
        return found


grammar = cache(Grammar)
