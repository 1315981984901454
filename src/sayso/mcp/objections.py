"""Arguments that we would read one way and the server, another process, might read in another."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from sayso.authority.call import Call, select, show
from sayso.authority.limits import Limits, names_tool
from sayso.authority.paths import MAX_PATH
from sayso.mcp.messages import folded
from sayso.pipeline import Protected, Tool


class Objections:
    """For one tool under one chain's limits."""

    def __init__(self, tool: Tool, layers: Iterable[Limits]) -> None:
        ruled = [price for price in tool.prices.values() if isinstance(price, str)]
        self._confined: set[str] = set()
        for limits in layers:
            for pattern, constraints in (limits.tools or {}).items():
                if names_tool(pattern, tool.name):
                    ruled += constraints
                    self._confined |= {path for path, rule in constraints.items() if rule.under is not None}
            ruled += [
                path for p, rule in limits.approval.items() if names_tool(p, tool.name) for path in rule.above
            ]
        self._names = {step for path in ruled for step in path.split(".")}
        self._folded = {folded(name): name for name in self._names}

    def to(self, call: Call, folders: Iterable[str], protected: Protected) -> tuple[str, str] | None:
        """A refusal's code and cause. `folders` are those from which the server may resolve a path."""
        for key in _keys(call.arguments) if self._names else ():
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


def _keys(value: Any) -> Iterator[str]:
    if type(value) is dict:
        yield from value
    for member in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from _keys(member)
