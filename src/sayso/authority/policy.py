"""Policy files: the limits of a grant, and what each tool is like, in TOML."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from sayso.authority.budgets import SCOPES
from sayso.authority.limits import Limits, Request, build_limits, names_tool
from sayso.authority.traits import Traits, build_traits
from sayso.errors import ConfigError
from sayso.spelling import unknown_key

MAX_BYTES = 4_000_000
# tomllib's memory grows with the square of a dotted key's parts.
_DEEP_KEY = rb"""(?m)^[ \t\[]*+(?:(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){70}"""
_TOOL_KEYS = ("args", "approval", *Traits.__struct_fields__)
# Tables that set up the guard and its surfaces. Their owners validate them; no grant carries them.
SECTIONS = ("screen", "redaction", "llm", "mcp", "gateway", "artifacts", "access", "notify", "witness")


class Policy:
    """A validated policy. Every mistake is reported when it is read, with its place."""

    def __init__(self, data: Mapping[str, Any], path: Path | None = None) -> None:
        self._data = data
        self.path = path
        self.name = str(path or "the policy")
        self.sections = {name: data.get(name, {}) for name in SECTIONS}
        self.traits: dict[str, Traits] = {}
        self._last_relied_on: tuple[frozenset[str] | None, dict[str, tuple[Any, ...]]] = (None, {})
        self._request = {key: value for key, value in data.items() if key not in (*SECTIONS, "version")}
        try:
            if not data:
                raise ConfigError("it is empty, so it would limit nothing")
            if data.get("version", 1) != 1:
                raise ConfigError(f"version: this sayso reads version 1, not {data['version']!r}")
            for key in self._request.keys() - Request.__annotations__.keys():
                raise unknown_key("", key, (*Request.__annotations__, *SECTIONS))
            if isinstance(data.get("tools"), Mapping):
                self._split_tools(data["tools"])
            self.ceiling = self._build({**self._request, "ttl": None}, 0)
            self._build(self._request, 0)
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error}") from None

    @classmethod
    def load(cls, source: "PolicySource") -> "Policy":
        """Read a policy from a file or a mapping. Raises `ConfigError` for any mistake in it."""
        if isinstance(source, Policy):
            return source
        if isinstance(source, Mapping):
            return cls(source)
        path = Path(source).expanduser()
        try:
            with open(path, "rb") as file:
                return cls.parse(file.read(MAX_BYTES + 1), path)
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None

    @classmethod
    def parse(cls, data: bytes, path: Path | None = None) -> "Policy":
        """Read a policy from TOML. Relative folders in it start from the folder of `path`."""
        from sayso.authority.toml import read_toml  # here, since most programs start without a policy file

        try:
            if len(data) > MAX_BYTES:
                raise ValueError(f"a policy has at most {MAX_BYTES} bytes")
            if re.search(_DEEP_KEY, data.removeprefix(b"\xef\xbb\xbf")):
                raise ValueError("a key nests more than 70 deep")
            return cls(read_toml(data), path)
        except UnicodeDecodeError:
            raise ConfigError(f"{path or 'the policy'}: not UTF-8 text; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path or 'the policy'}: {error}") from None

    def limits(self, now: float, request: Mapping[str, Any] | None = None) -> Limits:
        """The limits to sign. `request` may add keys, but replacing one would silently drop a rule."""
        extra = {key: value for key, value in (request or {}).items() if value is not None}
        for key in sorted(extra.keys() & self._request.keys() - {"ttl"}):
            raise ConfigError(
                f"`{key}` is given twice, here and in {self.name}; delegate to narrow it further"
            )
        if extra.keys() <= {"ttl"} and (ttl := extra.get("ttl", self.ttl)) is not None:
            limits = self.ceiling.lasting(ttl, now)
        else:
            limits = self._build({**self._request, **extra}, now)
        if "tools" in extra:  # relative folders in the caller's own tools are the caller's, not the file's
            limits = structs.replace(limits, tools=build_limits(extra, now).tools)
        relied_on = self._relied_on(frozenset(limits.units))
        return structs.replace(limits, traits=relied_on) if relied_on else limits

    def _relied_on(self, units: frozenset[str]) -> dict[str, tuple[Any, ...]]:
        """The safeguards of each tool that a grant with budgets in these units relies on."""
        known_units, safeguards = self._last_relied_on
        if units != known_units:
            safeguards = {
                name: kept for name, each in self.traits.items() if (kept := each.safeguards(units))
            }
            self._last_relied_on = (units, safeguards)
        return safeguards

    def without(self, *keys: str) -> "Policy":
        """A copy that lacks these top-level keys."""
        kept = {key: value for key, value in self._data.items() if key not in keys}
        return Policy({"version": 1, **kept}, self.path)

    def without_budgets_in(self, units: Collection[str]) -> "Policy":
        """A copy that has no budget of any kind in these units."""
        data = dict(self._data)
        for scope in SCOPES:
            if data.get(scope):
                data[scope] = {unit: given for unit, given in data[scope].items() if unit not in units}
        return Policy(data, self.path)

    @property
    def ttl(self) -> Any:
        """How long a grant under this policy lasts, as it was written, or None."""
        return self._request.get("ttl")

    def traits_of(self, tool: str) -> Traits:
        """What every table that names the tool says about it."""
        traits = Traits()
        for pattern, given in self.traits.items():
            if names_tool(pattern, tool):
                traits = traits.merge(given, f"{self.name}: two tables that name {tool}")
        return traits

    def _build(self, request: Mapping[str, Any], now: float) -> Limits:
        return build_limits(request, now, str(self.path.absolute().parent) if self.path else "")

    def _split_tools(self, tables: Mapping[str, Any]) -> None:
        constraints = {}
        approval = {}
        for name, table in tables.items():
            if not isinstance(table, Mapping):
                raise ConfigError(f"tools.{name}: expected a table, not {table!r}")
            for key in table.keys() - _TOOL_KEYS:
                raise unknown_key(f"tools.{name}", key, _TOOL_KEYS)
            constraints[name] = table.get("args")
            if "approval" in table:
                approval[name] = table["approval"]
            self.traits[name] = build_traits(table, f"tools.{name}")
        self._request["tools"] = constraints
        if approval:
            if "approval" in self._request:
                raise ConfigError("approval: give it at the top or under each tool, not both")
            self._request["approval"] = approval


PolicySource = Policy | Mapping[str, Any] | str | os.PathLike[str]
