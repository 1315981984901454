"""A tool as the pipeline knows it, whichever surface it came through."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from sayso.authority.amounts import EXACT, ZERO, amount
from sayso.authority.call import select, show
from sayso.authority.limits import unknown_key
from sayso.authority.traits import Price, Traits
from sayso.claims import Claim
from sayso.errors import ConfigError
from sayso.guard.scribe import encode

Claims = Claim | Iterable[Claim]
Proof = Callable[..., Claims | Awaitable[Claims]]
MAX_NAME = 256


def by_name(function: Callable[..., Any], offered: Iterable[str] | None, place: str) -> Callable[[Any], Any]:
    """Adapt a function that takes some of a tool's arguments, by name, to a mapping of all of them."""
    import inspect

    if not callable(function):
        raise ConfigError(f"{place}: expected a function, not {type(function).__name__}")
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return lambda arguments: function(**arguments)
    for parameter in parameters if offered is not None else ():
        if parameter.name not in (offered or ()) and parameter.default is parameter.empty:
            raise unknown_key(place, parameter.name, offered or ())
    names = [parameter.name for parameter in parameters]
    return lambda arguments: function(**{name: arguments[name] for name in names if name in arguments})


class Tool:
    """`parameters` is None where the tool takes arguments of any name, or nobody knows which."""

    operation = "execute_tool"  # as OpenTelemetry's gen_ai conventions name it

    def __init__(
        self,
        name: str,
        traits: Traits,
        *,
        proof: Proof | None = None,
        parameters: Iterable[str] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
            raise ConfigError(f"a tool's name has 1 to {MAX_NAME} characters")
        self.name, self.quoted = name, encode(name)
        self.effect = traits.effect or "write"
        self.declared_effect = traits.effect
        self.trusted = traits.trusted or False
        self.content = traits.content or frozenset()
        self.once = traits.once or False
        self.redact = traits.redact or False
        self.safeguards = traits.safeguards(traits.cost or ())
        self.parameters = None if parameters is None else frozenset(parameters)
        self.defaults = dict(defaults or {})
        self.check_arguments(traits.arguments_named(), f"tools.{name}")
        self.proof = None if proof is None else by_name(proof, self.parameters, f"the proof of {name}")
        self.prices: dict[str, Price] = {
            unit: by_name(price, self.parameters, f"the cost of {name}") if callable(price) else price
            for unit, price in (traits.cost or {}).items()
        }

    def check_arguments(self, paths: Iterable[str], place: str) -> None:
        """A rule on an argument that the tool does not take is a mistake, not a rule."""
        for path in paths if self.parameters is not None else ():
            if (name := path.partition(".")[0]) not in (self.parameters or ()) and name != "*":
                raise unknown_key(place, name, self.parameters or ())

    def cost(self, arguments: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Decimal]:
        """Raises `ValueError` unless every amount can be charged. `given` has the arguments as passed."""
        cost = {}
        for unit, price in self.prices.items():
            try:
                found = (
                    select(arguments, price.split("."))
                    if isinstance(price, str)
                    else [price(given) if callable(price) else price]
                )
            except Exception as error:
                raise ValueError(f"working out its cost in {unit} raised {error!r}") from None
            if found is None:
                raise ValueError(f"its cost in {unit} comes from {price}, which is missing")
            cost[unit] = ZERO
            for value in found:
                cost[unit] = EXACT.add(cost[unit], chargeable(value, unit))
        return cost

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def chargeable(value: object, unit: str) -> Decimal:
    exact = amount(value)
    if exact is None:
        raise ValueError(f"{show(value)} {unit} is not a cost, which is a number from 0 up")
    return exact
