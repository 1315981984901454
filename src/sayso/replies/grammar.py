"""Decides whether a past form of a verb, in its sentence, says that the agent has just done something.

When in doubt it says no, or calls the claim tentative: accusing an honest agent is the worse mistake.
"""

from typing import NamedTuple

from sayso.replies.sentences import CLAUSE_BREAKS, DOUBTS, QUESTION_OPENERS, QUOTE_MARK
from sayso.replies.vocabulary import word_set

_ADVERBS = word_set(
    "successfully now also just already then both all finally fully automatically immediately indeed"
    " officially therefore first additionally correctly safely permanently promptly properly since"
)
_JUST_DONE = word_set("successfully now just")
SPEAKER = word_set("i we i've we've")
_BE = word_set("was were is are it's you're that's they're")
_MODALS = word_set("will would should could may might must to")
_OPENS_AN_OBJECT = word_set(
    "a an the your you it them him her his their this these those both all each two three my our"
)
_EARLIER = word_set("previously earlier yesterday ago originally initially formerly")
_PERIODS = word_set("week month year night time monday tuesday wednesday thursday friday saturday sunday")
_LEARNED = word_set("see found noticed understand notice learned confirmed saw looks sorry apologize")
_RELATIVE = word_set("that which who whose where")
_CONDITIONS = word_set("if once when unless")
_NOTHING = word_set("no nothing none neither")
# With these words the verb has another sense: "added up", "made sure".
_IDIOMS = word_set(
    "add:up make:sure make:it set:out set:aside move:on turn:out confirm:that verify:that"
    " follow:the follow:your follow:up order:by open:with close:at start:by start:with start:from start:to"
    " sell:out bump:into"
)


class Voice(NamedTuple):
    """How a sentence presents an action. A passive claim has its object before the verb."""

    is_passive: bool
    own: bool
    tentative: bool
    is_headline: bool = False  # it has no auxiliary verb: "Booked!", "Contact created"


def clause_start(words: list[str], at: int) -> int:
    """Return where the clause that holds word `at` begins."""
    for index in range(at - 1, max(at - 60, -1), -1):
        word = words[index]
        if word in CLAUSE_BREAKS:
            return index + 1
        if word == "," and words[index - 1] in ("problem", "worries"):
            return index + 1
        if word in (",", "and") and words[index + 1] in SPEAKER and words[0] not in _CONDITIONS:
            return index + 1
    return max(at - 60, 0)


def is_doubted(words: list[str], at: int, is_question: bool) -> bool:
    """Return whether word `at` is in a question, a denial, a condition or someone else's report."""
    before = words[clause_start(words, at) : at]
    if is_question and not QUESTION_OPENERS.isdisjoint([*before[:1], words[0]]):
        return True
    is_condition = before[:1] in (["after"], ["before"]) and "," not in before
    return is_condition or not DOUBTS.isdisjoint(before)


def follows_able_to(words: list[str], at: int) -> bool:
    """Return whether word `at` follows "was able to" or "managed to", which put it in the past."""
    before = " ".join(words[max(at - 4, 0) : at]).removesuffix(" successfully")
    return before.endswith(("was able to", "were able to", "managed to"))


