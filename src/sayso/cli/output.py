"""How every command prints. Users' text always stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from sayso.wire import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_GOOD = {"allowed", "confirmed", "ok", "approved", "verified", "redacted"}
_BAD = {"denied", "refuted", "failed", "rejected", "tampered", "blocked", "unproven", "problem"}
_DOUBTFUL = {"held", "unverified", "waived", "warning"}


def print_json(value: object, *, indent: int | None = 2) -> None:
    """Print a value as JSON. What JSON has no type for, such as a path, is printed as text."""
    click.echo(json.dumps(value, indent=indent, default=str))


def say(line: object = "", *, err: bool = False) -> None:
    """Print one line, with control characters and hidden marks spelled out."""
    click.echo(printable(line), err=err)


def coloured(text: object) -> str:
    """Printable text, in the colour of the status that it names, if it names one."""
    word = printable(text)
    for colour, statuses in (("green", _GOOD), ("red", _BAD), ("yellow", _DOUBTFUL)):
        if word in statuses:
            return click.style(word, fg=colour)
    return word


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in columns, with each status in its colour."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text.from_ansi(coloured(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by some steps. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)
