"""What one argument may be.

A value of a type that a constraint does not expect fails it, so that no tool can read it another way.
"""

import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import UNSET, Struct, structs

from sayso.authority import hosts, paths
from sayso.authority.addresses import addresses_in, domain_pattern, in_domains
from sayso.authority.amounts import number
from sayso.authority.call import MAX_DEPTH, Call, identity_of, loosely, show
from sayso.authority.formats import Format, format_of

Test = Callable[[Any, Call], bool]
MAX_PATTERN_TEXT = 100_000  # characters, for all patterns together
MAX_PATTERN_SIZE = 5_000_000  # RE2 instructions, for all patterns together
_BROKEN_SIZE = 500_000  # about where RE2 gives up on one pattern


def _pattern(text: str) -> Any:
    import re2  # linear time, whoever wrote the pattern; it keeps the last 128 that it compiled

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(text.encode(), options)
    except re2.error as error:
        raise ValueError(f"{text!r} is not an RE2 pattern: {os.fsdecode(error.args[0])}") from None


class Patterns:
    """The different patterns of one grant or policy. A short one can be costly, so both sizes are limited."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._text = self._size = 0

    def add(self, pattern: str) -> None:
        """Raises `ValueError` past the limits."""
        if pattern in self._seen:
            return
        self._seen.add(pattern)
        self._text += len(pattern)
        if self._text > MAX_PATTERN_TEXT:
            raise ValueError(f"the `matches` patterns have more than {MAX_PATTERN_TEXT} characters in all")
        try:
            self._size += _pattern(pattern).programsize
        except ValueError:
            self._size += _BROKEN_SIZE
        if self._size > MAX_PATTERN_SIZE:
            raise ValueError(f"the `matches` patterns compile to more than {MAX_PATTERN_SIZE} instructions")


def _listed(values: tuple[Any, ...]) -> Test:
    words = {value for value in values if type(value) is str}
    others = {identity_of(value) for value in values if type(value) is not str}
    mailboxes = {word.lower() for word in words if addresses_in(word) == [word.lower()]}

    def test(value: Any, call: Call) -> bool:
        if type(value) is not str:
            return identity_of(value) in others
        if value in words:
            return True
        addresses = addresses_in(value) if mailboxes else []
        return bool(addresses) and mailboxes.issuperset(addresses)

    return test


def _unlisted(values: tuple[Any, ...]) -> Test:
    # A tool may read "0" as 0, or ["root"] as "root", so a value must be of a kind that the list has.
    def kind(value: Any) -> type:
        return Decimal if number(value) is not None else type(value)

    listed = _listed(tuple(map(loosely, values)))
    kinds = {type(None), *map(kind, values)}
    mailboxes = {address for value in values if type(value) is str for address in addresses_in(value)}

    def test(value: Any, call: Call) -> bool:
        if values and kind(value) not in kinds:
            return False
        if mailboxes and type(value) is str:
            words = re.split(r"""[\s<>,;:()"]+""", loosely(value))
            if not mailboxes.isdisjoint(words):  # such as after a display name, or in a list
                return False
        return not listed(loosely(value), call)

    return test


def _within(low: Decimal | None, high: Decimal | None) -> Test:
    def test(value: Any, call: Call) -> bool:
        exact = value if type(value) is int else number(value)
        return exact is not None and (low is None or exact >= low) and (high is None or exact <= high)

    return test


def _under(folders: tuple[str, ...]) -> Test:
    prefixes = tuple(map(paths.folder_prefix, folders))

    def test(value: Any, call: Call) -> bool:
        places = call.destinations(value) if type(value) is str else ()
        for place in places:
            if not f"{place}/".startswith(prefixes):
                return False
        return bool(places)

    return test


def _matching(pattern: str) -> Test:
    try:
        match = _pattern(pattern).fullmatch
    except ValueError:  # only in a link made by hand
        return lambda value, call: False
    return lambda value, call: type(value) is str and match(value.encode(errors="surrogatepass")) is not None


def _on_hosts(patterns: tuple[str, ...]) -> Test:
    return lambda value, call: type(value) is str and hosts.url_allowed(patterns, value)


def _in_domains(patterns: tuple[str, ...]) -> Test:
    def test(value: Any, call: Call) -> bool:
        texts = value if type(value) is list else [value]
        return all(type(text) is str and in_domains(patterns, text) for text in texts)

    return test


def _in_format(name: Format) -> Test:
    return lambda value, call: format_of(value) == name


def _is_user(value: Any, call: Call) -> bool:
    return type(value) in (str, int) and str(value) == call.user


def _any_of(values: tuple[Any, ...]) -> str:
    return ", ".join(map(show, values[:10])) + (f" and {len(values) - 10} more" if len(values) > 10 else "")


