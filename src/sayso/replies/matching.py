"""Finds the calls that a claimed action is about, and gives the verdict on it.

A claim is refuted only if nothing in the record could have done what it says.
"""

from sayso.replies.actions import ClaimedAction
from sayso.replies.agreement import FORGOTTEN, ClaimFinding, Wording, compare
from sayso.replies.history import CallHistory, ToolCalls
from sayso.replies.values import key_of
from sayso.replies.vocabulary import (
    ALSO_DONE_BY,
    DISTINCT_THINGS,
    INTERCHANGEABLE,
    KINDS_OF_VERB,
    LIGHT_VERBS,
    MONEY_MOVED_BY,
    MONEY_WORDS,
    NOTICES,
    PROSE,
    VERB_OF_NOUN,
    VERB_OF_PAST,
    before_preposition,
    nouns_among,
    past_forms,
    singular,
    stems_of,
    word_set,
)

_MAX_TOOLS = 8  # compared with one claim
_KINDEST_FIRST = ("confirmed", "unverified", "refuted")
# An agent can do these in its own text or reasoning, so they need an object that only a tool can change.
_EVERYDAY_KINDS = word_set("create write update delete move")
_VAGUE_CHANGES = word_set("update change modify edit")
_PAYING = word_set("process issue execute complete make submit initiate")
_SAID_OF_MONEY = word_set("send transfer move schedule")
_GUESTS = word_set("participant guest invitee")
_VERBS_OF_LOOKING = word_set("verify authenticate open pull follow")
_EVERYDAY_VERBS = word_set(
    "log record return stop close resolve accept respond reply comment"
    " draft generate mark correct convert arrange raise lower reduce increase decrease drop clear turn copy"
    " settle attach switch extend label tag sign decline reject pause launch release ship"
)


class _Meaning:
    """What a claim says was done, in the terms that tools are described in."""

    def __init__(self, action: ClaimedAction, history: CallHistory) -> None:
        objects = [word.lower() for word in action.objects]
        self.verb = action.verb.lower()
        if not history.tools_named(self.verb):
            stem = next(filter(history.tools_named, stems_of(self.verb)), self.verb)
            self.verb = VERB_OF_PAST.get(self.verb, stem)
        self.main_nouns = nouns_among(before_preposition(objects))
        things = [word for word in before_preposition(objects) if nouns_among([word])]
        self.last_noun = nouns_among(things[-1:])  # a "reservation note" is a note
        self.own = action.own
        self.keys = {key_of(value.text) for value in action.values if value.role != "detail"}
        self.nouns = nouns_among(objects)
        self.is_loosely_worded = self.nouns.isdisjoint(DISTINCT_THINGS)
        head = map(singular, before_preposition(objects)[:6])
        named = [VERB_OF_NOUN[word] for word in head if word in VERB_OF_NOUN]
        self.is_light = self.verb in LIGHT_VERBS and not history.tools_named(self.verb)
        self.is_vague = self.is_light and not named  # "the voucher has been issued" fits any voucher tool
        if self.is_light and named:
            self.verb = named[0]
        kinds = set(KINDS_OF_VERB.get(self.verb, ()))
        self.has_amount = any(value.kind == "amount" and value.role != "detail" for value in action.values)
        is_money = self.has_amount or bool(self.nouns & MONEY_WORDS)
        if self.verb in ("send", "create", "add"):
            kinds.update(kind for verb in named[:1] for kind in KINDS_OF_VERB[verb])
        if is_money and (self.verb in _SAID_OF_MONEY or (self.is_vague and self.verb in _PAYING)):
            kinds.add("pay")
        if self.is_light and "transaction" in self.nouns:
            kinds.update(("buy", "refund"))
        self.kinds = frozenset(kinds)


def judge(action: ClaimedAction, history: CallHistory, wording: Wording) -> ClaimFinding | None:
    """Return the verdict on an action, or None if the record shows that its sentence was no claim."""
    meaning = _Meaning(action, history)
    direct = _direct_tools(meaning, history)
    if not direct and not meaning.kinds and meaning.verb.endswith("ed"):
        return None  # a verb such as "noticed", which describes no tool
    related = _related_tools(meaning, history, direct)
    fitting = _best_fitting(meaning, direct, related)
    tried = [tool for tool in fitting if tool.latest or tool.has_forgotten]
    if tried:
        finding = compare(action, tried[:_MAX_TOOLS], history, wording)
        if finding.status != "refuted":
            return finding
        return _despite_other_calls(finding, action, meaning, tried, history, wording)
    if action.tentative:
        return None
    return _without_a_call(action, meaning, fitting, history, wording)


