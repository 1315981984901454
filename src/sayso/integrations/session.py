"""An agent's work in one run: its tool calls, its model calls and the history that it was given.

Each result is taken in once: when its tool returns, or else from a history.
"""

import json
import re
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any, Self

from sayso import pipeline
from sayso.authority.limits import MODEL
from sayso.authority.traits import Traits
from sayso.concurrency.blocking import holding
from sayso.concurrency.loops import patiently, soon
from sayso.errors import Denied, Held
from sayso.guard.decorator import admitted
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.instrumentation.subagents import calling
from sayso.integrations.endings import Ending
from sayso.integrations.history import PastResult, recall
from sayso.outbound import assigned, model_requests
from sayso.pipeline import CallRequest, OpenCall, Tool

_WORDLESS = re.compile(r"-?(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,17})?|true|false|null")
_HTTP_CLIENTS = {"openai", "anthropic", "google", "groq", "mistralai", "cohere", "ollama", "botocore"}
_used_the_wire: dict[tuple[type, str], bool] = {}  # by the latest call of each kind of model


def as_value(result: Any) -> Any:
    """A number that a framework has turned into text is still a number, and taints nothing."""
    return json.loads(result) if type(result) is str and _WORDLESS.fullmatch(result) else result


class _Inside:
    """The context of an admitted tool."""

    def __init__(self, session: "Session", tool: Tool) -> None:
        self._acting = session.current()
        self._pass = [tool]

    def __enter__(self) -> None:
        self._acting.__enter__()
        self._tokens = calling.set(True), admitted.set(self._pass)

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._pass.clear()
        admitted.reset(self._tokens[1])
        calling.reset(self._tokens[0])
        self._acting.__exit__(kind, error, trace)
        if isinstance(error, Held):  # this tool has begun, so pausing and resuming would run it twice
            raise Denied(error.reason, code=error.code, entry=error.entry) from error


class Session:
    """`run` is None outside any run, which an enforcing guard refuses. `own` are the runs to end."""

    def __init__(self, guard: Guard, run: Run | None, *own: Run) -> None:
        self.guard = guard
        self.run = run
        self.own = list(own)
        self.ending = Ending(None)
        self.hears_user = False  # whether messages in the user's role can be trusted
        self.known: set[str] = set()  # the calls that this run made itself
        self._unread: deque[PastResult] = deque()
        self._reading = threading.Lock()

    def current(self) -> AbstractContextManager[Any]:
        """Make the run current for a block."""
        return self.run.resumed() if self.run else nullcontext()

    def end(self) -> None:
        """End the runs that were started for this work."""
        if not self.own:  # the enclosing run goes on, and has no more use for this check
            self.ending.release_task()
        for run in self.own:
            run.end()

    def trust(self, words: Iterable[str]) -> None:
        """Trust what the user or the developer wrote, unless a model may have written it in their place."""
        if self.run and self.hears_user:
            for text in filter(None, words):
                self.run.told(text)

    def read(self, past: PastResult) -> None:
        """Note a result in a history for `catch_up`, unless it is that of a call which this run made."""
        if self.run and past.call_id not in self.known:
            self._unread.append(past)

    def catch_up(self) -> None:
        """Take in the results that were noted, in order. It may be started again after `WouldBlock`."""
        if not (self.run and self._unread):
            return
        with holding(self._reading):
            while self._unread:
                recall(self.run, self._unread[0])
                self._unread.popleft()

    async def catch_up_async(self) -> None:
        """Like `catch_up`, on an event loop."""
        if self._unread:
            await patiently(self.catch_up)

    def request(
        self, call_id: str, tool: Tool, arguments: Mapping[str, Any] | str, context: Any
    ) -> CallRequest:
        """The request for one of the agent's tool calls. `context` is the framework's own."""
        self.known.add(call_id)
        return self.guard.request(
            self.run, tool, arguments, scope=partial(_Inside, self, tool), context=context
        )


@lru_cache(maxsize=256)
def _model_tool(name: str) -> Tool:
    return Tool(MODEL + name, Traits(effect="read"), operation="chat")


class ModelCall:
    """A request over HTTP is admitted and metered on the wire. Any other model call is admitted here.

    For a stream, enter this, take each step `inside()`, and set `tokens` before the end.
    """

    tokens = 0
    _running: OpenCall | None = None
    _was_sent = False

    def __init__(self, session: Session, model: object, name: str) -> None:
        self._session = session
        self._tool = _model_tool(name)
        self._kind = (type(model), name)
        run = session.run
        known = _used_the_wire.get(self._kind)
        if run and known is None:  # a guess must not let a model be asked that the grant does not name
            clients = (type(getattr(model, attribute, None)) for attribute in ("client", "_client"))
            has_client = any(client.__module__.partition(".")[0] in _HTTP_CLIENTS for client in clients)
            known = has_client and not run.state.grant.rules.tool_refusal(self._tool.name)
        self._on_the_wire = run and known  # whose hooks govern only inside a run

    def _request(self) -> CallRequest:
        run = self._session.run
        # One token is reserved, so that a budget that has run out stops the next call.
        request = self._session.guard.request(run, self._tool, {}, {"tokens": 1})
        if run and run.limits.pinned:
            return request.changed(
                objection=request.refusal("unsupported", "only a request over HTTP can be pinned")
            )
        return request

    def _sending(self) -> None:
        running = self._running
        self._running = None
        self._was_sent = True
        if running:
            soon(partial(running.withdraw, "it is charged as a request over HTTP"))

    @contextmanager
    def inside(self) -> Iterator[None]:
        """The context in which the model's client works."""
        with assigned(model_requests, self._sending), self._session.current():
            yield

    def _settle(self, error: BaseException | None) -> None:
        if self._was_sent or not error:
            _used_the_wire[self._kind] = self._was_sent
        if self._running and error:  # only its kind: a model's error may quote the prompt
            self._running.abandon(type(error).__name__, cost={"tokens": self.tokens})
        elif not (self._was_sent or error):
            # With no call open, the client has a transport of its own, and is recorded only now.
            self._running = self._running or pipeline.admit(self._request(), wait=False)
            self._running.finish(None, cost={"tokens": self.tokens})

    def ask(self, work: Callable[[], Any], tokens_in: Callable[[Any], int]) -> Any:
        """Admit the call, ask the model by `work`, and charge the tokens in its answer."""
        self._session.catch_up()
        self._running = None if self._on_the_wire else pipeline.admit(self._request())
        try:
            with self.inside():
                self.tokens = tokens_in(answer := work())
        except BaseException as error:
            self._settle(error)
            raise
        self._settle(None)
        return answer

    async def ask_async(self, work: Callable[[], Awaitable[Any]], tokens_in: Callable[[Any], int]) -> Any:
        """Like `ask`, on an event loop."""
        async with self:
            with self.inside():
                self.tokens = tokens_in(answer := await work())
        return answer

    async def __aenter__(self) -> Self:
        await self._session.catch_up_async()
        self._running = None if self._on_the_wire else await pipeline.admit_async(self._request())
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await patiently(partial(self._settle, error))
