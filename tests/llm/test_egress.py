import asyncio
import http.client
import json
import os
import pickle
import subprocess
import sys
import urllib.request
from pathlib import Path

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest
import requests

import sayso
from sayso import ConfigError, Denied, Guard, UngovernedEgressRefused, set_governance_required
from sayso.llm.endpoints import named_endpoint, recognise
from sayso.outbound import own_requests
from tests.llm.asking import HELLO, WAYS, ask
from tests.llm.provider import Provider

CHAT = json.dumps({"model": "gpt-4o", "messages": HELLO}).encode()


def by_aiohttp(url, body=None):
    async def send():
        async with aiohttp.request("POST" if body else "GET", url, data=body) as response:
            return await response.text()

    return asyncio.run(send())


def by_async_httpx(url, body=None):
    async def send():
        async with httpx.AsyncClient(follow_redirects=True, verify=False) as client:
            return (await client.request("POST" if body else "GET", url, content=body)).text

    return asyncio.run(send())


def by_httpx(library):
    options = {"follow_redirects": True, "verify": False}  # loading certificates is slow, and none is used
    return lambda url, body=None: (
        library.request("POST" if body else "GET", url, content=body, **options).text
    )


def by_requests(url, body=None):
    return requests.request("POST" if body else "GET", url, data=body).text


def by_urllib(url, body=None):
    with urllib.request.urlopen(url, body) as response:
        return response.read().decode()


UNREAD = [by_aiohttp, by_requests, by_urllib]
CLIENTS = [by_httpx(httpx), by_httpx(httpx2), by_async_httpx, *UNREAD]


@pytest.mark.parametrize("fetch", CLIENTS)
def test_hosts_bind_ordinary_requests_and_their_redirects(world, provider, fetch):
    with Provider() as other, world.acting(hosts=[provider.host]):
        assert fetch(f"{provider.url}/redirect?to={provider.url}/page") == "ok"
        for url in (f"{other.url}/page?token=abc", f"{provider.url}/redirect?to={other.url}/page"):
            with pytest.raises(Denied, match="allowed only the hosts"):
                fetch(url)
        assert other.received == []
        with own_requests():
            assert fetch(other.url) == "ok"
    assert [entry.get("host") for entry in world.guard.ledger.entries(decision="denied")] == [other.url] * 2


def test_hosts_bind_a_bare_connection_and_the_target_behind_a_proxy(world, provider):
    with Provider() as other, world.acting(hosts=[provider.host]):
        with pytest.raises(Denied):
            http.client.HTTPConnection(other.host).putrequest("GET", "/")
        with pytest.raises(Denied):
            requests.get(other.url, proxies={"http": provider.url, "no_proxy": ""})
    assert provider.received == other.received == []


@pytest.mark.parametrize("limits", [{"hosts": ["example.com"]}, {"posture": "locked"}])
def test_hosts_bind_model_calls(world, provider, limits):
    with world.acting(**limits), pytest.raises(Denied) as refusal:
        ask(provider, "chat")
    assert (refusal.value.code, provider.received) == ("host", [])


def test_permissive_lets_through_and_marks(world, provider):
    with world.acting(mode="permissive", hosts=[], models=[]):
        ask(provider, "chat")
        assert by_requests(provider.url) == "ok"
    assert world.last("decision").leaf.decision == "waived"
    assert world.last("request").get("waived")


@pytest.mark.parametrize("fetch", UNREAD)
def test_a_model_request_that_cannot_be_changed_is_refused_where_it_would_have_to_be(world, provider, fetch):
    url = f"{provider.url}/v1/chat/completions"
    for limits in ({"pinned": True}, {"budget": {"usd": 1}}, {"llm": {"redact": True}}, {"models": ["o3"]}):
        with world.acting(**limits), pytest.raises(Denied):
            fetch(url, CHAT)
    assert provider.received == []
    with world.acting(models=["gpt-4o"]):
        assert "Hello there" in fetch(url, CHAT)
    assert len(list(world.guard.ledger.entries(decision="allowed"))) == 1
    with world.acting(pinned=True):
        assert "Hello there" in fetch(url, json.dumps(sayso.enforce_config(json.loads(CHAT))).encode())
    assert provider.bodies[-1]["seed"] == 42
    assert world.last("decision").get("pinned")


@pytest.mark.parametrize(
    ("smuggled", "code"),
    [
        ({"Model": "o3"}, "malformed"),
        ({"MAX_TOKENS": 9999}, "malformed"),
        ({"models": ["o3"]}, "unsupported"),
        ({"fallbacks": [{"model": "o3"}]}, "unsupported"),
        ({"tools": [{"type": "advisor_20260301", "model": "o3"}]}, "unsupported"),
    ],
)
def test_a_request_cannot_name_a_second_model_or_limit(world, provider, smuggled, code):
    with world.acting(models=["gpt-4o"]), pytest.raises(Denied) as refusal:
        ask(provider, "chat", extra_body=smuggled)
    assert (refusal.value.code, provider.received) == (code, [])


