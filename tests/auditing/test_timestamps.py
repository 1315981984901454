import base64
import json
import threading
import time
from urllib.request import urlopen

import pytest

from sayso import ConfigError, Denied, Tampered, TrustError
from sayso.audit.erasure import erase
from sayso.audit.timestamping import keep_timestamping, timestamp
from sayso.ledger.export import export
from sayso.ledger.note import sign_checkpoint
from sayso.ledger.offline import verify_export
from sayso.ledger.timestamps import read_anchors, request_timestamp, trusted_time
from tests.auditing.scene import Server, Shop
from tests.support import sayso, shared


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.01)


def test_real_authorities_responses(tsa):
    responses = sorted(shared("vectors/rfc3161").glob("*/*.tsr"))
    assert len(responses) == 7
    for path in responses:
        response, message = path.read_bytes(), (path.parent / "message").read_bytes()
        anchors = read_anchors(path.parent / "chain.pem")
        assert time.gmtime(trusted_time(response, message, anchors)).tm_year in (2021, 2025)
        for wrong in ((message + b"!", anchors), (message, read_anchors(tsa.root))):
            with pytest.raises(Tampered):
                trusted_time(response, *wrong)


def test_a_runs_hosts_do_not_bind_the_timestamp_client(shop, tsa):
    with shop.acting(shop.issue(hosts=[])):
        with pytest.raises(Denied):
            urlopen(tsa.url, b"from the agent")
        assert shop.ledger[timestamp(shop.guard.recorder, tsa.url)].leaf.kind == "timestamp"
    assert len(tsa.queries) == 1


def test_timestamps_are_trusted_only_against_the_auditors_anchors(store, shop, tsa, tmp_path):
    shop.work()
    assert "timestamped the first 7 entries" in sayso("ledger", "timestamp", "--tsa", tsa.url).stdout
    shop.work()
    export(shop.ledger, out := tmp_path / "out")
    for target in ((), (out, "--key", shop.key)):
        said = sayso("ledger", "verify", *target).stdout
        assert "timestamps not checked" in said
        assert "existed by" not in said
        said = sayso("ledger", "verify", *target, "--tsa-root", tsa.root).stdout
        assert "the first 7 entries existed by" in said
        assert "not timestamped: the newest 4 entries" in said
        done = sayso("ledger", "verify", *target, "--tsa-root", tsa.folder / "other.pem", "--json", expect=1)
        assert json.loads(done.stdout).items() >= {"code": "untrusted_timestamp", "entry": 7}.items()


def test_openssl_accepts_an_exported_timestamp_even_after_erasure(shop, tsa, tmp_path):
    shop.work()
    timestamp(shop.guard.recorder, tsa.url)
    erase(shop.guard.recorder, by=shop.alice, reason="old", before=time.time() + 1)
    export(shop.ledger, out := tmp_path / "out")
    note, response = sorted((out / "timestamps").iterdir())
    assert b"OK" in tsa.openssl(f"ts -verify -data {note} -in {response} -CAfile root.pem")
    assert verify_export(out, shop.key, anchors=read_anchors(tsa.root)).timestamps.covered == 7


def test_a_timestamp_of_another_history_fails(shop, tsa, tmp_path):
    shop.work()
    sealed = shop.ledger.checkpoint()
    forked = sealed._replace(note=sign_checkpoint(shop.ledger._sealer.signer, sealed.size, bytes(32)))
    shop.guard.recorder.record("timestamp", facts=request_timestamp(tsa.url, forked))
    export(shop.ledger, tmp_path / "out")
    with pytest.raises(Tampered, match="another history"):
        verify_export(tmp_path / "out", shop.key)
    with pytest.raises(Tampered, match="another history"):
        shop.ledger.verify()


def test_a_time_in_the_future_is_not_trusted(shop, tsa, monkeypatch):
    note, response = request_timestamp(tsa.url, shop.ledger.checkpoint()).values()
    yesterday = time.time() - 86_400
    monkeypatch.setattr(time, "time", lambda: yesterday)
    with pytest.raises(Tampered, match="in the future"):
        trusted_time(response, note, read_anchors(tsa.root))


