"""`sayso hook`, and the real hook command with a real resident guard."""

import codecs
import json
import os
import signal
import socket
import subprocess
import threading

import pytest
from click.testing import CliRunner

from sayso.cli import hook
from sayso.errors import ConfigError
from sayso.home import Home
from sayso.hooks import installation, relay
from sayso.hooks.clients import CLIENTS
from sayso.hooks.resident import control, serve, socket_folder
from tests.support import sayso


def command(*words):
    return CliRunner().invoke(hook.command, words, catch_exceptions=False)


def run_hook(name, event_name, text):
    (group,) = json.loads(CLIENTS[name].settings.read_text())["hooks"][event_name]
    return subprocess.run(
        group["hooks"][0]["command"], shell=True, input=text, capture_output=True, text=True
    )


def test_install_governs_a_project_until_it_is_uninstalled(project, home):
    assert command("status").exit_code == 1
    assert "Refused: gemini-agent may not call run_shell_command" in command("install", "gemini").output
    assert command("status").exit_code == 0
    event = {"session_id": "s", "cwd": str(project), "hook_event_name": "BeforeTool"}
    allowed = json.dumps(event | {"tool_name": "run_shell_command", "tool_input": {"command": "ls"}})
    assert run_hook("gemini", "BeforeTool", allowed).stdout == "{}\n"

    for malformed in ("", "[]", "{", json.dumps(event | {"cwd": 1}), allowed + " " * (17 << 20)):
        done = run_hook("gemini", "BeforeTool", malformed)
        assert (done.returncode, done.stdout) == (2, "")
        assert "sayso" in done.stderr
    assert run_hook("gemini", "AfterAgent", "{").returncode == 1  # 2 would keep the agent from stopping
    with pytest.raises(OSError, match="not one of the clients"):
        relay.ask(str(socket_folder(Home(home))), b"approve\n{}")

    os.kill(control(Home(home), "ping"), signal.SIGKILL)
    run_hook("gemini", "BeforeTool", allowed)  # this one may still meet the dying guard
    assert run_hook("gemini", "BeforeTool", allowed).stdout == "{}\n"

    (policy,) = home.glob("hooks/projects/*/policy.toml")
    policy.write_text(policy.read_text().replace('"clone"', '"discard"'))
    assert "policy has changed" in command("status").output
    command("uninstall", "gemini")
    assert json.loads(CLIENTS["gemini"].settings.read_text()) == {}


@pytest.mark.parametrize("name", CLIENTS)
def test_other_settings_are_kept(name, home):
    client = CLIENTS[name]
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint é"}]}
    before = {"model": "x", "hooks": {next(iter(client.events)): [theirs], "SessionStart": [theirs]}}
    client.folder.mkdir()
    client.settings.write_text(json.dumps(before, indent=1).replace("\n", "\r\n"), encoding="utf-8-sig")
    client.settings.chmod(0o600)
    Home(home).folder("hooks")
    assert installation.add_hooks(client, Home(home))
    assert not installation.add_hooks(client, Home(home))
    assert installation.hooks_state(client, Home(home / "moved")) == "outdated"
    assert installation.remove_hooks(client, Home(home))
    assert json.loads(client.settings.read_text()) == before
    assert client.settings.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        '// mine\n{\n  "url": "http://a/*b", // why\n  /* "hooks": {}, */\n  "n": {"hooks": 1.50}\n}\n',
        '{\r\n\t"allow": ["a", "b,}"],\r\n\t"half": "\\ud83d"\r\n}',
        "{ // nothing yet\n}",
        '{"a":1}',
    ],
)
def test_uninstalling_gives_back_the_very_same_file(text, home, user):
    client = CLIENTS["gemini"]
    client.folder.mkdir()
    (kept := user / "dotfiles.json").write_bytes(text.encode())
    client.settings.symlink_to(kept)
    Home(home).folder("hooks")
    installation.add_hooks(client, Home(home))
    assert installation.hooks_state(client, Home(home)) == "installed"
    installation.remove_hooks(client, Home(home))
    assert kept.read_bytes() == text.encode()
    assert client.settings.is_symlink()


