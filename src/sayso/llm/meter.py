"""The most that a request can cost, and what its answer says that it did cost.

The worst case is reserved before the request is sent, so it must never be too low. Where nothing bounds the
answer and there is a budget, a limit is written into the request.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from math import ceil
from operator import add
from typing import Any

from msgspec.structs import astuple, replace

from sayso.authority.amounts import EXACT
from sayso.llm import conversations, hosted
from sayso.llm.budgets import Room
from sayso.llm.endpoints import Api, Endpoint
from sayso.llm.prices import Price, Tariff, Usage
from sayso.llm.replies import Whole
from sayso.llm.settings import ModelSettings

FRAMING = 64  # tokens that a provider adds around a prompt
TOOL_FRAMING = 1024  # tokens that it adds to explain tools
IMAGE = 50_000  # the tokens of the dearest image
MOST_USES = 20  # the uses that are allowed to a provider's tool that is given no limit
# What is assumed of a model whose sizes nobody knows.
UNKNOWN_CONTEXT = 200_000
UNKNOWN_OUTPUT = 8192
LEAST_OUTPUT = 256  # no answer is limited to fewer tokens than this
# Other calls' reservations never push a limit below these.
AMPLE_OUTPUT = 25_000
AMPLE_USES = 3
COSTLY_SHARE = 200  # a prompt is costly if a budget could not pay for this many of it
# How fast a model is taken to work, where a call ends with no report of its usage.
TOKENS_A_SECOND = 1000
USES_A_SECOND = 1

_LONGEST_ANSWER = (
    (r"gpt-5(?:\.\d+)?-chat|gpt-4o(?!-2024-05)|chatgpt-4o", 16_384),
    (r"gpt-5-pro", 272_000),
    (r"gpt-[56]", 128_000),
    (r"o[134]\b", 100_000),
    (r"gpt-4\.1", 32_768),
    (r"gpt-3\.5-turbo(?!-16k)|gpt-4-turbo|gpt-4o", 4096),
    (r"gpt-4(?:-0613)?\Z", 8192),
)
_LIMITS = {"responses": ("max_output_tokens",), "chat": ("max_tokens", "max_completion_tokens")}
_COUNTS = ("n", "best_of", "max_tokens", "max_completion_tokens", "max_output_tokens", "max_tool_calls")
# Servers that are written in Go take `Model` for `model`, and the last one that they read wins.
_CHECKED = frozenset({*_COUNTS, "model", "stream", "stream_options", "service_tier", "tools"})
_IMAGES = (b"image", b"image_url", b"input_image")
_FILES = (b"file", b"input_file", b"document", b"item_reference", b"container_upload", b"video_url")
# A quotation mark inside a JSON string is escaped, so these match only keys and whole values.
_KINDS = re.compile(rb'"type":"(%s|input_audio|ephemeral)"' % b"|".join(_IMAGES + _FILES))
_MEDIA = re.compile(rb'"(?:url|image_url|file_data|data)":"(?:data:[^",]{0,99},)?[\w+/=]{999}[\w+/=]*')
_LONG_CACHE = re.compile(rb'"ttl":"(?!5m"|30m")\d+[mhd]"')
_SEARCHES = (b'"web_search_call"', b'"file_search_call"')
_READ = {"cached_tokens": "cache_read", "cache_write_tokens": "cache_write", "audio_tokens": "input_audio"}
_WROTE = {"audio_tokens": "output_audio", "reasoning_tokens": "output_reasoning"}
# The objects in a report of usage, and the count that each of their members gives.
_DETAILS = {
    "prompt_tokens_details": _READ,
    "input_tokens_details": _READ,
    "completion_tokens_details": _WROTE,
    "output_tokens_details": _WROTE,
    "cache_creation": {"ephemeral_1h_input_tokens": "cache_write_1h"},
    "server_tool_use": {"web_search_requests": "web_search"},
}
_recent: dict[str, int] = {}  # the sizes of stored responses, from which later requests carry on


@lru_cache(maxsize=256)
def _longest_answer(model: str) -> int | None:
    return next((tokens for pattern, tokens in _LONGEST_ANSWER if re.match(pattern, model)), None)


def _count(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 10**12 else 0


def ambiguity(request: Mapping[str, Any]) -> str | None:
    """Return why a server might read a request differently than we do, or None.

    For example, a server may read "50" as fifty, or `Model` as `model`.
    """
    for name, value in request.items():
        if name not in _CHECKED:
            if name.casefold() in _CHECKED:
                return f"{name} has to be spelled {name.casefold()}"
        elif name in _COUNTS and value is not None and not (type(value) is int and value < 10**9):
            return f"{name} is not a whole number below a billion"
    return None


class Meter:
    """One request. `worst` is the most that it can use, once `bound` has counted its answer and its tools."""

    _marks: Sequence[bytes] = ()  # the types of its parts that are not plain text
    _asks_long_cache = False
    _turn: conversations.Turn | None = None
    _uses = 0  # of the provider's tools, at most
    is_frugal = False  # set to keep the limits that are put in at their floors
    exact_rooms: Callable[[], list[Room]]  # a slower look at the budgets, for when they seem nearly spent
    could_shrink = False  # whether one of them is above its floor

    def __init__(
        self,
        endpoint: Endpoint,
        request: dict[str, Any],
        additions: hosted.Additions,
        own: ModelSettings,
        tariff: Tariff | None,
    ) -> None:
        self._additions = additions
        kinds = additions.kinds
        self._endpoint = endpoint
        self._api = endpoint.api
        self._request = request
        self._kinds = kinds
        self._own = own
        self._tariff = tariff
        self.price = price = tariff.expected() if tariff else None
        self._context = own.context or (price and price.context) or UNKNOWN_CONTEXT
        self.unlisted = kinds - hosted.FREE - price.tiers[0].each.keys() if price and kinds else set()
        if price and price.tiers[0].request:  # Perplexity's fee for a request is its fee for searching
            self.unlisted.discard("web_search")

    def bound(
        self, model: str, encoded: bytes, left: Callable[[], list[Room]], totals: Mapping[str, Decimal]
    ) -> dict[str, int]:
        """Find the worst case. Where only a limit keeps it within what is `left`, put one in the request.

        `encoded` is the request as compact JSON. No token is shorter than a byte, so its size is a bound.
        `totals` has the smallest budget in each unit. Returns the limits that were put in.
        """
        request = self._request
        imposed = dict[str, int]()
        self.worst = Usage(input=len(encoded) + FRAMING)
        if self._api == "embeddings":
            return {}
        self._marks = _KINDS.findall(encoded)
        self._asks_long_cache = _LONG_CACHE.search(encoded) is not None
        self._add_unseen(encoded, self._marks)
        has_additions = self._kinds or self._additions.has_history or self._additions.unknown
        if not has_additions and self._is_prompt_costly(totals):
            self._use_earlier_turn()
        if self._kinds:
            imposed |= self._bound_tools(left())
        limit = max(map(_count, map(request.get, _LIMITS.get(self._api, ("max_tokens",)))))
        if not limit:
            known = _longest_answer(model)
            rest = left()
            longest = self._own.max_output or known or UNKNOWN_OUTPUT
            limit = self._affordable(self._add_answer, rest, LEAST_OUTPUT, AMPLE_OUTPUT, longest)
            if rest and limit != known:
                imposed["max_output"] = request[self._limit_name(known is not None)] = limit
        self._add_answer(limit)
        return imposed

    def _is_prompt_costly(self, totals: Mapping[str, Decimal]) -> bool:
        """Whether the prompt takes enough of a budget to be worth the hashing that a closer bound needs."""
        tokens = self.worst.input
        if "tokens" in totals and tokens * COSTLY_SHARE > totals["tokens"]:
            return True
        if self.price and "usd" in totals:
            return self.price.at(tokens).each["input"] * tokens * COSTLY_SHARE > totals["usd"]
        return False

    def _use_earlier_turn(self) -> None:
        """Count the part of the prompt that an earlier request had by that request's reported size."""
        turn = self._turn = conversations.turn_of(self._endpoint, self._request)
        if turn and turn.known_tokens:
            by_bytes = self.worst.input
            self.worst.input = turn.known_tokens + len(turn.added) + FRAMING
            self._add_unseen(turn.added, _KINDS.findall(turn.added))
            self.worst.input = min(self.worst.input, by_bytes)

    def _bound_tools(self, left: list[Room]) -> dict[str, int]:
        """Count the uses of the provider's tools. Under a budget, limit those that have no limit."""
        if self._api == "messages" and self._kinds == {"tool_search"}:  # each pass adds the request at most
            most = (hosted.LOOP + 1) * self.worst.input + _count(self._request.get("max_tokens"))
            self._context = min(self._context, most)
        places, fixed = hosted.use_limits(self._api, self._request, self._additions)
        unset = [(holder, name) for holder, name in places if holder.get(name) != _count(holder.get(name))]
        self._add_uses(fixed + sum(_count(holder.get(name)) for holder, name in places))
        uses = self._affordable(lambda n: self._add_uses(n * len(unset)), left, 1, AMPLE_USES, MOST_USES)
        self._add_uses(uses * len(unset))
        if not (unset and left):
            return {}
        for holder, name in unset:
            holder[name] = uses
        return {"max_tool_uses": uses}

    def _affordable(
        self, count_in: Callable[[int], None], left: list[Room], least: int, ample: int, most: int
    ) -> int:
        """Decide how many output tokens, or uses of a tool, to allow.

        `count_in` adds so many to the worst case. The result is a share of what is free, so that parallel
        calls can start. It never goes below a floor, because a refusal is better than an answer that is cut
        short. The floor is `ample`, unless the budget is nearly spent, and is at least `least`.
        """
        count_in(1)
        one = self.cost()
        count_in(-1)
        none = self.cost()
        ample = min(ample, most)

        def share_and_floor(rooms: list[Room]) -> tuple[int, int]:
            share = most
            floor = ample
            for unit, total, free, reserved, _ in rooms:
                if each := one.get(unit, 0) - none.get(unit, 0):
                    share = min(share, int((free - none[unit]) / each / (16 if reserved else 2)))
                    # Other processes' reservations look spent, so an eighth of the total is taken to be left.
                    floor = min(floor, int((max(free + reserved, total / 8) - none[unit]) / each / 2))
            return share, floor

        share, floor = share_and_floor(left)
        if floor < ample:
            share, floor = share_and_floor(self.exact_rooms())
        floor = min(most, max(least, floor))
        if self.is_frugal or share <= floor:
            return floor
        self.could_shrink = True
        return share

    def _add_unseen(self, encoded: bytes, marks: Sequence[bytes]) -> None:
        """Count what the model will read but the request does not spell out."""
        request = self._request
        worst = self.worst
        context = self._context
        unseen = TOOL_FRAMING if self._kinds or request.get("tools") or request.get("functions") else 0
        if marks:
            images = sum(map(marks.count, _IMAGES))
            files = any(map(marks.count, _FILES))
            unseen += context if files else IMAGE * images
            if images or files:  # which are not billed by their size
                worst.input -= sum(match.end() - match.start() for match in _MEDIA.finditer(encoded))
        if earlier := self._additions.continues:
            unseen += _recent.get(earlier, context)
        if self._additions.may_fill_context:
            unseen = context
        worst.input = max(worst.input, min(worst.input + unseen, context))

    def _add_uses(self, uses: int) -> None:
        self._uses += uses
        self.worst.input += uses * self._context
        self.worst.web_search += uses * ("web_search" in self._kinds)
        self.worst.file_search += uses * ("file_search" in self._kinds)

    def _add_answer(self, tokens: int) -> None:
        self.worst.output += tokens * self._answers()

    def _answers(self) -> int:
        """How many answers the model writes for this request."""
        request = self._request
        answers = max(1, _count(request.get("n")), _count(request.get("best_of")))
        prompts = request.get("prompt") if self._api == "completions" else None
        if isinstance(prompts, list) and prompts and type(prompts[0]) is not int:
            answers *= len(prompts)
        return answers

    def _limit_name(self, is_openai: bool) -> str:
        if self._api == "responses":
            return "max_output_tokens"
        # OpenAI's reasoning models reject the older name, and other servers ignore the newer one.
        is_openai |= self._endpoint.origin.endswith((".openai.com", ".azure.com"))
        return "max_completion_tokens" if is_openai and self._api == "chat" else "max_tokens"

    def cost(self) -> dict[str, Decimal]:
        """The cost of the worst case, which is what a call reserves."""
        return self._dearest_cost(self.worst, has_tool_fee=True)

    def reported_cost(self, usage: Usage, served: Mapping[str, str]) -> dict[str, Decimal]:
        """The cost of a whole answer's usage, at the tier of service that it was `served`."""
        price = self._tariff.served(served) if self._tariff and served else self.price
        return self._cost(usage, price, has_tool_fee=True)

    def possible_cost(self, seconds: float, seen: int, reported: Usage | None) -> dict[str, Decimal]:
        """The most that a call can have cost if it ended after `seconds` with no final report of usage.

        `seen` bounds the output tokens that arrived. The model may also have reasoned unseen, so the time
        counts too. `reported` is any usage that came on the way. The result is never above the reservation.
        """
        worst = self.worst
        output = max(
            seen, ceil(seconds * TOKENS_A_SECOND) * self._answers(), reported.output if reported else 0
        )
        output = min(output, worst.output)
        uses = min(self._uses, int(seconds * USES_A_SECOND) + bool(seen))
        if reported and reported.input and not uses:
            cost = self._cost(replace(reported, output=output), self.price, has_tool_fee=False)
        else:
            possible = Usage(input=worst.input - (self._uses - uses) * self._context, output=output)
            possible.web_search = min(uses, worst.web_search)
            possible.file_search = min(uses, worst.file_search)
            cost = self._dearest_cost(possible, has_tool_fee=uses > 0)
        return {unit: min(cost[unit], most) for unit, most in self.cost().items()}

    def _cost(self, usage: Usage, price: Price | None, *, has_tool_fee: bool) -> dict[str, Decimal]:
        cost = {"tokens": Decimal(usage.input + usage.output)}
        if price:
            cost["usd"] = price.at(usage.input).cost(usage)
            if has_tool_fee and self.unlisted and self._own.tool_fee:
                cost["usd"] = EXACT.add(cost["usd"], self._own.tool_fee)
        return cost

    def _dearest_cost(self, usage: Usage, *, has_tool_fee: bool) -> dict[str, Decimal]:
        """The cost if all the input and all the output are of the dearest kind that the request allows."""
        if self.price:
            self._assume_dearest(usage, self.price.at(usage.input).each)
        return self._cost(usage, self.price, has_tool_fee=has_tool_fee)

    def _assume_dearest(self, worst: Usage, more: Mapping[str, Decimal]) -> None:
        parts = ["output_audio" if "audio" in self._request else "output_reasoning"]
        if b"ephemeral" in self._marks or self._api != "messages":
            parts.append("cache_write")
        if self._asks_long_cache:
            parts.append("cache_write_1h")
        if b"input_audio" in self._marks:
            parts.append("input_audio")
        for part in parts:
            if more.get(part, 0) > 0:
                setattr(worst, part, worst.output if part.startswith("output") else worst.input)

    def read(self, reply: Whole, *, is_whole: bool) -> Usage | None:
        """The usage that an answer reports, or None unless it gives both totals. Zero is a figure too."""
        if (usage := _usage(self._api, reply.report)) is None:
            return None
        if self._asks_long_cache and not isinstance(reply.report.get("cache_creation"), dict):
            usage.cache_write_1h = usage.cache_write  # the report does not tell the lifetimes apart
        if not is_whole:
            return usage
        if self._turn:
            # The next turn may bring this answer's reasoning back by its id alone.
            conversations.remember(self._turn, usage.input + usage.output_reasoning)
        if self._api == "responses":
            usage.web_search, usage.file_search = map(reply.output.count, _SEARCHES)
            if len(_recent) >= 4096:
                _recent.clear()
            _recent[reply.id] = usage.input + usage.output
        elif self._api == "chat":  # this API does not report its searches, so assume the most
            usage.web_search = self.worst.web_search
        return usage


