"""The gateway and the sidecar.

Each server is one worker on loopback, in front of a provider that answers at once, under 32 connections.
The figure is the server's whole CPU time for a request, from Linux's /proc, as the median of rounds that
take turns between the servers. A ratio is the range over those rounds.
Memory is the peak resident size after the 1 KB requests.

sayso checks a key with a three-link grant, reserves and settles budgets in tokens and dollars, pins the
sampling, redacts an address in the prompt, and writes two ledger entries. The model's price is in the
policy; looking it up in genai-prices instead adds that package to the memory. LiteLLM checks its master
key and prices the call, with no database, so it keeps no budget or record; its telemetry and downloads are
off. The floor relays bytes with sayso's libraries and does nothing else.

A proof is the check of one signed request under a chain that has been seen before, in process. tenuo's
`check_chain` also checks the call's arguments, so the second row adds that to sayso's. Neither stores a
nonce there. sayso's check of the path follows symbolic links, which takes most of the difference between the
two rows. The sidecar's first row is whole: two signed requests over HTTP, and four ledger entries. Its second
is the mean of claims, screening, redaction and the two questions for the policy. On PostgreSQL the server
also waits for each commit, so those rows give the rate as well.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.harness import PROJECT, Row, cpu_time, duration, on_postgres, peer_python, run_peer
from sayso import Call, Grant, Guard, Identity
from sayso.authority.request import GRANT_HEADER, SIGNATURE_HEADER, Message, mint_key, sign_request
from sayso.home import Home
from sayso.integrations.remote_callers import Callers
from tests.llm.provider import Provider

POLICY = """
[llm]
redact = true
models."gpt-4o" = {{ input = 2.5, output = 10 }}
[[gateway.upstreams]]
url = "{upstream}/v1"
[[access.rules]]
agents = ["*"]
groups = ["staff"]
"""
QUIET_LITELLM = {
    "LITELLM_TELEMETRY_DISABLED": "True",
    "LITELLM_LOG": "ERROR",
    **{
        f"LITELLM_LOCAL_{name}": "True"
        for name in (
            "MODEL_COST_MAP",
            "ANTHROPIC_BETA_HEADERS",
            "AUTOROUTER_PRESETS",
            "BLOG_POSTS",
            "POLICY_TEMPLATES",
        )
    },
}
PROSE = "The parcel left the depot on Tuesday, and the customer has asked twice where it is now. "
human, orchestrator, worker, leaf = map(Identity.generate, ("human", "orchestrator", "worker", "leaf"))


def three_links():
    rules = {
        "path": {"under": "/data"},
        "max_bytes": {"max": 4096},
        "encoding": {"one_of": ["utf-8", "ascii"]},
    }
    limits = {"tools": {"read_file": rules}, "budget": {"tokens": 10**12, "usd": 10**6}, "models": ["gpt-4o"]}
    grant = Grant.issue(human, to=orchestrator.public, ttl="1h", pinned=True, **limits)
    return grant.delegate(orchestrator, to=worker.public, **limits).delegate(worker, to=leaf.public, **limits)


def arguments(i):
    return {"path": f"/data/report-{i}.txt", "max_bytes": i % 4096, "encoding": "utf-8"}


class Server:
    def __init__(self, pid, port, key):
        self.proc, self.url, self.key = Path(f"/proc/{pid}"), f"http://127.0.0.1:{port}", key

    def cpu(self):
        user, system = (self.proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        return int((self.proc / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def load(self, work, seconds=1.0):
        """The CPU time for one `work(post, i)`, with 32 under way for a while. It leaves their `rate`."""
        done = 0

        async def connection(session, until):
            nonlocal done

            async def post(path, body, headers):
                async with session.post(path, data=body, headers=headers) as response:
                    assert response.status == 200, await response.text()
                    return await response.read()

            while time.monotonic() < until:
                done += 1
                await work(post, done)

        async def everyone():
            headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
            async with aiohttp.ClientSession(self.url, headers=headers) as session:
                await asyncio.gather(*(connection(session, time.monotonic() + seconds) for _ in range(32)))

        before, began = self.cpu(), time.monotonic()
        asyncio.run(everyone())
        self.rate = done / (time.monotonic() - began)
        return (self.cpu() - before) / done


@contextmanager
def started(command, key, **env):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = {name: value for name, value in os.environ.items() if not name.startswith(("SAYSO_", "OTEL_"))}
    command = [str(port if word == "PORT" else word) for word in command]
    with subprocess.Popen(command, env=own | env, cwd=PROJECT, stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(1200):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None:
                        break
                time.sleep(0.1)
            yield Server(process.pid, port, key)
        finally:
            process.terminate()


def start_ours(home, policy, grant, **env):
    Home(home).trust(human.public)
    (path := home.with_suffix(".toml")).write_text(policy)
    command = [sys.executable, "-m", "sayso", "serve", "--port", "PORT", "--policy", path]
    return started(command, mint_key(leaf, grant), SAYSO_HOME=str(home), **env)


def start_all(stack, folder, upstream, grant):
    master = f"sk-{os.urandom(16).hex()}"
    model = {"model": "openai/gpt-4o", "api_base": f"{upstream}/v1", "api_key": "unused"}
    settings = {"model_list": [{"model_name": "gpt-4o", "litellm_params": model}]}
    (folder / "litellm.yaml").write_text(json.dumps(settings | {"general_settings": {"master_key": master}}))
    litellm = peer_python("litellm", "litellm[proxy]==1.108.22").with_name("litellm")
    theirs = [litellm, "--host", "127.0.0.1", "--port", "PORT", "--config", folder / "litellm.yaml"]
    floor = [sys.executable, "-m", "benchmarks.peers.bare_relay", "PORT", upstream]
    return [
        stack.enter_context(start_ours(folder / "home", POLICY.format(upstream=upstream), grant)),
        stack.enter_context(started(theirs, master, **QUIET_LITELLM)),
        stack.enter_context(started(floor, "")),
    ]


def chat(size, **more):
    async def work(post, i):
        text = f"Ticket {i}, from user{i}@example.com. {PROSE * (size // len(PROSE))}"
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], "max_tokens": 200}
        await post("/v1/chat/completions", json.dumps(request | more), {})

    return work


def compared(what, servers, work, rounds, target=None):
    times = [[server.load(work) for server in servers] for _ in range(rounds)]
    ours, litellm, floor = map(median, zip(*times, strict=True))
    gains = [theirs / our for our, theirs, _ in times]
    ratios = f"1/{min(gains):.1f} to 1/{max(gains):.1f}"
    row = Row(what, duration(ours), f"LiteLLM {duration(litellm)} ({ratios}); floor {duration(floor)}")
    return row._replace(target=f"1/{target}", met=min(gains) >= target) if target else row


def alone(server, work):
    return duration(median(server.load(work) for _ in range(3)))


def tool_call(server, grant, size=0):
    async def signed(post, path, data):
        body = json.dumps(data).encode()
        return await post(
            path, body, sign_request(leaf, grant, server.url, Message("POST", path, body), time.time())
        )

    async def work(post, i):
        admitted = await signed(post, "/v1/authorise", {"tool": "read_file", "arguments": arguments(i)})
        result = f"{i}. {PROSE * (size // len(PROSE))}" if size else i
        await signed(post, "/v1/outcome", {"entry": json.loads(admitted)["entry"], "result": result})

    return work


def questions(size):
    async def work(post, i):
        text = f"Ticket {i}, from user{i}@example.com. {PROSE * (size // len(PROSE))}"
        user = {"user_id": f"u{i}", "email": f"user{i}@example.com", "groups": ["staff"]}
        artifact = {"id": str(i), "content": text, "source_urn": f"urn:job:{i}", "enrichment_level": "TAGGED"}
        claim = {"text": "it is there", "observed": text, "expected": "depot", "predicate": "contains"}
        path, data = [
            ("/v1/claims", {"claims": [claim]}),
            ("/v1/screen", {"text": text}),
            ("/v1/redact", {"value": text}),
            ("/audit/artifact", {"artifact": artifact, "context": user}),
            ("/verify/access", {"user_context": user, "agent_id": "bot"}),
        ][i % 5]
        await post(path, json.dumps(data), {})

    return work


def proofs(folder, grant):
    url, guard = "https://sayso.example", Guard(folder / "proofs", roots=[human.public])
    callers, rules = Callers(guard, [url]), guard.state.compile(grant).rules
    messages = [Message("POST", "/v1/authorise", json.dumps(arguments(i)).encode()) for i in range(2500)]
    signed = [sign_request(leaf, grant, url, message, time.time()) for message in messages]

    def verify(i):  # the grant is a new string each time, as it is off the network
        callers.verify(signed[i][GRANT_HEADER].encode().decode(), signed[i][SIGNATURE_HEADER], messages[i])

    def decide(i):
        verify(i)
        assert rules.decide(Call("read_file", arguments(i), "read"), time.time()) is None

    python = peer_python("tenuo", "tenuo==0.3.3")
    times = [
        (cpu_time(verify, 500), cpu_time(decide, 500), run_peer(python, "tenuo_proof")) for _ in range(3)
    ]
    proved, decided, tenuo = map(median, zip(*times, strict=True))
    beside = f"tenuo {duration(tenuo)}"
    yield Row(
        "a proof", duration(proved), f"{beside} ({proved / tenuo:.2f}x)", "0.55x", proved <= 0.55 * tenuo
    )
    yield Row("a proof, and the call's arguments", duration(decided), f"{beside} ({decided / tenuo:.2f}x)")


def run():
    with ExitStack() as stack:
        folder, grant = Path(stack.enter_context(tempfile.TemporaryDirectory())), three_links()
        yield from proofs(folder, grant)
        provider = stack.enter_context(Provider(keeps=False))
        provider.text = (PROSE * 3)[:200]  # 50 chunks
        ours, litellm, floor = servers = start_all(stack, folder, provider.url, grant)
        for server in servers:
            server.load(chat(1000))
        yield compared("a request of 1 KB", servers, chat(1000), 5, target=20)
        beside = f"LiteLLM {litellm.megabytes():.0f} MB; floor {floor.megabytes():.0f} MB"
        yield Row("memory", f"{ours.megabytes():.0f} MB", beside, "100 MB", ours.megabytes() < 100)
        yield compared("a stream of 50 chunks", servers, chat(1000, stream=True), 3)
        yield compared("a request of 100 KB", servers, chat(100_000), 3)
        times = (alone(ours, tool_call(ours, grant, size)) for size in (0, 10_000))
        yield Row("sidecar: authorise, and report a number or 10 KB", ", ".join(times))
        times = (alone(ours, questions(size)) for size in (1000, 10_000))
        yield Row("sidecar: any other endpoint, 1 KB or 10 KB", ", ".join(times))

        policy = POLICY.format(upstream=provider.url)
        with (
            on_postgres(),
            start_ours(folder / "fleet", policy, grant, SAYSO_LEDGER=os.environ["SAYSO_LEDGER"]) as ours,
        ):
            for what, work in (
                ("a request of 1 KB", chat(1000)),
                ("authorise and report", tool_call(ours, grant)),
            ):
                yield Row(f"on PostgreSQL: {what}", alone(ours, work), f"{ours.rate:,.0f} a second")
        provider.tool_call = "read_file", json.dumps(arguments(1))
        with start_ours(folder / "checks", f"[gateway]\ncheck_tool_calls = true{policy}", grant) as ours:
            yield Row("a request of 1 KB, and the tool call in its answer", alone(ours, chat(1000)))