@pytest.mark.parametrize(
    "text",
    ['{"a": 1, // why\n"hooks": {}}', '{"a": 1, // why\n"hooks": {}, "b": 2}', '{"hooks": {} /* , */}'],
)
def test_hooks_are_taken_out_wherever_they_stand(text, home):
    client = CLIENTS["gemini"]
    client.folder.mkdir()
    client.settings.write_text(text)
    others = {name: value for name, value in installation.read_settings(client).items() if name != "hooks"}
    Home(home).folder("hooks")
    installation.add_hooks(client, Home(home))
    installation.remove_hooks(client, Home(home))
    assert installation.read_settings(client) == others


def test_a_byte_order_mark_is_reported_and_installing_removes_it(project):
    sayso("hook", "install", "codex")
    path = CLIENTS["codex"].settings
    plain = path.read_bytes()
    path.write_bytes(codecs.BOM_UTF8 + plain)
    assert "plain UTF-8" in sayso("hook", "status", expect=1).stdout
    sayso("hook", "install", "codex")
    assert path.read_bytes() == plain
    sayso("hook", "status")


def test_a_comment_among_the_hooks_is_not_lost(project):
    client = CLIENTS["gemini"]
    client.folder.mkdir()
    client.settings.write_text(text := '{"hooks": {/* later */}}')
    assert "move the comments" in sayso("hook", "install", "gemini", expect=2).stderr
    assert client.settings.read_text() == text


@pytest.mark.parametrize("text", ["// mine\n{}", "[]", '{"hooks": {"Stop": 1}}', '{"disableAllHooks": true}'])
def test_settings_that_cannot_take_the_hooks_are_left_alone(text, project, home):
    client = CLIENTS["claude"]
    client.folder.mkdir()
    client.settings.write_text(text)
    with pytest.raises(ConfigError, match=r"settings\.json"):
        command("install", "claude")
    assert client.settings.read_text() == text
    assert not home.exists()


def test_the_home_folder_is_no_project(user):
    with pytest.raises(ConfigError, match="holds your home folder"):
        command("install", "claude", "--project", str(user))


def test_a_guard_that_hangs_or_dies_gives_no_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "PATIENCE", 0.2)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(relay.SOCKET)
        listener.listen()
        with pytest.raises(TimeoutError):
            relay.ask(str(tmp_path), b"claude\n{}")
        listener.accept()[0].close()

        def answer_in_part():
            with listener.accept()[0] as connection:
                connection.recv(100)
                connection.sendall(b"+{}")

        threading.Thread(target=answer_in_part).start()
        monkeypatch.setattr(relay, "PATIENCE", 20)
        with pytest.raises(OSError, match="stopped before it answered"):
            relay.ask(str(tmp_path), b"claude\n{}")


def test_an_idle_guard_stops(home):
    socket_folder(Home(home)).mkdir(parents=True)
    serve(Home(home), idle_seconds=0.05)
    assert control(Home(home), "ping") is None


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("claude", "settings.json", {"disableAllHooks": True}),
        ("claude", "settings.local.json", {"disableAllHooks": True}),
        ("gemini", "settings.json", {"hooksConfig": {"enabled": False}}),
    ],
)
def test_a_project_that_turns_hooks_off_is_not_called_governed(project, name, file, settings):
    (path := project / f".{name}" / file).parent.mkdir()
    path.write_text('{"model": "x"}')
    sayso("hook", "install", name)
    assert "governed until" in sayso("hook", "status").stdout
    path.write_text(("// mine\n" if name == "gemini" else "") + json.dumps(settings))
    assert f"{path} turns hooks off" in sayso("hook", "status", expect=1).stdout
    assert "turns hooks off" in sayso("hook", "install", name, expect=2).stderr