def test_a_request_with_no_body_has_nothing_to_redact(world, provider, gpt):
    with world.acting(llm={"redact": True, "endpoints": [provider.host]}):
        gpt.responses.with_raw_response.cancel("resp_1")
    assert provider.received[0].path == "/v1/responses/resp_1/cancel"


def test_fallbacks_pass_where_no_limit_is_about_them(world, provider):
    with world.acting():
        ask(provider, "chat", extra_body={"models": ["o3"]})
    assert provider.bodies[0]["models"] == ["o3"]


def test_an_api_that_cannot_be_metered_is_refused_under_a_budget(world, provider, gpt, claude):
    with world.acting(budget={"usd": 1}):
        with pytest.raises(Denied, match="cannot be metered"):
            gpt.images.generate(model="gpt-image-1", prompt="A cat")
        assert provider.received == []
        claude.messages.with_raw_response.count_tokens(model="claude-sonnet-4-6", messages=HELLO)
    assert (len(provider.received), world.spent("usd")) == (1, 0)


def test_a_body_from_an_iterator_is_pinned_and_metered(world, provider):
    with world.acting(pinned=True, budget={"tokens": 50_000}):
        httpx.post(f"{provider.url}/v1/chat/completions", content=iter([CHAT[:9], CHAT[9:]]))
    assert (provider.bodies[0]["seed"], world.spent("tokens")) == (42, 15)


def test_ollama_is_pinned_under_its_options(world, provider):
    with world.acting(pinned=True):
        httpx.post(f"{provider.url}/api/chat", json={"model": "llama3", "options": {"top_k": 9}})
    assert provider.bodies[0]["options"] == {"temperature": 0, "top_p": 1, "seed": 42}


@pytest.mark.parametrize("sdk", [openai, anthropic])
def test_the_sdks_aiohttp_transport_is_governed_once(world, provider, sdk):
    async def call():
        kind, url = (
            (sdk.AsyncOpenAI, f"{provider.url}/v1") if sdk is openai else (sdk.AsyncAnthropic, provider.url)
        )
        async with kind(base_url=url, api_key="test", http_client=sdk.DefaultAioHttpClient()) as client:
            api = client.chat.completions if sdk is openai else client.messages
            await api.create(model="local", messages=HELLO, max_tokens=9)

    with world.acting(pinned=True, budget={"tokens": 1000}):
        asyncio.run(call())
    assert (provider.bodies[0]["temperature"], world.spent("tokens")) == (0, 15)


def test_a_redirected_model_request_is_still_one(world, provider):
    with world.acting({"redact": True, "endpoints": [f"{provider.host}/redirect"]}):
        body = {"model": "m", "messages": [{"role": "user", "content": "I am jo@example.com"}]}
        httpx.post(f"{provider.url}/redirect?to={provider.url}/elsewhere", json=body, follow_redirects=True)
    assert [request.path for request in provider.received] == ["/redirect", "/elsewhere"]
    assert "jo@example.com" not in str(provider.bodies)
    assert provider.bodies[0] == provider.bodies[1]


@pytest.mark.parametrize(("api", "stream", "is_async"), WAYS[::3])
def test_required_governance_refuses_once_before_a_byte_is_sent(provider, api, stream, is_async):
    set_governance_required(True)
    with pytest.raises(UngovernedEgressRefused) as refusal:
        ask(provider, api, stream, is_async)
    assert provider.received == []
    assert pickle.loads(pickle.dumps(refusal.value)).code == "ungoverned"


@pytest.mark.parametrize("fetch", CLIENTS)
def test_required_governance_covers_each_library_and_only_model_requests(world, provider, fetch):
    set_governance_required(True, endpoints=[f"{provider.url}/mine"])
    for path in ("v1/chat/completions", "mine/predict"):
        with pytest.raises(UngovernedEgressRefused):
            fetch(f"{provider.url}/{path}", CHAT)
    assert provider.received == []
    assert fetch(f"{provider.url}/orders", CHAT) == "ok"
    with world.acting():
        assert "Hello there" in fetch(f"{provider.url}/v1/chat/completions", CHAT)


def test_the_opt_out_is_recorded_and_lifts_no_limit(world, provider):
    set_governance_required(True)
    with pytest.raises(UngovernedEgressRefused):
        ask(provider, "messages")
    with sayso.ungoverned("a smoke test"):
        ask(provider, "chat")
        with world.acting(models=[]), pytest.raises(Denied):
            ask(provider, "chat")
    with Guard() as guard:
        refused, reason, request = guard.ledger.entries(kind="ungoverned")
    assert (refused.leaf.decision, reason.get("reason"), request.leaf.of) == (
        "denied",
        "a smoke test",
        reason.index,
    )
    assert len(provider.received) == 1


