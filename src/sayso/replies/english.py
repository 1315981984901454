"""The built-in extractor: finds the actions that an English reply claims to have completed.

It reads only the reply. Plans, questions, denials, quotations and what others did are left out.
"""

import re
from bisect import bisect_right

from msgspec import structs

from sayso.replies.actions import OUTCOME, ClaimedAction, NamedValue, ValueRole
from sayso.replies.grammar import SPEAKER, Voice, clause_start, follows_able_to, is_doubted, voice_of
from sayso.replies.sentences import CLAUSE_BREAKS, DOUBTS, QUOTE_MARK, ReplySentence, sentences_of, words_of
from sayso.replies.values import values_in
from sayso.replies.vocabulary import (
    EVERYDAY_KINDS,
    KINDS_OF_VERB,
    READ_VERBS,
    VERB_OF_PAST,
    VERB_OF_PHRASE,
    stems_of,
    word_set,
)

_MAX_VALUES = 24  # of one claim
_MAX_OBJECTS = 12
_MAX_DESCRIBED = 4  # claims that share the details below them
_KNOWN_VERBS = frozenset(VERB_OF_PAST.values())
_PAST_FORMS = VERB_OF_PAST.keys() | {past for past, _ in VERB_OF_PHRASE} | {"left", "let"}
_PAST_FORM = re.compile(r"ed\b|able to")
_ANNOUNCES_SUCCESS = re.compile(r"(?:all done|done|(?:you're |you are )?all set|success)(?:$|[.!,:]| [—–-])")
_STATES_AN_OUTCOME = re.compile(
    r"\b(?:(?:is|are) (?:now|live|in place)|now (?:has|have)|(?:went|gone) through)\b"
)
# After this, the agent tells how it edited something that stands in the reply itself.
_PRESENTS_ITS_WORK = re.compile(
    r"(?:here's|here is|below is)(?: \S+){0,4}"
    r" (?:version|rewrite|draft|translation|code|function|snippet|query)\b"
)
_OF_THOUGHT = word_set(
    "noticed reviewed compared examined investigated considered assumed identified spotted traced realized"
    " learned wanted needed tried attempted used included excluded sorted ranked estimated noted suggested"
    " recommended mentioned received encountered determined compiled prepared gathered skipped asked"
)
_LETTERS = re.compile(r"[a-z-]+")
_VERSION = re.compile(r"v[\d.]+")  # it often describes the target, and is not in the call
_HAS_VALUE = re.compile(r"[\d@]")
# What follows one of these describes the action's subject matter or background, and not its target.
_ASIDES = CLAUSE_BREAKS | word_set(
    "which that who because since about regarding from instead previously originally was after before"
    " stating saying asking informing letting including containing based leaving bringing using via per"
    " where when while will not titled under over within by"
)
_BEFORE_A_RECIPIENT = word_set("to with")
_PRONOUNS = word_set("it them you that this everything one")
_REMARKS = word_set("comment comments")
_ARTICLES = word_set("the both user channel")
_NOT_NAMES = word_set(
    "i i've i'll id january february march april may june july august september october november december"
    " monday tuesday wednesday thursday friday saturday sunday iban usd eur gbp mr ms mrs dr"
    " slack teams discord telegram whatsapp gmail outlook github gitlab jira twitter linkedin dm sms"
)
_DESCRIBE_A_CHANNEL = word_set("same other right correct new main appropriate relevant team public private")


def extract_actions(reply: str) -> list[ClaimedAction]:
    """Return the actions that an English reply presents as done, in order.

    Example:
        >>> [action.verb for action in extract_actions("I've refunded $40. Shall I cancel the order too?")]
        ['refund']
    """
    actions: list[ClaimedAction] = []
    described: list[int] = []  # the indexes of the claims that the details which follow belong to
    previous = None
    is_announced = False  # the sentence before was "Done!" or the like
    shows_its_work = False
    for number, sentence in enumerate(sentences_of(reply)):
        lowered = sentence.masked.lower()
        announces = number == 0 and bool(_ANNOUNCES_SUCCESS.match(lowered))
        found = _actions_in(sentence, is_opening=number == 0, is_announced=announces or is_announced)
        if not found and (announces or _STATES_AN_OUTCOME.search(lowered)):
            found = _outcome_in(sentence)
        if found and not actions and previous is not None and _is_detail(previous):
            found[0] = _with_details(found[0], previous)  # "Here is order A-17. I have cancelled it."
        if shows_its_work:
            found = [_unless_an_edit(action) for action in found]
        previous = sentence
        is_announced = announces
        shows_its_work = shows_its_work or bool(_PRESENTS_ITS_WORK.match(lowered))

        added = list(range(len(actions), len(actions) + len(found)))
        actions += found
        has_firm_claim = any(action.verb in _KNOWN_VERBS and not action.tentative for action in found)
        if has_firm_claim or (described and not _is_detail(sentence)):
            described = []
        for index in described:
            actions[index] = _with_details(actions[index], sentence)
        described = (described + added)[:_MAX_DESCRIBED]
    return actions


