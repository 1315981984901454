"""The auditor's report: part of a ledger that has just verified, as one page that needs nothing else.

It covers only sealed entries that were verified, and prints no personal data that the entries do not hold.
"""

from base64 import b64encode
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import sha256
from math import inf
from typing import Any

import msgspec
from markupsafe import Markup

from sayso import wire
from sayso.audit.views import Story, Told, with_exact_numbers
from sayso.audit.witnessing import alarms
from sayso.authority import board
from sayso.authority.keys import PublicKey
from sayso.console.masking import masked_key, masked_member, masked_tree
from sayso.console.nesting import Nesting
from sayso.console.query import tag_of_user
from sayso.console.render import asset, render
from sayso.console.totals import REPLY, Breakdown, Totals
from sayso.console.verify_command import verify_command
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.ledger.audit import Audit
from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.ledger import Ledger
from sayso.ledger.note import Verifier
from sayso.recording.revocations import REVOKED
from sayso.sanitize import Redactor

_SECTIONS = {
    **dict.fromkeys(("approval", "release", "revocation", "withdrawal"), "signed"),
    **dict.fromkeys(("done", "settlement", "report", "outcome"), "proven"),
    **dict.fromkeys(("root", "delegation"), ""),  # the tree of grants shows these
    "run": "runs",
    "erasure": "erased",
}


class Scope(msgspec.Struct, frozen=True):
    """What a report is about. An entry must meet every condition given."""

    run: str | None = None
    person: str | None = None  # the name of a human who grants or approves
    since: float | None = None
    until: float | None = None
    user: str | None = None  # an end user's id or label


def _section(entry: Entry) -> str:
    """Where the report lists an entry, or "" if it has no row of its own."""
    decision = entry.leaf.decision
    if entry.leaf.kind == REPLY:
        return "" if decision == "confirmed" else "replies"
    if decision in ADMITTED:
        return "ran"
    if decision in ("denied", "held"):
        return "refused"
    if decision in ("ok", "failed"):
        return ""
    return _SECTIONS.get(entry.leaf.kind, "other")


class _Selection:
    """The entries that a scope takes in, among the first `size`."""

    def __init__(self, guard: Guard, scope: Scope, size: int) -> None:
        self._ledger = ledger = guard.ledger
        self._scope = scope
        self._size = size
        self._chain = cache(ledger.chain)
        self.user_tag = tag_of_user(guard, scope.user or "")
        # Links hold a name as it was given, and bodies hold it redacted.
        spellings = (scope.person, guard.recorder.redaction.text(scope.person or ""))
        self._names = {name.casefold() for name in spellings if name}
        self._is_known_root = any(root.name.casefold() in self._names for root in guard.roots)
        self._runs: set[str] = set()
        self.unplaced: list[str] = []
        start = next(ledger.entries(0, size, run=scope.run), None) if scope.run else None
        if start:
            nesting = Nesting(ledger, ledger.entries(start.index, size, kind="run"))
            self._runs = set(nesting.family(start.leaf.run))
            self.unplaced = [run for run in nesting.unplaced if run not in self._runs]

    def _is_by_person(self, entry: Entry) -> bool:
        human = self._chain(entry.leaf.link).human.name if entry.leaf.link else ""
        return human.casefold() in self._names or str(entry.get("by", "")).casefold() in self._names

    def _is_in_scope(self, entry: Entry) -> bool:
        scope = self._scope
        # An outcome goes with its call, or two periods would each count it.
        if entry.leaf.kind == "outcome":
            return False
        until = inf if scope.until is None else scope.until
        if not (scope.since or -inf) <= entry.time < until:
            return False
        if scope.run is not None and entry.leaf.run not in self._runs:
            return False
        if scope.user is not None and entry.leaf.user != self.user_tag:
            return False
        return scope.person is None or self._is_by_person(entry)

    def check_names(self) -> None:
        """Refuse a name that the ledger has never seen, since a slip must not pass for a quiet period."""
        scope = self._scope
        entries = self._ledger.entries
        unknown = None
        if scope.run is not None and not self._runs:
            unknown = "run"
        elif scope.user is not None and not (self.user_tag and any(entries(user=self.user_tag))):
            unknown = "end user"
        elif scope.person is not None and not (
            self._is_known_root or any(map(self._is_by_person, entries()))
        ):
            unknown = "person"
        if unknown:
            raise ConfigError(
                f"no entry meets these conditions: the ledger knows no such {unknown}. See `sayso log`"
            )

    def __iter__(self) -> Iterator[Entry]:
        """The entries in scope, their answers, and then the revocations and erasures that bear on them."""
        chosen: dict[int, None] = {}
        links: set[str] = set()
        for entry in self._ledger.entries(0, self._size):
            if entry.leaf.of in chosen or self._is_in_scope(entry):
                chosen[entry.index] = None
                links.add(entry.leaf.link)
                yield entry

        indexes = list(chosen)
        used = [link for link_id in links - {""} for link in self._chain(link_id)]
        targets = {name for link in used for name in (link.id, link.lineage, link.holder.id)}
        for kind in ("revocation", "erasure"):
            for entry in self._ledger.entries(0, self._size, kind=kind):
                revokes_one = {entry.leaf.link, entry.get("target")} & targets
                if entry.index not in chosen and (revokes_one or _erases_any(entry, indexes)):
                    yield entry


