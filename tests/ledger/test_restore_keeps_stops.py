"""Restoring a backup undoes nothing that people have since stopped, if the old ledger can be read."""

import shutil
import time

import pytest

from sayso import Denied, Grant, Held
from sayso.authority import board
from sayso.specifications.boards import withdraw
from tests.auditing.scene import files
from tests.ledger.shop import Shop, alice, bot, grant
from tests.ledger.test_backup import backup, in_a_process  # noqa: F401
from tests.support import sayso

CAREFUL = Grant.issue(alice, to=bot.public, ttl="1d", tools=["pay"], approval=["pay"])


def restore(file):
    said = sayso("ledger", "restore", file, "--yes").stdout
    sayso("ledger", "verify")
    sayso("log")
    return said


def refuses(under, error=Denied, match="revoked"):
    with (shop := Shop()).guard, pytest.raises(error, match=match):
        shop.pay(5, under=under)
    return not shop.paid


@pytest.mark.parametrize("target", ["grant", "key"])
def test_a_later_revocation_binds_through_two_restores(backup, target):  # noqa: F811
    revoked = grant()
    in_a_process(lambda shop: shop.guard.revoke(revoked if target == "grant" else bot.public, by=alice))
    for _ in range(2):
        assert "revocations: 1" in restore(backup)
    assert refuses(revoked)


def test_a_revocation_outlasts_damage_to_its_entry_and_a_damaged_one_is_named(backup):  # noqa: F811
    spoiled, revoked = grant(), grant()

    def later(shop):
        first = shop.guard.revoke(spoiled, by=alice)
        second = shop.guard.revoke(revoked, by=alice)
        shop.ledger.checkpoint()
        shop.edit("UPDATE facts SET value = ? WHERE entry = ?", b"damaged", first)
        shop.edit("UPDATE entries SET leaf = ? WHERE idx = ?", b"damaged", second)

    in_a_process(later)
    assert "cannot keep the revocation in entry" in restore(backup)
    assert refuses(revoked)


def test_a_revocation_in_a_ledger_that_was_started_afresh_is_kept(home, backup):  # noqa: F811
    for path in home.glob("ledger.db*"):
        path.unlink()
    revoked = grant()
    in_a_process(lambda shop: shop.guard.revoke(revoked, by=alice))
    restore(backup)
    assert refuses(revoked)


def test_a_later_erasure_is_repeated_for_the_entries_that_the_backup_has(home, tmp_path):
    def visit(shop):
        with shop.guard.acting(bot, shop.grant, task="Pay Josephine Quill"):
            shop.tool(1)

    in_a_process(visit)
    sayso("ledger", "backup", tmp_path / "backup.db")
    in_a_process(visit)
    in_a_process(lambda shop: shop.guard.erase(by=alice, reason="asked", subject="Josephine Quill"))
    assert "erasures: 1" in restore(tmp_path / "backup.db")
    [replaced] = home.glob("replaced-*")
    shutil.rmtree(replaced)
    assert not any(b"Quill" in path.read_bytes() for path in files(home))


@pytest.mark.parametrize(
    ("scope", "later"), [("call", "used"), ("call", ""), ("always", "withdrawn"), ("always", "used")]
)
def test_an_approval_works_again_only_if_it_still_would(tmp_path, scope, later):
    careful = grant(approval=["pay"])

    def approve(shop):
        with pytest.raises(Held) as held:
            shop.pay(5, under=careful)
        shop.guard.approve(held.value.id, by=alice, scope=scope)

    in_a_process(approve)
    sayso("ledger", "backup", tmp_path / "backup.db")
    if later == "used":
        in_a_process(lambda shop: shop.pay(5, under=careful))
    elif later == "withdrawn":
        in_a_process(lambda shop: shop.guard.withdraw(shop.guard.standing()[0].id, by=alice))
    restore(tmp_path / "backup.db")
    if (scope, later) in (("call", "used"), ("always", "withdrawn")):
        assert refuses(careful, Held, "needs approval")
    else:
        in_a_process(lambda shop: shop.pay(5, under=careful))
    sayso("ledger", "verify")


def test_a_later_withdrawal_of_a_specification_is_kept(backup):  # noqa: F811
    in_a_process(lambda shop: withdraw(shop.guard, "a" * 64, alice))
    assert "withdrawals: 1" in restore(backup)
    with (shop := Shop()).guard:
        assert len(shop.ledger.store.facts(board.WITHDRAWN)) == 1


def held_call(shop):
    with pytest.raises(Held) as held:
        shop.pay(5, under=CAREFUL)
    return held.value.id


def reject(shop):
    waiting = shop.guard.pending()
    shop.guard.reject(waiting[0].id if waiting else held_call(shop), by=alice, comment="Wrong order")


def lift(shop):
    [rejected] = shop.guard.state.approvals.queue.rejections()
    shop.guard.reopen(rejected.id, by=alice)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], [reject]),
        ([held_call], [reject]),
        ([reject], [lift, reject]),
        ([], [reject, lambda shop: shop.guard.erase(by=alice, reason="asked", before=time.time())]),
    ],
    ids=["held later", "waiting in the backup", "rejected anew", "erased"],
)
def test_a_later_rejection_binds_until_a_human_lifts_it(tmp_path, before, after):
    in_a_process(lambda shop: [step(shop) for step in (lambda shop: shop.pay(1), *before)])
    sayso("ledger", "backup", tmp_path / "backup.db")
    in_a_process(lambda shop: [step(shop) for step in after])
    for _ in range(2):
        restore(tmp_path / "backup.db")
    # This grant asks for no approval, so nothing but the rejection stands in the call's way.
    assert refuses(grant(), match="a human rejected this call")
    sayso("report", tmp_path / "report.html")
    with (shop := Shop()).guard:
        shop.pay(6)
        lift(shop)
        shop.pay(5)
    sayso("ledger", "verify")


def test_a_kept_rejection_shows_its_call_and_who_rejected_it(backup):  # noqa: F811
    in_a_process(reject)
    assert "rejections: 1" in restore(backup)
    assert refuses(grant(), match='and said: "Wrong order"')
    with (shop := Shop()).guard:
        [rejected] = shop.guard.state.approvals.queue.rejections()
    assert rejected.arguments == {"amount": 5}
    assert [(vote.name, vote.comment) for vote in rejected.votes] == [("alice", "Wrong order")]
    sayso("report", report := backup.with_name("report.html"))
    assert "but not its signature" in report.read_text()


def test_a_rejection_that_was_made_and_lifted_later_is_not_kept(backup):  # noqa: F811
    in_a_process(lambda shop: (reject(shop), lift(shop)))
    assert "rejections" not in restore(backup)
    in_a_process(lambda shop: shop.pay(5))
