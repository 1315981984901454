import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from sayso import Guard
from sayso.home import Home
from sayso.server.app import create_app
from sayso.server.client import Client
from sayso.server.endpoint import ACTED, Operation
from tests.server.support import alice, bot, code, eventually, issue, serving
from tests.support import sayso

TOKEN = "a-token-for-tests-only"
AUTHORISED = {"authorization": f"Bearer {TOKEN}"}
PAY = {"tool": "pay", "arguments": {}}
FLEET = "https://sayso.example"
TOOLS = """
[tools]
pay.cost.usd = 4
read.effect = "read"
lookup = { effect = "read", trusted = true }
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("token"), env={"SAYSO_TOKEN": TOKEN}) as served:
        yield served


def test_only_the_probes_need_no_token(server):
    assert [
        server.http.get(path, headers={"host": "10.0.0.7"}).status_code for path in ("/health", "/ready")
    ] == [200, 200]
    for path in ("/metrics", "/openapi.json", "/nothing"):
        assert server.http.get(path).status_code == 401
    assert server.http.get("/metrics", headers={"authorization": b"Bearer \xe9"}).status_code == 401
    assert code(server.send("/v1/authorise", PAY, issue())) == "bad_token"
    with Client(server.url, bot, issue(), token=TOKEN) as client:
        assert client.call("pay", lambda: 1) == 1


def test_host_and_origin_are_checked(server):
    def ask(**headers):
        return code(server.http.get("/openapi.json", headers={**AUTHORISED, **headers}))

    assert ask(host=f"localhost:{server.http.base_url.port}", origin=server.url) == "ok"
    assert ask(host="rebound.example") == "wrong_host"
    assert ask(origin="https://page.example") == ask(origin="null") == "wrong_origin"


def test_endless_headers_are_cut_off(server):
    def send_forever(connection):
        connection.sendall(b"GET /health HTTP/1.1\r\nx-long: ")
        for _ in range(1000):
            connection.sendall(b"a" * 65536)

    with (
        socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection,
        pytest.raises(ConnectionError),
    ):
        send_forever(connection)


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(server, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "15", "--seed", "1", "--phases", "fuzzing"]
    done = subprocess.run(
        [*command, *options, "-H", f"Authorization: Bearer {TOKEN}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout
    assert "failed:" not in server.log.read_text()  # which the gate would have answered with a 403


@pytest.mark.parametrize(
    ("acted", "expected"), [(False, "failed_before_action"), (True, "failed_after_action")]
)
def test_an_unexpected_error_is_a_403_and_a_log_line(acted, expected, caplog):
    async def broken(incoming):
        incoming.scope.update({ACTED: True} if acted else {})
        raise RuntimeError("no mailbox for jo@example.com")

    app = create_app(Guard(), ["http://testserver"], endpoints=[Operation("/broken", broken)])
    response = TestClient(app).get("/broken")
    assert (response.status_code, code(response)) == (403, expected)
    assert response.json()["error"]["may_have_run"] is acted
    assert "mailbox" not in response.text
    assert "no mailbox for [EMAIL" in caplog.text


def test_a_home_that_was_never_set_up_serves_but_takes_no_grant(tmp_path):
    call = {"tool": "ping", "arguments": {}}
    with serving(tmp_path, roots=()) as server:
        assert server.http.get("/health").status_code == 200
        asked = {"user_context": {"user_id": "u", "email": "u@example.com"}, "agent_id": "a"}
        assert server.http.post("/verify/access", json=asked).json()["status"] == "DENIED"
        assert code(server.send("/v1/authorise", call, issue())) == "untrusted_root"
        assert "sayso init" in server.log.read_text()
        Home(server.home).trust(alice.public)
        assert code(server.send("/v1/authorise", call, issue())) == "ok"


def test_it_will_not_start_unsafely(server, monkeypatch):
    assert "SAYSO_TOKEN" in sayso("serve", "--host", "0.0.0.0", expect=2).stderr
    assert "cannot listen" in sayso("serve", "--port", server.http.base_url.port, expect=2).stderr
    assert (
        "[gateway]" in sayso("serve", "--port", 0, "--policy", "-", input="[gateway]\nx = 1", expect=2).stderr
    )
    monkeypatch.setenv("SAYSO_TOKEN", "short")
    assert "at least 16" in sayso("serve", "--port", 0, expect=2).stderr


def test_workers_share_nonces_budgets_and_metrics(tmp_path):
    with serving(tmp_path, TOOLS, "--workers", "2") as server, ThreadPoolExecutor(8) as pool:

        def post(request):  # a connection each, so that any worker may answer
            return code(
                httpx.post(**{**request, "url": server.url + request["url"]}, timeout=60, trust_env=False)
            )

        grant = issue(budget={"usd": 10})
        requests = [server.signed("/v1/authorise", PAY, grant) for _ in range(8)]
        assert sorted(pool.map(post, requests * 2)) == ["budget"] * 6 + ["ok"] * 2 + ["replayed"] * 8

        def counted():
            samples = [
                s for f in text_string_to_metric_families(server.http.get("/metrics").text) for s in f.samples
            ]
            counts = {
                s.labels["code"]: s.value
                for s in samples
                if s.name.endswith("_count") and s.labels["route"] == "/v1/authorise"
            }
            return counts == {"": 2, "budget": 6, "replayed": 8}

        eventually(counted)
        assert server.stop() == 0
        assert server.guard.ledger.verify().admitted == {"grant": 2}


@pytest.fixture
def hosts(tmp_path, postgres_url):
    env = {"SAYSO_LEDGER": postgres_url}
    with serving(tmp_path / "a", TOOLS, "--url", FLEET, env=env) as a:
        shutil.copy(a.home / "secret", Home(tmp_path / "b" / "home").folder())
        with serving(tmp_path / "b", TOOLS, "--url", FLEET, env=env) as b:
            for host in (a, b):
                host.url, host.http.headers["host"] = FLEET, "sayso.example"
            yield a, b


def test_hosts_share_one_postgres_ledger(hosts, postgres):
    (a, b), grant = hosts, issue()

    def authorise(host, tool, **arguments):
        return host.send("/v1/authorise", {"tool": tool, "arguments": arguments, "task": "Pay 123"}, grant)

    request = a.signed("/v1/authorise", PAY, issue())
    assert [code(host.http.post(**request)) for host in (a, b)] == ["ok", "replayed"]

    told = {"entry": authorise(a, "read").json()["entry"], "result": "Pay XX999"}
    assert [code(host.send("/v1/outcome", told, grant)) for host in (b, a)] == ["ok", "already_reported"]
    assert [code(authorise(host, "pay", to=to)) for host in (a, b) for to in ("123", "XX999")] == [
        "ok",
        "held",
    ] * 2

    # One host hands a planted value to a trusted tool, and the other hears it come back.
    b.send(
        "/v1/outcome",
        {"entry": authorise(a, "lookup", name="XX999").json()["entry"], "result": "XX999"},
        grant,
    )
    assert code(authorise(b, "pay", to="XX999")) == "held"
    a.guard.ledger.verify()

    postgres.stop()
    assert (a.http.get("/health").status_code, a.http.get("/ready").status_code) == (200, 503)
    assert code(authorise(a, "read")) == "ledger_unavailable"
    postgres.start()
    eventually(lambda: code(authorise(a, "read")) == "ok")


def test_the_otlp_endpoint_alone_turns_export_on(tmp_path):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(span for r in sent.resource_spans for s in r.scope_spans for span in s.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.02], daemon=True).start()
        with serving(
            tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        ) as server:
            server.send("/v1/authorise", PAY, issue())
            server.stop()
        collector.shutdown()
    assert [(span.name, span.status.code) for span in spans] == [("execute_tool pay", 0)]
