"""Verifying that each call which needed approval had it, from the log alone.

A link's rules and its posture are on record, so they are applied again. Each approval is tied to the call
that used it: by its ledger, caller, user, tool and recorded arguments, and by the uses that its scope allows.
Where erasure or redaction hides what a rule needs to see, the call is counted as undecided, never as checked.

The record does not show that a guard's own policy or a run's taint asked for approval. If such a call has
one, that is checked. If it has none, nothing here can tell.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sayso.authority import answers
from sayso.authority.amounts import EXACT
from sayso.authority.answers import SignedAnswer, read_answer, still_needed, with_their_roots
from sayso.authority.approval_rules import sum_at
from sayso.authority.call import identity_of, select
from sayso.authority.keys import PublicKey
from sayso.authority.needs import TOTALS, RunningTotal, approval_needs, running_totals
from sayso.authority.people import ReadFact, speaks_for
from sayso.authority.refusals import Need
from sayso.authority.rules import Rules
from sayso.errors import Tampered
from sayso.ledger.entry import ADMITTED, Leaf

# A pseudonym, a long value that was cut to its digest, or a number too large to record as one.
_hides_something = re.compile(r"\[[A-Z][A-Z0-9_]*_[a-p]{16}\]|<\d+ bytes with|e\+\d{3}").search
_decode_arguments = msgspec.json.Decoder(float_hook=Decimal).decode


class CheckedApprovals(Struct):
    """What verification found out about approvals. Each number counts admitted calls."""

    approved: int = 0  # those that are tied to valid answers
    by: list[str] = []  # the people who gave those answers
    undecided: int = 0  # those for which the record cannot show that approval was not needed, or was right
    version_1: int = 0  # those that ran, or were approved, before answers could be checked in this way


class _Call(Struct, gc=False):
    """What the body of a decision says about its call."""

    tool: str
    trace: str = ""
    arguments: dict[str, Raw] = {}
    effect: str = "write"
    within_write: bool = False


_read_call = msgspec.json.Decoder(_Call).decode


class _Case(Struct):
    """A held call, with the approvals of it that have not been taken back."""

    record: str  # the salted hash of its body, or "" in a receipt that leaves the body out
    body: bytes | None
    votes: dict[PublicKey, SignedAnswer] = {}
    is_used: bool = False


def use_in(leaf: Leaf) -> tuple[int, bool] | None:
    """The held call whose approval an admitted call ran on, and whether that was a standing approval."""
    for key in leaf.sets or ():
        if key.startswith((answers.USED, answers.COVERED)):
            return int(key.partition(":")[2]), key.startswith(answers.COVERED)
    return None


class ApprovalAudit:
    """Follows a log entry by entry. Raises a `TrustError` at the first that breaks the rules above."""

    def __init__(self, log: str, fact: ReadFact, rules_of: Callable[[str], Rules]) -> None:
        self._log = log
        self._fact = fact
        self._rules_of = rules_of
        self.found = CheckedApprovals()
        self._cases: dict[int, _Case] = {}  # by the entry that held the call
        self._entries_in: defaultdict[str, list[int]] = defaultdict(list)  # by a hold's fact
        self._seen: set[str] = set()  # the ids of answers
        self._totals: defaultdict[str, Decimal] = defaultdict(Decimal)
        self._counter_of: dict[tuple[str, str], str] = {}  # by a total, and the recorded value of its `per`

    def apply(self, index: int, leaf: Leaf, body: bytes | None) -> None:
        """Take in the next entry."""
        if leaf.marks and leaf.decision in ADMITTED:
            self._add_to_totals(leaf.marks)
        if leaf.decision == "allowed" and leaf.link:
            self._check_call(leaf, body)
        if not leaf.sets:
            return
        for key in leaf.sets:
            if key.startswith(answers.FACTS):
                self._take_answer_in(leaf, key)
        for key, value in leaf.sets.items():
            if not key.startswith("hold:"):
                continue
            if not value:
                self._close(key)
            elif leaf.decision == "held":
                self.note_held(index, leaf.body, body)
                self._entries_in[key].append(index)

    # Holds and answers

    def note_held(self, index: int, record: str, body: bytes | None) -> None:
        """Take in a held call. `record` is the salted hash of its body."""
        self._cases[index] = _Case(record, body)

    def _close(self, key: str) -> None:
        for entry in self._entries_in.pop(key, ()):
            case = self._cases[entry]
            case.is_used = True
            if not any(vote.statement.reaches("conversation") for vote in case.votes.values()):
                del self._cases[entry]

    def _take_answer_in(self, leaf: Leaf, key: str) -> None:
        given = read_answer((self._fact(key) or b"").decode())
        if leaf.v == 1 and leaf.of not in self._cases:
            return
        if leaf.of is None or given.statement.answer != leaf.decision or given.statement.v != min(leaf.v, 2):
            raise Tampered("it misstates the answer that was signed")
        self.note_answer(given, leaf.of)
        if f"{answers.WITHDRAWN}{leaf.of}" in (leaf.marks or ()):
            self._cases[leaf.of].votes.clear()

    def note_answer(self, given: SignedAnswer, entry: int) -> None:
        """Take in an answer to the call that was held in `entry`."""
        said = given.statement
        case = self._cases.get(entry)
        if case is None:
            raise Tampered("it answers no call that waited")
        if said.v > 1:
            if said.log != self._log:
                raise Tampered("its answer was signed for another ledger")
            if said.entry != entry or case.record not in ("", said.record):
                raise Tampered("its answer was signed for another call")
            if given.id in self._seen:
                raise Tampered("its answer was on record already")
            self._seen.add(given.id)
        if said.answer == "approved":
            case.votes[given.person] = given
        elif said.answer == "withdrawn":
            case.votes.pop(given.person, None)
        else:
            case.votes.clear()

    # Admitted calls

    def _check_call(self, leaf: Leaf, body: bytes | None) -> None:
        if leaf.v == 1:
            self.found.version_1 += 1
            return
        rules = self._rules_of(leaf.link)
        use = use_in(leaf) if leaf.sets else None
        if not (use or rules.asks_approval or rules.posture == "restricted"):
            return
        call = _read_call(body) if body else None
        needs: list[Need] = []
        is_decided = False
        if call:
            needs, is_decided = self._needs(leaf, call, rules)
        if use:
            self._check_use(leaf, call, rules, needs, is_decided, *use)
        elif needs:
            raise Tampered(f"it ran with no approval, although {needs[0].reason}")
        elif not is_decided:
            self.found.undecided += 1

    def _needs(self, leaf: Leaf, call: _Call, rules: Rules) -> tuple[list[Need], bool]:
        """The approvals that a call certainly needed, and whether it certainly needed no others."""
        needs = []
        is_decided = True
        if rules.posture == "restricted" and call.effect != "read":
            if call.within_write:  # part of a call that was approved, but the record does not say of which
                is_decided = False
            else:
                needs.append(Need("its grant is restricted", rules.approvers))
        if not rules.asks_approval:
            return needs, is_decided
        encoded = msgspec.json.encode(call.arguments)
        arguments = _decode_arguments(encoded)
        is_hidden = _hides_something(encoded.decode()) is not None
        by_rule = approval_needs(rules, call.tool, arguments)
        if is_hidden and by_rule:
            certain = approval_needs(rules, call.tool, arguments, numbers_only=True)
            is_decided = is_decided and len(certain) == len(by_rule)
            by_rule = certain
        needs += by_rule
        for total in running_totals(rules, call.tool):
            if not self._is_within(total, leaf, arguments, is_hidden):
                needs.append(total.need)
        return needs, is_decided

    def _add_to_totals(self, marks: dict[str, str]) -> None:
        for counter, amount in marks.items():
            if counter.startswith(TOTALS):
                if Decimal(amount) < 0:
                    raise Tampered("it lowers a running total")
                self._totals[counter] = EXACT.add(self._totals[counter], Decimal(amount))

    def _is_within(self, total: RunningTotal, leaf: Leaf, arguments: dict[str, Any], is_hidden: bool) -> bool:
        """Whether the call was added to its running total, and left that within the threshold."""
        prefix = f"{total.counters}{leaf.user if total.rule.per_user else ''}:"
        marks = [mark for mark in (leaf.marks or {}).items() if mark[0].startswith(prefix)]
        if len(marks) != 1:
            return False
        [(counter, amount)] = marks
        recorded = sum_at(arguments, total.path)
        if recorded != Decimal(amount) and not (recorded is None and is_hidden):
            raise Tampered(f"it adds {amount} to a running total, which is not its {total.path}")
        group = select(arguments, total.rule.per.split(".")) if total.rule.per else []
        spelled = identity_of(group)
        can_compare = group is not None and not _hides_something(spelled)
        if can_compare and self._counter_of.setdefault((prefix, spelled), counter) != counter:
            raise Tampered("it adds to another running total than earlier calls like it did")
        return self._totals[counter] <= total.threshold

    def _check_use(
        self,
        leaf: Leaf,
        call: _Call | None,
        rules: Rules,
        needs: list[Need],
        is_decided: bool,
        entry: int,
        is_standing: bool,
    ) -> None:
        case = self._cases.get(entry)
        if case is None or (case.is_used and not is_standing):
            raise Tampered("it ran on an approval that was never given, or was used before")
        case.is_used = case.is_used or not is_standing
        held = _read_call(case.body) if case.body else None
        votes = [vote for vote in case.votes.values() if _covers(vote, leaf, rules, call, held, is_standing)]
        people = [vote.person for vote in votes]
        if not people:
            raise Tampered("it ran on an approval that does not cover it")
        for need in needs:
            is_total = need.rule.endswith(".total")
            counted = people if need.by_name else with_their_roots(people)
            if still_needed(counted, need.keys, need.quorum) or (is_total and is_standing):
                raise Tampered(f"it ran without enough approvals, although {need.reason}")

        if any(vote.statement.v == 1 for vote in votes):
            self.found.version_1 += 1
        elif is_decided and held and (needs or _named_in(rules).intersection(with_their_roots(people))):
            self.found.approved += 1
            self.found.by += [str(person) for person in people if str(person) not in self.found.by]
        else:
            self.found.undecided += 1


def _covers(
    vote: SignedAnswer, leaf: Leaf, rules: Rules, call: _Call | None, held: _Call | None, is_standing: bool
) -> bool:
    """Whether an approval counts for this call, as far as the record shows."""
    said = vote.statement
    if rules.chain.holder in speaks_for(vote.person) or leaf.time / 1e6 > said.until:
        return False
    if is_standing and not said.reaches("conversation"):
        return False
    if said.v == 1:
        return True
    if (said.caller, said.user) != (answers.caller_of(rules.chain), leaf.user):
        return False
    if call and said.tool != answers.tool_digest(said.hold, call.tool):
        return False
    if call is None or held is None:
        return True
    needs_same_trace = said.scope == "conversation" if is_standing else said.same_trace
    if needs_same_trace and call.trace != held.trace:
        return False
    names = call.arguments.keys() | held.arguments.keys()
    if is_standing:
        names -= set(said.content)
    return all(call.arguments.get(name) == held.arguments.get(name) for name in names)


def _named_in(rules: Rules) -> set[PublicKey]:
    """Everyone whom a chain lets approve anything. A guard's own policy may name others."""
    in_rules = (key for link in rules.chain for rule in link.limits.approval.values() for key in rule.by)
    return {*rules.approvers, *(link.issuer for link in rules.chain), *map(PublicKey.parse, in_rules)}
