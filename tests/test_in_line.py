"""Work that tasks hand to the shared thread keeps its order, its own errors and its own context."""

import asyncio
import threading
from contextvars import ContextVar
from functools import partial

import pytest

from sayso.concurrency.loops import off_loop

whose = ContextVar("whose")


def test_each_task_gets_its_own_result_in_order():
    resumed = []

    def work():
        if whose.get() == 3:
            raise ValueError("three")
        return whose.get()

    async def task(number):
        whose.set(number)
        try:
            resumed.append(await off_loop(work, in_order=True))
        except ValueError as error:
            resumed.append(str(error))

    async def main():
        await asyncio.gather(*map(task, range(6)))
        await task(6)

    asyncio.run(main())
    assert resumed == [0, 1, 2, "three", 4, 5, 6]


def test_work_that_waits_its_turn_is_done_and_handed_over_if_its_task_is_cancelled():
    gate = threading.Event()
    handed_over = threading.Event()

    async def main():
        first = asyncio.create_task(off_loop(partial(gate.wait, 10), in_order=True))
        second = asyncio.create_task(off_loop(lambda: handed_over, threading.Event.set, in_order=True))
        await asyncio.sleep(0)
        second.cancel()
        with pytest.raises(asyncio.CancelledError):
            await second
        gate.set()
        assert await first
        assert await asyncio.to_thread(handed_over.wait, 10)

    asyncio.run(main())
