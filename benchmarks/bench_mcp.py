"""The MCP proxy.

A client that writes and reads JSON calls a server that answers at once, directly and through `sayso mcp
proxy`, in alternating rounds. The figure is the difference between the median round trips, in wall-clock
time. The grant has a budget and a folder limit, and the screen and the ledger are on. Each result is a
different passage of Python's own reference text, sent twice (`content` and `structuredContent`) as npm's
filesystem server does. The peer is FastMCP's proxy, which checks and records nothing. Unless a row says
otherwise, the server is on standard streams and the ledger on SQLite. PostgreSQL flushes every commit.
A ratio is the range over the rounds.

Start-up is the time to the answer to a first call, less the server's own, with the grant already issued and
bytecode cached. The rows for `sayso mcp serve` are whole round trips, beside a ping, which is what the MCP
SDK alone takes.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from urllib.parse import urlsplit

from benchmarks.harness import PROJECT, Row, beside_peer, duration, on_postgres, peer_python

SAYSO = [sys.executable, "-m", "sayso"]
SERVER = [sys.executable, "-P", PROJECT / "benchmarks" / "peers" / "mcp_pages.py"]
PEER = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
target = StdioTransport(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else sys.argv[1]
create_proxy(target).run(show_banner=False)
"""
POLICY = 'ttl = "1h"\nbudget.calls = 1000000\n[tools.read]\neffect = "read"\nargs.path.under = "data"\n'
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
AS_THE_PEER = "no more than the peer adds"
TARGETS = {40: 3e-4, 400: 3e-4, 100_000: AS_THE_PEER}  # by the size of a result, on standard streams
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


@contextmanager
def listening(command):
    """Yields the URL that a process prints."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


@contextmanager
def over_pipes(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as process:

        def send(line):
            os.write(process.stdin.fileno(), line + b"\n")
            return b'"id"' in line and process.stdout.readline()

        yield send


@contextmanager
def over_http(url):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:

        def send(line):
            connection.request("POST", "/mcp", line, HEADERS)
            return connection.getresponse().read()

        yield send


@contextmanager
def client(target):
    """For a command or a URL, yields a function that makes one request and returns how long it took."""
    with over_http(target) if isinstance(target, str) else over_pipes(target) as send:
        ids = count()

        def ask(method, **params):
            line = json.dumps(
                {"jsonrpc": "2.0", "id": next(ids), "method": method, "params": params}
            ).encode()
            start = time.perf_counter()
            answer = send(line)
            took = time.perf_counter() - start
            assert not json.loads(answer)["result"].get("isError"), answer
            return took

        ask("initialize", **HELLO)
        send(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        ask("tools/list")
        yield ask


def read(folder, ask, size):
    return ask("tools/call", name="read", arguments={"path": f"{folder}/data/a.txt", "size": size})


def compared(what, rounds, target=0):
    """Each round has the direct time, ours, and maybe the peer's."""
    direct, ours, *peer = map(median, zip(*rounds, strict=True))
    added = ours - direct
    row = Row(what, duration(added), f"the call itself: {duration(direct)}")
    if peer:
        our_times, their_times = ([each[side] - each[0] for each in rounds] for side in (1, 2))
        row = beside_peer(what, our_times, "FastMCP", their_times, 1 if target == AS_THE_PEER else None)
    if target == AS_THE_PEER:
        return row
    return row._replace(target=duration(target), met=added <= target) if target else row


def calls(folder, targets, sizes, how=""):
    with ExitStack() as stack:
        clients = [stack.enter_context(client(target)) for target in targets]
        for size in sizes:
            many = range(40 if size <= 4000 else 3)
            rounds = [[median(read(folder, ask, size) for _ in many) for ask in clients] for _ in range(5)]
            target = 0 if how else TARGETS.get(size, 0)
            yield compared(f"added to a call{how}, {size:,} characters back", rounds, target)


def start_up(folder, targets, how=""):
    def timed(target):
        start = time.perf_counter()
        with client(target) as ask:
            read(folder, ask, 40)
            return time.perf_counter() - start

    return compared(f"added to start-up{how}", [list(map(timed, targets)) for _ in range(3)], 0.2)


def own_tools():
    text = " ".join(" ".join(topics.values()).split())
    claim = {"text": "all pass", "observed": 10, "expected": 10, "predicate": "eq_num"}
    with client([*SAYSO, "mcp", "serve"]) as ask:
        floor = median(ask("ping") for _ in range(100))
        for tool, what, sizes, arguments in [
            ("check_injection", "characters", (400, 4000), lambda i, n: {"text": text[i * 997 :][:n]}),
            ("redact", "characters", (400, 4000), lambda i, n: {"text": text[i * 997 :][:n]}),
            ("verify_claims", "claims", (10, 100), lambda i, n: {"claims": [claim] * n}),
        ]:
            call = partial(ask, "tools/call", name=f"trust_{tool}")
            times = [duration(median(call(arguments=arguments(i, n)) for i in range(50))) for n in sizes]
            about = f"`trust_{tool}`, {sizes[0]:,} and {sizes[1]:,} {what}"
            yield Row(about, " and ".join(times), f"a ping: {duration(floor)}")


def set_up(folder):
    """Make a home for the commands that follow, and return the proxy's."""
    (folder / "data").mkdir(parents=True)
    (folder / "policy.toml").write_text(POLICY)
    os.environ["SAYSO_HOME"] = str(folder / "home")
    subprocess.run([*SAYSO, "init"], check=True, capture_output=True)
    return [*SAYSO, "mcp", "proxy", "--policy", folder / "policy.toml"]


def run():
    for name in [name for name in os.environ if name.startswith(("SAYSO_", "PYTHONDONTWRITE"))]:
        del os.environ[name]
    peer = [peer_python("fastmcp", "fastmcp"), "-c", PEER]
    with tempfile.TemporaryDirectory() as scratch:
        proxy = set_up(folder := Path(scratch))
        targets = [SERVER, [*proxy, "--", *SERVER], [*peer, *SERVER]]
        yield from calls(folder, targets, (40, 400, 4000, 100_000))
        yield start_up(folder, targets)
        with listening([*SERVER, "http"]) as url:
            targets = [url, [*proxy, "--url", url], [*peer, url]]
            yield from calls(folder, targets, (400, 4000), " with `--url`")
            yield start_up(folder, targets, " with `--url`")
            with listening([*proxy, "--url", url, "--listen", "0"]) as ours:
                yield from calls(folder, [url, ours], (400, 4000), " with `--listen`")
        yield from own_tools()
        with on_postgres():
            proxy = set_up(folder := folder / "fleet")
            yield from calls(folder, [SERVER, [*proxy, "--", *SERVER]], (400, 4000), " on PostgreSQL")
