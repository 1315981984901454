"""One model call through the pipeline, whatever carries it: bytes in, bytes out.

body = exchange.admit()              # raises `Denied`, and then nothing may be sent
exchange.respond(status, content_type)
exchange.feed(chunk) ...             # each returns what the client may have now
exchange.end()                       # and this, the rest
exchange.settle()                    # always, however far things got
"""

import math
import os
import threading
from collections.abc import Mapping, Set
from decimal import Decimal
from functools import lru_cache, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from sayso import wire
from sayso.authority.limits import MODEL
from sayso.authority.narrowing import smallest_budgets
from sayso.authority.refusals import Refusal
from sayso.authority.rules import Rules
from sayso.authority.traits import Traits
from sayso.concurrency.blocking import holding, must_wait
from sayso.concurrency.loops import patiently, sleep
from sayso.errors import ConfigError
from sayso.guard.run import Run
from sayso.llm import budgets, hosted, meter, signed
from sayso.llm.admission import Admission, Pause, SizedCall
from sayso.llm.answer import NOTHING, Answer
from sayso.llm.endpoints import METERED, Endpoint
from sayso.llm.masking import Mask
from sayso.llm.pinning import pin, pinned_copy
from sayso.llm.prices import Tariff
from sayso.llm.replies import Events, ToolCall, Whole
from sayso.llm.settings import ModelSettings, settings_of
from sayso.llm.settlement import Settlement
from sayso.pipeline import CallRequest, OpenCall, Tool
from sayso.specifications.anchor import Anchor

if TYPE_CHECKING:
    from sayso.guard.guard import Guard

MAX_REQUEST = 128 << 20
LARGE = 200_000  # bytes of a request past which work on it leaves the event loop
_OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings", "gemini": "generate_content"}
# With no digit, a digest cannot look like a card or a phone number, so the redactor passes it at once.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder().encode


class _Terms(NamedTuple):
    """What a run's rules ask of each call of one model at one address."""

    tool: Tool
    pinned: bool = False
    units: Set[str] = frozenset()  # of the budgets that a model call spends
    lists_models: bool = False
    host_refusal: Refusal | None = None
    totals: Mapping[str, Decimal] = {}  # the smallest budget in each of `units`


@lru_cache(maxsize=1024)
def _terms(rules: Rules | None, model: str, api: str, origin: str) -> _Terms:
    traits = Traits(effect="read", content=frozenset({"request"}))
    tool = Tool(MODEL + model, traits, operation=_OPERATIONS.get(api, "chat"))
    if rules is None:
        return _Terms(tool)
    limits = [layer.limits for layer in rules.layers]
    totals = {unit: total for unit, total in smallest_budgets(limits).items() if unit in NOTHING}
    lists_models = any(each.models is not None and "*" not in each.models for each in limits)
    host_refusal = rules.url_refusal(origin, f"{model} at {origin}")
    return _Terms(tool, rules.pinned, set(totals), lists_models, host_refusal, totals)


