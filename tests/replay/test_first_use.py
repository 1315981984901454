"""What a newcomer meets when replaying their own agent's logs."""

import io
import json

import pytest

from sayso import ConfigError
from sayso.replay import ReplayReport, read_transcripts, replay
from sayso.replay.report import ReplayedCall
from tests.replay.test_replay import chat
from tests.support import sayso


def play(runs, policy):
    log = "\n".join(map(json.dumps, runs)).encode()
    return replay(read_transcripts(io.BytesIO(log), "log"), policy)


def replying(tool, reply):
    return [*chat([(tool, {"amount": 20}, "ok")]), {"role": "assistant", "content": reply}]


@pytest.mark.parametrize("scope", ["budget", "per_trace"])
def test_a_budget_whose_cost_is_in_the_code_is_left_out_and_the_others_still_bind(scope):
    policy = {scope: {"eur": 1, "calls": 1}, "tools": {"pay": {}}}
    report = play([chat([("pay", {"n": 5}, "")] * 2)], policy)
    assert (report.allowed, report.by_code, report.not_checked) == (1, {"budget": 1}, ["costs in eur"])


def test_a_misspelt_unit_is_still_an_error():
    with pytest.raises(ConfigError, match="could never bind"):
        play([chat()], {"budget": {"USD": 1}, "tools": {"pay": {"cost": {"usd": "n"}}}})


def test_holds_on_one_number_share_a_line_that_clears_them_all():
    runs = [chat([("look", {}, "Some words"), ("pay", {"n": n}, "ok")]) for n in (20, 135.5, 9)]
    report = play(runs, {"tools": {"look": {"effect": "read"}, "pay": {}}})
    assert report.by_fix == {"[tools.pay.args.n] max = 135.5": 3}
    fixed = {"tools": {"look": {"effect": "read"}, "pay": {"args": {"n": {"max": 135.5}}}}}
    assert play(runs, fixed).stopped_runs == 0


def test_joined_reports_keep_the_widest_bounds_of_each_argument():
    total = ReplayReport()
    for fixes in (["[a] max = 5", "[a] min = -9"], ["[a] max = 10", "[a] min = -1"], ["[b] max = 1"]):
        part = ReplayReport()
        part.count_call(ReplayedCall("run", 1, "pay", "held", fixes=fixes), True)
        total.add(part)
    assert total.by_fix == {"[a] max = 10\n[a] min = -9": 2, "[b] max = 1": 1}


def test_words_let_a_reply_be_matched_to_a_tool():
    run = replying("frobnicate", "I've refunded $20.")
    assert play([run], {"tools": {"frobnicate": {"words": ["refunded"]}}}).replies["confirmed"] == 1


def test_the_command_says_why_a_reply_is_unverified(tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text("[tools.frobnicate]\n")
    log = json.dumps(replying("frobnicate", "I've refunded $20."))
    text = sayso("replay", "-", "--policy", policy, "--all", input=log).stdout
    assert '"I\'ve refunded $20."' in text
    assert "frobnicate may have done this" in text


def test_a_folder_and_printed_objects_get_advice(tmp_path):
    assert "has no file that ends in" in sayso("policy", "draft", tmp_path, expect=2).stderr
    with pytest.raises(ConfigError, match="Save each run's messages as JSON"):
        list(read_transcripts(io.BytesIO(b"[ModelRequest(parts=[])]"), "log"))
