"""One policy often serves as both the grant and the guard's ceiling."""

import pytest

from sayso import Grant, Guard, Identity


@pytest.mark.parametrize(("cap", "totals"), [(100, [100]), (95, [95, 100])])
def test_a_cap_that_repeats_the_grants_budget_raises_no_second_alert(tmp_path, cap, totals):
    alice = Identity.generate("alice")
    bot = Identity.generate("bot")
    policy = tmp_path / "policy.toml"
    policy.write_text(f'budget.usd = "{cap}/month"\n[tools.credit]\ncost.usd = "amount"\n')
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=["credit"], budget={"usd": "100/month"})
    alerts = []
    with Guard(roots=[alice.public], policy=policy, on_budget=alerts.append) as guard:
        credit = guard.tool(lambda amount: None, name="credit")
        with guard.acting(bot, grant):
            credit(90)
    assert sorted(alert.total for alert in alerts) == totals
