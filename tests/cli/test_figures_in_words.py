"""`log` and `grant show` say what their figures mean."""

from click.testing import CliRunner

from sayso import Grant, Guard, Identity
from sayso.cli import main


def printed(*words):
    return CliRunner().invoke(main, words).stdout


def test_show_says_whether_its_ledger_knows_the_spend_and_log_describes_an_alert(home):
    alice = Identity.generate("alice")
    bot = Identity.generate("bot")
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=["pay"], budget={"usd": 100})
    with Guard(home, roots=[alice.public], on_budget=lambda alert: None) as guard:
        assert "has not seen it in use" in printed("grant", "show", str(grant))
        pay = guard.tool(lambda: None, name="pay", cost={"usd": 90})
        with guard.acting(bot, grant):
            pay()
    assert "has not seen it in use" not in printed("grant", "show", str(grant))
    assert "90 is spent of 100 usd" in printed("log")
