import hashlib
import os
import shutil
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest

from sayso import Grant, Guard, Identity
from sayso.claims import Claim, Probe, action_start, evaluate, verify_claims
from sayso.errors import ConfigError
from sayso.evidence import Command, File, Http, JUnit
from tests.support import require


def check(probe, predicate, expected=None, since=None):
    return evaluate(Claim("claim", probe, expected, predicate), since=since)


def doubted(verdict, reason):
    assert verdict.status == "unverified"
    return reason in verdict.reason


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def test_file(path):
    assert check(File(path, "exists"), "eq", True).status == "refuted"
    assert doubted(check(File(path), "contains", "hello"), "No such file")
    path.write_text("hello")
    assert check(File(path, "exists"), "eq", True).ok
    assert check(File(path), "eq_str", "hello").ok
    assert check(File(path, "digest"), "hash_eq", hashlib.sha256(b"hello").hexdigest()).ok
    assert check(File(path, "digest"), "hash_eq", "0" * 64).status == "refuted"
    assert doubted(check(File(path, "size"), "eq", 5), "cannot read 'size'")


def test_endless_and_huge_files_are_refused(path):
    os.mkfifo(path)
    assert doubted(check(File(path), "eq_str", ""), "not a regular file")
    path.unlink()
    path.touch()
    os.truncate(path, 65 << 20)
    assert doubted(check(File(path), "eq_str", ""), "over 16 MiB")
    assert doubted(check(JUnit(path), "tests_pass", since=0), "over 64 MiB")


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_looking_at_a_database_in_use_does_not_drop_its_locks(path, mode):
    intruder = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('CREATE TABLE b (n)')"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode = {mode}; BEGIN; CREATE TABLE a (n)")
        verdicts = [check(File(each, "digest"), "hash_eq", "0" * 64) for each in path.parent.glob("file*")]
        assert b"locked" in subprocess.run([sys.executable, "-c", intruder, path], capture_output=True).stderr
    assert any("in use" in verdict.reason for verdict in verdicts)
    assert check(File(path, "digest"), "hash_eq", hashlib.sha256(path.read_bytes()).hexdigest()).ok


def test_a_write_just_before_the_action_is_told_from_one_just_after(path):
    for _ in range(25):
        path.write_text("before")
        since = action_start()
        assert not check(File(path, "changed"), "eq", True, since).ok
        path.unlink()
        path.write_text("after")
        assert check(File(path, "changed"), "eq", True, since).ok


def test_changed_needs_sound_times(path):
    path.touch()
    assert check(File(path, "changed"), "eq", True, time.time() + 60).status == "refuted"
    assert doubted(check(File(path, "changed"), "eq", True), "since")
    os.utime(path, (time.time() + 999,) * 2)
    assert doubted(check(File(path, "changed"), "eq", True, time.time()), "future")


def test_a_probe_waits_for_a_slow_system(path):
    threading.Timer(0.05, path.write_text, ["ready"]).start()
    assert check(File(path, wait=30), "eq_str", "ready").ok


def test_command():
    assert check(Command(["true"]), "rc_zero").ok
    assert check(Command(["false"]), "rc_zero").status == "refuted"
    assert check(Command(["echo", "$HOME; ls"], "output"), "eq_str", "$HOME; ls").ok
    assert doubted(check(Command(["sh", "-c", "echo ok; exit 3"], "output"), "contains", "ok"), "exit code 3")
    assert doubted(check(Command(["no-such-program-here"]), "rc_zero"), "No such file")
    assert doubted(check(Command(["yes"], "output"), "contains", "y"), "over 16 MiB")
    assert check(Command(["sh", "-c", "sleep 2 & echo up"], "output", timeout=1.5), "eq_str", "up").ok
    with pytest.raises(ConfigError, match="list of arguments"):
        Command("ls -l")


def test_a_token_on_a_command_line_stays_out_of_the_report():
    token = "ghp_" + "a1B2c3" * 6
    report = verify_claims([Claim("it runs", Command(["true", "--token", token]), predicate="rc_zero")])
    assert report["ok"]
    assert token not in str(report)


