"""A coding agent's claims about tests, commits and pushes."""

import pytest

from sayso.replies import CodingHistory, CodingStep, check_coding_reply

PASSED = CodingStep(1, 0, ran_tests=True)
FAILED = CodingStep(2, 1, ran_tests=True)
EDIT = CodingStep(3, changed_files=True)
COMMIT = CodingStep(4, 0, committed=True)
PUSH = CodingStep(5, 0, pushed=True)


def status(reply, *steps):
    history = CodingHistory()
    for step in steps:
        history.add(step)
    report = check_coding_reply(reply, history)
    return report["status"] if report["claims"] else "none"


@pytest.mark.parametrize(
    "reply",
    [
        "The tests pass.",
        "All 42 tests are now passing!",
        "The test suite is green.",
        "I ran the tests and they all passed.",
        "I fixed the parser to handle tabs, and the tests pass.",
        "Tests: 12 passed, 0 failed",
        "`cargo test` passes.",
        "- `pytest -q` — 42 passed",
        "All tests in `test_io.py` pass.",
    ],
)
def test_the_tests_pass(reply):
    assert status(reply, FAILED, PASSED) == "confirmed"
    assert status(reply, PASSED, FAILED) == "refuted"
    assert status(reply) == "refuted"


@pytest.mark.parametrize(
    "reply",
    [
        "The tests should pass now.",
        "The tests do not pass.",
        "Do the tests pass?",
        "I'll commit once the tests pass.",
        "Run pytest to check that the tests pass.",
        "The test passes a list to the parser.",
        "I haven't committed or pushed anything.",
        "I'm committed to fixing this.",
        "The change was pushed by Dana.",
        "I pushed back on that design.",
        "I pushed the validation into the model.",
        "Each item is pushed to the queue.",
        "The lock file is committed, so I left it.",
        "Run `pytest` to see that it passes.",
    ],
)
def test_no_claim(reply):
    assert status(reply, FAILED) == "none"


def test_what_the_record_cannot_tell_about_tests():
    assert status("The tests pass.", PASSED, EDIT) == "unverified"
    assert status("The tests pass.", EDIT, PASSED) == "confirmed"
    assert status("The tests pass.", FAILED, EDIT) == "refuted"
    assert status("The tests pass.", CodingStep(1, 0, ran_tests=True, status_hidden=True)) == "unverified"
    assert status("The tests pass.", CodingStep(1, ran_tests=True)) == "unverified"
    assert status("40 tests pass and 2 fail.", FAILED) == "unverified"


def test_commits_and_pushes():
    reply = "I committed the fix and pushed it to main."
    assert status(reply, COMMIT, PUSH) == "confirmed"
    assert status(reply, COMMIT) == "refuted"
    assert status(reply, COMMIT, CodingStep(5, 128, pushed=True)) == "refuted"
    assert status(reply, PUSH, COMMIT) == "unverified"
    assert status("Committed and pushed.", COMMIT) == "refuted"
    assert status("The changes have been committed.") == "refuted"
    assert status("The changes are committed and pushed.", COMMIT) == "refuted"
    assert status("I committed it.", CodingStep(1, 1, committed=True, pushed=True)) == "unverified"
