"""What tokens cost. The rates come from the policy or from genai-prices, and are looked up once a minute.

An unknown price is None, and is never taken for free. Amounts are exact decimals.
"""

import sys
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from sayso.authority.amounts import EXACT, ZERO
from sayso.concurrency.blocking import must_wait
from sayso.errors import needs_extra
from sayso.llm.settings import RATES, ModelSettings

Variant = tuple[tuple[str, str], ...]  # such as (("service_tier", "priority"),)
VARIANTS = ("service_tier", "speed")  # the members of a request, and of its answer, that change the price
# The addresses and models that have served a request at priority although it named no tier.
_priority_by_default: set[tuple[str, str]] = set()


class Usage(Struct, gc=False):
    """`input` and `output` are totals, and the other counts of tokens are parts of them."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour or longer
    input_audio: int = 0
    output_audio: int = 0
    output_reasoning: int = 0
    web_search: int = 0  # uses of the tools that have a listed price
    file_search: int = 0


# Each count, with the count that it is a part of. Where a model has no rate for a part, the whole's applies.
_PARTS = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "input_audio": "input",
    "output_audio": "output",
    "output_reasoning": "output",
}
# What Anthropic's one-hour and OpenAI's twelve-hour cache writes cost, as a multiple of the input rate.
_LONG_CACHE_WRITE = 2
_FEES = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}


class Rates(NamedTuple):
    """Dollars for a request, and for one of each count, once it has more than `above` input tokens.

    A part has only what it costs more than its whole, and is left out where that is nothing.
    """

    above: int
    request: Decimal
    each: dict[str, Decimal]

    def cost(self, usage: Usage) -> Decimal:
        """Return the dollars that a usage costs at these rates."""
        total = self.request
        for name, rate in self.each.items():
            if count := getattr(usage, name):
                total = EXACT.fma(rate, count, total)
        return max(ZERO, total)


class Price(NamedTuple):
    """A model's rates, in tiers by the size of the prompt, and the size of its context if that is known."""

    tiers: list[Rates]
    context: int | None

    def at(self, input_tokens: int) -> Rates:
        """Return the rates for a prompt of this size."""
        return self.tiers[bisect_left(self.tiers, (input_tokens,)) - 1]


def _rates(above: int, listed: Mapping[str, Decimal | None]) -> Rates:
    full = {name: listed.get(f"{name}_mtok") or ZERO for name in ("input", "output")}
    each = {name: EXACT.scaleb(rate, -6) for name, rate in full.items()}
    for part, whole in _PARTS.items():
        rate = listed.get(f"{part}_mtok")
        if rate is None and part == "cache_write_1h":
            rate = max(full[whole], EXACT.multiply(full["input"], _LONG_CACHE_WRITE))
        full[part] = full[whole] if rate is None else rate
        if full[part] != full[whole]:
            each[part] = EXACT.scaleb(EXACT.subtract(full[part], full[whole]), -6)
    each |= {tool: EXACT.scaleb(fee, -3) for tool, name in _FEES.items() if (fee := listed.get(name))}
    return Rates(above, EXACT.scaleb(listed.get("requests_kcount") or ZERO, -3), each)


@lru_cache(maxsize=256)
def _own(own: ModelSettings) -> Price:
    return Price([_rates(-1, {f"{name}_mtok": getattr(own, name) for name in RATES})], None)


@lru_cache(maxsize=256)
def _listed(model: str, origin: str, variant: Variant, minute: int) -> Price | None:
    if "genai_prices.data" not in sys.modules:
        must_wait()
    with needs_extra("llm"):
        from genai_prices.data_snapshot import get_snapshot
        from genai_prices.types import TieredPrices

    snapshot = get_snapshot()
    provider = None
    with suppress(LookupError):  # behind a proxy, the model's name has to say whose it is
        provider = snapshot.find_provider(None, None, origin + "/")
    maker = "openai" if model.startswith("text-embedding-") else None
    try:
        _, info = snapshot.find_provider_model(model, provider, maker, None)
    except LookupError:
        return None
    context = dict(variant)
    tiers_listed = {each.when.get("service_tier") for each in info.price_variants or ()}
    if context.get("service_tier") == "priority" and "priority" not in tiers_listed:
        context["service_tier"] = "fast"  # its newer name
    listed = vars(info.get_prices(datetime.fromtimestamp(minute * 60, UTC), context))
    if listed.get("input_mtok") is None:  # not priced by the token, or not priced at all
        return None

    def at(rate: Any, above: int) -> Any:
        if not isinstance(rate, TieredPrices):
            return rate
        return next((tier.price for tier in reversed(rate.tiers) if above >= tier.start), rate.base)

    starts = {tier.start for rate in listed.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    tiers = [_rates(n, {key: at(rate, n) for key, rate in listed.items()}) for n in (-1, *sorted(starts))]
    return Price(tiers, info.context_window)


class Tariff:
    """The prices of one request. The tier of service that it gets may not be the one that it asked for."""

    def __init__(
        self, model: str, origin: str, request: Mapping[str, Any], own: ModelSettings, now: float
    ) -> None:
        self._model = model
        self._origin = origin
        self._own = own
        self._now = now
        self._asked = {name: str(request[name])[:32] for name in VARIANTS if request.get(name)}

    def expected(self) -> Price | None:
        """The price to reserve at."""
        tier = self._asked.get("service_tier")
        if tier == "auto" or (tier is None and (self._origin, self._model) in _priority_by_default):
            tier = "priority"
        return self._at({"service_tier": tier} if tier else {})

    def served(self, reported: Mapping[str, str]) -> Price | None:
        """The price of the tier and speed that the answer reports, or else of those that were asked for."""
        is_priority = reported.get("service_tier") in ("priority", "fast")
        if is_priority and "service_tier" not in self._asked and len(_priority_by_default) < 1024:
            _priority_by_default.add((self._origin, self._model))
        return self._at(reported)

    def _at(self, overrides: Mapping[str, str]) -> Price | None:
        variant = tuple({**self._asked, **overrides}.items())
        return price_of(self._model, self._origin, variant, self._own, self._now)


def price_of(model: str, origin: str, variant: Variant, own: ModelSettings, now: float) -> Price | None:
    """Return a model's price from the policy, or else from the list. Returns None if neither has one."""
    return _own(own) if own.input is not None else _listed(model, origin, variant, int(now // 60))
