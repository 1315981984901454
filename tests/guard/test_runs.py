import asyncio
import contextvars
import fcntl
import inspect
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import sayso
from sayso import ConfigError, Denied, Verdict


def test_outside_a_run_an_enforcing_guard_refuses(world):
    ping = world.tool("ping")
    with world.refused("no_run"):
        ping()
    with world.acting():
        leaked = contextvars.copy_context()
    with world.refused("no_run"):
        leaked.run(ping)


def test_permissive_charges_and_marks_what_it_lets_through(world):
    world.new_guard(mode="permissive")
    pay, grant = (
        world.tool("pay", cost={"usd": "n"}),
        world.grant(budget={"usd": 5}, tools={"pay": {"n": {"max": 4}}}, rate="3/h"),
    )
    pay(n=1)
    with world.acting(grant) as run:
        for n in (4, 4, 9, 0):
            pay(n=n)
        with run.narrow(posture="restricted"):
            pay(n=0)
    marks = [(each["decision"], each["code"]) for each in world.log(kind="decision")]
    assert [decision for decision, _ in marks] == ["waived", "allowed", *["waived"] * 4]
    assert [code for _, code in marks] == ["no_run", None, "budget", "argument", "budget", "held"]
    assert world.guard.ledger.spent(grant.links[0], "usd") == 17
    assert world.guard.ledger.verify().admitted == {"grant": 1, "waived": 5}


def test_disabled_checks_nothing_and_records_nothing(world):
    world.new_guard(mode="disabled", roots=[])
    ping = world.tool("ping")
    ping()
    with world.acting(tools=[]) as run, run.narrow(tools=[]):
        ping()
    assert (len(world.ran), run.mode) == (2, "disabled")
    assert not (world.home / "ledger.db").exists()


@pytest.mark.parametrize(
    "options", [{"mode": "Enforce"}, {"ledger": "mysql://x"}, {"checks": [1]}, {"roots": ["x"]}]
)
def test_wrong_settings(world, options):
    with pytest.raises(ConfigError):
        world.new_guard(**options)


def test_a_run_is_read_only_and_every_entry_has_its_trace(world):
    ping, grant = world.tool("ping"), world.grant(budget={"calls": 3})
    assert sayso.current_run() is None
    with world.guard.acting(world.bot, grant, task="Ping once", trace_id="t-1") as run:
        assert sayso.current_run() is run
        assert (run.trace_id, run.human, run.mode, run.posture) == (
            "t-1",
            world.alice.public,
            "enforcing",
            "cautious",
        )
        assert (len(run.chain), run.limits.budget) == (1, {"calls": 3})
        for name in ("id", "posture", "mode", "limits", "anything"):
            with pytest.raises(AttributeError):
                setattr(run, name, "open")
        with run.because("the user asked"):
            ping(n=1)
    log = world.log()
    assert [each["kind"] for each in log] == ["root", "delegation", "run", "decision", "outcome"]
    assert {each["trace"] for each in log} == {"t-1"}
    expected = {"human": "alice", "agent": "bot", "task": "Ping once", "tool": "ping", "arguments": {"n": 1}}
    assert log[3].items() >= (expected | {"stated": "the user asked", "run": run.id, "outcome": "ok"}).items()


def test_results_are_kept_only_as_a_digest(world):
    with world.acting():
        assert world.tool("look", returns="a plain answer", effect="read")() == "a plain answer"
    assert "plain answer" not in str(world.log())
    assert len(world.log(kind="outcome")[0]["result"]) == 32


def test_narrow_tightens_for_a_block_and_never_loosens(world):
    look, change = world.tool("look", effect="read"), world.tool("change")
    with world.acting() as run:
        with run.narrow(posture="locked", budget={"calls": 1}):
            assert run.posture == sayso.current_run().posture == "locked"
            with run.narrow(tools=["change"]), world.refused("posture"):
                change()
            for again in (run.resumed(), world.acting()):
                with again, world.refused("posture"):
                    change()
            with pytest.raises(Denied), run.narrow(posture="open"):
                pass
            look()
            with world.refused("budget"):
                look()
        change()
    assert {each["run"] for each in world.log(decision="allowed")} == {run.id}
    world.guard.ledger.verify()


def test_tighten_holds_for_the_rest_of_the_run_and_for_nested_runs(world):
    change, grant = world.tool("change"), world.grant(posture="open")
    with world.acting(grant) as run:
        with run.narrow(tools=["change"]):
            run.tighten("locked")
            with world.refused("posture"):
                change()
        with pytest.raises(Denied):
            run.tighten("open")
        with world.refused("posture"):
            change()
        with world.acting(grant), world.refused("posture"):
            change()
    world.guard.ledger.verify()


def test_all_four_kinds_of_function_keep_their_kind_and_signature(world):
    @world.guard.tool
    def plain(n: int = 1) -> int:
        """Doc."""
        return n

    @world.guard.tool
    async def later(n: int = 1) -> int:
        return n

    @world.guard.tool
    def stream(n: int = 1):
        return (yield (yield n))

    @world.guard.tool
    async def stream_later(n: int = 1):
        try:
            yield (yield n)
        except KeyError:
            yield -1

    assert (plain.__doc__, str(inspect.signature(plain))) == ("Doc.", "(n: int = 1) -> int")
    assert inspect.iscoroutinefunction(later)
    assert inspect.isgeneratorfunction(stream)
    assert inspect.isasyncgenfunction(stream_later)

    async def main():
        async with world.acting(tools={"*": {"n": {"max": 5}}}):
            items, later_items = stream(3), stream_later(4)
            seen = [plain(), await later(2), next(items), items.send(7), *items]
            seen += [
                await anext(later_items),
                await later_items.asend(8),
                await later_items.athrow(KeyError()),
            ]
            await later_items.aclose()
            for attempt in (lambda: later(6), lambda: anext(stream_later(6))):
                with world.refused("argument"):
                    await attempt()
            with world.refused("argument"):
                next(stream(6))
            return seen

    assert asyncio.run(main()) == [1, 2, 3, 7, 4, 8, -1]
    assert [each["decision"] for each in world.log(kind="outcome")] == ["ok", "ok", "ok", "unverified"]


