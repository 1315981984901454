import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
import pytest

from sayso import Denied, governed_execution, ungoverned
from tests.llm.asking import ask


def in_a_pool(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(lambda: pool.submit(work)).result().result()


def in_a_callback(work):
    go, ended = threading.Event(), Future()
    with ThreadPoolExecutor() as pool:
        pool.submit(go.wait).add_done_callback(lambda _: settle(ended, work))
        go.set()
    return ended.result()


def settle(future, work):
    try:
        future.set_result(work())
    except Denied as error:
        future.set_exception(error)


@pytest.mark.parametrize("elsewhere", [in_a_pool, in_a_callback])
def test_a_request_from_a_runs_job_is_the_runs(world, provider, elsewhere):
    with world.acting(budget={"calls": 1}):
        elsewhere(lambda: ask(provider, "chat"))
        with pytest.raises(Denied, match="allowed 1 calls"):
            elsewhere(lambda: ask(provider, "chat"))
    assert (len(provider.received), world.spent("calls")) == (1, 1)


def test_a_pools_worker_belongs_to_no_run_and_a_late_job_is_refused(world, provider):
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with world.acting(budget={"calls": 5}):
            late = pool.submit(lambda: go.wait() and ask(provider, "chat"))
        go.set()
        assert late.exception().code == "no_run"
        pool.submit(ask, provider, "chat").result()
    assert (len(provider.received), world.spent("calls")) == (1, 0)


def test_a_thread_that_a_run_started_has_no_authority_and_no_way_out(world, provider):
    def resumed():
        with run.resumed():
            return ask(provider, "chat")

    def opted_out():
        with ungoverned("a test"):
            return ask(provider, "chat")

    def outcome(work):
        jobs.put((ended := Future(), work))
        return getattr(ended.exception(), "code", "sent")

    def serve():
        for job in iter(jobs.get, None):
            settle(*job)

    jobs = queue.Queue()
    with world.acting(hosts=["127.0.0.1"], budget={"calls": 5}) as run:
        threading.Thread(target=serve, daemon=True).start()
        assert outcome(lambda: ask(provider, "chat")) == "no_run"
        assert outcome(lambda: httpx.get(provider.url.replace("127.0.0.1", "localhost"))) == "host"
        assert outcome(resumed) == "sent"
        assert outcome(opted_out) == "sent"
    assert outcome(lambda: ask(provider, "chat")) == "sent"  # as for any code outside a run
    assert outcome(resumed) == "no_run"
    jobs.put(None)
    assert (len(provider.received), world.spent("calls")) == (3, 1)


def test_a_thread_that_a_governed_function_started_is_free_once_it_returns(provider):
    def serve():
        for job in iter(jobs.get, None):
            settle(*job)

    def outcome():
        jobs.put((ended := Future(), lambda: ask(provider, "chat")))
        return getattr(ended.exception(), "code", "sent")

    @governed_execution(allow_unsigned=True)
    def work(spec, sig, user):
        threading.Thread(target=serve, daemon=True).start()
        return outcome()

    jobs = queue.Queue()
    assert [work({}, None, "alice"), outcome()] == ["no_run", "sent"]
    jobs.put(None)
