"""What an auditor's slips are answered with, and the way from a call to its approvals."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from sayso import ConfigError, Held, Identity, Tampered, verify_claims
from sayso.audit.witnessing import WitnessServer, alarms, cosign
from sayso.ledger.sqlite import SqliteStore
from sayso.ledger.store import Unavailable
from tests.auditing.scene import Server, Shop, files
from tests.support import sayso

WITNESS = "w.example+480609c5+BNfdInO+km7gcNIF9ZLCmGPQ1uW41sNEcOE9RXFL8tfa"


@pytest.fixture
def papers(shop, tmp_path, monkeypatch):
    """An export, a receipt and a backup, in the current folder."""
    monkeypatch.chdir(tmp_path)
    shop.work()
    sayso("ledger", "export", "export")
    sayso("ledger", "backup", "backup.db")
    (tmp_path / "receipt").write_text(sayso("ledger", "prove", 3).stdout)
    return tmp_path


def test_why_leads_from_a_call_to_its_own_approval(shop):
    def approve(customer, comment):
        with pytest.raises(Held) as held:
            shop.refund(customer, 5)
        shop.guard.approve(held.value.id, by=shop.alice, comment=comment)
        return shop.last(kind="approval").index

    with shop.acting(shop.issue(approval=["refund"])):
        approve("A-17", "an earlier one")
        shop.refund("A-17", 5)
        approval = approve("A-17", "rang the shop")
        approve("B-20", "another call")
        shop.refund("A-17", 5)
    call = shop.last(decision="allowed").index
    told = json.loads(sayso("why", call, "--json").stdout)
    assert [each["entry"] for each in told["approvals"]] == [approval]
    assert "by alice - rang the shop" in sayso("why", call).stdout


def test_a_search_that_finds_nothing_says_so_outside_its_output(papers):
    result = sayso("log", "--tool", "refnud")
    assert result.stdout == ""
    assert "None of the ledger's" in result.stderr
    assert sayso("log", "--tool", "refund").stderr == ""


@pytest.mark.parametrize("target", ["export", "receipt"])
def test_the_command_for_claims_points_to_the_one_for_the_record(papers, target):
    assert "`sayso ledger verify`" in sayso("verify", target, expect=2).stderr


def test_a_receipt_given_as_a_checkpoint_is_not_called_tampering(papers):
    assert "not a checkpoint" in sayso("ledger", "verify", "--since", "receipt", expect=2).stderr


def test_a_report_is_not_written_under_another_formats_name(papers):
    assert "is HTML" in sayso("report", "report.PDF", expect=2).stderr
    assert not (papers / "report.PDF").exists()


def test_another_ledgers_key_or_home_is_named_as_the_cause(papers, shop, monkeypatch):
    other = Shop(papers / "other")
    other.guard.close()
    assert shop.key.name in sayso("ledger", "verify", "export", "--key", other.key, expect=1).stderr
    monkeypatch.setenv("SAYSO_HOME", str(papers / "other"))
    assert "Do not replace the secret" in sayso("ledger", "restore", "backup.db", expect=2).stderr


def test_an_erasure_does_not_pass_while_a_restore_has_left_a_copy_in_the_home(papers, shop, home):
    shop.guard.close()
    sayso("ledger", "restore", "backup.db", "--yes")
    [folder] = home.glob("replaced-*")
    erase = ["ledger", "erase", "--subject", "A-17", "--reason", "asked", "--as", "alice"]
    assert folder.name in sayso(*erase, expect=1).stderr
    assert "A-17" not in sayso("log").stdout
    shutil.rmtree(folder)
    sayso(*erase)
    assert not any(b"A-17" in file.read_bytes() for file in files(home))


def test_a_file_that_is_given_as_a_witness_is_never_quoted(papers):
    secret = Identity.generate("w").sign(b"").hex()
    (papers / "witness.key").write_text(secret)
    message = sayso("ledger", "verify", "--witness", "witness.key", expect=2).stderr
    assert "witness.key does not hold" in message
    assert secret[:16] not in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_witnesss_key_is_read_however_it_was_saved(papers, encoding):
    (papers / "w.pub").write_text(f"{WITNESS}\r\n", encoding)
    assert "signed by w.example" in sayso("ledger", "verify", "--witness", "w.pub", expect=1).stderr


def test_retiring_a_witness_ends_its_alarm_on_the_record_until_it_is_asked_again(shop):
    shop.work()
    assert "no alarm" in sayso("ledger", "witness", "--retire", WITNESS, expect=2).stderr
    with Server() as server:
        server.answer = lambda query: (422, b"")
        witnesses = (WitnessServer(server.url, WITNESS),)
        cosign(shop.guard.recorder, witnesses)
        assert alarms(shop.ledger)
        sayso("ledger", "witness", "--retire", WITNESS)
        assert not alarms(shop.ledger)
        assert "w.example was retired" in sayso("log", "-n", 1).stdout
        cosign(shop.guard.recorder, witnesses)
    assert alarms(shop.ledger)
    shop.ledger.verify()


def test_only_a_lost_column_makes_an_sql_error_tampering(tmp_path):
    path = tmp_path / "ledger.db"
    with closing(SqliteStore(path)) as store, pytest.raises(Unavailable):
        store.query("SELECT misspelt FROM entries")
    with closing(sqlite3.connect(path)) as database:
        database.execute("ALTER TABLE entries RENAME COLUMN salt TO pepper")
    with closing(SqliteStore(path)) as store, pytest.raises(Tampered, match="damaged"):
        store.query("SELECT salt FROM entries")


@pytest.mark.parametrize("text", [None, 5])
def test_a_claims_text_must_be_a_string(text):
    claim = {"observed": 0, "predicate": "rc_zero"}
    assert verify_claims([claim])["ok"]
    with pytest.raises(ConfigError, match='claim 2: "text" must be a string'):
        verify_claims([claim, {**claim, "text": text}])
