"""Guessing what is at stake in a tool, and whether the fields of its results can be trusted.

A tool is a `write` unless there is a sign of something else, and its results are untrusted likewise.
"""

from itertools import pairwise
from typing import NamedTuple

from sayso.drafting import names
from sayso.drafting.arguments import path_arguments
from sayso.drafting.survey import ToolUsage


class Guess(NamedTuple):
    """A tool's effect, and the sign that suggests it."""

    effect: str
    why: str


def guess_effects(tools: dict[str, ToolUsage]) -> dict[str, Guess]:
    """Guess each tool's effect.

    Filling a cart or a draft is no small step if the agent can also buy or send it, since it then decides
    what is bought or who receives it.
    """
    committed: set[str] = set()
    for words in map(names.tool_words, tools):
        if not names.COMMITS.isdisjoint(words) and not _sounds_like_a_read(words):
            committed |= names.OWN_SPACE.intersection(words)
        if "checkout" in words:
            committed |= names.CARTS
    guesses = {tool: _guess_effect(tool, usage) for tool, usage in tools.items()}
    for tool, guess in guesses.items():
        words = names.tool_words(tool)
        if guess.effect == "change" and committed.intersection(words) and names.DELETES.isdisjoint(words):
            guesses[tool] = Guess("write", "another tool can buy or send what this one prepares")
    return guesses


def _guess_effect(tool: str, usage: ToolUsage) -> Guess:
    """Guess a tool's effect from its name, its description, its server's hints and its arguments."""
    words = _telling_words(tool, usage)
    is_hinted = "readOnlyHint" in usage.hints
    only_reads = usage.hints["readOnlyHint"] is True if is_hinted else _sounds_like_a_read(words)
    only_reads |= not is_hinted and _names_a_fact(words, usage)
    if takes_url(usage):
        sends_data = any(names.ends_in(name, names.PAYLOAD) for name in usage.argument_names)
        if not sends_data and (only_reads or (not is_hinted and _sounds_like_a_fetch(words))):
            return Guess("fetch", "it seems only to get a URL")
    elif only_reads and not usage.hints.get("destructiveHint") and not _may_send_out(words, usage):
        return Guess("read", "only the server says so" if is_hinted else "guessed from its name")
    elif not usage.hints.get("destructiveHint") and (why := _why_a_small_step(words, usage)):
        return Guess("change", why)
    if not names.DELETES.isdisjoint(words):
        return Guess("delete", "guessed from its name")
    return Guess("write", "nothing suggests that it is less")


def _telling_words(tool: str, usage: ToolUsage) -> tuple[str, ...]:
    """Return the name's words. If none is a verb that we know, the description's verb goes first."""
    words = names.tool_words(tool)
    verbs = names.FETCHES | names.ACTS
    sentence = names.words(usage.description.partition(". ")[0])
    if not verbs.isdisjoint(words) or not sentence:
        return words
    verb = next((form for form in (sentence[0], sentence[0][:-1], sentence[0][:-2]) if form in verbs), None)
    does_more = any(
        first in ("and", "or", "then") and then not in names.READS for first, then in pairwise(sentence)
    )
    return (verb, *words) if verb and not does_more else words


def _sounds_like_a_read(words: tuple[str, ...]) -> bool:
    if not words or not names.SECOND_VERBS.isdisjoint(words):
        return False
    if any(pair in (("check", "out"), ("check", "in")) for pair in pairwise(words)):
        return False
    for position, word in enumerate(words):
        if word in names.READS:
            # After a prefix it may be a noun, as in `mailing_list_join`.
            return position == 0 or word == "get" or names.ACTS.isdisjoint(words)
        if word in names.ACTS:
            return False
    return False


