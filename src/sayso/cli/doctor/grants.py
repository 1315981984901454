"""Checks of grants: those in the ledger that will soon expire, and those in the files that were named."""

import os
from collections.abc import Iterator

from sayso.audit.grant_status import grant_status
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.link import Link
from sayso.authority.times import spell_time
from sayso.cli.doctor.diagnosis import Diagnosis, command_line, guarded
from sayso.cli.inputs import read_grant
from sayso.guard.guard import Guard
from sayso.ledger.links import stored_grant
from sayso.oversight.grant_file import expires_soon

_SHORT_LIFE = 86_400  # seconds. A grant for a day or less is meant to run out.


def check_grants(guard: Guard, files: tuple[str, ...]) -> Iterator[Diagnosis]:
    """Look at each named file, at coding agents' grants, and at the others that the ledger has seen."""
    seen: set[str] = set()
    found: list[Diagnosis] = []
    for file in files:
        found += guarded("grants", _check_file(guard, os.path.abspath(file), seen))
    found += guarded("grants", _check_hooks_grants(guard, seen))
    found += guarded("grants", _check_recorded_grants(guard, seen))
    yield from found or [Diagnosis("grants", "ok", "No grant in the ledger is near its expiry.")]


def _check_recorded_grants(guard: Guard, seen: set[str]) -> Iterator[Diagnosis]:
    for grant in _expiring_on_record(guard):
        link = grant.links[-1]
        if link.lineage in seen:
            continue
        message = f"The grant {link.id[:12]} to {link.holder.name} expires at {_expiry(link)}."
        fix = f"{link.issuer.name} can renew it. This warning ends when the agent uses the renewal."
        renew = command_line("sayso", "grant", "renew", link.id[:12], "--out", f"{link.id[:12]}.grant")
        yield Diagnosis("grants", "warning", message, fix, renew)


def _check_hooks_grants(guard: Guard, seen: set[str]) -> Iterator[Diagnosis]:
    """Coding agents' grants are files in the home. One that has ended may be for a project that has too."""
    for path in sorted(guard.home.path.glob("hooks/projects/*/*.grant")):
        yield from (each for each in _check_file(guard, str(path), seen) if each.status == "warning")


def _expiry(link: Link) -> str:
    return spell_time(link.limits.expires or 0)


def _first_to_expire(grant: Grant) -> Link:
    return min(grant.links, key=lambda link: link.limits.expires or float("inf"))


def _check_file(guard: Guard, file: str, seen: set[str]) -> Iterator[Diagnosis]:
    """Adds the lineage of the file's grant to `seen`."""
    grant = read_grant(file)
    chain = Chain(grant, [*guard.roots, *guard.ledger.roots()])
    seen.add(chain.lineage)
    if grant_status(guard.state, chain)["status"] == "revoked":
        fix = "A renewal would be revoked too. Issue a new one with `sayso grant issue`."
        yield Diagnosis("grants", "problem", f"The grant in {file} is revoked.", fix)
        return
    link = _first_to_expire(grant)
    expires = link.limits.expires or 0
    now = guard.clock()
    if not expires_soon(link.issued, expires, now):
        yield Diagnosis("grants", "ok", f"The grant in {file} lasts until {_expiry(link)}.")
        return

    renew = command_line("sayso", "grant", "renew", file, "--out", file)
    fix = f"{link.issuer.name} can renew it."
    if link.id != grant.id:
        fix = (
            f"It ends with {link.holder.name}'s grant, which {link.issuer.name} must renew first."
            f" Then run `{renew} --under FILE`, where FILE is the renewed grant that it was delegated from."
        )
        renew = ""
    if expires <= now:
        yield Diagnosis("grants", "problem", f"The grant in {file} expired at {_expiry(link)}.", fix, renew)
    else:
        yield Diagnosis("grants", "warning", f"The grant in {file} expires at {_expiry(link)}.", fix, renew)


def _expiring_on_record(guard: Guard) -> Iterator[Grant]:
    """The long grants that are about to end, and have been neither renewed nor revoked."""
    now = guard.clock()
    for grant in _latest_of_each_line(guard):
        link = grant.links[-1]
        expires = link.limits.expires or 0
        is_long = expires - link.issued > _SHORT_LIFE
        if not (is_long and now < expires and expires_soon(link.issued, expires, now)):
            continue
        if _first_to_expire(grant).id != link.id:  # the link above it is the one to report
            continue
        if grant_status(guard.state, guard.ledger.chain(link.id))["status"] != "revoked":
            yield grant


def _latest_of_each_line(guard: Guard) -> list[Grant]:
    tokens = {fact.key: fact.value for fact in guard.ledger.store.facts("link:")}
    grants = [stored_grant(key.removeprefix("link:"), tokens.get) for key in tokens]
    grants.sort(key=lambda grant: grant.links[-1].limits.expires or 0)
    return list({grant.links[-1].lineage: grant for grant in grants}.values())
