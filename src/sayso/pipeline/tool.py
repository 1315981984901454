"""A tool as the pipeline knows it, whichever surface it came through.

Whatever is not declared takes its strictest meaning: a tool is a write whose results are untrusted.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import copy
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

from sayso.authority.amounts import EXACT, ZERO, amount
from sayso.authority.call import Effect, plain, select, show
from sayso.authority.traits import FileAction, Price, Traits, Trusted
from sayso.claims import Claim
from sayso.errors import ConfigError
from sayso.spelling import unknown_key

Claims = Claim | Iterable[Claim]
Proof = Callable[..., Claims | Awaitable[Claims]]
MAX_NAME = 256
EXECUTE_TOOL = "execute_tool"  # the operation of every call but a model's, in OpenTelemetry's gen_ai terms
_MAY_ADD_FIELDS = ("additionalProperties", "anyOf", "oneOf", "allOf")  # in a JSON schema


class Description(TypedDict, total=False):
    """What code can declare about a tool. `Guard.tool` explains each of these."""

    effect: Effect
    cost: Mapping[str, str | int | float | Decimal | Callable[..., Any]]
    proof: Proof
    before: Callable[..., Any]
    owner: Callable[..., Any]
    trusted: bool | Iterable[str]
    content: Iterable[str]
    any_links: Iterable[str]
    usual: Mapping[str, Iterable[str | int]]
    once: bool | Iterable[str]
    redact: bool
    shell: str
    patch: str
    files: Mapping[str, FileAction]
    workdir: str
    words: Iterable[str]


class Parameters(NamedTuple):
    """The arguments that a tool takes. `names` is None if it takes any, or if nobody knows which."""

    names: frozenset[str] | None = None
    defaults: Mapping[str, Any] = {}

    @classmethod
    def of_schema(cls, schema: Mapping[str, Any]) -> "Parameters":
        """Read a JSON schema. Any part of it that has the wrong type counts as absent."""
        fields = schema.get("properties")
        if type(fields) is not dict:
            return cls()
        is_closed = bool(fields) and not any(map(schema.get, _MAY_ADD_FIELDS))
        defaults = {
            name: field["default"]
            for name, field in fields.items()
            if type(field) is dict and "default" in field
        }
        return cls(frozenset(fields) if is_closed else None, plain(defaults))


class Tool:
    """A tool's name, its traits and its parameters. Treat it as read-only: `changed` makes a copy."""

    def __init__(
        self,
        name: str,
        traits: Traits,
        parameters: Parameters | None = None,
        *,
        proof: Proof | None = None,
        before: Callable[..., Any] | None = None,
        owner: Callable[..., Any] | None = None,
        operation: str = EXECUTE_TOOL,
        description: str = "",
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
            raise ConfigError(f"a tool's name has 1 to {MAX_NAME} characters")
        self.name = name
        self.operation = operation
        self.traits = traits
        self.description = description  # what its author tells the model, such as its docstring
        self.effect = traits.effect or "write"
        self.is_write = self.effect != "read"
        self.is_described = traits != Traits()
        self.declared_effect = traits.effect
        self.trusted: Trusted = traits.trusted or False
        self.content = traits.content or frozenset()
        self.once = traits.once or False
        self.redact = traits.redact or False
        self.uses_system = traits.uses_system
        self.safeguards = traits.safeguards(traits.cost or ())
        self.parameters, self.defaults = parameters or Parameters()
        self.check_arguments(traits.arguments_named(), f"tools.{name}")
        if before and not proof:
            raise ConfigError(f"tools.{name}: `before` takes a reading for a proof, so give it a `proof` too")
        self.proof = self._adapted(proof, "the proof", ["context", "before"] if before else ["context"])
        self.before = self._adapted(before, "`before`", ["context"])
        self.owner = self._adapted(owner, "the owner", ["context"])
        self.owner_arguments = frozenset(_named_parameters(owner) if owner else ())
        self.prices: dict[str, Price] = {}
        for unit, price in (traits.cost or {}).items():
            if callable(price):
                price = by_name(price, self.parameters, f"the cost of {name}")
            self.prices[unit] = price

    def _adapted(
        self, function: Callable[..., Any] | None, role: str, extras: list[str]
    ) -> Callable[..., Any] | None:
        """Adapt a function of some of the tool's arguments, and of any of `extras`."""
        if function is None:
            return None
        return by_name(function, self.parameters, f"{role} of {self.name}", extras)

    def changed(self, *, trusted: bool | None = None, redact: bool | None = None) -> "Tool":
        """A copy with other traits for its results."""
        tool = copy(self)
        if trusted is not None:
            tool.trusted = trusted
        if redact is not None:
            tool.redact = redact
        return tool

    def check_arguments(self, paths: Iterable[str], place: str) -> None:
        """Raise `ConfigError` for a rule on an argument that the tool does not take, which is a mistake."""
        if self.parameters is None:
            return
        for path in paths:
            name = path.partition(".")[0]
            if name not in self.parameters and name != "*":
                raise unknown_key(place, name, self.parameters)

    def cost(self, arguments: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Decimal]:
        """What a call costs, by unit. Raises `ValueError` unless every amount can be charged.

        `arguments` is plain data. `given` has the caller's own objects, which a cost function gets.
        """
        cost = {}
        for unit, price in self.prices.items():
            try:
                values = _amounts(price, arguments, given)
            except Exception as error:
                raise ValueError(f"working out its cost in {unit} raised {error!r}") from None
            if values is None:
                raise ValueError(f"its cost in {unit} comes from {price}, which is missing")
            cost[unit] = ZERO
            for value in values:
                cost[unit] = EXACT.add(cost[unit], chargeable(value, unit))
        return cost

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def _amounts(price: Price, arguments: dict[str, Any], given: Mapping[str, Any]) -> list[Any] | None:
    if isinstance(price, str):
        return select(arguments, price.split("."))
    return [price(given) if callable(price) else price]


def chargeable(value: object, unit: str) -> Decimal:
    """A value as an exact amount. Raises `ValueError` unless it is a number from 0 up."""
    exact = amount(value)
    if exact is None:
        raise ValueError(f"{show(value)} {unit} is not a cost, which is a number from 0 up")
    return exact


def _named_parameters(function: Callable[..., Any]) -> list[str]:
    import inspect

    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


def by_name(
    function: Callable[..., Any], offered: Iterable[str] | None, place: str, extras: Sequence[str] = ()
) -> Callable[..., Any]:
    """Adapt a function that takes some of a tool's arguments, by name, to a mapping of all of them.

    It may also name any of `extras`. Raises `ConfigError`, which names `place`, if it needs anything else.
    """
    import inspect

    if not callable(function):
        raise ConfigError(f"{place}: expected a function, not {type(function).__name__}")
    parameters = inspect.signature(function).parameters.values()
    names = _named_parameters(function)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if not takes_all:
        for parameter in parameters:
            is_required = parameter.default is parameter.empty
            if is_required and offered is not None and parameter.name not in (*offered, *extras):
                raise unknown_key(place, parameter.name, offered)
    # An argument of the same name wins, but only if the tool declares it: a model cannot make one up.
    wanted_extras = [name for name in names if name in extras and name not in (offered or ())]

    def call(arguments: Mapping[str, Any], **given_extras: Any) -> Any:
        chosen = {name: value for name, value in arguments.items() if takes_all or name in names}
        return function(**{**chosen, **{name: given_extras.get(name) for name in wanted_extras}})

    return call
