"""Coding agents' hook events. The guard only answers them: it has no way to run a command."""

import json
import os
from functools import cache
from itertools import count
from pathlib import Path

from benchmarks.fuzz_targets.registry import as_lines, json_or_none, target
from sayso.hooks.clients import CLIENTS
from sayso.hooks.protocol import HookEvent
from tests.hooks.conftest import Bench

_sessions = count()


@cache
def bench_for(home, client):
    project = Path(home).with_name(f"project-{client}")
    project.mkdir()
    return Bench(Path(home), project, client)


def _session(client, tool, prompt, call, result, stop, **response):
    asked = {"tool_name": tool, "tool_input": {"command": "pytest -q"}, "tool_use_id": "c1"}
    reply = "All tests pass."
    return {
        "client": client,
        "transcript": [{"payload": {"item": {"id": "c1", "exit_code": 1}}}],
        "events": [
            {"hook_event_name": prompt, "prompt": "Fix a.py <task-notification>x"},
            {"hook_event_name": call, "permission_mode": "default", **asked},
            {"hook_event_name": result, **asked, **response},
            {
                "hook_event_name": call,
                "tool_name": "web_fetch",
                "tool_input": {"prompt": "https://a.example"},
            },
            {
                "hook_event_name": call,
                "tool_name": "Write",
                "tool_input": {"file_path": "a.py", "content": ""},
            },
            {"hook_event_name": stop, "last_assistant_message": reply, "prompt_response": reply},
        ],
    }


_COMMON = ("Bash", "UserPromptSubmit", "PreToolUse")
_GEMINI = ("run_shell_command", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent")


@target(
    _session("claude", *_COMMON, "PostToolUse", "Stop", tool_response={"stdout": "ok", "interrupted": False}),
    _session("claude", *_COMMON, "PostToolUseFailure", "Stop", error="Exit code 1\nfailed"),
    _session("codex", *_COMMON, "PostToolUse", "Stop", tool_response="1 failed"),
    _session("gemini", *_GEMINI, tool_response={"llmContent": "a\nExit Code: 1\nProcess Group PGID: 7"}),
)
def hook_events(data):
    """One session's events, with the transcript that Codex would have written. Other bytes are one event."""
    match json_or_none(data):
        case {"client": str(client), "transcript": list(rows), "events": list(events)} if client in CLIENTS:
            bench = bench_for(os.environ["SAYSO_HOME"], client)
            bench.transcript.write_bytes(as_lines(rows))
            session = {"session_id": str(next(_sessions)), "cwd": str(bench.project.folder)}
            for fields in filter(lambda each: isinstance(each, dict), events):
                event = session | fields | {"transcript_path": str(bench.transcript)}  # never another file
                json.dumps(bench.resident.answer(HookEvent(bench.client, json.dumps(event).encode())))
        case _:
            HookEvent(CLIENTS["claude"], data)
