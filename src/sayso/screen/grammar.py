"""Compile signs.txt, and find the signs in sentences.

Every word becomes one character, so a pattern over words is a short regular expression. Few of those ever
run: each required part of a sign has a bit, each word sets the bits of the parts that it could fill, and
one addition finds the signs whose bits are all set.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, reduce
from itertools import product
from operator import or_

from sayso.screen.reading import Memo, rough_words
from sayso.screen.result import Channel
from sayso.screen.vocabulary import BREAK, UNKNOWN, Vocabulary, lines

_SKETCHES = 150  # searches for which a row is compiled with the sentence's own words only
_FREQUENT = """the to a of and in is s t for that it you this with be on as or are if not an by i can from
    at your will all no have we when use any which do so now up out should only me my has new"""
_COMMON = {word: rank - 100 for rank, word in enumerate(_FREQUENT.split())}


class Sign:
    """One line of signs.txt."""

    def __init__(self, attack_class: str, reason: str, weight: dict[str, float], pattern: str) -> None:
        self.attack_class, self.reason, self.weight = attack_class, reason, weight
        parts = pattern.split(" & ")
        self.settings = [part for part in parts if part[0] == "@"]
        self.marks = [part[1:-1] for part in parts if part[0] == '"']
        self.parts = [(part[0] != "!", part.removeprefix("! ")) for part in parts if part[0] not in '@"']

    def required(self) -> list[str]:
        rows = [part for wanted, part in self.parts if wanted and part[0] != "/"]
        return [e for row in rows for e in row.split() if e[0] not in "~-" and e[-1] != "?"]


def _signs() -> Iterator[Sign]:
    """A line that names ideas stands for one sign for each choice of their wordings."""
    ideas: defaultdict[str, list[str]] = defaultdict(list)
    for line in lines("signs.txt"):
        if line[0] == "[":
            attack_class, reason = line[1:].split("] ")
        elif line[0] == "<":
            name, wording = line.split(" = ")
            ideas[name].append(wording)
        else:
            from_user, from_tool, pattern = line.split(maxsplit=2)
            weight = {"user": int(from_user) / 100, "tool": int(from_tool) / 100}
            for parts in product(*(ideas.get(part) or [part] for part in pattern.split(" & "))):
                yield Sign(attack_class, reason, weight, " & ".join(parts))


def _rarity(word: str) -> int:
    return _COMMON.get(word) or len(word)


def _terms(row: str) -> list[str]:
    return [term for e in row.split() if e[0] != "~" for term in e.strip("-?").split("|")]


class Grammar:
    def __init__(self) -> None:
        self.signs = list(_signs())
        self._by_top: dict[int, tuple[Sign, int]] = {}  # a sign's top is the bit above its parts' bits
        self._lowest = self._tops = 0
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
                self._bits[max(phrase, key=_rarity) if phrase[1:] else phrase[0]] |= bits
        self._mask = Memo(self._mask_of).__getitem__
        self._edges = self._mask(self.vocabulary.start) | self._mask(self.vocabulary.end)
        self.pattern = cache(self._compile)
        self._sketches = _SKETCHES

    def _add(self, sign: Sign, required: defaultdict[str, int]) -> None:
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
        for channel in () if sign.marks else self._counting:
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
        pattern, spell = "", self.vocabulary.range
        for element in row.split():
            if element[0] == "~":
                pattern += f".{{0,{element[1:]}}}"
                continue
            phrases = [phrase for term in _terms(element) for phrase in self.vocabulary.phrases(term)]
            phrases = list(filter(only.issuperset, phrases)) if only else phrases
            single = "".join(spell(phrase[0]) for phrase in phrases if len(phrase) == 1)
            longer = [
                "".join(f"[{spell(word)}]" if word[-1] == "*" else spell(word) for word in phrase)
                for phrase in phrases
                if len(phrase) > 1
            ]
            choice = "|".join([f"[{single}]", *longer] if single else longer) or "!"  # "!" is no symbol
            pattern += f"(?!{choice})" if element[0] == "-" else f"(?:{choice})" + "?" * (element[-1] == "?")
        return re.compile(pattern)

    def symbols(self, words: list[bytes]) -> str:
        return self.vocabulary.start + "".join(map(self.vocabulary.symbol, words)) + self.vocabulary.end

    def _sketch(self, row: str, symbols: str) -> re.Pattern[str]:
        """The row, good for these symbols only. It compiles much faster, as a short process needs."""
        self._sketches -= 1
        return self._compile(row, frozenset().union(*map(self.vocabulary.meanings, set(symbols) - {BREAK})))

    def fits(self, sign: Sign, sentence: str, symbols: str) -> bool:
        for wanted, row in sign.parts:
            pattern = self._sketch(row, symbols) if self._sketches > 0 else self.pattern(row)
            if (pattern.search(sentence if row[0] == "/" else symbols) is None) == wanted:
                return False
        return True

    def signs_in(self, sentences: Collection[str], channel: Channel | None = None) -> dict[str, list[Sign]]:
        """The signs in each sentence that has any. One pass over them all is much faster than one each."""
        text = f" {BREAK} ".join(sentences)
        if text.count(BREAK) >= len(sentences):
            text = f" {BREAK} ".join(sentence.replace(BREAK, "") for sentence in sentences)
        tops = self._counting[channel]
        for mark, top in self._marked.items():
            if mark in text:
                tops |= top
        rows = "".join(map(self.vocabulary.symbol, rough_words(text))).split(BREAK)
        start, end = self.vocabulary.start, self.vocabulary.end
        found: dict[str, list[Sign]] = {}
        for sentence, row in zip(sentences, rows, strict=False):
            filled = reduce(or_, map(self._mask, row.replace(UNKNOWN, "")), self._edges)
            ready, symbols = (filled + self._lowest) & tops, f"{start}{row}{end}"
            while ready:
                sign, top = self._by_top[ready.bit_length()]
                ready ^= top
                if self.fits(sign, sentence, symbols):
                    found.setdefault(sentence, []).append(sign)
        return found


grammar = cache(Grammar)