def _usage(api: Api, report: Mapping[str, Any]) -> Usage | None:
    """Read a provider's report of usage. Returns None unless both totals are whole numbers."""
    read, wrote = ("prompt", "completion") if "prompt_tokens" in report else ("input", "output")
    written = 0 if api == "embeddings" else report.get(f"{wrote}_tokens")
    totals = (report.get(f"{read}_tokens"), written)
    usage = Usage(*map(_count, totals))
    if totals != (usage.input, usage.output):
        return None
    for holder in report.keys() & _DETAILS.keys():
        if isinstance(report[holder], dict):
            for name, part in _DETAILS[holder].items():
                setattr(usage, part, _count(report[holder].get(name)))
    if api != "messages":
        # Some compatible servers count reasoning in the total alone.
        usage.output = max(usage.output, _count(report.get("total_tokens")) - usage.input)
        return usage
    # Here `input_tokens` leaves out the cache, and both totals leave out the compaction of a conversation.
    usage.cache_read = _count(report.get("cache_read_input_tokens"))
    usage.cache_write = _count(report.get("cache_creation_input_tokens"))
    usage.input += usage.cache_read + usage.cache_write
    steps = report.get("iterations")
    if not isinstance(steps, list):
        return usage
    for step in steps:
        if isinstance(step, dict) and step.get("type") == "compaction" and (more := _usage(api, step)):
            usage = Usage(*map(add, astuple(usage), astuple(more)))
    return usage
