"""Which entries of the ledger people are told of, and in what words.

This only reads. It takes nothing from an entry's body but a tool's name and a budget's figures.
"""

import re
from collections.abc import Iterator

from sayso.authority.grant import Grant
from sayso.authority.times import spell_time
from sayso.ledger.entry import Entry
from sayso.ledger.ledger import Ledger
from sayso.oversight.holds import Hold, Slot
from sayso.oversight.notifications.notices import Notice, plain_name
from sayso.recording.recorder import Recorder

# Leaves are canonical JSON, so the few that matter are found without parsing the rest.
_NOTABLE = re.compile(rb'"(?:decision":"(?:held|refuted)|kind":"(?:delegation|budget_alert))"')


def notices_between(ledger: Ledger, start: int, stop: int, expiry_warning: float) -> Iterator[Notice]:
    """The notices for a stretch of entries. One about an expiry has its `time` in the future."""
    for index, leaf in enumerate(ledger.store.leaves(start, stop), start):
        if not _NOTABLE.search(leaf):
            continue
        entry = ledger[index]
        if entry.leaf.decision == "held":
            notice = _held(ledger, entry)
        elif entry.leaf.decision == "refuted":
            notice = _refuted(ledger, entry)
        elif entry.leaf.kind == "budget_alert":
            notice = _budget_low(entry)
        elif entry.leaf.link:
            notice = _expiring(ledger.grant(entry.leaf.link), expiry_warning)
        else:
            notice = None
        if notice:
            yield notice


def expiries_on_record(ledger: Ledger, expiry_warning: float, now: float) -> Iterator[Notice]:
    """For a new destination: the notices about grants that were recorded earlier and still run."""
    for fact in ledger.store.facts("link:"):
        notice = _expiring(ledger.grant(fact.key.removeprefix("link:")), expiry_warning)
        if notice and notice.deadline and notice.deadline > now:
            yield notice


def still_matters(recorder: Recorder, notice: Notice) -> bool:
    """Whether a notice is still worth a person's time: a hold may have its answer, or a grant a successor."""
    ledger = recorder.ledger
    if notice.deadline is None:
        return True
    if notice.deadline <= recorder.clock():
        return False
    if notice.event == "call.held":
        return _waiting_hold(ledger, notice.id) is not None
    if notice.event == "grant.expiring":
        chain = ledger.chain(notice.id)
        recorder.stops.refresh()
        if recorder.stops.revocations.stopping(chain):
            return False
        for other in ledger.held_by(chain.holder):
            is_renewal = other.links[-1].lineage == chain.lineage
            if is_renewal and (other.links[-1].limits.expires or 0) > notice.deadline:
                return False
    return True


def _waiting_hold(ledger: Ledger, hold_id: str) -> Hold | None:
    hold = Slot(ledger, hold_id).hold
    if hold and hold.id == hold_id and hold.state == "waiting":
        return hold
    return None


def _held(ledger: Ledger, entry: Entry) -> Notice | None:
    hold = _waiting_hold(ledger, entry.get("hold", ""))
    if hold is None or hold.entry != entry.index:  # an agent that tries again makes no new hold
        return None
    tool = plain_name(hold.tool)
    summary = f"A call of {tool} waits for approval until {spell_time(hold.expires)}. Its id is {hold.id}."
    return Notice("call.held", hold.id, summary, entry.time, tool, entry.index, hold.expires)


def _refuted(ledger: Ledger, entry: Entry) -> Notice:
    tool = None
    if entry.leaf.kind == "outcome" and entry.leaf.of is not None:
        tool = plain_name(ledger[entry.leaf.of].get("tool", "a_tool"))
    what = f"A call of {tool} ran, but its proof" if tool else "A claim that work was done"
    summary = f"{what} was refuted by the evidence. See entry {entry.index}."
    return Notice("proof.refuted", str(entry.index), summary, entry.time, tool, entry.index)


def _budget_low(entry: Entry) -> Notice:
    spent, total, unit = (plain_name(entry.get(field)) for field in ("spent", "total", "unit"))
    whose = {"per_user": "One user's", "per_trace": "One conversation's"}.get(entry.get("scope"), "A")
    summary = f"{whose} budget is nearly spent: {spent} of {total} {unit}. See entry {entry.index}."
    return Notice("budget.low", entry.leaf.link, summary, entry.time, entry=entry.index)


def _expiring(grant: Grant, warning: float) -> Notice | None:
    link = grant.links[-1]
    end = link.limits.expires
    # A short grant is meant to run out. A link that ends with its parent is covered by the parent's notice.
    if end is None or end - link.issued <= 2 * warning:
        return None
    if any(above.limits.expires and above.limits.expires <= end for above in grant.links[:-1]):
        return None
    summary = f"The grant {link.id[:12]} expires at {spell_time(end)}."
    return Notice("grant.expiring", link.id, summary, end - warning, deadline=end)
