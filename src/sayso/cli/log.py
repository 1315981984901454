"""`sayso log`"""

import csv
import json
import re
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from sayso.cli import moments
from sayso.cli.inputs import existing_guard, read_grant
from sayso.cli.output import coloured
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.guard.scribe import encode
from sayso.guard.story import COLUMNS, Story, Told, headline
from sayso.ledger.entry import Entry
from sayso.wire import printable

_DECISIONS = "allowed waived denied held ok failed confirmed refuted unverified approved rejected".split()  # noqa: SIM905


def moment(text: str, place: str) -> float:
    """For a search, a bare date will do as well: it is read as midnight in UTC."""
    return moments.moment(re.sub(r"^\d{4}-\d\d-\d\d$", r"\g<0>T00:00Z", text), place)


def _cell(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # A spreadsheet runs a cell that starts like a formula; some split cells at semicolons and tabs, too.
    text = printable("" if value is None else text).replace("\t", "\\t")
    pieces = text.split(";")
    starts_formula = (unicodedata.normalize("NFKC", p.lstrip(' "')[:1])[:1] in tuple("=+-@") for p in pieces)
    return ";".join(
        "'" + piece if risky else piece for piece, risky in zip(pieces, starts_formula, strict=True)
    )


def _printer(form: str) -> Callable[[Told], object]:
    if form == "jsonl":
        return lambda told: click.echo(json.dumps(told))
    if form == "csv":
        sys.stdout.reconfigure(encoding="utf-8-sig", newline="")  # type: ignore[union-attr]
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
        writer.writerow([*COLUMNS, "details"])

        def write_row(told: Told) -> None:
            details = {name: value for name, value in told.items() if name not in COLUMNS}
            writer.writerow(map(_cell, [*(told[column] for column in COLUMNS), details or None]))

        return write_row

    def print_line(told: Told) -> None:
        word, line = told["decision"] or told["kind"], printable(headline(told))
        line = line if len(line) <= 400 else f"{line[:400]}..."
        click.echo(
            f"{told['entry']:>6}  {told['time'][:19]}Z  {coloured(word)}{' ' * (11 - len(word))} {line}"
        )

    return print_line


def _leaf_filter(
    guard: Guard, since: str | None, until: str | None, subject: str | None
) -> Callable[[Entry], bool]:
    first = moment(since, "--since") if since else float("-inf")
    last = moment(until, "--until") if until else float("inf")
    if subject is None:
        return lambda entry: first <= entry.time < last
    from sayso.guard.erasure import mentions

    is_mentioned = mentions(guard, subject)
    return lambda entry: first <= entry.time < last and is_mentioned(encode(entry.body))


@click.command("log")
@click.option("--run", metavar="ID", help="Only this run.")
@click.option("--trace", metavar="ID", help="Only this trace.")
@click.option("--tool", metavar="NAME", help="Only this tool.")
@click.option("--agent", metavar="NAME", help="Only this agent.")
@click.option("--human", metavar="NAME", help="Only what traces to this human.")
@click.option(
    "--grant", metavar="GRANT", help="Only calls made on exactly this grant: a file or a link's id."
)
@click.option(
    "--kind", type=str.lower, metavar="KIND", help="Such as decision, outcome, delegation or revocation."
)
@click.option(
    "--decision",
    type=click.Choice(_DECISIONS, case_sensitive=False),
    metavar="WORD",
    help=", ".join(_DECISIONS),
)
@click.option("--subject", metavar="VALUE", help="Only entries that mention this address, number or name.")
@click.option("--since", metavar="WHEN", help="Such as 2h, 2030-01-31 or 2030-01-31T09:00+01:00.")
@click.option("--until", metavar="WHEN")
@click.option("-n", "--last", type=click.IntRange(0), help="Only the newest N that match.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing entries as they are recorded.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
def command(
    run: str | None,
    grant: str | None,
    kind: str | None,
    decision: str | None,
    subject: str | None,
    since: str | None,
    until: str | None,
    last: int | None,
    follow: bool,
    as_json: bool,
    as_csv: bool,
    **columns: str | None,
) -> None:
    """Read the ledger, oldest first. Times are in UTC, by the writer's own clock."""
    if as_json and as_csv:
        raise ConfigError("choose --json or --csv")
    guard = existing_guard()
    ledger, keeps = guard.ledger, _leaf_filter(guard, since, until, subject)
    link = read_grant(grant).id if grant else None
    # Names were redacted on their way in, so they are looked for in the same form.
    wanted = {column: value and guard.scribe.text(value) for column, value in columns.items()}

    def matching(start: int, stop: int, *, newest_first: bool = False) -> Iterator[Told]:
        entries = ledger.entries(
            start, stop, newest_first=newest_first, run=run, kind=kind, decision=decision, link=link
        )
        return Story(ledger).matching(filter(keeps, entries), **wanted)

    show, seen = _printer("jsonl" if as_json else "csv" if as_csv else "text"), len(ledger)
    for told in (
        matching(0, seen) if last is None else list(islice(matching(0, seen, newest_first=True), last))[::-1]
    ):
        show(told)
    with suppress(KeyboardInterrupt):
        while follow:
            sys.stdout.flush()
            time.sleep(0.2)
            start, seen = seen, len(ledger)
            for told in matching(start, seen):
                show(told)
