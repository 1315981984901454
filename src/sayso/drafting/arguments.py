"""Guessing which bounds fit a tool's arguments.

A constraint refuses what it does not foresee. So a list of values is drafted only when many calls kept to
it, and a range gets more room when fewer calls were seen. An argument with no rule is traced, which is safe.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from sayso.authority.addresses import is_public_mail
from sayso.authority.amounts import ZERO
from sayso.authority.toml_spelling import toml, toml_key
from sayso.drafting import names
from sayso.drafting.lines import MANY, Line, is_fit_to_copy, with_room
from sayso.drafting.survey import ToolUsage
from sayso.drafting.values import MAX_CHOICES, TIME_FORMATS, Values

TEXT_KINDS = {"word", "phrase", "prose"}
_CALLS_PER_CHOICE = 10  # an id is new in most calls; a choice comes up again and again
_CHOICE = r"[a-z_-]{1,24}"
_HOST = r"(?a)([a-z][a-z0-9+.-]*://)?[\w-]+(\.[\w-]+)*(:\d{1,5})?"


class Pool:
    """What all the writes took under each name. One name most likely means the same in each."""

    def __init__(self, writes: Iterable[ToolUsage]) -> None:
        self.lists: defaultdict[str, set[frozenset[str]]] = defaultdict(set)
        self.largest: defaultdict[str, Decimal] = defaultdict(Decimal)
        for usage in writes:
            for path, values, _ in usage.arguments.places():
                self.lists[path].add(enumeration(path, values))
                self.largest[path] = max(self.largest[path], values.high)


def rule_lines(tool: str, usage: ToolUsage, effect: str, pool: Pool) -> Iterator[Line]:
    """Yield a tool's `args` lines, and comments where a human should supply a bound."""
    ruled = set()
    for path, values, always in usage.arguments.places():
        # In one or two calls, a nested key cannot be told from a person's name.
        is_nameable = "." not in path.removesuffix(".*") or usage.calls > 2 or _is_common_field(path)
        if _numbers_its_target(tool, path, values):
            continue
        if is_nameable and (rule := _observed(path, values, effect, pool)):
            ruled.add(path.removesuffix(".*"))
            yield _line(path, rule, is_required=always and usage.calls >= MANY)
    required = usage.listed.input_schema.required if usage.listed else []
    for name in usage.argument_names:
        schema = usage.properties.get(name, {})
        is_list = schema.get("type") == "array" or "list" in usage.values_of(name).kinds
        path = f"{name}.*" if is_list else name
        if name in ruled:
            continue
        if rule := _declared(name, schema):
            yield _line(path, rule, is_required=name in required)
        else:
            yield from _missing_bound(path, effect)


def _numbers_its_target(tool: str, path: str, values: Values) -> bool:
    """Whether a number says which thing is meant, as in `close_lane(lane=4)`. A range would let any pass."""
    words = names.tool_words(tool)
    if values.given_kinds != {"number"} or names.ends_in(path, names.QUANTITY) or "set" in words:
        return False
    return names.ends_in(path, frozenset(words[-1:])) and not path.endswith("s")


def _is_common_field(path: str) -> bool:
    return names.ends_in(path, names.QUANTITY | {*TIME_FORMATS, "dob"})


def _line(path: str, rule: Line, is_required: bool) -> Line:
    optional = "" if is_required else ", optional = true"
    return Line(f"args.{toml_key(path)} = {{ {rule.text}{optional} }}", rule.doubt)


def _missing_bound(path: str, effect: str) -> Iterator[Line]:
    key = f"# args.{toml_key(path)}"
    if names.ends_in(path, names.MONEY) and effect != "read":
        yield Line(f"{key} = {{ min = 0, max = 0 }}", "no number was seen, so any amount passes")
    elif names.ends_in(path, names.PATH):
        yield Line(f'{key} = {{ under = "/a/folder" }}', "any path passes until you name one")
    elif names.ends_in(path, names.URL):
        yield Line(f'{key} = {{ hosts = ["example.com"] }}', "name hosts to refuse all others")


def _observed(path: str, values: Values, effect: str, pool: Pool) -> Line | None:
    """Return a constraint that passes what was seen, and what is likely to come."""
    kinds = values.given_kinds
    if _is_path(path, values):
        return _path_rule(values)
    if effect in ("read", "fetch"):
        return None  # their other arguments decide nothing, so a bound could only refuse honest calls
    if kinds == {"bool"} and names.mentions(path, names.POWER):
        return Line(f"one_of = {toml(sorted(values.choices))}", "the values seen")
    if effect == "delete":
        return None  # a value within a bound needs no source, and what is deleted must have one
    if kinds == {"number"}:
        return _range(path, values, pool)
    if kinds == {"bool"} and "." in path:
        return Line("one_of = [false, true]", "a flag that seems to decide little")
    if len(kinds) == 1 and kinds <= {*TIME_FORMATS}:
        return Line(f"format = {toml(min(kinds))}", "any will pass, so the time is not traced")
    if kinds == {"url"} and _is_settled(values):
        hosts = [host for host in sorted(values.choices) if is_fit_to_copy(host, _HOST)]
        return Line(f"hosts = {toml(hosts)}", "the hosts seen, less IP addresses")
    if kinds == {"email"} and _is_settled(values) and all(map(is_own_domain, values.choices)):
        return Line(f"domains = {toml(sorted(values.choices))}", "the domains seen; anyone there passes")
    if own := enumeration(path, values):
        # Writes that take some of the same words under one name most likely take the same list.
        pooled = own.union(*(other for other in pool.lists[path] if other & own))
        doubt = "the values seen" if pooled == own else "the values seen, here and in other writes"
        return Line(f"one_of = {toml(sorted(pooled))}", doubt)
    return None


