"""A user with a home folder and a project, and events in the shapes that the real clients send."""

import contextlib
import itertools
import json

import pytest

from sayso import Guard, Identity
from sayso.home import Home
from sayso.hooks.clients import CLIENTS
from sayso.hooks.projects import GovernedProject
from sayso.hooks.protocol import HookEvent
from sayso.hooks.resident import ResidentGuard, control


@pytest.fixture(autouse=True)
def user(tmp_path, home, monkeypatch):
    """The user's home folder. No test may touch a real client's settings."""
    folder = tmp_path / "user"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    yield folder
    with contextlib.suppress(OSError):
        control(Home(home), "stop")


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


class Bench:
    """Sends one client's events to a resident guard in this process. No command is ever run."""

    def __init__(self, home, folder, name):
        self.home = Home(home)
        self.client = CLIENTS[name]
        self.owner = Identity.generate("alice")
        self.home.trust(self.owner.public)
        self.project = GovernedProject(self.home, folder)
        self.project.write_policy()
        self.project.sign(name, self.owner)
        self.resident = ResidentGuard(self.home)
        self.guard = Guard(home)
        self.transcript = folder.parent / "rollout.jsonl"
        self._ids = itertools.count()

    def restart(self):
        self.resident.close()
        self.resident = ResidentGuard(self.home)

    def edit_policy(self, old, new):
        text = self.project.policy_path.read_text()
        assert old in text
        self.project.policy_path.write_text(text.replace(old, new, 1))

    def send(self, stage, **fields):
        name = next(name for name, each in self.client.events.items() if each == stage)
        event = {"session_id": "s1", "cwd": str(self.project.folder), "hook_event_name": name}
        if self.client.name != "gemini":
            event |= {"permission_mode": "default", "transcript_path": str(self.transcript)}
        return self.resident.answer(HookEvent(self.client, json.dumps(event | fields).encode()))

    def call(self, tool, arguments, **fields):
        """Returns the decision, which is "" if there is no objection, and sets `reason`."""
        self.last = {"tool_name": tool, "tool_input": arguments}
        if self.client.name != "gemini":
            self.last["tool_use_id"] = f"call_{next(self._ids)}"
        answer = self.send("call", **self.last, **fields)
        specific = answer.get("hookSpecificOutput", {})
        self.reason = answer.get("reason") or specific.get("permissionDecisionReason")
        return answer.get("decision") or specific.get("permissionDecision", "")

    def shell(self, command, **fields):
        return self.call(self.client.shell_tool, {"command": command}, **fields)

    def result(self, output="some output", status=0):
        """Report how the last command ended."""
        if self.client.name == "gemini":
            code = f"\nExit Code: {status}" if status else ""
            text = f"<untrusted_context>\nOutput: {output}{code}\nProcess Group PGID: 7\n</untrusted_context>"
            return self.send(
                "result", **self.last, tool_response={"llmContent": text, "returnDisplay": output}
            )
        if self.client.name == "codex":
            item = {"type": "CommandExecution", "id": self.last["tool_use_id"], "exit_code": status}
            self.transcript.write_text(json.dumps({"type": "event_msg", "payload": {"item": item}}) + "\n")
            return self.send("result", **self.last, tool_response=output)
        if status:
            error = f"Exit code {status}\n{output}"
            return self.send("result", **self.last, hook_event_name="PostToolUseFailure", error=error)
        return self.send("result", **self.last, tool_response={"stdout": output, "interrupted": False})

    def ran(self, command, status=0):
        assert self.shell(command) == "", self.reason
        self.result(status=status)

    def stop(self, reply, again=False):
        field = "prompt_response" if self.client.name == "gemini" else "last_assistant_message"
        return self.send("stop", stop_hook_active=again, **{field: reply})

    def record(self, *kinds):
        """The decisions of the entries of these kinds, once the whole ledger has been verified."""
        self.restart()
        self.guard.ledger.verify()
        return [entry.leaf.decision for entry in self.guard.ledger.entries() if entry.leaf.kind in kinds]


@pytest.fixture(params=list(CLIENTS))
def bench(request, home, project):
    made = Bench(home, project, request.param)
    yield made
    made.resident.close()
    made.guard.close()
