"""What goes into the pipeline and what comes out. Every surface speaks to it in these two types.

Both are frozen. A request copies its arguments when it is made, so what is checked is what was asked for.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Literal, Protocol, TypedDict, Unpack

from msgspec import Struct, structs

from sayso.authority.amounts import EXACT, ZERO
from sayso.authority.call import SCALARS, Call, identity_of, plain
from sayso.authority.limits import MODEL, check_unit
from sayso.authority.refusals import Need, Refusal, refusal_of
from sayso.concurrency.loops import Loop
from sayso.errors import ConfigError
from sayso.ledger.entry import Authority
from sayso.pipeline.guard_state import GuardState
from sayso.pipeline.plan import Moment
from sayso.pipeline.run_state import RunState
from sayso.pipeline.telemetry import CallSpan
from sayso.pipeline.tool import EXECUTE_TOOL, Tool, chargeable
from sayso.recording.encoding import encode

stated_reason: ContextVar[str] = ContextVar("sayso_reason", default="")  # set by `Run.because`


class Precondition(Protocol):
    """Something besides the grant on which a call rests, and which may be withdrawn at any moment."""

    def check(self, request: "CallRequest", now: float, conflict: str | None) -> Refusal | dict[str, Decimal]:
        """Refuse the call, or return ceilings that hold only while this answer is current.

        It is asked before each try of the transaction. `conflict` is the counter that ended the last try.
        """


class CallOptions(TypedDict, total=False):
    """What a surface can add to a request. `CallRequest` explains each of these."""

    stated: str
    backing: Authority | None
    trace_id: str | None
    objection: Refusal | None
    barred: Refusal | None
    precondition: Precondition | None
    relayed: bool
    workdir: str | None
    within_write: bool
    needs: Sequence[Need]
    connection: str
    note: Mapping[str, Any] | None
    exact: Mapping[str, Any] | None
    recorded: dict[str, Any] | None
    evidence: Mapping[str, bytes] | None
    attributes: Mapping[str, Any] | None
    scope: Callable[[], AbstractContextManager[object]] | None
    extra_proof: Callable[[], Any] | None
    outcome_marks: Callable[[str], Mapping[str, str]] | None
    loop: Loop | None
    context: Any


class CallRequest(Struct, frozen=True):
    """One call that asks to run. Make it with `Guard.request`, and add to it with `changed`."""

    guard: GuardState
    run: RunState | None
    tool: Tool
    given: Mapping[str, Any]  # the caller's own objects, which the tool and its proof will get
    call: Call  # the same as plain data, with the cost: this is what the rules see
    encoded: bytes  # the arguments as JSON
    stated: str  # the agent's own reason for the call, which is recorded and never trusted
    has_proof: bool  # whether evidence must be checked after the tool has run
    barred: Refusal | None = None  # a refusal that no mode waives

    # Where there is no run
    backing: Authority | None = None  # an authority that stands in for a grant
    trace_id: str | None = None

    # More reasons to refuse or hold it
    objection: Refusal | None = None  # a limit of the surface's own, which a permissive guard waives
    precondition: Precondition | None = None
    needs: Sequence[Need] = ()  # approvals that the surface asks for
    connection: str = ""  # where clients share a trace, the one to which a hold and its approval belong
    relayed: bool = False  # another guard has admitted this very call, and applied the tool's traits
    workdir: str | None = None  # where a shell or file tool starts: None is the project, and "" is unknown
    within_write: bool = False  # a step of an admitted write, so posture and taint do not hold it again

    # More for the record
    note: Mapping[str, Any] | None = None  # members of the decision's body, redacted
    exact: Mapping[str, Any] | None = None  # the same for ids and digests, not redacted
    recorded: dict[str, Any] | None = None  # the arguments, relabelled where only the surface sees a secret
    evidence: Mapping[str, bytes] | None = None  # facts to keep if it is admitted
    attributes: Mapping[str, Any] | None = None  # for its span

    # While it runs, and afterwards
    scope: Callable[[], AbstractContextManager[object]] | None = None  # entered around each step of the tool
    extra_proof: Callable[[], Any] | None = None  # returns claims to check besides the tool's own proof
    outcome_marks: Callable[[str], Mapping[str, str]] | None = None  # counters to move, by outcome status
    loop: Loop | None = None  # where async checks and proofs run, if the caller is not on it now
    context: Any = None  # the framework's own context, for `owner`, `before` and the proof

    @classmethod
    def read(
        cls,
        guard: GuardState,
        run: RunState | None,
        tool: Tool,
        arguments: Mapping[str, Any] | str,
        cost: Mapping[str, Any] | None = None,
    ) -> "CallRequest":
        """Copy the arguments and work out the cost. Input that cannot be read makes a barred request.

        `arguments` is a mapping by name, or the reason why the surface could not make one.
        `cost` is charged on top of the tool's own, and the outcome may settle it.
        """
        given: Mapping[str, Any] = {} if isinstance(arguments, str) else arguments
        call = Call(tool.name, {}, tool.effect, tool.content, user=run.user if run else None)
        encoded = b"{}"
        barred = None
        try:
            call.arguments, encoded = _read_arguments(tool, arguments)
            if tool.prices or cost:
                _add_cost(call, tool, given, cost or {})
        except _Unreadable as problem:
            barred = refusal_of(_agent(run), tool.name, *problem.args)
        return cls(
            guard, run, tool, given, call, encoded, stated_reason.get(), tool.proof is not None, barred
        )

    def changed(self, **options: Unpack[CallOptions]) -> "CallRequest":
        """A copy with these options set."""
        has_proof = self.tool.proof is not None or options.get("extra_proof", self.extra_proof) is not None
        return structs.replace(self, has_proof=has_proof, **options)

    def charging(self, cost: dict[str, Decimal]) -> "CallRequest":
        """A copy that is charged exactly `cost`, in place of the tool's own."""
        return structs.replace(self, call=structs.replace(self.call, cost=cost))

    def refusal(self, code: str, because: str) -> Refusal:
        """A refusal of this call, in the usual words."""
        return refusal_of(_agent(self.run), self.tool.name, code, because)

    def redacted(self, text: str) -> str:
        """Redact a text that may quote this call's arguments."""
        return self.guard.recorder.redaction.about(text, self.recorded or self.call.arguments)

    def is_unchanged(self) -> bool:
        """Whether the caller's objects are still as they were read. They may change while a call waits."""
        if SCALARS.issuperset(map(type, self.given.values())):
            return True
        try:
            return identity_of(plain(self.given)) == identity_of(self.call.arguments)
        except Exception:
            return False


