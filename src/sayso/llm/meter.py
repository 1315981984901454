"""The most that a request can cost, and what its answer says that it did cost."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from decimal import Decimal
from functools import lru_cache
from operator import add
from typing import Any

from msgspec.structs import astuple

from sayso.authority.amounts import EXACT
from sayso.llm import hosted
from sayso.llm.budgets import Room
from sayso.llm.endpoints import Api, Endpoint
from sayso.llm.prices import Price, Usage
from sayso.llm.replies import Whole
from sayso.llm.settings import ModelSettings

FRAMING, TOOL_FRAMING = 64, 1024  # tokens that a provider adds around a prompt, and to explain tools
IMAGE, MOST_USES = 50_000, 20  # the tokens of the dearest image; the uses of tools that are given no limit
UNKNOWN_CONTEXT, UNKNOWN_OUTPUT, LEAST_OUTPUT = 200_000, 8192, 256
AMPLE_OUTPUT, AMPLE_USES = 25_000, 3  # other calls' reservations never push a limit below these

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
    """What a server might read otherwise than we do, as it may read "50" as fifty."""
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
    is_frugal = False  # set to keep the limits that are put in at their floors
    could_shrink = False  # whether one of them is above its floor

    def __init__(
        self,
        endpoint: Endpoint,
        request: dict[str, Any],
        kinds: Set[str],
        own: ModelSettings,
        price: Price | None,
    ) -> None:
        """`kinds` are those of the tools that the provider runs."""
        self._endpoint, self._api, self._request, self._kinds = endpoint, endpoint.api, request, kinds
        self._own, self._price = own, price
        self._context = own.context or (price and price.context) or UNKNOWN_CONTEXT
        self.unlisted = kinds - hosted.FREE - price.tiers[0].each.keys() if price and kinds else set()

    def bound(self, model: str, encoded: bytes, left: Callable[[], list[Room]]) -> dict[str, int]:
        """Find the worst case. Where only a limit keeps it within what is `left`, put one in the request.

        `encoded` is the request as compact JSON. No token is shorter than a byte, so its size is a bound.
        Returns the limits that were put in.
        """
        request, imposed = self._request, dict[str, int]()
        self.worst = Usage(input=len(encoded) + FRAMING)
        if self._api == "embeddings":
            return {}
        self._add_unseen(encoded)
        if self._kinds:
            imposed |= self._bound_tools(left())
        limit = max(map(_count, map(request.get, _LIMITS.get(self._api, ("max_tokens",)))))
        if not limit:
            known, rest = _longest_answer(model), left()
            longest = self._own.max_output or known or UNKNOWN_OUTPUT
            limit = self._affordable(self._add_answer, rest, LEAST_OUTPUT, AMPLE_OUTPUT, longest)
            if rest and limit != known:
                imposed["max_output"] = request[self._limit_name(known is not None)] = limit
        self._add_answer(limit)
        return imposed

    def _bound_tools(self, left: list[Room]) -> dict[str, int]:
        if self._api == "messages" and self._kinds == {"tool_search"}:  # each pass adds the request at most
            most = (hosted.LOOP + 1) * self.worst.input + _count(self._request.get("max_tokens"))
            self._context = min(self._context, most)
        places, fixed = hosted.limits_on_uses(self._api, self._request)
        unset = [(holder, name) for holder, name in places if holder.get(name) != _count(holder.get(name))]
        self._add_uses(fixed + sum(_count(holder.get(name)) for holder, name in places))
        uses = self._affordable(lambda n: self._add_uses(n * len(unset)), left, 1, AMPLE_USES, MOST_USES)
        self._add_uses(uses * len(unset))
        for holder, name in unset if left else ():
            holder[name] = uses
        return {"max_tool_uses": uses} if unset and left else {}

    def _affordable(
        self, count_in: Callable[[int], None], left: list[Room], least: int, ample: int, most: int
    ) -> int:
        """How many of a thing to allow: a share of what is free, so that parallel calls can start.

        Below the floor, a refusal is better than an answer that is cut short.
        """
        count_in(1)
        one = self.cost()
        count_in(-1)
        none = self.cost()
        share, floor = most, min(ample, most)
        for unit, total, free, reserved in left:
            if each := one.get(unit, 0) - none.get(unit, 0):
                share = min(share, int((free - none[unit]) / each / (16 if reserved else 2)))
                # Other processes' reservations look spent, so an eighth of the total is taken to be left.
                floor = min(floor, int((max(free + reserved, total / 8) - none[unit]) / each / 2))
        floor = min(most, max(least, floor))
        if self.is_frugal or share <= floor:
            return floor
        self.could_shrink = True
        return share

    def _add_unseen(self, encoded: bytes) -> None:
        """Count what the model will read but the request does not spell out."""
        request, worst, context = self._request, self.worst, self._context
        unseen = TOOL_FRAMING if self._kinds or request.get("tools") or request.get("functions") else 0
        self._marks = marks = _KINDS.findall(encoded)
        if marks:
            images, files = sum(map(marks.count, _IMAGES)), any(map(marks.count, _FILES))
            unseen += context if files else IMAGE * images
            if images or files:  # which are not billed by their size
                worst.input -= sum(match.end() - match.start() for match in _MEDIA.finditer(encoded))
        if earlier := request.get("previous_response_id"):
            unseen += _recent.get(str(earlier), context)
        if self._api == "responses" and (request.get("conversation") or request.get("prompt")):
            unseen = context
        worst.input = max(worst.input, min(worst.input + unseen, context))

    def _add_uses(self, uses: int) -> None:
        self.worst.input += uses * self._context
        self.worst.web_search += uses * ("web_search" in self._kinds)
        self.worst.file_search += uses * ("file_search" in self._kinds)

    def _add_answer(self, tokens: int) -> None:
        request = self._request
        answers = max(1, _count(request.get("n")), _count(request.get("best_of")))
        prompts = request.get("prompt") if self._api == "completions" else None
        if isinstance(prompts, list) and prompts and type(prompts[0]) is not int:
            answers *= len(prompts)
        self.worst.output += tokens * answers

    def _limit_name(self, is_openai: bool) -> str:
        if self._api == "responses":
            return "max_output_tokens"
        # OpenAI's reasoning models reject the older name, and other servers ignore the newer one.
        is_openai |= self._endpoint.origin.endswith((".openai.com", ".azure.com"))
        return "max_completion_tokens" if is_openai and self._api == "chat" else "max_tokens"

    def cost(self, usage: Usage | None = None) -> dict[str, Decimal]:
        """Of the worst case, by default. There, all of a count is billed at any higher rate of its parts."""
        counts = usage or self.worst
        cost = {"tokens": Decimal(counts.input + counts.output)}
        if self._price:
            rates = self._price.at(counts.input)
            if usage is None:
                self._assume_dearest(rates.each)
            cost["usd"] = rates.cost(counts)
            if self.unlisted and self._own.tool_fee:
                cost["usd"] = EXACT.add(cost["usd"], self._own.tool_fee)
        return cost

    def _assume_dearest(self, more: Mapping[str, Decimal]) -> None:
        worst, parts = self.worst, ["output_audio" if "audio" in self._request else "output_reasoning"]
        if b"ephemeral" in self._marks or self._api != "messages":
            parts += ("cache_write", "cache_write_1h")
        if b"input_audio" in self._marks:
            parts.append("input_audio")
        for part in parts:
            if more.get(part, 0) > 0:
                setattr(worst, part, worst.output if part.startswith("output") else worst.input)

    def read(self, reply: Whole, *, is_whole: bool) -> Usage | None:
        """What an answer used, or None unless it gives both totals. Zero is a figure like any other."""
        if (usage := _usage(self._api, reply.report)) is None:
            return None
        if not is_whole:  # the model may have carried on after the client left
            if self._kinds:
                return None
            usage.output = max(usage.output, self.worst.output)
        elif self._api == "responses":
            usage.web_search, usage.file_search = map(reply.output.count, _SEARCHES)
            if len(_recent) >= 4096:
                _recent.clear()
            _recent[reply.id] = usage.input + usage.output
        elif self._api == "chat":  # which does not say
            usage.web_search = self.worst.web_search
        return usage


def _usage(api: Api, report: Mapping[str, Any]) -> Usage | None:
    read, wrote = ("prompt", "completion") if "prompt_tokens" in report else ("input", "output")
    totals = report.get(f"{read}_tokens"), 0 if api == "embeddings" else report.get(f"{wrote}_tokens")
    usage = Usage(*map(_count, totals))
    if totals != (usage.input, usage.output):
        return None
    for holder in report.keys() & _DETAILS.keys():
        for name, part in _DETAILS[holder].items() if isinstance(report[holder], dict) else ():
            setattr(usage, part, _count(report[holder].get(name)))
    if api != "messages":
        # Some compatible servers count reasoning in the total alone.
        usage.output = max(usage.output, _count(report.get("total_tokens")) - usage.input)
        return usage
    # Here `input_tokens` leaves out the cache, and both totals leave out the compaction of a conversation.
    usage.cache_read = _count(report.get("cache_read_input_tokens"))
    usage.cache_write = _count(report.get("cache_creation_input_tokens"))
    usage.input += usage.cache_read + usage.cache_write
    for step in steps if isinstance(steps := report.get("iterations"), list) else ():
        if isinstance(step, dict) and step.get("type") == "compaction" and (more := _usage(api, step)):
            usage = Usage(*map(add, astuple(usage), astuple(more)))
    return usage
