import asyncio
import os
from contextlib import nullcontext, suppress

import pytest

from sayso import Claim, ConfigError, Identity, Unproven, Write
from sayso.evidence import File
from tests.support import sayso


def equal(observed, expected):
    return Claim("the books agree", observed, expected, "eq_num")


@pytest.mark.parametrize(
    ("proof", "status"),
    [
        (lambda n: equal(n, 5), "confirmed"),
        (lambda: [equal(1, 1), Claim("named", "a", "a", "eq_str")], "confirmed"),
        (lambda n: [equal(1, 1), equal(None, 1), equal(n, 6)], "refuted"),
        (lambda: 1 / 0, "unverified"),
        (lambda: True, "unverified"),
        (lambda: None, "unverified"),
        (lambda: (), "unverified"),
    ],
)
def test_only_a_confirmed_proof_passes(world, proof, status):
    pay = world.tool("pay", returns="Done!", proof=proof)
    with world.acting():
        if status == "confirmed":
            assert pay(n=5) == "Done!"
        else:
            with pytest.raises(Unproven) as caught:
                pay(n=5)
            assert (caught.value.status, world.guard.ledger[caught.value.entry].leaf.decision) == (
                status,
                status,
            )
    assert (len(world.ran), world.log(kind="decision")[0]["outcome"]) == (1, status)


def test_an_async_proof(world):
    async def booked(n):
        return equal(n, 1)

    @world.guard.tool(proof=booked)
    async def pay(n):
        return n

    with world.acting():
        assert asyncio.run(pay(1)) == 1
        with pytest.raises(Unproven):
            asyncio.run(pay(2))


def test_a_proof_can_only_ask_for_the_tools_arguments(world):
    with pytest.raises(ConfigError, match="the proof of pay: unknown name 'result'"):
        world.guard.tool(lambda n: n, name="pay", proof=lambda result: None)


def test_a_tools_own_exception_passes_through_and_is_recorded_as_failed(world):
    error = KeyError("no such order")

    def crash():
        raise error

    with world.acting(), pytest.raises(KeyError) as caught:
        world.tool("crash", returns=crash)()
    assert caught.value is error
    assert (
        world.log(kind="outcome")[0].items()
        >= {"decision": "failed", "error": "KeyError: 'no such order'"}.items()
    )


def test_a_decision_whose_process_died_reads_as_unverified(world):
    pay = world.tool("pay", returns=lambda order: os._exit(0), once=["order"])
    with world.acting():
        if (child := os.fork()) == 0:
            pay(order=1)
        os.waitpid(child, 0)
        with world.refused("outcome_unknown"):
            pay(order=1)
    decision = world.log(decision="allowed")[0]
    assert decision["outcome"] == "unverified"
    assert "unverified" in sayso("why", decision["entry"]).stdout
    assert world.guard.ledger.verify().without_outcome == 1


@pytest.mark.parametrize("mode", ["enforcing", "permissive"])
def test_a_repeat_of_a_finished_call_is_denied_and_costs_nothing(world, store, mode):
    world.new_guard(mode=mode)
    pay, grant = world.tool("pay", once=["order"], cost={"usd": "n"}), world.grant(budget={"usd": 10})
    with world.acting(grant):
        pay(order=1, n=4)
        pay(order=2, n=4)
        with world.refused("already_done"):
            pay(order=1.0, n=9)
        with world.refused("argument"):
            pay(n=1)
    with world.acting(), world.refused("already_done"):
        pay(order=" 2", n=1)
    assert world.guard.ledger.spent(grant.links[0], "usd") == 8
    world.guard.ledger.verify()


def test_a_repeat_is_refused_while_the_first_is_in_flight(world):
    def again(order):
        with world.refused("outcome_unknown"):
            pay(order=order)

    pay = world.tool("pay", returns=again, once=True)
    with world.acting():
        pay(order=1)
    assert len(world.ran) == 1


@pytest.mark.parametrize("visible_at_once", [True, False])
def test_a_payment_that_times_out_and_is_retried_has_one_effect(world, visible_at_once):
    books = {"visible": visible_at_once}

    def time_out(order):
        raise TimeoutError

    pay = world.tool("pay", returns=time_out, once=["order"], proof=lambda: equal(int(books["visible"]), 1))
    with world.acting():
        with pytest.raises(TimeoutError):
            pay(order=1)
        if not visible_at_once:
            with world.refused("outcome_unknown"):
                pay(order=1)
        books["visible"] = True
        with world.refused("already_done"):
            pay(order=1)
    assert len(world.ran) == 1
    world.guard.ledger.verify()


