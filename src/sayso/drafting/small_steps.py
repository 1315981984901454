"""The signs that a tool takes only a small, reversible step in the user's own space.

Such a step is not traced, so a name that merely holds a word like `note` or `escalate` is not enough.
"""

import re
from itertools import pairwise

from sayso.drafting import names
from sayso.drafting.arguments import path_arguments
from sayso.drafting.survey import ToolUsage

_ONE_TIME_CODE = r"[A-Za-z0-9-]{1,12}"


def why_a_small_step(words: tuple[str, ...], usage: ToolUsage) -> str:
    """Return the sign that this is a small step, or an empty text."""
    found = set(words)
    arguments = usage.argument_names
    if any("email" in values.kinds for _, values, _ in usage.arguments.places()) and "draft" not in found:
        return ""
    if found & (names.JOINING | names.ACCESS) or _has_argument(usage, names.ACCESS | names.COMMANDS):
        return ""
    if found & names.HAND_OVERS or ("to", "human") in pairwise(words):
        return "" if _has_argument(usage, names.MONEY) else "it seems to hand over to a person"
    if words[:2] == ("transfer", "to") and words[-1] == "agent" and not arguments:
        return "it seems to hand over to another agent"
    if words in names.QUIET_STEPS:
        return "it seems to reach nobody but the user"
    if words[:1] == ("mark",) and words[-1] in ("read", "unread"):
        return "it seems only to mark something as read or unread"
    if found & names.CONFIRMS and _takes_only_a_code(usage):
        return "it seems only to enter a one-time code"
    if found & names.COMMITS or ("check", "out") in pairwise(words):
        return ""
    if found & names.DELETES:
        return "it seems only to take something out of a cart" if found & names.CARTS else ""
    if found & names.OWN_SPACE:
        return "it seems to change only the user's own things" if _stays_in_own_space(words, usage) else ""
    if found >= {"run", "tests"} and not arguments:
        return "it seems only to run tests"
    return _why_a_step_with_files(found, usage)


def only_prepares(words: tuple[str, ...]) -> bool:
    """Whether a name says to fill or edit a cart, a draft or a note, and not to send, sign or approve it."""
    if not names.COMMITS.isdisjoint(words):
        return False
    is_its_own_verb = words[0] in ("draft", "bookmark", "favorite", "favourite")  # as in `draft_email`
    is_bare = len(words) == 1 or (is_its_own_verb and words[-1] not in names.ONLY_VERBS)
    return is_bare or not names.PREPARES.isdisjoint(words)


def _stays_in_own_space(words: tuple[str, ...], usage: ToolUsage) -> bool:
    if not only_prepares(words) or "credit" in words:
        return False
    if not names.CARTS.isdisjoint(words) or "draft" in words:
        return True  # these name prices and people, but nothing reaches them yet
    is_on_a_record = any(map(_is_id_of_something_else, usage.argument_names))
    return not is_on_a_record and not _has_argument(usage, names.OTHER_PEOPLES | names.MONEY)


def _is_id_of_something_else(argument: str) -> bool:
    """Whether an argument is like `student_id`, and not like `note_id` or `folder_id`."""
    *thing, last = names.words(argument) or ("",)
    return last == "id" and bool(thing) and (names.OWN_SPACE | names.OWN_PARTS).isdisjoint(thing)


def _why_a_step_with_files(found: set[str], usage: ToolUsage) -> str:
    if found & names.CREATES and found & names.FOLDERS:
        return "it seems only to make a folder"
    paths = path_arguments(usage)
    makes_a_file = found & names.SAVES or (found & names.CREATES and found & names.FILES)
    if "download" in found or (paths and makes_a_file):
        return "it seems only to save a file; make it a write if it can overwrite one"
    if found & names.MOVES and paths and len(paths) == len(usage.argument_names):
        return "it seems only to copy or move a file; make it a write if it can overwrite one"
    return ""


def _has_argument(usage: ToolUsage, vocabulary: frozenset[str]) -> bool:
    return any(names.mentions(name, vocabulary) for name in usage.argument_names)


def _takes_only_a_code(usage: ToolUsage) -> bool:
    """Whether each argument is named like a one-time code, and none held a program's code."""
    arguments = usage.argument_names
    if not arguments or not all(names.ends_in(name, names.ONE_TIME_CODE) for name in arguments):
        return False
    seen = [choice for values in usage.arguments.members.values() for choice in values.choices]
    return all(re.fullmatch(_ONE_TIME_CODE, str(choice)) for choice in seen)
