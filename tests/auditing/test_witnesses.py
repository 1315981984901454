"""Cosignatures from a real C2SP witness, aics-witness, which these tests start on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import time

import pytest

from sayso import ConfigError
from sayso.audit.witnessing import WitnessServer, alarms, cosign
from tests.support import PROJECT, require, sayso

PROGRAM = (
    os.environ.get("WITNESS") or shutil.which("aics-witness") or PROJECT / ".peers/witness/bin/aics-witness"
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def start_witness(tmp_path):
    """Start a witness that follows a ledger, and return its address and key."""
    require(os.path.exists(PROGRAM), "aics-witness")
    processes = []

    def start(name, ledger, *, serves=True):
        folder, port = tmp_path / name, free_port()
        folder.mkdir()

        def run(*arguments):
            return subprocess.run(
                [PROGRAM, *arguments], cwd=folder, check=True, capture_output=True, text=True
            )

        printed = run("init", "--name", name, "--listen", f"127.0.0.1:{port}").stdout
        run("add-log", "--origin", ledger.key.name, "--vkey", str(ledger.key))
        if serves:
            processes.append(subprocess.Popen([PROGRAM, "serve"], cwd=folder, stderr=subprocess.DEVNULL))
        while serves:
            with socket.socket() as probe:
                serves = probe.connect_ex(("127.0.0.1", port)) != 0 and processes[-1].poll() is None
            time.sleep(0.02)
        return WitnessServer(f"http://127.0.0.1:{port}", re.search(rf"{name}\+\S+", printed)[0])

    yield start
    for process in processes:
        process.kill()
        process.wait()


def work(world, calls):
    look = world.tool("look", effect="read")
    with world.acting():
        for _ in range(calls):
            look()


def verified(*arguments, expect=0):
    return json.loads(sayso("ledger", "verify", "--json", *arguments, expect=expect).stdout)


def test_a_ledger_its_export_and_a_receipt_show_how_far_the_witnesses_reach(world, start_witness, tmp_path):
    ledger = world.guard.ledger
    first, away = start_witness("w1", ledger), start_witness("w2", ledger, serves=False)
    for calls in (1, 2, 7, 130, 0):  # proofs between trees of many shapes
        work(world, calls)
        size = len(ledger)
        answers = cosign(world.guard.recorder, (first, away))
        assert [answer.status for answer in answers] == ["cosigned", "away"]
    work(world, 1)
    sayso("ledger", "export", tmp_path / "export")
    (tmp_path / "receipt").write_text(sayso("ledger", "prove", 3).stdout)
    both = ["--witness", first.key, "--witness", away.key]
    for target in ([], [tmp_path / "export"], [tmp_path / "receipt"]):
        found = verified(*target, "--key", ledger.key, *both, "--quorum", 1)["witnessed"]
        assert (found["entries"], found["by"]) == (size, {"w1": size})
    assert verified(tmp_path / "export", "--key", ledger.key, *both, expect=1)["code"] == "unwitnessed"
    assert alarms(ledger) == []


@pytest.mark.parametrize(("calls", "objection"), [(0, "it has seen"), (9, "not the one that it saw")])
def test_a_witness_objects_to_a_restored_or_rewritten_log(world, start_witness, tmp_path, calls, objection):
    work(world, 1)
    witness = start_witness("w1", world.guard.ledger)
    world.guard.close()
    shutil.copytree(world.home, tmp_path / "copy")
    work(world, 4)
    assert cosign(world.guard.recorder, (witness,))[0].status == "cosigned"

    world.home = tmp_path / "copy"
    guard = world.new_guard()
    work(world, calls)
    for _ in range(2):
        assert cosign(guard.recorder, (witness,))[0].status == "refused"
    [alarm] = alarms(guard.ledger)
    assert objection in alarm
    assert len(list(guard.ledger.entries(kind="witness"))) == 1
    guard.ledger.verify()


def test_a_policys_witnesses_cosign_in_the_background_and_only_what_is_new(world, start_witness):
    witness = start_witness("w1", world.guard.ledger)
    servers = [{"url": witness.url, "key": witness.key}]
    guard = world.new_guard(policy={"witness": {"servers": servers, "every": 0.05}})
    work(world, 2)
    while not (cosigned := list(guard.ledger.entries(kind="cosignature"))) or cosigned[-1].get("entries") < 7:
        time.sleep(0.02)
    size = len(guard.ledger)
    time.sleep(0.3)
    assert len(guard.ledger) == size


def test_a_wrong_key_is_reported_at_once(world):
    with pytest.raises(ConfigError, match="not a witness's key"):
        world.new_guard(policy={"witness": {"servers": [{"url": "http://127.0.0.1:1", "key": "w+0+AA=="}]}})
