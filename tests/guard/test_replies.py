"""`run.check_reply`: what an agent says, against the record of its conversation."""

from contextlib import suppress

import pytest

from sayso import Claim, TrustError
from sayso.pipeline import conversation

REFUNDED = "I've refunded $40 for order A-17."


def turn(world, trace_id="chat-1", user=None, **limits):
    return world.guard.acting(world.bot, world.grant(posture="open", **limits), trace_id=trace_id, user=user)


def test_a_true_reply_is_confirmed_and_a_false_one_is_refuted_on_the_record(world):
    refund = world.tool("refund_order", "Done")
    with turn(world) as run:
        assert run.check_reply(REFUNDED)["status"] == "refuted"
        refund(order="A-17", amount=40)
        [claim] = run.check_reply(REFUNDED)["claims"]
        assert (claim["status"], claim["observed"]["backed_by"]) == ("confirmed", "tool")
        assert run.check_reply("I've refunded $400 for order A-17 to jo@example.com.")["status"] == "refuted"
        assert run.check_reply("Shall I refund it?")["claims"] == []
    recorded = list(world.guard.ledger.entries(kind="reply"))
    assert [entry.leaf.decision for entry in recorded] == ["refuted", "confirmed", "refuted"]
    assert "jo@example.com" not in str(recorded[-1].body)
    world.guard.ledger.verify()


@pytest.mark.parametrize(
    ("description", "limits"),
    [
        ({"returns": lambda **_: 1 / 0}, {}),
        ({"proof": lambda: Claim("it is booked", 0, 1, "eq")}, {}),
        ({}, {"approval": ["refund_order"]}),
        ({}, {"tools": ["other"]}),
    ],
    ids=["failed", "unproven", "held", "denied"],
)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_call_that_did_not_succeed_refutes_the_reply(world, description, limits, restarts):
    refund = world.tool("refund_order", **description)
    with turn(world, **limits), suppress(TrustError, ZeroDivisionError):
        refund(order="A-17", amount=40)
    [decision] = world.guard.ledger.entries(kind="decision")
    if restarts:
        world.new_guard()
    with turn(world) as run:
        [claim] = run.check_reply(REFUNDED)["claims"]
    assert (claim["status"], claim["observed"]["entries"]) == ("refuted", [decision.index])


def test_a_proof_is_named_as_what_backs_a_claim(world):
    refund = world.tool("refund_order", proof=lambda: Claim("it is booked", 1, 1, "eq"))
    with turn(world) as run:
        refund(order="A-17", amount=40)
        assert run.check_reply(REFUNDED)["claims"][0]["observed"]["backed_by"] == "proof"


def test_calls_count_across_turns_and_workers_but_not_across_conversations_or_users(world):
    first = world.guard
    refund = world.tool("refund_order")
    second = world.new_guard()
    world.tool("refund_order")
    with turn(world, user="c-1") as elsewhere:
        with first.acting(world.bot, world.grant(), trace_id="chat-1", user="c-1"):
            assert elsewhere.check_reply(REFUNDED)["status"] == "refuted"
            refund(order="A-17", amount=40)
        assert elsewhere.guard is second
        assert elsewhere.check_reply(REFUNDED)["status"] == "confirmed"
    for trace_id, user in (("chat-2", "c-1"), ("chat-1", "c-2")):
        with turn(world, trace_id, user) as run:
            assert run.check_reply(REFUNDED)["status"] == "refuted"


def test_a_write_that_no_longer_fits_in_memory_is_read_from_the_ledger(world, monkeypatch):
    monkeypatch.setattr(conversation, "_MAX_NOTED_BYTES", 4000)
    refund, look = world.tool("refund_order"), world.tool("get_order", "Shipped", effect="read")
    with turn(world, None) as run:
        refund(order="A-17", amount=40)
        for number in range(50):
            look(order=f"B-{number}")
        assert run.check_reply(REFUNDED)["status"] == "confirmed"


def test_a_call_in_a_history_that_the_ledger_cannot_place_is_unverified(world):
    world.tool("refund_order")
    with turn(world, None) as run:
        run.state.recall_call(world.guard.state.tools["refund_order"], {"order": "A-17", "amount": 40})
        assert run.check_reply(REFUNDED)["status"] == "unverified"


def test_a_tools_words_and_a_users_own_extractor(world):
    world.new_guard(extract_claims=lambda text: [{"text": text, "verb": "reimburse", "objects": []}])
    settle = world.tool("op_7", words=["reimburse"])
    with turn(world) as run:
        assert run.check_reply("Je vous ai remboursé.")["status"] == "refuted"
        settle()
        assert run.check_reply("Je vous ai remboursé.")["status"] == "confirmed"


def test_a_disabled_guard_cannot_tell(world):
    world.new_guard(mode="disabled")
    with turn(world) as run:
        assert run.check_reply(REFUNDED)["status"] == "unverified"
    assert not (world.home / "ledger.db").exists()
