"""Gives the verdict on a claim when no tool that fits it was called.

A missing call refutes a claim only if it could not be true without one: done by another call, done in the
reply's own text, or done by someone whom the agent read about.
"""

from msgspec import structs

from sayso.replies.actions import ClaimedAction
from sayso.replies.agreement import FORGOTTEN, ClaimFinding, Wording, compare
from sayso.replies.history import CallHistory, ToolCalls
from sayso.replies.meaning import MONEY_KINDS, Meaning
from sayso.replies.side_effects import (
    cannot_tell,
    could_have_done,
    is_akin,
    is_another_name_for,
    is_shown,
)
from sayso.replies.vocabulary import (
    EVERYDAY_KINDS,
    PROSE,
    RECORDS,
    nouns_among,
    past_forms,
    word_set,
    words_in,
)

MAX_TOOLS = 8  # compared with one claim
_KINDEST_FIRST = ("confirmed", "unverified", "refuted")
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
_VERBS_OF_EDITING = word_set("add change remove replace create write edit modify adjust insert move update")
_HANDING_IN = word_set("submit issue place initiate apply")  # light verbs that can mean a tool's work


def without_a_call(
    action: ClaimedAction, meaning: Meaning, unused: list[ToolCalls], history: CallHistory, wording: Wording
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
            findings.append(cannot_tell(tool))
        elif is_unknown or meaning.is_vague:
            findings.append(_if_it_was(tool, action, meaning, history, wording))
        elif could_have_done(tool, meaning) and not (has_own_tool and meaning.kinds & {"refund", "pay"}):
            finding = compare(action, [tool], history, wording)
            is_settled = finding.status == "refuted" or is_shown(tool, meaning)
            findings.append(finding if is_settled else cannot_tell(tool))
        elif not has_own_tool and is_another_name_for(tool, meaning, wording):
            findings.append(_if_it_was(tool, action, meaning, history, wording))
        if len(findings) >= MAX_TOOLS:
            break
    if findings:
        return min(reversed(findings), key=lambda finding: _KINDEST_FIRST.index(finding.status))
    if not history.has_every_tool or not (meaning.kinds or unused or meaning.is_light):
        return ClaimFinding("unverified", f"no known tool is described by the word {meaning.verb!r}")
    if any(tool.has_forgotten and is_akin(tool, meaning) for tool in history.called.values()):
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


def _may_be_background(action: ClaimedAction, meaning: Meaning, history: CallHistory) -> bool:
    """Return whether a sentence with no doer may pass on a read: "the hearing has been moved"."""
    if action.own or meaning.kinds & MONEY_KINDS or _names_a_record(action) or _names_someone(action):
        return False
    return history.has_read_about(meaning.main_nouns) if "your" in action.objects else history.has_reads


def _may_be_an_edit(action: ClaimedAction, meaning: Meaning) -> bool:
    """Return whether an everyday verb has nothing to show that a tool was needed: "I removed the join"."""
    if not meaning.kinds or not meaning.kinds <= EVERYDAY_KINDS or meaning.verb not in _VERBS_OF_EDITING:
        return False
    if _names_someone(action) or any(value.kind != "name" for value in action.values):
        return False
    return not ("your" in action.objects or "successfully" in action.text.lower() or _names_a_record(action))


def _names_a_record(action: ClaimedAction) -> bool:
    words = words_in(action.text)
    return "user" in words or not RECORDS.isdisjoint(nouns_among(words))


def _names_someone(action: ClaimedAction) -> bool:
    return any(
        value.kind == "email" or (value.kind == "name" and value.text.istitle()) for value in action.values
    )


def _if_it_was(
    tool: ToolCalls, action: ClaimedAction, meaning: Meaning, history: CallHistory, wording: Wording
) -> ClaimFinding:
    """Judge a claim by a tool that only may have done it. A value that is in no call still refutes it."""
    finding = compare(structs.replace(action, tentative=True), [tool], history, wording)
    if finding.status == "refuted" and tool.last_success:
        return finding
    if meaning.is_vague and meaning.keys and tool.last_success and meaning.keys <= tool.last_success.keys:
        return finding  # its verb adds nothing to its values, which are all in this call
    return cannot_tell(tool)


def needs_no_tool(action: ClaimedAction, meaning: Meaning, unused: list[ToolCalls]) -> bool:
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
