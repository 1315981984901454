"""Entries as people read them: each joined with its run's task, its decision and its outcome.

Everything here only reads. An erased entry is still told, from what its leaf holds.
"""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec

from sayso.authority.amounts import EXACT, spell
from sayso.authority.times import spell_time
from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.ledger import Ledger
from sayso.ledger.tree import WIDTH

Told = dict[str, Any]
COLUMNS = (
    "entry", "time", "kind", "decision", "outcome", "human", "agent", "tool", "arguments", "cost", "code",
    "reason", "stated", "task", "run", "trace", "chain", "grant", "rule", "authority", "of", "erased", "user",
)  # fmt: skip
_BLANK = dict.fromkeys(COLUMNS)
_MAX_CACHED = 512
# The headlines of entries that often have nothing else to tell.
_BOOKKEEPING = {
    "taint": "noted which values this conversation trusts, for later turns and other workers",
    "agent": "noted what another process needs to carry on this turn",
    "pause": "noted what another process needs to carry on this turn",
}


def user_label(tag: str) -> str:
    """An end user's tag as people see it: `[USER_tag]`."""
    return f"[USER_{tag}]"


class Story:
    """Tells entries, and caches what neighbouring entries share. Make a new one for each reading."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._entry = lru_cache(maxsize=_MAX_CACHED)(ledger.__getitem__)
        self._tasks: dict[str, str | None] = {}
        self._unanswered: dict[int, Entry] = {}  # admitted calls that were told, until their outcome is
        self._outcomes = lru_cache(maxsize=4)(self._outcomes_in_block)

    def _outcomes_in_block(self, block: int) -> dict[int | None, Entry]:
        near = self.ledger.entries(block * WIDTH, (block + 1) * WIDTH, kind="outcome")
        return {entry.leaf.of: entry for entry in near}

    def _task(self, entry: Entry) -> str | None:
        run = entry.leaf.run
        if run not in self._tasks:
            if len(self._tasks) > _MAX_CACHED:
                self._tasks.clear()
            find = partial(self.ledger.entries, stop=entry.index + 1, run=run, kind="run")
            # Most runs began close by, and a search of the whole log takes longer as the log grows.
            start = next(find(max(0, entry.index - WIDTH)), None) or next(find(0), None)
            self._tasks[run] = start.get("task") if start else None
        return self._tasks[run]

    def _answered_by(self, entry: Entry) -> Entry:
        """The entry that this one answers, or else itself. Most were just told, and need no query."""
        if entry.leaf.decision in ADMITTED:
            if len(self._unanswered) > _MAX_CACHED:
                self._unanswered.clear()
            self._unanswered[entry.index] = entry
        if entry.leaf.of is None or not entry.body:
            return entry
        return self._unanswered.pop(entry.leaf.of, None) or self._entry(entry.leaf.of)

    def outcome(self, decision: Entry) -> Entry | None:
        """The entry that says how an admitted call ended, if one was recorded."""
        found = self._outcomes(decision.index // WIDTH).get(decision.index)
        return found or next(self.ledger.entries(decision.index, of=decision.index, kind="outcome"), None)

    def tell(self, entry: Entry) -> Told:
        """Every one of `COLUMNS`, then whatever else the entry's body holds."""
        leaf = entry.leaf
        body = entry.body or {}
        answered = self._answered_by(entry)
        chain = body.get("chain") or answered.get("chain") or []
        user_tag = leaf.user or answered.leaf.user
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
            # A sign-in names its own user in the body.
            "user": user_label(user_tag) if user_tag else body.get("user"),
            **(self._ending(entry) if leaf.decision in ADMITTED else {}),
        }

    @cached_property
    def _has_corrections(self) -> bool:
        return next(self.ledger.entries(kind="correction"), None) is not None

    def _ending(self, decision: Entry) -> Told:
        """How a call ended, and what it cost in the end, which may differ from what was reserved."""
        outcome = self.outcome(decision)
        cost = dict(decision.leaf.charges or {})
        later = [outcome] if outcome else []
        if cost.keys() - {"calls"} and self._has_corrections:
            later += self.ledger.entries(decision.index, of=decision.index, kind="correction")
        for entry in later:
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
    story = Story(ledger)
    entry = ledger[index]
    told = story.tell(entry)
    links = ledger.grant(entry.leaf.link).links if entry.leaf.link else ()
    told["links"] = [
        {
            "id": link.id,
            "issuer": link.issuer.name,
            "holder": link.holder.name,
            "decided": link.id == told["rule"],
        }
        for link in links
    ]
    told["answers"] = [story.tell(answer) for answer in ledger.entries(entry.index, of=entry.index)]
    return told