class Decision(Struct, frozen=True):
    """What the pipeline decided. `waived` means that a permissive guard lets a refused call run."""

    request: CallRequest
    status: Literal["allowed", "waived", "held", "denied"]
    refusal: Refusal | None  # why it is not simply allowed
    entry: int  # where it is on record, or -1 for a preview
    moment: Moment
    once_key: str = ""  # what it reserved, if the tool has `once`
    doubtful: Sequence[Any] = ()  # the values that untrusted content may have chosen
    since: float | None = None  # when the tool was let go, for proofs that ask what changed after that
    loop: Loop | None = None  # where async proofs run
    span: CallSpan | None = None
    before: Any = None  # what the tool's `before=` read, for its proof


class _Unreadable(Exception):
    """Its arguments are a refusal's code and cause."""


def _agent(run: RunState | None) -> str:
    return run.grant.rules.agent if run else "the caller"


def _read_arguments(tool: Tool, arguments: Mapping[str, Any] | str) -> tuple[dict[str, Any], bytes]:
    if tool.name.startswith(MODEL) and tool.operation == EXECUTE_TOOL:
        raise _Unreadable("malformed", f"only a model's name can start with {MODEL}")
    if isinstance(arguments, str):
        raise _Unreadable("malformed", f"its arguments cannot be read: {arguments}")
    try:
        is_flat = SCALARS.issuperset(map(type, arguments.values()))
        data = dict(arguments) if is_flat else plain(arguments)
        return data, encode(data)
    except Exception as error:
        raise _Unreadable("malformed", f"its arguments cannot be read: {error}") from None


def _add_cost(call: Call, tool: Tool, given: Mapping[str, Any], extra: Mapping[str, Any]) -> None:
    try:
        call.cost = tool.cost(call.arguments, given)
        for unit, value in extra.items():
            if check_unit(unit) == "calls":
                raise ValueError("`calls` counts itself, and is no cost")
            call.cost[unit] = EXACT.add(call.cost.get(unit, ZERO), chargeable(value, unit))
    except (ValueError, ConfigError) as error:
        raise _Unreadable("invalid_cost", str(error)) from None
