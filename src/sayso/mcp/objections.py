"""Refusing arguments that we would read one way and the server might read in another.

The server is another process, with its own working folder and its own idea of letter case. A limit must not
pass a value that means something else there.
"""

import os
from collections.abc import Iterable
from typing import Any

from sayso.authority.call import Call, mapped, select, show
from sayso.authority.limits import Limits, names_tool
from sayso.authority.paths import MAX_PATH
from sayso.mcp.messages import folded
from sayso.pipeline import Protected, Tool


class Objections:
    """The checks for one tool, under the limits of one grant."""

    def __init__(self, tool: Tool, layers: Iterable[Limits]) -> None:
        ruled_paths = [price for price in tool.prices.values() if isinstance(price, str)]
        self._confined: set[str] = set()  # the arguments that must be under some folder
        for limits in layers:
            for pattern, constraints in (limits.tools or {}).items():
                if names_tool(pattern, tool.name):
                    ruled_paths += constraints
                    self._confined |= {path for path, rule in constraints.items() if rule.under is not None}
            for pattern, approval in limits.approval.items():
                if names_tool(pattern, tool.name):
                    ruled_paths += approval.above
        self._names = {step for path in ruled_paths for step in path.split(".")}
        self._folded = {folded(name): name for name in self._names}

    def to(self, call: Call, folders: Iterable[str], protected: Protected) -> tuple[str, str] | None:
        """Return the code and the reason of an objection to a call, or None.

        `folders` are those from which the server may resolve a relative path.
        """
        keys = _keys(call.arguments) if self._names else []
        for key in keys:
            if key not in self._names and folded(key) in self._folded:
                return "malformed", f"{show(key)} could be read as {self._folded[folded(key)]}"
        for path in self._confined:
            for value in select(call.arguments, path.split(".")) or ():
                if type(value) is str and not value.startswith("/"):
                    return "argument", f"give {path} as an absolute path, not {show(value)}"
        for name, value in call.steering():
            if type(value) is str and value[:1] not in "/" and len(value) <= MAX_PATH and "\n" not in value:
                places = [os.path.join(folder, value) for folder in folders]
                if protected.reached_by(Call(call.tool, {name: places})):
                    return "protected", f"{name} could reach the guard's own home, keys or policy"
        return None


def _keys(arguments: Any) -> list[str]:
    """Return the keys at every depth of plain data."""
    keys: list[str] = []
    mapped(arguments, lambda scalar: None, rekey=keys.append)
    return keys
