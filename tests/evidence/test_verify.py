import hashlib
import json

import pytest

from sayso import Guard, Identity, Tampered, verify_claims
from sayso.evidence import record_report, sign_report, verify_report
from sayso.home import Home
from sayso.wire import canonical
from tests.support import sayso

TRUE = {"text": "total", "observed": "40", "expected": 40, "predicate": "eq_num"}
FALSE = TRUE | {"expected": 4.5}


def verify(document, *options, expect=0):
    return sayso("verify", "-", *options, input=json.dumps(document), expect=expect)


def test_the_command_gives_the_same_report_and_checks_it_later():
    report = json.loads(verify({"version": 1, "claims": [TRUE, FALSE]}, "--json", expect=1).stdout)
    assert report == verify_claims([TRUE, FALSE])
    assert "tampered" in verify(report | {"ok": True}, expect=1).stdout
    verify(report, "--run-probes", expect=2)


@pytest.mark.parametrize(
    ("claims", "status", "code"),
    [([TRUE], "confirmed", 0), ([TRUE, FALSE], "refuted", 1), ([], "unverified", 1)],
)
def test_a_saved_report_passes_only_if_its_verdict_does(claims, status, code):
    report = verify_claims(claims)
    said = verify(report, expect=code).stdout.splitlines()
    assert said == ["intact: the report matches its hash", f"what it reports: {status}"]
    result = json.loads(verify(report, "--json", expect=code).stdout)
    assert (result["ok"], result["status"], verify_report(report)["ok"]) == (True, status, True)
    edited = json.loads(verify(report | {"claims": [1]}, "--json", expect=1).stdout)
    assert (edited["ok"], edited["status"]) == (False, "tampered")


def test_a_file_as_windows_saves_it(tmp_path):
    text = json.dumps([TRUE | {"text": "é\x1b[2J"}], indent=2, ensure_ascii=False)
    (tmp_path / "claims.json").write_text(text, "utf-16", newline="\r\n")
    assert "confirmed  é\\x1b[2J" in sayso("verify", tmp_path / "claims.json").stdout


def test_no_digit_of_a_number_is_lost():
    text = '[{"observed": 1.00000000000000001, "expected": 1, "predicate": "eq_num"}]'
    assert "1 refuted" in sayso("verify", "-", input=text, expect=1).stdout


def test_probes_run_only_under_the_flag(tmp_path):
    probe = {"type": "command", "argv": ["touch", str(tmp_path / "ran")]}
    claim = {"text": "it runs", "probe": probe, "predicate": "rc_zero"}
    assert "--run-probes" in verify([claim], expect=1).stdout
    disguises = [claim, claim | {"observed": 0}, {"observed": probe, "predicate": "rc_zero"}]
    assert verify_claims(disguises)["counts"]["unverified"] == 3
    assert not (tmp_path / "ran").exists()
    assert "evidence: observed" in verify([claim], "--run-probes").stdout
    assert (tmp_path / "ran").exists()


def test_since(tmp_path):
    (tmp_path / "file").touch()
    probe = {"type": "File", "path": str(tmp_path / "file"), "read": "changed"}
    claims = [{"probe": probe, "expected": True, "predicate": "eq"}]
    verify(claims, "--run-probes", "--since", "2020-01-01T00:00:00Z")
    verify(claims, "--run-probes", "--since", "10m")
    verify(claims, "--run-probes", "--since", "9999999999", expect=1)
    verify(claims, "--run-probes", "--since", "2020-01-01", expect=2)


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ("text", "expected a list of claims"),
        ({"version": 2, "claims": []}, "version 2"),
        ([TRUE, {"expcted": 1}], "claim 2: unknown key 'expcted'"),
        ([{"probe": {"type": "ftp"}}], 'claim 1: probe: "type" must be'),
        ([{"probe": {"type": "command", "argv": "ls -l"}}], "argv"),
        ([{"probe": {"type": "junit", "path": "x", "wait": 1e9}}], "wait must be"),
        ([TRUE | {"probe": {}}], "not both"),
    ],
)
def test_bad_input_names_the_place(document, problem):
    assert problem in verify(document, expect=2).stderr


def test_a_forger_can_rehash_but_not_sign():
    checker, forger = Identity.generate("checker"), Identity.generate("checker")
    signed = sign_report(verify_claims([FALSE]), checker)
    assert verify_report(signed, checker.public)["ok"]
    assert verify_report(signed)["ok"]
    forged = {name: signed[name] for name in ("format", "counts", "claims")} | {"ok": True}
    forged["evidence_sha256"] = hashlib.sha256(canonical(forged)).hexdigest()
    assert verify_report(forged)["ok"]
    for attempt in (forged, forged | {"signature": signed["signature"]}, sign_report(forged, forger)):
        assert not verify_report(attempt, checker.public)["ok"]
    for signature in (None, "", signed["signature"][:-4]):
        assert not verify_report(signed | {"signature": signature})["ok"]


def test_an_edited_report_is_neither_signed_nor_recorded():
    edited = verify_claims([FALSE]) | {"ok": True}
    with pytest.raises(Tampered):
        sign_report(edited, Identity.generate("checker"))
    with Guard() as guard, pytest.raises(Tampered):
        record_report(edited, guard)


def test_the_command_signs_records_and_checks_a_key():
    for name in ("checker", "other"):
        Home().add_key(Identity.generate(name))
    report = json.loads(verify([TRUE], "--sign", "checker", "--record", "--json").stdout)
    verify(report, "--key", "checker")
    verify(report, "--key", "other", expect=1)
    verify([TRUE], "--key", "checker", expect=2)
    with Guard() as guard:
        [entry] = guard.ledger.entries(kind="report")
        assert (entry.get("evidence_sha256"), entry.get("status")) == (report["evidence_sha256"], "confirmed")
        guard.ledger.verify()
