"""The guide to a fleet, on PostgreSQL behind PgBouncer. Each machine has a home, and all share one folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ledger.test_shared_server import pooled  # noqa: F401
from tests.test_docs import BLOCK, FLEET, promised_output

MACHINES = {  # by the comment that opens a shell block
    "# On your machine": ["laptop"],
    "# On the first host": ["first"],
    "# On each other host": ["second"],
    "# On every host": ["first", "second"],
}


@pytest.mark.parametrize("pooled", [2], indirect=True)
def test_two_hosts_that_follow_the_guide_share_one_budget(pooled, tmp_path):  # noqa: F811
    def run(machine, commands):
        settings = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SAYSO_HOME": str(tmp_path / machine),
            "SAYSO_LEDGER": "" if machine == "laptop" else pooled,
        }
        shell = ["bash", "-ec", commands]
        return subprocess.run(shell, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)

    printed = []
    for language, title, code in BLOCK.findall(FLEET.read_text()):
        if title:
            (tmp_path / title).write_text(code)
        elif language == "sh":
            for machine in MACHINES[code.splitlines()[0]]:
                done = run(machine, code)
                assert done.returncode == 0, done.stdout + done.stderr
                printed += done.stdout.splitlines()
    for pattern in promised_output(FLEET):
        assert any(map(pattern.fullmatch, printed)), printed
    assert "20 are left" in run("first", "python agent.py").stderr
