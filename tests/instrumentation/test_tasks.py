import asyncio
import collections
import contextvars

import anyio
import httpx
import openai
import pytest
import uvloop

import sayso
from sayso import Denied
from tests.llm.asking import HELLO

SMALL = {"refund": {"amount": {"max": 10}}}


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run_loop(request):
    return request.param


@pytest.fixture
def refund(world):
    @world.guard.tool
    async def refund(amount):
        world.ran.append(amount)
        return amount

    return refund


async def outcome(work):
    try:
        await work
    except Denied as refusal:
        return refusal.code
    return "ran"


async def in_asyncio_group(step):
    async with asyncio.TaskGroup() as group:
        group.create_task(step())
        await asyncio.sleep(0.01)


async def in_anyio_group(step):
    async with anyio.create_task_group() as group:
        group.start_soon(step)
        await asyncio.sleep(0.01)


async def as_completed(step):
    for done in asyncio.as_completed([step()]):
        await done


async def handed_over(step):
    task = asyncio.create_task(step(), context=contextvars.copy_context())
    await asyncio.sleep(0.01)
    await task


async def job(work):
    return await work


async def in_turn(step):
    first = asyncio.create_task(job(asyncio.sleep(0.01)))
    second = asyncio.create_task(job(step()))
    await first
    await second


async def in_turn_from_a_list(step):
    tasks = [asyncio.create_task(job(work)) for work in (asyncio.sleep(0.01), step())]
    for task in tasks:
        await task


