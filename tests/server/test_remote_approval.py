"""Answering and revoking through a real `sayso serve`, whose home holds no person's key."""

import json
import os
import subprocess
import time

import msgspec
import pytest

from sayso import ConfigError, Denied, Grant, Held, Identity, Tampered
from sayso.authority import person_requests as shapes
from sayso.authority.request import Message
from sayso.authority.revocation import sign_revocation
from sayso.cli import remote
from sayso.cli.server_link import ServerLink
from tests.server.support import alice, code, serving
from tests.support import sayso

TOKEN = "a-token-of-some-length"
stranger = Identity.generate("stranger")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    with serving(folder, env={"SAYSO_TOKEN": TOKEN}) as served:
        served.http.headers["authorization"] = f"Bearer {TOKEN}"
        served.key_file = folder / "alice.key"
        alice.save(served.key_file)
        yield served
        assert not list(served.home.glob("keys/*"))
        served.guard.ledger.verify()


@pytest.fixture(autouse=True)
def token(home, monkeypatch):
    monkeypatch.setenv("SAYSO_TOKEN", TOKEN)


class Agent:
    """An agent on the server's ledger, each of whose calls needs approval."""

    def __init__(self, server, name="bot"):
        self.guard = server.guard
        self.key = Identity.generate(name)
        self.grant = Grant.issue(alice, to=self.key.public, ttl="1h", tools=["*"], approval=["*"])
        self.ran = []
        self._refund = self.guard.tool(lambda order: self.ran.append(order), name="refund")

    def refund(self, order):
        with self.guard.acting(self.key, self.grant):
            self._refund(order)

    def hold(self, order):
        with pytest.raises(Held) as held:
            self.refund(order)
        return held.value.id


