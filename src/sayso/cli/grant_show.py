"""`sayso grant show`: print a grant's chain, its limits and what is left of its budgets."""

from collections.abc import Iterator
from typing import Any

import click

from sayso.audit.grant_status import grant_status
from sayso.authority.chain import Chain
from sayso.cli.inputs import read_grant
from sayso.cli.output import json_option, print_json, say
from sayso.guard.guard import Guard


def _budget_line(budget: dict[str, Any]) -> str:
    parts = [budget["text"]]
    if budget["left"] is not None:
        parts.append(f"{budget['left']} left")
    if budget["resets"]:
        parts.append(f"resets {budget['resets']}")
    parts.append(f"shared by {budget['shared_with']}")
    return "; ".join(parts)


def _link_line(link: dict[str, Any]) -> str:
    line = f"{link['id'][:12]}  {link['issuer']} > {link['holder']}"
    spent = [f"{link['spent'][unit]} of {total} {unit}" for unit, total in link["budget"].items()]
    return f"{line}  (spent {', '.join(spent)})" if spent else line


def _lines(status: dict[str, Any]) -> Iterator[tuple[str, object]]:
    limits = status["limits"]
    for link in status["chain"]:
        yield "link", _link_line(link)
    yield "from", limits["not_before"]
    yield "until", limits["expires"]
    yield "posture", limits["posture"]
    yield from (("window", window) for window in limits["windows"])
    for name, arguments in limits["tools"].items():
        rules = "; ".join(f"{path}: {rule}" for path, rule in arguments.items())
        yield "tool", f"{name}  {rules}".rstrip()
    for name in ("hosts", "models"):
        yield name, "any" if limits[name] is None else ", ".join(limits[name]) or "none"
    yield "sampling", "pinned" if limits["pinned"] else None
    yield "rate", ", ".join(limits["rates"]) or None
    yield "delegation", "unlimited" if limits["depth"] is None else f"{max(0, limits['depth'])} more"
    yield from (("expects", f"{name}  {', '.join(given)}") for name, given in limits["traits"].items())
    yield from (("approval", rule) for rule in limits["approval_rules"])
    yield from (("budget", _budget_line(budget)) for budget in status["budgets"])
    if revoked := status["revoked"]:
        because = f": {revoked['reason']}" if revoked["reason"] else ""
        yield "revoked", f"by {revoked['by']} at {revoked['at']}{because}"
    yield (
        "left",
        ", ".join(f"{amount} {unit}" for unit, amount in status["left"].items()) or "no budget is set",
    )


@click.command()
@click.argument("grant")
@click.option("--user", metavar="ID", help="Show what is left for this end user.")
@click.option("--trace", "trace_id", metavar="ID", help="Show what is left for this conversation.")
@json_option
def show(grant: str, user: str | None, trace_id: str | None, as_json: bool) -> None:
    """Show a grant's chain, the limits in force and what is left. Exits 1 unless it can be used now."""
    given = read_grant(grant)
    with Guard() as guard:
        root = given.links[0].issuer
        trusted = [*guard.roots, *guard.ledger.roots()]
        status = grant_status(guard.state, Chain(given, [*trusted, root]), user=user, trace_id=trace_id)
        status["seen_in_use"] = guard.ledger.has_seen_in_use(given.id)
        is_replaced = guard.home.has_replaced_root(root)
    if root not in trusted:
        status |= {"status": "untrusted_root", "reason": f"{root} is not a trusted root of this home"}
    if is_replaced:
        reason = f"the root key {root.name} has been replaced; issue the grant again with the new key"
        status |= {"status": "untrusted_root", "reason": reason}
    if as_json:
        print_json(status)
    else:
        because = f" ({status['reason']})" if status["reason"] else ""
        say(f"Grant {status['id'][:12]}: {status['status']}{because}")
        for label, value in _lines(status):
            if value is not None:
                say(f"  {label:<11} {value}")
        if not status["seen_in_use"]:
            say("This ledger has not seen it in use. Spend and revocations on another ledger are not shown.")
    click.get_current_context().exit(status["status"] != "active")
