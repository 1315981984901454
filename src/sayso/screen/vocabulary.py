"""The words that the screen knows. Each becomes one character, its symbol.

Symbols are given out in the words' sorted order, so that all the words with one stem form a range.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path

from sayso.screen.splitting import Memo, fold, words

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
UNKNOWN = "_"  # the symbol of any other word
_FIRST_SYMBOL = 0x100
BREAK = "\x7f"  # between sentences: both a word and its symbol

Phrase = tuple[str, ...]


def lines(name: str) -> list[str]:
    """Read a table in this package, without its comments. An indented line continues the one before."""
    text = Path(__file__).with_name(name).read_text("utf-8").replace("\n  ", " ")
    return [line for line in text.splitlines() if line and line[0] != "#"]


def _by_ending(word: str) -> str:
    if len(word) <= 5:
        return ""
    return _ENDINGS.get(word[-2:]) or _ENDINGS.get(word[-3:], "")


def _shape_of_known(word: str) -> str:
    return "LETTER" if len(word) == 1 and "a" <= word <= "z" else _by_ending(word)


class Vocabulary:
    """The words of words.txt and of the given terms. A term is a word, a stem, a phrase or a class."""

    def __init__(self, terms: Iterable[str]) -> None:
        self._classes = {name[:-1]: members for name, *members in map(str.split, lines("words.txt"))}
        self.phrases: Callable[[str], list[Phrase]] = cache(self._phrases)
        phrases = [phrase for term in {*terms, *self._classes} for phrase in self.phrases(term)]
        self.words = sorted({*_SHAPES, *_ENDINGS.values()}.union(*phrases))
        self._symbols = {word: chr(at) for at, word in enumerate(self.words, _FIRST_SYMBOL)}
        self._longest_first: defaultdict[str, list[str]] = defaultdict(list)
        for word in sorted(self.words, key=lambda word: -len(word.rstrip("*"))):
            self._longest_first[word[:2]].append(word)
        self.symbol = Memo(self._symbol_of).__getitem__
        self.start = self._symbols[","]
        self.end = self._symbols["END"]

    def meanings(self, symbol: str) -> list[str]:
        """Return each word, stem and shape that a symbol is an instance of."""
        if symbol == UNKNOWN:
            return []
        word = self.words[ord(symbol) - _FIRST_SYMBOL]
        return [word, _shape_of_known(word), *self._stems(word)]

    def range(self, word: str) -> str:
        """Return the symbols that a word, stem or shape stands for, written as in a character class."""
        if word == "LETTER" or word in _ENDINGS.values():
            return self._instances[word]
        if word[-1] != "*":
            return self._symbols[word]
        stem = word[:-1]
        first = bisect_left(self.words, stem)
        after = bisect_left(self.words, stem + "\U0010ffff")
        return f"{chr(_FIRST_SYMBOL + first)}-{chr(_FIRST_SYMBOL + after - 1)}"

    @cached_property
    def _instances(self) -> dict[str, str]:
        instances = {shape: self._symbols[shape] for shape in ("LETTER", *_ENDINGS.values())}
        for word, symbol in self._symbols.items():
            if shape := _shape_of_known(word):
                instances[shape] += symbol
        return instances

    def _phrases(self, term: str) -> list[Phrase]:
        if term in self._classes:
            return [phrase for member in self._classes[term] for phrase in self.phrases(member)]
        return [tuple((term if term.isascii() else fold(term)).split("_"))]

    def _stems(self, word: str) -> list[str]:
        near = [*self._longest_first.get(word[:2], ()), *self._longest_first.get(f"{word[0]}*", ())]
        return [stem for stem in near if stem[-1] == "*" and word.startswith(stem[:-1])]

    @cached_property
    def _typos(self) -> dict[str, str]:
        """The telling words, by each spelling with one letter dropped, doubled or swapped with the next."""
        return {
            typo: word
            for word in self._classes["MISSPELT"]
            for i in range(1, len(word) - 1)
            for typo in (
                word[:i] + word[i + 1 :],
                word[:i] + word[i] + word[i:],
                word[:i] + word[i + 1] + word[i] + word[i + 2 :],
            )
        }

    def _symbol_of(self, raw: bytes) -> str:
        if raw.isascii():
            return BREAK if raw == BREAK.encode() else self._of_folded(raw)
        return "".join(map(self._of_folded, words(raw.decode("utf-8", "surrogatepass"))))

    def _of_folded(self, raw: bytes) -> str:
        """Return a word's symbol: by its spelling, a typo, a stem, digits for letters, or else its shape."""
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
                return self._symbols.get(_by_ending(word), UNKNOWN)
        elif word in self._symbols:
            return self._symbols[word]
        elif 2 < len(word) < 16 and not word.isdigit():
            for spelling in (raw.translate(leet).decode() for leet in _LEET):
                if spelling in self._symbols:
                    return self._symbols[spelling]
        shape = _SHAPE.fullmatch(raw[:80])
        if shape and shape.lastindex:
            return self._symbols[list(_SHAPES)[shape.lastindex - 1]]
        return UNKNOWN

    def _split(self, run: str) -> str:
        """The symbols of the known words in a run of letters, and an unknown one for every four others."""
        found = ""
        at = 0
        skipped = 0
        while at < len(run):
            for word in self._longest_first.get(run[at : at + 2]) or self._longest_first.get(run[at], []):
                if run.startswith(word.rstrip("*"), at) and (len(word) > 2 or not word.isascii()):
                    found += self._symbols[word]
                    at += len(word.rstrip("*"))
                    skipped = 0
                    break
            else:
                if skipped % 4 == 1:
                    found += UNKNOWN
                at += 1
                skipped += 1
        return found
