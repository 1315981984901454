"""Adding sayso's hooks to a client's settings, and taking them out again. All else in the file is kept."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from sayso.errors import ConfigError
from sayso.home import Home
from sayso.hooks import relay
from sayso.hooks.clients import CodingClient, Stage
from sayso.hooks.resident import socket_folder
from sayso.hooks.settings_file import is_plain_utf8, load_settings, save_hooks

_OURS = "sayso/hooks/relay.py"
_HOOK_SECONDS = 30
_CLIENT_SECONDS = 40


def hook_command(client: CodingClient, home: Home, stage: Stage) -> str:
    """The shell command that the client runs at a stage.

    Before a call, any failure becomes exit status 2 with a message, which all the clients take as a refusal.
    At other stages that status would discard a prompt or keep the agent from ever stopping, so it becomes 1.
    """
    words = [sys.executable, "-IS", relay.__file__, client.name, str(socket_folder(home))]
    if stage != "call":
        return f"{shlex.join(words)} || exit 1"
    # Gemini CLI runs the call when a hook times out, so the hook must be stopped before that.
    if client.name == "gemini" and (timeout := shutil.which("timeout") or shutil.which("gtimeout")):
        words = [timeout, "-s", "KILL", str(_HOOK_SECONDS), *words]
    return f"{shlex.join(words)} || {{ echo 'sayso refuses a call that it cannot check.' >&2; exit 2; }}"


def _our_hooks(client: CodingClient, home: Home) -> dict[str, dict[str, Any]]:
    hooks = {}
    for event, stage in client.events.items():
        hook = {"type": "command", "command": hook_command(client, home, stage), "timeout": _CLIENT_SECONDS}
        if client.name == "gemini":
            hook |= {"name": "sayso", "timeout": _CLIENT_SECONDS * 1000}
        elif stage == "call":
            hook["onFailure"] = "block"
        hooks[event] = hook
    return hooks


def read_settings(client: CodingClient) -> dict[str, Any]:
    """The client's settings. Raises `ConfigError` if they could not be written back whole."""
    path = client.settings
    try:
        settings = load_settings(path, allows_comments=client.allows_comments)
    except ConfigError as error:
        advice = "mend it" if client.allows_comments else "mend it, or remove its comments"
        raise ConfigError(f"{error}. It was left as it is: {advice}") from None
    hooks = settings.get("hooks", {}) if type(settings) is dict else None
    if type(hooks) is not dict or not all(_are_groups(hooks.get(event, [])) for event in client.events):
        raise ConfigError(
            f"{path}: `hooks` is not in the form that {client.title} reads. It was left as it is"
        )
    return dict(settings)


def _are_groups(groups: Any) -> bool:
    return type(groups) is list and all(
        type(group) is dict and type(group.get("hooks", [])) is list for group in groups
    )


def _is_ours(hook: Any) -> bool:
    return type(hook) is dict and _OURS in str(hook.get("command"))


def _without_ours(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    kept = []
    for group in groups:
        others = [hook for hook in group.get("hooks", []) if not _is_ours(hook)]
        if others == group.get("hooks", []):
            kept.append(group)
        elif others:
            kept.append({**group, "hooks": others})
    return kept


def add_hooks(client: CodingClient, home: Home) -> bool:
    """Add the hooks, in place of any that sayso added before. Returns whether the file changed."""
    if hooks_state(client, home) == "installed":
        return False
    socket_folder(home).mkdir(mode=0o700, exist_ok=True)
    hooks = read_settings(client).get("hooks", {})
    for event, hook in _our_hooks(client, home).items():
        hooks[event] = [*_without_ours(hooks.get(event, [])), {"hooks": [hook]}]
    client.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    save_hooks(client.settings, hooks)
    return True


def remove_hooks(client: CodingClient, home: Home) -> bool:
    """Remove sayso's hooks. Returns whether there were any."""
    if hooks_state(client, home) == "absent":
        return False
    hooks = read_settings(client)["hooks"]
    for event in client.events.keys() & hooks.keys():
        hooks[event] = _without_ours(hooks[event])
        if not hooks[event]:
            del hooks[event]
    save_hooks(client.settings, hooks)
    return True


def hooks_state(client: CodingClient, home: Home) -> str:
    """Whether the hooks are "installed", "absent" or "outdated", as when Python or the home has moved."""
    hooks = read_settings(client).get("hooks", {})
    found = {
        event: [group for group in hooks.get(event, []) if any(map(_is_ours, group.get("hooks", [])))]
        for event in client.events
    }
    if not any(found.values()):
        return "absent"
    wanted = {event: [{"hooks": [hook]}] for event, hook in _our_hooks(client, home).items()}
    is_usable = is_plain_utf8(client.settings) and socket_folder(home).is_dir()
    return "installed" if found == wanted and is_usable else "outdated"


def file_that_turns_hooks_off(client: CodingClient, project: Path | None) -> Path | None:
    """The settings, of the user or of a project, that tell the client to run no hooks."""
    if _turns_hooks_off(read_settings(client)):
        return client.settings
    if project is None:
        return None
    for name in (client.hooks_file, *client.other_settings):
        path = project / f".{client.name}" / name
        if name.startswith("settings.") and path.is_file():
            with suppress(ConfigError):  # the client cannot read it either
                settings = load_settings(path, allows_comments=True)
                if type(settings) is dict and _turns_hooks_off(settings):
                    return path
    return None


def _turns_hooks_off(settings: dict[str, Any]) -> bool:
    config = settings.get("hooksConfig")
    if type(config) is dict and (config.get("enabled") is False or "sayso" in str(config.get("disabled"))):
        return True
    return settings.get("disableAllHooks") is True


def try_hook(client: CodingClient, home: Home, folder: str, command: str) -> str:
    """Ask the real hook about a command, as the client would. Returns why it was refused; it is not run."""
    event = {
        "hook_event_name": next(name for name, stage in client.events.items() if stage == "call"),
        "session_id": f"installation-check-{os.urandom(4).hex()}",
        "cwd": folder,
        "tool_name": client.shell_tool,
        "tool_input": {"command": command},
    }
    hook = ["/bin/sh", "-c", hook_command(client, home, "call")]
    done = subprocess.run(hook, input=json.dumps(event), capture_output=True, text=True, check=False)
    if done.returncode:
        raise ConfigError(f"the hook is installed but fails, so every call is refused: {done.stderr.strip()}")
    answer = json.loads(done.stdout)
    reason = answer.get("reason") or answer.get("hookSpecificOutput", {}).get("permissionDecisionReason")
    if not reason:
        raise ConfigError(f"the hook allowed `{command}`: give {client.shell_tool} its `shell` in the policy")
    return str(reason).removeprefix("sayso: ")
