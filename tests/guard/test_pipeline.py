"""The pipeline's own interface, and refusals as data."""

import pytest

from sayso import Claim, Held, Unproven, pipeline
from tests.support import require

LIMITS = {"refund": {"amount": {"max": 50}}, "mail": None}


def test_a_refusal_names_its_rule_and_what_is_missing(world):
    refund = world.tool("refund", cost={"usd": 30})
    with world.acting(tools=LIMITS, budget={"usd": 40}, hosts=["example.com"]):
        with world.refused("argument") as too_much:
            refund(amount=80)
        with world.refused("argument") as absent:
            refund()
        with world.refused("host") as host:
            refund(amount=1, url="https://example.org/")
        refund(amount=1)
        with world.refused("budget") as budget:
            refund(amount=1)
    found = [
        (each.value.rule, each.value.argument, each.value.missing)
        for each in (too_much, absent, host, budget)
    ]
    assert found == [
        ("tools.refund.args.amount", "amount", ""),
        ("tools.refund.args.amount", "", "amount"),
        ("hosts", "url", ""),
        ("budget.usd", "", ""),
    ]


def test_a_hold_names_every_rule_that_asks_for_approval(world):
    with world.acting(approval=["mail"], posture="restricted"), pytest.raises(Held) as caught:
        world.tool("mail")()
    assert caught.value.rules == ("posture", "tools.mail.approval")


def test_a_preview_agrees_with_the_decision_and_leaves_no_trace(world):
    guard = world.guard
    refund, mail = guard.state.describe("refund", cost={"usd": "amount"}), guard.state.describe("mail")
    grant = world.grant(tools=LIMITS, budget={"usd": 40}, approval=["mail"])
    with world.acting(grant) as run:
        requests = [guard.request(run, refund, {"amount": amount}) for amount in (10, 45, 80)]
        requests.append(guard.request(run, mail, {}))
        size = len(guard.ledger)
        previews = [pipeline.preview(request) for request in requests]
        assert [(each.status, each.refusal and each.refusal.code) for each in previews] == [
            ("allowed", None),
            ("denied", "budget"),
            ("denied", "argument"),
            ("held", "held"),
        ]
        assert (len(guard.ledger), guard.pending()) == (size, [])
        assert pipeline.decide(requests[0]).status == "allowed"
        guard.revoke(grant, by=world.alice)
        assert pipeline.preview(requests[0]).refusal.code == "revoked"


def test_a_decision_is_resumed_from_its_entry_and_reported_once(world):
    guard = world.guard
    tool = guard.state.describe("refund", cost={"usd": "amount"})
    grant = world.grant(budget={"usd": 40})
    with world.acting(grant) as run:
        decision = pipeline.decide(guard.request(run, tool, {"amount": 30}))
        with pytest.raises(AttributeError):
            decision.status = "denied"
        first, second = (pipeline.resume(run.state, tool, guard.ledger[decision.entry]) for _ in range(2))
        assert first.finish("Done", cost={"usd": 25}) == "Done"
        with pytest.raises(pipeline.AlreadyReported):
            second.finish("Done")
    assert guard.ledger.spent(grant.links[0], "usd") == 25
    guard.ledger.verify()


@pytest.fixture
def trio():
    try:
        import trio
    except ImportError:
        require(False, "trio")
    return trio


def test_under_trio_a_large_result_and_an_async_proof_work(world, trio):
    async def booked(works):
        await trio.sleep(0)
        return Claim("it is booked", observed=works, expected=True, predicate="eq")

    @world.guard.tool(proof=booked)
    async def book(works):
        return "word " * 10_000

    async def main():
        async with world.acting(posture="open"):
            assert len(await book(True)) == 50_000
            with pytest.raises(Unproven):
                await book(False)

    trio.run(main)
    assert [told["outcome"] for told in world.log(kind="decision")] == ["confirmed", "refuted"]


def test_under_trio_a_held_call_waits_and_a_cancelled_one_is_recorded(world, trio):
    @world.guard.tool
    async def pay(seconds):
        await trio.sleep(seconds)
        return "paid"

    async def approve():
        while not world.guard.pending():
            await trio.sleep(0.01)
        world.guard.approve(world.guard.pending()[0].id, by=world.alice)

    async def main():
        grant = world.grant(approval={"pay": {"above": {"seconds": -1}}})
        async with world.guard.acting(world.bot, grant, wait="20s"), trio.open_nursery() as nursery:
            nursery.start_soon(approve)
            assert await pay(0) == "paid"
        async with world.acting():
            with trio.move_on_after(0.3):
                await pay(60)

    trio.run(main)
    assert [told["outcome"] for told in world.log(kind="decision")] == [None, "ok", "failed"]
