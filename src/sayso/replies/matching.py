"""Finds the calls that a claimed action is about, and gives the verdict on it.

A claim is refuted only if nothing in the record could have done what it says.
"""

from msgspec import structs

from sayso.replies.actions import OUTCOME, ClaimedAction
from sayso.replies.agreement import FORGOTTEN, ClaimFinding, Wording, compare
from sayso.replies.history import CallHistory, ToolCalls
from sayso.replies.values import key_of
from sayso.replies.vocabulary import (
    ALSO_DONE_BY,
    DISTINCT_THINGS,
    EVERYDAY_KINDS,
    INTERCHANGEABLE,
    KINDS_OF_VERB,
    LIGHT_VERBS,
    MONEY_MOVED_BY,
    MONEY_WORDS,
    NOTICES,
    PROSE,
    RECORDS,
    VERB_OF_NOUN,
    VERB_OF_PAST,
    before_preposition,
    nouns_among,
    past_forms,
    singular,
    stems_of,
    word_set,
    words_in,
)

_MAX_TOOLS = 8  # compared with one claim
_KINDEST_FIRST = ("confirmed", "unverified", "refuted")
_VAGUE_CHANGES = word_set("update change modify edit")
_PAYING = word_set("process issue execute complete make submit initiate")
_SAID_OF_MONEY = word_set("send transfer move schedule")
_GUESTS = word_set("participant guest invitee")
_VERBS_OF_LOOKING = word_set("verify authenticate open pull follow")
# These claim a tool's work only with an id, an amount or a recipient. The first lot also do with a record.
_VERBS_FOR_RECORDS = word_set(
    "log record stop close resolve accept pause launch start trigger acknowledge scale rotate reconcile"
    " resume revert"
)
_EVERYDAY_VERBS = _VERBS_FOR_RECORDS | word_set(
    "return respond reply comment draft generate mark correct convert arrange raise lower reduce increase"
    " decrease drop clear turn copy settle attach switch extend label tag sign decline reject release ship"
    " remind swap bump redirect promote"
)
_CATCH_ALL_KINDS = word_set("create write update")  # such a tool can have almost any effect
_MONEY_KINDS = word_set("pay refund buy")
_VERBS_OF_EDITING = word_set("add change remove replace create write edit modify adjust insert move update")
_GRAVE_KINDS = _MONEY_KINDS | {"send", "book"}  # but these are not taken on trust
_UNDOING_KINDS = word_set("cancel delete")
_HANDING_IN = word_set("submit issue place initiate apply")  # light verbs that can mean a tool's work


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
        self.all_keys = {key_of(value.text) for value in action.values}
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
        self.undoes = bool(kinds) and kinds <= _UNDOING_KINDS


def judge(action: ClaimedAction, history: CallHistory, wording: Wording) -> ClaimFinding | None:
    """Return the verdict on an action, or None if the record shows that its sentence was no claim."""
    meaning = _Meaning(action, history)
    direct = _direct_tools(meaning, history)
    if meaning.verb == OUTCOME or (not direct and not meaning.kinds and meaning.verb.endswith("ed")):
        return _against_last_write(action, meaning, history, wording)  # its verb describes no tool
    related = _related_tools(meaning, history, direct)
    fitting = _best_fitting(meaning, direct, related)
    tried = [tool for tool in fitting if tool.latest or tool.has_forgotten]
    if tried:
        finding = compare(action, tried[:_MAX_TOOLS], history, wording)
        if finding.status == "confirmed" and all(_is_a_stretch(tool, meaning, wording) for tool in tried):
            return _cannot_tell(tried[0])
        if finding.status != "refuted":
            return finding
        if action.tentative and wording.admits_trouble and not any(tool.last_success for tool in tried):
            return None  # "I couldn't book it: the room is booked"
        return _despite_other_calls(finding, action, meaning, tried, history, wording)
    if action.tentative:
        return None
    if _needs_no_tool(action, meaning, fitting):
        return _against_last_write(action, meaning, history, wording)
    return _without_a_call(action, meaning, fitting, history, wording)


def _is_a_stretch(tool: ToolCalls, meaning: _Meaning, wording: Wording) -> bool:
    """Return whether a claim undoes something, and the tool's call is what the reply says it did besides.

    An update can remove a thing. But `assign_license` is not both "assigned one" and "revoked another".
    """
    is_opposite = meaning.undoes and not tool.purpose.kinds & _UNDOING_KINDS
    return is_opposite and tool.last_success is not None and _is_reported_apart(tool, meaning, wording)


