"""Across processes and over A2A, on loopback servers that the tests start."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from datetime import date
from functools import partial
from importlib.util import find_spec

import pytest
from msgspec import structs

from sayso import Agent, Denied, Guard, Identity, Unproven, need, need_async
from sayso.authority import jws
from sayso.peers import check_local_network, measure_response_time, test_capability
from sayso.peers.provider import Ask, Provider
from sayso.peers.standing import Standing
from tests.support import PROJECT, require, sayso

require(find_spec("a2a"), "the a2a extra")

import httpx  # noqa: E402
import uvicorn  # noqa: E402
from a2a import types  # noqa: E402
from a2a.client import create_client  # noqa: E402
from a2a.helpers import proto_helpers as parts  # noqa: E402
from a2a.server.agent_execution import AgentExecutor  # noqa: E402
from a2a.server.request_handlers import DefaultRequestHandler  # noqa: E402
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes  # noqa: E402
from a2a.server.tasks import InMemoryTaskStore  # noqa: E402
from starlette.applications import Starlette  # noqa: E402
from starlette.responses import Response  # noqa: E402
from starlette.routing import Route  # noqa: E402

from sayso.peers import a2a_client, a2a_server, directory, finding  # noqa: E402

HELLO, LISTEN, CARD = [("Hello", "Hola")], "127.0.0.1:0", "/.well-known/agent-card.json"
MESSAGE = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
SEND = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": MESSAGE}}


def say_hello(agent, body=SEND, **headers):
    """As a plain A2A client."""
    return httpx.post(agent.shared.url, json=body, headers={"a2a-version": "1.0", **headers}, trust_env=False)


@pytest.fixture
def remote(translator, tmp_path):
    """A translator with a home of its own, behind a socket."""
    with Guard(tmp_path / "theirs") as guard:
        yield partial(translator, listen=LISTEN, guard=guard)


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(make_routes):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = uvicorn.Server(uvicorn.Config(Starlette(routes=make_routes(url)), log_config=None))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return url

        yield start


def test_the_right_provider_is_chosen_among_processes_under_each_form_of_trust(tmp_path, home):
    with contextlib.ExitStack() as stack:

        def start(name, *command, **environment):
            environment = {**os.environ, "SAYSO_HOME": str(tmp_path / name), **environment}
            options = {"env": environment, "cwd": PROJECT, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *command], **options))
            stack.callback(process.terminate)
            return process

        sayso("init", env={**os.environ, "SAYSO_HOME": str(tmp_path / "directory")})
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server, url = start("directory", "sayso", "serve", "--port", str(port)), f"http://127.0.0.1:{port}"
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                httpx.get(f"{url}/health", trust_env=False)
                break
            time.sleep(0.1)
        roles = ("lying", "slow", "impostor", "honest")
        cast = [start(role, "tests.peers.cast", role, SAYSO_DIRECTORY=url) for role in roles]
        honest = [process.stdout.readline().split()[1] for process in cast][-1]
        find = partial(need, "translate to Spanish", directory=url, tests=HELLO, timeout=1.5)

        assert find(trust="open").key.fingerprint != honest
        with pytest.raises(Denied) as caught:
            find(trust="strict")
        assert str(caught.value).count("not on the allow list") == 4
        sayso("peers", "allow", honest)
        policy = 'I trust agents that translate "Hello" to "Hola" and respond within 1 second'
        for trust in (
            "tested",
            "strict",
            policy,
            Agent("guardian", [test_capability, measure_response_time]),
        ):
            peer = find(trust=trust)
            assert (peer.key.fingerprint, peer.translate("Hello")) == (honest, "Hola")
    sayso("ledger", "verify")


def test_either_sides_refusal_stops_the_connection(remote, home):
    agent = remote(challenge=[("2+2", "4")])
    with pytest.raises(Denied, match="refused this caller"):
        need(agent.shared.url, tests=HELLO)
    with pytest.raises(Denied, match="allow list"):
        need(agent.shared.url, trust="strict")
    peer = need(agent.shared.url, answer=lambda question: "4")
    (agent.guard.home.path / "blocked.txt").write_text("127.0.0.*")
    with pytest.raises(Denied, match="refused this caller"):
        peer.translate("Hello")
    (home / "blocked.txt").write_text("127.0.0.0/8")
    with pytest.raises(Denied, match="block list"):
        need(agent.shared.url, trust="open")
    assert agent.asked == []


def test_a_grants_hosts_bind_peers_and_a_notebook_is_not_open_to_the_network(world, remote, monkeypatch):
    agent = remote(words={})
    with world.acting(hosts=["example.com"]), pytest.raises(Denied, match="only the hosts"):
        need(agent.shared.url, tests=HELLO)
    assert agent.asked == []
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    with pytest.raises(Denied, match="failed the test"):
        need(agent.shared.url, tests=HELLO)


def test_types_errors_and_time_limits_over_the_wire(offer):
    release = threading.Event()

    async def weekday(day: date, ahead: int = 0, gate: threading.Event = release) -> dict:
        return {"weekday": day.weekday() + ahead, "big": 2**60 + 1}

    def broken():
        raise RuntimeError("the password is hunter2")

    def hang():
        release.wait()

    async def main(url):
        peer = await need_async(url, timeout=1)
        assert await peer.weekday.call_async(date(2030, 1, 1), ahead=1) == {"weekday": 2, "big": 2**60 + 1}
        with pytest.raises(Denied, match="valid date"):
            peer.weekday("soon")
        with pytest.raises(Denied, match="JSON cannot give"):
            peer.weekday(date(2030, 1, 1), gate=1)
        with pytest.raises(Denied, match="cannot be sent"):
            peer.weekday(object())
        with pytest.raises(Unproven, match=r"^broken raised RuntimeError$"):
            peer.broken()
        with pytest.raises(Unproven, match="no answer within"):
            await peer.hang.call_async()

    asyncio.run(main(offer(Agent("a", [weekday, broken, hang]), listen=LISTEN).url))
    release.set()


def test_an_allow_listed_caller_with_a_bad_signature_or_a_used_request_is_refused(remote, home, monkeypatch):
    agent, sent = remote(trust="strict"), []
    agent.guard.home.folder().joinpath("trusted.txt").write_text(Guard(home).home.identity.public.fingerprint)
    peer, fetch = need(agent.shared.url), a2a_client.fetch
    monkeypatch.setattr(a2a_client, "fetch", lambda *given: sent.append(given[-1].decode()) or fetch(*given))
    peer.translate("Hello")

    def resend(body):
        answer = httpx.post(agent.shared.url, content=body, headers={"a2a-version": "1.0"}, trust_env=False)
        return jws.payload(answer.json()["result"]["message"]["parts"][0]["text"], "reply", dict)["code"]

    token = json.loads(sent[0])["params"]["message"]["metadata"]["urn:sayso:peers:1"]["sayso-request"]
    assert resend(sent[0]) == "replayed"
    assert resend(sent[0].replace("Hello", "Bye")) == "altered"
    other = jws.sign(Identity.generate("other"), "request", jws.payload(token, "request", dict))
    assert resend(sent[0].replace(token, other)) == "bad_signature"
    assert agent.asked == ["Hello"]


def test_an_allow_listed_provider_with_a_bad_signature_is_refused(remote, home):
    agent = remote()
    home.mkdir()
    (home / "trusted.txt").write_text(agent.identity.public.fingerprint)
    need(agent.shared.url, trust="strict")
    agent.identity = Identity.generate("translator")  # the card stays, but the key behind it is another
    with pytest.raises(Denied, match="not signed by its key"):
        need(agent.shared.url, trust="strict")


def test_localhost_reaches_an_agent_that_listens_on_its_address(remote):
    assert need(remote().shared.url.replace("127.0.0.1", "localhost")).translate("Hello") == "Hola"


def test_an_edited_copied_or_oversized_card_is_refused(remote, serve):
    theirs = remote().shared.url
    card, cards = httpx.get(theirs + CARD, trust_env=False).text, []
    url = serve(lambda url: [Route(CARD, lambda request: Response(cards[-1]))])
    for text, reason in (
        (card.replace(theirs, url), "Signature"),
        (card, "another host"),
        (" " * 9_000_000, "over"),
    ):
        cards.append(text)
        with pytest.raises(Denied, match=reason):
            need(url, trust="open")


def test_the_stock_client_can_call_an_open_agent_and_no_other(remote, offer):
    async def ask(url, message):
        async with await create_client(url) as client:
            (event,) = [each async for each in client.send_message(types.SendMessageRequest(message=message))]
        return event

    def double(n: int):
        return {"twice": "ab" * n}

    agent, hello = remote(trust="open"), parts.new_text_message("Hello", role=types.Role.ROLE_USER)
    assert parts.get_message_text(asyncio.run(ask(agent.shared.url, hello)).message) == "Hola"
    url = offer(Agent("doubler", [double], trust="open"), listen=LISTEN).url
    reply = asyncio.run(ask(url, parts.new_data_message({"n": 2}, role=types.Role.ROLE_USER)))
    assert parts.get_data_parts(reply.message.parts) == [{"twice": "abab"}]
    for agent.trust in ("tested", "strict"):
        assert (
            asyncio.run(ask(agent.shared.url, hello)).task.status.state == types.TaskState.TASK_STATE_REJECTED
        )
    assert agent.asked == ["Hello"]


def test_what_a_caller_says_of_its_address_counts_for_nothing(remote):
    agent = remote(trust="strict")
    (agent.guard.home.folder() / "trusted.txt").write_text("203.0.113.9")
    post = partial(say_hello, agent)
    assert "REJECTED" in post(**{"x-forwarded-for": "203.0.113.9"}).text
    assert post(host="rebound.test").status_code == 403
    assert post({**SEND, "method": "GetTask", "params": {"id": "1"}}).json()["error"]["code"] == -32004
    assert agent.asked == []
    (agent.guard.home.path / "trusted.txt").write_text("127.0.0.1")
    assert "Hola" in post().text


def test_a_plain_a2a_agent_is_vetted_by_its_answers(serve):
    class Shouter(AgentExecutor):
        async def execute(self, context, event_queue):
            done, said = types.TaskState.TASK_STATE_COMPLETED, context.get_user_input().upper()
            artifacts = [parts.new_text_artifact("reply", said)]
            await event_queue.enqueue_event(
                parts.new_task(context.task_id, context.context_id, done, artifacts)
            )

        async def cancel(self, context, event_queue):
            raise NotImplementedError

    def routes(url):
        interface = types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        skill = types.AgentSkill(id="shout-it", name="Shout", description="Capitalises text", tags=["text"])
        card = types.AgentCard(name="Loud one", supported_interfaces=[interface], skills=[skill])
        handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
        return [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]

    url = serve(routes)
    for options in ({}, {"tests": [("a", "b")]}, {"trust": "strict"}):
        with pytest.raises(Denied):
            need(url, **options)
    peer = need("shout", url=url, tests=[("a", "A")])
    assert (peer.key, peer.shout_it("hey")) == (None, "HEY")


def test_directory_entries_are_signed_new_and_expire(world, translator):
    agent, first, second = translator(), directory.Directory(world.guard), directory.Directory(world.guard)

    def entry(signer=agent.identity, life=60):
        card = structs.replace(agent.card, url="http://agent.test")
        return jws.sign(signer, "listing", directory.Listing(1, card, world.now(), world.now() + life))

    first.publish(token := entry())
    assert second.search("translate") == [token]
    for bad in (entry(world.bot), entry(life=86_400), token):
        with pytest.raises(Denied):
            first.publish(bad)
    world.skipped = 61
    assert first.search("translate") == []


def test_closing_withdraws_an_agent_from_the_directory(world, serve, offer):
    url = serve(lambda url: directory.routes(world.guard))
    with offer(Agent("a", [world.tool("count")]), listen=LISTEN, directory=url):
        assert [card.name for card in directory.search(world.guard, url, "count", 5)] == ["a"]
    assert list(directory.search(world.guard, url, "count", 5)) == []


def test_crossnode_takes_peers_and_a_false_success_ends_standing(offer, tmp_path):
    def work(command, folder):
        done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
        return {"ok": not done.returncode, "output": done.stdout}

    def pretend(prompt):
        return "done"

    urls = [offer(Agent(tool.__name__, [tool]), listen=LISTEN).url for tool in (work, pretend)]
    done = sayso("crossnode", "--rounds=1", "--json", *(f"--peer={url}" for url in urls), expect=1)
    lying, honest = json.loads(done.stdout)["nodes"].values()
    assert honest["passed"] == honest["records"]
    assert lying["false_success"] > 0
    assert "false success" in json.dumps([entry.body for entry in Guard().ledger.entries(kind="standing")])


def test_the_example_runs():
    app = [sys.executable, PROJECT / "examples" / "peers_app.py"]
    with subprocess.Popen([*app, "serve", LISTEN], stdout=subprocess.PIPE, text=True) as server:
        try:
            asked = subprocess.run(
                [*app, "ask", server.stdout.readline().strip()], capture_output=True, text=True
            )
        finally:
            server.terminate()
    assert asked.stdout == "Buenas noches\n", asked.stderr


def test_many_calls_at_once_each_run_once_and_all_count(remote):
    agent = remote()

    async def main():
        peer = await need_async(agent.shared.url)
        return await asyncio.gather(*(peer.translate.call_async("Hello") for _ in range(30)))

    assert asyncio.run(main()) == ["Hola"] * 30
    assert len(agent.asked) == Standing(Guard(), agent.identity.public, "translate").count("completed") == 30
    agent.guard.ledger.verify()


def test_a_refused_caller_learns_neither_the_policy_nor_the_lists(remote):
    agent, stranger = remote(trust='I trust agents that reverse "abc" to "cba"'), Identity.generate("eve")
    link = a2a_client.Remote(Guard(), agent.shared.url, 5)
    assert link.ask(stranger, Ask("knock"), 5).questions == ["abc"]
    with pytest.raises(Denied, match="untrusted"):
        link.ask(stranger, Ask("enter"), 5)
    post = partial(say_hello, agent)
    assert "REJECTED" in (answer := post().text)
    assert "cba" not in answer
    (blocked := agent.guard.home.path / "blocked.txt").write_text(stranger.public.fingerprint)
    assert link.ask(stranger, Ask("knock"), 5).questions == []
    blocked.write_text("our rival")
    assert "REJECTED" in (answer := post().text)
    assert "rival" not in answer


def test_strangers_add_only_so_much_to_a_ledger_in_a_minute(world, remote, monkeypatch):
    monkeypatch.setattr(a2a_server, "PER_MINUTE", {"unvetted": 4, "accepted": 2})
    agent = remote(guard=world.guard)
    world.skipped = 60 - time.time() % 60  # the start of a minute
    find = partial(need, agent.shared.url, guard=world.guard)
    peer = find()
    peer.translate("Hello"), peer.translate("Hello")
    with pytest.raises(Denied, match="too many requests"):
        peer.translate("Hello")
    link = a2a_client.Remote(world.guard, agent.shared.url, 5)
    link.ask(Identity.generate("eve"), Ask("knock"), 5)
    entries = len(list(world.guard.ledger))
    with pytest.raises(Denied, match="rate_limited"):
        link.ask(Identity.generate("eve"), Ask("knock"), 5)
    assert (len(list(world.guard.ledger)), len(agent.asked)) == (entries, 2)
    (world.home / "trusted.txt").write_text(world.guard.home.identity.public.fingerprint)
    assert peer.translate("Hello") == "Hola"
    world.skipped += 60
    link.ask(Identity.generate("eve"), Ask("knock"), 5)


def test_copies_in_the_directory_do_not_hide_an_allowed_peer(world, serve, remote):
    agent, listings = remote(), directory.Directory(world.guard)
    url = serve(lambda url: directory.routes(world.guard))
    copied = (structs.replace(agent.card.skills[0], name="translate_spanish"),)
    for signer in (agent.identity, *(Identity.generate("copy") for _ in range(20))):
        card = structs.replace(agent.card, url=agent.shared.url, key=signer.public.id)
        card = card if signer is agent.identity else structs.replace(card, skills=copied)
        listings.publish(
            jws.sign(signer, "listing", directory.Listing(1, card, world.now(), world.now() + 60))
        )
    (world.home / "trusted.txt").write_text(agent.identity.public.fingerprint)
    finding._shared.remove(agent.card.fingerprint())  # as if it were in another process
    peer = need("translate to Spanish", trust="strict", directory=url, guard=world.guard)
    assert peer.card.url == agent.shared.url


@pytest.mark.parametrize(
    "trust", ["strict", "I trust agents from the local network", Agent("guardian", [check_local_network])]
)
def test_a_proxys_address_vouches_for_nobody_but_can_be_blocked(remote, trust):
    agent = remote(trust=trust)
    (agent.guard.home.folder() / "trusted.txt").write_text("127.0.0.1")
    assert "Hola" in say_hello(agent).text
    assert "REJECTED" in say_hello(agent, **{"x-forwarded-for": "203.0.113.9"}).text
    agent.trust = "open"
    assert "Hola" in say_hello(agent, forwarded="for=203.0.113.9").text
    (agent.guard.home.path / "blocked.txt").write_text("127.0.0.1")
    assert "REJECTED" in say_hello(agent, forwarded="for=203.0.113.9").text
    assert len(agent.asked) == 2


def test_whatever_is_dialled_by_https_has_come_through_a_proxy(translator):
    agent = translator(trust="I trust agents from the local network")
    app = a2a_server.application(Provider(agent), "https://agent.test")
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app))  # whose address is 127.0.0.1
    answer = asyncio.run(client.post("https://agent.test", json=SEND, headers={"a2a-version": "1.0"}))
    assert ("REJECTED" in answer.text, agent.asked) == (True, [])


def test_a_grant_is_shown_only_to_a_side_that_knows_its_human(world, remote, monkeypatch, tmp_path):
    policy, grant, traffic = "I trust agents that are local or act for alice", world.grant(), []

    async def overheard(*given, fetch=a2a_client.fetch):
        answer = await fetch(*given)
        if given[0] == "POST":
            token = json.loads(answer)["result"]["message"]["parts"][0]["text"]
            traffic.append(f"{given[-1]} {jws.payload(token, 'reply', dict)}")
        return answer

    monkeypatch.setattr(a2a_client, "fetch", overheard)
    for roots, is_shown in (([world.helper.public], False), ([world.alice.public], True)):
        with Guard(tmp_path / "other", roots=roots) as other:
            need(
                remote(guard=world.guard, identity=world.bot, grant=grant).shared.url,
                guard=other,
                trust=policy,
            )
            assert (str(grant) in "".join(traffic)) is is_shown
            traffic.clear()
            with world.guard.acting(world.bot, grant):
                need(remote(guard=other, trust=policy).shared.url)
            assert (str(grant) in "".join(traffic)) is is_shown
            traffic.clear()


def test_headers_are_bounded_before_anyone_is_vetted(remote):
    agent = remote(trust="open")
    with contextlib.suppress(httpx.TransportError):  # it may hang up while we are still sending
        assert say_hello(agent, padding="a" * 300_000).status_code == 400
    assert agent.asked == []
