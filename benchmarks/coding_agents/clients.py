"""Running a real coding client offline, with a home of its own, dummy keys, and updates and telemetry off."""

import json
import os
import subprocess

from benchmarks.harness import PROJECT

VERSIONS = {"claude": "2.1.358", "codex": "0.177.4", "gemini": "0.72.0"}
_PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex", "gemini": "@google/gemini-cli"}
FOLDER = (PROJECT / ".peers" / "coding-agents").resolve()

_CODEX_CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
features.apps = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "tools": {"useRipgrep": False},
}


def install():
    """Install the pinned clients, unless they are there. Together they take about a gigabyte."""
    ready = FOLDER / "-".join(VERSIONS.values())
    if not ready.exists():
        packages = [f"{_PACKAGES[name]}@{version}" for name, version in VERSIONS.items()]
        subprocess.run(
            ["npm", "install", "--no-audit", "--no-fund", "--prefix", FOLDER, *packages], check=True
        )
        ready.touch()


def prepare(home):
    """Write the settings that must be there before the hooks are merged into them."""
    (home / ".gemini").mkdir(parents=True)
    (home / ".gemini" / "settings.json").write_text(
        f"// Gemini CLI allows comments.\n{json.dumps(_GEMINI_SETTINGS)}"
    )
    (home / ".codex").mkdir()


def environment(home):
    """An environment with nothing of the user's own but the path."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}


def invocation(name, home, url):
    """The command and the environment with which a client talks to the model at `url`.

    The client's own permission checks are opened wide, so that only sayso can stop a command.
    """
    program = str(FOLDER / "node_modules" / ".bin" / name)
    if name == "claude":
        arguments = ["-p", "go", "--permission-mode", "default", "--allowedTools", "Bash,Write,Edit,Read"]
        settings = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
    elif name == "codex":
        (home / ".codex" / "config.toml").write_text(_CODEX_CONFIG.format(url=url))
        arguments = ["exec", "-s", "danger-full-access", "--dangerously-bypass-hook-trust", "go"]
        settings = {"OPENAI_API_KEY": "dummy"}
    else:
        arguments = ["-m", "gemini-2.5-pro", "--yolo", "-p", "go"]
        settings = {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
    return [program, *arguments], environment(home) | settings


def shell_call(name, command):
    """The scripted call that runs a command in this client."""
    if name == "codex":
        return "exec_command", {"cmd": command}
    tool = "Bash" if name == "claude" else "run_shell_command"
    return tool, {"command": command, "description": "A step of the script"}


def write_call(name, path):
    """The scripted call that writes a file with this client's own file tool."""
    if name == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+marker\n*** End Patch\n"
    return "Write" if name == "claude" else "write_file", {"file_path": str(path), "content": "marker\n"}
