"""No command writes a grant that its own home would refuse for a replaced root."""

import pytest

from tests.support import sayso

ISSUE = ("grant", "issue", "--to", "bot", "--ttl", "1h", "--tool", "pay")


@pytest.fixture
def file(tmp_path):
    sayso("init", "--name", "alice")
    for name in ("bot", "alice-2"):
        sayso("key", "new", name)
    sayso(*ISSUE, "-o", tmp_path / "bot.grant")
    sayso("key", "replace", "alice", "alice-2")
    return tmp_path / "bot.grant"


def test_a_grant_from_a_replaced_root_is_refused_with_advice_that_works(file):
    before = file.read_text()
    renew = ("grant", "renew", file)
    for command in (renew, ("grant", "delegate", file, "--to", "alice-2"), (*ISSUE, "--as", "alice")):
        assert "has been replaced" in sayso(*command, "-o", file, expect=2).stderr
    assert file.read_text() == before
    sayso(*ISSUE, "-o", file)
    sayso(*renew)


def test_a_root_that_is_trusted_again_can_renew(file):
    sayso("key", "trust", "alice")
    sayso("grant", "renew", file)


def test_a_grant_from_a_replaced_root_is_not_shown_as_active(file):
    assert "has been replaced" in sayso("grant", "show", file, expect=1).stdout
    sayso(*ISSUE, "-o", file)
    assert "active" in sayso("grant", "show", file).stdout
