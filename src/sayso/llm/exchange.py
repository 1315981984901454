"""One model call through the pipeline, whatever carries it: bytes in, bytes out.

body = exchange.admit()              # raises `Denied`, and then nothing may be sent
exchange.respond(status, content_type)
exchange.feed(chunk) ...             # each returns what the client may have now
exchange.end()                       # and this, the rest
exchange.settle()                    # always, however far things got
"""

from collections.abc import Set
from functools import lru_cache, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from sayso.authority.amounts import ONE, ZERO
from sayso.authority.limits import MODEL
from sayso.authority.rules import Refusal, Rules
from sayso.authority.traits import Traits
from sayso.errors import ConfigError, Denied
from sayso.guard import pipeline
from sayso.guard.attempt import Attempt
from sayso.guard.run import Run
from sayso.guard.running import Running
from sayso.guard.tool import Tool
from sayso.guard.waiting import must_wait, patiently
from sayso.llm import budgets, hosted, meter
from sayso.llm.anchor import Anchor
from sayso.llm.endpoints import METERED, Endpoint
from sayso.llm.masking import Mask
from sayso.llm.pinning import pin, pinned_copy
from sayso.llm.prices import Usage, price_of
from sayso.llm.replies import Events, ToolCall, Whole
from sayso.llm.settings import ModelSettings, settings_of

if TYPE_CHECKING:
    from sayso.guard.guard import Guard

MAX_REQUEST = 128 << 20
LARGE = 200_000  # bytes of a request past which work on it leaves the event loop
_OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings", "gemini": "generate_content"}
_VARIANTS = ("service_tier", "speed")  # the members of a request that change its price
_NOTHING = {"tokens": ZERO, "usd": ZERO}
_MAY_HAVE_RUN = (502, 504, 524)  # a proxy gave up, and the model behind it may have carried on
# With no digit, a digest cannot look like a card or a phone number, so the redactor passes it at once.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_decode, _encode = msgspec.json.Decoder(dict[str, Any]).decode, msgspec.json.Encoder().encode


class _Terms(NamedTuple):
    """What a run's rules ask of each call of one model at one address."""

    tool: Tool
    pinned: bool = False
    units: Set[str] = frozenset()  # of the budgets that a model call spends
    lists_models: bool = False
    host_refusal: Refusal | None = None


@lru_cache(maxsize=1024)
def _terms(rules: Rules | None, model: str, api: str, origin: str) -> _Terms:
    tool = Tool(MODEL + model, Traits(effect="read", content=frozenset({"request"})))
    tool.operation = _OPERATIONS.get(api, "chat")
    if rules is None:
        return _Terms(tool)
    limits = [layer.limits for layer in rules.layers]
    units = {unit for each in limits for unit in each.budget if unit in _NOTHING}
    lists_models = any(each.models is not None and "*" not in each.models for each in limits)
    return _Terms(tool, rules.pinned, units, lists_models, rules.url_refusal(origin, f"{model} at {origin}"))