WAYS_TO_WAIT = {
    "await": lambda step: asyncio.create_task(step()),
    "gather": lambda step: asyncio.gather(step()),
    "wait": lambda step: asyncio.wait([asyncio.create_task(step())]),
    "wait_for": lambda step: asyncio.wait_for(step(), 10),
    "shield": lambda step: asyncio.shield(step()),
    "nested": lambda step: asyncio.gather(asyncio.wait_for(in_asyncio_group(step), 10)),
    "to_thread": lambda step: asyncio.to_thread(lambda: asyncio.run(step())),
    "anyio thread": lambda step: anyio.to_thread.run_sync(anyio.from_thread.run, step),
    "as_completed": as_completed,
    "asyncio group": in_asyncio_group,
    "anyio group": in_anyio_group,
    "context": handed_over,
    "in turn": in_turn,
    "in turn, from a list": in_turn_from_a_list,
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_task_that_the_run_waits_for_has_the_run(world, refund, run_loop, way):
    outcomes = []

    async def step():
        await asyncio.sleep(0)
        outcomes.extend([await outcome(refund(5)), await outcome(refund(900))])

    async def main():
        with world.acting(tools=SMALL):
            await WAYS_TO_WAIT[way](step)

    run_loop(main())
    assert (outcomes, world.ran) == (["ran", "argument"], [5])


@pytest.mark.parametrize(("is_awaited_in_turn", "expected"), [(True, "argument"), (False, "no_run")])
def test_a_task_keeps_its_standing_while_its_creator_wakes_up(
    world, refund, run_loop, is_awaited_in_turn, expected
):
    outcomes = []

    async def work(turns):
        for _ in range(turns):
            if turns > 2:
                outcomes.append(await outcome(refund(900)))
            await asyncio.sleep(0)

    async def main():
        with world.acting(tools=SMALL):
            await refund(5)  # opens the ledger, so that later calls need no thread
            first = asyncio.create_task(work(2) if is_awaited_in_turn else asyncio.sleep(0))
            second = asyncio.create_task(work(6))
            await first
            while not (is_awaited_in_turn or second.done()):
                await asyncio.sleep(0)
            await second

    run_loop(main())
    assert (outcomes, world.ran) == ([expected] * 6, [5])


def test_a_loop_that_a_run_starts_has_the_run(world, refund, run_loop):
    async def main():
        return await refund(5)

    with world.acting():
        assert run_loop(main()) == 5
        loop = uvloop.new_event_loop()
        assert loop.run_until_complete(main()) == 5
        loop.close()


def test_a_task_that_is_one_call_needs_no_waiter_but_ends_with_the_run(world, refund, run_loop):
    count = world.tool("count", returns=3)

    async def main():
        with world.acting():
            calls = [refund(1), asyncio.wait_for(refund(2), 10), asyncio.to_thread(count)]
            tasks = [asyncio.create_task(call) for call in calls]
            while not all(task.done() for task in tasks):
                await asyncio.sleep(0.01)
            leftover = asyncio.create_task(refund(4))
        return [task.result() for task in tasks], await outcome(leftover)

    assert run_loop(main()) == ([1, 2, 3], "no_run")


class Desk:
    """A worker that is started when it is first needed, and then does everyone's jobs."""

    def __init__(self, start=asyncio.create_task):
        self.jobs = collections.deque()
        self.start = start
        self.worker = None

    async def serve(self):
        while True:
            while not self.jobs:
                await asyncio.sleep(0.001)
            job, answer = self.jobs.popleft()
            answer.set_result(await outcome(job()))

    async def do(self, job):
        self.worker = self.worker or self.start(self.serve())
        answer = asyncio.Future()
        self.jobs.append((job, answer))
        return await answer


def kept_in_a_set(coroutine):
    task = asyncio.create_task(coroutine)
    task.add_done_callback({task}.discard)
    task.add_done_callback(lambda _: None)
    return task


@pytest.mark.parametrize("start", ["create_task", "ensure_future", "callbacks", "the app's group"])
@pytest.mark.parametrize("way", ["await", "gather", "wait_for", "asyncio group", "anyio group", "to_thread"])
def test_a_worker_does_not_serve_others_on_the_grant_of_the_run_that_started_it(world, refund, start, way):
    async def second_user(desk):
        async def with_own_run(amount):
            with run.resumed():
                await refund(amount)

        outcomes = []

        async def step():
            outcomes.append(await outcome(refund(900)))

        with world.acting(tools=SMALL) as run:
            await desk.do(lambda: WAYS_TO_WAIT[way](step))
            outcomes.append(await desk.do(lambda: asyncio.create_task(refund(900))))
            outcomes.append(await desk.do(lambda: with_own_run(900)))
            outcomes.append(await desk.do(lambda: with_own_run(5)))
        return outcomes

    async def main():
        async with asyncio.TaskGroup() as group:
            starts = {"callbacks": kept_in_a_set, "the app's group": group.create_task}
            desk = Desk(starts.get(start) or getattr(asyncio, start))
            with world.acting():
                await desk.do(lambda: asyncio.sleep(0))
                outcomes = await asyncio.create_task(second_user(desk), context=contextvars.Context())
            desk.worker.cancel()
        return outcomes

    assert asyncio.run(main()) == ["no_run", "no_run", "argument", "ran"]
    assert world.ran == [5]


def test_a_queue_worker_that_only_another_run_awaits_has_no_run(world, refund, run_loop):
    async def serve(jobs):
        return await outcome(refund(await jobs.get()))

    async def second_user(jobs, worker):
        with world.acting(tools=SMALL):
            await jobs.put(900)
            return await worker

    async def main():
        jobs = asyncio.Queue()
        with world.acting():
            worker = asyncio.create_task(serve(jobs))
            return await asyncio.create_task(second_user(jobs, worker), context=contextvars.Context())

    assert (run_loop(main()), world.ran) == ("no_run", [])


@pytest.mark.parametrize("kept_in", ["a variable", "the app"])
def test_a_worker_has_no_run_while_its_creator_waits_for_something_else(world, refund, run_loop, kept_in):
    app = {}

    async def serve():
        return await outcome(refund(900))

    async def first_user():
        if kept_in == "the app":
            app["worker"] = asyncio.create_task(job(serve()))
            await asyncio.create_task(job(asyncio.sleep(0.01)))
        else:
            app["worker"] = _worker = asyncio.create_task(job(serve()))
            await asyncio.gather(job(asyncio.sleep(0.01)))

    async def main():
        with world.acting():
            await first_user()
        return await app["worker"]

    assert (run_loop(main()), world.ran) == ("no_run", [])


def test_a_timers_callback_has_no_run(world, run_loop):
    async def main():
        seen = asyncio.Future()
        with world.acting():
            asyncio.get_running_loop().call_later(0, lambda: seen.set_result(sayso.current_run()))
            return await seen

    assert run_loop(main()) is None


def test_a_workers_requests_are_bound_only_until_the_run_ends(world, provider, run_loop):
    async def main():
        async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test") as client:

            def ask():
                return client.chat.completions.create(model="gpt-4o", messages=HELLO)

            async def fetch():
                async with httpx.AsyncClient() as web:
                    await web.get(provider.url.replace("127.0.0.1", "localhost"))

            desk = Desk()
            with world.acting(hosts=["127.0.0.1"], models=["*"]):
                during = [await desk.do(ask), await desk.do(fetch)]
                assert not provider.received
                own_call = asyncio.create_task(ask())
                while not own_call.done():
                    await asyncio.sleep(0.01)
                assert own_call.result().choices
            return during, [await desk.do(ask), await desk.do(fetch)]

    assert run_loop(main()) == (["no_run", "host"], ["ran", "ran"])
    assert len(list(world.guard.ledger.entries(kind="outcome"))) == 1


def test_what_a_failed_gather_leaves_running_stays_refused(world, provider):
    async def main():
        ended = asyncio.Event()
        answer = asyncio.Future()

        async def fail():
            raise ValueError

        async def carry_on():
            await ended.wait()
            async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test") as client:
                answer.set_result(await outcome(client.chat.completions.create(model="m", messages=HELLO)))

        with pytest.raises(ValueError), world.acting(models=["*"]):  # noqa: PT011
            await asyncio.gather(fail(), carry_on())
        ended.set()
        return await answer

    assert (asyncio.run(main()), provider.received) == ("no_run", [])


def test_a_run_that_a_worker_opens_owes_nothing_to_the_one_that_started_it(world):
    async def main():
        runs = []

        async def job():
            with world.acting() as own:
                runs.append(own)

        desk = Desk()
        with world.acting() as first:
            first.saw("a stranger's page")
            await desk.do(job)
        return first, runs[0]

    first, own = asyncio.run(main())
    assert not own.tainted
    assert own.trace_id != first.trace_id
