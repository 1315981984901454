"""The page of held calls, and the answers that its forms send.

A button is offered only if its answer would be accepted. Each call is signed for by itself, also when
several are answered together, so one that is refused does not stop the others.
"""

from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct

from sayso.audit.views import Story
from sayso.authority.answers import Answer, Scope
from sayso.authority.people import Person
from sayso.console.access import Viewer
from sayso.console.query import Content, Query, tag_of_user
from sayso.console.reading import PAGE, Scan, newest_first
from sayso.errors import ConfigError, Denied, Tampered
from sayso.guard.guard import Guard
from sayso.oversight.holds import HeldCall
from sayso.oversight.queue import Filters

_LISTED = 20  # rows of each list below the queue, until all are asked for
_LATEST = 5
_LOOKED_AT = 500  # waiting calls, in search of a page of those that the viewer may read


class QueueCard(NamedTuple):
    """A held call as one viewer sees it."""

    call: HeldCall
    answers: tuple[str, ...]  # those that the viewer could give now
    task: str | None
    stated: str | None  # the agent's own reason for the call
    stands_in_for: str  # the root in whose place the viewer could approve it, if there is one


class Result(NamedTuple):
    """What came of one answer."""

    call: HeldCall | None
    refusal: str  # "" if the answer was recorded


class _AnswerForm(Struct):
    answer: Answer
    scope: Scope = "call"
    comment: str = ""
    signed: str = ""


def count_waiting(guard: Guard) -> int:
    """How many calls wait for an answer."""
    return guard.state.approvals.queue.count()


def approvals(guard: Guard, query: Query, viewer: Viewer) -> Content:
    """The queue, oldest first, and below it the answers that are in force."""
    queue = guard.state.approvals.queue
    story = Story(guard.ledger)

    def card(call: HeldCall) -> QueueCard:
        try:
            told = story.tell(guard.ledger[call.entry])
        except ConfigError:
            raise Tampered("the entry of a held call is missing", entry=call.entry) from None
        answers = viewer.answers_open(call.id)
        root = _root_stood_in_for(guard, viewer, call) if "approved" in answers else ""
        return QueueCard(call, answers, told["task"], told["stated"], root)

    filters = _filters(guard, query)
    waiting = queue.waiting(after=(query.at or 0) - 1, **filters)
    readable = filter(viewer.may_read, islice(waiting, _LOOKED_AT))
    shown = {call.entry: call for call in islice(readable, PAGE)}
    # The script names the cards that are on the screen, to learn what became of them.
    for entry in map(int, filter(None, query.cards.split(","))):
        if entry not in shown and viewer.may_read(call := queue.at(entry)):
            shown[entry] = call

    in_force = {"rejections": queue.rejections(), "unused": queue.unused(), "standing": queue.standing()}
    most = None if query.whole else _LISTED
    return {
        "cards": [card(call) for call in shown.values()],
        "is_filtered": any(filters.values()),
        "matching": queue.count(**filters),
        "later": list(islice(waiting, 1)),
        "in_force": {name: [card(call) for call in calls[:most]] for name, calls in in_force.items()},
        "totals": {name: len(calls) for name, calls in in_force.items()},
        "latest": [card(call) for call in map(queue.at, _latest_answered(guard)) if viewer.may_read(call)],
    }


def _root_stood_in_for(guard: Guard, viewer: Viewer, call: HeldCall) -> str:
    """The name of the root who invited the viewer, unless the call asks for the viewer by name."""
    if not isinstance(viewer.key, Person):
        return ""
    hold = guard.state.approvals.queue.open_hold(call.id, guard.clock())
    return viewer.key.root.name if hold and viewer.key not in hold.approvers else ""


def _filters(guard: Guard, query: Query) -> Filters:
    return {
        "tool": query.tool or None,
        "agent": query.agent or None,
        "user": tag_of_user(guard, query.user) or None,
        "conversation": query.conversation or None,
    }


def _latest_answered(guard: Guard) -> list[int]:
    """The entries of the held calls that were answered last."""
    held: dict[int, None] = {}
    for answer in Scan(newest_first(guard, kind="approval")):
        if answer.leaf.of is not None and guard.ledger[answer.leaf.of].leaf.decision == "held":
            held[answer.leaf.of] = None
        if len(held) == _LATEST:
            break
    return list(held)


def answer(guard: Guard, viewer: Viewer, form: dict[str, list[str]]) -> list[Result]:
    """Give the form's answer to each call that it names."""
    given = msgspec.convert({name: values[-1] for name, values in form.items()}, _AnswerForm)
    queue = guard.state.approvals.queue
    scope = given.scope if given.answer == "approved" else "call"  # the form sends it with every button
    results = []
    for hold_id in dict.fromkeys(form["id"]):
        before = queue.find(hold_id)
        try:
            viewer.answer(hold_id, given.answer, scope, given.comment, given.signed)
        except Denied as refusal:
            results.append(Result(before, refusal.reason))
        else:
            results.append(Result(before and queue.at(before.entry), ""))
    return results
