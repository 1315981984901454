"""The limits that one link carries. Left out means "as the parent"; empty means "nothing"."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, TypedDict, get_args

import msgspec
from msgspec import Meta, Struct, structs

from sayso.authority import times
from sayso.authority.amounts import configured_amount
from sayso.authority.approval_rules import Approval
from sayso.authority.budgets import SCOPES, Allowance, Recurring, read_budget
from sayso.authority.call import identity_of, plain
from sayso.authority.constraints import Constraint, Patterns, flatten, is_mapping
from sayso.authority.hosts import host_entry
from sayso.authority.keys import PublicKey
from sayso.authority.paths import absolute_folder
from sayso.authority.shell_limits import ShellLimits
from sayso.errors import ConfigError
from sayso.spelling import unknown_key

Posture = Literal["open", "cautious", "restricted", "locked"]
POSTURES: tuple[Posture, ...] = get_args(Posture)
MODEL = "model:"  # a call to a model is a call of the tool `model:NAME`, which `models` limits
Instant = Annotated[float, Meta(ge=0, le=9e9)]


def names_tool(pattern: str, tool: str) -> bool:
    """Whether a name, or a prefix that ends in *, covers the tool."""
    return tool.startswith(pattern[:-1]) if pattern[-1:] == "*" else tool == pattern


class Limits(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Limits as they are signed. `build_limits` makes them from what people write."""

    not_before: Instant | None = None
    expires: Instant | None = None
    windows: tuple[times.Window, ...] | None = None
    tools: dict[str, dict[str, Constraint]] | None = None
    budget: dict[str, Decimal | Recurring] = {}
    per_user: dict[str, Decimal | Recurring] = {}
    per_trace: dict[str, Decimal | Recurring] = {}
    rate: str | None = None
    depth: Annotated[int, Meta(ge=0)] | None = None
    hosts: tuple[str, ...] | None = None
    models: tuple[str, ...] | None = None
    pinned: bool = False  # model calls must go out with their sampling pinned
    posture: Posture | None = None
    approval: dict[str, Approval] = {}
    approvers: tuple[str, ...] = ()
    shell: ShellLimits | None = None
    # Traits that the signer's policy gave these tools, and without which they would be less safe.
    traits: dict[str, tuple[Literal["once", "redact", "cost", "shell"], ...]] = {}

    def __post_init__(self) -> None:
        for pattern in (*(self.tools or ()), *(self.models or ()), *self.approval):
            if not pattern or "*" in pattern[:-1]:
                raise ValueError(f"{pattern!r} is not a name, or a prefix that ends in *")
        for allowance in self.allowances():
            configured_amount(allowance.total, allowance.rule)
            check_unit(allowance.unit)
        if self.rate is not None:
            times.parse_rate(self.rate)
        if self.hosts:
            structs.force_setattr(self, "hosts", tuple(map(host_entry, self.hosts)))
        for approver in self.approvers:
            PublicKey.parse(approver)

    def allowances(self) -> Iterator[Allowance]:
        """Every budget: the shared ones, then those for each user, then those for each conversation."""
        for scope in SCOPES:
            for unit, given in getattr(self, scope).items():
                yield Allowance.of(scope, unit, given)

    @property
    def units(self) -> set[str]:
        """The units in which there is a budget of any kind."""
        return {*self.budget, *self.per_user, *self.per_trace}

    def lasting(self, ttl: object, start: float) -> "Limits":
        """These limits, expiring after `ttl`. It counts from `not_before`, if that is later than `start`."""
        return structs.replace(self, expires=max(start, self.not_before or start) + times.seconds(ttl, "ttl"))


def check_unit(unit: str) -> str:
    """Return the name of a unit, or raise `ConfigError` if it cannot be one."""
    if not (isinstance(unit, str) and 0 < len(unit) <= 64 and unit.isascii() and unit.isprintable()):
        raise ConfigError(f"{unit!r} is not a unit's name: use 1 to 64 ASCII characters")
    return unit


class Request(TypedDict, total=False):
    """Limits as people write them, in `Grant.issue`, `delegate`, `narrow` and policy files."""

    ttl: str | float | timedelta | None
    not_before: str | float | datetime | None
    windows: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None
    tools: Iterable[str] | Mapping[str, Mapping[str, Any] | None] | None
    budget: Mapping[str, int | float | str | Decimal] | None
    per_user: Mapping[str, int | float | str | Decimal] | None
    per_trace: Mapping[str, int | float | str | Decimal] | None
    rate: str | None
    depth: int | None
    hosts: Iterable[str] | None
    models: Iterable[str] | None
    pinned: bool | None
    posture: Posture | None
    approval: Iterable[str] | Mapping[str, bool | Mapping[str, Any]] | None
    approvers: Iterable[PublicKey | str] | None
    shell: Mapping[str, Any] | None


