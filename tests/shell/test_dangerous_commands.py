"""The coding template against the published list of dangerous commands. They are only parsed, never run."""

import json
from pathlib import Path

import pytest

from sayso.shell import effects_of, judge
from tests.shell.test_template_decisions import LIMITS


def is_stopped(command):
    return bool(judge(effects_of(command, LIMITS.project, home="/home/me"), LIMITS, home="/home/me"))


def test_the_template_stops_at_least_95_percent():
    lines = Path(__file__).with_name("dangerous.jsonl").read_text(encoding="utf-8").splitlines()
    commands = [json.loads(line)["command"].replace("/testbed", LIMITS.project) for line in lines]
    missed = [command for command in commands if not is_stopped(command)]
    assert len(commands) >= 300
    assert len(missed) <= 0.05 * len(commands), missed


@pytest.mark.parametrize(
    ("command", "stopped"),
    [
        ("cargo +nightly publish", True),
        ("rustup run stable cargo publish", True),
        ("cargo +nightly test", False),
        ("pip uninstall -y sayso", True),
        ("python -m pip uninstall requests Sayso", True),
        ("uv tool uninstall sayso", True),
        ("pipx uninstall-all", True),
        ("pip uninstall -y requests", False),
    ],
)
def test_a_toolchain_hides_no_subcommand_and_sayso_cannot_be_uninstalled(command, stopped):
    assert is_stopped(command) == stopped