def test_methods_and_work_that_a_plain_function_hands_back(world):
    async def fail():
        raise KeyError("late")

    class Desk:
        @world.guard.tool
        def answer(self, question):
            return fail()

    with world.acting(), pytest.raises(KeyError):
        asyncio.run(Desk().answer("why"))
    assert [(e["arguments"], e["outcome"]) for e in world.log(kind="decision")] == [
        ({"question": "why"}, "failed")
    ]


def test_threads_and_tasks_never_see_each_others_authority(world):
    use, barrier = world.tool("use"), threading.Barrier(8)

    def allowed(n):
        try:
            use(n=n)
        except Denied:
            return False
        return True

    def in_thread(n):
        with world.acting(tools={"use": {"n": {"equals": n}}}):
            barrier.wait()
            return [other for other in range(8) if allowed(other)]

    async def in_task(n):
        with world.acting(tools={"use": {"n": {"equals": n}}}):
            await asyncio.sleep(0)
            return [other for other in range(8) if allowed(other)]

    async def tasks():
        return await asyncio.gather(*map(in_task, range(8)))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(in_thread, range(8))) == asyncio.run(tasks()) == [[n] for n in range(8)]
    world.guard.ledger.verify()


@pytest.mark.parametrize("cancelled", [False, True])
def test_waiting_for_the_ledger_never_stalls_the_loop(world, cancelled):
    @world.guard.tool
    async def ping():
        world.ran.append("ping")

    async def main(stack):
        with open(world.home / "ledger.db-write.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.enter_context(world.acting())
            task = asyncio.create_task(ping())
            await asyncio.sleep(0.1)  # returns only if the loop is free, since the lock is held until it does
            assert not task.done()
            if cancelled:
                task.cancel()
        await asyncio.wait([task])
        while not world.log(kind="outcome"):
            await asyncio.sleep(0.01)
        stack.close()

    assert len(world.guard.ledger) == 0
    asyncio.run(main(ExitStack()))
    assert len(world.ran) == (not cancelled)
    assert [each["outcome"] for each in world.log(kind="decision")] == ["failed" if cancelled else "ok"]


async def _async_no(call):
    return "the service says no"


@pytest.mark.parametrize(
    ("check", "because"),
    [
        (lambda call: False, "refused it"),
        (lambda call: None, "returned NoneType"),
        (lambda call: 1 / 0, "raised ZeroDivisionError"),
        (lambda call: time.sleep(2), "no answer in 0.3 s"),
        (lambda call: Verdict("unverified", "who knows"), "who knows"),
        (_async_no, "the service says no"),
    ],
)
def test_a_check_that_does_not_say_yes_in_time_denies(world, check, because):
    world.new_guard(checks=[lambda call: True, check], check_timeout=0.3)
    ping = world.tool("ping")
    with world.acting(), world.refused("check") as caught:
        ping()
    assert because in str(caught.value)


def test_a_check_sees_the_call_and_its_run(world):
    seen = []

    async def note(call):
        seen.append((call.tool, call.arguments, call.cost, sayso.current_run().human.name))
        return Verdict("confirmed")

    @world.new_guard(checks=[note]).tool(cost={"usd": "n"})
    async def pay(n):
        return n

    with world.acting():
        assert asyncio.run(pay(2)) == 2
    assert seen == [("pay", {"n": 2}, {"usd": 2}, "alice")]


def test_a_check_cannot_change_the_call(world):
    world.new_guard(checks=[lambda call: call.cost.clear() or True])
    pay = world.tool("pay", cost={"usd": 50})
    with world.acting(budget={"usd": 1}), world.refused("budget"):
        pay()


def test_likely_slips_are_clear_errors(world):
    grant, key = world.grant(), world.alice.public
    slips = [
        lambda: sayso.Grant.issue(key, to=key, ttl="1h", tools=[]),
        lambda: grant.delegate(world.bot.public, to=key),
        lambda: world.guard.revoke(grant, by=key),
        lambda: world.new_guard(roots=key),
        lambda: world.new_guard(checks=print),
        lambda: world.new_guard(policy={}),
        lambda: world.guard.approve(sayso.Held("x"), by=world.alice),
        lambda: world.tool("pay", proof=sayso.Claim("x")),
        lambda: world.guard.start(world.bot, grant, tsak="x"),
    ]
    for slip in slips:
        with pytest.raises(ConfigError):
            slip()


def test_a_verdict_is_not_a_boolean():
    with pytest.raises(TypeError):
        bool(Verdict("refuted"))


def test_a_forked_worker_loses_its_run_when_the_run_ends(world):
    def serve():
        while there.recv():
            try:
                there.send(tool())
            except Denied as refusal:
                there.send(refusal.code)

    def ask():
        here.send(True)
        return here.recv()

    tool, (here, there) = world.tool("count", returns=1), multiprocessing.Pipe()
    with world.acting():
        (worker := multiprocessing.get_context("fork").Process(target=serve, daemon=True)).start()
        assert ask() == 1
    assert ask() == "no_run"
    here.send(False)
    worker.join()