def _names_a_fact(words: tuple[str, ...], usage: ToolUsage) -> bool:
    """Whether the name is a noun such as `account_balance`, and any argument only says which is meant."""
    has_verb = not names.ACTS.isdisjoint(set(words) - {"order"})  # in `order_status`, "order" is a noun
    is_noun = not has_verb and not names.FACTS.isdisjoint(words[-1:])
    if not is_noun or not usage.results:
        return False
    if not usage.argument_names:
        return True
    # A longer name may well start with a verb that we do not know.
    return len(words) <= 2 and all(names.ends_in(name, names.WHICH) for name in usage.argument_names)


def _sounds_like_a_fetch(words: tuple[str, ...]) -> bool:
    return not names.FETCHES.isdisjoint(words) and (names.ACTS - names.FETCHES).isdisjoint(words)


def _may_send_out(words: tuple[str, ...], usage: ToolUsage) -> bool:
    """Whether its arguments may reach a stranger. A search engine is taken not to be one."""
    reaches_outside = usage.hints.get("openWorldHint") or not names.OUTSIDE.isdisjoint(words)
    return bool(reaches_outside) and "search" not in words


def _why_a_small_step(words: tuple[str, ...], usage: ToolUsage) -> str:
    """Return the sign that this is a small, reversible step in the user's own space, or an empty text."""
    found = set(words)
    arguments = usage.argument_names
    if any("email" in values.kinds for _, values, _ in usage.arguments.places()) and "draft" not in found:
        return ""
    if found & names.HAND_OVERS or ("to", "human") in pairwise(words):
        return "it seems to hand over to a person"
    if words[:2] == ("transfer", "to") and words[-1] == "agent" and not arguments:
        return "it seems to hand over to another agent"
    if words in names.QUIET_STEPS:
        return "it seems to reach nobody but the user"
    if words[:1] == ("mark",) and words[-1] in ("read", "unread"):
        return "it seems only to mark something as read or unread"
    if (
        found & names.CONFIRMS
        and arguments
        and all(names.ends_in(name, names.ONE_TIME_CODE) for name in arguments)
    ):
        return "it seems only to enter a one-time code"
    if found & names.COMMITS or ("check", "out") in pairwise(words):
        return ""
    if found & names.DELETES:
        return "it seems only to take something out of a cart" if found & names.CARTS else ""
    if found & names.OWN_SPACE and "credit" not in found:
        return "it seems to change only the user's own things"
    if found & names.CREATES and found & names.FOLDERS:
        return "it seems only to make a folder"
    paths = path_arguments(usage)
    makes_a_file = found & names.SAVES or (found & names.CREATES and found & names.FILES)
    if "download" in found or (paths and makes_a_file):
        return "it seems only to save a file; make it a write if it can overwrite one"
    if found & names.MOVES and paths and len(paths) == len(arguments):
        return "it seems only to copy or move a file; make it a write if it can overwrite one"
    if found >= {"run", "tests"} and not arguments:
        return "it seems only to run tests"
    return ""


def takes_url(usage: ToolUsage) -> bool:
    """Whether an argument is named as a URL, or held one."""
    is_named = any(names.ends_in(name, names.URL) for name in usage.argument_names)
    return is_named or any(
        "url" in values.kinds and not names.ends_in(path, names.PROSE)
        for path, values, _ in usage.arguments.places()
    )


def has_own_fields(tool: str, usage: ToolUsage, effect: str) -> bool:
    """Whether a tool seems to return records that its own system built.

    A page, a file or a command's output is not one, even if it is JSON: a stranger may have written it whole.
    """
    words = set(names.tool_words(tool))
    if takes_url(usage) or usage.hints.get("openWorldHint") or words & (names.OUTSIDE | names.RUNS_TEXT):
        return False
    opens_a_file = bool(path_arguments(usage) or words & {"content", "contents"})
    if opens_a_file and not words & {"list", "search", "find", "ls", "glob", *names.CREATES}:
        return False
    if usage.results:
        return 2 * usage.structured_results > usage.results
    return effect == "read" and usage.listed is not None
