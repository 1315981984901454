"""Finds the calls that a claimed action is about, and gives the verdict on it.

A claim is refuted only if nothing in the record could have done what it says.
"""

from msgspec import structs

from sayso.replies.actions import OUTCOME, ClaimedAction
from sayso.replies.agreement import ClaimFinding, Wording, compare
from sayso.replies.history import CallHistory, ToolCalls
from sayso.replies.meaning import UNDOING_KINDS, Meaning
from sayso.replies.missing_call import MAX_TOOLS, needs_no_tool, without_a_call
from sayso.replies.side_effects import (
    cannot_tell,
    could_have_done,
    does_the_reverse,
    is_akin,
    is_reported_apart,
)
from sayso.replies.vocabulary import (
    DISTINCT_THINGS,
    stems_of,
)


def judge(action: ClaimedAction, history: CallHistory, wording: Wording) -> ClaimFinding | None:
    """Return the verdict on an action, or None if the record shows that its sentence was no claim."""
    meaning = Meaning(action, history)
    direct = _direct_tools(meaning, history)
    if meaning.verb == OUTCOME or (not direct and not meaning.kinds and meaning.verb.endswith("ed")):
        return _against_last_write(action, meaning, history, wording)  # its verb describes no tool
    related = _related_tools(meaning, history, direct)
    fitting = _best_fitting(meaning, direct, related)
    reverse = [tool for tool in fitting if does_the_reverse(tool, meaning)]
    fitting = [tool for tool in fitting if tool not in reverse]
    if not fitting and not action.tentative and any(tool.last_success for tool in reverse):
        return cannot_tell(next(tool for tool in reverse if tool.last_success))  # it may be a switch
    tried = [tool for tool in fitting if tool.latest or tool.has_forgotten]
    if tried:
        finding = compare(action, tried[:MAX_TOOLS], history, wording)
        if finding.status == "confirmed" and all(_is_a_stretch(tool, meaning, wording) for tool in tried):
            return cannot_tell(tried[0])
        if finding.status != "refuted":
            return finding
        if action.tentative and wording.admits_trouble and not any(tool.last_success for tool in tried):
            return None  # "I couldn't book it: the room is booked"
        return _despite_other_calls(finding, action, meaning, tried, history, wording)
    if action.tentative:
        return None
    if needs_no_tool(action, meaning, fitting):
        return _against_last_write(action, meaning, history, wording)
    return without_a_call(action, meaning, fitting, history, wording)


def _is_a_stretch(tool: ToolCalls, meaning: Meaning, wording: Wording) -> bool:
    """Return whether a claim undoes something, and the tool's call is what the reply says it did besides.

    An update can remove a thing. But `assign_license` is not both "assigned one" and "revoked another".
    """
    is_opposite = meaning.undoes and not tool.purpose.kinds & UNDOING_KINDS
    return is_opposite and tool.last_success is not None and is_reported_apart(tool, meaning, wording)


def _against_last_write(
    action: ClaimedAction, meaning: Meaning, history: CallHistory, wording: Wording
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


def _direct_tools(meaning: Meaning, history: CallHistory) -> list[ToolCalls]:
    """Return the tools whose own verb is of the claim's kind."""
    tools = list(history.tools_named(meaning.verb))
    if meaning.is_light or meaning.verb in ("add", "create"):  # "I added a star" is "I starred"
        tools += [tool for noun in meaning.last_noun for tool in history.tools_named(noun)]
    if "delete" in meaning.kinds:  # "I removed the pin" is "I unpinned"
        tools += [tool for noun in meaning.main_nouns for tool in history.tools_named(f"un{noun}")]
    for kind in sorted(meaning.kinds):
        tools += history.tools_of_kind(kind)
    return list(dict.fromkeys(tools))


def _related_tools(meaning: Meaning, history: CallHistory, direct: list[ToolCalls]) -> list[ToolCalls]:
    """Return the called tools that have another verb, and could do the job on the thing that is named."""
    return [
        tool
        for tool in history.called.values()
        if tool.purpose.main_nouns & meaning.main_nouns and is_akin(tool, meaning) and tool not in direct
    ]


def _best_fitting(meaning: Meaning, direct: list[ToolCalls], related: list[ToolCalls]) -> list[ToolCalls]:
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


def _acts_on_something_else(tool: ToolCalls, meaning: Meaning) -> bool:
    claimed = meaning.last_noun & DISTINCT_THINGS
    if not claimed or not tool.purpose.main_nouns & DISTINCT_THINGS or meaning.kinds & {"send", "download"}:
        return False
    return all(call.arguments.fields.isdisjoint(claimed) for call in tool.latest)


def _despite_other_calls(
    refuted: ClaimFinding,
    action: ClaimedAction,
    meaning: Meaning,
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
            return cannot_tell(tool)
        if could_have_done(tool, meaning) and (success.entry > last or any(t.last_success for t in tried)):
            finding = compare(action, [*tried[:MAX_TOOLS], tool], history, wording)
            if finding.status != "refuted":
                return cannot_tell(tool)
    return refuted
