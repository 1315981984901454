"""Checks of the home's keys: who can read them, and whether an agent could sign as a human."""

import os
from collections.abc import Iterator
from pathlib import Path

from sayso.authority.keys import Identity
from sayso.cli.doctor.diagnosis import Diagnosis, command_line
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.home import Home, read_public_key

_ANY_ACCESS = 0o077  # for the group or for everyone
_WRITE_ACCESS = 0o022


def _others_have(access: int, path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & access)


def check_permissions(home: Home) -> Iterator[Diagnosis]:
    """Only the home's owner may read a secret, or change who is trusted."""
    secrets = [home.path / "secret", *home.key_files(), *sorted(home.path.glob("ledger.db*"))]
    exposed = [path for path in secrets if _others_have(_ANY_ACCESS, path)]
    settings = [home.path, home.path / "keys", home.path / "roots.txt"]
    changeable = [path for path in settings if _others_have(_WRITE_ACCESS, path)]
    for path in exposed:
        message = f"Other users have access to {path}."
        yield Diagnosis("keys", "problem", message, command=command_line("chmod", "600", path))
    for path in changeable:
        message = f"Other users can change {path}."
        yield Diagnosis("keys", "problem", message, command=command_line("chmod", "go-w", path))
    if not exposed and not changeable:
        yield Diagnosis("keys", "ok", f"The secrets in {home.path} are private.")


def check_keys(home: Home) -> Iterator[Diagnosis]:
    """Each key file can be read, and somebody is trusted to sign grants."""
    for path in home.key_files():
        try:
            read_public_key(path)
        except ConfigError as error:
            yield Diagnosis("keys", "problem", str(error), "Restore that file from a copy, or delete it.")
    if roots := home.roots():
        yield Diagnosis("keys", "ok", f"Trusted to sign grants: {', '.join(root.name for root in roots)}.")
    else:
        message = "Nobody is trusted to sign grants, unless your program passes `roots=`."
        fix = "Make an owner key. On a server, add --root PUBLIC_KEY to trust a person instead."
        yield Diagnosis("keys", "warning", message, fix, "sayso init")


def check_humans_keys(home: Home, guard: Guard | None) -> Iterator[Diagnosis]:
    """An agent that can read a human's key can sign its own grants and approvals."""
    roots = home.roots()
    keys = home.keys()
    has_agents_keys = any(key not in roots for key in keys)
    has_runs = guard is not None and any(True for _ in guard.ledger.entries(kind="run"))
    if not has_agents_keys and not has_runs:
        return
    for key in keys:
        if key not in roots:
            continue
        path = home.key_path(key.name)
        if _opens(path, None):
            message = (
                f"{key.name}'s key has no passphrase, and agents use this home."
                f" An agent that can read files could sign as {key.name}."
            )
            fix = "Move the key to another machine, or give it a passphrase."
            yield Diagnosis("keys", "warning", message, fix, command_line("sayso", "key", "lock", key.name))
        elif (passphrase := os.environ.get("SAYSO_PASSPHRASE")) and _opens(path, passphrase):
            message = f"SAYSO_PASSPHRASE unlocks {key.name}'s key, and an agent started here inherits it."
            yield Diagnosis("keys", "warning", message, command="unset SAYSO_PASSPHRASE")


def _opens(path: Path, passphrase: str | None) -> bool:
    """Whether this is enough to get a private key out of the file. One in ssh-agent is not in it."""
    try:
        return Identity.load(path, passphrase).path is not None
    except ConfigError:
        return False