def _erases_any(entry: Entry, indexes: list[int]) -> bool:
    stretches = entry.leaf.erased or ()
    return any(bisect_left(indexes, first) < bisect_left(indexes, last + 1) for first, last in stretches)


def _signer(ledger: Ledger, entry: Entry, redactor: Redactor) -> PublicKey | None:
    """Whose signature an entry carries. Unlike the name in its body, this outlives erasure."""
    for key in entry.leaf.sets or ():
        if key.startswith(("signed:", REVOKED)) and (token := ledger.fact(key)):
            issuer = wire.loads(wire.unb64url(token.decode().split(".")[1]), key)["iss"]
            return masked_key(PublicKey.parse(issuer), redactor)
    return None


def _board_signatures(
    ledger: Ledger, facts: Iterable[str], redactor: Redactor
) -> Iterator[tuple[str, str, board.Signer]]:
    for key in facts:
        approval = board.BoardApproval(msgspec.json.decode(ledger.fact(key) or b"", type=board.Evidence))
        for signer in approval.signers:
            yield approval.spec, board.name_of(masked_member(signer.member, redactor)), signer


class _Contents:
    """The rows and the sums of a report. A section keeps at most `most` rows, but counts them all."""

    def __init__(self, guard: Guard, most: int) -> None:
        self._ledger = guard.ledger
        self._redactor = guard.recorder.redaction.redactor
        self._story = Story(guard.ledger)
        self._most = most
        self.totals = Totals()
        self.breakdown = Breakdown(guard)
        self.sections: defaultdict[str, dict[int, Told]] = defaultdict(dict)
        self.counts: Counter[str] = Counter()
        self.links: dict[str, None] = {}
        self.board_facts: set[str] = set()

    def add(self, entry: Entry) -> None:
        leaf = entry.leaf
        self.counts["entries"] += 1
        self.totals.add(entry)
        if leaf.charges or leaf.kind == REPLY:
            self.breakdown.add(entry, None if leaf.of is None else self._ledger[leaf.of])
        if leaf.link:
            self.links[leaf.link] = None
        self.board_facts.update(key for key in leaf.sets or () if key.startswith(board.EVIDENCE))
        if leaf.kind == "outcome" and leaf.of in self.sections["ran"]:
            self.sections["ran"][leaf.of] |= {"outcome": leaf.decision, "result": entry.body or {}}
        if section := _section(entry):
            self.counts[section] += 1
            if self.counts[section] <= self._most:
                self.sections[section][entry.index] = self._row(entry)

    def _row(self, entry: Entry) -> Told:
        return with_exact_numbers(self._ledger, self._story.tell(entry)) | {
            "outcome": None,  # a story would also tell of one that came after the verified entries
            "signer": _signer(self._ledger, entry, self._redactor),
            "stretches": entry.leaf.erased,
            "members": [masked_member(member, self._redactor) for member in entry.get("members", ())],
        }


def report(
    guard: Guard,
    scope: Scope,
    most: int,
    progress: Callable[[int], None] | None = None,
    export: tuple[Verifier, Audit] | None = None,
) -> tuple[str, dict[str, Any]]:
    """Return the page, with at most `most` rows in a section, and its counts. Raises `Tampered`.

    If the guard's ledger is a copy of a verified export, `export` is that export's key and audit.
    """
    ledger = guard.ledger
    began = guard.clock()
    if export:
        key, audit = export
    else:
        ledger.checkpoint()
        key = ledger.key
        audit = ledger.verify(progress=progress)
    size = audit.entries - audit.unsealed

    selection = _Selection(guard, scope, size)
    selection.check_names()
    contents = _Contents(guard, most)
    for entry in selection:
        contents.add(entry)

    redactor = guard.recorder.redaction.redactor
    style = asset("style.css")
    page = render(
        "report",
        scope=scope,
        person=redactor.text(scope.person or ""),
        user_tag=selection.user_tag,
        unplaced=selection.unplaced,
        most=most,
        size=size,
        began=began,
        exported_until=ledger[-1].time if export and size else None,
        objections=alarms(ledger),
        stamps=audit.timestamps,
        command=verify_command(str(key), str(audit.checkpoint)),
        sections=contents.sections,
        counts=contents.counts,
        totals=contents.totals,
        breakdown=contents.breakdown,
        grants=len(contents.links),
        tree=masked_tree(guard, list(contents.links)[:most]),
        board=list(_board_signatures(ledger, sorted(contents.board_facts), redactor)),
        people=[masked_member(member, redactor) for member in audit.roots + audit.board],
        style=Markup(style),
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
    )
    return page, {"verified": size, **contents.counts}
