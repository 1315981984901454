"""Clients of a home's proxies share taint, but not holds and approvals."""

import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.mcp.parts import HERE, command, connect, text
from tests.mcp.test_clients import http_shop, running  # noqa: F401
from tests.mcp.test_relay import RESTRICTED, start  # noqa: F401
from tests.support import sayso

pytestmark = pytest.mark.anyio
PAYING = 'ttl = "1h"\nposture = "restricted"\ntools = ["pay"]\n'


async def pay(client):
    return text(await client.call_tool("pay", {"to": "jo", "amount": 5}))


def hold_in(refusal):
    return refusal.split("sayso approve ")[1].split("`")[0]


async def only_the_first_may_use_its_approval(first, second, journal, scope):
    hold = hold_in(await pay(first))
    sayso("approve", hold, "--scope", scope)
    assert hold_in(await pay(second)) != hold
    assert journal.read_text() == ""
    assert await pay(first) == "paid jo 5"
    assert journal.read_text() == "paid jo 5\n"
    sayso("ledger", "verify")


@pytest.mark.parametrize("scope", ["call", "conversation"])
async def test_an_approval_is_not_used_through_another_proxy(policy, tmp_path, scope):
    journal = tmp_path / "journal"
    journal.touch()
    proxy = command("proxy", "--policy", policy(PAYING), "--", sys.executable, HERE / "shop.py", journal)
    async with connect(proxy) as first, connect(proxy) as second:
        await only_the_first_may_use_its_approval(first, second, journal, scope)


async def test_an_approval_is_not_used_by_another_session_of_one_port(policy, http_shop):  # noqa: F811
    url, journal = http_shop
    journal.write_text("")
    with running(command("proxy", "--policy", policy(PAYING), "--url", url, "--listen", 0), "stderr") as ours:
        async with connect(ours, mode="legacy") as first, connect(ours, mode="legacy") as second:
            await only_the_first_may_use_its_approval(first, second, journal, "call")


@asynccontextmanager
async def without_session(url, headers):
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        await client.list_tools()  # which tells it the arguments that go in headers
        yield client


@pytest.mark.parametrize(
    ("query", "headers"),
    [("?client=al", {}), ("", {"Authorization": "Bearer al"}), ("", {"User-Agent": "other"})],
)
async def test_an_approval_is_not_used_by_another_client_with_no_session(policy, http_shop, query, headers):  # noqa: F811
    url, journal = http_shop
    journal.write_text("")
    with running(command("proxy", "--policy", policy(PAYING), "--url", url, "--listen", 0), "stderr") as ours:
        async with without_session(ours, {}) as first, without_session(ours + query, headers) as second:
            await only_the_first_may_use_its_approval(first, second, journal, "call")


@pytest.mark.parametrize(("trace", "scope"), [("mcp", "call"), (None, "always")])
def test_a_named_trace_or_a_wide_scope_outlasts_a_restart(start, owner, trace, scope):  # noqa: F811
    before = start(RESTRICTED, trace=trace)
    before.call("send")
    [held] = before.guard.pending(conversation="mcp")
    before.guard.approve(held.id, by=owner, scope=scope)
    after = start(RESTRICTED, trace=trace)
    after.call("send")
    assert len(after.calls) == 1


def test_a_rejected_call_needs_a_new_answer_for_another_client(start, owner):  # noqa: F811
    first = start(RESTRICTED)
    second = start(RESTRICTED)
    first.call("send")
    first.guard.reject(first.guard.pending()[0].id, by=owner)
    assert "[rejected]" in str(first.call("send"))
    assert "[held]" in str(second.call("send"))
    assert first.calls == second.calls == []