class Constraint(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Every part that is given must hold."""

    equals: Any = UNSET
    one_of: tuple[Any, ...] | None = None
    none_of: tuple[Any, ...] | None = None
    min: Decimal | None = None
    max: Decimal | None = None
    matches: str | None = None
    under: tuple[str, ...] | None = None
    hosts: tuple[str, ...] | None = None
    equals_user: bool = False
    domains: tuple[str, ...] | None = None
    format: Format | None = None
    optional: bool = False  # whether an argument that is absent or null passes

    def __post_init__(self) -> None:
        for bound in (self.min, self.max):
            if bound is not None and not bound.is_finite():
                raise ValueError("min and max must be finite numbers")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}")
        for folder in self.under or ():
            if folder[:1] != "/" or "\0" in folder:
                raise ValueError(f"{folder!r} is not an absolute path")
        if self.hosts:
            structs.force_setattr(self, "hosts", tuple(map(hosts.host_entry, self.hosts)))
        if self.domains:
            structs.force_setattr(self, "domains", tuple(map(domain_pattern, self.domains)))

    def tests(self) -> list[Test]:
        """One test for each part that is given."""
        tests = [] if self.equals is UNSET else [_listed((self.equals,))]
        if self.min is not None or self.max is not None:
            tests.append(_within(self.min, self.max))
        if self.equals_user:
            tests.append(_is_user)
        for operator, make in _MAKERS:
            if (given := getattr(self, operator)) is not None:
                tests.append(make(given))
        return tests

    def bounds(self, below_zero: bool = False) -> bool:
        """Whether every value that passes is one that the signer foresaw."""
        in_range = self.max is not None and (self.min is not None or not below_zero)
        listed = self.equals is not UNSET or self.one_of is not None or self.equals_user or in_range
        confined = self.under is not None or self.domains is not None or self.format is not None
        return listed or confined or (self.hosts is not None and "*" not in self.hosts)

    def __str__(self) -> str:
        """What it allows, in words."""
        words = [] if self.equals is UNSET else [f"only {show(self.equals)}"]
        if self.equals_user:
            words.append("only the run's user")
        for given, phrase in (
            (self.one_of, lambda values: f"only {_any_of(values)}" if values else "no value"),
            (self.none_of, lambda values: f"values of the same type other than {_any_of(values)}"),
            (self.min, "at least {}".format),
            (self.max, "at most {}".format),
            (self.matches, "only text that matches {}".format),
            (self.under, lambda folders: f"only paths under {' or '.join(folders) or 'no folder'}"),
            (self.hosts, lambda names: f"only URLs on {', '.join(names) or 'no host'}"),
            (self.domains, lambda names: f"only addresses at {', '.join(names) or 'no domain'}"),
            (self.format, "only a {} in ISO 8601".format),
        ):
            if given is not None:
                words.append(phrase(given))
        return " and ".join(words) + (", if it is given" if self.optional else "")


_MAKERS: tuple[tuple[str, Callable[[Any], Test]], ...] = (
    ("one_of", _listed),
    ("none_of", _unlisted),
    ("matches", _matching),
    ("under", _under),
    ("hosts", _on_hosts),
    ("domains", _in_domains),
    ("format", _in_format),
)
_OPERATORS = frozenset(Constraint.__struct_fields__)
NAME_LISTS = ("under", "hosts", "domains")  # where people may give one text in place of a list


def is_mapping(value: object) -> bool:
    """`isinstance(value, Mapping)`, which alone would take a fifth of a delegation's time."""
    return type(value) is dict or (type(value) not in (str, int, list) and isinstance(value, Mapping))


def flatten(rules: Any, place: str, base: str, patterns: Patterns) -> dict[str, dict[str, Any]]:
    """Constraints as people write them, nested or dotted, as a mapping of dotted path to operators.

    Relative folders are taken from `base`. Raises `ValueError`, naming the place.
    """
    flat: dict[str, dict[str, Any]] = {}
    tables = [("", rules)]
    for path, table in tables:
        if not is_mapping(table) or (path and not table):
            known = ", ".join(Constraint.__struct_fields__)
            here = f"{place}.{path}".rstrip(".")
            raise ValueError(f"{here}: expected a table of constraints ({known}), not {table!r}")
        for key, value in table.items():
            if not (path and key in _OPERATORS and (key == "equals" or not is_mapping(value))):
                tables.append((f"{path}.{key}" if path else str(key), value))
                if path.count(".") > MAX_DEPTH:
                    raise ValueError(f"{place}: constraints nest more than {MAX_DEPTH} deep")
                continue
            if value is None and key != "equals":
                raise ValueError(f"{place}.{path}.{key}: None would not limit anything")
            if key in NAME_LISTS and isinstance(value, str | os.PathLike):
                value = [value]
            if key == "under" and isinstance(value, list | tuple):
                value = [_absolute(folder, base) for folder in value]
            if key == "matches" and isinstance(value, str):
                # Not when a link is read: compiling is costly, and its signature is still unchecked then.
                try:
                    patterns.add(value)
                    _pattern(value)
                except ValueError as error:
                    raise ValueError(f"{place}.{path}: {error}") from None
            if key in flat.setdefault(path, {}):
                raise ValueError(f"{place}.{path}: {key} is given twice")
            flat[path][key] = value
    return flat


def _absolute(folder: Any, base: str) -> Any:
    if not folder or not isinstance(folder, str | os.PathLike):
        return folder  # left for validation to refuse
    text = os.fspath(folder)
    return text if text[0] == "/" else os.path.abspath(os.path.join(base, os.path.expanduser(text)))