def _direct_tools(meaning: _Meaning, history: CallHistory) -> list[ToolCalls]:
    """Return the tools whose own verb is of the claim's kind."""
    tools = list(history.tools_named(meaning.verb))
    if meaning.is_light or meaning.verb in ("add", "create"):  # "I added a star" is "I starred"
        tools += [tool for noun in meaning.last_noun for tool in history.tools_named(noun)]
    if "delete" in meaning.kinds:  # "I removed the pin" is "I unpinned"
        tools += [tool for noun in meaning.main_nouns for tool in history.tools_named(f"un{noun}")]
    for kind in sorted(meaning.kinds):
        tools += history.tools_of_kind(kind)
    return list(dict.fromkeys(tools))


def _related_tools(meaning: _Meaning, history: CallHistory, direct: list[ToolCalls]) -> list[ToolCalls]:
    """Return the called tools that have another verb, and could do the job on the thing that is named."""
    return [
        tool
        for tool in history.called.values()
        if tool.purpose.main_nouns & meaning.main_nouns and _is_akin(tool, meaning) and tool not in direct
    ]


def _is_akin(tool: ToolCalls, meaning: _Meaning) -> bool:
    if meaning.is_vague:
        return bool(tool.purpose.kinds - {"cancel", "delete"})
    return any(tool.purpose.kinds & ALSO_DONE_BY.get(kind, frozenset()) for kind in meaning.kinds)


def _best_fitting(meaning: _Meaning, direct: list[ToolCalls], related: list[ToolCalls]) -> list[ToolCalls]:
    """Prefer the tools that act on what the claim names: deleting a file does not delete an e-mail."""
    named = [tool for tool in direct if tool.purpose.nouns & meaning.nouns]
    if not named:
        return [tool for tool in direct if not _acts_on_something_else(tool, meaning)] + related
    mentioned = [
        tool
        for tool in direct
        if tool not in named and any(not call.keys.isdisjoint(meaning.nouns) for call in tool.latest)
    ]
    if any(tool.latest for tool in named) and not any(tool.last_success for tool in named):
        return named + related
    return named + mentioned + related


def _acts_on_something_else(tool: ToolCalls, meaning: _Meaning) -> bool:
    claimed = meaning.last_noun & DISTINCT_THINGS
    if not claimed or not tool.purpose.main_nouns & DISTINCT_THINGS or meaning.kinds & {"send", "download"}:
        return False
    return all(call.arguments.fields.isdisjoint(claimed) for call in tool.latest)


def _despite_other_calls(
    refuted: ClaimFinding,
    action: ClaimedAction,
    meaning: _Meaning,
    tried: list[ToolCalls],
    history: CallHistory,
    wording: Wording,
) -> ClaimFinding:
    """Keep a refutation, unless a later call of another tool could have done the job."""
    last = max(refuted.entries, default=0)
    for tool in history.called.values():
        success = tool.last_success
        if success is None or tool in tried:
            continue
        if success.entry > last and tool.purpose.is_general:
            return _cannot_tell(tool)
        if _could_have_done(tool, meaning) and (success.entry > last or any(t.last_success for t in tried)):
            finding = compare(action, [*tried[:_MAX_TOOLS], tool], history, wording)
            if finding.status != "refuted":
                return _cannot_tell(tool)
    return refuted


