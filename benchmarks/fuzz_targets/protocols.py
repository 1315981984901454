"""MCP messages, models' answers and claims files."""

import json
import os
from contextlib import suppress
from functools import cache

from benchmarks.fuzz_targets.registry import target
from benchmarks.fuzz_targets.samples import ARGUMENTS, CHAT_CALL, FUNCTION_CALL, TOOL_USE
from sayso import wire
from sayso.claims.report import verify_claims
from sayso.evidence.claims_file import parse_claims
from sayso.guard.guard import Guard
from sayso.llm.masking import Mask
from sayso.llm.replies import Events, Whole
from sayso.mcp import messages


@target(
    {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay", "arguments": ARGUMENTS}},
    {"jsonrpc": "2.0", "id": "a", "result": {"content": [{"type": "text", "text": "ok"}], "n": 1.5}},
    {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"_meta": {messages.VERSION: "1"}}},
)
def mcp(data):
    messages.error(messages.id_in(data, asking=True), messages.INVALID_REQUEST, "unreadable")
    message = messages.read(data, "the client")
    assert messages.read(message.line, "the proxy").fields == message.fields, (
        "what is sent on reads otherwise"
    )
    messages.RpcMessage.of(message.fields)
    if "method" in message.fields and "id" in message.fields:
        with suppress(RecursionError):  # which the relay answers with a refusal
            messages.result(message, messages.tool_error(message.call))


@cache
def mask_for(home):
    mask = Mask(Guard(home))
    mask.hide("jo@example.com")
    return mask


_USAGE = {"prompt_tokens": 3, "completion_tokens": 4}


@target(
    [
        {"choices": [{"index": 0, "delta": {"content": "Hi [EMAIL_", "tool_calls": [CHAT_CALL]}}]},
        {"id": "a", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": _USAGE},
    ],
    [
        {"type": "content_block_start", "index": 0, "content_block": TOOL_USE},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"to": "[EM'}},
        {"type": "content_block_stop", "index": 0},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "[EM"},
        {"type": "response.completed", "response": {"output": [FUNCTION_CALL], "usage": _USAGE}},
    ],
    {"choices": [{"message": {"tool_calls": [CHAT_CALL]}}], "content": [TOOL_USE], "usage": _USAGE},
    'event: ping\r\ndata: {"type": "message_delta", "usage": {}}\r\n\r\n: note\n\ndata: [DONE]\n\n',
)
def streams(data):
    """A JSON list is sent as one event for each member."""
    with suppress(ValueError, RecursionError):
        if isinstance(events := json.loads(data), list):
            data = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)
    mask = mask_for(os.environ["SAYSO_HOME"])
    for reader in (Events("chat", mask, True), Events("chat", None, True), Whole("chat", mask, True)):
        for start in range(0, len(data), 61):
            reader.feed(data[start : start + 61])
        reader.end()
        list(reader.tool_calls)


_CLAIMS = [
    ("eq_num", "1.50", 1.5),
    ("eq", {"a": [1]}, {"a": [1.0]}),
    ("hash_eq", "abc", "900150983cd24fb0d6963f7d28e17f72"),
    ("contains", "0 failed", "failed"),
    ("json_field_eq", '{"a": {"b": [1]}}', {"a": {"b": [1]}}),
    ("tests_pass", {"passed": 9, "failed": 0}, 3),
    ("rc_zero", 0, None),
]


@target(*([{"text": "t", "predicate": name, "observed": a, "expected": b}] for name, a, b in _CLAIMS))
def claims(data):
    verify_claims(parse_claims(wire.loads(data, "claims"), "claims", run_probes=False))
