"""Follow a command that runs in a container, where a path names a different file than it does here."""

import posixpath
import re
from collections.abc import Mapping
from typing import get_args

from sayso.authority.shell_limits import Program
from sayso.shell.effects import Effect
from sayso.shell.knowledge import Arguments
from sayso.shell.state import PathAction, Shell

ENGINES = ("docker", "podman", "nerdctl", "docker-compose", "podman-compose")

# Where images usually keep the application. In development, the project is often mounted there.
_APPLICATION_FOLDERS = ("/app", "/code", "/src", "/workspace", "/usr/src/app", "/var/www/html")
_PATH_ACTIONS: dict[str, PathAction] = {action: action for action in get_args(PathAction)}
# The arguments after `run` or `exec`: options, the image or container, and the command.
_ARGUMENTS = Program(
    "text command",
    options={
        "folder": "-w --workdir",
        "tree": "-v --volume --mount",
        "shell": "--entrypoint",
        "text": "-e -u -p -l -m -h --env --env-file --user --publish --label --memory --cpus --name "
        "--hostname --network --net --platform --add-host --gpus --restart --shm-size --index --pull",
    },
)


def follow_container(shell: Shell, words: list[str], stdin: str) -> None:
    """Follow the command in `docker run`, `docker exec` or their Compose forms. Others have none."""
    verb = next((word for word in words if word in ("run", "exec")), None)
    if verb is None:
        return
    arguments = Arguments(_ARGUMENTS, words[words.index(verb) + 1 :])
    mounts = _mounted_folders(shell, arguments.having("tree"))
    if verb == "exec" or any(word.endswith("compose") for word in words[: words.index(verb)]):
        # Its mounts are not on the command line, so assume that it has the project.
        mounts = dict.fromkeys(_APPLICATION_FOLDERS, shell.start) | mounts
        shell.repositories.add(shell.start)
    command = arguments.having("shell") + arguments.rest
    folder = (arguments.having("folder") or _APPLICATION_FOLDERS[:1])[-1]
    for effect in _effects_inside(shell, command, folder, stdin):
        path_here = _through_mounts(effect.target, mounts)
        if path_here and effect.action in _PATH_ACTIONS:
            shell.touch(_PATH_ACTIONS[effect.action], path_here)
        elif verb == "exec" or effect.action in ("publish", "destroy"):  # a new container's files are its own
            shell.add(effect.action, effect.target)


def _mounted_folders(shell: Shell, volumes: list[str]) -> dict[str, str]:
    """For each folder of this machine that the container is given: its path there, and its path here."""
    mounts = {}
    for volume in volumes:
        source = re.search(r"(?:^|,)(?:source|src)=([^,]+)", volume)
        target = re.search(r"(?:^|,)(?:target|destination|dst)=([^,]+)", volume)
        if source and target:
            here, there = source[1], target[1]
        else:
            here, there, *_ = [*volume.split(":"), ""]
        is_named_volume = re.fullmatch(r"\w[\w.-]*", here)
        if there and not is_named_volume:
            mounts[there.rstrip("/")] = shell.full_path(here)
    return mounts


def _effects_inside(shell: Shell, command: list[str], folder: str, stdin: str) -> list[Effect]:
    """The effects of a command, which are kept apart from those of the shell that started it."""
    outer_effects = shell.effects
    shell.effects = {}
    try:
        with shell.subshell():
            shell.cwd = folder
            shell.missed_folders = ()
            shell.run(command, stdin)
        return list(shell.effects)
    finally:
        shell.effects = outer_effects


def _through_mounts(path: str, mounts: Mapping[str, str]) -> str | None:
    """The path on this machine that a path in the container stands for, if there is one."""
    path = posixpath.normpath(path)
    for there in sorted(mounts, key=len, reverse=True):
        if f"{path}/".startswith(f"{there}/"):
            return mounts[there] + path.removeprefix(there)
    return None
