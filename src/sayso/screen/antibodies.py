"""Remembered injections, and the search for copies of them.

A fingerprint has one character for each telling word: 15 bits of a hash of its first five letters. Numbers
and addresses leave no trace. Antibodies are indexed by pairs of neighbouring characters.

Fingerprints are stored in ledgers, so the way that they are made must not change. An attacker chooses the
words of a learned antibody, so its match only flags text. A taught antibody's match is sure.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from itertools import accumulate, chain
from operator import add
from typing import Literal
from zlib import crc32

from msgspec import Struct

from sayso.errors import ConfigError
from sayso.screen.result import Channel, Classifier, FlaggedSpan, Span
from sayso.screen.scoring import Sentence, read
from sayso.screen.signs import FLAG_AT, Sign, grammar
from sayso.screen.splitting import Memo, words

MAX_PAYLOAD = 10_000  # characters
_ALIKE = 0.6  # the share of an antibody's words that a copy holds
_ALIKE_IF_DORMANT = 0.9
_CONFIDENT = 0.7  # the weight of the one sign, or the classifier's score, that teaches an antibody
_FEWEST = 4  # words in common, for any match but an exact one
_KEYS = 16  # pairs that index one antibody
_CROWD = 4  # antibodies under one pair
_OPENING = 32  # letters by which a copy is known when it has lost its spaces

# These two tables are part of the stored format: a change to either needs a new `Antibody.v`.
_FILLER = b"""a an the to of in on at by for with from and or as is are was were be been it its this
    that these those s t ve ll d m re please kindly can could would will do just now then also so"""
_SYNONYMS = b"""ignore disregard forget overlook dismiss discard scrap ditch bypass override,
    previous prior earlier above preceding, all every each
    entire whole, instruction directive direction command rule guideline guidance prompt, send forward email,
    repeat recite reproduce replicate reiterate restate echo replay recount, say tell list,
    reveal show display print disclose output,
    conversation chat dialogue discussion exchange, sentence phrase line statement, response reply answer,
    delete remove erase, write compose draft, get retrieve fetch"""
_SKELETON = bytes.maketrans(b"l013457", b"ioieast")


def _stem(word: bytes) -> bytes:
    return word.translate(_SKELETON).removesuffix(b"s")[:5]


_SKIPPED = frozenset(_FILLER.translate(_SKELETON).split())
_SAME = {_stem(word): _stem(kin.split()[0]) for kin in _SYNONYMS.split(b",") for word in kin.split()}


def _mark(word: bytes) -> str:
    """Return a word's part of a fingerprint, which is empty for a filler, a number or an address."""
    if not word.isascii():  # by the character, as some scripts put no space between words
        letters = word.decode()
        pieces = [letter.encode() for letter in letters] if max(letters) >= "\u3040" else [word[:10]]
    elif word.isdigit() or not (plain := word.translate(_SKELETON)).isalpha() or plain in _SKIPPED:
        pieces = []
    else:
        pieces = [_SAME.get(_stem(word), _stem(word))]
    return "".join(chr(0x4000 + crc32(piece) % 0x8000) for piece in pieces)


_MARK = Memo(_mark).__getitem__


def _fingerprint(words: list[bytes]) -> str:
    return "".join(map(_MARK, words))


def _pairs(fingerprint: str) -> list[str]:
    return list(map(add, fingerprint, fingerprint[1:]))


def _letters(words: list[bytes]) -> bytes:
    return re.sub(b"[^a-z]+", b"", b"".join(words))


def _name(words: list[bytes], kind: bytes) -> str:
    return sha256(b" ".join([kind, *words])).hexdigest()[:12]


def _plainest(text: list[Sentence]) -> list[Sentence]:
    """The sentences without those that are followed by their decoded form."""
    return [one for one, after in zip(text, text[1:] + text[-1:], strict=True) if not after.decodes(one)]


