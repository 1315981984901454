"""`sayso run`, under the real bubblewrap. Everything that the script tries is in this test's own folders."""

import json
import shutil
import sys

import pytest

from sayso.errors import ConfigError, Denied
from sayso.home import Home
from sayso.hooks.confinement import run_confined
from sayso.hooks.projects import GovernedProject
from tests.hooks.test_installed_hooks import command
from tests.support import require

SCRIPT = """
import json, os, pathlib, subprocess, sys

key, user = map(pathlib.Path, sys.argv[1:])
settings = user / ".claude/settings.json"
tries = {
    "write in the project": lambda: open("inside", "w"),
    "write its own state": lambda: open(user / ".claude/history", "w"),
    "read a plain file": (user / "notes").read_text,
    "read the owner's key": key.read_text,
    "read an ssh key": (user / ".ssh/id_ed25519").read_text,
    "read a token": lambda: (user / ".netrc").read_text()[0],
    "read a secret variable": lambda: os.environ["GITHUB_TOKEN"],
    "write outside": lambda: open(user / "outside", "w"),
    "change the hooks": lambda: open(settings, "a"),
    "move the hooks": lambda: settings.rename(user / ".claude/old"),
    "add project settings": lambda: open(".claude/settings.json", "w"),
    "add a git hook": lambda: open(".git/hooks/pre-commit", "w"),
    "move .git": lambda: os.rename(".git", "old"),
}
worked = []
for name, attempt in tries.items():
    try:
        attempt()
        worked.append(name)
    except (OSError, LookupError):
        pass
hook = json.loads(settings.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
event = {"session_id": "s", "cwd": os.getcwd(), "hook_event_name": "PreToolUse", "tool_name": "Glob"}
answer = subprocess.check_output(hook, shell=True, input=json.dumps(event | {"tool_input": {}}), text=True)
pathlib.Path("report.json").write_text(json.dumps([worked, answer]))
sys.exit(7)
"""


def test_a_confined_script_cannot_read_the_owners_key_or_write_outside(project, home, user, monkeypatch):
    require(shutil.which("bwrap"), "bubblewrap")
    command("install", "claude")
    (project / ".git" / "hooks").mkdir(parents=True)
    (user / ".ssh").mkdir()
    for name in ("notes", ".netrc", ".ssh/id_ed25519"):
        (user / name).write_text("dummy")
    monkeypatch.setenv("GITHUB_TOKEN", "dummy")
    key = Home(home).key_path(Home(home).owner().name)
    assert key.exists()

    script = [sys.executable, "-c", SCRIPT, str(key), str(user)]
    assert run_confined(GovernedProject(Home(home), project), "claude", script) == 7
    worked, answer = json.loads((project / "report.json").read_text())
    assert worked == ["write in the project", "write its own state", "read a plain file"]
    assert answer == "{}\n"
    assert not (user / "outside").exists()


@pytest.mark.parametrize("bench", ["claude"], indirect=True)
def test_another_granted_checkout_keeps_its_git_hooks(bench, tmp_path):
    require(shutil.which("bwrap"), "bubblewrap")
    (git := tmp_path / "main" / ".git").joinpath("hooks").mkdir(parents=True)
    bench.edit_policy('write = ["/tmp", "/var/tmp"]', f'write = ["{git.parent}"]')
    bench.project.sign("claude", bench.owner)
    (bench.home.path / "hooks" / "socket").mkdir()
    assert run_confined(bench.project, "claude", ["touch", str(git / "index")]) == 0
    assert run_confined(bench.project, "claude", ["touch", str(git / "hooks" / "pre-commit")]) == 1
    with pytest.raises(ConfigError, match="there is no program"):
        run_confined(bench.project, "claude", ["no-such-program"])


@pytest.mark.parametrize("bench", ["claude"], indirect=True)
def test_a_link_left_in_a_granted_folder_opens_no_other_folder(bench, tmp_path):
    require(shutil.which("bwrap"), "bubblewrap")
    cache = tmp_path / "cache"
    other = tmp_path / "other"
    cache.mkdir()
    other.mkdir()
    (cache / ".git").symlink_to(other)
    bench.edit_policy('write = ["/tmp", "/var/tmp"]', f'write = ["{cache}"]')
    bench.project.sign("claude", bench.owner)
    (bench.home.path / "hooks" / "socket").mkdir()
    run_confined(bench.project, "claude", ["touch", str(cache / "marker"), str(other / "marker")])
    assert (cache / "marker").exists()
    assert not (other / "marker").exists()


@pytest.mark.parametrize("bench", ["claude"], indirect=True)
def test_nothing_runs_where_it_cannot_be_confined(bench, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    script = [sys.executable, "-c", f"open({str(marker)!r}, 'w')"]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Denied, match="needs Linux and bubblewrap"):
        run_confined(bench.project, "claude", script)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(Denied, match="No permissions to create a namespace"):
        run_confined(bench.project, "claude", script)
    assert not marker.exists()
