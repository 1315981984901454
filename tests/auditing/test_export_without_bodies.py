"""An export may leave bodies out. It still verifies, and the verifier says what it could not check."""

import json
from contextlib import suppress

import pytest

from sayso import Denied
from sayso.errors import Tampered
from sayso.ledger.export import VERSION, VERSION_WITHOUT_BODIES, export
from sayso.ledger.offline import verify_export
from tests.support import sayso


@pytest.fixture
def ledger(world):
    book = world.tool("book", cost={"usd": 40})
    with world.acting(task="Book Zebedee in", budget={"usd": 100}):
        for ward in ("Quince", "Medlar", "Damson"):
            with suppress(Denied):
                book(ward=ward)
    world.guard.erase(by=world.alice, reason="Request Sloe", subject="Medlar")
    return world.guard.ledger


def test_the_command_exports_no_body_and_verify_says_so(ledger, tmp_path):
    folder = tmp_path / "export"
    sayso("ledger", "export", folder, "--no-bodies")
    written = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert [word for word in (b"Zebedee", b"Quince", b"Damson", b"Sloe", b'"salt"') if word in written] == []
    verify = ["--key", ledger.key]
    lines = sayso("ledger", "verify", folder, *verify).stdout.splitlines()
    assert lines[0] == f"verified: {len(ledger)} entries, 2 of them erased, without their bodies"
    assert lines[1].startswith("not checked: whether each call's tool was granted")
    found = json.loads(sayso("ledger", "verify", folder, *verify, "--json").stdout)
    assert (found["checked"], found["admitted"]) == ("leaves", {"grant": 2})


def test_every_file_is_still_vouched_for(ledger, world, tmp_path):
    folder = tmp_path / "export"
    export(ledger, folder, bodies=False)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        data = path.read_bytes()
        path.write_bytes(data[:20] + bytes([data[20] ^ 1]) + data[21:])
        with pytest.raises(Tampered):
            verify_export(folder, ledger.key)
        path.write_bytes(data)
    assert not verify_export(folder, ledger.key, roots=[world.alice.public]).bodies_checked
    with pytest.raises(Tampered, match="not one of the given roots"):
        verify_export(folder, ledger.key, roots=[world.bot.public])


def test_neither_kind_of_export_passes_for_the_other(ledger, tmp_path):
    export(ledger, tmp_path / "brief", bodies=False)
    (tmp_path / "brief/version").write_bytes(VERSION)
    with pytest.raises(Tampered, match=r"bodies/.* is missing"):
        verify_export(tmp_path / "brief", ledger.key)
    export(ledger, tmp_path / "full")
    assert verify_export(tmp_path / "full", ledger.key).bodies_checked
    (tmp_path / "full/version").write_bytes(VERSION_WITHOUT_BODIES)
    with pytest.raises(Tampered, match=r"bodies/.* is no part of the export"):
        verify_export(tmp_path / "full", ledger.key)
