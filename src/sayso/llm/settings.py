"""The policy's `[llm]` table. It is read once for each guard, and an unknown key is an error."""

from decimal import Decimal
from typing import TYPE_CHECKING, Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta, Struct, structs

from sayso.authority.amounts import configured_amount
from sayso.authority.limits import names_tool
from sayso.authority.sections import section
from sayso.llm.endpoints import named_endpoint

if TYPE_CHECKING:
    from sayso.guard.guard import Guard

Count = Annotated[int, Meta(ge=1, le=10**9)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
RATES = ("input", "output", "cache_read", "cache_write")


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Prices are in dollars for a million tokens."""

    model: Name | None = None  # the model behind this name, where a deployment or an alias hides it
    input: Decimal | None = None
    output: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    tool_fee: Decimal | None = None  # dollars for a request whose provider runs tools with no listed price
    context: Count | None = None
    max_output: Count | None = None

    def __post_init__(self) -> None:
        given = {name for name in (*RATES, "tool_fee") if getattr(self, name) is not None}
        for name in given:
            configured_amount(getattr(self, name), name)
        if given - {"tool_fee"} and not given >= {"input", "output"}:
            raise ValueError("a price needs both `input` and `output`")


class LlmSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[llm]` table."""

    redact: bool = False
    endpoints: tuple[str, ...] = ()
    harmless_fields: frozenset[str] = frozenset()  # request fields and item types that sayso does not know
    models: dict[str, ModelSettings] = {}

    def __post_init__(self) -> None:
        structs.force_setattr(self, "endpoints", tuple(map(named_endpoint, self.endpoints)))

    def of(self, name: str) -> ModelSettings:
        """Return the settings for a name in a request. A deployment inherits those of its model."""
        own = self._entry(name)
        if own.model is None:
            return own
        given = {key: value for key, value in structs.asdict(own).items() if value is not None}
        return structs.replace(self._entry(own.model), **given)

    def model_behind(self, name: str) -> str:
        """Return the model that answers to a name in a request. Prices and pinning go by it."""
        return self._entry(name).model or name

    def _entry(self, model: str) -> ModelSettings:
        """Look up the name itself, or else the longest prefix that ends in `*`."""
        if not self.models or model in self.models:
            return self.models.get(model, _UNSET)
        patterns = [pattern for pattern in self.models if names_tool(pattern, model)]
        return self.models.get(max(patterns, key=len, default=""), _UNSET)


_UNSET = ModelSettings()
_BY_GUARD: WeakKeyDictionary["Guard", LlmSettings] = WeakKeyDictionary()


def settings_of(guard: "Guard") -> LlmSettings:
    """Return the `[llm]` table of a guard's policy."""
    if (settings := _BY_GUARD.get(guard)) is None:
        settings = _BY_GUARD[guard] = section(guard.policy, "llm", LlmSettings)
    return settings
