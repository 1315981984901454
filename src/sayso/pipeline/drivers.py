"""(10) Running a tool between its decision and its outcome: plain, async, and both kinds of generator.

However the tool ends, by a result, an error or a closed stream, exactly one outcome is recorded.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from sayso.authority.call import SCALARS
from sayso.concurrency.loops import patiently
from sayso.errors import TrustError
from sayso.pipeline.entry_points import admit, admit_async, decide, decide_async
from sayso.pipeline.outcome import OpenCall
from sayso.pipeline.request import CallRequest, Decision

_CLOSED_EARLY = "its stream was closed before the end"
_NOWHERE = nullcontext()
# The innermost call whose tool is running here. Generators do not set it.
running_call: ContextVar[OpenCall | None] = ContextVar("sayso_running_call", default=None)
# From a function's `args` and `kwargs` to its request, and the function with them bound.
Prepare = Callable[[tuple[Any, ...], dict[str, Any]], tuple[CallRequest | OpenCall, Callable[[], Any]]]


@contextmanager
def _inside(decision: Decision) -> Iterator[None]:
    """The span and the surface's scope, for one step of the tool. Most calls have neither."""
    span = decision.span
    scope = decision.request.scope
    with span.inside() if span else _NOWHERE, scope() if scope else _NOWHERE:
        yield


def call(request: CallRequest, run_tool: Callable[[], Any]) -> Any:
    """Take a call through the whole pipeline, and return what the agent may see of its result."""
    return complete(OpenCall(decide(request)), run_tool)


def complete(open_call: OpenCall, run_tool: Callable[[], Any]) -> Any:
    """Run an admitted tool and record its outcome."""
    decision = open_call.decision
    token = running_call.set(open_call)
    try:
        if decision.span or decision.request.scope:
            with _inside(decision):
                result = run_tool()
        else:
            result = run_tool()
    except BaseException as error:
        open_call.fail(error)
        raise
    finally:
        running_call.reset(token)
    if type(result) in SCALARS:
        return open_call.finish(result)
    # A plain function, such as another decorator, can hand back work that has yet to happen.
    if type(result) is CoroutineType:
        return complete_async(open_call, lambda: result)
    if type(result) is AsyncGeneratorType:
        return async_stream_function(lambda *_: (open_call, lambda: result))()
    if type(result) is GeneratorType:
        return _iterate(open_call, result)
    if _is_lazy(result, redacts=open_call.request.tool.redact):
        return _iterate(open_call, (item for item in result))
    return open_call.finish(result)


def _is_lazy(result: object, *, redacts: bool) -> bool:
    """Whether a result is a plain iterator, whose items can be screened as they come."""
    if not isinstance(result, Iterator):
        return False
    module = type(result).__module__
    # A CSV row is only as sensitive as its header says, so a reader cannot be redacted row by row.
    return module in ("builtins", "itertools") or (module == "_csv" and not redacts)


async def call_async(request: CallRequest, run_tool: Callable[[], Awaitable[Any]]) -> Any:
    """Like `call`, for an async tool."""
    return await complete_async(OpenCall(await decide_async(request)), run_tool)


async def complete_async(open_call: OpenCall, run_tool: Callable[[], Awaitable[Any]]) -> Any:
    """Like `complete`, for an async tool."""
    decision = open_call.decision
    outer = running_call.get()
    running_call.set(open_call)
    try:
        if decision.span or decision.request.scope:
            with _inside(decision):
                result = await run_tool()
        else:
            result = await run_tool()
    except BaseException as error:
        await patiently(partial(open_call.fail, error))
        raise
    finally:
        if running_call.get() is open_call:  # an abandoned coroutine is closed in some other context
            running_call.set(outer)
    return await patiently(partial(open_call.finish, result))


def stream(request: CallRequest, start: Callable[[], Generator[Any, Any, Any]]) -> Generator[Any, Any, Any]:
    """Like `call`, for a generator. Each item is screened on its way out."""
    return _iterate(admit(request), start())


def _iterate(open_call: OpenCall, source: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    advance = partial(source.send, None)
    try:
        while True:
            try:
                with _inside(open_call.decision):
                    item = advance()
            except StopIteration as stop:
                return open_call.finish(stop.value)
            except BaseException as error:
                open_call.fail(error)
                raise
            item = open_call.piece(item)
            try:
                advance = partial(source.send, (yield item))
            except GeneratorExit:
                with suppress(TrustError):
                    open_call.abandon(_CLOSED_EARLY)
                raise
            except BaseException as error:
                advance = partial(source.throw, error)
    finally:
        source.close()


def async_stream_function(prepare: Prepare) -> Callable[..., AsyncGenerator[Any, Any]]:
    """Make the wrapper of an async generator. One cannot hand over to another, so it is made here."""

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        request, start = prepare(args, kwargs)
        open_call = request if isinstance(request, OpenCall) else await admit_async(request)
        source = start()
        advance = partial(source.asend, None)
        try:
            while True:
                try:
                    with _inside(open_call.decision):
                        item = await advance()
                except StopAsyncIteration:
                    break
                except BaseException as error:
                    await patiently(partial(open_call.fail, error))
                    raise
                item = await patiently(partial(open_call.piece, item))
                try:
                    advance = partial(source.asend, (yield item))
                except GeneratorExit:
                    with suppress(TrustError):
                        await patiently(partial(open_call.abandon, _CLOSED_EARLY))
                    raise
                except BaseException as error:
                    advance = partial(source.athrow, error)
        finally:
            await source.aclose()
        await patiently(partial(open_call.finish, None))

    return wrapper
