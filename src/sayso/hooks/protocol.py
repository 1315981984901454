"""Reading the clients' hook events, and writing answers in each client's own form.

No answer ever says "allow", since that would skip the client's own permission check. Saying nothing allows.
"""

import hashlib
import os
import re
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from sayso import wire
from sayso.errors import ConfigError
from sayso.hooks.clients import CodingClient, Stage

HookAnswer = dict[str, Any]
NO_OBJECTION: HookAnswer = {}

# In its other modes, Claude Code has been told not to ask, or lets a model answer.
_MODES_THAT_ASK_A_PERSON = ("default", "acceptEdits", "plan")
# Why a session ends, where a person ended it. One with no terminal gives the reason "other".
_ENDINGS_BY_A_PERSON = ("clear", "logout", "prompt_input_exit", "resume")
_TRANSCRIPT_TAIL = 4 << 20
# Claude Code submits a background task's findings as a prompt. Gemini CLI appends the files named with @.
_ADDED_TO_A_PROMPT = re.compile("<task-notification|--- Content from referenced files ---")
_URL = re.compile(r"(?<!\S)\S*://\S*")
_CLAUDE_STATUS = re.compile(r"Exit code (\d+)")
_GEMINI_ENDING = re.compile(
    r"(?:\nExit Code: (\d+))?(\nSignal: .*)?(?:\nBackground PIDs: .*)?\nProcess Group PGID: \d+\s*"
    r"(?:</untrusted_context>\s*)?\Z"
)


class _Payload(Struct):
    hook_event_name: str
    session_id: str
    cwd: str
    permission_mode: str = ""
    transcript_path: str | None = None
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    tool_response: Any = None
    error: str | None = None
    last_assistant_message: str | None = None
    prompt_response: str = ""
    stop_hook_active: bool = False
    reason: str = ""


class ToolResult(NamedTuple):
    """How a call ended. `exit_status` is for a command, and is None if the client does not say."""

    content: Any
    failed: bool
    exit_status: int | None


class HookEvent:
    """One event from a client, in the same terms for every client. Raises `ConfigError` if malformed."""

    def __init__(self, client: CodingClient, data: bytes) -> None:
        try:
            payload = msgspec.convert(wire.loads(data, "the hook's input"), _Payload)
        except msgspec.ValidationError as error:
            raise ConfigError(f"the hook's input is not an event of {client.title}: {error}") from None
        if payload.hook_event_name not in client.events:
            raise ConfigError(f"{payload.hook_event_name!r} is not an event that sayso handles")
        if not (payload.session_id and payload.cwd.startswith("/")):
            raise ConfigError("the hook's input needs a session_id, and a full path as cwd")
        self._payload = payload
        self.client = client
        self.stage: Stage = client.events[payload.hook_event_name]
        self.session = f"{client.name}:{payload.session_id}"
        self.cwd = payload.cwd
        self.tool = payload.tool_name
        self.prompt = payload.prompt
        self.persons_words, self.attached = _split_prompt(payload.prompt)
        self.reply = payload.last_assistant_message or payload.prompt_response
        self.was_sent_back = payload.stop_hook_active
        self.was_ended_by_person = payload.reason in _ENDINGS_BY_A_PERSON

    @property
    def can_ask_person(self) -> bool:
        """Whether the client's own prompt is safe. Told to ask, Codex runs the call and Gemini CLI hangs."""
        return self.client.name == "claude" and self._payload.permission_mode in _MODES_THAT_ASK_A_PERSON

    @property
    def call_id(self) -> str:
        """What a call and its result have in common. Gemini CLI gives no id."""
        if self._payload.tool_use_id:
            return self._payload.tool_use_id
        return hashlib.sha256(repr((self.tool, self._payload.tool_input)).encode()).hexdigest()

    @property
    def arguments(self) -> dict[str, Any] | str:
        """The call's arguments, or the reason why they cannot be read."""
        given = self._payload.tool_input
        if type(given) is not dict:
            return "tool_input is not an object"
        if self.client.name != "gemini":
            return given
        arguments = {name: value for name, value in given.items() if name != "wait_for_previous"}
        if self.tool == "web_fetch" and type(given.get("prompt")) is str:  # it fetches each URL in the prompt
            arguments["urls"] = [url.rstrip(".,;") for url in _URL.findall(given["prompt"])]
        return arguments

    def result(self) -> ToolResult:
        """What a result event says."""
        payload = self._payload
        response = payload.tool_response
        if payload.error is not None:
            match = _CLAUDE_STATUS.match(payload.error)
            return ToolResult(payload.error, True, int(match[1]) if match else None)
        status = None
        failed = False
        if self.client.name == "codex" and self.tool == self.client.shell_tool:
            status = _status_in_transcript(payload.transcript_path, payload.tool_use_id)
        elif self.client.name == "claude" and type(response) is dict:
            unsure = ("interrupted", "backgroundTaskId", "returnCodeInterpretation")
            status = 0 if "stdout" in response and not any(map(response.get, unsure)) else None
        elif self.client.name == "gemini" and type(response) is dict:
            failed = bool(response.get("error"))
            response = response.get("llmContent")
            ending = _GEMINI_ENDING.search(response[-1000:]) if type(response) is str else None
            if ending and not ending[2]:
                status = int(ending[1] or 0)
        return ToolResult(response, failed or bool(status), status)

    @property
    def can_replace_result(self) -> bool:
        """Claude Code always shows the model a failed call's own text."""
        return self._payload.error is None

    def refusing(self, reason: str) -> HookAnswer:
        """The answer that keeps a call from running."""
        if self.client.name == "gemini":
            return {"decision": "deny", "reason": f"sayso: {reason}"}
        return self._deciding("deny", reason)

    def asking(self, reason: str) -> HookAnswer:
        """The answer that makes the client ask its user. See `can_ask_person`."""
        return self._deciding("ask", reason)

    def replacing(self, content: Any) -> HookAnswer:
        """The answer that shows the model `content` in place of a call's result."""
        if self.client.name == "claude":
            return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": content}}
        text = content if type(content) is str else msgspec.json.encode(content).decode()
        return {"decision": "deny" if self.client.name == "gemini" else "block", "reason": text}

    def sending_back(self, reason: str) -> HookAnswer:
        """The answer that makes the agent carry on instead of stopping."""
        return {"decision": "block", "reason": reason}

    def _deciding(self, decision: str, reason: str) -> HookAnswer:
        return {
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": decision,
                "permissionDecisionReason": f"sayso: {reason}",
            }
        }


def _split_prompt(prompt: str) -> tuple[str, str]:
    """What the person wrote, and then what the client added, which is untrusted."""
    added = _ADDED_TO_A_PROMPT.search(prompt)
    end = added.start() if added else len(prompt)
    return prompt[:end], prompt[end:]


class _Item(Struct):
    id: str
    exit_code: int


class _Completion(Struct):
    item: _Item


class _TranscriptRow(Struct):
    payload: _Completion


def _status_in_transcript(path: str | None, call_id: str) -> int | None:
    """Codex leaves a command's exit status out of the event, but has written it to its transcript."""
    if not (path and os.path.isfile(path)):
        return None
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TRANSCRIPT_TAIL))
        lines = file.read(_TRANSCRIPT_TAIL).splitlines()
    for line in reversed(lines[-50:]):
        try:
            item = msgspec.json.decode(line, type=_TranscriptRow).payload.item
        except msgspec.DecodeError:
            continue
        if item.id == call_id:
            return item.exit_code
    return None
