"""Wherever a log keeps a tool call, it is read or the log is refused. It never passes as "0 calls"."""

import json
import re

import pytest

from sayso import ConfigError
from tests.replay.test_replay import USER, play

ARGUMENTS = {"n": 500}
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": json.dumps(ARGUMENTS)}}
ANSWER = {"role": "assistant", "tool_calls": [CHAT_CALL]}
OLLAMA = {"role": "assistant", "tool_calls": [{"function": {"name": "pay", "arguments": ARGUMENTS}}]}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "pay", "input": ARGUMENTS}
ITEM = {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": json.dumps(ARGUMENTS)}
VERCEL = {"toolCallId": "c1", "toolName": "pay", "args": ARGUMENTS}


@pytest.mark.parametrize(
    "run",
    [
        {"messages": [USER], "message": OLLAMA, "done": True},
        {"messages": [USER], "response": {"message": OLLAMA}},
        {"messages": [USER], "content": [TOOL_USE]},
        {"messages": [USER], "role": "assistant", "type": "message", "content": [TOOL_USE]},
        {"messages": [USER], "response": json.dumps({"choices": [{"message": ANSWER}]})},
        {"messages": [USER], "response": "Paying now", "choices": [{"message": ANSWER}]},
        {"input": "Pay jo", "response": {"output": [ITEM]}},
        {"messages": [USER, ANSWER], "summary": {"toolCalls": [VERCEL]}},  # the same call, told twice
    ],
)
def test_an_answer_beside_the_request_is_read(run):
    assert play(run).by_code == {"argument": 1}


@pytest.mark.parametrize(
    ("run", "path"),
    [
        ({"messages": [USER], "toolCalls": [VERCEL]}, "toolCalls[0]"),
        ({"messages": [USER, {"role": "assistant", "toolCalls": [VERCEL]}]}, "message 2: toolCalls[0]"),
        ([{"role": "assistant", "additional_kwargs": ANSWER}], "additional_kwargs.tool_calls[0]"),
        ({"input": [USER], "observations": [{"type": "TOOL", "name": "pay"}]}, "observations[0]"),
        ({"input": [USER], "observations": [{"type": "SPAN", "name": "pay"}]}, "observations[0]"),
        (
            {"input": [USER], "observations": [{"type": "GENERATION", "name": "chat", "output": ANSWER}]},
            "observations[0].output.tool_calls[0]",
        ),
        (
            {"messages": [USER], "intermediate_steps": [[{"tool": "pay", "tool_input": {"n": 5}}, "ok"]]},
            "intermediate_steps[0][0]",
        ),
        ({"messages": [USER], "raw": json.dumps([TOOL_USE])}, "raw[0]"),
        (
            {"messages": [USER], "response": {"parts": [{"functionCall": {"name": "pay", "args": {}}}]}},
            "response.parts[0].functionCall",
        ),
        ({"messages": [USER, ANSWER], "steps": [ITEM | {"call_id": "c2"}]}, "steps[0]"),
    ],
)
def test_a_call_anywhere_else_is_an_error_that_gives_its_path(run, path):
    with pytest.raises(ConfigError, match=re.escape(f"{path} looks like a call of pay")):
        play(run)


@pytest.mark.parametrize(
    "response",
    [
        f"data: {json.dumps({'choices': [{'delta': ANSWER}]})}\n\ndata: [DONE]",
        json.dumps({"content": [TOOL_USE]})[:-9],
        [{"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "{"}}]}}]}],
    ],
)
def test_a_call_in_a_stream_or_in_a_response_cut_short_is_an_error(response):
    with pytest.raises(ConfigError, match="looks like a call of a tool"):
        play({"messages": [USER], "response": response})


def test_what_only_offers_or_counts_tools_is_no_call():
    schema = {"type": "object", "properties": {"tool_calls": {"type": "array"}, "name": {"type": "string"}}}
    run = {
        "messages": [USER, ANSWER, {"role": "tool", "tool_call_id": "c1", "content": json.dumps([ITEM] * 2)}],
        "tools": [{"type": "function", "function": {"name": "pay", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "pay"}},
        "function_call": {"name": "pay"},
        "parallel_tool_calls": True,
        "usage": {"tool_calls": {"pay": 1}},
        "response": {"finish_reason": "tool_calls", "note": "{not JSON"},
    }
    assert play(run).calls == 1
