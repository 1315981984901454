"""The log and erasure select by end user."""

import json

import pytest

from sayso import ConfigError
from tests.support import sayso


@pytest.fixture
def served(world):
    world.guard.home.trust(world.alice.public)
    note = world.tool("note")
    for user in ("c-1", "c-2"):
        with world.guard.acting(world.bot, world.grant(), user=user, task=f"task of {user}"):
            note(text=f"words of {user}")
    return world


def log(*options):
    return [json.loads(line) for line in sayso("log", "--json", *options).stdout.splitlines()]


def test_the_log_selects_by_id_or_by_pseudonym(served):
    found = log("--user", "c-1")
    assert [told["kind"] for told in found] == ["run", "decision", "outcome"]
    assert {told["task"] for told in found} == {"task of c-1"}
    assert log("--user", found[0]["user"]) == found


def test_erasing_a_user_leaves_the_others(served, tmp_path):
    with pytest.raises(ConfigError, match="no entry"):
        served.guard.erase(by=served.alice, reason="asked", user="C-1")
    served.alice.save(tmp_path / "alice.key")
    sayso("ledger", "erase", "--user", "c-1", "--reason", "c-1 asked", "--as", tmp_path / "alice.key")
    bodies = str([entry.body for entry in served.guard.ledger])
    assert "of c-1" not in bodies
    assert "[user] asked" in bodies
    assert "words of c-2" in bodies
    served.guard.ledger.verify()
