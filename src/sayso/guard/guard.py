"""The guard: what a program holds to govern its tools. It checks its arguments, and hands the work on."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, get_args, overload

from msgspec import structs

from sayso.authority.answers import Scope
from sayso.authority.grant import Grant, GrantSource
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.policy import Policy, PolicySource
from sayso.authority.sections import RedactionSettings, section
from sayso.authority.times import Duration, seconds
from sayso.concurrency.loops import soon
from sayso.errors import ConfigError, Denied, expect
from sayso.guard.decorator import Binder, through_pipeline
from sayso.guard.forks import watch_forks
from sayso.guard.run import Acting, Run, current_run
from sayso.home import Home
from sayso.ledger.durability import Durability
from sayso.ledger.ledger import Ledger, open_store
from sayso.outbound import install_patches
from sayso.oversight import waiting
from sayso.oversight.holds import HeldCall, HoldState
from sayso.oversight.release import release
from sayso.oversight.revoke import revoke
from sayso.pipeline import (
    MAX_USER_ID,
    BudgetAlert,
    CallOptions,
    CallRequest,
    Check,
    Description,
    Done,
    GuardState,
    Mode,
    RunSettings,
    RunState,
    TaskCheck,
    Tool,
)
from sayso.recording.recorder import Recorder
from sayso.recording.redaction import Redaction
from sayso.sanitize import Detector
from sayso.spelling import unknown_key

if TYPE_CHECKING:
    from sayso.audit.erasure import Erasure
    from sayso.audit.upkeep import Upkeep
    from sayso.oversight.notifications import Notifier
    from sayso.replies import Extractor
    from sayso.screen import Classifier
    from sayso.taint.antibodies import Immunity

F = TypeVar("F", bound=Callable[..., Any])
MAX_TRACE_ID = 200


class RunOptions(TypedDict, total=False):
    """What a run can be started with. `Guard.acting` explains each of these."""

    task: str
    user: str | None
    trace_id: str | None
    done: Done | TaskCheck | None
    wait: Duration | None
    from_human: bool


class Guard:
    """Admits, runs and records tool calls. The home and the ledger are opened when they are first needed.

    Args:
        home: The folder with the secret, the keys and the ledger. By default `SAYSO_HOME`, then `~/.sayso`.
        roots: The public keys that may sign root grants. By default, those that the home lists.
        mode: "enforcing" refuses calls, "permissive" only records what it would refuse, and "disabled"
            leaves tools as they are.
        policy: A policy file or mapping. It describes tools, and binds every grant like one more link.
        checks: Your own functions of a `Call`. Each must return True for the call to run.
        check_timeout: How long those checks may take together.
        ledger: A PostgreSQL URL. By default `SAYSO_LEDGER`, then a SQLite file in the home.
        durability: What the ledger must survive. By default, each write is on disk before it runs.
        tsa: The URL of a timestamp authority, which then stamps the ledger every `tsa_every`.
        on_hold: Called with each newly held call.
        on_budget: Called in a background thread, once for each budget and period, when it is nearly spent.
        budget_alert: The share of a budget at which `on_budget` is called.
        classifier: Your own model for the injection screen.
        detectors: Your own detectors of personal data.
        extract_claims: Your own function to find the actions that a reply claims. See `Run.check_reply`.
        clock: The source of the time, for tests.
        instrument: Whether a run patches HTTP libraries and threads, so that model calls are governed.
        notify: False ignores the policy's `[notify]` and `[witness]` tables, as a trial of it should.

    Raises:
        ConfigError: A setting or the policy is wrong.

    Example:
        guard = Guard(policy="policy.toml")
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        roots: Iterable[PublicKey | str] | None = None,
        mode: Mode = "enforcing",
        policy: PolicySource | None = None,
        checks: Iterable[Check] = (),
        ledger: str | None = None,
        durability: Durability | None = None,
        tsa: str | None = None,
        tsa_every: Duration = "10m",
        check_timeout: Duration = 5,
        on_hold: Callable[[HeldCall], object] | None = None,
        on_budget: Callable[[BudgetAlert], object] | None = None,
        budget_alert: float = 0.8,
        classifier: "Classifier | None" = None,
        detectors: Iterable[Detector] = (),
        extract_claims: "Extractor | None" = None,
        clock: Callable[[], float] = time.time,
        instrument: bool = True,
        notify: bool = True,
    ) -> None:
        if mode not in get_args(Mode):
            raise ConfigError(f"mode: expected one of {', '.join(get_args(Mode))}, not {mode!r}")
        checks = tuple(expect(checks, Iterable, "checks"))
        if not all(map(callable, checks)):
            raise ConfigError("checks: each is a function that takes the call")
        self.home = Home(home)
        self.policy = None if policy is None else Policy.load(policy)
        self.instruments = expect(instrument, bool, "instrument") and mode != "disabled"
        self.recorder = Recorder(
            self.home,
            open_store(self.home, ledger, durability),  # this does not connect yet
            Redaction(
                self.home, structs.asdict(section(self.policy, "redaction", RedactionSettings)), detectors
            ),
            clock,
            roots=None if roots is None else map(PublicKey.parse, expect(roots, Iterable, "roots")),
            records_refusals=mode != "disabled",
        )
        self.state = GuardState(
            self.recorder,
            mode=mode,
            policy=self.policy,
            checks=checks,
            check_timeout=seconds(check_timeout, "check_timeout"),
            on_hold=on_hold,
            classifier=classifier,
            extract_claims=extract_claims,
        )
        self.state.budget_alerts.set_share(budget_alert)
        if on_budget is not None:
            self.state.budget_alerts.watch(on_budget)
        self._tsa = os.environ.get("SAYSO_TSA") if tsa is None else tsa
        self._tsa_every = seconds(tsa_every, "tsa_every")
        self._has_witnesses = bool(notify and self.policy and self.policy.sections["witness"])
        self._upkeep: list[Upkeep] = []
        self._notifier: Notifier | None = None
        if notify and self.policy and self.policy.sections["notify"] and mode != "disabled":
            from sayso.oversight import notifications

            self._notifier = notifications.Notifier(self.recorder, self.policy)
            self.state.budget_alerts.watch()
        self._start_background_work()

    @property
    def mode(self) -> Mode:
        """The mode: "enforcing", "permissive" or "disabled"."""
        return self.state.mode

    @property
    def enforcing(self) -> bool:
        """Whether this guard refuses calls, and does not only record them."""
        return self.state.enforcing

    @property
    def roots(self) -> list[PublicKey]:
        """The humans who are trusted to sign root grants."""
        return self.recorder.roots

    @property
    def clock(self) -> Callable[[], float]:
        """The source of the time. A test may set another."""
        return self.recorder.clock

    @clock.setter
    def clock(self, clock: Callable[[], float]) -> None:
        self.recorder.clock = clock

    @property
    def ledger(self) -> Ledger:
        """The record of everything that this guard's home has done."""
        return self.recorder.ledger

    @property
    def immunity(self) -> "Immunity":
        """The injection screen, with this guard's classifier and its home's antibodies."""
        return self.state.immunity

    # Tools

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **description: Unpack[Description]) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **description: Unpack[Description]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **description: Any) -> Any:
        """Guard a function: plain, async, or either kind of generator. Use it as a decorator.

        A tool that is not described is a write, and its results are untrusted.

        Args:
            name: The name by which grants know it. By default, the function's.
            effect: What is at stake: "read", "fetch", "change", "write" (the default) or "delete".
            cost: What a call spends, by unit: an amount, the path of an argument, or a function of arguments.
            proof: A function of some of its arguments that returns claims. They are checked after it runs.
            before: A function of some of its arguments, called before it runs. The proof gets its result as
                `before`, so that it can check what changed.
            owner: A function of some of its arguments that returns the id of the user whose object the call
                touches. The call is refused unless that is the run's `user`.
            trusted: True if no outsider can write its results, or the fields of which that holds.
            content: The arguments that are only text to pass on, and decide nothing.
            any_links: The `content` arguments that may hold a link which only untrusted content supplied.
            usual: For each argument, the values that need no trusted source. Any other value is traced.
            once: True, or the arguments that identify its effect, to refuse a repeat.
            redact: Whether the agent gets pseudonyms in place of personal data in its results.
            shell: The argument that holds a shell command, whose effects the grant's `shell` limits judge.
            patch: The same, for an argument that holds a patch in Codex's format.
            files: The same, for arguments that hold paths: "read", "read_tree", "write", "edit" or "delete".
            workdir: The argument that holds the folder where those start. By default it is the project.
            words: How a reply may say that it was done, such as "reimbursed".

        Raises:
            ConfigError: The description is wrong, or disagrees with the policy.

        Example:
            @guard.tool(cost={"usd": "amount"}, once=["order"])
            def refund(order: str, amount: int) -> str: ...
        """
        if function is None:
            return partial(self.tool, name=name, **description)
        if not callable(function) or not (name := name or getattr(function, "__name__", None)):
            raise ConfigError('`guard.tool` takes a function; to name it, write `guard.tool(name="...")`')
        bind = Binder(function)
        tool = self.state.describe(name, bind.parameters, about=function.__doc__ or "", **description)
        if self.mode == "disabled":
            return function

        def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[CallRequest, Callable[[], Any]]:
            run = self.current_run()
            request = CallRequest.read(self.state, run.state if run else None, tool, bind(args, kwargs))
            return request, partial(function, *args, **kwargs)

        wrapper = through_pipeline(function, prepare, tool)
        # So that an adapter can tell, and does not check and charge the same call twice.
        vars(wrapper)["sayso_tool"] = self, tool, function
        return wrapper

    def request(
        self,
        run: Run | None,
        tool: Tool,
        arguments: Mapping[str, Any] | str,
        cost: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> CallRequest:
        """Make a request for the pipeline. This is for sayso's own surfaces: see `CallRequest`."""
        request = CallRequest.read(self.state, run.state if run else None, tool, arguments, cost)
        return request.changed(**options) if options else request

    # Runs

    def acting(
        self, identity: Identity, grant: Grant | GrantSource | str, **options: Unpack[RunOptions]
    ) -> Acting:
        """Start a run. Tool calls inside the `with` or `async with` block are checked against `grant`.

        Args:
            identity: The agent's own key.
            grant: A grant that names that key, its text, or a `GrantFile`.
            task: The human's own words. The values in them are trusted.
            user: The id of the end user whom the agent serves. Take it from your sign-in, never from a model.
            trace_id: The id of the conversation or job. Runs that share it share their taint.
            done: Claims and expected writes, which are checked when the block ends.
            wait: How long a held call waits for a human's answer before it raises `Held`.
            from_human: Trust `task` although its trace is tainted, as in a later turn of a conversation.

        Raises:
            Denied: The grant is not valid, or `identity` does not hold it.
            ConfigError: One of the grant's limits could never apply to this guard's tools.
            Unproven: At the end of the block, `done` is not confirmed.

        Example:
            with guard.acting(bot, grant, task="Refund order A-17") as run:
                refund("A-17", 40)
        """
        return Acting(partial(self.start, expect(identity, Identity, "acting"), grant, **options))

    def start(
        self, holder: Identity | PublicKey, grant: Grant | GrantSource | str, **options: Unpack[RunOptions]
    ) -> Run:
        """Begin a run without making it current. Give a `PublicKey` only once its holder has proved it."""
        settings = _run_settings(options)
        if isinstance(grant, GrantSource) and isinstance(holder, Identity):
            holder, grant = grant.held_by(holder)
        identity = holder if isinstance(holder, Identity) else None
        key = holder.public if isinstance(holder, Identity) else holder
        outer = current_run()
        try:
            compiled = self.state.compile(Grant.parse(grant))
            if self.mode != "disabled":
                compiled.chain.grant.check_held_by(key)
            self.state.check_limits_apply(compiled)
            state = RunState(self.state, compiled, identity, settings, outer.state if outer else None)
        except Denied as error:
            soon(partial(self.recorder.refused, "run", error, key, settings.trace_id))
            raise
        if self.instruments:
            install_patches()
        watch_forks()
        self._start_background_work()  # again, in case the guard was closed
        state.begin()
        return Run(self, state, outer)

    def current_run(self) -> Run | None:
        """The innermost run of this guard in this thread or task."""
        run = current_run()
        while run is not None and run.guard is not self:
            run = run.outer
        return run

    # What humans do

    def revoke(self, target: Grant | str | PublicKey, *, by: Identity, reason: str = "") -> int:
        """Stop a grant and everything delegated from it, from the next call on. Returns the entry.

        Args:
            target: A grant, the id of its last link, or a public key, to stop all that it holds now.
            by: A key at or above the link.
            reason: For the record.

        Raises:
            Denied: `by` may not revoke it.
        """
        return revoke(self.recorder, target, expect(by, Identity, "by"), reason)

    def pending(
        self,
        *,
        limit: int | None = None,
        after: int = -1,
        tool: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        conversation: str | None = None,
    ) -> list[HeldCall]:
        """The calls that wait for a human's answer, oldest first.

        Args:
            limit: The most to return.
            after: The `entry` of the last call on the page before.
            tool: Only calls of this tool.
            user: Only calls for the end user with this id.
            agent: Only calls under a chain that has this name in it.
            conversation: Only calls with this trace id.
        """
        tag = user and self.recorder.redaction.user_tag(user)
        queue = self.state.approvals.queue
        return queue.pending(limit, after, tool=tool, user=tag, agent=agent, conversation=conversation)

    def standing(self) -> list[HeldCall]:
        """The standing approvals that are in force, newest first, each with the call that it began with."""
        return self.state.approvals.queue.standing()

    def approve(
        self, id: str, *, by: Identity, comment: str = "", scope: Scope = "call", ttl: Duration | None = None
    ) -> HoldState:
        """Approve a held call. Returns "approved", or "waiting" if more people must approve.

        Args:
            id: The hold's id, from `Held.id` or `pending`.
            by: One of its approvers.
            comment: For the record.
            scope: "call" is for one use. "conversation" and "always" also cover later calls of this tool
                with the same steering values, in this conversation or in any.
            ttl: How long the approval can be used. By default an hour, a day or 30 days, by its scope.

        Raises:
            Denied: No call waits under this id, `by` may not answer it, or it could not run anyway.
        """
        lasts = None if ttl is None else seconds(ttl, "ttl")
        return self.state.approvals.answers.give(id, by, "approved", comment, scope, lasts)

    def reject(self, id: str, *, by: Identity, comment: str = "") -> HoldState:
        """Refuse a held call and its later tries. The agent sees `comment`. It raises as `approve` does."""
        return self.state.approvals.answers.give(id, by, "rejected", comment)

    def reopen(self, id: str, *, by: Identity, comment: str = "") -> HoldState:
        """Lift a rejection, so that the next try is decided afresh. It raises as `approve` does."""
        return self.state.approvals.answers.give(id, by, "reopened", comment)

    def withdraw(self, id: str, *, by: Identity, comment: str = "") -> HoldState:
        """Take back an unused or a standing approval, or your own while the call waits for others."""
        return self.state.approvals.answers.give(id, by, "withdrawn", comment)

    def wait(self, id: str, timeout: Duration) -> HoldState:
        """Wait for the answer to a held call. Returns "approved", "rejected", "closed" or still "waiting"."""
        return waiting.wait(partial(self.state.approvals.state, id), seconds(timeout, "timeout"))

    async def wait_async(self, id: str, timeout: Duration) -> HoldState:
        """Like `wait`, on an event loop."""
        return await waiting.wait_async(partial(self.state.approvals.state, id), seconds(timeout, "timeout"))

    def on_answer(self, id: str, callback: Callable[[HoldState], object], timeout: Duration = "1d") -> None:
        """Call back from a thread when a held call is answered, or when `timeout` has passed."""
        waiting.notify(partial(self.state.approvals.state, id), seconds(timeout, "timeout"), callback)

    def release(self, entry: int, *, by: Identity, comment: str = "") -> int:
        """Let a `once` call whose outcome is unknown be tried again. Returns the new entry.

        Args:
            entry: The call's decision, which the refusal of its repeat names.
            by: One of the grant's approvers.
            comment: For the record.

        Raises:
            Denied: The call is known to be done, or `by` may not release it.
        """
        return release(self.recorder, expect(entry, int, "entry"), expect(by, Identity, "by"), comment)

    def correct(self, entry: int, *, cost: Mapping[str, object], by: Identity, reason: str) -> int:
        """Set what a call really cost, such as from the provider's bill. Returns the new entry.

        Args:
            entry: The call's decision or its outcome.
            cost: The right amounts, by unit. Other units keep their charge.
            by: The root of the call's grant.
            reason: For the record.

        Raises:
            Denied: `by` is not that root.
            ConfigError: The entry is no finished call, or was not charged in those units.
        """
        from sayso.oversight.corrections import correct_charge

        return correct_charge(
            self.recorder, expect(entry, int, "entry"), cost, expect(by, Identity, "by"), reason
        )

    def erase(self, *, by: Identity, reason: str, **which: Any) -> "Erasure":
        """Remove entries' bodies from disk. Spend, revocations and the log's tree are kept.

        Args:
            by: A trusted root.
            reason: For the record.
            **which: Any of `entries`, `run`, `user`, `before` and `subject`. An entry must meet them all.

        Raises:
            Denied: `by` is not a trusted root.
            ConfigError: Nothing was chosen, or the run is unknown.
        """
        from sayso.audit.erasure import erase

        return erase(self.recorder, by=by, reason=reason, **which)

    # The end

    def _start_background_work(self) -> None:
        if self._notifier:
            self._notifier.start()
        if self._upkeep or self.mode == "disabled":
            return
        if self._tsa:
            from sayso.audit.timestamping import keep_timestamping

            self._upkeep.append(keep_timestamping(self.recorder, self._tsa, self._tsa_every))
        if self._has_witnesses:
            from sayso.audit.witnessing import keep_cosigning, witness_settings

            self._upkeep.append(keep_cosigning(self.recorder, witness_settings(self.policy)))

    def close(self) -> None:
        """Seal the ledger and let go of it. The guard opens it again if it is used again."""
        self.state.budget_alerts.wait()  # first, so that an alert is on record before the last sending
        while self._upkeep:
            self._upkeep.pop().close()
        if self._notifier:
            self._notifier.close()
        self.recorder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _run_settings(options: RunOptions) -> RunSettings:
    for name in options.keys() - RunOptions.__annotations__.keys():
        raise unknown_key("acting", name, RunOptions.__annotations__)
    trace_id = options.get("trace_id")
    if trace_id is not None and not (isinstance(trace_id, str) and 0 < len(trace_id) <= MAX_TRACE_ID):
        raise ConfigError(f"trace_id: expected 1 to {MAX_TRACE_ID} characters")
    user = options.get("user")
    if user is not None and not (isinstance(user, str) and 0 < len(user) <= MAX_USER_ID):
        raise ConfigError(f"user: expected the end user's id, as text of 1 to {MAX_USER_ID} characters")
    done = options.get("done")
    if done is not None and not isinstance(done, TaskCheck):
        done = TaskCheck(done)
    wait = options.get("wait")
    return RunSettings(
        task=expect(options.get("task") or "", str, "task"),
        trace_id=trace_id,
        user=user,
        done=done,
        wait=0 if wait is None else seconds(wait, "wait"),
        from_human=options.get("from_human", False),
    )
