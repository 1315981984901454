"""What a tool is like. Its owner says so, in the decorator or the policy; no delegate can change it."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct, structs

from sayso.authority.amounts import configured_amount
from sayso.authority.call import Effect
from sayso.authority.limits import check_unit
from sayso.authority.usual_values import UsualValues, build_usual_values
from sayso.errors import ConfigError

# A fixed amount, the path of the argument that holds the amount, or a function of the arguments.
Price = Decimal | str | Callable[..., Any]
# All of a result, these fields of it, or each plain field that no untrusted prose mentions.
Trusted = bool | frozenset[str] | Literal["fields"]
FileAction = Literal["read", "read_tree", "write", "edit", "delete"]


class _SystemTraits(Struct):
    shell: str | None
    patch: str | None
    files: dict[str, FileAction] | None
    workdir: str | None


class Traits(Struct, frozen=True):
    """None means that nobody has said."""

    effect: Effect | None = None
    cost: dict[str, Price] | None = None
    trusted: Trusted | None = None
    content: frozenset[str] | None = None
    once: bool | frozenset[str] | None = None
    redact: bool | None = None
    shell: str | None = None  # the argument that holds a shell command
    patch: str | None = None  # the argument that holds a patch in Codex's format
    files: dict[str, FileAction] | None = None  # what it does to the path in each of these arguments
    workdir: str | None = None  # the argument that holds the folder in which relative paths start
    words: frozenset[str] | None = None  # how a reply may say that it was done, such as "refunded"
    any_links: frozenset[str] | None = None  # the `content` arguments that may hold a stranger's link
    usual: dict[str, UsualValues] | None = None  # the values of each argument that need no source

    @property
    def uses_system(self) -> bool:
        """Whether its calls are read as effects on files and hosts, which a grant's `shell` limits judge."""
        return bool(self.shell or self.patch or self.files)

    def merge(self, other: "Traits", who: str) -> "Traits":
        """What both descriptions say. Raises `ConfigError`, naming `who`, if they disagree."""
        merged = {}
        for name in self.__struct_fields__:
            ours = getattr(self, name)
            theirs = getattr(other, name)
            if ours is not None and theirs is not None and ours != theirs:
                raise ConfigError(f"{who} disagree about `{name}`")
            merged[name] = theirs if ours is None else ours
        return Traits(**merged)

    def safeguards(self, units: Iterable[str]) -> tuple[str, ...]:
        """The traits without which a tool would be less safe unnoticed. A cost counts if it is in `units`."""
        has = {
            "once": self.once,
            "redact": self.redact,
            "cost": (self.cost or {}).keys() & units,
            "shell": self.uses_system,
        }
        return tuple(name for name, given in has.items() if given)

    def arguments_named(self) -> set[str]:
        """The arguments that these traits refer to, which the tool must therefore take."""
        paths = [price for price in (self.cost or {}).values() if isinstance(price, str)]
        paths += [*(self.content or ()), *(self.once if isinstance(self.once, frozenset) else ())]
        paths += self.any_links or ()
        paths += self.usual or ()
        paths += [name for name in (self.shell, self.patch, *(self.files or ())) if name]
        return {path.partition(".")[0] for path in paths}


def _names(value: Any, place: str, *, or_flag: bool) -> Any:
    if value is None or (or_flag and isinstance(value, bool)):
        return value
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"{place}: expected a list of names{', or true' if or_flag else ''}, not {value!r}")
    return frozenset(names)


def _price(value: Any, place: str) -> Price:
    if callable(value) or (isinstance(value, str) and value and value[0] not in "0123456789.-+"):
        return value  # type: ignore[no-any-return]
    return configured_amount(value, place)


def build_traits(given: Mapping[str, Any], place: str) -> Traits:
    """Validate traits as a decorator or a policy gives them. Raises `ConfigError`, naming `place`."""
    effect = given.get("effect")
    cost = given.get("cost")
    redact = given.get("redact")
    if effect not in (None, *get_args(Effect)):
        known = ", ".join(f'"{name}"' for name in get_args(Effect))
        raise ConfigError(f"{place}.effect: expected one of {known}, not {effect!r}")
    if not isinstance(redact, bool | None):
        raise ConfigError(f"{place}.redact: expected true or false, not {redact!r}")
    if cost is not None:
        if not isinstance(cost, Mapping) or "calls" in cost:
            raise ConfigError(f'{place}.cost: expected units other than calls, such as {{ usd = "amount" }}')
        cost = {check_unit(unit): _price(price, f"{place}.cost.{unit}") for unit, price in cost.items()}
    content = _names(given.get("content"), f"{place}.content", or_flag=False)
    if any("." in name for name in content or ()):
        raise ConfigError(f"{place}.content: name whole arguments, not fields of them")
    any_links = _names(given.get("any_links"), f"{place}.any_links", or_flag=False)
    trusted = given.get("trusted")
    if trusted != "fields":
        trusted = _names(trusted, f"{place}.trusted", or_flag=True)
    once = _names(given.get("once"), f"{place}.once", or_flag=True)
    if once == frozenset():
        raise ConfigError(f"{place}.once: name the arguments that identify one effect, or say true for all")
    words = _names(given.get("words"), f"{place}.words", or_flag=False)
    try:
        system = msgspec.convert(
            {key: given.get(key) for key in _SystemTraits.__struct_fields__}, _SystemTraits
        )
    except msgspec.ValidationError as error:
        raise ConfigError(f"{place}: {error}") from None
    return Traits(
        effect,
        cost,
        trusted,
        content,
        once,
        redact,
        words=words,
        any_links=any_links,
        usual=build_usual_values(given.get("usual"), f"{place}.usual"),
        **structs.asdict(system),
    )
