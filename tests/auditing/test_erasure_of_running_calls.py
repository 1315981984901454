"""What a call reports after its decision was erased does not bring the subject back."""

import pytest

from sayso import Grant, Guard, Identity
from sayso.audit import erasure
from tests.auditing.scene import files

NAME = "Josephine Quill"
alice = Identity.generate("alice")
bot = Identity.generate("bot")


@pytest.fixture
def guard(store):
    with Guard(roots=[alice.public]) as guard:
        yield guard


def acting(guard):
    return guard.acting(bot, Grant.issue(alice, to=bot.public, ttl="1h", tools=["look_up"]))


def test_the_outcome_of_an_erased_call_has_no_details(guard, home):
    @guard.tool(effect="read")
    def look_up(name: str) -> None:
        guard.erase(by=alice, reason="asked", subject=NAME)
        raise ValueError(f"no account for {name}")

    with acting(guard):
        for name in (NAME, "Bystander"):
            with pytest.raises(ValueError, match=name):
                look_up(name)
    erased, kept = guard.ledger.entries(kind="outcome", decision="failed")
    assert list(erased.body) == ["trace"]
    assert "Bystander" in kept.get("error")
    assert not any(b"Quill" in path.read_bytes() for path in files(home))
    assert guard.ledger.verify().without_outcome == 0


def test_a_call_that_ends_in_the_middle_of_the_erasure_is_erased_too(guard, monkeypatch):
    @guard.tool(effect="read")
    def look_up(name: str):
        yield 1
        raise ValueError(f"no account for {name}")

    choose = erasure._choose

    def end_the_call_after_the_search(*arguments):
        found = choose(*arguments)
        with pytest.raises(ValueError, match=NAME):
            next(stream)
        return found

    monkeypatch.setattr(erasure, "_choose", end_the_call_after_the_search)
    with acting(guard):
        stream = look_up(NAME)
        next(stream)
        assert guard.erase(by=alice, reason="asked", subject=NAME).erased == 2
    assert NAME not in str(list(guard.ledger))
    guard.ledger.verify()
