"""Which run is current. Threads and tasks each have their own, so none sees another's authority."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any

from sayso.authority.grant import Origin, current_origin
from sayso.guard.waiting import off_loop

if TYPE_CHECKING:
    from sayso.guard.run import Run
    from sayso.guard.tool import Tool

active: ContextVar[Run | None] = ContextVar("sayso_run", default=None)
# A task inherits `active` whether or not it works for that run. This says whether it does, at this moment.
membership: ContextVar[Callable[[], bool] | None] = ContextVar("sayso_membership", default=None)
# An adapter that has admitted a call leaves its tool here, for that tool's decorator to take, once.
admitted: ContextVar[list[Tool] | None] = ContextVar("sayso_admitted", default=None)
stated_reason: ContextVar[str] = ContextVar("sayso_reason", default="")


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


def _origin() -> Origin | None:
    run = current_run()
    return run._origin() if run else None


class Acting:
    """Makes a run current for a block, under `with` or `async with`."""

    def __init__(self, open_run: Callable[[], Run], *, ends: bool = True) -> None:
        self._open = open_run
        self._ends = ends
        self._entered: list[tuple[Run, Token[Any], Token[Any], Token[Any]]] = []

    def __enter__(self) -> Run:
        run = self._open()
        self._entered.append((run, active.set(run), current_origin.set(_origin), membership.set(None)))
        return run

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if self._ends:
                self._entered[-1][0].end(failed=kind is not None)
        finally:
            self._leave()

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(self, kind: object, *_: object) -> None:
        run = self._entered[-1][0]
        if not (self._ends and run._done):
            return self.__exit__(kind)
        import asyncio

        loop = asyncio.get_running_loop()
        try:
            return await off_loop(lambda: run.end(failed=kind is not None, loop=loop))
        finally:
            self._leave()

    def _leave(self) -> None:
        _, run_token, origin_token, membership_token = self._entered.pop()
        membership.reset(membership_token)
        current_origin.reset(origin_token)
        active.reset(run_token)