def as_alice(server, *arguments, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    return sayso(*arguments, "--server", server.url, "--as", server.key_file, **options)


def signed(server, path, asked, by=alice, *, url=None, now=None, **greeting):
    """The arguments of `http.post` for one request that a person signed."""
    said = shapes.Greeting(**{**server.http.get("/oversight/greeting").json(), **greeting})
    message = Message("POST", path, msgspec.json.encode(asked))
    token = shapes.sign_person_request(by, url or server.url, said, message, now or time.time())
    return {"url": path, "content": message.body, "headers": {shapes.HEADER: token}}


def test_a_call_is_listed_approved_and_runs_once(server, home):
    agent = Agent(server)
    hold = agent.hold("A-17\x1b[2J")
    listed = as_alice(server, "approve").stdout
    assert hold in listed
    assert "A-17" in listed
    assert "\x1b" not in listed
    assert "signed by alice" in as_alice(server, "approve", hold).stdout
    agent.refund("A-17\x1b[2J")
    agent.hold("A-17\x1b[2J")
    assert len(agent.ran) == 1
    assert not home.exists()  # the person's machine needs no home and no ledger


def test_at_a_terminal_nothing_is_signed_unless_the_person_agrees(server):
    hold = Agent(server).hold("asked")
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as typing, open(terminal, "rb") as stdin:
        typing.write(b"n\n")
        assert "asked" in as_alice(server, "approve", hold, stdin=stdin, expect=1).stdout
    assert server.guard.state.approvals.state(hold) == "waiting"


def test_a_call_is_rejected_and_reopened(server):
    agent = Agent(server)
    hold = agent.hold("jo@example.com")
    assert json.loads(as_alice(server, "approve", hold, "--reject", "--json").stdout)["state"] == "rejected"
    with pytest.raises(Denied) as refused:
        agent.refund("jo@example.com")
    assert refused.value.code == "rejected"
    as_alice(server, "approve", hold, "--reopen")
    agent.hold("jo@example.com")
    assert agent.ran == []


def test_nobody_else_can_read_or_answer_and_they_leave_no_entry(server):
    agent = Agent(server)
    hold = agent.hold("private")
    size = len(server.guard.ledger)
    for person in (stranger, agent.key, Identity.generate("alice")):
        assert remote.waiting(ServerLink(server.url, person)) == []
        for path, asked in (
            ("/oversight/holds", shapes.ListHolds(hold)),
            ("/oversight/statement", shapes.PrepareAnswer(hold, "approved")),
            ("/oversight/answer", shapes.SubmitAnswer(hold, "a.b.c")),
        ):
            assert code(server.http.post(**signed(server, path, asked, person))) == "not_held"
    assert code(server.http.post("/oversight/holds", json={})) == "unsigned"
    assert len(server.guard.ledger) == size


def test_a_request_is_good_for_one_server_one_body_and_one_use(server):
    hold = Agent(server).hold("once")
    asked = ("/oversight/holds", shapes.ListHolds(hold))
    request = signed(server, *asked)
    assert code(server.http.post(**{**request, "content": b"{}"})) == "altered"
    assert code(server.http.post(**request)) == "ok"
    assert code(server.http.post(**request)) == "replayed"
    assert code(server.http.post(**signed(server, *asked, url="https://other.example"))) == "wrong_server"
    assert code(server.http.post(**signed(server, *asked, ledger="sayso/other"))) == "wrong_server"
    assert code(server.http.post(**signed(server, *asked, now=time.time() - 120))) == "stale"


def test_a_request_that_found_nothing_cannot_be_sent_again_to_find_a_later_call(server):
    request = signed(server, "/oversight/holds", shapes.ListHolds(after=len(server.guard.ledger) - 1))
    assert server.http.post(**request).json() == []
    Agent(server).hold("later")
    assert server.http.post(**request).json() == []


def test_the_client_signs_nothing_but_what_it_showed_and_was_told(server):
    agent = Agent(server)
    holds = [agent.hold("small"), agent.hold("large")]
    link = ServerLink(server.url, alice)
    small, large = (remote.find(link, hold) for hold in holds)
    asked = shapes.PrepareAnswer(large.id, "approved")
    disguised = msgspec.structs.replace(large, arguments=small.arguments)
    for shown in (small, disguised):
        with pytest.raises(Tampered, match="another call"):
            remote.answer(link, shown, asked, "")

    class ChangingLink(ServerLink):
        def post(self, path, asked):
            return super().post(path, msgspec.structs.replace(asked, answer="approved", ttl=600))

    for honest, what in ((("rejected",), "answer"), (("approved", "call", 60), "time")):
        with pytest.raises(Tampered, match=f"another {what}"):
            remote.answer(ChangingLink(server.url, alice), large, shapes.PrepareAnswer(large.id, *honest), "")
    assert server.guard.state.approvals.state(large.id) == "waiting"


def test_a_long_queue_is_listed_in_pages(server):
    agent = Agent(server)
    holds = [agent.hold(f"order {number}") for number in range(shapes.PAGE + 2)]
    assert [held.id for held in remote.waiting(ServerLink(server.url, alice))][-len(holds) :] == holds


@pytest.mark.parametrize("by", ["text", "id", "name"])
def test_a_grant_is_revoked(server, by):
    agent = Agent(server, f"bot-{by}")
    agent.hold("A-1")
    target = {"text": [agent.grant], "id": [agent.grant.id[:12]], "name": ["--agent", agent.key.name]}[by]
    done = json.loads(as_alice(server, "grant", "revoke", *target, "--json").stdout)
    assert (done["seen_in_use"], done["still_active"]) == (True, [])
    with pytest.raises(Denied) as refused:
        agent.refund("A-2")
    assert refused.value.code == "revoked"


def test_a_revocation_needs_the_right_signer_target_and_time(server):
    agent = Agent(server)
    agent.hold("A-1")

    def submit(by, signer, target=agent.grant, named=agent.grant.id, age=0):
        asked = shapes.SubmitRevocation(str(target), sign_revocation(signer, named, time.time() - age))
        return code(server.http.post(**signed(server, "/oversight/revocation", asked, by)))

    size = len(server.guard.ledger)
    assert submit(stranger, stranger) == "not_revoker"
    assert submit(stranger, stranger, stranger.public, stranger.public.id) == "not_revoker"
    asked = shapes.FindTarget(link=agent.grant.id)
    assert code(server.http.post(**signed(server, "/oversight/target", asked, stranger))) == "not_revoker"
    assert len(server.guard.ledger) == size
    assert submit(alice, stranger) == "bad_signature"
    assert submit(alice, alice, named="0" * 64) == "altered"
    assert submit(alice, alice, age=120) == "stale"
    agent.hold("A-2")  # so it is still not revoked


def test_a_link_that_cannot_work_says_why(server, monkeypatch):
    with pytest.raises(ConfigError, match="unencrypted"):
        ServerLink("http://sayso.example", alice)
    monkeypatch.delenv("SAYSO_TOKEN")
    with pytest.raises(Denied, match="set SAYSO_TOKEN"):
        ServerLink(server.url, alice)


def test_a_servers_home_is_set_up_with_public_keys_only(home):
    assert json.loads(sayso("init", "--root", alice.public, "--json").stdout)["roots"][0]["name"] == "alice"
    assert not (home / "keys").exists()
    complaint = sayso("approve", "0" * 16, expect=2).stderr
    assert "--server" in complaint
    assert "sayso init" not in complaint
