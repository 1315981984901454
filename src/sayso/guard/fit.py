"""A limit that could never apply to a guard's tools is a mistake, not a limit. Each is a `ConfigError`."""

from collections.abc import Mapping, Sequence

from sayso.authority.limits import is_slip, names_tool
from sayso.authority.policy import Policy
from sayso.authority.rules import Layer
from sayso.errors import ConfigError
from sayso.guard.tool import Tool


def check_fit(layers: Sequence[Layer], tools: Mapping[str, Tool], policy: Policy | None) -> None:
    for layer in layers:
        _check_rules(layer, tools)
    charges = {name: set(tool.prices) for name, tool in tools.items()}
    for name, traits in policy.traits.items() if policy else ():
        charges.setdefault(name, set()).update(traits.cost or ())
    _check_budgets(layers, charges)


def _check_rules(layer: Layer, tools: Mapping[str, Tool]) -> None:
    granted, approval = layer.limits.tools or {}, layer.limits.approval
    for name in granted.keys() & tools.keys():
        tools[name].check_arguments(granted[name], f"{layer.who}'s limit on {name}")
    for name in approval.keys() & tools.keys():
        tools[name].check_arguments(approval[name].above, f"{layer.who}'s approval rule for {name}")
    # Where a wildcard admits the real tool, a slip in the name of its rule would leave it free.
    named, wildcards = {*granted, *approval}, [name for name in granted if name[-1] == "*"]
    unknown = sorted(name for name in named - tools.keys() if name[-1] != "*") if wildcards else []
    for real in tools.keys() - named if unknown else ():
        for name in unknown if any(names_tool(wildcard, real) for wildcard in wildcards) else ():
            if is_slip(name, real):
                raise ConfigError(
                    f"{layer.who} names the tool {name}, but this guard's is {real}, which only a wildcard"
                    " grants. Correct the name, or name both"
                )


def _check_budgets(layers: Sequence[Layer], charges: Mapping[str, set[str]]) -> None:
    root = layers[0].limits
    budgeted = {unit for layer in layers for unit in layer.limits.budget}
    # Dollars are taken to be meant for models only where the grant names some.
    metered = {
        "calls",
        *(["tokens"] if root.models != () else []),
        *(["usd"] if any(layer.limits.models for layer in layers) else []),
    }
    if not (units := sorted(budgeted - {"calls"})):
        return
    matched = [[n for n in charges if names_tool(p, n) or names_tool(n, p)] for p in root.tools or ()]
    charged = {each: name for names in matched for name in names for each in charges[name]}
    for unit in units:
        for other in sorted(charged.keys() - budgeted):
            if other.lower().rstrip("s") == unit.lower().rstrip("s"):
                raise ConfigError(
                    f"the budget in {unit} could never bind {charged[other]}, which charges {other}"
                )
        # A tool that this guard has never heard of may charge the unit in another process.
        if unit not in metered and unit not in charged and all(matched):
            raise ConfigError(
                f"the budget in {unit} could never bind: no granted tool charges it."
                f' Give a tool `cost={{"{unit}": ...}}`, name the `models` that it is for, or drop it'
            )