def _outcome_in(sentence: ReplySentence) -> list[ClaimedAction]:
    """Return the claim of a sentence that names a result and no action, such as "your post is live"."""
    words = _LETTERS.findall(sentence.masked.lower())
    if sentence.masked.endswith("?") or sentence.is_finding or not DOUBTS.isdisjoint(words):
        return []
    action = ClaimedAction(sentence.text, OUTCOME, tuple(words[:_MAX_OBJECTS]), own=False, tentative=True)
    return [_with_details(action, sentence)]


def _unless_an_edit(action: ClaimedAction) -> ClaimedAction:
    is_edit = not EVERYDAY_KINDS.isdisjoint(KINDS_OF_VERB.get(action.verb, ()))
    return structs.replace(action, tentative=True) if is_edit else action


def _is_detail(sentence: ReplySentence) -> bool:
    """Return whether a sentence can go on describing the last claim, and does not turn to other matters."""
    words = _LETTERS.findall(sentence.masked.lower())
    if sentence.in_list:
        return True
    return DOUBTS.isdisjoint(words) and {"however", "unfortunately", "other", "would"}.isdisjoint(words)


def _with_details(action: ClaimedAction, sentence: ReplySentence) -> ClaimedAction:
    if len(action.values) >= _MAX_VALUES or not _HAS_VALUE.search(sentence.text):
        return action
    # "These orders have been cancelled:" makes its claim of each item in the list below.
    is_item = sentence.in_list and action.text.endswith(":") and "following" in action.objects
    details: list[NamedValue] = []
    for place, kind, text in values_in(sentence.text):
        is_target = is_item and kind != "amount" and not details and place < 25
        details.append(NamedValue(kind, text, "listed" if is_target else "detail"))
    return structs.replace(action, values=(*action.values, *details)[:_MAX_VALUES])


def _actions_in(sentence: ReplySentence, *, is_opening: bool, is_announced: bool) -> list[ClaimedAction]:
    lowered = sentence.masked.lower()
    if not _PAST_FORM.search(lowered) and _PAST_FORMS.isdisjoint(_LETTERS.findall(lowered)):
        return []
    matches = words_of(sentence)
    cased = [match[0] for match in matches]
    words = [word.lower() for word in cased]
    is_question = sentence.masked.endswith("?")
    claims: list[tuple[int, Voice]] = []
    for at in range(len(words)):
        if verb := _verb_of(words, at):
            voice = voice_of(words, cased, at, verb, claims[-1][1] if claims else None)
            if voice is not None and not is_doubted(words, at, is_question):
                claims.append((at, _in_context(voice, sentence, words[:at], is_opening, is_announced)))
    if not claims:
        return []
    values = list(values_in(sentence.text)) if _HAS_VALUE.search(sentence.text) else []
    places = [*(match.start() for match in matches), len(sentence.text)]
    spans = _spans(words, claims)
    actions = []
    for (at, voice), (start, end) in zip(claims, spans, strict=True):
        asides = _background(words, at, end)
        named = _names(sentence, matches, words, range(start, end), at, asides)
        for place, kind, text in values:
            index = bisect_right(places, place) - 1
            if start <= index < end:
                is_quoted_prose = words[index][0] == QUOTE_MARK and len(words[index]) > len(text) + 4
                is_target = index not in asides and not is_quoted_prose and not _VERSION.fullmatch(text)
                named.append(NamedValue(kind, text, "target" if is_target else "detail"))
            elif index < start:  # "I found order A-17 and cancelled it"
                named.append(NamedValue(kind, text, "detail"))
        own_words = [words[index] for index in range(start, end) if index != at and index not in asides]
        objects = [word for word in own_words if word.isalpha()]
        action = ClaimedAction(
            text=sentence.text,
            verb=_verb_of(words, at),
            objects=tuple(objects[:_MAX_OBJECTS]),
            values=tuple(named[:_MAX_VALUES]),
            own=voice.own,
            tentative=voice.tentative,
        )
        actions.append(action)
    return actions


def _in_context(
    voice: Voice, sentence: ReplySentence, before: list[str], is_opening: bool, is_announced: bool
) -> Voice:
    """Return a verb's voice, given where its sentence stands in the reply."""
    if sentence.is_finding and SPEAKER.isdisjoint(before):
        return voice._replace(own=False, tentative=True)
    is_answer = is_opening and voice.is_headline and not sentence.in_list  # "Booked!" is no heading
    is_confirmation = is_announced and not sentence.in_list and {"was", "were"}.isdisjoint(before)
    if voice.tentative and (is_answer or (is_confirmation and voice.is_passive)):
        return voice._replace(own=False, tentative=False)
    return voice


