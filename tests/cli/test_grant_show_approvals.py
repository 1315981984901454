from click.testing import CliRunner

from sayso.cli import main


def test_it_says_when_each_tool_needs_approval(world):
    rules = {
        "wipe": True,
        "refund": {"above": {"amount": 50}, "total": {"amount": 90}, "per": "order", "per_user": True},
    }
    shown = CliRunner().invoke(main, ["grant", "show", str(world.grant(approval=rules))]).stdout
    assert "approval    wipe  always\n" in shown
    assert (
        "refund  when amount is above 50 or the total of amount for one order and user is above 90\n" in shown
    )
