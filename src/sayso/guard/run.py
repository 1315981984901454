"""Runs as programs see them, and which run is current.

Threads and tasks each have their own current run, so none of them sees another's authority.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.authority.limits import Posture, Request
from sayso.authority.link import Origin, current_origin
from sayso.authority.narrowing import InForce
from sayso.concurrency.loops import current_loop, off_loop
from sayso.errors import expect
from sayso.outbound import assigned
from sayso.pipeline import Mode, RunState, check_reply, stated_reason
from sayso.verdict import Verdict

if TYPE_CHECKING:
    # This is the one circle of imports: a guard makes runs, and a run names its guard.
    from sayso.guard.guard import Guard
    from sayso.replies import Extractor

active: "ContextVar[Run | None]" = ContextVar("sayso_run", default=None)
# A task inherits `active` whether or not it works for that run. This says whether it does, at this moment.
membership: ContextVar[Callable[[], bool] | None] = ContextVar("sayso_membership", default=None)


class Run:
    """One agent acting on one grant, for one task. `Guard.acting` starts one.

    Its properties are read-only. Inside a `narrow` block, they and its methods go by the narrowed grant.
    """

    __slots__ = ("__weakref__", "_guard", "_outer", "_state")

    def __init__(self, guard: "Guard", state: RunState, outer: "Run | None") -> None:
        self._guard = guard
        self._state = state
        self._outer = outer

    @property
    def id(self) -> str:
        """The id that this run's entries carry."""
        return self._state.id

    @property
    def trace_id(self) -> str:
        """The id of the conversation or job. Runs that share it share their taint."""
        return self._state.trace_id

    @property
    def user(self) -> str | None:
        """The end user whom this run serves, if the application named one."""
        return self._state.user

    @property
    def guard(self) -> "Guard":
        """The guard that started this run."""
        return self._guard

    @property
    def outer(self) -> "Run | None":
        """The run or block that this one was started in, under any guard."""
        return self._outer

    @property
    def state(self) -> RunState:
        """The pipeline's side of this run, for sayso's own surfaces."""
        return self._state

    @property
    def mode(self) -> Mode:
        """The guard's mode: "enforcing", "permissive" or "disabled"."""
        return self._guard.mode

    @property
    def chain(self) -> Chain:
        """The grant's links, root first. Each has an `id`, an `issuer` and a `holder`."""
        return self._block().state.grant.chain

    @property
    def human(self) -> PublicKey:
        """The key that signed the root of the grant."""
        return self.chain.human

    @property
    def posture(self) -> Posture:
        """How writes are treated: "open", "cautious", "restricted" or "locked"."""
        return self._block().state.grant.rules.posture

    @property
    def limits(self) -> InForce:
        """What all the links and the policy come to: `expires`, `tools`, `budget`, `hosts` and the rest."""
        return self._block().state.grant.limits

    @property
    def tainted(self) -> bool:
        """Whether this process has seen untrusted content come in. A write also asks the ledger."""
        return self._state.taint.source is not None

    @property
    def verdict(self) -> Verdict | None:
        """What `done=` found, once the run has ended."""
        return self._state.verdict

    @property
    def has_ended(self) -> bool:
        """Whether the whole run is over, and not only a block that narrowed it."""
        return (self._state.whole or self._state).has_ended

    def is_within(self, other: "Run") -> bool:
        """Whether this is the other run, a narrowed block of it, or a run nested in it."""
        return any(run.id == other.id for run in _outward(self))

    def delegate(self, *, to: PublicKey | str, **request: Unpack[Request]) -> Grant:
        """Pass on all or part of the grant to another agent, who shares this run's trace and taint.

        Args:
            to: The other agent's public key.
            **request: Tighter limits, as for `Grant.issue`. What is left out stays as it is.

        Raises:
            Denied: The request asks for more than this run has.

        Example:
            grant = run.delegate(to=helper.public, tools=["search"], ttl="5m")
        """
        return self._block().state.delegate(to, request)

    def narrow(self, **request: Unpack[Request]) -> "Acting":
        """Tighten the limits for a block. The narrower grant is a link to the agent's own key.

        Args:
            **request: Tighter limits, as for `Grant.issue`.

        Raises:
            Denied: The request asks for more than this run has.

        Example:
            with run.narrow(tools=["read_file"]):
                summarise(report)
        """

        def open_block() -> Run:
            outer = self._block()
            return Run(self._guard, outer.state.narrowed(request), outer)

        return Acting(open_block)

    def tighten(self, posture: Posture) -> None:
        """Tighten the posture for the rest of the run, and of the runs nested in it.

        Raises:
            Denied: `posture` is looser than the run's.
        """
        self._state.tighten(posture)

    def told(self, text: str) -> None:
        """Trust more words from the human, such as a later turn of a conversation. Never pass a model's."""
        self._state.taint.trust_text(expect(text, str, "told"))

    def saw(self, content: object, source: str = "the history") -> None:
        """Taint the run with untrusted content that reached the agent by no guarded tool.

        Args:
            content: What the agent read.
            source: How a later hold names where a value came from.
        """
        self._state.saw(str(content), source)

    def check_reply(self, text: str, *, extract: "Extractor | None" = None) -> dict[str, Any]:
        """Check the actions that a reply claims to have completed against this conversation's calls.

        The verdict goes on record, unless the reply claims nothing.

        Args:
            text: What the agent is about to tell its user.
            extract: Your own function to find the claims, such as for another language than English.

        Returns:
            A report, as from `verify_claims`. Its `status` is "refuted" if the record contradicts a claim.
            Its `claims` are empty if the reply claims nothing.

        Example:
            if run.check_reply("I've refunded you $40.")["status"] == "refuted":
                ...
        """
        return check_reply(self._state, text, extract)

    @staticmethod
    @contextmanager
    def because(reason: str) -> Iterator[None]:
        """Record the agent's stated reason with each call in a block. The reason is never trusted."""
        with assigned(stated_reason, reason):
            yield

    def resumed(self) -> "Acting":
        """Make this the current run for a block, such as in another thread, without ending it afterwards.

        Example:
            def work():
                with run.resumed():
                    refund("A-17", 40)
        """
        block = self._block()
        return Acting(lambda: block, ends=False)

    def end(self) -> None:
        """End a run that `Guard.start` began. Raises `Unproven` unless its `done=` is confirmed."""
        self._state.end()

    def _block(self) -> "Run":
        """This run as the caller's context has narrowed it."""
        innermost = next((run for run in _outward(current_run()) if run.id == self.id), None)
        is_inside_self = any(run is self for run in _outward(innermost))
        return innermost if innermost and is_inside_self else self

    def __repr__(self) -> str:
        return f"<Run {self.id} {' > '.join(self.chain.names)}>"