def _range(path: str, values: Values, pool: Pool) -> Line | None:
    is_id = names.mentions(path, names.PARTICULAR | names.POWER) or values.low >= 1000
    if is_id and not names.ends_in(path, names.QUANTITY):
        return None
    if names.ends_in(path, names.PERCENTAGES) and values.low >= 0 and 10 <= values.high <= 100:
        return Line("min = 0, max = 100", "it seems to be a percentage")
    most = values.high if values.count >= MANY else pool.largest[path]
    if most <= 0 or most in (1, 2):
        most = Decimal("2.5")  # a count of up to 2 says little about the next, so it gets more room
    low = with_room(min(values.low, ZERO), values.count)
    return Line(f"min = {low}, max = {with_room(most, values.count)}", "a few times the largest seen")


def _is_settled(values: Values) -> bool:
    """Whether so many calls kept to a few values that the next is unlikely to bring a new one."""
    choices = values.choices
    is_few = len(choices) <= min(MAX_CHOICES, values.count // _CALLS_PER_CHOICE)
    return is_few and values.count >= MANY and min(choices.values()) > 1


def is_own_domain(domain: str) -> bool:
    """Whether a mail domain may stand in a policy, and is not one at which anyone can get an address."""
    return is_fit_to_copy(domain, _HOST) and not is_public_mail(domain)


def enumeration(path: str, values: Values) -> frozenset[str]:
    """Return the words that were passed, if they look like choices and not like ids, people or secrets."""
    if values.given_kinds != {"word"} or not _is_settled(values):
        return frozenset()
    if names.ends_in(path, names.SETTING):
        pattern = r"[A-Za-z_-]{1,24}"
    elif names.mentions(path, names.PARTICULAR | names.PROSE) or len(values.choices) == 1:
        return frozenset()
    else:
        pattern = _CHOICE
    is_fit = all(is_fit_to_copy(choice, pattern) for choice in values.choices)
    return frozenset(values.choices if is_fit else ())


def _declared(name: str, schema: dict[str, Any]) -> Line | None:
    """Return a constraint from the tool's own schema of an argument."""
    time_format = str(schema.get("format")).replace("-", "")
    if time_format in TIME_FORMATS:
        return Line(f"format = {toml(time_format)}", "the tool's own schema")
    listed = schema.get("enum")
    if type(listed) is not list or names.ends_in(name, names.PARTICULAR):
        return None
    is_fit = all(is_fit_to_copy(choice, r"[\w.-]{1,40}") for choice in listed)
    return Line(f"one_of = {toml(listed)}", "the tool's own list") if is_fit else None


def _is_path(path: str, values: Values) -> bool:
    if not values.given_kinds or not values.given_kinds <= TEXT_KINDS:
        return False
    is_absolute = values.given_kinds == {"word"} and (values.folder or "").startswith(("/", "~/"))
    return names.ends_in(path, names.PATH) or (is_absolute and not names.mentions(path, names.PARTICULAR))


def path_arguments(usage: ToolUsage) -> dict[str, Values]:
    """Return the arguments that hold a path."""
    every = {name: usage.values_of(name) for name in usage.argument_names}
    return {
        name: each for name, each in every.items() if names.ends_in(name, names.PATH) or _is_path(name, each)
    }


def _path_rule(values: Values) -> Line | None:
    """Return a bound on the paths that were seen, if there were many and a folder holds them all."""
    folder = _impersonal_folder(values.folder or "")
    if not folder or not values.has_slash or values.count < MANY:
        return None
    return Line(f"under = {toml(folder)}", "the folder that holds every path seen")


def _impersonal_folder(common: str) -> str:
    """Return the folder up to its first part that might be personal, such as another user's home."""
    if posixpath.splitext(common)[1]:
        common = posixpath.dirname(common)
    if Path(common).is_relative_to(Path.home()):
        common = str("~" / Path(common).relative_to(Path.home()))
    if common.startswith(("/home", "/Users", "..")) or re.match("~[^/]", common):
        return ""
    parts = common.split("/")
    kept = next((n for n, part in enumerate(parts) if not is_fit_to_copy(part, r"~|[\w .-]*")), len(parts))
    return "/".join(parts[:kept]).rstrip("/")
