"""Compares a claim with the calls that it is about: did they succeed, and do their values agree?

A value differs only if the calls hold another value of the same sort. A value that they merely lack may be
a sum, or may come from a result that was not kept, so it is at worst unverified.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple

from sayso.replies.actions import ClaimedAction, NamedValue
from sayso.replies.history import CallHistory, IndexedCall, ToolCalls
from sayso.replies.values import MAX_OF_A_SORT, key_of, keys_in, shapes_of
from sayso.replies.vocabulary import KINDS_OF_VERB, word_set
from sayso.sanitize import PSEUDONYM
from sayso.verdict import Status

_WHAT_HAPPENED = {
    "failed": "failed",
    "unproven": "ran, but its proof did not hold",
    "held": "is still held for approval",
    "denied": "was refused",
    "unfinished": "asked for a further step, which did not follow",
    "unknown": "has no recorded outcome",
}
_KINDS_WITH_RECIPIENTS = word_set("send share invite pay refund")
_WORDS_FOR_A_TOTAL = word_set("total full altogether combined")
_VERBS_OF_MEMBERSHIP = word_set("add remove assign reassign")
_COUNT_OF_WORD = {"both": 2} | {
    word: count
    for count, word in enumerate(("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), 2)
}
_ADMITS_TROUBLE = re.compile(
    r"(?<!wo)(?<!do)n['’]t\b|❌|\b(?:not|nothing|cannot|unable|fail\w*|errors?|unfortunately|problem|trouble"
    r"|declined|denied|refused|rejected|unavailable|timed out|tried|attempt\w*|approval|already)\b",
    re.IGNORECASE,
)
_COUNTED = (
    rf"(?<!\S)(?P<count>\d{{1,3}}|{'|'.join(_COUNT_OF_WORD)}) (?P<things>[a-z-]+s)\b"  # "three messages"
)


class ClaimFinding(NamedTuple):
    """The verdict on one claim, the entries that it rests on, and what backs a confirmed call."""

    status: Status
    reason: str
    entries: tuple[int, ...] = ()
    backed_by: Literal["proof", "tool"] | None = None


FORGOTTEN = ClaimFinding("unverified", "the call may be among the oldest, which are no longer kept in memory")


class Wording:
    """The whole reply. A call's value that it names somewhere was not replaced by another."""

    def __init__(self, reply: str) -> None:
        self._reply = reply

    @cached_property
    def keys(self) -> set[str]:
        """Every word and value in the reply."""
        return keys_in(self._reply)

    @cached_property
    def admits_trouble(self) -> bool:
        """Whether anything in the reply may tell the user that a call did not work."""
        return bool(_ADMITS_TROUBLE.search(self._reply))


def compare(
    action: ClaimedAction, tools: list[ToolCalls], history: CallHistory, reply: Wording
) -> ClaimFinding:
    """Return the verdict on a claim, given the tools that it is about. One of them has been called."""
    latest = [call for tool in tools for call in (*tool.latest, tool.last_success) if call is not None]
    latest = sorted(set(latest), key=lambda call: -call.entry)
    has_forgotten = any(tool.has_forgotten for tool in tools)
    successes = [call for call in latest if call.succeeded]
    if not successes:
        unknown = [call for call in latest if call.status == "unknown"]
        return FORGOTTEN if has_forgotten else _not_done((unknown or latest)[0])

    agreeing: dict[NamedValue, list[IndexedCall]] = {}
    missing: list[NamedValue] = []
    for value in action.values:
        holders = _holders(value, tools, history)
        done = [call for call in holders if call.succeeded]
        if done:
            agreeing[value] = done
        elif holders and value.role != "detail" and not action.tentative:
            return _not_done(holders[-1])
        else:
            missing.append(value)

    calls = _calls_named(agreeing) or successes
    doubt = None
    for value in missing:
        finding = _on_missing(value, action, agreeing, calls, history, reply)
        if finding is not None and finding.status == "refuted":
            if value.kind == "amount" and _may_be_a_total(value, action, successes):
                reason = f"{value.text} may be the total of several calls"
                return ClaimFinding("unverified", reason, finding.entries)
            is_pinned = value.kind == "amount" and bool(agreeing)  # other values tell which call is meant
            return FORGOTTEN if has_forgotten and not is_pinned else finding
        doubt = doubt or finding
    doubt = doubt or _on_too_few(action, tools, successes)
    return _crossed(agreeing) or doubt or _on_success(calls, latest[0], agreeing)


def _on_too_few(
    action: ClaimedAction, tools: list[ToolCalls], successes: list[IndexedCall]
) -> ClaimFinding | None:
    """One call may do several things, so fewer calls than a claim counts leave it open."""
    counted = re.search(_COUNTED, action.text, re.IGNORECASE)
    if not counted or counted["things"].lower() not in action.objects[:4]:
        return None
    count = _COUNT_OF_WORD.get(counted["count"].lower()) or int(counted["count"])
    may_have_more = any(len(tool.latest) == tool.latest.maxlen for tool in tools)
    if len(successes) >= count or may_have_more or any(str(count) in call.keys for call in successes):
        return None
    reason = f"the reply counts {count}, and the record shows only {_cited(successes)}"
    return ClaimFinding("unverified", reason, tuple(call.entry for call in successes))