class Exchange:
    """One model request and its answer.

    There must be a run, or an anchor, or both. `body` is None where it cannot be read.
    """

    # A surface may set these before `admit()`.
    checks_host = True  # False where an operator chose the address, not the agent
    holds_calls = False  # keep back tool calls, and all that follows them, until `end()`
    rewritable = True  # False for a transport on which the request can only be let through or stopped
    is_signed = False  # the sender has signed the body, so it goes out byte for byte or not at all
    can_retrieve = True  # False where the client has no way to fetch a background response later
    replayed = False  # the answer will come from a recording, at no cost
    patience = math.inf  # the most seconds that its client waits for calls in flight to free a budget
    barred: tuple[str, str] | None = None  # the code and reason of a refusal that no mode waives

    answer: Answer  # from the moment when the call is admitted
    running: OpenCall | None = None
    settlement: Settlement | None = None
    _meter: meter.Meter | None = None
    _mask: Mask | None = None
    _admission: Admission
    _obstacle: tuple[str, str] | None = None  # the code and reason of a rule that the request cannot meet
    _additions = hosted.Additions()  # the history and tools that the provider may add
    _hides_usage = _is_frugal = _is_background = False

    def __init__(
        self,
        guard: "Guard",
        run: Run | None,
        endpoint: Endpoint,
        body: bytes | None,
        anchor: Anchor | None = None,
    ) -> None:
        self.guard = guard
        self.run = run
        self.endpoint = endpoint
        self.anchor = anchor
        self._run_state = run.state if run else None
        self.given = body or b""
        self._is_empty = body in (b"", b"{}")
        self._process = os.getpid()
        self._settling = threading.Lock()

    def admit(self) -> bytes:
        """Reserve the worst case, and return the body to send. It may wait for calls in flight to end."""
        self._admission = Admission(self._run_state, self.patience)
        return self._admitted(self._admission.admit(self._sized))

    async def admit_async(self, pause: Pause = sleep) -> bytes:
        """As `admit`, without stalling the event loop. `pause` sleeps while it waits, and may raise."""
        self._admission = Admission(self._run_state, self.patience)
        return self._admitted(await self._admission.admit_async(self._sized, pause))

    def _sized(self, is_frugal: bool) -> SizedCall:
        self._is_frugal = is_frugal
        call = self._call_request()
        advice = self._additions.advice if self._additions.unknown else ""
        if self._meter is None:
            return SizedCall(call, cost=None, could_shrink=False, advice=advice)
        return SizedCall(call, self._meter.cost(), self._meter.could_shrink, advice)

    def _admitted(self, open_call: OpenCall) -> bytes:
        self.running = open_call
        self._admitted_at = self.guard.clock()
        self.answer = Answer(self._meter, is_background=self._is_background)
        if self.run and (source := self._additions.outside_source):  # which will shape the answer
            try:
                self.run.saw("", source)
            except BaseException as error:
                self.settle(error, sent=False)
                raise
        return self._sent

    def _read(self) -> tuple[dict[str, Any], str | None]:
        """Learn the model's name. Returns the request, empty unless it is JSON, and why it is malformed."""
        is_metered = self.endpoint.api in METERED
        request = {}
        malformed = None
        try:
            if len(self.given) > MAX_REQUEST:
                raise ValueError(f"it is larger than {MAX_REQUEST >> 20} MiB")
            request = _decode(self.given)
            if self.is_signed:  # it is sent as it came, so a repeated key must be refused
                wire.loads(self.given, "its body")
            malformed = meter.ambiguity(request) if is_metered else None
        except (ValueError, RecursionError, ConfigError) as error:
            malformed = f"its request cannot be read: {error}" if is_metered and self.rewritable else None
        # Where a path names the model, the provider goes by the path.
        self.model: str = self.endpoint.model or request.get("model") or "unknown"
        if not (isinstance(self.model, str) and len(self.model) <= 200 and self.model.isprintable()):
            self.model = "unknown"
            malformed = "a model's name is a line of at most 200 characters"
        return request, malformed

    def _digest(self, hashed: bytes) -> str:
        return self.guard.recorder.redaction.digest(hashed).translate(_AS_LETTERS)

    def _call_request(self) -> CallRequest:
        if len(self.given) > LARGE:
            must_wait()
        run = self.run
        api, origin, *_ = self.endpoint
        self._sent = self.given
        request, malformed = self._read()
        terms = _terms(run and run.state.grant.rules, self.model, api, origin)
        exact: dict[str, Any] = {"api": api, "host": origin}
        try:
            settings = settings_of(self.guard)
            self._real_model = settings.model_behind(self.model)
            self._additions = hosted.additions_to(api, request, self._real_model, settings.harmless_fields)
            if self._additions.unknown:
                exact["unknown_fields"] = sorted(self._additions.unknown)[:8]
            if self.replayed:
                exact["replayed"] = True
            elif not malformed:
                self._rewrite(request, terms, exact)
        except RecursionError:
            malformed = "its request is nested too deeply"
        arguments = {"request": self._digest(sha256(self.given).digest())}
        cost = self._meter.cost() if self._meter and not malformed else None
        call = self.guard.request(run, terms.tool, arguments, cost, exact=exact)
        if self.anchor:
            call = self.anchor.backing(call)
        barred = ("malformed", malformed) if malformed else self.barred
        if barred:
            call = call.changed(barred=call.refusal(*barred))
        if objection := self._objection(call, terms):
            call = call.changed(objection=objection)
        return call

    def _objection(self, call: CallRequest, terms: _Terms) -> Refusal | None:
        if self.checks_host and terms.host_refusal:
            return terms.host_refusal
        if self._obstacle:
            return call.refusal(*self._obstacle)
        if call.run and self.holds_calls:  # the provider's own calls cannot be held later, so check them now
            refusals = map(call.run.grant.rules.tool_refusal, sorted(self._additions.kinds - hosted.INWARD))
            return next(filter(None, refusals), None)
        return None

    def _rewrite(self, request: dict[str, Any], terms: _Terms, exact: dict[str, Any]) -> None:
        """Redact, pin and bound the request, or note a rule that it cannot meet."""
        api = self.endpoint.api
        settings = settings_of(self.guard)
        rewritable = request and self.rewritable
        pins = api not in ("embeddings", "free") and bool(self.anchor or terms.pinned)
        if pins and request and not rewritable and api != "other":
            pinned, unpinned = pinned_copy(request, api)
            if pinned == request:  # its sender has used `enforce_config`
                pins = False
                exact["pinned"] = True
                exact["unpinned"] = unpinned
        if settings.redact and not (rewritable or self._is_empty):
            self._cannot_be("redacted")
        elif pins and (not rewritable or api == "other"):
            self._cannot_be("pinned")
        elif terms.units and api != "free" and not (rewritable and api in METERED):
            self._cannot_be("metered")
        elif (terms.units or terms.lists_models) and (
            request.get("models") or request.get("fallbacks") or "advisor" in self._additions.kinds
        ):
            self._obstacle = "unsupported", "the other models that it names cannot be checked or priced"
        if api == "responses" and request.get("background"):
            self._check_background(request, is_budgeted=bool(terms.units))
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
            exact["unpinned"] = pin(request, self._real_model, api, self.endpoint.origin)
            exact["pinned"] = True
        asks_usage = api in ("chat", "completions") and not is_mistral and (terms.units or not self.is_signed)
        if asks_usage and request.get("stream"):
            options = given if isinstance(given := request.get("stream_options"), dict) else {}
            self._hides_usage = not options.get("include_usage")
            request["stream_options"] = {**options, "include_usage": True}
        # What was checked is what is sent, so a repeated key cannot mean one thing here and another there.
        if api in METERED or self._mask or "pinned" in exact:
            self._sent = _encode(request)
        if api in METERED:
            self._meter = self._meter_for(request, settings.of(self.model), "usd" in terms.units)
            self._meter.is_frugal = self._is_frugal
            left = partial(budgets.rooms, self._run_state, *NOTHING)
            self._meter.exact_rooms = partial(budgets.exact_rooms, self._run_state, *NOTHING)
            imposed = self._meter.bound(self._real_model, self._sent, left, terms.totals)
            if imposed:
                exact |= imposed
                self._sent = _encode(request)
        if self.is_signed:
            self._keep_signed_body(request, exact)

    def _keep_signed_body(self, needed: dict[str, Any], exact: dict[str, Any]) -> None:
        """Send the very bytes that were signed. If the rules need another request, that is an obstacle."""
        self._sent = self.given
        given = _decode(self.given)
        if given == needed:
            return
        reason = signed.why_unsendable(given, needed, is_redacted=bool(self._mask))
        self._obstacle = self._obstacle or ("unsupported", reason)
        # Permissive mode lets it through all the same, so nothing may claim that it was changed.
        self._mask = None
        self._hides_usage = False
        for claim in ("redacted", "pinned", "unpinned", "max_output", "max_tool_uses"):
            exact.pop(claim, None)

    def _check_background(self, request: dict[str, Any], *, is_budgeted: bool) -> None:
        """A background response reports its usage only in its stream, or to a later request."""
        self._is_background = True
        if request.get("stream") or (self.can_retrieve and not is_budgeted):
            return
        unmet = "metered" if is_budgeted else "retrieved here"
        reason = f"a background response cannot be {unmet}; add `stream=True`, or leave out `background`"
        self._obstacle = self._obstacle or ("unsupported", reason)

    def _cannot_be(self, unmet: str) -> None:
        advice = "use the chat, responses, embeddings or messages API through its SDK, or through httpx"
        self._obstacle = "unsupported", f"this request cannot be {unmet}: {advice}"

    def _meter_for(self, request: dict[str, Any], own: ModelSettings, in_dollars: bool) -> meter.Meter:
        tariff = None
        unknown = "its price is unknown"
        if in_dollars or own.input is not None:
            tariff = Tariff(self._real_model, self.endpoint.origin, request, own, self.guard.clock())
        try:
            gauge = meter.Meter(self.endpoint, request, self._additions, own, tariff)
        except ConfigError as error:  # the library of prices is not installed
            gauge = meter.Meter(self.endpoint, request, self._additions, own, None)
            unknown = error.reason
        price = gauge.price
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
        """Whether the client may get other bytes than the provider sent, so that their length may differ."""
        return bool(self._mask) or self._hides_usage

    def respond(self, status: int, content_type: str) -> None:
        """Take the answer's head. Its body must come through `feed` with any compression undone."""
        api = self.endpoint.api
        reply: Whole | None = None
        if 200 <= status < 300 and not self.replayed:
            if "event-stream" in content_type.lower():
                reply = Events(api, self._mask, self.holds_calls)
                reply.hides_usage = self._hides_usage
            elif api in METERED or content_type.startswith("application/json"):
                reply = Whole(api, self._mask, self.holds_calls)
        self.answer.begin(status, reply)

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes of the answer's body, and return those that the client may have now."""
        return self.answer.feed(chunk)

    def end(self) -> bytes:
        """Note that the answer's body has ended, and return the bytes that were held back."""
        return self.answer.end()

    @property
    def is_complete(self) -> bool:
        """Whether a stream has given its last event and its usage, so that it can be settled."""
        reply = self.answer.reply
        return bool(reply and reply.is_over and reply.final)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """What the model proposes, after `end()` and with `holds_calls`. Values are restored."""
        return self.answer.reply.tool_calls if self.answer.reply else []

    def settle(self, error: BaseException | None = None, *, sent: bool = True) -> None:
        """Record the outcome and the cost, once. If the ledger is away, that is done when it returns.

        Pass `sent=False` only if no connection was made. It may be started again after `WouldBlock`.
        """
        if self.running is None or self._process != os.getpid():  # a forked child leaves it to the parent
            return
        self.disown()
        with holding(self._settling):  # the process may exit while another thread settles
            if self.settlement is None:
                self.settlement = self._outcome(self.running, error, sent=sent)
            self.settlement.record()

    def disown(self) -> None:
        """Note that the caller has done with the answer, so that its next call may wait for this one."""
        self._admission.ended()

    def _outcome(self, open_call: OpenCall, error: BaseException | None, *, sent: bool) -> Settlement:
        answer = self.answer
        may_have_run = answer.may_have_run(sent=sent)
        cost = answer.cost() if may_have_run else NOTHING
        outcome = Settlement(open_call, self._admitted_at, cost, answer.failure(error), may_have_run)
        if answer.usage:
            counts = outcome.note["usage"] = {"input": answer.usage.input, "output": answer.usage.output}
            if span := open_call.decision.span:
                span.set_attributes({f"gen_ai.usage.{side}_tokens": n for side, n in counts.items()})
        outcome.note["answer"] = self._digest(answer.hash.digest())
        return outcome

    async def settle_async(self, error: BaseException | None = None, *, sent: bool = True) -> None:
        """As `settle`, without stalling the event loop."""
        await patiently(partial(self.settle, error, sent=sent))
