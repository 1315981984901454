"""`sayso log`: search the ledger, and print it as lines, JSON or CSV. Recorded text stays inert."""

import csv
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Any
from unicodedata import normalize

import click

from sayso.audit.erasure import mentions, tag_of_user
from sayso.audit.views import COLUMNS, Story, Told, headline
from sayso.cli import moments
from sayso.cli.inputs import read_grant
from sayso.cli.output import coloured, say
from sayso.cli.sources import export_options, open_source
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.recording.encoding import encode
from sayso.sanitize import PSEUDONYM
from sayso.wire import printable

_DECISIONS = "allowed waived denied held ok failed confirmed refuted unverified approved rejected".split()  # noqa: SIM905
_json = json.JSONEncoder(ensure_ascii=False).encode
_is_plain = re.compile(r"([0-9A-Za-z{\[][ -:<-~]*)?").fullmatch  # most cells: harmless ASCII, with no `;`


def moment(text: str, place: str) -> float:
    """For a search, a bare date will do as well: it is read as midnight in UTC."""
    return moments.moment(re.sub(r"^\d{4}-\d\d-\d\d$", r"\g<0>T00:00Z", text), place)


def _inert(piece: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{piece}" if normalize("NFKC", piece.lstrip(' "')[:1]).startswith(tuple("=+-@")) else piece


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else _json(value)
    if _is_plain(text):
        return text
    # Some spreadsheets split cells at semicolons and tabs, too.
    return ";".join(map(_inert, printable(text).replace("\t", "\\t").split(";")))


def _csv_printer() -> Callable[[Told], object]:
    sys.stdout.reconfigure(encoding="utf-8-sig", newline="")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    writer.writerow([*COLUMNS, "details"])
    # What is left in an entry after its columns are taken out is its details.
    return lambda told: writer.writerow(map(_cell, [*map(told.pop, COLUMNS), told or None]))


def _print_json(told: Told) -> None:
    sys.stdout.write(f"{json.dumps(told)}\n")


def _print_line(told: Told) -> None:
    word = told["decision"] or told["kind"]
    line = printable(headline(told))
    line = line if len(line) <= 400 else f"{line[:400]}..."
    click.echo(f"{told['entry']:>6}  {told['time'][:19]}Z  {coloured(word)}{' ' * (11 - len(word))} {line}")


def _search(guard: Guard, **filters: str | None) -> Callable[[int, int, bool], Iterator[Told]]:
    """A function that finds the matching entries between two places, oldest or newest first."""
    since, until, subject, grant = map(filters.pop, ("since", "until", "subject", "grant"))
    first = moment(since, "--since") if since else -inf
    last = moment(until, "--until") if until else inf
    names = None if subject is None else mentions(guard.recorder, subject)
    in_leaf: dict[str, Any] = {field: filters.pop(field) for field in ("run", "kind", "decision")}
    in_leaf["link"] = read_grant(grant, guard).id if grant else None
    user = filters.pop("user")
    in_leaf["user"] = None if user is None else tag_of_user(guard.recorder, user)
    # Names were redacted on their way in, so they are looked for in the same form.
    in_body = {column: value and guard.recorder.redaction.text(value) for column, value in filters.items()}

    def search(start: int, stop: int, newest_first: bool) -> Iterator[Told]:
        entries = guard.ledger.entries(start, stop, newest_first=newest_first, **in_leaf)
        kept = (e for e in entries if first <= e.time < last and (not names or names(encode(e.body))))
        return Story(guard.ledger).matching(kept, **in_body)

    return search


@click.command("log")
@click.option("--run", metavar="ID", help="Only this run.")
@click.option("--trace", metavar="ID", help="Only this trace.")
@click.option("--user", metavar="ID", help="Only this end user, by id or by pseudonym.")
@click.option("--tool", metavar="NAME", help="Only this tool.")
@click.option("--agent", metavar="NAME", help="Only this agent.")
@click.option("--human", metavar="NAME", help="Only what traces to this human.")
@click.option("--grant", metavar="GRANT", help="Only calls on exactly this grant: a file or a link's id.")
@click.option("--kind", type=str.lower, metavar="KIND", help="Such as decision, outcome or revocation.")
@click.option("--decision", type=click.Choice(_DECISIONS, case_sensitive=False))
@click.option("--subject", metavar="VALUE", help="Only entries that mention this address, number or name.")
@click.option("--since", metavar="WHEN", help="Such as 2h, 2030-01-31 or 2030-01-31T09:00+01:00.")
@click.option("--until", metavar="WHEN")
@click.option("-n", "--last", type=click.IntRange(0), help="Only the newest N that match.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing entries as they are recorded.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
@export_options
def command(
    last: int | None,
    follow: bool,
    as_json: bool,
    as_csv: bool,
    export: str | None,
    key: str | None,
    **filters: str | None,
) -> None:
    """Read the ledger, oldest first. Times are in UTC, by the writer's own clock."""
    if as_json and as_csv:
        raise ConfigError("choose --json or --csv")
    if follow and export:
        raise ConfigError("an export gets no new entries, so leave out --follow")
    source = open_source(export, key)
    source.check_searchable(*map(filters.get, ("user", "subject", "trace", "tool", "agent", "human")))
    if export and filters["subject"] and not PSEUDONYM.fullmatch(filters["subject"]):
        say("note: in an export, this finds no entry in which the value became a pseudonym", err=True)
    guard = source.guard
    search = _search(guard, **filters)
    seen = len(guard.ledger)
    show: Callable[[Told], object] = _print_json if as_json else _print_line
    if as_csv:
        show = _csv_printer()
    shown = 0
    for told in search(0, seen, False) if last is None else reversed([*islice(search(0, seen, True), last)]):
        show(told)
        shown += 1
    if not (shown or follow or as_json or as_csv or last == 0):
        say(f"None of the ledger's {seen} entries matches.", err=True)
    with suppress(KeyboardInterrupt):
        while follow:
            sys.stdout.flush()
            time.sleep(0.2)
            start = seen
            seen = len(guard.ledger)
            for told in search(start, seen, False):
                show(told)
