"""Checks of the hooks that govern coding agents. They only read the clients' settings."""

from collections.abc import Iterator
from pathlib import Path

from sayso.cli.doctor.diagnosis import Diagnosis
from sayso.cli.doctor.extras import check_extra
from sayso.cli.hook import client_status
from sayso.home import Home
from sayso.hooks.clients import CLIENTS
from sayso.hooks.installation import file_that_turns_hooks_off
from sayso.hooks.projects import GovernedProject


def check_hooks(home: Home) -> Iterator[Diagnosis]:
    """Each client that has sayso's hooks can use them, in the project around the current folder."""
    project = GovernedProject.around(home, Path.cwd())
    statuses = {name: client_status(client, home, project) for name, client in CLIENTS.items()}
    in_use = {name: status for name, status in statuses.items() if status["hooks"] != "absent"}
    if not in_use:
        fix = "`sayso hook install` governs Claude Code, Codex or Gemini CLI."
        yield Diagnosis("hooks", "note", "No coding agent has sayso's hooks.", fix)
        return
    for name, status in in_use.items():
        client = CLIENTS[name]
        message = f"{client.title}: {status['summary']}"
        install = f"sayso hook install {name}"
        if status["ok"]:
            yield Diagnosis("hooks", "ok", message)
        elif status["hooks"] == "unknown":  # its settings cannot be read, and may never have had our hooks
            yield Diagnosis("hooks", "warning", message)
        elif file_that_turns_hooks_off(client, project.folder if project else None):
            yield Diagnosis("hooks", "problem", message, "Turn them on again in that file.")
        elif project is not None:
            yield Diagnosis("hooks", "problem", message, command=install)
        elif status["hooks"] == "outdated":
            message = f"{client.title}'s hooks were changed, or name another Python or home."
            yield Diagnosis("hooks", "problem", message, f"Run `{install}` in a project's folder.")
        else:
            message = (
                f"{client.title} has the hooks, but this folder is in no project, so it can do nothing here."
            )
            yield Diagnosis("hooks", "note", message, "Run `sayso doctor` in a project to check its grant.")
    if any(status["hooks"] != "unknown" for status in in_use.values()):
        yield from check_extra("shell", "A coding agent's hook")
