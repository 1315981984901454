"""Checks that the optional packages which a set-up relies on are installed. None of them is imported."""

import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata

from sayso.authority.policy import Policy
from sayso.cli.doctor.diagnosis import Diagnosis, command_line

_EXTRA_FOR_VARIABLE = {"SAYSO_LEDGER": "postgres", "SAYSO_TSA": "timestamps"}
_EXTRA_FOR_SECTION = {"mcp": "mcp", "gateway": "server", "access": "server", "artifacts": "server"}
_REQUIREMENT = re.compile(r"""(?P<whole>(?P<name>[\w.-]+)[^;]*);.*extra == ["'](?P<extra>[\w-]+)["']""")


def _needed(policy: Policy | None) -> dict[str, str]:
    """Each extra that this set-up uses, with what uses it."""
    needed = {extra: name for name, extra in _EXTRA_FOR_VARIABLE.items() if os.environ.get(name)}
    if policy is None:
        return needed
    for name, extra in _EXTRA_FOR_SECTION.items():
        if policy.sections[name]:
            needed[extra] = f"The policy's [{name}] table"
    if any(traits.shell for traits in policy.traits.values()):
        needed["shell"] = "The policy's shell tool"
    if policy.ceiling.models and "usd" in policy.ceiling.units:
        needed["llm"] = "The policy's budget for models"
    return needed


def _missing(extra: str) -> list[str]:
    """The requirements of an extra that are not installed, as the package's own metadata spells them."""
    missing = []
    for match in map(_REQUIREMENT.match, metadata.requires("sayso") or ()):
        if match and match["extra"] == extra and not _is_installed(match["name"]):
            missing.append(match["whole"].strip())
    return missing


def _is_installed(package: str) -> bool:
    return any(True for _ in metadata.distributions(name=package))


def _install_command(requirements: list[str]) -> str:
    if _is_installed("pip"):
        return command_line(sys.executable, "-m", "pip", "install", *requirements)
    return command_line("uv", "pip", "install", "--python", sys.executable, *requirements)


def check_extra(extra: str, user: str) -> Iterator[Diagnosis]:
    """Yield a problem if an extra is missing. `user` says what needs it."""
    if missing := _missing(extra):
        message = f"{user} needs the extra `{extra}`, which is not installed."
        yield Diagnosis("extras", "problem", message, command=_install_command(missing))


def check_extras(policy: Policy | None) -> Iterator[Diagnosis]:
    """Each extra that the environment or the policy calls for is installed."""
    problems = [found for extra, user in _needed(policy).items() for found in check_extra(extra, user)]
    yield from problems
    if not problems:
        yield Diagnosis("extras", "ok", "No extra that the environment or the policy needs is missing.")
