"""The proxy outlives a restart of its server, and a ledger that is away."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

from sayso import Guard
from tests.mcp.parts import HERE, OPEN, command, connect, text
from tests.mcp.test_clients import decisions
from tests.mcp.test_relay import line

# It answers a ping, and nothing else.
SLOW_SERVER = """
import json, sys
for line in sys.stdin:
    if (request := json.loads(line)).get("method") == "ping":
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {}}), flush=True)
"""


@contextmanager
def shop(journal, port=0):
    arguments = [sys.executable, HERE / "shop.py", journal, "http", str(port)]
    with subprocess.Popen(arguments, text=True, stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.anyio
async def test_a_restarted_server_gets_a_new_session_and_each_call_runs_once(policy, tmp_path):
    journal = tmp_path / "journal"
    with shop(journal) as (first, url):
        async with connect(command("proxy", "--policy", policy(OPEN), "--url", url), mode="legacy") as client:
            assert text(await client.call_tool("pay", {"to": "jo", "amount": 0})) == "paid jo 0"
            first.kill()
            first.wait()
            with shop(journal, urlsplit(url).port):
                calls = [client.call_tool("pay", {"to": "jo", "amount": n}) for n in (1, 2, 3)]
                paid = list(map(text, await asyncio.gather(*calls)))
                assert paid == ["paid jo 1", "paid jo 2", "paid jo 3"]
                assert text(await client.call_tool("pay", {"to": "jo", "amount": 4})) == "paid jo 4"
    assert sorted(journal.read_text().splitlines()) == [f"paid jo {n}" for n in range(5)]
    assert decisions("outcome") == ["ok"] * 5


def test_a_cancellation_while_the_ledger_is_away_does_not_stop_the_proxy(policy):
    arguments = command("proxy", "--policy", policy(OPEN), "--", sys.executable, "-c", SLOW_SERVER)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, **pipes) as proxy, Guard() as guard:

        def send(**fields):
            proxy.stdin.write(line(**fields) + b"\n")
            proxy.stdin.flush()

        def answers_a_ping():
            send(id="ping", method="ping")
            return json.loads(proxy.stdout.readline() or "{}").get("result") == {}

        send(id=1, method="tools/call", params={"name": "slow"})
        assert answers_a_ping()
        with closing(sqlite3.connect(guard.ledger.store.location, isolation_level=None)) as database:
            database.execute("ALTER TABLE entries RENAME TO away")
            send(method="notifications/cancelled", params={"requestId": 1})
            send(id="roots", result={"roots": [{"uri": "file://[broken"}]})
            is_alive = answers_a_ping()
            database.execute("ALTER TABLE away RENAME TO entries")
        assert is_alive
        assert b"stays charged, with no outcome" in proxy.communicate()[1]
    assert proxy.returncode == 0
