"""An agent's card, which says what it offers, and the search for cards that fit a need.

A card is the agent's own word. Fitting a need only makes an agent a candidate, and vetting decides the rest.
"""

import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from heapq import nlargest
from itertools import islice
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from sayso import wire
from sayso.authority.keys import PublicKey
from sayso.claims import Claim, evaluate
from sayso.claims.predicates import PREDICATES
from sayso.errors import ConfigError, Denied
from sayso.spelling import unknown_key

T = TypeVar("T")
MAX_CANDIDATES = 20
MAX_TESTS = 20
Name = Annotated[str, Meta(pattern=r"^\w[\w .-]{0,63}\Z")]
_FILLER = "a an and any agent by can for from i in into it me my of on or that the this to with"
_STOP_WORDS = frozenset(_FILLER.split())


class Test(Struct, frozen=True, array_like=True):
    """An input and the reply that is expected. `input` is the tool's first argument, or a mapping of all."""

    input: Any
    expected: Any
    predicate: Any = "eq"

    def passes(self, reply: Any) -> bool:
        """Whether a reply meets the expectation. Where text is expected, a number counts as its text."""
        if isinstance(self.expected, str) and type(reply) in (str, int, float):
            reply = str(reply).strip()
        return evaluate(Claim("a test", reply, self.expected, self.predicate)).ok


def read_tests(given: Any, place: str) -> list[Test]:
    """Read a user's `(input, expected)` pairs. `place` names the argument in an error."""
    try:
        tests: list[Test] = msgspec.convert(given or (), Annotated[list[Test], Meta(max_length=MAX_TESTS)])
    except msgspec.ValidationError as error:
        raise ConfigError(f"{place}: expected a list of (input, expected) pairs: {error}") from None
    for test in tests:
        if isinstance(test.predicate, str) and test.predicate not in PREDICATES:
            raise unknown_key(place, test.predicate, PREDICATES)
    return tests


class Skill(Struct, frozen=True):
    """One tool, as a card describes it."""

    name: Name
    description: str = ""
    parameters: tuple[str, ...] = ("text",)
    writes: bool = False  # a write is never tried as a test
    examples: Annotated[tuple[Test, ...], Meta(max_length=MAX_TESTS)] = ()

    def arguments(self, test_input: Any) -> dict[str, Any]:
        """Return the arguments by name that a test's input stands for."""
        if isinstance(test_input, Mapping):
            return dict(test_input)
        return dict(zip(self.parameters, [test_input], strict=False))


class Card(Struct, frozen=True):
    """What an agent says of itself.

    `key` is empty for a plain A2A agent, and `url` is empty for an agent in this process.
    """

    v: Literal[1]
    name: Name
    skills: Annotated[tuple[Skill, ...], Meta(min_length=1, max_length=256)]
    key: str = ""
    url: Annotated[str, Meta(pattern=r"^[!-~]{0,300}\Z")] = ""

    def public_key(self) -> PublicKey | None:
        """Return the key that the card names, if any. Raises `Denied` if it is malformed."""
        try:
            return PublicKey(wire.unb64url(self.key), self.name) if self.key else None
        except (ValueError, ConfigError):
            raise Denied("its card names no usable key", code="bad_signature") from None

    def fingerprint(self) -> str:
        """Return the fingerprint of its key, or an empty string."""
        return key.fingerprint if (key := self.public_key()) else ""

    def digest(self) -> str:
        """Return a digest of its tools, which changes whenever one of them does."""
        return sha256(msgspec.json.encode(sorted(self.skills, key=lambda skill: skill.name))).hexdigest()[:32]

    def best(self, what: str) -> Skill | None:
        """Return the tool that best fits a need, or None.

        A tool fits if it has half of the need's words, or if its name is made only of them.
        """
        wanted = stems(what)

        def fit(skill: Skill) -> int:
            name = stems(skill.name)
            shared = wanted & (name | stems(f"{skill.description} {self.name}"))
            fits = 2 * len(shared) >= len(wanted) or (name and name <= wanted)
            return len(shared) + len(wanted & name) if fits else 0

        best = max(self.skills, key=fit)
        return best if fit(best) else None


def stems(text: str) -> set[str]:
    """Return the words of a text without their endings, so that `translator` finds `translateText`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:2000]).casefold())
    ending = r"(?<=...)(?:ions?|[eo]rs?|ing|ies|e[ds]?|(?<!s)s|y)$"
    return {re.sub(ending, "", word) for word in words if word not in _STOP_WORDS}


def _weights(card: Card) -> dict[str, int]:
    said = stems(card.name).union(*(stems(skill.description) for skill in card.skills))
    return dict.fromkeys(said, 1) | {stem: 2 for skill in card.skills for stem in stems(skill.name)}


class Index(Generic[T]):
    """A search index of cards.

    Each is kept by its fingerprint, with a value that reaches its agent. Rare words, and words in the names
    of tools, weigh more.
    """

    def __init__(self) -> None:
        self.entries: dict[str, tuple[Card, T]] = {}
        self._holders: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._lock = threading.RLock()

    def add(self, card: Card, value: T) -> None:
        """Add a card, in place of any other with the same key."""
        with self._lock:
            self.remove(key := card.fingerprint())
            self.entries[key] = card, value
            for stem, weight in _weights(card).items():
                self._holders[stem][key] = weight

    def remove(self, key: str) -> None:
        """Remove the card with this fingerprint, if there is one."""
        with self._lock:
            if key not in self.entries:
                return
            card, _ = self.entries.pop(key)
            for stem in _weights(card):
                del self._holders[stem][key]
                if not self._holders[stem]:
                    del self._holders[stem]

    def search(self, what: str, among: Iterable[str] = ()) -> Iterator[T]:
        """Return the values of the cards that fit a need, best first.

        `among` limits it to some fingerprints.
        """
        scores: defaultdict[str, float] = defaultdict(float)
        with self._lock:
            for holders in filter(None, map(self._holders.get, sorted(stems(what)))):
                rarity = math.log(1 + len(self.entries) / len(holders))
                for key, weight in holders.items():
                    scores[key] += weight * rarity
            keys = [key for key in among if key in scores] if among else scores
            # A card with one rare word can score well and still not fit, so take more than we return.
            best = [self.entries[key] for key in nlargest(3 * MAX_CANDIDATES, keys, key=scores.__getitem__)]
        return islice((value for card, value in best if card.best(what)), MAX_CANDIDATES)