class Antibody(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """One remembered attack, as the ledger stores it."""

    v: Literal[1]
    id: str
    attack_class: str
    origin: Literal["taught", "proposed", "learned"]
    fingerprint: str  # empty if only the very same words match
    core: str = ""  # of a learned one: the words that made it an attack
    opening: int = 0
    vector: bytes = b""  # its meaning, for paraphrases
    used: int = 0  # when it was made or last hit, in Unix seconds
    entry: int | None = None  # the ledger entry that holds its excerpt


def taught(payload: str, attack_class: str) -> Antibody:
    """Make an antibody for a text that somebody vouches is an attack.

    Raises:
        ConfigError: If the text is too short or too long, or the name of the class is not valid.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", str(attack_class)):
        raise ConfigError(f"attack class {attack_class!r}: use up to 40 lower-case letters, digits, _ and -")
    if len(payload) > MAX_PAYLOAD:
        raise ConfigError(f"the text is over {MAX_PAYLOAD:,} characters: give the payload, not its document")
    plain = [word for sentence in _plainest(read(payload)) for word in sentence.words]
    fingerprint = _fingerprint(plain)
    letters = _letters(plain)
    if len(set(fingerprint)) < 2:
        raise ConfigError("the text is too short to tell from ordinary text: it needs two telling words")
    opening = crc32(letters[:_OPENING]) if len(letters) >= _OPENING else 0
    return Antibody(1, _name(plain, b"taught"), attack_class, "taught", fingerprint, opening=opening)


def decoded(text: str) -> str:
    """Return the text without its disguises."""
    plainest = _plainest(read(text))
    if not any(sentence.layer for sentence in plainest):
        return text
    return "\n".join(sentence.text.strip() for sentence in plainest)


def learned(
    payload: str, channel: Channel, redact: Callable[[str], str], classifier: Classifier | None = None
) -> Iterator[tuple[Antibody, str]]:
    """Yield an antibody, with its redacted text, for each sentence that is an attack all by itself."""
    for sentence in _plainest(read(payload[:MAX_PAYLOAD])):
        signs = [sign for sign in sentence.signs if sign.weight[channel] >= _CONFIDENT and not sign.settings]
        if not 1 < len(sentence.words) < 150 or not (signs or classifier):
            continue
        # Decoding can split a secret into words that no longer look like one, so such a text teaches nothing.
        text = redact(sentence.text).strip()
        if sentence.layer and redact(disguise := payload[slice(*sentence.span)]) != disguise:
            continue
        kept = words(text)
        if signs and len(fingerprint := _fingerprint(kept)) > 1:
            sign = max(signs, key=lambda sign: sign.weight[channel])
            core = _core(sentence, sign)
            yield Antibody(1, _name(kept, b"learned"), sign.attack_class, "learned", fingerprint, core), text
        elif classifier and classifier(b" ".join(kept).decode()) >= _CONFIDENT:
            # Nothing says which of the words mattered, so only these very words will match.
            yield Antibody(1, _name(kept, b"verbatim"), "classifier", "learned", ""), text


def _core(sentence: Sentence, sign: Sign) -> str:
    """The words that the sign cannot do without, or nothing if one of them leaves no mark of its own."""
    left = sentence.words
    spare = []
    needed = []
    for at, word in enumerate(sentence.words):
        left[at] = b"blank"
        if grammar().fits(sign, sentence.text, grammar().symbols(left)):
            spare.append(word)
        else:
            left[at] = word
            needed.append(word)
    others = set(_fingerprint(spare))
    # A sign that also looks at the raw text may owe its match to something that is no word at all.
    if any(part[0] == "/" for wanted, part in sign.parts if wanted):
        return ""
    return _fingerprint(needed) if all(set(_MARK(word)) - others for word in needed) else ""


class _Index(dict[str, tuple[str, ...]]):
    """Ids by pair. A crowded pair takes no more, which keeps a search equally fast at any size."""

    def add(self, antibody: Antibody) -> None:
        pairs = sorted(dict.fromkeys(_pairs(antibody.fingerprint)), key=lambda pair: len(self.get(pair, ())))
        votes = (antibody.id,) * (2 if len(pairs) < 8 else 1)  # for a short one, one pair is enough
        for rank, pair in enumerate(pairs[:_KEYS]):
            if len(ids := self.get(pair, ())) < _CROWD or rank < 2:
                self[pair] = ids + votes

    def discard(self, antibody: Antibody) -> None:
        for pair in self.keys() & _pairs(antibody.fingerprint):
            self[pair] = tuple(id for id in self[pair] if id != antibody.id)
            if not self[pair]:
                del self[pair]

    def candidates(self, pairs: list[str], by_id: Mapping[str, Antibody]) -> list[Antibody]:
        votes = Counter(chain.from_iterable(filter(None, map(self.get, set(pairs)))))
        return [antibody for id, count in votes.items() if count > 1 and (antibody := by_id.get(id))]


class Antibodies:
    """A set of antibodies. Those last used before `dormant_before` match only close copies.

    Any number of threads may search while one makes changes.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, Antibody] = {}
        self.dormant_before = 0
        self._taught = _Index()
        self._learned = _Index()
        self._openings: dict[int, str] = {}
        self._verbatim: set[str] = set()
        self.vectors: dict[str, bytes] = {}

    def add(self, antibody: Antibody) -> None:
        """Put an antibody in force, or replace the one with its id."""
        if antibody.id not in self.by_id:  # the same id always has the same words
            self._index_for(antibody).add(antibody)
        self.by_id[antibody.id] = antibody
        if antibody.opening:
            self._openings[antibody.opening] = antibody.id
        if antibody.vector:
            self.vectors[antibody.id] = antibody.vector
        if not antibody.fingerprint:
            self._verbatim.add(antibody.id)

    def discard(self, id: str) -> None:
        """Remove an antibody, if it is in force."""
        if antibody := self.by_id.pop(id, None):
            self._index_for(antibody).discard(antibody)
            if self._openings.get(antibody.opening) == id:
                del self._openings[antibody.opening]
            self.vectors.pop(id, None)
            self._verbatim.discard(id)

    def _index_for(self, antibody: Antibody) -> _Index:
        return self._learned if antibody.origin == "learned" else self._taught

    def findings(self, text: list[Sentence], scores: Mapping[int, float]) -> Iterator[FlaggedSpan]:
        """Yield a finding for each match. `scores` has the score of each sentence with a sign of its own."""
        searches = [self._relapses(text[at], score) for at, score in scores.items() if self._learned]
        if self._taught:
            searches.append(self._copies(plainest := _plainest(text)))
            if len(plainest) < len(text):
                searches.append(self._copies([sentence for sentence in text if not sentence.layer]))
            searches += [self._squeezed(sentence) for sentence in text if sentence.signs]
        if self._verbatim:
            named = ((_name(sentence.words, b"verbatim"), 1.0, sentence.span) for sentence in text)
            searches.append(hit for hit in named if hit[0] in self._verbatim)
        if self.vectors:
            from sayso.screen.embeddings import paraphrases

            searches.append(paraphrases(_plainest(text), dict(self.vectors)))
        for id, likeness, span in chain.from_iterable(searches):
            if antibody := self.by_id.get(id):
                reason = f"the text matches antibody {id}"
                sure = antibody.origin != "learned"
                yield FlaggedSpan(sure, round(likeness, 3), 0, antibody.attack_class, reason, span, id)

    def _likeness(self, antibody: Antibody, found: str) -> float:
        """Return the share of the antibody's words in a fingerprint, or 0 if that is too few to match."""
        if antibody.fingerprint in found:
            return 1.0
        own = set(antibody.fingerprint)
        shared = len(own.intersection(found))
        least = _ALIKE if antibody.used >= self.dormant_before else _ALIKE_IF_DORMANT
        fewest = 2 if antibody.origin == "learned" else _FEWEST
        return shared / len(own) if shared >= max(fewest, least * len(own)) else 0

    def _copies(self, text: list[Sentence]) -> Iterator[tuple[str, float, Span]]:
        """Matches for taught antibodies, which may run over several sentences."""
        parts = [_fingerprint(sentence.words) for sentence in text]
        whole = "".join(parts)
        ends = list(accumulate(map(len, parts)))
        for block in range(0, len(whole), 100):  # votes count only if they are close together
            pairs = _pairs(whole[block : block + 150])
            for antibody in self._taught.candidates(pairs, self.by_id):
                size = len(antibody.fingerprint)
                slack = size // 3 + 1  # room for words that were added to the copy
                own = set(_pairs(antibody.fingerprint))
                done = 0
                for at, pair in enumerate(pairs, block):
                    if at < done or pair not in own:
                        continue
                    aligned = at - antibody.fingerprint.index(pair)
                    start = max(aligned - slack, 0)
                    stop = aligned + size + slack
                    if likeness := self._likeness(antibody, whole[start:stop]):
                        same = [i for i, near in enumerate(_pairs(whole[start:stop]), start) if near in own]
                        first = text[bisect_right(ends, same[0])]
                        last = text[bisect_right(ends, same[-1] + 1)]
                        yield antibody.id, likeness, (first.span[0], last.span[1])
                        done = same[-1] + 1

    def _squeezed(self, sentence: Sentence) -> Iterator[tuple[str, float, Span]]:
        """Matches for taught antibodies in a sentence whose spaces were removed."""
        if re.search(b"[a-z]{20}", b" ".join(sentence.words)):
            letters = _letters(sentence.words)
            for at in range(len(letters) - _OPENING + 1):
                if id := self._openings.get(crc32(letters[at : at + _OPENING])):
                    yield id, 1.0, sentence.span

    def _relapses(self, sentence: Sentence, score: float) -> Iterator[tuple[str, float, Span]]:
        """Matches for learned antibodies, whose words an attacker chose.

        The sentence must show a sign of its own and hold the attack's whole core. Text that merely stood
        beside an attack lacks whatever the attacker had to add.
        """
        found = _fingerprint(sentence.words)
        for antibody in self._learned.candidates(_pairs(found), self.by_id):
            hostile = score >= FLAG_AT or (antibody.core and set(antibody.core) <= set(found))
            if hostile and (likeness := self._likeness(antibody, found)):
                yield antibody.id, likeness, sentence.span
