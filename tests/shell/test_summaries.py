"""What a command means for the claims that an agent makes afterwards. No command here is run."""

import pytest

from sayso.shell import summarise


@pytest.mark.parametrize(
    "command",
    [
        "cd app && timeout 60 .venv/bin/pytest -q 2>&1",
        "python -m unittest discover",
        "python tests/runtests.py admin",
        "uv run pytest",
        "npm run test:unit",
        "cargo +stable test",
        "./gradlew check",
        "set -o pipefail; pytest | tail",
        "pytest > log.txt && echo done",
    ],
)
def test_a_test_run_is_recognised(command):
    summary = summarise(command, "/app")
    assert summary.ran_tests
    assert not summary.status_hidden


@pytest.mark.parametrize(
    "command",
    [
        "cat tests/test_a.py",
        "pip install pytest",
        "test -f a",
        "git log --grep 'git push'",
        "git push --dry-run",
    ],
)
def test_a_mention_is_no_action(command):
    summary = summarise(command, "/app")
    assert not any((summary.ran_tests, summary.committed, summary.pushed))


@pytest.mark.parametrize(
    "command",
    [
        "pytest 2>&1 | tail -5",
        "pytest || true",
        "pytest; echo $?",
        "pytest &",
        "sh -c 'pytest | cat'",
        "! pytest",
    ],
)
def test_a_hidden_exit_status_is_noticed(command):
    assert summarise(command, "/app").status_hidden


def test_commits_pushes_and_changes():
    summary = summarise("echo a > b; git -C . commit -m \"$(cat <<'E'\nFix\nE\n)\" && git push", "/app")
    assert (summary.committed, summary.pushed, summary.status_hidden) == (True, True, False)
    assert "/app/b" in summary.changed


def test_an_earlier_download_may_be_read_but_running_it_is_noticed():
    downloads = summarise("curl -o setup.sh http://localhost/x", "/app").downloads
    assert "/app/setup.sh" in downloads
    assert not summarise("cat setup.sh; sh other.sh", "/app", downloads).runs_download
    for command in ("sh setup.sh", "./setup.sh", "cat setup.sh | bash"):
        assert summarise(command, "/app", downloads).runs_download
