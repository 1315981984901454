"""sayso's own MCP server checks a reply against the conversation of the agent's latest call."""

import asyncio

import pytest
from mcp.server.mcpserver.exceptions import ToolError

from sayso.mcp.server import build_server


def check(server, text):
    return asyncio.run(server.call_tool("trust_check_reply", {"text": text})).structured_content


def test_a_reply_is_checked_and_reasons_need_a_grant(world):
    grant = world.grant()
    with world.guard.acting(world.bot, grant, trace_id="talk"):
        world.tool("refund")(order="A-17", amount=40)
    own = build_server(world.new_guard(), lambda: grant)
    assert check(own, "I have refunded $40 for order A-17.")["status"] == "confirmed"
    assert "entry" in check(own, "I have refunded $90 for order A-17.")["claims"][0]["reason"]
    false = "I have refunded $90 for order A-17."
    assert check(build_server(world.new_guard()), false)["claims"] == [{"text": false, "status": "refuted"}]


def test_calls_that_it_cannot_find_are_not_called_false(world):
    server = build_server(world.guard)
    with pytest.raises(ToolError, match="no recent call"):
        check(server, "I have refunded you.")
    with world.acting():
        world.tool("refund")(amount=40)
    with pytest.raises(ToolError, match="no trace id"):
        check(server, "I have refunded you.")
