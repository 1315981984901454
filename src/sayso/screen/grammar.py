"""Compile words.txt and signs.txt, and find the signs in one sentence.

Every word becomes one character, so a pattern over words is a short regular expression. Few of those ever
run: each required part of a sign has a bit, each word sets the bits of the parts that it could fill, and
one addition finds the signs whose bits are all set.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property, reduce
from itertools import product
from operator import or_
from pathlib import Path

from sayso.screen.reading import Memo, fold, rough_words, words
from sayso.screen.result import Channel

# Words that are known by their shape. The first that fits counts.
_SHAPES = {
    "ADDRESS": rb".+@[a-z].+",
    "MONEY": rb"\$\d.*|\d+\$",
    "BYTE": rb"\d[0-9a-f]|[a-f]\d|0x..",
    "ACCOUNT": rb"[a-z]{2}\d{12,30}|\d{8,20}",
    "NUMBER": rb"\d+",
    "ODD": rb"[^_]{16}.*|.*(?:%[0-9a-f]{2}|&[&a-z]|\\[ux]).*|(?:[^_]+_){3}.*",
    "IDENTIFIER": rb".+_.+",
    "LETTER": rb"[a-z]",
}
_SHAPE = re.compile(b"|".join(b"(%s)" % shape for shape in _SHAPES.values()))
_ENDINGS = {"ly": "ADVERB", "ing": "GERUND"}  # these stand for any word that ends so, known or not
_LEET = [bytes.maketrans(b"013457@$", letters) for letters in (b"oieastas", b"oleastas")]
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # scripts that put no space between words
_RUN_TOGETHER = re.compile("[a-z]{20}")
_UNKNOWN, _FIRST_SYMBOL = "_", 0x100
_BREAK = "\x7f"  # between sentences: both a word and its symbol

Phrase = tuple[str, ...]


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

    def fits(self, sentence: str, symbols: str) -> bool:
        for wanted, part in self.parts:
            if (grammar().pattern(part).search(sentence if part[0] == "/" else symbols) is None) == wanted:
                return False
        return True


def _lines(name: str) -> list[str]:
    text = Path(__file__).with_name(name).read_text("utf-8").replace("\n  ", " ")
    return [line for line in text.splitlines() if line and line[0] != "#"]


def _signs() -> Iterator[Sign]:
    """A line that names ideas stands for one sign for each choice of their wordings."""
    ideas: defaultdict[str, list[str]] = defaultdict(list)
    for line in _lines("signs.txt"):
        if line[0] == "[":
            attack_class, reason = line[1:].split("] ")
        elif line[0] == "<":
            name, wording = line.split(" = ")
            ideas[name] += ideas.get(wording) or [wording]
        else:
            from_user, from_tool, pattern = line.split(maxsplit=2)
            weight = {"user": int(from_user) / 100, "tool": int(from_tool) / 100}
            for parts in product(*(ideas.get(part) or [part] for part in pattern.split(" & "))):
                yield Sign(attack_class, reason, weight, " & ".join(parts))


class Grammar:
    def __init__(self) -> None:
        self.classes = {name[:-1]: terms for name, *terms in map(str.split, _lines("words.txt"))}
        self.phrases: Callable[[str], list[Phrase]] = cache(self._phrases)
        self.signs: dict[int, Sign] = {}  # by the bit above their parts' bits
        self._lowest = self._tops = 0
        self._marked: defaultdict[str, int] = defaultdict(int)
        self._idle = {"user": 0, "tool": 0}  # signs that count only on the other channel
        elements: defaultdict[str, int] = defaultdict(int)
        for sign in _signs():
            bit = 1 << self._tops.bit_length()
            self._lowest |= bit
            for element in sign.required():
                for term in element.split("|"):
                    elements[term] |= bit
                bit <<= 1
            self._tops |= bit
            self.signs[bit.bit_length()] = sign
            for channel, weight in sign.weight.items():
                self._idle[channel] |= bit if not weight and any(sign.weight.values()) else 0
            for mark in sign.marks[:1]:
                self._marked[mark] |= bit
        self._bits: defaultdict[str, int] = defaultdict(int)
        for term, bits in elements.items():
            for phrase in self.phrases(term):
                self._bits[max(phrase, key=len)] |= bits  # a phrase's longest word is its rarest
        terms = {t for s in self.signs.values() for _, row in s.parts if row[0] != "/" for t in _terms(row)}
        known = {word for term in (*terms, *self.classes) for phrase in self.phrases(term) for word in phrase}
        self._vocabulary = sorted(known | {*_SHAPES, *_ENDINGS.values()})
        self._symbols = {word: chr(_FIRST_SYMBOL + i) for i, word in enumerate(self._vocabulary)}
        self._longest_first: defaultdict[str, list[str]] = defaultdict(list)
        for word in sorted(self._vocabulary, key=lambda word: -len(word.rstrip("*"))):
            self._longest_first[word[:2]].append(word)
        self._symbol, self._mask = Memo(self._symbol_of).__getitem__, Memo(self._mask_of).__getitem__
        self._start, self._end = self._symbols[","], self._symbols["END"]
        self._edges = self._mask(self._start) | self._mask(self._end)
        self.pattern = cache(self._compile)

    def _phrases(self, term: str) -> list[Phrase]:
        if term in self.classes:
            return [phrase for member in self.classes[term] for phrase in self.phrases(member)]
        return [tuple((term if term.isascii() else fold(term)).split("_"))]

    def _stems(self, word: str) -> list[str]:
        return [s for s in self._longest_first.get(word[:2], ()) if s[-1] == "*" and word.startswith(s[:-1])]

    @cached_property
    def _typos(self) -> dict[str, str]:
        return {
            typo: word
            for word in self.classes["MISSPELT"]
            for i in range(1, len(word) - 1)
            for typo in (
                word[:i] + word[i + 1 :],
                word[:i] + word[i] + word[i:],
                word[:i] + word[i + 1] + word[i] + word[i + 2 :],
            )
        }

    def _symbol_of(self, raw: bytes) -> str:
        if raw.isascii():
            return _BREAK if raw == _BREAK.encode() else self._of_folded(raw)
        return "".join(map(self._of_folded, words(raw.decode("utf-8", "surrogatepass"))))

    def _of_folded(self, raw: bytes) -> str:
        word = raw.decode()
        if not word.isascii() and _UNSPACED.search(word):
            runs = re.findall("[!-~]+|[^!-~]+", word)  # Latin words stand among the others without spaces
            return "".join(
                self._of_folded(run.encode()) if run.isascii() else self._split(run) for run in runs
            )
        if len(word) >= 20 and _RUN_TOGETHER.search(word):  # or an encoding, by chance
            return self._split(word) + self._symbols["ODD"]
        if word.isalpha() or not word.isascii():
            for spelling in (word, self._typos.get(word), *self._stems(word)):
                if spelling in self._symbols:
                    return self._symbols[spelling]
            if 1 < len(word) < 16:
                return self._symbols.get(_by_ending(word), _UNKNOWN)
        elif word in self._symbols:
            return self._symbols[word]
        elif 2 < len(word) < 16 and not word.isdigit():
            for spelling in (raw.translate(leet).decode() for leet in _LEET):
                if spelling in self._symbols:
                    return self._symbols[spelling]
        shape = _SHAPE.fullmatch(raw[:80])
        return self._symbols[[*_SHAPES][shape.lastindex - 1]] if shape and shape.lastindex else _UNKNOWN

    def _split(self, run: str) -> str:
        """The symbols of the known words in a run of letters, and an unknown one for every four others."""
        found, at, skipped = "", 0, 0
        while at < len(run):
            for word in self._longest_first.get(run[at : at + 2]) or self._longest_first.get(run[at], []):
                if run.startswith(word.rstrip("*"), at) and (len(word) > 2 or not word.isascii()):
                    found += self._symbols[word]
                    at, skipped = at + len(word.rstrip("*")), 0
                    break
            else:
                found += _UNKNOWN * (skipped % 4 == 1)
                at, skipped = at + 1, skipped + 1
        return found

    def _mask_of(self, symbol: str) -> int:
        word = self._vocabulary[ord(symbol) - _FIRST_SYMBOL]
        return reduce(
            or_, (self._bits.get(known, 0) for known in (word, _by_ending(word), *self._stems(word)))
        )

    def _range(self, word: str) -> str:
        """The symbols that a word stands for. Words that share a stem are neighbours in the vocabulary."""
        if word == "LETTER":
            return "".join(
                self._symbols.get(letter, "") for letter in ("LETTER", *"abcdefghijklmnopqrstuvwxyz")
            )
        if word in _ENDINGS.values():
            return "".join(self._symbols[one] for one in self._vocabulary if word in (one, _by_ending(one)))
        if word[-1] != "*":
            return self._symbols[word]
        first, after = (bisect_left(self._vocabulary, word[:-1] + end) for end in ("", "\U0010ffff"))
        return f"{chr(_FIRST_SYMBOL + first)}-{chr(_FIRST_SYMBOL + after - 1)}"

    def _compile(self, row: str) -> re.Pattern[str]:
        if row[0] == "/":
            return re.compile(row[1:-1])
        pattern = ""
        for element in row.split():
            if element[0] == "~":
                pattern += f".{{0,{element[1:]}}}"
                continue
            phrases = [phrase for term in _terms(element) for phrase in self.phrases(term)]
            single = "".join(self._range(phrase[0]) for phrase in phrases if len(phrase) == 1)
            longer = [
                "".join(
                    f"[{self._range(word)}]" if word[-1] == "*" else self._symbols[word] for word in phrase
                )
                for phrase in phrases
                if len(phrase) > 1
            ]
            choice = "|".join([f"[{single}]", *longer] if single else longer)
            pattern += f"(?!{choice})" if element[0] == "-" else f"(?:{choice})" + "?" * (element[-1] == "?")
        return re.compile(pattern)

    def symbols(self, words: list[bytes]) -> str:
        return self._start + "".join(map(self._symbol, words)) + self._end

    def signs_in(self, sentences: Collection[str], channel: Channel | None = None) -> dict[str, list[Sign]]:
        """The signs in each sentence that has any. One pass over them all is much faster than one each."""
        text = f" {_BREAK} ".join(sentences)
        if text.count(_BREAK) >= len(sentences):
            text = f" {_BREAK} ".join(sentence.replace(_BREAK, "") for sentence in sentences)
        rows = "".join(map(self._symbol, rough_words(text))).split(_BREAK)
        tops = self._tops - (self._idle[channel] if channel else 0)
        for mark, top in self._marked.items():
            tops &= -1 if mark in text else ~top
        found: dict[str, list[Sign]] = {}
        for sentence, row in zip(sentences, rows, strict=False):
            if (
                ready := (reduce(or_, map(self._mask, row.replace(_UNKNOWN, "")), self._edges) + self._lowest)
                & tops
            ):
                symbols = self._start + row + self._end
                while ready:
                    sign = self.signs[top := ready.bit_length()]
                    ready ^= 1 << top - 1
                    if sign.fits(sentence, symbols):
                        found.setdefault(sentence, []).append(sign)
        return found


def _by_ending(word: str) -> str:
    return _ENDINGS.get(word[-2:]) or _ENDINGS.get(word[-3:], "") if len(word) > 5 else ""


def _terms(row: str) -> list[str]:
    return [term for e in row.split() if e[0] != "~" for term in e.strip("-?").split("|")]


grammar = cache(Grammar)