def test_a_timed_out_command_dies_with_its_children(path):
    os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    script = f"(echo started; exec sleep 600) > {path} & wait"
    assert doubted(check(Command(["sh", "-c", script], timeout=1), "rc_zero"), "within 1 s")
    os.set_blocking(reader, True)
    with open(reader) as pipe:
        assert pipe.read() == "started\n"  # the pipe ends only when the grandchild is dead


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        status = {"/moved": 302, "/broken": 500}.get(self.path, 200)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            if self.path == "/cut":
                self.send_header("Content-Length", "999")
            self.end_headers()
            self.wfile.write(
                f'{{"paid": true, "who": "{self.headers["Authorization"] is not None}"}}'.encode()
            )
            while self.path in ("/drip", "/flood"):
                self.wfile.write(b" " * (1 << 20 if self.path == "/flood" else 1))
                time.sleep(0.001)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1 alone, in one file with its key."""
    require(shutil.which("openssl"), "openssl")
    pem = tmp_path_factory.mktemp("tls") / "server.pem"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([*new.split(), *options], check=True, capture_output=True)
    return pem


@contextmanager
def serving(certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["http", "https"])
def server(request, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with serving(certificate if request.param == "https" else None) as server:
        yield server


def test_a_server_that_cannot_prove_its_name_is_told_nothing(certificate, monkeypatch):
    with serving(certificate) as server:
        assert doubted(check(Http(server.url, "status"), "eq_num", 200), "CERTIFICATE_VERIFY_FAILED")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        misnamed = server.url.replace("127.0.0.1", "localhost")
        assert doubted(check(Http(misnamed, "status"), "eq_num", 200), "mismatch")
        assert not server.seen
        assert check(Http(server.url, "status"), "eq_num", 200).ok


def test_a_runs_hosts_bind_a_custom_probe_but_not_the_http_probe(server, home):
    class Judge(Probe, frozen=True):
        def observe(self, since):
            return urlopen(f"{server.url}/order").status

    alice, bot = Identity.generate("alice"), Identity.generate("bot")
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=[], hosts=[])
    with Guard(home, roots=[alice.public]) as guard, guard.acting(bot, grant):
        assert check(Http(f"{server.url}/broken", "status"), "eq_num", 200).status == "refuted"
        assert doubted(check(Judge(), "eq_num", 200), "Denied")


def test_http(server):
    probe = Http(f"{server.url}/order/é?key=hunter2", headers={"Authorization": "hunter2"})
    report = verify_claims([Claim("paid", probe, {"paid": True, "who": "True"}, "json_field_eq")])
    assert report["ok"]
    assert "hunter2" not in str(report)
    assert check(Http(f"{server.url}/broken", "status"), "eq_num", 200).status == "refuted"
    assert doubted(check(Http("file:///nothing"), "contains", "x"), "http or https")


@pytest.mark.parametrize(
    ("page", "reason"),
    [("/broken", "500"), ("/moved", "302"), ("/cut", "cut short"), ("/drip", "within"), ("/flood", "16 MiB")],
)
def test_a_bad_response_proves_nothing(server, page, reason):
    probe = Http(server.url + page, timeout=0.3 if page == "/drip" else 30)
    assert doubted(check(probe, "json_field_eq", {"paid": True}), reason)
    assert server.seen == [page]


def test_a_real_test_run_with_one_failure_is_refuted_with_both_counts(tmp_path, path):
    source = "import pytest\n@pytest.mark.parametrize('n', range(10))\ndef test_n(n): assert n\n"
    (tmp_path / "test_ten.py").write_text(source)
    since = action_start()
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", f"--junitxml={path}"]
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
    verdict = check(JUnit(path), "tests_pass", since=since)
    assert (verdict.status, verdict.reason) == ("refuted", "claim: 9 of 10 tests passed")


def suite(body, attributes=""):
    return f"<testsuites><testsuite {attributes}>{body}</testsuite></testsuites>"


@pytest.mark.parametrize(
    ("xml", "status", "reason"),
    [
        (suite("<testcase/><testcase><skipped/></testcase>"), "confirmed", "1 of 1 tests passed, and 1 more"),
        (suite("<testcase/><testcase><error/></testcase>", 'tests="2" failures="0"'), "refuted", "1 of 2"),
        (suite("", 'tests="10" failures="1"'), "refuted", "9 of 10"),
        (suite("<testcase/>", 'tests="1" errors="1"'), "refuted", "0 of 1"),
        (suite("<testcase/><error/>"), "refuted", "1 of 2"),
        (suite('<testcase status="fail"/>'), "refuted", "0 of 1"),
        (suite("", 'tests="0" failures="0"'), "unverified", "no test ran"),
        (suite("<testcase><skipped/></testcase>"), "unverified", "no test ran"),
        (suite('<testcase name="a"/><testcase time="0.000"/>'), "unverified", "cut short"),
        (suite("<testcase/>")[:-5], "unverified", "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY x "y">]>' + suite("<testcase/>&x;"), "unverified", "entities"),
        ("<html><testcase/></html>", "unverified", "not a JUnit report"),
        ("<testsuite>" * 200, "unverified", "nested"),
    ],
)
def test_junit(path, xml, status, reason):
    path.write_text(xml)
    verdict = check(JUnit(path), "tests_pass", since=0)
    assert verdict.status == status
    assert reason in verdict.reason


def test_a_report_older_than_the_action_is_unverified(path):
    path.write_text(suite("<testcase/>"))
    assert doubted(check(JUnit(path), "tests_pass"), "may be an old file")
    assert check(JUnit(path), "tests_pass", since=action_start()).status == "unverified"
    assert doubted(check(JUnit(path), "tests_pass", since=time.time() + 60), "older than the action")