def test_mock_transports_are_exempt():
    set_governance_required(True)
    with httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={"id": "x"}))
    ) as mock:
        client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="test", http_client=mock)
        assert client.chat.completions.create(model="gpt-4o", messages=HELLO).id == "x"


def test_the_switch(monkeypatch):
    assert not sayso.is_governance_required()
    for word, meaning in {
        "1": True,
        "TRUE": True,
        " Yes": True,
        "on": True,
        "0": False,
        "Off": False,
    }.items():
        monkeypatch.setenv("SAYSO_GOVERNANCE_REQUIRED", word)
        assert sayso.is_governance_required() is meaning
        set_governance_required(not meaning)
        assert sayso.is_governance_required() is not meaning
        set_governance_required(None)
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="ture"):
        patch.setenv("SAYSO_GOVERNANCE_REQUIRED", "ture") or sayso.is_governance_required()
    with pytest.raises(ConfigError):
        set_governance_required("false")


def python(code, *args, **environment):
    command = [sys.executable, "-c", code, *args]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)


@pytest.mark.parametrize("imports", ["sayso, httpx", "httpx, sayso"])
def test_with_the_variable_set_importing_sayso_is_enough(provider, imports):
    code = f"import sys, {imports}; httpx.post(sys.argv[1], json=dict(model='m'))"
    done = python(code, f"{provider.url}/v1/responses", SAYSO_GOVERNANCE_REQUIRED="yes")
    assert "UngovernedEgressRefused" in done.stderr
    assert provider.received == []


def test_a_run_needs_no_extra_line_and_imports_no_library(provider):
    code = """
import sys, sayso
assert "sayso.llm" not in sys.modules
me = sayso.Identity.generate("me")
grant = sayso.Grant.issue(me, to=me.public, ttl=60, tools=[], hosts=[])
with sayso.Guard(roots=[me.public]).acting(me, grant):
    assert not {"httpx", "httpx2", "aiohttp", "urllib3", "http.client"} & sys.modules.keys()
    import urllib.request
    urllib.request.urlopen(sys.argv[1])
"""
    assert "allowed no network" in python(code, provider.url).stderr
    assert provider.received == []


@pytest.mark.parametrize(
    ("request_line", "body", "api", "model"),
    [
        ("GET https://api.openai.com/v1/models", None, "free", ""),
        ("POST https://API.Anthropic.com./v1/messages?beta=true", None, "messages", ""),
        ("POST https://api.cohere.com/v2/chat", None, "other", ""),
        ("POST https://a.openai.azure.com/openai/deployments/d/embeddings", None, "embeddings", "d"),
        (
            "POST https://bedrock-runtime.eu-west-1.amazonaws.com/model/a.b%3A0/converse",
            None,
            "other",
            "a.b:0",
        ),
        ("POST https://generativelanguage.googleapis.com/v1/models/g:generateContent", None, "gemini", "g"),
        ("POST http://[::1]:8080//v1/chat/completions/", None, "chat", ""),
        ("POST http://llm.example/models/cheap/v1/chat/completions", None, "chat", ""),
        ("POST http://llm.example/embeddings", b'{"model": "m"}', "embeddings", ""),
        ("POST http://llm.example/v1/audio/transcriptions", None, "other", ""),
        ("POST http://photos.example/v1/images/upload", None, None, ""),
        ("POST https://a.gpu.example/ask/now", None, "other", ""),
        ("POST https://a.gpu.example/asking", None, None, ""),
        ("POST https://api.openai.com.example/orders", None, None, ""),
        ("POST https://storage.googleapis.com/upload", None, None, ""),
        ("POST https://sms.example/v1/messages", b'{"to": "1", "text": "Hi"}', None, ""),
        ("POST https://survey.example/forms/1/responses", b'{"answer": 4}', None, ""),
        ("GET https://mail.example/v1/messages", None, None, ""),
    ],
)
def test_what_counts_as_a_model_request(request_line, body, api, model):
    found = recognise(*request_line.split(), body, (named_endpoint("*.gpu.example/ask"),))
    assert (found and (found.api, found.model)) == (api and (api, model))


def test_a_mistyped_switch_is_one_line_from_a_command_and_an_error_in_a_program():
    env = os.environ | {"SAYSO_GOVERNANCE_REQUIRED": "ture"}
    scripts = Path(sys.executable).parent
    for command in (
        [scripts / "sayso", "log"],
        [scripts / "sayso-mcp"],
        [sys.executable, "-m", "sayso", "log"],
    ):
        done = subprocess.run(command, input="", env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        assert done.stderr.startswith("sayso: SAYSO_GOVERNANCE_REQUIRED: expected")
    done = subprocess.run(
        [sys.executable, "-c", "import sayso", "sayso"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "ConfigError: SAYSO_GOVERNANCE_REQUIRED" in done.stderr
