"""`sayso grant`: issue, delegate, renew and revoke grants. It overwrites no file but a grant's."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sayso.audit.grant_status import grant_status
from sayso.authority.budgets import SCOPES
from sayso.authority.constraints import NAME_LISTS
from sayso.authority.exposure import personal_data
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.authority.limits import POSTURES
from sayso.cli import grant_key
from sayso.cli.grant_show import show
from sayso.cli.inputs import (
    existing_guard,
    private_key,
    read_grant,
    read_policy,
    server_option,
    signer_option,
)
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.home import Home, replace_file

_LIMIT_OPTIONS = [
    click.option("--to", required=True, metavar="KEY", help="Who gets it: a key's name, file or public key."),
    click.option("--policy", metavar="FILE", help="Take the limits from a policy file."),
    click.option("--ttl", metavar="TIME", help="How long it lasts, such as 30m or 8h."),
    click.option(
        "--tool", "tools", multiple=True, metavar="NAME", help="A tool, or a prefix with *. Repeatable."
    ),
    click.option(
        "--arg",
        "args",
        multiple=True,
        metavar="TOOL:ARG.RULE=VALUE",
        help="Such as refund:amount.max=50. Quote digits that are text: 'ship:zip.equals=\"12345\"'.",
    ),
    click.option(
        "--budget",
        multiple=True,
        metavar="UNIT=AMOUNT",
        help="Such as calls=500, usd=200/day or 'usd=200/day Europe/Berlin'.",
    ),
    click.option("--per-user", multiple=True, metavar="UNIT=AMOUNT", help="A budget for each end user."),
    click.option("--per-trace", multiple=True, metavar="UNIT=AMOUNT", help="A budget for each conversation."),
    click.option("--rate", metavar="N/TIME", help="Such as 10/m."),
    click.option(
        "--host", "hosts", multiple=True, metavar="HOST", help="A host that URLs and requests may name."
    ),
    click.option("--model", "models", multiple=True, metavar="NAME", help="A model that may be called."),
    click.option("--pinned", is_flag=True, default=None, help="Require pinned sampling on model calls."),
    click.option("--not-before", metavar="WHEN", help="Such as 2030-01-31T09:00Z."),
    click.option(
        "--window",
        "windows",
        multiple=True,
        metavar="'DAYS HOURS ZONE'",
        help="Such as 'mon-fri 9-17 Europe/Paris'.",
    ),
    click.option("--depth", type=click.IntRange(0), help="How many more times it may be delegated."),
    click.option("--posture", type=click.Choice(POSTURES, case_sensitive=False)),
    click.option(
        "--approval", multiple=True, metavar="TOOL", help="Hold every call of this tool for approval."
    ),
    click.option("--approver", "approvers", multiple=True, metavar="KEY", help="Who else may approve."),
    click.option(
        "-o", "--out", type=click.Path(path_type=Path), help="Write the grant here instead of printing it."
    ),
    signer_option,
    json_option,
]


def _limit_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_LIMIT_OPTIONS):
        function = option(function)
    return function


def _argument_rule(text: str) -> tuple[str, str, str, Any]:
    place, _, value = text.partition("=")
    tool, _, path = place.rpartition(":")
    path, _, rule = path.rpartition(".")
    if not (tool and path and value):
        raise ConfigError(f"--arg {text}: expected TOOL:ARG.RULE=VALUE, such as refund:amount.max=50")

    def parsed(word: str) -> Any:
        try:
            return tomllib.loads(f"value = {word}")["value"]
        except tomllib.TOMLDecodeError:
            return word

    if rule in ("matches", "under"):
        return tool, path, rule, value
    if rule in ("one_of", "none_of", *NAME_LISTS) and not value.startswith("["):
        return tool, path, rule, [parsed(word.strip()) for word in value.split(",")]
    return tool, path, rule, parsed(value)


def _budgets(items: tuple[str, ...], option: str) -> dict[str, str]:
    budgets = {}
    for item in items:
        unit, _, amount = item.partition("=")
        if unit.strip() in budgets:
            raise ConfigError(f"{option} gives a unit twice")
        budgets[unit.strip()] = amount
    return budgets


def _request(args: tuple[str, ...], **given: Any) -> dict[str, Any]:
    request = {name: value for name, value in given.items() if value not in (None, ())}
    if "tools" in request:
        request["tools"] = {name.strip(): {} for names in request["tools"] for name in names.split(",")}
    for tool, path, rule, value in map(_argument_rule, args):
        if tool not in request.get("tools", ()):
            raise ConfigError(f"--arg names {tool}, which no --tool does")
        if request["tools"][tool].setdefault(path, {}).setdefault(rule, value) != value:
            raise ConfigError(f"--arg gives {tool}:{path}.{rule} twice")
    for scope in request.keys() & SCOPES:
        request[scope] = _budgets(request[scope], "--" + scope.replace("_", "-"))
    if "windows" in request:
        if any(len(window.split()) != 3 for window in request["windows"]):
            raise ConfigError(
                "--window: expected days, hours and a zone, such as 'mon-fri 9-17 Europe/Paris'"
            )
        request["windows"] = [
            dict(zip(("days", "hours", "zone"), w.split(), strict=True)) for w in request["windows"]
        ]
    if "approvers" in request:
        request["approvers"] = list(map(Home().public_key, request["approvers"]))
    if "policy" in request:
        request["policy"] = read_policy(request["policy"])
    request["to"] = Home().public_key(request["to"])
    return request


def _refuse_replaced_root(grant: Grant) -> None:
    root = grant.links[0].issuer
    if Home().has_replaced_root(root):
        raise ConfigError(
            f"this grant starts from {root.name} ({root.fingerprint}), a root key that has been replaced, so"
            " no run could start on it. Nothing was written. Use `sayso grant issue` with the new key"
        )


def _hand_over(grant: Grant, out: Path | None, as_json: bool) -> None:
    _refuse_replaced_root(grant)
    link = grant.links[-1]
    exposed = sorted(personal_data(link.limits, link.issuer.name, link.holder.name))
    if exposed:
        say(
            f"Note: this link holds personal data ({', '.join(exposed)}), which no erasure can remove.",
            err=True,
        )
    if out:
        if out.is_file() and out.stat().st_size and not out.read_bytes().lstrip().startswith(b"eyJ"):
            raise ConfigError(f"{out} exists and is no grant, so it is not overwritten")
        if out.exists() and not out.is_file():  # such as a pipe
            out.write_text(f"{grant}\n")
        else:
            replace_file(out, f"{grant}\n")
    if as_json:
        print_json(
            {"id": grant.id, "grant": str(grant), "holder": str(link.holder), "personal_data": exposed}
        )
    else:
        say(f"Wrote the grant {grant.id[:12]} for {link.holder.name} to {out}" if out else grant)


@click.group("grant")
def command() -> None:
    """Issue, delegate, renew, show and revoke grants.

    A GRANT is a file, -, its text, or a recorded link's id.
    """


@command.command()
@_limit_options
def issue(signer: str | None, out: Path | None, as_json: bool, **limits: Any) -> None:
    """Sign a root grant. It needs a ttl, and tools or models, from the options or the policy."""
    _hand_over(Grant.issue(private_key(signer), **_request(**limits)), out, as_json)


@command.command()
@click.argument("grant")
@_limit_options
def delegate(grant: str, signer: str | None, out: Path | None, as_json: bool, **limits: Any) -> None:
    """Pass on a grant with the same or narrower limits. By default its holder's key in this home signs."""
    parent = read_grant(grant)
    _hand_over(parent.delegate(private_key(signer or parent.holder), **_request(**limits)), out, as_json)


