"""The auditor's report: part of a ledger that has just verified, as one page that needs nothing else."""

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
from sayso.audit.erasure import parents_of_erased_runs
from sayso.audit.views import Story, Told
from sayso.authority import board
from sayso.authority.keys import PublicKey
from sayso.console.masking import masked_key, masked_member, masked_tree
from sayso.console.reading import Totals, tell
from sayso.console.render import asset, render
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.ledger import Ledger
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
    """An entry must meet every condition given."""

    run: str | None = None
    person: str | None = None
    since: float | None = None
    until: float | None = None


def _section(entry: Entry) -> str:
    if entry.leaf.decision in ADMITTED:
        return "ran"
    if entry.leaf.decision in ("denied", "held"):
        return "refused"
    return "" if entry.leaf.decision in ("ok", "failed") else _SECTIONS.get(entry.leaf.kind, "other")


def _nested_runs(ledger: Ledger, run: str | None, size: int) -> tuple[set[str], list[str]]:
    """Return a run with all that are nested in it, and the later runs whose parent is no longer known."""
    if run is None:
        return set(), []
    runs = {run}
    unplaced = []
    erased_parents = parents_of_erased_runs(ledger)
    first = next((entry.index for entry in ledger.entries(0, size, run=run)), size)
    for entry in ledger.entries(0, size, kind="run"):
        parent = erased_parents.get(entry.leaf.run) if entry.body is None else entry.get("within", "")
        if parent and parent in runs:
            runs.add(entry.leaf.run)
        elif parent is None and entry.leaf.run and entry.index > first:
            unplaced.append(entry.leaf.run)
    return runs - {""}, unplaced


def _chosen(guard: Guard, scope: Scope, runs: set[str], size: int) -> Iterator[Entry]:
    """The entries in scope, their answers, and then the revocations and erasures that bear on them."""
    ledger = guard.ledger
    chosen: dict[int, None] = {}
    links: set[str] = set()
    chain = cache(ledger.chain)
    # Links hold a name as it was given, and bodies hold it redacted.
    names = {
        name.casefold() for name in (scope.person, guard.recorder.redaction.text(scope.person or "")) if name
    }
    first, last = scope.since or -inf, inf if scope.until is None else scope.until

    def concerns_person(entry: Entry) -> bool:
        human = chain(entry.leaf.link).human.name if entry.leaf.link else ""
        return human.casefold() in names or str(entry.get("by", "")).casefold() in names

    for entry in ledger.entries(0, size):
        # An outcome goes with its call, or two periods would each count it.
        timely = first <= entry.time < last and entry.leaf.kind != "outcome"
        in_scope = timely and (scope.run is None or entry.leaf.run in runs)
        if entry.leaf.of in chosen or (in_scope and (scope.person is None or concerns_person(entry))):
            chosen[entry.index] = None
            links.add(entry.leaf.link)
            yield entry
    indexes = list(chosen)
    targets = {name for id in links - {""} for link in chain(id) for name in (link.id, link.holder.id)}
    for kind in ("revocation", "erasure"):
        for entry in ledger.entries(0, size, kind=kind):
            erased = (
                bisect_left(indexes, a) < bisect_left(indexes, b + 1) for a, b in entry.leaf.erased or ()
            )
            if entry.index not in chosen and (
                any(erased) or {entry.leaf.link, entry.get("target")} & targets
            ):
                yield entry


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
        approval = board.Approval(msgspec.json.decode(ledger.fact(key) or b"", type=board.Evidence))
        for signer in approval.signers:
            yield approval.spec, board.name_of(masked_member(signer.member, redactor)), signer


def report(
    guard: Guard, scope: Scope, most: int, progress: Callable[[int], None] | None = None
) -> tuple[str, dict[str, Any]]:
    """The page, with at most `most` rows in a section, and its counts. Raises `Tampered`."""
    ledger, began = guard.ledger, guard.clock()
    ledger.checkpoint()
    audit = ledger.verify(progress=progress)
    size, story, totals = audit.entries - audit.unsealed, Story(ledger), Totals()
    sections: defaultdict[str, dict[int, Told]] = defaultdict(dict)
    counts, links, boards = Counter[str](), dict[str, None](), set[str]()
    redactor = guard.recorder.redaction.redactor
    runs, unplaced = _nested_runs(ledger, scope.run, size)
    for entry in _chosen(guard, scope, runs, size):
        leaf, section = entry.leaf, _section(entry)
        totals.add(entry)
        counts.update(("entries", section))
        links[leaf.link] = None
        boards.update(key for key in leaf.sets or () if key.startswith(board.EVIDENCE))
        if leaf.kind == "outcome" and leaf.of in sections["ran"]:
            sections["ran"][leaf.of] |= {"outcome": leaf.decision, "result": entry.body or {}}
        if section and counts[section] <= most:
            # A story would also tell of an outcome that came after the verified entries.
            more: Told = {
                "outcome": None,
                "signer": _signer(ledger, entry, redactor),
                "stretches": leaf.erased,
            }
            more["members"] = [masked_member(member, redactor) for member in entry.get("members", ())]
            sections[section][entry.index] = tell(story, entry) | more
    if not counts and (scope.run, scope.person) != (None, None):
        raise ConfigError("no entry meets these conditions: see `sayso log` for the runs and the names")
    del counts[""]
    used, style = list(filter(None, links)), asset("style.css")
    checked = {"audit": audit, "size": size, "began": began, "stamps": audit.timestamps, "key": ledger.key}
    found = {"sections": sections, "counts": counts, "totals": totals, "grants": len(used)}
    signed = {
        "tree": masked_tree(guard, used[:most]),
        "board": list(_board_signatures(ledger, sorted(boards), redactor)),
        "people": [masked_member(member, redactor) for member in audit.roots + audit.board],
    }
    asked = {"scope": scope, "person": redactor.text(scope.person or ""), "most": most, "unplaced": unplaced}
    looks = {"style": Markup(style), "style_hash": b64encode(sha256(style.encode()).digest()).decode()}
    page = render("report", **asked, **checked, **found, **signed, **looks)
    return page, {"verified": size, **counts}