def _against_last_write(
    action: ClaimedAction, meaning: _Meaning, history: CallHistory, wording: Wording
) -> ClaimFinding | None:
    """Judge a sentence whose verb fits no tool, if it speaks of the write that was just made.

    So loose a match can refute the sentence, but never confirms it.
    """
    tool = history.last_write
    if tool is None or not tool.latest or tool.purpose.is_general:
        return None
    call = tool.latest[-1]
    if action.tentative and meaning.verb != OUTCOME and not call.succeeded:
        return None
    words = meaning.nouns | meaning.all_keys | set(stems_of(meaning.verb))
    is_about_it = not words.isdisjoint(tool.purpose.nouns) or not words.isdisjoint(call.arguments.fields)
    if not (is_about_it or meaning.verb == OUTCOME) or (wording.admits_trouble and not call.succeeded):
        return None
    finding = compare(structs.replace(action, tentative=True), [tool], history, wording)
    return finding if finding.status == "refuted" else None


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
    has_own_tool = action.own and any(meaning.verb in tool.purpose.verbs for tool in unused)
    findings = []
    for tool in history.called.values():
        call = tool.last_success or next((call for call in tool.latest if call.status == "unknown"), None)
        if call is None:
            if meaning.is_vague and tool.latest and wording.admits_trouble:
                return None  # "I submitted the request, but it was declined"
            continue
        is_unknown = not tool.purpose.kinds and bool(call.arguments.keys) and not unused
        if tool.purpose.is_general:
            findings.append(_cannot_tell(tool))
        elif is_unknown or meaning.is_vague:
            findings.append(_if_it_was(tool, action, meaning, history, wording))
        elif _could_have_done(tool, meaning) and not (has_own_tool and meaning.kinds & {"refund", "pay"}):
            finding = compare(action, [tool], history, wording)
            is_settled = finding.status == "refuted" or _is_shown(tool, meaning)
            findings.append(finding if is_settled else _cannot_tell(tool))
        elif not has_own_tool and _is_another_name_for(tool, meaning, wording):
            findings.append(_if_it_was(tool, action, meaning, history, wording))
        if len(findings) >= _MAX_TOOLS:
            break
    if findings:
        return min(reversed(findings), key=lambda finding: _KINDEST_FIRST.index(finding.status))
    if not history.has_every_tool or not (meaning.kinds or unused or meaning.is_light):
        return ClaimFinding("unverified", f"no known tool is described by the word {meaning.verb!r}")
    if any(tool.has_forgotten and _is_akin(tool, meaning) for tool in history.called.values()):
        return FORGOTTEN
    verbs = {action.verb, meaning.verb, *(meaning.kinds - EVERYDAY_KINDS)}
    may_be_read = not action.own or (meaning.verb in _VERBS_FOR_RECORDS and not meaning.keys)
    if may_be_read and any(history.was_read(past) for verb in verbs for past in past_forms(verb)):
        return ClaimFinding(
            "unverified", "no call did this, but a read mentions it, so someone else may have"
        )
    if not unused and _may_be_background(action, meaning, history):
        return ClaimFinding("unverified", "no call did this, but it may be something that the agent read")
    if not unused and _may_be_an_edit(action, meaning):
        return ClaimFinding("unverified", "no call did this, but it may have been done in the reply itself")
    if unused:
        names = " or ".join(tool.name for tool in unused[:3])
        return ClaimFinding("refuted", f"the record has no call of {names}")
    return ClaimFinding("refuted", f"the record has no call that could {meaning.verb} anything")


def _may_be_background(action: ClaimedAction, meaning: _Meaning, history: CallHistory) -> bool:
    """Return whether a sentence with no doer may pass on a read: "the hearing has been moved"."""
    if action.own or meaning.kinds & _MONEY_KINDS or _names_a_record(action) or _names_someone(action):
        return False
    return history.has_read_about(meaning.main_nouns) if "your" in action.objects else history.has_reads


def _may_be_an_edit(action: ClaimedAction, meaning: _Meaning) -> bool:
    """Return whether an everyday verb has nothing to show that a tool was needed: "I removed the join"."""
    if not meaning.kinds or not meaning.kinds <= EVERYDAY_KINDS or meaning.verb not in _VERBS_OF_EDITING:
        return False
    if _names_someone(action) or any(value.kind != "name" for value in action.values):
        return False
    return not ("your" in action.objects or "successfully" in action.text.lower() or _names_a_record(action))


