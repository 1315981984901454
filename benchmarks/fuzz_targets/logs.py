"""Transcripts, and the logs of frameworks, tracers and coding agents. Replay decides, and runs no tool."""

import io
import json
from contextlib import suppress

from benchmarks.fuzz_targets.registry import as_lines, json_or_none, target
from benchmarks.fuzz_targets.samples import (
    ARGUMENTS,
    CHAT_CALL,
    FUNCTION_CALL,
    POLICY,
    TOOL_USE,
)
from sayso.authority.policy import Policy
from sayso.drafting.draft import draft
from sayso.drafting.survey import Survey
from sayso.errors import TrustError
from sayso.replay import read_transcripts, replay
from tests.replay.test_formats import claude_code_log, codex_log, gemini_cli_log

_SCHEMA = {"properties": {"to": {"type": "string", "enum": ["jo"]}, "n": {"maximum": 5}}, "required": ["to"]}
_RUNS = [
    [
        {"role": "user", "content": "Pay jo"},
        {"role": "assistant", "tool_calls": [CHAT_CALL]},
        {"role": "tool", "tool_call_id": "1", "content": '{"id": "A-1"}'},
    ],
    {
        "system": "Be brief",
        "expected": [{"tool": "pay", "arguments": {"amount": 40}}],
        "messages": [
            {"role": "assistant", "content": [{"type": "text", "text": "Paying"}, TOOL_USE]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]},
        ],
    },
    {
        "input": "Look",
        "output": [FUNCTION_CALL, {"type": "function_call_output", "call_id": "1", "output": "a b"}],
    },
]


@target(*_RUNS, {"tools": [{"name": "pay", "inputSchema": _SCHEMA, "annotations": {"readOnlyHint": True}}]})
def transcripts(data):
    survey = Survey()
    for transcript in read_transcripts(io.BytesIO(data), "calls.jsonl", survey.add_tools):
        survey.add(transcript)
    drafted = draft(survey)
    try:
        Policy.parse(drafted.encode())
    except TrustError as error:
        raise AssertionError(f"a draft is no policy: {error}") from None


def play(data):
    runs = [
        run._replace(events=list(run.events)) for run in read_transcripts(io.BytesIO(data), "calls.jsonl")
    ]
    replay(runs, Policy.parse(POLICY))


@target(*_RUNS)
def replays(data):
    play(data)


def play_rows(data):
    """A JSON list is also read as one line for each member, so that a log's values can be changed."""
    if isinstance(rows := json_or_none(data), list):
        with suppress(TrustError):
            play(data)
        data = as_lines(rows)
    play(data)


_PAY = {"tool_name": "pay", "tool_call_id": "1"}
_PYDANTIC_AI = [
    {
        "kind": "request",
        "instructions": "Be brief",
        "parts": [{"part_kind": "user-prompt", "content": ["Pay jo", {"kind": "image-url"}]}],
    },
    {"kind": "response", "parts": [{"part_kind": "tool-call", "args": ARGUMENTS, **_PAY}]},
    {"kind": "request", "parts": [{"part_kind": "tool-return", "content": {"id": "A-1"}, **_PAY}]},
    {"kind": "response", "parts": [{"part_kind": "text", "content": "I paid jo."}]},
]
_LANGCHAIN = [
    {"type": "human", "data": {"content": "Pay jo"}},
    {
        "lc": 1,
        "type": "constructor",
        "kwargs": {
            "type": "ai",
            "content": [TOOL_USE],
            "tool_calls": [{"id": "1", "name": "pay", "args": ARGUMENTS}],
        },
    },
    {"type": "tool", "tool_call_id": "1", "content": "ok", "status": "success"},
    {"type": "ai", "content": "I paid jo.", "invalid_tool_calls": [{"id": "2", "name": "pay"}]},
]
_GEMINI_RESULT = {"functionResponse": {"id": "1", "name": "pay", "response": {"output": "ok"}}}
_GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief"}]},
    "tools": [{"functionDeclarations": [{"name": "pay", "parameters": _SCHEMA}]}],
    "contents": [
        {"role": "user", "parts": [{"text": "Pay jo"}, {"inline_data": {"data": "AA=="}}]},
        {"role": "model", "parts": [{"functionCall": {"id": "1", "name": "pay", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [_GEMINI_RESULT]},
    ],
    "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": "I paid jo."}]}}]},
}


@target(_PYDANTIC_AI, _LANGCHAIN, _GEMINI)
def framework_logs(data):
    play_rows(data)


_SPAN = {"object": "trace.span", "trace_id": "t", "started_at": "1"}
_OPENAI_AGENTS = [
    {"object": "trace", "id": "t"},
    {**_SPAN, "span_data": {"type": "generation", "input": _RUNS[0][:1], "output": _RUNS[0][1:2]}},
    {
        **_SPAN,
        "span_data": {"type": "function", "name": "pay", "input": json.dumps(ARGUMENTS), "output": "ok"},
    },
]
_ASKS_TO_PAY = {"type": "tool_call", "id": "1", "name": "pay", "arguments": ARGUMENTS}
_MODEL_SPAN = {
    "gen_ai.system_instructions": "Be brief",
    "gen_ai.tool.definitions": [{"type": "function", "name": "pay", "parameters": _SCHEMA}],
    "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": "Pay jo"}]}],
    "gen_ai.output.messages": [{"role": "assistant", "parts": [_ASKS_TO_PAY]}],
}
_TOOL_SPAN = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "pay",
    "gen_ai.tool.call.id": "1",
    "gen_ai.tool.call.arguments": json.dumps(ARGUMENTS),
    "gen_ai.tool.call.result": "ok",
}
_OPENTELEMETRY = [
    {"context": {"trace_id": "t"}, "start_time": "1", "status": {"status_code": "OK"}, "attributes": each}
    for each in (_MODEL_SPAN, _TOOL_SPAN)
]
_PAIRS = [{"key": key, "value": {"stringValue": value}} for key, value in _TOOL_SPAN.items()]
_PAIRS += [
    {"key": "a", "value": {"arrayValue": {"values": [{"intValue": "1"}, {"kvlistValue": {"values": []}}]}}}
]
_OTLP_SPAN = {"traceId": "t", "startTimeUnixNano": "1", "status": {"code": 2}, "attributes": _PAIRS}


@target(_OPENAI_AGENTS, _OPENTELEMETRY, {"resourceSpans": [{"scopeSpans": [{"spans": [_OTLP_SPAN]}]}]})
def traces(data):
    play_rows(data)


@target(claude_code_log(), codex_log(cmd="ls", workdir="/work"), gemini_cli_log())
def coding_logs(data):
    play_rows(data)
