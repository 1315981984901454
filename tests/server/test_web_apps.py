import asyncio
import subprocess
import sys
import time

import httpx
import pytest
from fastapi import FastAPI, Request, WebSocket
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from sayso import Denied, Grant, Guard, Identity, current_run
from sayso.authority.request import Message, origin_of, sign_request
from sayso.home import Home
from sayso.integrations import remote_callers as remote
from sayso.integrations.asgi import GrantMiddleware
from sayso.integrations.httpx import GrantAuth
from tests.server.support import alice, bot, code, issue
from tests.support import PROJECT

URL = "https://shop.example"


class Service:
    """An app with a guard and a ledger of its own."""

    def __init__(self, folder, **options):
        self.now, self.handled, self.app = 0, [], FastAPI()
        Home(folder).trust(alice.public)
        self.guard = guard = Guard(folder, clock=lambda: time.time() + self.now, **options)
        self.app.add_middleware(GrantMiddleware, guard=guard, url=URL, public=["/health"], max_body=1000)
        pay = guard.tool(lambda to: self.handled.append(to), name="pay")
        read = guard.tool(lambda: "Our account is 999", name="read", effect="read")
        self.app.post("/pay")(lambda to: pay(to))
        self.app.get("/read")(lambda: read())
        self.app.get("/health")(lambda: current_run() is None)

        @self.app.post("/who/{rest:path}")
        async def who(request: Request):
            self.handled.append(body := (await request.body()).decode())
            await asyncio.sleep(0)
            return {"chain": current_run().chain.names, "trace": current_run().trace_id, "body": body}

        @self.app.websocket("/feed")
        async def feed(socket: WebSocket):
            await socket.accept()
            await socket.send_text(current_run().chain.holder.name)

    def client(self, auth=None):
        return httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url=URL, auth=auth)

    def ask(self, method, path, auth=None, **options):
        return asyncio.run(self.client(auth).request(method, path, **options))


@pytest.fixture
def service(tmp_path):
    service = Service(tmp_path / "service")
    with service.guard:
        yield service
        service.guard.ledger.verify()


@pytest.fixture
def agent():
    with Guard(roots=[alice.public]) as guard:
        yield guard


def test_the_handler_runs_inside_the_callers_run_with_its_body(service, agent):
    with agent.acting(bot, issue()) as run:
        response = service.ask("POST", "/who/a%2Fb/é?q=1 2", GrantAuth(), content="hello")
    assert response.json() == {"chain": ["alice", "bot"], "trace": run.trace_id, "body": "hello"}


def test_only_a_public_path_needs_no_signature(service):
    assert code(service.ask("POST", "/who/")) == "unsigned"
    assert service.ask("GET", "/health").json() is True
    assert service.handled == []


def test_a_request_works_once(service):
    headers = sign_request(bot, issue(), URL, Message("POST", "/who/", b"a"), time.time())
    codes = [code(service.ask("POST", "/who/", headers=headers, content=body)) for body in "aab"]
    assert (codes, service.handled) == (["ok", "replayed", "altered"], ["a"])


def test_an_ended_grant_reaches_not_even_an_unguarded_handler(service):
    revoked, brief = issue(), issue(ttl="10s")
    assert code(service.ask("POST", "/who/", GrantAuth(bot, revoked))) == "ok"
    with Guard(service.guard.home.path) as elsewhere:
        elsewhere.revoke(revoked, by=alice)
    service.now = 20
    assert code(service.ask("POST", "/who/", GrantAuth(bot, revoked))) == "revoked"
    assert code(service.ask("POST", "/who/", GrantAuth(bot, brief))) == "expired"
    assert len(service.handled) == 1


def test_a_root_that_is_no_longer_trusted_is_noticed(service):
    auth = GrantAuth(bot, issue())
    assert code(service.ask("POST", "/who/", auth)) == "ok"
    (service.guard.home.path / "roots.txt").write_text("")
    service.now = 2
    assert code(service.ask("POST", "/who/", auth)) == "untrusted_root"


def test_a_narrowed_run_sends_its_narrower_grant(service, agent):
    with agent.acting(bot, issue()) as run:
        with run.narrow(tools=["read"]):
            assert code(service.ask("POST", "/pay?to=1", GrantAuth())) == "tool"
        assert code(service.ask("POST", "/pay?to=2", GrantAuth())) == "ok"
    assert service.handled == ["2"]


def test_taint_crosses_to_a_service_with_another_ledger_and_back(service, agent):
    with agent.acting(bot, issue()) as run:
        run.saw("a web page")
        assert service.ask("POST", "/pay?to=999", GrantAuth()).json()["error"]["hold"]
    with agent.acting(bot, issue()) as run:
        service.ask("POST", "/who/", GrantAuth())
        assert not run.tainted
        service.ask("GET", "/read", GrantAuth())
        assert run.tainted
    assert "999" not in service.handled


def test_taint_outlives_the_cache_of_runs(service, monkeypatch):
    monkeypatch.setattr(remote, "MAX_CALLERS", 2)
    auth = GrantAuth(bot, issue())
    service.ask("GET", "/read", auth)
    for _ in range(3):
        service.ask("POST", "/who/", GrantAuth(bot, issue()))
    assert code(service.ask("POST", "/pay?to=999", auth)) == "held"
    assert len(list(service.guard.ledger.entries(kind="run"))) == 5


def test_concurrent_callers_each_see_their_own_run(service):
    async def everyone():
        agents = [Identity.generate(f"agent-{n}") for n in range(20)]
        auths = [GrantAuth(a, Grant.issue(alice, to=a.public, ttl="1h", tools=[])) for a in agents]
        return await asyncio.gather(*(service.client(auth).post("/who/") for auth in auths))

    assert [r.json()["chain"][1] for r in asyncio.run(everyone())] == [f"agent-{n}" for n in range(20)]


def test_a_websocket_needs_a_signed_handshake(service):
    headers = sign_request(bot, issue(), URL, Message("GET", "/feed"), time.time())
    with TestClient(service.app) as client:
        with client.websocket_connect("/feed", headers=dict(headers)) as socket:
            assert socket.receive_text() == "bot"
        for again in ({}, headers):
            with pytest.raises(WebSocketDisconnect), client.websocket_connect("/feed", headers=again):
                pass


def test_a_large_body_is_refused(service):
    assert service.ask("POST", "/who/", GrantAuth(bot, issue()), content="x" * 1001).status_code == 413


def test_a_permissive_guard_lets_unsigned_requests_in_and_marks_their_calls(tmp_path):
    service = Service(tmp_path / "service", mode="permissive")
    assert code(service.ask("POST", "/pay?to=1")) == "ok"
    assert service.guard.ledger.verify().admitted == {"waived": 1}


def test_nothing_is_sent_without_a_key(service):
    with pytest.raises(Denied, match="no key"):
        service.ask("POST", "/who/", GrantAuth())


def test_one_server_has_one_spelling():
    assert origin_of("HTTPS://Shop.Example:443/a?b") == URL
    assert origin_of("http://[::1]:8000/") == "http://[::1]:8000"


def test_the_example():
    done = subprocess.run(
        [sys.executable, PROJECT / "examples" / "web_app.py"], capture_output=True, check=True
    )
    assert [line[:3] for line in done.stdout.splitlines()[:2]] == [b"200", b"403"]
