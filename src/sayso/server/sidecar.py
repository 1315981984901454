"""The guard for tools in any language: authorise a call, run it yourself, and report how it went.

The sidecar never sees a tool, so each outcome goes on record as self-reported.
"""

from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sayso import pipeline
from sayso.authority.limits import check_unit
from sayso.claims import verify_claims
from sayso.concurrency.loops import off_loop
from sayso.errors import ConfigError
from sayso.integrations.asgi import App, prove
from sayso.pipeline import MAX_NAME, chargeable
from sayso.sanitize import Redactor
from sayso.screen import Channel
from sayso.server.endpoint import ACTED, Incoming, Operation, answer

Cost = Annotated[dict[str, int | float], Meta(max_length=16)]


class _Priced(Struct, kw_only=True, forbid_unknown_fields=True):
    cost: Cost = {}

    def __post_init__(self) -> None:
        for unit, value in self.cost.items():
            try:
                chargeable(value, check_unit(unit))
            except ConfigError as error:
                raise ValueError(error.reason) from None
        if "calls" in self.cost:
            raise ValueError("cost: the guard counts `calls` itself")


class Authorise(_Priced):
    """A call that the caller wants to run."""

    tool: Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
    arguments: dict[str, Any]
    task: str = ""
    reason: str = ""


class Admitted(Struct):
    """The decision that lets a call run."""

    decision: str
    entry: int
    trace: str


class Outcome(_Priced):
    """How the call that `entry` admitted went."""

    entry: Annotated[int, Meta(ge=0)]
    result: Any = None
    error: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.result is not None and self.error is not None:
            raise ValueError("give a `result` or an `error`, not both")


class Recorded(Struct):
    """`result` is the result, or the error's text, as the agent may see it."""

    status: Literal["ok", "failed"]
    result: Any


class ReplyToCheck(Struct, forbid_unknown_fields=True):
    """What the agent is about to tell its user."""

    text: str


class Claims(Struct, forbid_unknown_fields=True):
    """Claims, each with its observed value."""

    claims: list[dict[str, Any]]


class Text(Struct, forbid_unknown_fields=True):
    """A text to screen."""

    text: str
    channel: Channel = "tool"


class Value(Struct, forbid_unknown_fields=True):
    """Any JSON value."""

    value: Any


async def authorise(incoming: Incoming) -> App:
    """Decide, charge and record a call. Run the tool only after a 200, and with these very arguments."""
    asked: Authorise = incoming.data
    caller = await prove(incoming.callers, incoming.scope, incoming.body, task=asked.task)
    request = caller.request(asked.tool, asked.arguments, asked.cost, stated=asked.reason)
    admitted = await pipeline.admit_async(request)
    await incoming.work(partial(caller.hand_over, admitted))
    return answer(Admitted(admitted.decision.status, admitted.entry, caller.run.trace_id))


async def outcome(incoming: Incoming) -> App:
    """Record how an admitted call went, as self-reported. Give the agent only what comes back."""
    told: Outcome = incoming.data
    incoming.scope[ACTED] = True
    caller = await prove(incoming.callers, incoming.scope, incoming.body)
    cost = {unit: chargeable(value, unit) for unit, value in told.cost.items()}
    result = await incoming.work(partial(caller.report, told.entry, told.result, told.error, cost))
    return answer(Recorded("ok" if told.error is None else "failed", result))


async def reply(incoming: Incoming) -> App:
    """Check the actions that a reply claims against the calls of this trace, and record the verdict."""
    caller = await prove(incoming.callers, incoming.scope, incoming.body, live=True)
    return answer(await off_loop(partial(caller.run.check_reply, incoming.data.text)))


async def claims(incoming: Incoming) -> App:
    """Set each claim's `observed` against its `expected`. No probe runs. Read `ok` in the report."""
    return answer(await incoming.work(partial(verify_claims, incoming.data.claims)))


async def screen(incoming: Incoming) -> App:
    """Screen a text for prompt injection, with the home's antibodies. Read `allow`. Nothing is learned."""
    text: Text = incoming.data
    return answer(await off_loop(partial(incoming.guard.immunity.check, text.text, text.channel, False)))


def endpoints(redactor: Redactor) -> list[Operation]:
    """The sidecar's endpoints."""

    async def redact(incoming: Incoming) -> App:
        """Remove personal data and secrets from a text or any JSON value."""
        return answer(await incoming.work(lambda: {"value": redactor.payload(incoming.data.value)}))

    return [
        Operation("/v1/authorise", authorise, Authorise, {200: Admitted}, "signed"),
        Operation("/v1/outcome", outcome, Outcome, {200: Recorded}, "signed"),
        Operation("/v1/reply", reply, ReplyToCheck, access="signed"),
        Operation("/v1/claims", claims, Claims),
        Operation("/v1/screen", screen, Text),
        Operation("/v1/redact", redact, Value, {200: Value}),
    ]
