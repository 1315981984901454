"""The tables of a policy that set up a guard or a surface, and are no part of a grant."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from sayso.authority.policy import Policy
from sayso.errors import ConfigError

T = TypeVar("T")


class ScreenSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[screen]` table."""

    enabled: bool = True
    withhold: bool = True  # False only flags and records


class RedactionSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[redaction]` table."""

    types: list[str] | None = None
    patterns: dict[str, str] | None = None
    allow: list[str] = []


def section(policy: Policy | None, name: str, shape: type[T]) -> T:
    """Read one of a policy's tables. With no policy, every setting has its default."""
    if policy is None:
        return shape()
    table: Any = policy.sections[name]
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{policy.name}: [{name}]: {error}") from None
