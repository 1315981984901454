"""Driving a tool through the pipeline: plain, async, and both kinds of generator."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from sayso.authority.call import SCALARS
from sayso.errors import Denied, Held, TrustError
from sayso.guard import telemetry
from sayso.guard.attempt import Attempt
from sayso.guard.running import Running
from sayso.guard.waiting import off_loop, on_loop, patiently, without_waiting
from sayso.ledger.store import WouldBlock

_CLOSED_EARLY = "its stream was closed before the end"
_NOWHERE = nullcontext()


def _inside(attempt: Attempt) -> AbstractContextManager[object]:
    """The span and the surface's scope, for one step of the tool. Most calls have neither."""
    return _scoped(attempt) if attempt.span or attempt.scope else _NOWHERE


@contextmanager
def _scoped(attempt: Attempt) -> Iterator[None]:
    with telemetry.inside(attempt), attempt.scope() if attempt.scope else _NOWHERE:
        yield


def admit(attempt: Attempt) -> Running:
    """Admit a call. If it is held, wait as its run asks, unless that would stall an event loop."""
    try:
        return attempt.admit()
    except Held as held:
        wait = attempt.run._wait if attempt.run and not on_loop() else 0
        if not wait or attempt.guard.wait(held.id, wait) not in ("approved", "rejected"):
            raise
    running = attempt.admit()
    if not attempt.is_unchanged():
        _refuse_changed(running)
    return running


async def admit_async(attempt: Attempt) -> Running:
    try:
        return await _admit_async(attempt)
    except Held as held:
        wait = attempt.run._wait if attempt.run else 0
        if not wait or await attempt.guard.wait_async(held.id, wait) not in ("approved", "rejected"):
            raise
    return await _admit_async(attempt)


async def _admit_async(attempt: Attempt) -> Running:
    def cancelled() -> None:
        Running(attempt).withdraw("it was cancelled")

    attempt.caller_flushes = True  # decide on the spot, and leave only the wait for the disk to a thread
    try:
        running = without_waiting(attempt.admit)
    except WouldBlock:
        running = None
    finally:
        attempt.caller_flushes = False
    if running is None:
        import asyncio

        attempt.loop = asyncio.get_running_loop()
        running = await off_loop(attempt.admit, cancelled)
    elif attempt.unflushed:
        try:
            await off_loop(partial(attempt.guard.ledger.flush, attempt.entry), cancelled, in_order=True)
        except TrustError as error:
            telemetry.end(attempt, "denied", error)
            raise
    else:
        return running
    if not attempt.is_unchanged():  # other tasks have run meanwhile
        await patiently(partial(_refuse_changed, running))
    return running


def _refuse_changed(running: Running) -> None:
    refusal = running.attempt.refusal("changed", "its arguments changed while it waited")
    running.withdraw(refusal.reason)
    raise Denied(refusal.reason, code=refusal.code, entry=running.entry)


def call(attempt: Attempt, run_tool: Callable[[], Any]) -> Any:
    running = admit(attempt)
    try:
        # (4) Run.
        if attempt.span is None and attempt.scope is None:
            result = run_tool()
        else:
            with _scoped(attempt):
                result = run_tool()
    except BaseException as error:
        running.fail(error)
        raise
    if type(result) in SCALARS:
        return running.finish(result)
    # A plain function, such as another decorator, can hand back work that has yet to happen.
    if type(result) is CoroutineType:
        return complete_async(running, lambda: result)
    if type(result) is AsyncGeneratorType:
        return stream_async(lambda *_: (running, lambda: result))()
    # A CSV row is only as sensitive as its header says, so a reader cannot be redacted row by row.
    lazy = ("builtins", "itertools") if attempt.tool.redact else ("builtins", "itertools", "_csv")
    if isinstance(result, Iterator) and type(result).__module__ in lazy:
        return _iterate(running, result if type(result) is GeneratorType else (item for item in result))
    return running.finish(result)


async def call_async(attempt: Attempt, run_tool: Callable[[], Awaitable[Any]]) -> Any:
    return await complete_async(await admit_async(attempt), run_tool)


async def complete_async(running: Running, run_tool: Callable[[], Awaitable[Any]]) -> Any:
    try:
        with _inside(running.attempt):
            result = await run_tool()
    except BaseException as error:
        await patiently(partial(running.fail, error))
        raise
    return await patiently(partial(running.finish, result))


def stream(attempt: Attempt, start: Callable[[], Generator[Any, Any, Any]]) -> Generator[Any, Any, Any]:
    return _iterate(admit(attempt), start())


def _iterate(running: Running, source: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    attempt = running.attempt
    advance = partial(source.send, None)
    try:
        while True:
            try:
                with _inside(attempt):
                    item = advance()
            except StopIteration as stop:
                return running.finish(stop.value)
            except BaseException as error:
                running.fail(error)
                raise
            item = running.piece(item)
            try:
                advance = partial(source.send, (yield item))
            except GeneratorExit:
                with suppress(TrustError):
                    running.abandon(_CLOSED_EARLY)
                raise
            except BaseException as error:
                advance = partial(source.throw, error)
    finally:
        source.close()


def stream_async(prepare: Callable[..., tuple[Attempt | Running, Callable[[], Any]]]) -> Callable[..., Any]:
    """An async generator cannot hand over to another, so this makes the tool's wrapper itself."""

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, start = prepare(args, kwargs)
        running = call if isinstance(call, Running) else await admit_async(call)
        attempt, source = running.attempt, start()
        advance = partial(source.asend, None)
        try:
            while True:
                try:
                    with _inside(attempt):
                        item = await advance()
                except StopAsyncIteration:
                    break
                except BaseException as error:
                    await patiently(partial(running.fail, error))
                    raise
                item = await patiently(partial(running.piece, item))
                try:
                    advance = partial(source.asend, (yield item))
                except GeneratorExit:
                    with suppress(TrustError):
                        await patiently(partial(running.abandon, _CLOSED_EARLY))
                    raise
                except BaseException as error:
                    advance = partial(source.athrow, error)
        finally:
            await source.aclose()
        await patiently(partial(running.finish, None))

    return wrapper