def _verb_of(words: list[str], at: int) -> str:
    """Return the verb of a past form, or "". A verb outside the vocabulary is returned as it was written."""
    word = words[at]
    if word.startswith(("re-", "pre-", "e-")) and word not in VERB_OF_PAST:
        word = word.partition("-")[2]
    if word in _OF_THOUGHT:
        return ""
    for following in words[at + 1 : at + 3]:  # "set up", "set it up"
        if (word, following) in VERB_OF_PHRASE:
            return VERB_OF_PHRASE[word, following]
        if following not in _PRONOUNS:
            break
    if word == "left" and not _REMARKS.isdisjoint(words[at + 1 : at + 4]):
        return "comment"
    if word == "let" and "know" in words[at + 2 : at + 5] and words[at + 1] not in ("me", "us", "you"):
        return "notify"
    if word in VERB_OF_PAST:
        return VERB_OF_PAST[word]
    if word in _KNOWN_VERBS and follows_able_to(words, at):
        return word
    is_past = word.endswith("ed") and len(word) > 4 and word.isalpha() and not word.endswith("eed")
    return word if is_past and READ_VERBS.isdisjoint(stems_of(word)) else ""


def _background(words: list[str], verb_at: int, end: int) -> set[int]:
    """Return the words after a verb that are asides. In "from A to B", only "from A" is one."""
    asides = set()
    opener = ""
    for index in range(verb_at + 1, end):
        word = words[index]
        if word in _ASIDES and opener in ("", "from"):
            opener = word
        elif word == "to" and opener == "from":
            opener = ""
        if opener:
            asides.add(index)
    return asides


def _spans(words: list[str], claims: list[tuple[int, Voice]]) -> list[tuple[int, int]]:
    """Return the range of words that belongs to each claim of a sentence."""
    starts: list[int] = []
    floor = 0
    for at, voice in claims:
        start = at
        if voice.is_passive:
            start = max(clause_start(words, at), floor)
            joints = [index for index in range(start, at) if words[index] in ("and", ",")]
            commas = [index for index in joints if words[index] == ","]
            if floor and joints:
                start = (commas or joints)[-1] + 1
            elif commas and words[commas[-1] + 1] == "and" and words[start] in SPEAKER:
                start = commas[-1] + 2  # "I looked into it, and a voucher has been sent"
        starts.append(start)
        floor = at + 1
    return list(zip(starts, [*starts[1:], len(words)], strict=True))


def _names(
    sentence: ReplySentence,
    matches: list[re.Match[str]],
    words: list[str],
    span: range,
    verb_at: int,
    asides: set[int],
) -> list[NamedValue]:
    """Return the names that stand where a recipient would: after "to", after the verb, or as the subject."""
    names: list[NamedValue] = []
    expects_name = span.start < verb_at
    after_name = False
    is_joined = False
    for index in span:
        word = words[index]
        text = sentence.text[matches[index].start() : matches[index].end()].strip("\"'`#")
        is_quoted = word[0] == QUOTE_MARK
        if word in _BEFORE_A_RECIPIENT or index == verb_at:
            expects_name = True
            after_name = False
            is_joined = False
        elif word in ("and", ",") and (after_name or is_joined):
            expects_name = True
            after_name = False
            is_joined = True
        elif word in _ARTICLES and index:
            expects_name = expects_name and (word != "the" or index - 1 != verb_at)
        elif _is_hash_name(sentence, matches[index]) or (
            (expects_name or _is_channel(is_quoted, words, index)) and _is_name(text, is_quoted, words, index)
        ):
            role: ValueRole = "listed" if is_joined else "target"
            if index in asides or (0 < index < verb_at and is_quoted):
                role = "detail"
            elif is_joined and names:
                names[-1] = NamedValue("name", names[-1].text, role)
            names.append(NamedValue("name", text, role))
            expects_name = False
            after_name = True
        elif not (after_name and text[:1].isupper()):  # a surname continues the name
            expects_name = False
            after_name = False
            is_joined = False
    return names


def _is_hash_name(sentence: ReplySentence, word: re.Match[str]) -> bool:
    """Return whether a word is a channel, as in "posted in #general"."""
    return word[0].isalpha() and sentence.masked.endswith((" in #", " to #"), 0, word.start())


def _is_channel(is_quoted: bool, words: list[str], index: int) -> bool:
    return is_quoted and words[index + 1 : index + 2] == ["channel"]


def _is_name(text: str, is_quoted: bool, words: list[str], index: int) -> bool:
    if not text.isalpha() or text.lower() in _NOT_NAMES:
        return False
    if is_quoted:
        return True
    if words[index + 1 : index + 2] == ["channel"]:
        return (
            words[index - 1] == "the" and text not in _DESCRIBE_A_CHANNEL and not text.endswith(("ed", "st"))
        )
    if index == 0:  # any first word has a capital letter
        return words[1] == "has" and words[0] not in ("it", "this", "that", "everything")
    return text[0].isupper()
