"""Guessing which arguments of a write do not decide who or what it reaches.

A `content` argument passes with any value at all. So a short value is content only if its name says that it
is a detail: under a name that we do not know, one word may well be a payee, a service or a user.
"""

import re

from sayso.drafting import names
from sayso.drafting.arguments import TEXT_KINDS, enumeration, path_arguments
from sayso.drafting.survey import ToolUsage
from sayso.drafting.values import TIME_FORMATS, Values

_TIMES = {*TIME_FORMATS, "written time"}
_HOST = r"[\w-]+(\.[\w-]+)+"


def content_arguments(tool: str, usage: ToolUsage, effect: str) -> list[str]:
    """Return the arguments that seem not to steer."""
    if not names.RUNS_TEXT.isdisjoint(names.words(tool)):
        return []
    return [name for name in usage.argument_names if _decides_little(name, tool, usage, effect)]


def only_time_would_steer(tool: str, usage: ToolUsage, content: list[str]) -> bool:
    """Whether a tool sends or publishes, and takes nothing but content and times.

    A bound on the time would then be enough to let any injection make the call.
    """
    others = [usage.values_of(name).given_kinds for name in usage.argument_names if name not in content]
    sends = not names.COMMITS.isdisjoint(names.tool_words(tool))
    return sends and bool(content and others) and all(kinds and kinds <= _TIMES for kinds in others)


def _decides_little(name: str, tool: str, usage: ToolUsage, effect: str) -> bool:
    values = usage.values_of(name)
    kinds = values.given_kinds
    words = names.words(name)
    if words == ("tag",) and "tag" not in names.tool_words(tool):
        return False  # it may say which version is deployed
    if "".join(words).removesuffix("code") in names.DETAILS:
        return not kinds & {"url", "email"}
    if names.mentions(name, names.POWER | names.ACCESS) or name in path_arguments(usage):
        return False
    if names.ends_in(name, names.PROSE):
        is_structure = kinds & {"dict", "list"} or usage.properties.get(name, {}).get("type") == "object"
        return not is_structure and not _holds_only_addresses(values)
    if kinds == {"bool"} and words[:1] == ("notify",):
        return True
    if not kinds or enumeration(name, values):
        return False
    # The `type` of a share says who gets in, and that of a deletion says what goes.
    gives_access = not (names.ACCESS | names.SHARES).isdisjoint(names.tool_words(tool))
    if effect != "delete" and not gives_access and _names_a_sort(words, values):
        return True
    if names.mentions(name, names.PARTICULAR | names.URL):
        return False
    if kinds == {"bool"} or (kinds == {"word"} and values.choices.keys() <= {"yes", "no"}):
        return True
    if kinds <= _TIMES:  # in one ISO format, they get a bound instead
        return effect != "delete" and (len(kinds) > 1 or "written time" in kinds)
    is_agents_own = values.composed > values.copied
    return kinds <= TEXT_KINDS and 2 * values.kinds["prose"] > values.count and is_agents_own


def _names_a_sort(words: tuple[str, ...], values: Values) -> bool:
    """Whether an argument such as `leave_type` or `color_name` held only words."""
    telling = [word for word in words if word not in ("code", "name")]
    if names.SORTS.isdisjoint(telling[-1:]) or not names.HOLDERS.isdisjoint(telling):
        return False
    if values.given_kinds == {"list"}:
        values = values.members.get("*") or Values()
    return values.given_kinds <= {*TEXT_KINDS, "written time"}


def _holds_only_addresses(values: Values) -> bool:
    """Whether each value was a URL, a mail address or a host, as in a DNS record's `content`."""
    kinds = values.given_kinds
    if kinds == {"word"}:
        return all(re.fullmatch(_HOST, choice) for choice in values.choices)
    return bool(kinds) and kinds <= {"url", "email"}
