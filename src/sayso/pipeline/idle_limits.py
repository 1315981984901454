"""Finding limits that could never apply to a guard's tools, such as a rule on a misspelt argument.

Whoever signed such a limit believes that it protects them, so each one is a `ConfigError`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sayso.authority.limits import names_tool
from sayso.authority.policy import Policy
from sayso.authority.rules import Layer
from sayso.errors import ConfigError
from sayso.pipeline.tool import Tool
from sayso.spelling import is_slip


def what_is_checked(layers: Sequence[Layer], tools: Mapping[str, Tool]) -> object:
    """All that `refuse_idle_limits` goes by under one policy. Tools are only ever added."""
    sets = [layer.limits for layer in layers]
    return len(tools), [(each.tools, each.approval, each.units, each.models) for each in sets]


def refuse_idle_limits(layers: Sequence[Layer], tools: Mapping[str, Tool], policy: Policy | None) -> None:
    """Raise `ConfigError` for the first limit that could never bind."""
    for layer in layers:
        _check_argument_names(layer, tools)
        _check_tool_names(layer, tools)
    units_by_tool = {name: set(tool.prices) for name, tool in tools.items()}
    if policy:
        for name, traits in policy.traits.items():
            units_by_tool.setdefault(name, set()).update(traits.cost or ())
    _check_budgets(layers, units_by_tool)


def _check_argument_names(layer: Layer, tools: Mapping[str, Tool]) -> None:
    granted = layer.limits.tools or {}
    for name in granted.keys() & tools.keys():
        tools[name].check_arguments(granted[name], f"{layer.who}'s limit on {name}")
    approval = layer.limits.approval
    for name in approval.keys() & tools.keys():
        tools[name].check_arguments(approval[name].above, f"{layer.who}'s approval rule for {name}")


def _check_tool_names(layer: Layer, tools: Mapping[str, Tool]) -> None:
    """Where a wildcard admits the real tool, a slip in the name of its rule would leave it free."""
    granted = layer.limits.tools or {}
    wildcards = [name for name in granted if name.endswith("*")]
    named = {*granted, *layer.limits.approval}
    unknown = sorted(name for name in named - tools.keys() if not name.endswith("*"))
    if not (wildcards and unknown):
        return
    for real in tools.keys() - named:
        if not any(names_tool(wildcard, real) for wildcard in wildcards):
            continue
        for name in unknown:
            if is_slip(name, real):
                raise ConfigError(
                    f"{layer.who} names the tool {name}, but this guard's is {real}, which only a wildcard"
                    " grants. Correct the name, or name both"
                )


def _overlapping(patterns: Iterable[str], names: Collection[str]) -> list[list[str]]:
    """For each pattern, the names that it covers or that cover it."""
    wildcards = [name for name in names if name.endswith("*")]
    overlapping = []
    for pattern in patterns:
        candidates = names if pattern.endswith("*") else (pattern, *wildcards)
        overlapping.append(
            [
                name
                for name in candidates
                if name in names and (names_tool(pattern, name) or names_tool(name, pattern))
            ]
        )
    return overlapping


def _check_budgets(layers: Sequence[Layer], units_by_tool: Mapping[str, set[str]]) -> None:
    budgeted = {unit for layer in layers for unit in layer.limits.units}
    if not budgeted - {"calls"}:
        return
    root = layers[0].limits
    spent_by_models = set()
    if root.models != ():
        spent_by_models.add("tokens")
    if any(layer.limits.models for layer in layers):  # dollars are for models only where the grant names some
        spent_by_models.add("usd")

    known_by_pattern = _overlapping(root.tools or (), units_by_tool)
    # A tool that this guard has never heard of may charge the unit in another process.
    knows_every_tool = all(known_by_pattern)
    tool_by_unit = {
        unit: name for names in known_by_pattern for name in names for unit in units_by_tool[name]
    }
    for unit in sorted(budgeted - {"calls"}):
        for other in sorted(tool_by_unit.keys() - budgeted):
            if other.lower().rstrip("s") == unit.lower().rstrip("s"):
                raise ConfigError(
                    f"the budget in {unit} could never bind {tool_by_unit[other]}, which charges {other}"
                )
        if unit not in spent_by_models and unit not in tool_by_unit and knows_every_tool:
            raise ConfigError(
                f"the budget in {unit} could never bind: no granted tool charges it."
                f' Give a tool `cost={{"{unit}": ...}}`, name the `models` that it is for, or drop it.'
                " If the cost is in a policy, give the guard that policy: `Guard(policy=...)`"
            )
