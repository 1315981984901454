"""The hook of a coding agent.

A whole hook is the installed command with the shell that starts it, and the resident guard's work on that
event. It is timed in CPU, in turns with `python -c pass`. The event asks about an everyday command in a
tainted session, and its decision is flushed to the ledger.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, duration
from sayso import Identity
from sayso.home import Home
from sayso.hooks.clients import CLIENTS
from sayso.hooks.installation import hook_command
from sayso.hooks.projects import GovernedProject
from sayso.hooks.resident import control, socket_folder

ROUNDS = 60


def cpu_of(command, text=""):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert printed in ("", "{}\n"), printed
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def cpu_so_far(process):
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process}/task").glob("*/schedstat"))
        / 1e9
    )


def measure(home, project, client):
    command = ["/bin/sh", "-c", hook_command(client, home, "call")]
    event = {
        "hook_event_name": next(name for name, stage in client.events.items() if stage == "call"),
        "session_id": "benchmark",
        "cwd": str(project.folder),
        "tool_name": client.shell_tool,
    }
    guard = control(home, "ping", start=True)
    bare, hook, resident = [], [], []
    for number in range(ROUNDS):
        text = json.dumps(
            event | {"tool_input": {"command": f"cd src && grep -rn name{number} . | head -20"}}
        )
        bare.append(cpu_of([sys.executable, "-c", "pass"]))
        before = cpu_so_far(guard)
        hook.append(cpu_of(command, text))
        resident.append(cpu_so_far(guard) - before)
    return map(statistics.median, (bare, hook, resident))


def run():
    with tempfile.TemporaryDirectory() as folder:
        home = Home(os.path.join(folder, "home"))
        owner = Identity.generate("alice")
        home.trust(owner.public)
        project = GovernedProject(home, tempfile.mkdtemp(dir=folder))
        project.write_policy()
        socket_folder(home).mkdir()
        try:
            for client in (CLIENTS["claude"], CLIENTS["gemini"]):
                project.sign(client.name, owner)
                bare, hook, resident = measure(home, project, client)
                ratio = (hook + resident) / bare
                yield Row(
                    f"a whole hook, {client.title}",
                    f"{duration(hook + resident)}, of which the guard {duration(resident)}",
                    beside=f"a bare Python start, {duration(bare)}: {ratio:.2f} times",
                    target="1.3 times",
                    met=ratio <= 1.3,
                )
        finally:
            control(home, "stop")
