"""Guessing what is at stake in a tool, and whether the fields of its results can be trusted.

A tool is a `write` unless there is a sign of something else, and its results are untrusted likewise.
"""

from itertools import pairwise
from typing import NamedTuple

from sayso.drafting import names
from sayso.drafting.arguments import path_arguments
from sayso.drafting.reads import seems_to_read, sounds_like_a_read
from sayso.drafting.small_steps import only_prepares, why_a_small_step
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
        things = names.OWN_SPACE.intersection(words)
        if things and _may_commit(words):
            committed |= things
        if "checkout" in words:
            committed |= names.CARTS
    guesses = {tool: _guess_effect(tool, usage) for tool, usage in tools.items()}
    for tool, guess in guesses.items():
        words = names.tool_words(tool)
        if guess.effect == "change" and committed.intersection(words) and names.DELETES.isdisjoint(words):
            guesses[tool] = Guess("write", "another tool can buy or send what this one prepares")
    return guesses


def _may_commit(words: tuple[str, ...]) -> bool:
    """Whether a tool does more to a cart, a draft or a note than read, fill or clear it."""
    if only_prepares(words) or sounds_like_a_read(words) or not names.DELETES.isdisjoint(words):
        return False
    return not (names.COMMITS | names.ONLY_VERBS).isdisjoint(words)


def _guess_effect(tool: str, usage: ToolUsage) -> Guess:
    """Guess a tool's effect from its name, its description, its server's hints and its arguments."""
    words = _telling_words(tool, usage)
    is_hinted = "readOnlyHint" in usage.hints
    only_reads = usage.hints["readOnlyHint"] is True if is_hinted else seems_to_read(words, usage)
    if takes_url(usage):
        sends_data = any(names.ends_in(name, names.PAYLOAD) for name in usage.argument_names)
        if not sends_data and (only_reads or (not is_hinted and _sounds_like_a_fetch(words))):
            return Guess("fetch", "it seems only to get a URL")
    elif only_reads and not usage.hints.get("destructiveHint") and not _may_send_out(words, usage):
        return Guess("read", "only the server says so" if is_hinted else "guessed from its name")
    elif not usage.hints.get("destructiveHint") and (why := why_a_small_step(words, usage)):
        return Guess("change", why)
    if not names.DELETES.isdisjoint(words):
        return Guess("delete", "guessed from its name")
    if not names.DISABLES.isdisjoint(words):
        return Guess("delete", "it seems to stop something or lift a protection, which is as grave")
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


def _sounds_like_a_fetch(words: tuple[str, ...]) -> bool:
    return not names.FETCHES.isdisjoint(words) and (names.ACTS - names.FETCHES).isdisjoint(words)


def _may_send_out(words: tuple[str, ...], usage: ToolUsage) -> bool:
    """Whether its arguments may reach a stranger. A search engine is taken not to be one."""
    reaches_outside = usage.hints.get("openWorldHint") or not names.OUTSIDE.isdisjoint(words)
    return bool(reaches_outside) and "search" not in words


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
        return 2 * usage.structured_results > usage.results and not usage.only_acknowledges
    return effect == "read" and usage.listed is not None
