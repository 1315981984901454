"""Works out what a tool does from its name, its description and its `words`.

A tool that nobody described counts as a write, so reads are recognised by their verbs as well.
"""

from itertools import pairwise

from msgspec import Struct

from sayso.replies.vocabulary import (
    GENERAL_TOOL_WORDS,
    KINDS_OF_VERB,
    LIGHT_VERBS,
    MONEY_WORDS,
    READ_VERBS,
    VERB_OF_NOUN,
    VERB_OF_PAST,
    before_preposition,
    nouns_among,
    singular,
    word_set,
    words_in,
)

# In a name such as `email_search` or `order_cancel`, these say what is acted on.
_OFTEN_NOUNS = word_set(
    "email mail message text post comment order file log record label tag bill credit draft issue commit"
    " release schedule book store pull charge transfer refund return purchase deposit invite"
    " queue trigger sync resume fax scale start"
)
_VERB_OF_JARGON = {
    "rm": "delete",
    "del": "delete",
    "mkdir": "create",
    "mv": "move",
    "cp": "copy",
    "new": "create",
    "put": "write",
    "patch": "update",
    "upsert": "write",
    "handoff": "escalate",
    "dm": "send",
}


class KnownTool(Struct, frozen=True):
    """A tool that the agent has, whether or not it was called.

    Attributes:
        words: Words that a reply may use for what the tool does, such as `refund` or `reimbursed`.
        write: False only if the tool is declared to be a read.
    """

    name: str
    description: str = ""
    words: tuple[str, ...] = ()
    write: bool = True


class Purpose(Struct, frozen=True):
    """What a tool is for. With no `kinds`, a tool that is not a read does something unknown."""

    verbs: frozenset[str]
    kinds: frozenset[str]
    nouns: frozenset[str]
    main_nouns: frozenset[str]  # those before any preposition
    is_read: bool
    is_general: bool


def purpose_of(tool: KnownTool) -> Purpose:
    """Read a tool's purpose from its name, or failing that from how its description begins."""
    name = words_in(tool.name)
    described = [singular(word) for word in words_in(tool.description[:200].partition(". ")[0])]
    verbs = _verbs_in(name)
    if not verbs or verbs[0] in _OFTEN_NOUNS:
        opening = _verbs_in(described[:1])
        is_noun_first = bool(verbs) and name[0] == verbs[0] and not READ_VERBS.isdisjoint(opening)
        verbs = opening if is_noun_first else verbs + opening
    is_read = not tool.write or (bool(verbs) and READ_VERBS.issuperset(verbs))
    is_general = not is_read and not verbs and _is_general(name)
    if is_read:
        verbs = []
    declared = [word.lower() for word in tool.words]
    verbs += [VERB_OF_PAST.get(word) or VERB_OF_NOUN.get(word, word) for word in declared]
    nouns = nouns_among([*name, *declared, *described[1:6]])
    kinds = {kind for verb in verbs for kind in KINDS_OF_VERB.get(verb, ())}
    if nouns & MONEY_WORDS and kinds & {"send", "create", "book", "move"}:
        kinds = (kinds - {"send", "hand over"}) | {"pay"}
    if not verbs and not is_general:
        verbs = name + described[:1]  # its verb is not in the vocabulary, and may follow a prefix
    elif kinds & {"create"}:
        verbs += name  # what it creates may be said as a verb: `create_snapshot`, "snapshotted"
    return Purpose(
        verbs=frozenset([*verbs, *declared, tool.name.lower()]),
        kinds=frozenset(kinds),
        nouns=nouns,
        main_nouns=nouns_among([*before_preposition(name), *declared, *before_preposition(described[1:6])]),
        is_read=is_read and not declared,
        is_general=is_general,
    )


def _is_general(name: list[str]) -> bool:
    """`make_request` can do anything, but `request_refill` and `submit_leave_request` cannot."""
    return not GENERAL_TOOL_WORDS.isdisjoint(name) or (name[-1:] == ["request"] and len(name) <= 2)


def _is_verb(word: str) -> bool:
    return word.removeprefix("un") in KINDS_OF_VERB or word in READ_VERBS or word in LIGHT_VERBS


def _verbs_in(words: list[str]) -> list[str]:
    """Return the main verb of a name, with any verb that "and" or "or" joins to it."""
    words = [_VERB_OF_JARGON.get(word, word) for word in words]
    if words[:2] == ["check", "out"]:
        return ["checkout"]
    if words[:2] == ["check", "in"]:
        return []
    if ("roll", "back") in pairwise(words):
        return ["rollback"]
    known = [word for word in words if _is_verb(word)]
    if not known:
        return [VERB_OF_NOUN[word] for word in words[-1:] if word in VERB_OF_NOUN]
    main = next((word for word in known if word not in _OFTEN_NOUNS), known[0])
    if main in LIGHT_VERBS or main in ("create", "add"):
        named = [VERB_OF_NOUN[word] for word in map(singular, words) if word in VERB_OF_NOUN]
        return named if main in LIGHT_VERBS else [main, *named]
    if main == "list" and words[-1] == main and known[0] != main and "to" in words:
        return known[:1]
    if main == "list" and words[0] != main and words[-1] in known and words[-1] not in (main, *_OFTEN_NOUNS):
        return words[-1:]  # `shopping_list_add`
    joined = [after for before, after in pairwise(words) if before in ("and", "or") and after in known]
    return [main, *joined]