def _may_be_a_total(amount: NamedValue, action: ClaimedAction, successes: list[IndexedCall]) -> bool:
    paid = [found[0] for call in successes if (found := call.arguments.by_shape.get("amount"))]
    if len(paid) < 2:
        return False
    return not _WORDS_FOR_A_TOTAL.isdisjoint(action.objects) or _is_derived(key_of(amount.text), paid)


def _not_done(call: IndexedCall) -> ClaimFinding:
    status: Status = "unverified" if call.status == "unknown" else "refuted"
    return ClaimFinding(status, f"{_cited([call])} {_WHAT_HAPPENED[call.status]}", (call.entry,))


def _cited(calls: Iterable[IndexedCall]) -> str:
    return " and ".join(f"{call.tool} (entry {call.entry})" for call in calls)


def _pseudonym(value: NamedValue, history: CallHistory) -> str | None:
    if history.pseudonymise is None or value.kind == "amount":
        return None
    stored = history.pseudonymise(value.text)
    return stored if PSEUDONYM.fullmatch(stored) else None


def _holders(value: NamedValue, tools: list[ToolCalls], history: CallHistory) -> list[IndexedCall]:
    """Return the calls of these tools that hold a value."""
    key = key_of(value.text)
    if value.kind == "name":
        key = key.partition(" ")[0]
    calls = [call for tool in tools for call in history.calls_with(key, tool.name)]
    if value.kind in ("name", "email") and value.role != "detail":
        # Being mentioned in a message's body does not make someone its recipient.
        calls = [c for c in calls if key in c.arguments.fields or value.kind not in c.arguments.by_shape]
    if value.kind == "amount" and value.role != "detail":
        calls = [call for call in calls if _could_be_its_amount(key, call)]
    # Calls that were read back from the ledger hold a pseudonym, and may stand beside ones seen in clear.
    if not any(call.succeeded for call in calls) and (pseudonym := _pseudonym(value, history)):
        stored = [call for tool in tools for call in history.calls_with(pseudonym.lower(), tool.name)]
        if value.kind == "email" and value.role != "detail":
            stored = [call for call in stored if _could_be_its_recipient(pseudonym, call)]
        calls = sorted(calls + stored, key=lambda call: call.entry)
    return calls


def _could_be_its_recipient(pseudonym: str, call: IndexedCall) -> bool:
    """Return False if a redacted call has recipients, and only mentions this address."""
    fields = call.arguments.fields
    return pseudonym.lower() in fields or not any(field.startswith("[email_") for field in fields)


def _could_be_its_amount(key: str, call: IndexedCall) -> bool:
    """Return False if a call has amounts, and this number is something else in it, such as a quantity."""
    if "amount" not in call.arguments.by_shape:
        return True
    amounts = [
        amount for part in (call.arguments, *call.results) for amount in part.by_shape.get("amount", ())
    ]
    return key in amounts or len(amounts) >= MAX_OF_A_SORT


def _calls_named(agreeing: dict[NamedValue, list[IndexedCall]]) -> list[IndexedCall]:
    """Return, for each value, the call that holds it with the most of the others. The latest come first."""
    counts: dict[IndexedCall, int] = {}
    for calls in agreeing.values():
        for call in calls:
            counts[call] = counts.get(call, 0) + 1
    best = {max(calls, key=lambda call: (counts[call], call.entry)) for calls in agreeing.values()}
    return sorted(best, key=lambda call: -call.entry)


def _on_missing(
    value: NamedValue,
    action: ClaimedAction,
    agreeing: dict[NamedValue, list[IndexedCall]],
    calls: list[IndexedCall],
    history: CallHistory,
    reply: Wording,
) -> ClaimFinding | None:
    """Judge a value that no successful call holds. None means that it does not bear on the claim."""
    key = key_of(value.text)
    is_target = value.role != "detail" and not action.tentative
    calls = calls[:4]
    if value.kind == "name" and any(key in history.tools[call.tool].purpose.nouns for call in calls):
        return None
    if value.kind == "name" and not _has_recipients(action.verb):
        return None
    was_seen = any(history.calls_with(key, tool) for tool in history.called) or history.was_read(key)
    if not is_target and was_seen:
        return None
    entries = tuple(call.entry for call in calls)
    if _is_contradicted(value, is_target, was_seen, agreeing, calls, history, reply):
        what = "recipient" if value.kind in ("name", "email") else value.kind
        reason = f"the reply names the {what} {value.text}, but {_cited(calls)} had another"
        return ClaimFinding("refuted", reason, entries)
    if not is_target or (value.kind == "name" and action.verb in _VERBS_OF_MEMBERSHIP):
        return None
    return ClaimFinding("unverified", f"{_cited(calls)} succeeded, but does not show {value.text}", entries)


