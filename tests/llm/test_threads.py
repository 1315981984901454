import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import Denied
from tests.llm.asking import ask


def in_a_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(lambda: pool.submit(work)).result().result()


def in_a_bare_thread(work):
    ended = []

    def keep():
        try:
            ended.append(work())
        except Denied as error:
            ended.append(error)

    (thread := threading.Thread(target=keep)).start()
    thread.join()
    if isinstance(ended[0], Denied):
        raise ended[0]


@pytest.mark.parametrize("elsewhere", [in_a_thread, in_a_bare_thread])
def test_a_request_from_a_thread_that_a_run_started_is_the_runs(world, provider, elsewhere):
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


def test_a_thread_that_outlives_its_run_is_in_none(world, provider):
    go = threading.Event()
    with world.acting(models=[]):
        (thread := threading.Thread(target=lambda: go.wait() and ask(provider, "chat"))).start()
    go.set()
    thread.join()
    assert len(provider.received) == 1
