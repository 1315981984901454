"""A hold is listed only while an approval of it would do what the approver expects."""

import pytest

from sayso import Denied

pytestmark = pytest.mark.parametrize("bench", ["claude"], indirect=True)
OUTSIDE = "touch /etc/marker"


@pytest.mark.parametrize("tries", [1, 2])
def test_a_call_that_ran_after_the_clients_prompt_no_longer_waits(bench, tries):
    for _ in range(tries):
        assert bench.shell(OUTSIDE) == "ask"
    (held,) = bench.guard.pending()
    bench.result()
    assert bench.guard.pending() == []
    with pytest.raises(Denied):
        bench.guard.approve(held.id, by=bench.owner)
    assert bench.shell(OUTSIDE) == "ask"
    assert len(bench.guard.pending()) == 1
    assert set(bench.record("decision")) == {"held"}


def test_a_rejection_outlasts_a_yes_at_the_clients_prompt(bench):
    assert bench.shell(OUTSIDE) == "ask"
    bench.guard.reject(bench.guard.pending()[0].id, by=bench.owner)
    bench.result()
    assert bench.shell(OUTSIDE) == "deny"


def test_signing_a_changed_policy_ends_the_old_grant_and_its_holds(bench):
    old = bench.project.grant("claude")
    assert bench.shell(OUTSIDE) == "ask"
    bench.project.sign("claude", bench.owner)
    assert len(bench.guard.pending()) == 1

    assert bench.shell("ls") == ""
    bench.edit_policy('allow = ["install", "clone"]', "allow = []")
    bench.project.sign("claude", bench.owner)
    bench.result()
    assert bench.guard.pending() == []
    with pytest.raises(Denied) as refusal, bench.guard.acting(bench.project.agent("claude"), old):
        bench.guard.tool(lambda: None, name="Glob")()
    assert refusal.value.code == "revoked"
    assert bench.record("outcome") == ["ok"]
    bench.ran("ls")


@pytest.mark.parametrize(
    ("stage", "fields", "still_waits"),
    [
        ("prompt", {"prompt": "No, leave that alone"}, False),
        ("end", {"reason": "prompt_input_exit"}, False),
        ("prompt", {"prompt": "<task-notification>A background task has ended"}, True),
        ("end", {"reason": "other"}, True),  # there was no terminal, so nobody was asked
    ],
)
def test_a_declined_call_no_longer_waits_once_its_user_has_moved_on(bench, stage, fields, still_waits):
    assert bench.shell(OUTSIDE) == "ask"
    bench.restart()
    assert bench.send(stage, **fields) == {}
    assert len(bench.guard.pending()) == still_waits
    assert bench.shell(OUTSIDE) == "ask"
    assert set(bench.record("decision")) == {"held"}


def test_a_signed_approval_outlasts_the_prompt_to_try_again(bench):
    assert bench.shell(OUTSIDE) == "ask"
    bench.guard.approve(bench.guard.pending()[0].id, by=bench.owner)
    bench.send("prompt", prompt="Try again")
    bench.ran(OUTSIDE)