def test_a_bad_answer_is_an_error_and_nothing_is_recorded(shop, tsa):
    shop.work()
    request_timestamp(tsa.url, shop.ledger.checkpoint())
    replayed = tsa.honest(tsa.queries[0])
    fixed = [(200, b"<html>"), (200, b""), (500, b""), (302, b""), replayed, tsa.honest(b"not a query")]
    for answer in fixed:
        tsa.answer = lambda _, answer=answer: answer
        with pytest.raises(TrustError, match="gave no timestamp"):
            timestamp(shop.guard.recorder, tsa.url)
    assert sayso("ledger", "timestamp", "--tsa", tsa.url, expect=1).stderr.count("\n") == 1
    assert len(shop.ledger) == 7


def test_a_badly_signed_timestamp_covers_nothing(shop, tsa):
    def badly_signed(query):
        response = tsa.honest(query)[1]
        return 200, response[:-1] + bytes([response[-1] ^ 1])

    shop.work()
    timestamp(shop.guard.recorder, tsa.url)
    shop.work()
    tsa.answer = badly_signed
    timestamp(shop.guard.recorder, tsa.url)
    said = sayso("ledger", "verify", "--tsa-root", tsa.root).stdout
    for part in ("first 7 entries existed", "not trusted: 1, the first in entry 12", "the newest 4 entries"):
        assert part in said


def test_a_password_in_the_url_is_sent_and_never_shown(shop, tsa):
    entry = shop.ledger[timestamp(shop.guard.recorder, tsa.url.replace("//", "//me:hunter%402@"))]
    assert base64.b64decode(tsa.headers["Authorization"].split()[1]) == b"me:hunter@2"
    assert entry.get("tsa") == "127.0.0.1"
    with Server() as gone:
        pass
    with pytest.raises(TrustError) as caught:
        timestamp(shop.guard.recorder, gone.url.replace("//", "//me:hunter2@"))
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize("url", ["", "tsa.invalid", "ftp://127.0.0.1/", "http://127.0.0.1:port/"])
def test_a_bad_url_is_reported_at_once(shop, url):
    with pytest.raises(ConfigError, match="tsa: expected"):
        keep_timestamping(shop.guard.recorder, url, "10m")


def test_periodic_stamps_are_taken_only_when_there_is_news(shop, tsa):
    shop.work()
    stamper = keep_timestamping(shop.guard.recorder, tsa.url, "10ms")
    until(lambda: len(shop.ledger) == 8)
    time.sleep(0.1)
    assert len(tsa.queries) == 1
    shop.guard.recorder.record("note")
    stamper.close()
    assert [entry.get("entries") for entry in shop.ledger.entries(kind="timestamp")] == [7, 9]


def test_calls_go_on_while_the_authority_hangs_or_fails(shop, tsa, caplog):
    answering = threading.Event()
    tsa.answer = lambda _: (answering.wait(), (503, b""))[1]
    shop.work()
    stamper = keep_timestamping(shop.guard.recorder, tsa.url, "10ms")
    until(lambda: tsa.queries)
    shop.work()
    assert (len(shop.ran), caplog.text) == (2, "")
    answering.set()
    until(
        lambda: "could not be timestamped: 127.0.0.1 gave no timestamp: it answered HTTP 503" in caplog.text
    )
    tsa.answer = tsa.honest
    until(lambda: list(shop.ledger.entries(kind="timestamp")))
    stamper.close()


def test_the_guards_setting(tsa, tmp_path):
    for name, options in (("plain", {}), ("stamped", {"tsa": tsa.url})):
        shop = Shop(tmp_path / name, **options)
        shop.work()
        shop.guard.close()
        assert len(tsa.queries) == len(list(shop.ledger.entries(kind="timestamp"))) == len(options)
