"""`sayso report`: write an auditor's report. It never overwrites a file."""

import os
from pathlib import Path

import click

from sayso.cli.log import moment
from sayso.cli.output import json_option, print_json, progress, say
from sayso.cli.sources import export_options, open_source
from sayso.errors import ConfigError, needs_extra


@click.command("report")
@click.argument("file", default="report.html", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--run", metavar="ID", help="Only this run, and those nested in it.")
@click.option("--person", metavar="NAME", help="Only what this human authorised or signed.")
@click.option("--user", metavar="ID", help="Only what was done for this end user.")
@click.option("--since", metavar="WHEN", help="Such as 30d, 2030-01-01 or 2030-01-31T09:00+01:00.")
@click.option("--until", metavar="WHEN", help="Up to this moment. A date means its start, in UTC.")
@click.option("--rows", default=2000, show_default=True, type=click.IntRange(1), help="For each section.")
@export_options
@json_option
def command(
    file: str, rows: int, export: str | None, key: str | None, as_json: bool, **given: str | None
) -> None:
    """Verify the ledger, then write an auditor's report to a new HTML file (report.html, or - for stdout)."""
    with needs_extra("console"):
        from sayso.console.report import Scope, report

    first = None if given["since"] is None else moment(given["since"], "--since")
    last = None if given["until"] is None else moment(given["until"], "--until")
    if first is not None and last is not None and first >= last:
        raise ConfigError("--since must come before --until")
    if file.lower().endswith((".pdf", ".docx", ".xlsx", ".csv")):
        raise ConfigError(
            f"a report is HTML, so {file} would not open: name it .html."
            " A browser can print it as a PDF, and `sayso log --csv` writes a table"
        )
    if file != "-" and os.path.lexists(file):
        raise ConfigError(f"{file} exists, and a report overwrites nothing")
    if export and file != "-" and Path(file).resolve().is_relative_to(Path(export).resolve()):
        raise ConfigError(f"{file} is inside the export, which would then no longer verify")
    source = open_source(export, key)
    source.check_searchable(given["user"], given["person"])
    guard = source.guard
    scope = Scope(run=given["run"], person=given["person"], user=given["user"], since=first, until=last)
    with progress("Verifying", len(guard.ledger)) as advance:
        page, counts = report(guard, scope, rows, advance, source.export)
    if file == "-":
        click.echo(page.encode(), nl=False)
        return
    with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as output:
        output.write(page.encode())
    if as_json:
        print_json({"file": file, **counts})
    else:
        say(f"verified {counts['verified']} entries, and reported on {counts.get('entries', 0)} in {file}")
