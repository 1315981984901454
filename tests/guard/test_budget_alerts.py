"""`on_budget`, and a `GrantFile` as a run's grant."""

import threading

import pytest

from sayso import ConfigError, GrantFile


def pay(guard, world, grant, usd, user="ann"):
    with guard.acting(world.bot, grant, user=user):
        guard.tool(lambda usd: None, name="pay", cost={"usd": "usd"})(usd)


def test_an_alert_comes_once_for_each_budget_and_period_among_all_guards(world, store):
    alerts = []
    guards = [world.new_guard(on_budget=alerts.append, budget_alert=0.5) for _ in range(2)]
    grant = world.grant(ttl="90d", per_user={"usd": "100/month"})

    def spend(usd, user="ann"):
        for guard in guards:
            pay(guard, world, grant, usd, user)
        for guard in guards:
            guard.state.budget_alerts.wait()
        return [(alert.user, alert.spent >= 50) for alert in alerts]

    assert spend(24) == []
    assert spend(1) == spend(1) == [("ann", True)]
    assert spend(30, "bob") == [("ann", True), ("bob", True)]
    world.skipped = 32 * 86_400
    assert len(spend(30)) == 3
    world.guard.ledger.verify()


def test_a_slow_or_failing_listener_holds_up_no_call(world, caplog):
    began, may_end = threading.Event(), threading.Event()

    def listener(alert):
        began.set()
        may_end.wait(30)
        raise RuntimeError("the pager is down")

    guard = world.new_guard(on_budget=listener)
    grant = world.grant(budget={"usd": 100})
    pay(guard, world, grant, 80)
    assert began.wait(30)
    pay(guard, world, grant, 1)
    assert not caplog.records
    may_end.set()
    guard.close()
    assert "the pager is down" in caplog.text


@pytest.mark.parametrize("share", [0, 80, "0.8", True])
def test_the_share_must_be_a_share(world, share):
    with pytest.raises(ConfigError, match="budget_alert"):
        world.new_guard(budget_alert=share)


def test_a_run_follows_a_grant_file_to_the_new_key(world, tmp_path):
    path = tmp_path / "bot.grant"
    old = world.grant()
    path.write_text(str(old))
    file = GrantFile(path, keys=tmp_path)
    world.helper.save(tmp_path / "next.key")
    path.write_text(str(old.renew(world.alice, to=world.helper.public)))
    world.guard.revoke(world.bot.public, by=world.alice)
    with world.guard.acting(world.bot, file) as run:
        world.tool("read")()
    assert run.chain.holder == world.helper.public
