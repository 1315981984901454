"""Taint: whether untrusted content has entered a trace, and which arguments it could have chosen."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from sayso.authority.amounts import ZERO, number
from sayso.authority.call import Call, Opaque, identity_of, leaves, show
from sayso.authority.hosts import is_url
from sayso.authority.refusals import Doubt
from sayso.authority.rules import Rules
from sayso.taint.provenance import Sources

Path = tuple[str, ...]
ELSEWHERE = "a result in another part of this trace"
WAYS_FORWARD = (
    "Values pass without approval if the task names them, the grant bounds them,"
    " or the tools declare them `content` or `trusted`"
)


def is_field_name(key: str) -> bool:
    """Keys like these are a structure's own. Any other key is data."""
    return len(key) <= 32 and key.isidentifier() and key.isascii()


class Tracing(NamedTuple):
    traced: int
    untraced: list[tuple[str, Any]]  # each with the path of its argument
    doubtful: list[Any]  # all that untrusted content may have chosen, whether or not it holds the call


class Taint:
    """Shared by a run and all runs nested in it. Other processes learn of it through ledger counters."""

    def __init__(self) -> None:
        self.source: str | None = None  # what first tainted the run
        self.sources = Sources()
        self._lock = threading.Lock()
        self.clean: dict[str, Any] = {}  # the counter of each trace that shares this taint, as a ceiling of 0
        self.unmarked: set[str] = set()  # counters that the ledger has yet to raise once we are tainted

        self._sharers: Counter[str] = Counter()
        self._planted: set[str] = set()  # the counters of plantings that are our own

    def share(self, counters: Iterable[str]) -> None:
        """Start watching the taint counters of a run's traces."""
        with self._lock:
            for counter in counters:
                self._sharers[counter] += 1
                if counter not in self.clean:
                    self.clean = {**self.clean, counter: ZERO}
                    self.unmarked = self.unmarked | {counter}

    def unshare(self, counters: Iterable[str]) -> None:
        """Stop watching traces that no open run has, so that a long run's writes stay cheap."""
        with self._lock:
            for counter in counters:
                self._sharers[counter] -= 1
                if not self._sharers[counter]:
                    del self._sharers[counter]
                    self.clean = {key: ZERO for key in self.clean if key != counter}
                    self.unmarked = self.unmarked - {counter}

    def trust_text(self, text: str) -> None:
        """Trust the values in the human's own words."""
        with self._lock:
            self.sources.trust_text(text)

    def distrust_text(self, text: str, source: str) -> None:
        """Remember where a text came from, without tainting the run."""
        with self._lock:
            self.sources.distrust(text, source)

    def trust_result(self, values: Iterable[Any], doubtful: Iterable[Any]) -> None:
        """Trust what a trusted tool returned, except what was only passed through it."""
        with self._lock:
            self.sources.trust_result(values, doubtful)

    def plant(self, values: Iterable[Any]) -> None:
        """Note untraced values that were handed to a tool, so that no tool can hand them back as trusted."""
        with self._lock:
            self.sources.plant(values)

    def add(self, text: str, source: str) -> None:
        self.source = self.source or source
        with self._lock:
            self.sources.distrust(text, source)

    def doubt(self, passages: Iterable[str], source: str) -> None:
        """Note flagged text that the agent can read. From now on its values need the human's own word."""
        with self._lock:
            for passage in passages:
                self.sources.flag(passage, source)

    def elsewhere(self, source: str = ELSEWHERE) -> None:
        self.source, self.sources.is_partial = self.source or source, True

    def marks(self) -> dict[str, str]:
        return dict.fromkeys(self.unmarked, "1") if self.source else {}

    def marked(self, counters: Iterable[str]) -> None:
        self.unmarked = self.unmarked.difference(counters)
        self._planted.update(counter for counter in counters if counter.startswith("planted:"))

    def planting(self) -> dict[str, str]:
        """Marks that tell other processes that a write here may have stored untraced values."""
        return {key: "1" for counter in self.clean if (key := f"planted:{counter}") not in self._planted}

    def planted_elsewhere(self, counter: Callable[[str], Decimal]) -> bool:
        """If so we cannot know which values a trusted tool is only handing back, and must trust none."""
        return any(counter(key := f"planted:{name}") > (key in self._planted) for name in self.clean)

    def trace(self, call: Call, defaults: Mapping[str, Any], rules: Rules, owned: frozenset[str]) -> Tracing:
        bounded, sources = rules.bounded(call.tool), self.sources
        traced, untraced, doubtful = 0, [], []
        with self._lock:
            for name, argument in call.arguments.items():
                if name in owned:
                    traced += 1
                    continue
                default = defaults.get(name)
                if name in defaults and identity_of(default) == identity_of(argument):
                    continue
                if default and argument in (None, "", [], {}) and name not in call.content:
                    argument = False  # emptying a default is a choice, and like a flag it has no source
                for path, value, role in _scalars(argument, (name,), bounded):
                    if role == "field" and (name in call.content or not sources.mentions(value)):
                        continue
                    if name in call.content:
                        doubtful.append(value)
                    elif role != "field" and any(map(sources.flagged_in, leaves(value))):
                        untraced.append((".".join(path), value))
                        doubtful += leaves(value)
                    elif type(value) in (str, int, float, Decimal) and sources.vouch_for(value):
                        traced += role != "field"
                    elif (role == "bounded" and not _is_unbounded_debt(value, path, rules, call.tool)) or (
                        type(value) is str and is_url(value) and rules.on_listed_host(value)
                    ):
                        traced += 1
                        doubtful += [leaf for leaf in leaves(value) if type(leaf) is str]
                    else:
                        untraced.append((".".join(path), value))
                        doubtful.append(value)
        texts = (value.text() if type(value) is Opaque else value for value in doubtful)
        return Tracing(
            traced, untraced, [value for value in texts if type(value) not in (bool, type(None), list, dict)]
        )

    def doubts(self, tracing: Tracing, most: int) -> list[Doubt]:
        """The path of each untraced value, with where the value came from."""
        doubts = []
        for path, value in tracing.untraced[:most]:
            with self._lock:
                origin = None if type(value) is bool else self.sources.origin_of(value)
                if flagged := self.sources.flagged_in(value):
                    origin = f"text that the screen flagged in {flagged}"
            came = f"came from {origin}" if origin else f"has no trusted source, and {self.source} came first"
            doubts.append(Doubt(path, value, f"{path}={show(value)} {came}"))
        return doubts

    def explain(self, tracing: Tracing) -> str:
        causes = [doubt.explanation for doubt in self.doubts(tracing, 3)]
        causes += [f"and {len(tracing.untraced) - 3} more"] if tracing.untraced[3:] else []
        cause = (
            "; ".join(causes) or f"nothing in this write has a trusted source, and {self.source} came first"
        )
        return f"untrusted content may be steering it: {cause}"


def _is_unbounded_debt(value: Any, path: Path, rules: Rules, tool: str) -> bool:
    """A `max` alone says nothing of how far below zero a number may go."""
    if (number(value) or 0) >= 0:
        return False
    floors = (rule for rule in rules.bounded(tool, below_zero=True) if len(rule) == len(path))
    return not any(
        all(step in ("*", taken) for step, taken in zip(rule, path, strict=True)) for rule in floors
    )


def _scalars(value: Any, path: Path, bounded: list[Path]) -> Iterator[tuple[Path, Any, str]]:
    """Each value that is not empty, with its path and role: `bounded`, a `field` name, or neither."""
    bounded = [rule for rule in bounded if len(rule) >= len(path) and rule[len(path) - 1] in ("*", path[-1])]
    if any(len(rule) == len(path) for rule in bounded):
        yield path, value, "bounded"
    elif type(value) is dict:
        for key, member in value.items():
            if not any(rule[len(path)] == key for rule in bounded):
                yield path, key, "field" if is_field_name(key) else ""
            yield from _scalars(member, (*path, key), bounded)
    elif type(value) is list:
        for member in value:
            yield from _scalars(member, (*path, "*"), bounded)
    elif value is not None and value != "":
        yield path, value, ""