@command.command()
@click.argument("grant")
@click.option(
    "--ttl", metavar="TIME", help="How long it lasts from now. By default, as long as it did before."
)
@click.option("--to", metavar="KEY", help="Move the agent to this key.")
@click.option("--under", metavar="GRANT", help="The issuer's own grant, if that has been renewed.")
@click.option(
    "-o", "--out", type=click.Path(path_type=Path), help="Write the grant here instead of printing it."
)
@click.option("--as", "signer", metavar="KEY", help="Who signs. By default, the issuer's key in this home.")
@json_option
def renew(
    grant: str,
    ttl: str | None,
    to: str | None,
    under: str | None,
    out: Path | None,
    signer: str | None,
    as_json: bool,
) -> None:
    """Sign a successor that keeps the grant's limits, spend and approvals. Only its issuer can."""
    old = read_grant(grant)
    _refuse_replaced_root(old)  # before its key is looked for, which may be gone
    parent = read_grant(under) if under else None
    issuer = private_key(signer or (parent.holder if parent else old.links[-1].issuer))
    holder = Home().public_key(to) if to else None
    _hand_over(old.renew(issuer, ttl=ttl, to=holder, under=parent), out, as_json)


@command.command()
@click.argument("grant", required=False)
@click.option("--agent", metavar="KEY", help="Stop everything that this key holds, seen here yet or not.")
@click.option("--reason", default="", help="Why, for the record.")
@server_option
@signer_option
@json_option
def revoke(
    grant: str | None, agent: str | None, reason: str, server: str | None, signer: str | None, as_json: bool
) -> None:
    """Stop a grant and all that descends from it, at the next call on this ledger."""
    if (grant is None) == (agent is None):
        raise ConfigError("name a grant, or an agent with --agent")
    if server is not None:
        from sayso.cli import remote

        remote.revoke(server, signer, grant, agent or "", reason, as_json)
        return
    guard = existing_guard()
    target = read_grant(grant) if grant else known_key(guard, agent or "")
    entry = guard.revoke(target, by=private_key(signer), reason=reason)
    # Another human's grants to the same agent are not this signer's to stop.
    held = list(guard.ledger.held_by(target)) if isinstance(target, PublicKey) else []
    live = [
        each for each in held if grant_status(guard.state, guard.ledger.chain(each.id))["status"] == "active"
    ]
    place = guard.recorder.store.location
    grants = [target] if isinstance(target, Grant) else held
    is_used_here = any(guard.ledger.has_seen_in_use(each.id) for each in grants)
    if as_json:
        fields = {"revoked": target.id, "entry": entry, "still_active": [each.id for each in live]}
        print_json({**fields, "ledger": place, "seen_in_use": is_used_here})
    else:
        if isinstance(target, Grant):
            what = f"the grant {target.id[:12]} to {target.holder.name}"
        else:
            what = f"all that {target.name} holds under your key"
        if is_used_here:
            say(f"Revoked {what} (entry {entry}).")
        else:
            say(f"Revoked {what} in this ledger only (entry {entry}).")
            say(f"The ledger {place} has never seen it in use, and an agent on another ledger carries on.")
            say("To stop that agent, run this again with SAYSO_HOME or SAYSO_LEDGER set to the one it uses.")
        for each in live:
            say(f"Still active: {each.id[:12]}, which {each.links[0].issuer.name} must revoke.")
    click.get_current_context().exit(bool(live))


def known_key(guard: Guard, reference: str) -> PublicKey:
    """A key of the home, or the one holder of that name in the ledger: agents often make their own keys."""
    try:
        return guard.home.public_key(reference)
    except ConfigError:
        holders = {
            guard.ledger.grant(entry.leaf.link).holder for entry in guard.ledger.entries(kind="delegation")
        }
        named = [key for key in holders if key.name == reference]
        if not named:
            raise
    if named[1:]:
        raise ConfigError(
            f"{len(named)} keys are called {reference}; give one in full: {', '.join(map(str, named[:5]))}"
        )
    return named[0]


command.add_command(show)
command.add_command(grant_key.command, "key")
