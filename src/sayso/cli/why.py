"""`sayso why`: explain one entry. Whatever an agent wrote is printed as plain text."""

import json
from collections.abc import Iterator

import click

from sayso.audit.views import (
    COLUMNS,
    Told,
    approvals_behind,
    call_text,
    explain,
    headline,
    with_exact_numbers,
)
from sayso.cli.output import coloured, json_option, print_json
from sayso.cli.sources import export_options, open_source
from sayso.wire import printable


@click.command("why")
@click.argument("entry", type=click.IntRange(0))
@export_options
@json_option
def command(entry: int, export: str | None, key: str | None, as_json: bool) -> None:
    """Explain one ledger entry: who acted, on whose say-so, which rule decided, and what came of it."""
    ledger = open_source(export, key).guard.ledger
    told = explain(ledger, entry)
    told["approvals"] = approvals_behind(ledger, told)
    if as_json:
        print_json(told)
        return
    click.echo(f"Entry {entry}: {printable(told['kind'])} {coloured(told['decision'] or '')}".rstrip())
    for label, value in _lines(with_exact_numbers(ledger, told)):
        if value:
            click.echo(f"  {printable(label):<11} {printable(value)}")


def _lines(told: Told) -> Iterator[tuple[str, object]]:
    is_granted = told["decision"] == "allowed" and told["links"]
    yield "when", told["time"]
    yield "call", call_text(told)
    yield "task", told["task"]
    yield "agent said", told["stated"]
    yield "because", told["reason"] or (is_granted and "every limit of the chain held")
    yield "code", told["code"]
    yield "cost", ", ".join(f"{amount} {unit}" for unit, amount in (told["cost"] or {}).items())
    yield "body", told["erased"] and "erased"
    yield "answers", told["of"] is not None and f"entry {told['of']}"
    for link in told["links"]:
        mark = "  <- this link decided" if link["decided"] else ""
        yield "link", f"{link['id'][:12]}  {link['issuer']} > {link['holder']}{mark}"
    yield "authority", None if told["links"] else told["authority"]
    yield "run", told["run"]
    yield "trace", told["trace"]
    yield "user", told["user"]
    yield "approved by", ", ".join(told.get("approved_by", ()))
    for approval in told["approvals"]:
        yield "approval", f"entry {approval['entry']}, at {approval['time'][:19]}Z: {headline(approval)}"
    for name in sorted(told.keys() - {*COLUMNS, "links", "answers", "approved_by", "approvals"}):
        yield name, told[name] if isinstance(told[name], str) else json.dumps(told[name])
    for answer in told["answers"]:
        yield answer["kind"], f"entry {answer['entry']}: {answer['decision'] or ''} {headline(answer)}"
    if told["outcome"] and not any(answer["kind"] == "outcome" for answer in told["answers"]):
        yield "outcome", "unverified: none was recorded, so it is still running or its process died"
