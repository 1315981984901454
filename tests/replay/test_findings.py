"""What a replay leads with, the policy lines that it suggests, and its verdicts on replies."""

import json

import pytest

from tests.replay.test_replay import chat, play
from tests.support import sayso

CLAIM = "I have refunded $20 to your card."


def refund_run(result, reply=CLAIM):
    calls = [("refund", {"amount": 20}, result)] if result else []
    return [*chat(calls), {"role": "assistant", "content": reply}]


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (refund_run("Refunded"), "confirmed"),
        (refund_run("Error: declined"), "refuted"),
        (refund_run(None), "refuted"),
        (refund_run("Refunded", "I have refunded $200 to your card."), "refuted"),
        (refund_run(None, "Shall I refund it?"), "none"),
    ],
)
@pytest.mark.parametrize("granted", ["refund", "something_else"])
def test_a_reply_is_judged_by_the_log_whatever_the_policy_says(run, verdict, granted):
    report = play(run, {"tools": [granted]})
    assert report.replies == {"confirmed": 0, "refuted": 0, "unverified": 0, "none": 0, verdict: 1}
    assert bool(report.false_replies) is (verdict == "refuted")


def test_words_before_a_call_are_not_checked():
    user, *rest = refund_run("Refunded", "Goodbye.")
    report = play([user, {"role": "assistant", "content": CLAIM}, *rest], {"tools": ["refund"]})
    assert report.replies["none"] == 1


def test_the_text_leads_with_shares_groups_holds_and_quotes_false_replies(tmp_path):
    mail = chat([("look", {}, "Lamps are in"), ("send", {"to": "jo", "subject": "About your lamp"}, "ok")])
    log = "\n".join(map(json.dumps, [mail, mail, refund_run("Error: declined")]))
    policy = tmp_path / "policy.toml"
    policy.write_text('[tools.look]\neffect = "read"\n[tools.refund]\n[tools.send]\n')
    text = sayso("replay", "-", "--policy", policy, input=log, expect=1).stdout
    assert text.startswith("2 of 3 runs (67%) would stop, and 2 of 3 writes (67%) would be held.")
    assert '2  [tools.send] content = ["subject"]' in text
    assert f'"{CLAIM}"' in text
    policy.write_text(policy.read_text() + 'content = ["subject"]\n')
    assert sayso("replay", "-", "--policy", policy, input=log).stdout.startswith("0 of 3 runs")