def _has_recipients(verb: str) -> bool:
    return verb in _VERBS_OF_MEMBERSHIP or not _KINDS_WITH_RECIPIENTS.isdisjoint(KINDS_OF_VERB.get(verb, ()))


def _is_contradicted(
    value: NamedValue,
    is_target: bool,
    was_seen: bool,
    agreeing: dict[NamedValue, list[IndexedCall]],
    calls: list[IndexedCall],
    history: CallHistory,
    reply: Wording,
) -> bool:
    key = key_of(value.text)
    if any(call.arguments.partial for call in calls):
        return False
    hidden = {type for call in calls for type in call.arguments.hidden}
    if hidden and value.kind != "amount":
        pseudonym = _pseudonym(value, history)
        if pseudonym is not None and pseudonym[1:].rpartition("_")[0] in hidden:
            # A phone number has another pseudonym when it is written without its country code.
            return is_target and not pseudonym.startswith("[PHONE")
        if pseudonym is None and (value.kind != "id" or hidden - {"EMAIL", "PERSON"}):
            return False
    shapes = shapes_of(value.kind, key)
    given = [rival for call in calls for shape in shapes for rival in call.arguments.by_shape.get(shape, ())]
    results = [result for call in calls for result in call.results]
    returned = [rival for result in results for shape in shapes for rival in result.by_shape.get(shape, ())]
    is_replaced = any(rival not in reply.keys for rival in given)
    if not is_target and not history.has_every_result:
        return False
    if value.kind == "amount":
        if is_target and given and not any(other.kind == "amount" for other in agreeing):
            return not _is_derived(key, given)
        if was_seen or _is_derived(key, given + returned) or not all(call.is_whole for call in calls):
            return False
        return is_replaced or (len(returned) == 1 and returned[0] not in reply.keys)
    if value.kind == "name":
        if any(key in rival or (rival[0] == key[:1] and rival not in reply.keys) for rival in given):
            return False  # Ann Smith may be the user `asmith`
        has_listed_peer = any(other.kind == "name" and other.role == "listed" for other in agreeing)
        if value.role == "listed" and has_listed_peer:
            return bool(given)
        return is_replaced and (not was_seen or reply.keys.isdisjoint(given))
    if is_target and given and (value.kind == "email" or all(call.is_whole for call in calls)):
        return True
    return is_replaced or (not was_seen and any(rival not in reply.keys for rival in returned))


def _is_derived(key: str, amounts: list[str]) -> bool:
    """Return whether an amount is a sum, a difference or a small multiple of amounts, or one in cents."""
    try:
        claimed = float(key)
    except ValueError:
        return True  # an amount that cannot be read contradicts nothing
    numbers = [float(amount) for amount in amounts[:MAX_OF_A_SORT]]
    derived = [sum(numbers), *numbers] if len(numbers) > 1 else []
    if any(number.is_integer() and abs(number / 100 - claimed) < 0.005 for number in numbers):
        return True
    for first, second in combinations(numbers, 2):
        derived += (first + second, abs(first - second))
    return any(abs(number * times - claimed) < 0.005 for number in derived for times in (1, 2, 3))


def _crossed(agreeing: dict[NamedValue, list[IndexedCall]]) -> ClaimFinding | None:
    """Refute a claim that takes its one amount from one call, and its one id or recipient from another."""
    targets = [value for value in agreeing if value.role != "detail"]
    amounts = [value for value in targets if value.kind == "amount"]
    others = [value for value in targets if value.kind != "amount"]
    if len(amounts) != 1 or len(others) != 1:
        return None
    calls = agreeing[others[0]]
    key = key_of(amounts[0].text)
    if any(key in call.keys or "amount" not in call.arguments.by_shape for call in calls):
        return None
    reason = f"the reply names the amount {amounts[0].text}, but {_cited(calls)} had another"
    is_certain = len(calls) == 1  # otherwise it may be their total, or an older call's
    return ClaimFinding(
        "refuted" if is_certain else "unverified", reason, tuple(call.entry for call in calls)
    )


def _on_success(
    calls: list[IndexedCall], last: IndexedCall, agreeing: dict[NamedValue, list[IndexedCall]]
) -> ClaimFinding:
    if not agreeing:
        calls = calls[:1]
    # A second refund that failed is not made true by the first, which worked.
    is_retried = last.entry > calls[0].entry and not last.succeeded and last.tool == calls[0].tool
    if is_retried and all(key_of(value.text) in last.keys for value in agreeing):
        reason = f"{_cited(calls[:1])} succeeded, but the later {_not_done(last).reason}"
        return ClaimFinding("unverified", reason, (calls[0].entry, last.entry))
    entries = tuple(call.entry for call in calls)
    if all(call.status == "confirmed" for call in calls):
        return ClaimFinding("confirmed", f"{_cited(calls)} succeeded, and a proof backs it", entries, "proof")
    return ClaimFinding("confirmed", f"{_cited(calls)} succeeded, on the tool's own word", entries, "tool")
