"""Whether untrusted content has entered a conversation, and all that is known about its values.

Taint only grows. Other processes learn of it through counters in the ledger, and of the values through notes.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from sayso.authority.amounts import ZERO
from sayso.authority.call import Call
from sayso.ledger.store import Tables
from sayso.taint.advice import Explanation, explain
from sayso.taint.fields import plain_fields
from sayso.taint.headers import headers_in
from sayso.taint.memory import Digest, Memory
from sayso.taint.provenance import Sources, planted_keys
from sayso.taint.records import RecentRecords
from sayso.taint.tracing import CallToTrace, Tracing
from sayso.taint.untrusted import Passage, Untrusted

ELSEWHERE = "a result in another part of this trace"
_PLANTED = "planted:"


class Taint:
    """Shared by a run and the runs nested in it that serve the same end user. Safe across threads."""

    def __init__(self) -> None:
        self.source: str | None = None  # what first tainted the run
        self.clean: dict[str, Decimal] = {}  # the counter of each trace that shares it, as a ceiling of 0
        self.is_lasting = False  # whether what it knows is shared through the ledger
        self._unmarked: set[str] = set()  # counters that the ledger has yet to raise once we are tainted
        self._sharers: Counter[str] = Counter()
        self._heard_of_others = False
        self._lock = threading.Lock()
        self._memory = Memory()
        self._sources = Sources(self._memory)
        self._untrusted = Untrusted(self._memory)
        self._records = RecentRecords()

    # Traces

    def share(self, counters: Iterable[str]) -> None:
        """Start watching the taint counters of a run's traces."""
        with self._lock:
            for counter in counters:
                self._sharers[counter] += 1
                if counter not in self.clean:
                    self.clean = {**self.clean, counter: ZERO}
                    self._unmarked = self._unmarked | {counter}

    def unshare(self, counters: Iterable[str]) -> None:
        """Stop watching traces that no open run has, so that a long run's writes stay cheap."""
        with self._lock:
            for counter in counters:
                self._sharers[counter] -= 1
                if not self._sharers[counter]:
                    del self._sharers[counter]
                    self.clean = {key: ZERO for key in self.clean if key != counter}
                    self._unmarked = self._unmarked - {counter}

    def make_lasting(self, scope: str, digest: Digest) -> None:
        """Share what is known about values, through the ledger, with every run that has this `scope`."""
        with self._lock:
            self._memory.make_lasting(scope, digest)
            self.is_lasting = True

    # Learning

    def trust_text(self, text: str) -> None:
        """Trust the values in the human's own words."""
        with self._lock:
            self._sources.trust_text(text)

    def trust_result(self, values: Sequence[Any], doubtful: Sequence[Any], store: Tables) -> None:
        """Trust what a trusted tool returned, except what was only passed through it.

        `doubtful` holds the call's own untraced arguments.
        """
        if self._can_tell_echoes(store):
            with self._lock:
                self._sources.trust_result(values, doubtful)

    def trust_fields(self, tool: str, data: Any, doubtful: Sequence[Any], store: Tables) -> frozenset[str]:
        """Trust the plain fields in the result of a tool that has `trusted = "fields"`.

        Returns the mail headers in the result. Pass them to `add`, or each would count as prose that
        mentions its own addresses.
        """
        values = plain_fields(data)
        headers = headers_in(data)
        values += [address for addresses in headers.values() for address in addresses]
        can_tell_echoes = self._can_tell_echoes(store)
        with self._lock:
            self._records.add(tool, data)
            if can_tell_echoes:
                self._sources.trust_fields(values, doubtful)
        return frozenset(headers)

    def _can_tell_echoes(self, store: Tables) -> bool:
        """Whether every untraced value that was handed to a tool is known here.

        If another process handed some over and left no note of which, any result could just repeat them.
        """
        return not self.source or self._catch_up(store, [_PLANTED + counter for counter in self.clean])

    def note_fetched(self, call: Call) -> None:
        """Note the links of a call that has been let through, if it is a fetch."""
        if call.effect == "fetch":
            with self._lock:
                self._sources.note_fetched(value for _, value in call.steering())

    def plant(self, values: Iterable[Any]) -> None:
        """Note untraced values that were handed to a tool, so that no tool can hand them back as trusted."""
        with self._lock:
            self._sources.plant(values)

    def distrust_text(self, text: str, source: str) -> None:
        """Remember where a text came from, without tainting the run."""
        if text:
            with self._lock:
                self._untrusted.add(Passage(text, source))

    def add(
        self,
        text: str,
        source: str,
        parts: Sequence[str] = (),
        tool: str = "",
        headers: frozenset[str] = frozenset(),
    ) -> None:
        """Taint the run with untrusted text. `Passage` explains the arguments."""
        self.source = self.source or source
        with self._lock:
            self._untrusted.add(Passage(text, source, parts, tool, headers))

    def doubt(self, passages: Iterable[str], source: str, *, are_shown: bool = True) -> None:
        """Note flagged text. If the agent can read it, its values need the human's own word from now on."""
        with self._lock:
            for passage in passages:
                self._untrusted.flag(passage, source, is_shown=are_shown)

    def elsewhere(self, source: str | None = None) -> None:
        """Taint the run with content that it cannot read. With no `source`, the ledger has told of it."""
        self.source = self.source or source or ELSEWHERE
        if source is None:
            self._heard_of_others = True
        else:
            with self._lock:
                self._untrusted.note_unread()

    # Telling other processes

    def marks(self) -> dict[str, str]:
        """Marks that tell other processes that this run is tainted, unless they have been told."""
        return dict.fromkeys(self._unmarked, "1") if self.source else {}

    def planting(self) -> dict[str, str]:
        """Marks that tell other processes that a write here may have stored untraced values."""
        counters = (_PLANTED + counter for counter in self.clean)
        return {counter: "1" for counter in counters if not self._memory.own_marks[counter]}

    def notes(
        self, marks: Iterable[str], *, with_prose: bool, planting: Iterable[Any] = ()
    ) -> dict[str, bytes]:
        """Facts that tell other processes what this run has learned, to commit along with `marks`.

        `with_prose` includes what untrusted prose mentioned. `planting` is what the entry's call will plant.
        """
        if not self._memory.prefix:
            return {}
        with self._lock:
            self._sources.read()
            self._untrusted.index_for_others(with_prose=with_prose)
            return self._memory.unsaved(self._own(marks), planted_keys(planting))

    def marked(self, marks: Iterable[str], facts: Mapping[str, bytes | None] | None = None) -> None:
        """Note that an entry with these marks and facts is committed."""
        with self._lock:
            own = self._own(marks)
            self._unmarked = self._unmarked.difference(own)
            self._memory.saved(own, facts or {})

    def _own(self, marks: Iterable[str]) -> list[str]:
        return [counter for counter in marks if counter.removeprefix(_PLANTED) in self.clean]

    def _catch_up(self, store: Tables, counters: Iterable[str]) -> bool:
        """Read other processes' notes. False if one of them raised any of these counters and left none."""
        memory = self._memory
        # Counters come first: a note commits with its marks, so it is then sure to be found.
        values = {counter: store.counter(counter) for counter in counters}
        if memory.prefix:
            newest = store.size() - 1
            facts = store.facts(memory.prefix, memory.read_up_to)
            with self._lock:
                memory.read(facts, newest)
        return all(value <= memory.accounts_for(counter) for counter, value in values.items())

    # Asking

    def trace(self, subject: CallToTrace, store: Tables, *, has_trusted_tools: bool) -> Tracing:
        """Trace a call's arguments to their sources."""
        must_ask = has_trusted_tools or self._heard_of_others or self._memory.prefix
        is_complete = not must_ask or self._catch_up(store, self.clean)
        with self._lock:
            return Tracing(
                subject,
                self._sources,
                self._untrusted,
                is_complete=is_complete,
                heard_of_others=self._heard_of_others,
            )

    def doubtful_in(self, subject: CallToTrace, store: Tables) -> list[Any]:
        """Take in a call from a history, and return the values that untrusted content may have chosen."""
        doubtful = self.trace(subject, store, has_trusted_tools=True).doubtful if self.source else []
        self.note_fetched(subject.call)
        return doubtful

    def explain(self, tracing: Tracing) -> Explanation:
        """Say why a traced call did not pass, and what would let it."""
        with self._lock:
            return explain(tracing, self._sources, self._untrusted, self._records, self.source or ELSEWHERE)