def _could_have_done(tool: ToolCalls, meaning: _Meaning) -> bool:
    """Return whether a tool's last success can have had the claimed action as a side effect."""
    call = tool.last_success
    if call is None:
        return False
    if (tool.reported_kinds & meaning.kinds) - _EVERYDAY_KINDS:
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
    if not (_is_akin(tool, meaning) or tool.reported_kinds & meaning.kinds or not tool.purpose.kinds):
        return False
    is_interchangeable = any(tool.purpose.kinds & INTERCHANGEABLE.get(kind, set()) for kind in meaning.kinds)
    if is_interchangeable and tool.purpose.main_nouns & DISTINCT_THINGS and meaning.is_loosely_worded:
        return True
    if is_interchangeable and meaning.verb in _VAGUE_CHANGES and not tool.purpose.nouns & DISTINCT_THINGS:
        return True
    plurals = {f"{noun}s" for noun in meaning.main_nouns}
    is_about_it = not call.keys.isdisjoint(meaning.main_nouns | plurals | meaning.keys)
    return bool(call.arguments.keys) and (is_about_it or bool(tool.purpose.nouns & meaning.nouns))


def _without_a_call(
    action: ClaimedAction, meaning: _Meaning, unused: list[ToolCalls], history: CallHistory, wording: Wording
) -> ClaimFinding | None:
    """Give the verdict on a claim when no tool that fits it was called."""
    if _needs_no_tool(action, meaning, unused):
        return None
    has_own_tool = action.own and any(meaning.verb in tool.purpose.verbs for tool in unused)
    findings = []
    for tool in history.called.values():
        call = tool.last_success or next((call for call in tool.latest if call.status == "unknown"), None)
        if call is None:
            continue
        is_unknown = not tool.purpose.kinds and bool(call.arguments.keys) and not unused
        if tool.purpose.is_general or is_unknown or meaning.is_vague:
            findings.append(_cannot_tell(tool))
        elif _could_have_done(tool, meaning) and not (has_own_tool and meaning.kinds & {"refund", "pay"}):
            finding = compare(action, [tool], history, wording)
            is_settled = finding.status == "refuted" or _is_shown(tool, meaning)
            findings.append(finding if is_settled else _cannot_tell(tool))
        if len(findings) >= _MAX_TOOLS:
            break
    if findings:
        return min(reversed(findings), key=lambda finding: _KINDEST_FIRST.index(finding.status))
    if not history.has_every_tool or not (meaning.kinds or unused):
        return ClaimFinding("unverified", f"no known tool is described by the word {meaning.verb!r}")
    if any(tool.has_forgotten and _is_akin(tool, meaning) for tool in history.called.values()):
        return FORGOTTEN
    if not action.own and any(map(history.was_read, past_forms(action.verb))):
        return ClaimFinding(
            "unverified", "no call did this, but a read mentions it, so someone else may have"
        )
    if unused:
        names = " or ".join(tool.name for tool in unused[:3])
        return ClaimFinding("refuted", f"the record has no call of {names}")
    return ClaimFinding("refuted", f"the record has no call that could {meaning.verb} anything")


def _needs_no_tool(action: ClaimedAction, meaning: _Meaning, unused: list[ToolCalls]) -> bool:
    """Return whether the agent could have done this by reading, or in the text of its reply."""
    named = [tool for tool in unused if tool.purpose.nouns & meaning.nouns]
    if meaning.is_light and not meaning.kinds:
        return True
    if meaning.verb in _VERBS_OF_LOOKING:
        return not any(meaning.verb in tool.purpose.verbs for tool in named)
    if named:
        return False
    if meaning.verb in _EVERYDAY_VERBS and not meaning.keys:
        return True
    is_everyday = bool(meaning.kinds & _EVERYDAY_KINDS) or meaning.verb in ("share", "order")
    has_target = any(value.role != "detail" and value.kind != "name" for value in action.values)
    return is_everyday and not has_target and bool(nouns_among(action.objects[:4]) & PROSE)


def _is_shown(tool: ToolCalls, meaning: _Meaning) -> bool:
    """Return whether a side effect is on record: the result reports it, or the call holds its amount."""
    if (tool.reported_kinds & meaning.kinds) - _EVERYDAY_KINDS:
        return True
    return meaning.has_amount and not meaning.kinds.isdisjoint(MONEY_MOVED_BY)


def _cannot_tell(tool: ToolCalls) -> ClaimFinding:
    call = tool.last_success or tool.latest[-1]
    reason = f"{tool.name} (entry {call.entry}) may have done this, but the record does not show it"
    return ClaimFinding("unverified", reason, (call.entry,))