def test_a_repeat_with_other_arguments_cannot_settle_the_first(world):
    pay = world.tool("pay", returns=lambda order, n: 1 / 0, once=["order"], proof=lambda n: equal(0, n))
    with world.acting(posture="open"):
        with pytest.raises(ZeroDivisionError):
            pay(order=1, n=40)
        with world.refused("outcome_unknown"):
            pay(order=1, n=0)


@pytest.mark.parametrize("error", [ValueError, TimeoutError])
def test_done_doubts_a_write_that_raised(world, error):
    def fail():
        raise error

    acting = world.guard.acting(world.bot, world.grant(), done={"writes": []})
    with suppress(Unproven), acting as run, suppress(error):
        world.tool("pay", returns=fail)()
    assert run.verdict.status == "unverified"


def test_done_never_confirms_a_task_in_which_a_proof_failed(world):
    acting = world.guard.acting(world.bot, world.grant(), done={"writes": []})
    with suppress(Unproven), acting as run, suppress(Unproven):
        world.tool("pay", proof=lambda: equal(400, 40))()
    assert run.verdict.status == "unverified"


def test_async_proofs_may_use_the_loops_own_threads(world):
    async def booked():
        return equal(await asyncio.to_thread(int), 0)

    @world.guard.tool(proof=booked)
    async def pay():
        return 1

    async def main():
        return await asyncio.gather(*(pay() for _ in range(50)))

    with world.acting():
        assert sum(asyncio.run(main())) == 50


def test_only_a_human_releases_an_unknown_outcome_and_only_once(world):
    pay = world.tool("pay", returns=lambda order: 1 / (len(world.ran) - 1), once=["order"])
    with world.acting(posture="open"):
        with pytest.raises(ZeroDivisionError):
            pay(order=1)
        entry = world.log(kind="decision")[0]["entry"]
        for outsider in (world.bot, Identity.generate("alice")):
            with world.refused("not_approver"):
                world.guard.release(entry, by=outsider)
        world.guard.release(entry, by=world.alice, comment="the bank shows nothing")
        pay(order=1)
        for index in (entry, world.log(decision="allowed")[-1]["entry"]):
            with pytest.raises(Exception, match="cannot be released"):
                world.guard.release(index, by=world.alice)
        with world.refused("already_done"):
            pay(order=1)
    world.guard.ledger.verify()


@pytest.mark.parametrize(
    ("calls", "status"),
    [([5], "confirmed"), ([], "refuted"), ([6], "refuted"), ([5, 5], "refuted")],
)
def test_done_checks_the_writes_of_the_whole_task(world, calls, status):
    pay, look = world.tool("pay"), world.tool("look", effect="read")
    acting = world.guard.acting(world.bot, world.grant(), done=[Write("pay", {"n": 5})])
    with pytest.raises(Unproven) if status != "confirmed" else nullcontext(), acting as run:
        look()
        with world.guard.acting(world.helper, run.delegate(to=world.helper.public)):
            for n in calls:
                pay(n=n)
    assert run.verdict.status == world.log(kind="done")[0]["decision"] == status


def test_done_checks_claims_about_the_world_when_the_run_ends(world, tmp_path):
    done = [
        Claim("it is written", File(tmp_path / "out"), "hello", "eq_str"),
        lambda: equal(len(world.ran), 1),
    ]
    write = world.tool("write", returns=lambda: (tmp_path / "out").write_text("hello"))

    async def main():
        async with world.guard.acting(world.bot, world.grant(), done=done):
            write()

    with pytest.raises(Unproven), world.guard.acting(world.bot, world.grant(), done=done):
        pass
    with pytest.raises(KeyError), world.guard.acting(world.bot, world.grant(), done=done):
        raise KeyError("the agent's own error is not hidden")
    asyncio.run(main())
    assert [each["decision"] for each in world.log(kind="done")] == ["refuted", "refuted", "confirmed"]


@pytest.mark.parametrize("done", [[], {}, "finished", [1], {"writes": [{"tool": "pay", "params": {}}]}])
def test_a_done_that_checks_nothing_is_an_error(world, done):
    with pytest.raises(ConfigError), world.guard.acting(world.bot, world.grant(), done=done):
        pass


def test_once_sees_through_a_bom_and_asks_about_letter_case(world):
    pay = world.tool("pay", once=["invoice"])
    with world.acting():
        pay(invoice="INV-7")
        with world.refused("already_done"):
            pay(invoice="\ufeffINV-7")
        with world.refused("held") as held:
            pay(invoice="inv-7")
        world.guard.approve(held.value.id, by=world.alice)
        pay(invoice="inv-7")
        for repeat in ("inv-7", "INV-7"):
            with world.refused("already_done"):
                pay(invoice=repeat)
    assert len(world.ran) == 2
    world.guard.ledger.verify()