def approvals_behind(ledger: Ledger, call: Told) -> list[Told]:
    """The approvals on which a call ran, oldest first. Those that were erased are left out."""
    sought = list(call.get("approved_by", ()))
    if not sought:
        return []
    story = Story(ledger)
    found = []
    for entry in ledger.entries(stop=call["entry"], kind="approval", decision="approved", newest_first=True):
        if entry.get("hold") == call.get("hold") and entry.get("by") in sought:
            found.append(story.tell(entry))
            sought.remove(entry.get("by"))
            if not sought:
                break
    return found[::-1]


def _float_if_exact(digits: str) -> float | Decimal:
    number = float(digits)
    return number if Decimal(repr(number)) == Decimal(digits) else Decimal(digits)


_decode_exactly = msgspec.json.Decoder(float_hook=_float_if_exact).decode


def with_exact_numbers(ledger: Ledger, told: Told) -> Told:
    """The same entry, where each argument that a float would round is a `Decimal`."""
    if told["arguments"]:
        for *_, body in ledger.store.rows(told["entry"], told["entry"] + 1):
            if body:
                return {**told, "arguments": _decode_exactly(body).get("arguments")}
    return told


def call_text(told: Told) -> str:
    """A call as it would be written in Python: `refund(order='A-17', amount=40)`."""
    arguments = told["arguments"]
    if arguments is None:
        return str(told["tool"] or "")
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return f"{told['tool']}({listed})"


def headline(told: Told) -> str:
    """What happened, in one line."""
    if told["erased"]:
        return "(erased)"
    if told["kind"] == "delegation":
        return " > ".join(told["chain"][-2:])
    if told["kind"] == "cosignature":
        return f"{', '.join(told['witnesses'])} cosigned the first {told['entries']} entries"
    if told["kind"] == "witness":
        return str(told["reason"] or f"The witness {told['witness']} accepts the ledger again.")
    if told["kind"] == "invitation":
        return f"{told['by']} invited {told['person']} as {told['role']}"
    if told["kind"] == "passkey":
        return f"{told['person']} set up a passkey as {told['role']}"
    if told["kind"] == "removal":
        return f"{told['by']} removed {told['person']}"
    if told["kind"] == "budget_alert":
        return f"{told['spent']} is spent of {told['budget']}"
    if told["kind"] == "request" and told.get("method"):
        return " - ".join(filter(None, [f"{told['method']} {told.get('path', '')}", told["reason"]]))
    if told["kind"] == "root":
        return f"{told['human']} is trusted to sign grants"
    if told["kind"] == "run" and not told["decision"]:
        task = f": {told['task']}" if told["task"] else ""
        return f"{told['agent']} for {told['human']}{task}"
    return " - ".join(filter(None, [_subject(told), *_details(told)])) or _BOOKKEEPING.get(told["kind"], "")


def _subject(told: Told) -> str:
    parts = []
    if told["kind"] == "decision" and told["agent"]:
        parts.append(f"{told['agent']}:")
    parts.append(call_text(told))
    if told["of"] is not None:
        parts.append(f"of entry {told['of']}")
    if told.get("target") and told["grant"]:
        parts.append(f"the grant to {told['agent']}")
    elif told.get("target"):
        parts.append(f"every grant to {told.get('holder')}")
    if "by" in told:
        parts.append(f"by {told['by']}")
    return " ".join(filter(None, parts))


def _details(told: Told) -> Iterator[str | None]:
    for found in told.get("screened", ()):
        action = "withheld" if found["withheld"] else "flagged"
        yield f"{action} {found['class']}"
    for field in ("reason", "error", "comment"):
        yield told.get(field)