class Exchange:
    """`body` is None where it cannot be read. There must be a run, or an anchor, or both."""

    # A surface may set these before `admit()`.
    checks_host = True  # False where an operator chose the address, not the agent
    holds_calls = False  # keep back tool calls, and all that follows them, until `end()`
    rewritable = True  # False for a transport on which the request can only be let through or stopped
    replayed = False  # the answer will come from a recording, at no cost
    barred: tuple[str, str] | None = None  # the code and reason of a refusal that no mode waives

    status = 0
    usage: Usage | None = None  # once it is settled, if the provider reported it
    running: Running | None = None
    _meter: meter.Meter | None = None
    _mask: Mask | None = None
    _reply: Whole | None = None
    _obstacle: tuple[str, str] | None = None  # the code and reason of a rule that the request cannot meet
    _hosted: Set[str] = frozenset()  # the kinds of tool that the provider is to run
    _hides_usage = _ended = _is_frugal = False

    def __init__(
        self,
        guard: "Guard",
        run: Run | None,
        endpoint: Endpoint,
        body: bytes | None,
        anchor: Anchor | None = None,
    ) -> None:
        self.guard, self.run, self.endpoint, self.anchor = guard, run, endpoint, anchor
        self.given, self._is_empty = body or b"", body in (b"", b"{}")
        self._answer = sha256()

    def admit(self) -> bytes:
        """Reserve the worst case, and return the body to send."""
        try:
            return self._admitted(pipeline.admit(self._attempt()))
        except Denied as refusal:
            self._reconsider(refusal)
        return self.admit()

    async def admit_async(self) -> bytes:
        try:
            return self._admitted(await pipeline.admit_async(await patiently(self._attempt)))
        except Denied as refusal:
            await patiently(partial(self._reconsider, refusal))
        return await self.admit_async()

    def _reconsider(self, refusal: Denied) -> None:
        """Raise a refusal, unless smaller limits may fit: other calls can reserve while this one is sized."""
        if refusal.code != "budget" or not self._meter:
            raise refusal
        cost = {"calls": ONE, **self._meter.cost()}
        rooms = budgets.rooms(self.run, *cost)
        lacking = {room.unit for room in rooms if cost[room.unit] > room.free + room.reserved}
        if self._meter.could_shrink and "calls" not in lacking:
            self._is_frugal = True
        elif lacking:
            raise refusal
        else:
            advice = "More is only reserved by calls in flight: try again, or ask for fewer output tokens"
            raise Denied(f"{refusal.reason}. {advice}", code="reserved", entry=refusal.entry) from None

    def _admitted(self, running: Running) -> bytes:
        self.running = running
        budgets.count_in_flight(self.run, running.attempt.call.cost, 1)
        if self.run and (outward := self._hosted - hosted.INWARD):  # whose results will be in the answer
            self.run.saw("", f"the provider's tool {min(outward)}")
        return self._sent

    def _read(self) -> tuple[dict[str, Any], str | None]:
        """Learn the model's name. Returns the request, empty unless it is JSON, and why it is malformed."""
        is_metered, request, malformed = self.endpoint.api in METERED, {}, None
        try:
            if len(self.given) > MAX_REQUEST:
                raise ValueError(f"it is larger than {MAX_REQUEST >> 20} MiB")
            request = _decode(self.given)
            malformed = meter.ambiguity(request) if is_metered else None
        except (ValueError, RecursionError) as error:
            malformed = f"its request cannot be read: {error}" if is_metered and self.rewritable else None
        # Where a path names the model, the provider goes by the path.
        self.model: str = self.endpoint.model or request.get("model") or "unknown"
        if not (isinstance(self.model, str) and len(self.model) <= 200 and self.model.isprintable()):
            self.model, malformed = "unknown", "a model's name is a line of at most 200 characters"
        return request, malformed

    def _digest(self, hashed: bytes) -> str:
        return self.guard.scribe.digest(hashed).translate(_AS_LETTERS)

    def _attempt(self) -> Attempt:
        if len(self.given) > LARGE:
            must_wait()
        run, (api, origin, *_) = self.run, self.endpoint
        self._sent, (request, malformed) = self.given, self._read()
        terms = _terms(run and run._rules, self.model, api, origin)
        exact: dict[str, Any] = {"api": api, "host": origin}
        try:
            if api in METERED:
                self._hosted = {kind for kind, _ in hosted.hosted_tools(request)}
            if self.replayed:
                exact["replayed"] = True
            elif not malformed:
                self._rewrite(request, terms, exact)
        except RecursionError:
            malformed = "its request is nested too deeply"
        arguments = {"request": self._digest(sha256(self.given).digest())}
        cost = self._meter.cost() if self._meter and not malformed else None
        attempt = Attempt(self.guard, run, terms.tool, arguments, cost)
        attempt.exact = exact
        if self.anchor:
            self.anchor.hold(attempt)
        if barred := ("malformed", malformed) if malformed else self.barred:
            attempt.barred = attempt.refusal(*barred)
        if self.checks_host and terms.host_refusal:
            attempt.objection = terms.host_refusal
        elif self._obstacle:
            attempt.objection = attempt.refusal(*self._obstacle)
        elif run and self.holds_calls:  # the provider's own calls cannot be held, so they need leave now
            refusals = map(run._rules.tool_refusal, sorted(self._hosted - hosted.INWARD))
            attempt.objection = next(filter(None, refusals), None)
        return attempt

    def _rewrite(self, request: dict[str, Any], terms: _Terms, exact: dict[str, Any]) -> None:
        """Redact, pin and bound the request, or note a rule that it cannot meet."""
        api, settings, rewritable = self.endpoint.api, settings_of(self.guard), request and self.rewritable
        pins = api not in ("embeddings", "free") and bool(self.anchor or terms.pinned)
        if pins and request and not rewritable and api != "other":
            pinned, unpinned = pinned_copy(request, api)
            if pinned == request:  # its sender has used `enforce_config`
                pins, exact["pinned"], exact["unpinned"] = False, True, unpinned
        if settings.redact and not (rewritable or self._is_empty):
            self._cannot_be("redacted")
        elif pins and (not rewritable or api == "other"):
            self._cannot_be("pinned")
        elif terms.units and api != "free" and not (rewritable and api in METERED):
            self._cannot_be("metered")
        elif (terms.units or terms.lists_models) and (
            request.get("models") or request.get("fallbacks") or "advisor" in self._hosted
        ):
            self._obstacle = "unsupported", "the other models that it names cannot be checked or priced"
        if not rewritable:
            return
        if settings.redact:
            self._mask = Mask(self.guard)
            request = self._mask.hide(request)
            exact["redacted"] = len(self._mask)
        is_mistral = self.endpoint.origin.endswith("api.mistral.ai")  # which rejects what it does not know
        if pins and api != "other":
            if is_mistral:
                request["random_seed"] = request.pop("seed", None)
            exact["unpinned"], exact["pinned"] = pin(request, self.model, api), True
        if api in ("chat", "completions") and request.get("stream") and not is_mistral:
            options = given if isinstance(given := request.get("stream_options"), dict) else {}
            self._hides_usage = not options.get("include_usage")
            request["stream_options"] = {**options, "include_usage": True}
        # What was checked is what is sent, so a repeated key cannot mean one thing here and another there.
        if api in METERED or self._mask or "pinned" in exact:  # the rest may be signed, as for Bedrock
            self._sent = _encode(request)
        if api in METERED:
            self._meter = self._meter_for(request, settings.of(self.model), "usd" in terms.units)
            self._meter.is_frugal, left = self._is_frugal, partial(budgets.rooms, self.run, *_NOTHING)
            if imposed := self._meter.bound(self.model, self._sent, left):
                exact |= imposed
                self._sent = _encode(request)

    def _cannot_be(self, unmet: str) -> None:
        advice = "use the chat, responses, embeddings or messages API through its SDK, or through httpx"
        self._obstacle = "unsupported", f"this request cannot be {unmet}: {advice}"

    def _meter_for(self, request: dict[str, Any], own: ModelSettings, in_dollars: bool) -> meter.Meter:
        price, unknown = None, "its price is unknown"
        if in_dollars or own.input is not None:
            variant = tuple([(key, str(request[key])[:32]) for key in _VARIANTS if key in request])
            try:
                price = price_of(self.model, self.endpoint.origin, variant, own, self.guard.clock())
            except ConfigError as error:
                unknown = error.reason
        gauge = meter.Meter(self.endpoint, request, self._hosted, own, price)
        if in_dollars and not self._obstacle and (not price or (gauge.unlisted and own.tool_fee is None)):
            missing = "`input` and `output`, in dollars a million tokens,"
            if price:
                unknown = f"the provider's fee for {min(gauge.unlisted)} is unknown"
                missing = "`tool_fee`, the most dollars that one request's tools can cost,"
            advice = f'set {missing} under [llm.models."{self.model}"] in the policy'
            self._obstacle = "unpriced", f"there is a budget in usd, but {unknown}; {advice}"
        return gauge

    @property
    def edits_answer(self) -> bool:
        return bool(self._mask) or self._hides_usage

    def respond(self, status: int, content_type: str) -> None:
        """Take the answer's head. Its body must come through `feed` with any compression undone."""
        self.status = status
        if 200 <= status < 300 and not self.replayed:
            api, mask = self.endpoint.api, self._mask
            if "event-stream" in content_type.lower():
                self._reply = Events(api, mask, self.holds_calls)
                self._reply.hides_usage = self._hides_usage
            elif api in METERED or content_type.startswith("application/json"):
                self._reply = Whole(api, mask, self.holds_calls)

    def feed(self, chunk: bytes) -> bytes:
        passed = self._reply.feed(chunk) if self._reply else chunk
        self._answer.update(passed)
        return passed

    def end(self) -> bytes:
        rest, self._ended = self._reply.end() if self._reply else b"", True
        self._answer.update(rest)
        return rest

    @property
    def is_complete(self) -> bool:
        """Whether a stream has given its last event and its usage, so that it can be settled."""
        return bool(self._reply and self._reply.is_over and self._reply.final)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """What the model proposes, after `end()` and with `holds_calls`. Values are restored."""
        return self._reply.tool_calls if self._reply else []

    def settle(self, error: BaseException | None = None, *, sent: bool = True) -> None:
        """Record the outcome, once. With no usage reported, what was reserved stays charged.

        Pass `sent=False` only if no connection was made. It may be started again after `WouldBlock`.
        """
        running, reply, gauge = self.running, self._reply, self._meter
        if running is None or running.ended:
            return
        cost, note = None, dict[str, Any]()
        if not (sent or self.status) or (self.status >= 300 and self.status not in _MAY_HAVE_RUN):
            cost = _NOTHING
        elif reply and gauge:
            is_whole = reply.final or (self._ended and self.endpoint.api in ("chat", "completions"))
            if usage := gauge.read(reply, is_whole=is_whole):
                cost = gauge.cost(usage)
            if usage and is_whole:
                self.usage, note["usage"] = usage, {"input": usage.input, "output": usage.output}
                if span := running.attempt.span:
                    span.set_attributes(
                        {f"gen_ai.usage.{side}_tokens": n for side, n in note["usage"].items()}
                    )
        if self.status >= 400 or error:
            # Only the kind of error: a provider's message may quote the prompt.
            why = type(error).__name__ if error else f"the provider answered {self.status}"
            running.abandon(why, ran=cost is not _NOTHING, cost=cost)
        elif self._ended or self.usage or self.status >= 300:
            note["answer"] = self._digest(self._answer.digest())
            running.finish(None, cost=cost, note=note)
        else:
            running.abandon("its answer was not read to the end", cost=cost)
        budgets.count_in_flight(self.run, running.attempt.call.cost, -1)

    async def settle_async(self, error: BaseException | None = None, *, sent: bool = True) -> None:
        await patiently(partial(self.settle, error, sent=sent))
