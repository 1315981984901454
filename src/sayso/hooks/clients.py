"""What differs between the coding clients: where their settings are, and what they call each event."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

Stage = Literal["prompt", "call", "result", "stop", "end"]


class CodingClient(NamedTuple):
    """One coding agent's program."""

    name: str
    title: str
    events: Mapping[str, Stage]
    shell_tool: str
    hooks_file: str
    other_settings: tuple[str, ...]  # what else in its folder can turn hooks off, or run code
    own_variables: tuple[str, ...]  # how the names of its own environment variables begin
    caveat: str = ""  # when it skips hooks that are installed
    allows_comments: bool = False  # in its JSON settings

    @property
    def folder(self) -> Path:
        """Where it keeps this user's settings and its own state."""
        if self.name == "gemini":
            return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini").absolute()
        moved = os.environ.get("CLAUDE_CONFIG_DIR" if self.name == "claude" else "CODEX_HOME")
        return Path(moved or Path.home() / f".{self.name}").absolute()

    @property
    def settings(self) -> Path:
        """The file that lists its hooks."""
        return self.folder / self.hooks_file


_COMMON_EVENTS: dict[str, Stage] = {
    "UserPromptSubmit": "prompt",
    "PreToolUse": "call",
    "PostToolUse": "result",
    "Stop": "stop",
}
CLIENTS = {
    "claude": CodingClient(
        name="claude",
        title="Claude Code",
        events={**_COMMON_EVENTS, "PostToolUseFailure": "result", "SessionEnd": "end"},
        shell_tool="Bash",
        hooks_file="settings.json",
        other_settings=("settings.local.json", "hooks", "plugins", "skills", "agents", "commands"),
        own_variables=("ANTHROPIC_", "CLAUDE_"),
    ),
    "codex": CodingClient(
        name="codex",
        title="Codex",
        events=_COMMON_EVENTS,
        shell_tool="Bash",
        hooks_file="hooks.json",
        other_settings=("config.toml", "rules"),
        own_variables=("OPENAI_", "CODEX_"),
        caveat="Codex checks nothing until you start it and trust the hooks with /hooks.",
    ),
    "gemini": CodingClient(
        name="gemini",
        title="Gemini CLI",
        events={"BeforeAgent": "prompt", "BeforeTool": "call", "AfterTool": "result", "AfterAgent": "stop"},
        shell_tool="run_shell_command",
        hooks_file="settings.json",
        other_settings=("trustedFolders.json", "extensions", "policies"),
        own_variables=("GEMINI_", "GOOGLE_API_KEY"),
        caveat="Gemini CLI checks nothing in a folder that you have not told it to trust.",
        allows_comments=True,
    ),
}