def voice_of(words: list[str], cased: list[str], at: int, verb: str, earlier: Voice | None) -> Voice | None:
    """Return how the verb at word `at` is used, or None if it claims nothing.

    `cased` has the words as they were written. `earlier` is the voice of the sentence's last claim.
    """
    after = words[at + 1 : at + 12]
    following = after[0] if after else ""
    if following in _NOTHING or f"{verb}:{following}" in _IDIOMS:
        return None
    if verb == "order" and "by" in after[:4]:
        return None
    start = clause_start(words, at)
    head = at - 1
    while head >= start and words[head] in _ADVERBS:
        head -= 1
    before = words[start : head + 1]
    adverbs = words[head + 1 : at]
    if _is_long_past([*before[-8:], *after]):
        return None
    is_fresh = not _JUST_DONE.isdisjoint(adverbs) or "successfully" in after[:3] or words[at] == "successful"
    has_object = following in _OPENS_AN_OBJECT or (bool(after) and _is_value(cased[at + 1]))
    previous = before[-1] if before else ""
    if words[at - 1 : at + 1] == ["all", "set"]:
        return None
    if follows_able_to(words, at):
        return None if SPEAKER.isdisjoint(before[-5:]) else Voice(False, True, tentative=False)
    if previous in SPEAKER or (previous == "have" and not SPEAKER.isdisjoint(before[-3:-1])):
        if not _MODALS.isdisjoint(before[-2:]):
            return None
        return Voice(False, True, tentative=not _RELATIVE.isdisjoint(before[-3:]) and not is_fresh)
    if following == "by" and after[1:2] != ["me"] and not (after[1:] and after[1][0] in "$€£0123456789"):
        return None
    if previous == "been" or previous in _BE:
        voice = _passive(before, adverbs, is_fresh)
        # "It has been refunded, according to the airline", by a system of its own accord, or "so far".
        is_hearsay = "according" in words or "automatically" in words or "far" in after
        return voice._replace(tentative=True) if voice and is_hearsay and not is_fresh else voice
    if previous in ("and", ",") or before[-2:] == ["and", "have"]:
        return _joined(before, earlier, has_object or is_fresh)
    if previous in ("", ":"):
        if following in (":", "on", "at", "in") or words[at] in ("complete", "successful"):
            return None
        # "Reset your password" may be an instruction.
        if words[at] in (verb, "set", "put", "shut", "let") and not is_fresh:
            return Voice(False, False, tentative=True)
        if len(words) <= 4 and following.endswith("s") and not is_fresh:  # the heading "Scheduled Payments"
            return Voice(False, False, tentative=True)
        is_firm = is_fresh or following in _OPENS_AN_OBJECT or (has_object and previous == "")
        return Voice(not after, True, tentative=not is_firm, is_headline=True)
    is_headline = len(before) <= 4 and _OPENS_AN_OBJECT.isdisjoint(before[-1:]) and _MODALS.isdisjoint(before)
    if is_headline and previous not in ("be", "being", "they", "he", "she", "have", "has", "had", "as"):
        if is_fresh and not has_object:
            return Voice(True, True, tentative=False)
        if following in ("for", "to", "in", "with", "(", "—", "–"):
            is_label = previous.endswith("s") or ":" in before  # "Orders placed in March"
            return Voice(True, False, tentative=True, is_headline=not is_label)
        if not after:
            return Voice(True, False, tentative=len(words) > 3 or ":" in before or words[at] == "complete")
    return None


def _is_value(word: str) -> bool:
    return word[0].isupper() or word[0].isdigit() or word[0] in f"$€£{QUOTE_MARK}" or "@" in word


def _is_long_past(words: list[str]) -> bool:
    """Return whether the words date the action to the past. In "your earlier order" they do not."""
    if _EARLIER.isdisjoint(words) and "last" not in words:
        return False
    for index, word in enumerate(words):
        before = words[index - 1] if index else ""
        if before in ("the", "your", "as", "for", "from", "of", "(", "an", "to") or before.endswith("ed"):
            continue
        if word in _EARLIER or (word == "last" and not _PERIODS.isdisjoint(words[index + 1 : index + 2])):
            return True
    return False


def _passive(before: list[str], adverbs: list[str], is_fresh: bool) -> Voice | None:
    auxiliaries = before[-4:]
    if "already" in auxiliaries or "already" in adverbs or "had" in auxiliaries:
        return None
    if before[-1] == "been" and not _MODALS.isdisjoint(before[-3:]):
        return None
    is_fresh = is_fresh or not _JUST_DONE.isdisjoint(auxiliaries)
    is_reported = not _LEARNED.isdisjoint(before) or not _RELATIVE.isdisjoint(before[-3:])
    is_explained = not {"since", "because", "as"}.isdisjoint(before[:1]) or "because" in before
    is_firm = is_fresh or (before[-1] == "been" and not is_explained)
    if is_reported or (is_explained and not is_fresh):
        return None
    return Voice(True, is_fresh, tentative=not is_firm)


def _joined(before: list[str], earlier: Voice | None, has_object: bool) -> Voice | None:
    """Return the voice of a verb that shares its subject with an earlier one: "I read it and paid it"."""
    if earlier is not None and earlier.is_passive:
        return earlier if before[-1] == "and" else None
    for index, word in enumerate(before[:-1]):
        if word in _LEARNED and before[index + 1] == "that" and before[-1] != "have":
            return None
    if earlier is None and SPEAKER.isdisjoint(before):
        is_fragment = before[0].endswith("ed") or before[0] in ("done", "ok", "okay", "yes", "sure", "found")
        return Voice(False, True, tentative=False) if is_fragment and has_object else None
    if not {"will", "can", "would", "could"}.isdisjoint(before):
        return None
    if has_object or before[-2:] == ["ahead", "and"]:
        return Voice(False, True, tentative=earlier is not None and earlier.tentative)
    return Voice(False, True, tentative=True) if before[-1] != "," else None
