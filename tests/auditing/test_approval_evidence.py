"""Verification ties each call that needed approval to valid answers, and says what it cannot tell."""

from pathlib import Path

import pytest

from sayso import Identity, Tampered
from sayso.authority import answers
from sayso.ledger.export import export
from sayso.ledger.note import Verifier
from sayso.ledger.offline import verify_export
from sayso.ledger.receipts import prove, verify_receipt
from sayso.oversight import holds
from sayso.oversight.approvals import Approvals, Approved
from sayso.pipeline import holding
from sayso.recording.terms import Terms
from tests.guard.test_approvals import hold
from tests.support import sayso

V1 = Path(__file__).parent.parent / "fixtures" / "v1"


def checks(world, folder, entry):
    """The three ways to verify a call."""
    ledger = world.guard.ledger
    export(ledger, folder)
    return [
        ledger.verify,
        lambda: verify_export(folder, ledger.key),
        lambda: verify_receipt(prove(ledger, entry), ledger.key),
    ]


def last_call(world):
    return next(world.guard.ledger.entries(decision="allowed", newest_first=True)).index


def assert_tampered(world, match):
    with pytest.raises(Tampered, match=match) as caught:
        world.guard.ledger.verify()
    assert caught.value.entry == last_call(world)


def test_a_ledger_an_export_and_a_receipt_name_both_approvers(world, store, tmp_path):
    pay = world.tool("pay")
    people = [Identity.generate(name) for name in ("bea", "cy")]
    with world.acting(approval={"pay": {"by": [each.public for each in people], "need": 2}}):
        id = hold(pay, n=5, to="jo@example.com")
        for person in people:
            world.guard.approve(id, by=person)
        pay(to="jo@example.com", n=5.0)
    for check in checks(world, tmp_path / "out", last_call(world)):
        found = check().approvals
        assert (found.approved, found.undecided, found.by) == (1, 0, [str(each.public) for each in people])
    key = world.guard.ledger.key
    assert "1, by bea, cy" in sayso("ledger", "verify", tmp_path / "out", "--key", key).stdout
    next((tmp_path / "out/evidence").glob("signed-approval-*")).unlink()
    with pytest.raises(Tampered, match="missing"):
        verify_export(tmp_path / "out", key)


@pytest.mark.parametrize(
    ("limits", "amount"),
    [
        ({"posture": "restricted"}, 1),
        ({"approval": ["pay"]}, 1),
        ({"approval": {"pay": {"above": {"n": 50}}}}, 50.01),
        ({"approval": {"pay": {"above": {"n": 50}}}}, "999"),
        ({"approval": {"pay": {"total": {"n": 50}}}}, 51),
    ],
)
def test_a_call_that_skipped_the_hold_step_fails(world, monkeypatch, tmp_path, limits, amount):
    monkeypatch.setattr(holding, "with_approval", lambda plan, *others: plan)
    with world.acting(**limits):
        world.tool("look", effect="read")()
        world.guard.ledger.verify()
        world.tool("pay")(n=amount)
    for check in checks(world, tmp_path / "out", last_call(world)):
        with pytest.raises(Tampered, match="no approval"):
            check()


def test_a_total_is_added_up_again(world, monkeypatch):
    monkeypatch.setattr(holding, "with_approval", lambda plan, *others: plan)
    with world.acting(approval={"pay": {"total": {"n": 50}, "per": "order"}}):
        for order in "ABA":
            world.tool("pay")(order=order, n=30)
    assert_tampered(world, "more than 50 in total for one order")


@pytest.mark.parametrize(
    "misuse", ["twice", "arguments", "tool", "user", "conversation", "expired", "withdrawn", "as standing"]
)
def test_an_approval_that_is_used_beyond_its_scope_fails(world, monkeypatch, misuse):
    grant = world.grant(posture="restricted", ttl="1d")
    options = {"user": "c-1", "trace_id": "t-1"}
    with world.guard.acting(world.bot, grant, **options):
        id = hold(world.tool("pay"), n=5)
        entry = world.guard.pending()[0].entry
        world.guard.approve(id, by=world.alice)
        if misuse == "twice":
            world.tool("pay")(n=5)
    if misuse == "withdrawn":
        world.guard.withdraw(id, by=world.alice)
    world.skipped = 3601 * (misuse == "expired")
    options |= {"user": {"user": "c-2"}, "conversation": {"trace_id": "t-2"}}.get(misuse, {})
    terms = Terms(facts={f"{answers.COVERED if misuse == 'as standing' else answers.USED}{entry}": b""})
    monkeypatch.setattr(Approvals, "ask", lambda *_: Approved(id, ["alice"], terms, "call", None))
    with world.guard.acting(world.bot, grant, **options):
        world.tool("wire" if misuse == "tool" else "pay")(n=6 if misuse == "arguments" else 5)
    assert_tampered(world, "ran on an approval")


def test_one_person_is_no_quorum_of_two(world, monkeypatch):
    monkeypatch.setattr(holds, "still_needed", lambda people, keys, quorum: int(not people))
    with world.acting(approval={"pay": {"by": [world.alice.public, world.helper.public], "need": 2}}):
        world.guard.approve(hold(world.tool("pay"), n=5), by=world.alice)
        world.tool("pay")(n=5)
    assert_tampered(world, "without enough approvals")


def test_what_redaction_and_erasure_hide_is_reported(world, tmp_path):
    pay = world.tool("pay")
    ledger = world.guard.ledger
    with world.acting(approval={"pay": {"above": {"card": 10**17}}}):
        pay(card=4111111111111111)
    assert ledger.verify().approvals.undecided == 1
    with world.acting(posture="restricted") as run:
        world.guard.approve(hold(pay, n=5), by=world.alice)
        pay(n=5)
    assert ledger.verify().approvals.approved == 1
    export(ledger, tmp_path / "out", bodies=False)
    assert verify_export(tmp_path / "out", ledger.key).approvals.undecided == 2
    world.guard.erase(by=world.alice, reason="asked", run=run.id)
    found = ledger.verify().approvals
    assert (found.approved, found.undecided) == (0, 2)
    assert verify_receipt(prove(ledger, last_call(world)), ledger.key).approvals.undecided == 1
    assert "approvals not checked: 2 calls" in sayso("ledger", "verify").stdout


def test_version_1_calls_are_reported_as_not_checked():
    audit = verify_export(V1 / "export", Verifier.parse((V1 / "ledger.key").read_text()))
    assert (audit.approvals.approved, audit.approvals.version_1) == (0, audit.admitted["grant"])