def _outward(run: Run | None) -> Iterator[Run]:
    """A run, then each run around it."""
    while run is not None:
        yield run
        run = run.outer


def current_run() -> Run | None:
    """Return the innermost run of this thread or task. A background task has none until it is handed one."""
    is_member = membership.get()
    if is_member is None or is_member():
        return active.get()
    return None


def is_detached() -> bool:
    """Whether this is a background task that inherited a run's context, but does not work for that run."""
    is_member = membership.get()
    return is_member is not None and not is_member()


def _current_origin() -> Origin | None:
    run = current_run()
    return run.state.origin() if run else None


class Acting:
    """Makes a run current for a block, under `with` or `async with`. With `ends`, the block's end ends it."""

    def __init__(self, open_run: Callable[[], Run], *, ends: bool = True) -> None:
        self._open = open_run
        self._ends = ends
        self._entered: list[tuple[Run, list[Token[Any]]]] = []

    def __enter__(self) -> Run:
        run = self._open()
        tokens: list[Token[Any]] = [
            active.set(run),
            current_origin.set(_current_origin),
            membership.set(None),
        ]
        self._entered.append((run, tokens))
        return run

    def __exit__(self, kind: object, *_: object) -> None:
        run, _tokens = self._entered[-1]
        try:
            if self._ends:
                run.state.end(failed=kind is not None)
        finally:
            self._leave()

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(self, kind: object, *_: object) -> None:
        run, _tokens = self._entered[-1]
        if not (self._ends and run.state.checks_task):
            self.__exit__(kind)
            return
        try:
            await off_loop(partial(run.state.end, failed=kind is not None, loop=current_loop()))
        finally:
            self._leave()

    def _leave(self) -> None:
        _run, tokens = self._entered.pop()
        for token in tokens:
            token.var.reset(token)