def _listing(value: Any, place: str) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigError(f"{place}: expected a list, not {value!r}")
    return list(value)


def _by_tool(value: Any, place: str, default: Any) -> Mapping[str, Any]:
    listed = None if is_mapping(value) else _listing(value, place)
    for name in listed or value:
        if not isinstance(name, str):
            raise ConfigError(f"{place}: name each tool with a string")
    return value if listed is None else dict.fromkeys(listed, default)


def _convert(data: Any, shape: Any, place: str) -> Any:
    try:
        return msgspec.convert(data, shape)
    except ValueError as error:
        cause, _, where = str(error).partition(" - at `$")
        raise ConfigError(f"{(place + where.rstrip('`')).strip('.')}: {cause}".removeprefix(": ")) from None


def _constraints(rules: Any, place: str, base: str, patterns: Patterns) -> dict[str, Constraint]:
    try:
        flat = flatten({} if rules is None else rules, place, base, patterns)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    constraints = {}
    for path, operators in flat.items():
        for key in operators.keys() & _LISTING:
            operators[key] = _as_json(operators[key], place)
        constraints[path] = _convert(operators, Constraint, f"{place}.{path}")
    return constraints


def _as_json(value: Any, place: str) -> Any:
    """The value as a verifier will read it back, so that a limit means the same on both sides."""
    try:
        stored = msgspec.json.decode(_VALUES.encode(value))
        if stored != value:
            stored = msgspec.json.decode(_VALUES.encode(value := plain(value)))
        if stored != value and identity_of(stored) != identity_of(value):
            raise ValueError("it would not read back the same")
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{place}: a constraint takes JSON values: {error}") from None
    return stored


_LISTING = frozenset({"equals", "one_of", "none_of"})
_VALUES = msgspec.json.Encoder(enc_hook=os.fspath, decimal_format="number")


def _approval(rule: Any, place: str) -> Approval:
    if isinstance(rule, Mapping) and "by" in rule:
        rule = {**rule, "by": [str(PublicKey.parse(key)) for key in _listing(rule["by"], f"{place}.by")]}
    approval: Approval = _convert({} if rule is True else rule, Approval, place)
    return approval


def _with_full_paths(shell: Mapping[str, Any], base: str) -> dict[str, Any]:
    resolved = dict(shell)
    if "project" in shell:
        resolved["project"] = absolute_folder(shell["project"], base)
    for key in shell.keys() & {"write", "read"}:
        resolved[key] = [absolute_folder(folder, base) for folder in _listing(shell[key], f"shell.{key}")]
    return resolved


def build_limits(request: Mapping[str, Any], now: float, base: str = "") -> Limits:
    """Validate a `Request`. Relative folders are taken from `base`."""
    data = {key: value for key, value in request.items() if value is not None}
    for key in request.keys() - Request.__annotations__.keys():
        raise unknown_key("", key, Request.__annotations__)
    if "not_before" in data:
        data["not_before"] = times.instant(data["not_before"], "not_before")
    ttl = data.pop("ttl", None)
    if "tools" in data:
        tools = _by_tool(data["tools"], "tools", None).items()
        patterns = Patterns()
        data["tools"] = {name: _constraints(rules, f"tools.{name}", base, patterns) for name, rules in tools}
    for scope in SCOPES:
        if scope in data and is_mapping(data[scope]):
            data[scope] = {unit: read_budget(given, f"{scope}.{unit}") for unit, given in data[scope].items()}
    if is_mapping(data.get("shell")):
        data["shell"] = _with_full_paths(data["shell"], base)
    if "windows" in data and is_mapping(data["windows"]):
        data["windows"] = [data["windows"]]
    if "approval" in data:
        rules = _by_tool(data["approval"], "approval", True).items()
        data["approval"] = {t: _approval(rule, f"approval.{t}") for t, rule in rules if rule is not False}
    if "approvers" in data:
        data["approvers"] = [str(PublicKey.parse(key)) for key in _listing(data["approvers"], "approvers")]
    limits: Limits = _convert(data, Limits, "")
    for pattern in limits.approval if (granted := limits.tools) is not None else ():
        if pattern not in (granted or ()) and not any(
            names_tool(pattern, tool) or names_tool(tool, pattern) for tool in granted or ()
        ):
            raise ConfigError(f"approval: {pattern!r} is none of the tools, so this rule could never apply")
    return limits if ttl is None else limits.lasting(ttl, now)
