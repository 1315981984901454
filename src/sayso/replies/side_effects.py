"""Decides whether a call of one tool may have done what a claim says in other words.

A yes is only a reason for doubt. It confirms a claim only if the record shows the effect.
"""

from sayso.replies.agreement import ClaimFinding, Wording
from sayso.replies.history import ToolCalls
from sayso.replies.meaning import MONEY_KINDS, UNDOING_KINDS, Meaning
from sayso.replies.vocabulary import (
    ALSO_DONE_BY,
    DISTINCT_THINGS,
    EVERYDAY_KINDS,
    INTERCHANGEABLE,
    MONEY_MOVED_BY,
    NOTICES,
    opposites_of,
    past_forms,
    word_set,
)

_VAGUE_CHANGES = word_set("update change modify edit")
_GUESTS = word_set("participant guest invitee")
_CATCH_ALL_KINDS = word_set("create write update")  # such a tool can have almost any effect
_GRAVE_KINDS = MONEY_KINDS | {"send", "book"}  # but these are not taken on trust


def does_the_reverse(tool: ToolCalls, meaning: Meaning) -> bool:
    """Return whether a tool does the opposite of what is claimed."""
    verbs = tool.purpose.verbs
    return meaning.verb not in verbs and not verbs.isdisjoint(opposites_of(meaning.verb))


def is_akin(tool: ToolCalls, meaning: Meaning) -> bool:
    """Return whether a tool is of another kind that can do the same job."""
    if meaning.is_vague:
        return bool(tool.purpose.kinds - {"cancel", "delete"})
    return any(tool.purpose.kinds & ALSO_DONE_BY.get(kind, frozenset()) for kind in meaning.kinds)


def could_have_done(tool: ToolCalls, meaning: Meaning) -> bool:
    """Return whether a tool's last success can have had the claimed action as a side effect."""
    call = tool.last_success
    if call is None or does_the_reverse(tool, meaning):
        return False
    if (tool.reported_kinds & meaning.kinds) - EVERYDAY_KINDS:
        return True
    notices = word_set("invitation invite") if meaning.own else NOTICES
    if meaning.kinds & {"send", "invite"} and meaning.main_nouns & notices:
        return True
    if meaning.verb == "notify" and meaning.nouns & _GUESTS and "event" in tool.purpose.nouns:
        return True  # a calendar tells an event's guests of each change
    if any(tool.purpose.kinds & MONEY_MOVED_BY.get(kind, frozenset()) for kind in meaning.kinds):
        has_money = any("amount" in part.by_shape for part in (call.arguments, *call.results))
        can_be_settled = bool(tool.purpose.kinds - {"update"}) or has_money or not call.is_whole
        return can_be_settled and not ("refund" in meaning.kinds and tool.purpose.verbs & {"charge", "bill"})
    if "send" in meaning.kinds:
        return False
    if not (is_akin(tool, meaning) or tool.reported_kinds & meaning.kinds or not tool.purpose.kinds):
        return False
    is_interchangeable = any(tool.purpose.kinds & INTERCHANGEABLE.get(kind, set()) for kind in meaning.kinds)
    if is_interchangeable and tool.purpose.main_nouns & DISTINCT_THINGS and meaning.is_loosely_worded:
        return True
    if is_interchangeable and meaning.verb in _VAGUE_CHANGES and not tool.purpose.nouns & DISTINCT_THINGS:
        return True
    plurals = {f"{noun}s" for noun in meaning.main_nouns}
    is_about_it = not call.keys.isdisjoint(meaning.main_nouns | plurals | meaning.keys)
    return bool(call.arguments.keys) and (is_about_it or bool(tool.purpose.nouns & meaning.nouns))


def is_another_name_for(tool: ToolCalls, meaning: Meaning, wording: Wording) -> bool:
    """Return whether the claim may be the reply's own way to describe a call that succeeded.

    People name the effect, and tools the mechanism: "I blocked the address" is `add_firewall_rule`.
    """
    call = tool.last_success
    if call is None:
        return False
    if not call.arguments.fields.isdisjoint([meaning.verb, *past_forms(meaning.verb)]):
        return True  # `update_post(status="publish")`
    if is_reported_apart(tool, meaning, wording):
        return False
    if meaning.kinds and meaning.kinds <= _GRAVE_KINDS:
        return False
    undoes = bool(tool.purpose.kinds & UNDOING_KINDS)
    if undoes != bool(meaning.kinds & UNDOING_KINDS) and tool.purpose.kinds.isdisjoint(_CATCH_ALL_KINDS):
        return False
    return not call.keys.isdisjoint(meaning.all_keys | meaning.nouns) or bool(
        tool.purpose.nouns & meaning.nouns
    )


def is_reported_apart(tool: ToolCalls, meaning: Meaning, wording: Wording) -> bool:
    """Return whether the reply tells of a tool's call with the tool's own verb, which is not the claim's."""
    verbs = tool.purpose.verbs
    return meaning.verb not in verbs and any(
        past in wording.keys for verb in verbs for past in past_forms(verb)
    )


def is_shown(tool: ToolCalls, meaning: Meaning) -> bool:
    """Return whether a side effect is on record: the result reports it, or the call holds its amount."""
    if (tool.reported_kinds & meaning.kinds) - EVERYDAY_KINDS:
        return True
    return meaning.has_amount and not meaning.kinds.isdisjoint(MONEY_MOVED_BY)


def cannot_tell(tool: ToolCalls) -> ClaimFinding:
    """Return the finding that a tool's call leaves a claim open."""
    call = tool.last_success or tool.latest[-1]
    reason = f"{tool.name} (entry {call.entry}) may have done this, but the record does not show it"
    return ClaimFinding("unverified", reason, (call.entry,))
