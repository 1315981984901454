"""Entries as people read them: each joined with its run's task, its decision and its outcome."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any

from sayso.authority.amounts import EXACT, spell
from sayso.authority.times import spell_time
from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.ledger import Ledger
from sayso.ledger.tree import WIDTH

Told = dict[str, Any]
COLUMNS = (
    "entry", "time", "kind", "decision", "outcome", "human", "agent", "tool", "arguments", "cost", "code",
    "reason", "stated", "task", "run", "trace", "chain", "grant", "rule", "authority", "of", "erased",
)  # fmt: skip
_BLANK = dict.fromkeys(COLUMNS)


class Story:
    """Caches what neighbouring entries share. Make a new one for each reading."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._entry = lru_cache(maxsize=512)(ledger.__getitem__)
        self._tasks: dict[str, str | None] = {}
        self._outcomes = lru_cache(maxsize=4)(self._outcomes_near)

    def _outcomes_near(self, block: int) -> dict[int | None, Entry]:
        near = self.ledger.entries(block * WIDTH, (block + 1) * WIDTH, kind="outcome")
        return {entry.leaf.of: entry for entry in near}

    def _task(self, entry: Entry) -> str | None:
        if (run := entry.leaf.run) not in self._tasks:
            if len(self._tasks) > 512:
                self._tasks.clear()
            find = partial(self.ledger.entries, stop=entry.index + 1, run=run, kind="run")
            # Most runs began close by, and a search of the whole log takes longer as the log grows.
            start = next(find(max(0, entry.index - WIDTH)), None) or next(find(0), None)
            self._tasks[run] = start.get("task") if start else None
        return self._tasks[run]

    def outcome(self, decision: Entry) -> Entry | None:
        found = self._outcomes(decision.index // WIDTH).get(decision.index)
        return found or next(self.ledger.entries(decision.index, of=decision.index, kind="outcome"), None)

    def tell(self, entry: Entry) -> Told:
        """Every one of `COLUMNS`, then whatever else the entry's body holds."""
        leaf, body = entry.leaf, entry.body or {}
        answered = self._entry(leaf.of) if leaf.of is not None and entry.body else entry
        chain = body.get("chain") or answered.get("chain") or []
        return {
            **_BLANK,
            "tool": answered.get("tool"),
            "task": self._task(entry) if leaf.run and entry.body else None,
            **body,
            "entry": entry.index,
            "time": spell_time(entry.time, "microseconds"),
            "kind": leaf.kind,
            "decision": leaf.decision or None,
            "human": chain[0] if chain else None,
            "agent": chain[-1] if chain[1:] else None,
            "chain": chain,
            "cost": leaf.charges,
            "run": leaf.run or None,
            "grant": leaf.link or None,
            "authority": leaf.authority,
            "of": leaf.of,
            "erased": entry.body is None,
            **(self._ending(entry) if leaf.decision in ADMITTED else {}),
        }

    @cached_property
    def _corrections(self) -> dict[int | None, list[Entry]]:
        by_call: dict[int | None, list[Entry]] = {}
        for entry in self.ledger.entries(kind="correction"):
            by_call.setdefault(entry.leaf.of, []).append(entry)
        return by_call

    def _ending(self, decision: Entry) -> Told:
        outcome = self.outcome(decision)
        cost = dict(decision.leaf.charges or {})
        later = [outcome] if outcome else []
        if cost.keys() - {"calls"}:  # finding corrections reads the whole log, so do it only for a charge
            later += self._corrections.get(decision.index, ())
        for entry in later:  # what it came to, not what was reserved
            for unit, change in (entry.leaf.charges or {}).items():
                cost[unit] = spell(EXACT.add(Decimal(cost.get(unit, 0)), Decimal(change)))
        return {"outcome": outcome.leaf.decision if outcome else "unverified", "cost": cost or None}

    def matching(self, entries: Iterable[Entry], **wanted: str | None) -> Iterator[Told]:
        """The entries whose columns have the wanted values, in any letter case."""
        given = {column: value.casefold() for column, value in wanted.items() if value is not None}
        for told in map(self.tell, entries):
            if all(str(told[column]).casefold() == value for column, value in given.items()):
                yield told


def explain(ledger: Ledger, index: int) -> Told:
    """One entry with the links that authorised it and the entries that answer it."""
    story, entry = Story(ledger), ledger[index]
    told = story.tell(entry)
    links = ledger.grant(entry.leaf.link).links if entry.leaf.link else ()
    told["links"] = [
        {"id": k.id, "issuer": k.issuer.name, "holder": k.holder.name, "decided": k.id == told["rule"]}
        for k in links
    ]
    told["answers"] = [story.tell(answer) for answer in ledger.entries(entry.index, of=entry.index)]
    return told


def call_text(told: Told) -> str:
    """`refund(order='A-17', amount=40)`"""
    arguments = told["arguments"]
    listed = ", ".join(f"{name}={value!r}" for name, value in (arguments or {}).items())
    return str(told["tool"] or "") if arguments is None else f"{told['tool']}({listed})"


def headline(told: Told) -> str:
    """What happened, in one line."""
    if told["erased"]:
        return "(erased)"
    if told["kind"] == "delegation":
        return " > ".join(told["chain"][-2:])
    if told["kind"] == "root":
        return f"{told['human']} is trusted to sign grants"
    if told["kind"] == "run" and not told["decision"]:
        return f"{told['agent']} for {told['human']}" + (f": {told['task']}" if told["task"] else "")
    revoked = f"the grant to {told['agent']}" if told["grant"] else f"every grant to {told.get('holder')}"
    parts = [
        f"{told['agent']}:" if told["kind"] == "decision" and told["agent"] else None,
        call_text(told),
        f"of entry {told['of']}" if told["of"] is not None else None,
        revoked if told.get("target") else None,
        f"by {told['by']}" if "by" in told else None,
    ]
    details = [f"{'withheld' if f['withheld'] else 'flagged'} {f['class']}" for f in told.get("screened", ())]
    details += filter(None, map(told.get, ("reason", "error", "comment")))
    return " - ".join(filter(None, [" ".join(filter(None, parts)), *details]))