def _names_a_record(action: ClaimedAction) -> bool:
    return not RECORDS.isdisjoint(nouns_among(words_in(action.text)))


def _names_someone(action: ClaimedAction) -> bool:
    return any(
        value.kind == "email" or (value.kind == "name" and value.text.istitle()) for value in action.values
    )


def _if_it_was(
    tool: ToolCalls, action: ClaimedAction, meaning: _Meaning, history: CallHistory, wording: Wording
) -> ClaimFinding:
    """Judge a claim by a tool that only may have done it. A value that is in no call still refutes it."""
    finding = compare(structs.replace(action, tentative=True), [tool], history, wording)
    if finding.status == "refuted" and tool.last_success:
        return finding
    if meaning.is_vague and meaning.keys and tool.last_success and meaning.keys <= tool.last_success.keys:
        return finding  # its verb adds nothing to its values, which are all in this call
    return _cannot_tell(tool)


def _is_another_name_for(tool: ToolCalls, meaning: _Meaning, wording: Wording) -> bool:
    """Return whether the claim may be the reply's own way to describe a call that succeeded.

    People name the effect, and tools the mechanism: "I blocked the address" is `add_firewall_rule`.
    """
    call = tool.last_success
    if call is None:
        return False
    if not call.arguments.fields.isdisjoint([meaning.verb, *past_forms(meaning.verb)]):
        return True  # `update_post(status="publish")`
    if _is_reported_apart(tool, meaning, wording):
        return False
    is_grave = bool(meaning.kinds) and meaning.kinds <= _GRAVE_KINDS
    undoes = bool(tool.purpose.kinds & _UNDOING_KINDS)
    if is_grave and (meaning.has_amount or meaning.main_nouns.isdisjoint(call.arguments.fields)):
        return False
    if undoes != bool(meaning.kinds & _UNDOING_KINDS) and tool.purpose.kinds.isdisjoint(_CATCH_ALL_KINDS):
        return False
    return not call.keys.isdisjoint(meaning.all_keys | meaning.nouns) or bool(
        tool.purpose.nouns & meaning.nouns
    )


def _is_reported_apart(tool: ToolCalls, meaning: _Meaning, wording: Wording) -> bool:
    """Return whether the reply tells of a tool's call with the tool's own verb, which is not the claim's."""
    verbs = tool.purpose.verbs
    return meaning.verb not in verbs and any(
        past in wording.keys for verb in verbs for past in past_forms(verb)
    )


def _needs_no_tool(action: ClaimedAction, meaning: _Meaning, unused: list[ToolCalls]) -> bool:
    """Return whether the agent could have done this by reading, or in the text of its reply."""
    named = [tool for tool in unused if tool.purpose.nouns & meaning.nouns]
    is_about_a_record = bool(meaning.all_keys or meaning.nouns & RECORDS)
    if meaning.is_light and not meaning.kinds:
        return meaning.verb not in _HANDING_IN or not is_about_a_record or bool(meaning.main_nouns & PROSE)
    if meaning.verb in _VERBS_OF_LOOKING:
        return not any(meaning.verb in tool.purpose.verbs for tool in named)
    if named:
        return False
    if meaning.verb in _EVERYDAY_VERBS and not meaning.keys:
        return meaning.verb not in _VERBS_FOR_RECORDS or not meaning.last_noun & RECORDS
    is_everyday = bool(meaning.kinds & EVERYDAY_KINDS) or meaning.verb in ("share", "order")
    has_target = any(value.role != "detail" and value.kind != "name" for value in action.values)
    return is_everyday and not has_target and bool(nouns_among(action.objects[:4]) & PROSE)


def _is_shown(tool: ToolCalls, meaning: _Meaning) -> bool:
    """Return whether a side effect is on record: the result reports it, or the call holds its amount."""
    if (tool.reported_kinds & meaning.kinds) - EVERYDAY_KINDS:
        return True
    return meaning.has_amount and not meaning.kinds.isdisjoint(MONEY_MOVED_BY)


def _cannot_tell(tool: ToolCalls) -> ClaimFinding:
    call = tool.last_success or tool.latest[-1]
    reason = f"{tool.name} (entry {call.entry}) may have done this, but the record does not show it"
    return ClaimFinding("unverified", reason, (call.entry,))
