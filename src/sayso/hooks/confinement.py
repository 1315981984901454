"""Running an agent under bubblewrap, so that the kernel enforces what no parser can see.

The agent can write only in its grant's folders and its client's own state. It cannot see sayso's home, apart
from the guard's socket, or the user's credentials. If that cannot be arranged, the agent is not started.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from sayso.authority.policy import Policy
from sayso.errors import ConfigError, Denied
from sayso.hooks import relay
from sayso.hooks.clients import CLIENTS, CodingClient
from sayso.hooks.projects import GovernedProject
from sayso.hooks.resident import control, socket_folder
from sayso.shell import credential_places, names_secret

# Other programs keep sockets in these, through which they would act for the agent. So it gets empty ones.
_PRIVATE = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
_ISOLATION = "--unshare-user --unshare-pid --unshare-ipc --cap-drop ALL --die-with-parent"
_SYSTEM = "--ro-bind / / --dev /dev --proc /proc"
_PROJECT_SETTINGS = (".git/hooks", ".git/config", ".mcp.json", *(f".{name}" for name in CLIENTS))
_PING_SECONDS = 2


def run_confined(
    project: GovernedProject, grantee: str, command: Sequence[str], kept_variables: Collection[str] = ()
) -> int:
    """Run a command within the grant that the client `grantee` has. Returns its exit status.

    Raises `Denied` or `ConfigError` if it cannot be confined, and then it has not run.
    """
    program = shutil.which("bwrap")
    if program is None:
        raise Denied(
            "nothing was run: confinement needs Linux and bubblewrap, as from `apt install bubblewrap`",
            code="unconfined",
        )
    status = project.status(grantee)
    if status["status"] != "active":
        raise Denied(f"nothing was run: the grant is {status['status']}; run `sayso hook install {grantee}`")
    if shutil.which(command[0]) is None:
        raise ConfigError(f"nothing was run: there is no program {command[0]}")
    client = CLIENTS[grantee]
    sandbox = [program, *_ISOLATION.split(), *_terminal(), *_mounts(project, client), "--"]
    environment = _environment(client, kept_variables)
    trial = subprocess.run([*sandbox, "true"], env=environment, capture_output=True, text=True, check=False)
    if trial.returncode:
        raise Denied(
            f"nothing was run: bubblewrap cannot confine it here ({trial.stderr.strip()})."
            " It needs user namespaces, which Docker and Ubuntu's AppArmor rules forbid by default",
            code="unconfined",
        )
    control(project.home, "ping", start=True)
    with subprocess.Popen([*sandbox, *command], env=environment) as agent:
        while True:
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                exit_status = agent.wait(_PING_SECONDS)
                return exit_status if exit_status >= 0 else 128 - exit_status
            with suppress(OSError):  # a confined hook cannot start the guard, and refuses while it is away
                control(project.home, "ping", start=True)


def _terminal() -> list[str]:
    """On older kernels a program can type into the user's shell through its terminal, so detach it."""
    setting = Path("/proc/sys/dev/tty/legacy_tiocsti")
    return [] if setting.exists() and setting.read_text().strip() == "0" else ["--new-session"]


def _mounts(project: GovernedProject, client: CodingClient) -> list[str]:
    """Bubblewrap's options for the file system. Each mount covers those before it."""
    home = Path.home().resolve()
    readable, writable = _granted_folders(project, client.name)
    for folder in writable:
        if project.home.path.is_relative_to(folder):
            raise ConfigError(
                f"nothing was run: the grant allows writing in {folder}, which holds sayso's home"
            )
    state = [client.folder.resolve()]
    if client.name == "claude":
        state.append(home / ".claude.json")
    _prepare_settings(project, client)

    options = _SYSTEM.split()
    for folder in _PRIVATE:
        options += ["--tmpfs", str(folder.resolve())]
    options += _bound("--ro-bind", [home, Path("/etc/resolv.conf"), *readable])
    checkouts = dict.fromkeys([project.folder, *writable])
    # A folder that is mounted cannot be renamed, which would take its read-only files out of the way.
    repositories = _leading_into([*writable, *state], [folder / ".git" for folder in checkouts])
    options += _bound("--bind", [*writable, *state, *repositories])
    settings = [client.settings, *(client.folder / name for name in client.other_settings)]
    in_checkouts = [folder / name for folder in checkouts for name in _PROJECT_SETTINGS]
    settings += _leading_into([*writable, *state], in_checkouts)
    own_code = [Path(sys.prefix), Path(sys.base_prefix), Path(relay.__file__).parents[1]]
    options += _bound("--ro-bind", [*settings, *own_code])

    credentials = {Path(os.path.realpath(place)) for place in credential_places(str(home))}
    for place in sorted(credentials - {project.home.path}, reverse=True):
        is_needed = any(map(place.is_relative_to, (*state, Path("/dev"), Path("/proc"), Path("/run"))))
        if not is_needed and os.path.exists(place):
            options += ["--tmpfs", str(place)] if place.is_dir() else ["--ro-bind", os.devnull, str(place)]
    options += ["--tmpfs", str(project.home.path), *_bound("--ro-bind", [socket_folder(project.home)])]
    return [*options, "--remount-ro", str(project.home.path)]


def _prepare_settings(project: GovernedProject, client: CodingClient) -> None:
    """Only what exists, and is no link, can be made read-only. So make the settings that are missing."""
    in_project = project.folder / f".{client.name}"
    files = [client.settings]
    if client.name == "codex":
        files.append(client.folder / "config.toml")
    for path in (in_project, *files):
        if path.is_symlink():
            raise ConfigError(f"nothing was run: the agent could replace the link {path}; put a copy there")
    in_project.mkdir(exist_ok=True)
    client.folder.mkdir(mode=0o700, exist_ok=True)
    for path in files:
        if not path.exists():
            path.write_text("{}" if path.suffix == ".json" else "")


def _granted_folders(project: GovernedProject, client: str) -> tuple[list[Path], list[Path]]:
    """The folders to read, and those to write, that both the grant and the policy list."""
    signed = project.grant(client).links[0].limits.shell
    current = Policy.load(project.policy_path).ceiling.shell
    if signed is None or current is None:
        raise ConfigError(f"nothing was run: {project.policy_path} has no signed [shell] table")

    def real(folders: set[str]) -> list[Path]:
        return sorted({Path(folder).resolve() for folder in folders} - set(_PRIVATE))

    readable = (set(signed.read) & set(current.read)) - {"/"}
    return real(readable), real({signed.project, *signed.write} & {current.project, *current.write})


def _leading_into(folders: Sequence[Path], paths: Sequence[Path]) -> list[Path]:
    """The paths that really lie in one of the folders.

    An earlier run may have left a link at one of them, and mounting that would open up the link's target.
    """
    return [path for path in paths if any(map(Path(os.path.realpath(path)).is_relative_to, folders))]


def _bound(option: str, paths: Sequence[Path]) -> list[str]:
    places = [os.path.realpath(path) for path in paths if os.path.exists(path)]
    return [word for place in places if place != "/" for word in (option, place, place)]


def _environment(client: CodingClient, kept: Collection[str]) -> dict[str, str]:
    """The environment without secrets, apart from the client's own. Caches go to the private /tmp."""
    environment = {"XDG_CACHE_HOME": "/tmp/.cache", "npm_config_cache": "/tmp/.npm", "TMPDIR": "/tmp"}
    for name, value in os.environ.items():
        is_secret = names_secret(name) or name.startswith(("SAYSO_", "SSH_AUTH_SOCK"))
        if not is_secret or name in kept or name.startswith(client.own_variables):
            environment.setdefault(name, value)
    return environment
