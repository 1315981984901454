"""`sayso check`: screen a text, files or standard input."""

import json
import os
import re
from contextlib import nullcontext

import click

from sayso.cli.output import coloured, json_option, print_json, progress, say
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.screen import Channel, Screening

_LARGEST = 16 << 20
_FILE_NAME = r"(?a)-|[\w./~\\-]{0,200}[\w-]{2}\.[a-z]{1,5}|[.~]{0,2}/\S{1,200}"
_SHOWN = 10  # spans of one text


def read_text(name: str) -> str:
    """Read a file, or `-` for standard input, in whichever Unicode encoding it was saved."""
    with click.open_file(name, "rb") as file:
        data: bytes = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise ConfigError(f"{name}: over {_LARGEST >> 20} MiB: split it")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise ConfigError(f"{name}: not Unicode text: {error}") from None


def _print_result(name: str | None, text: str, result: Screening) -> None:
    label = f" {name}" if name else ""
    if result.allow:
        click.echo(coloured("allowed"), nl=False)
        say(label)
        return
    click.echo(coloured("blocked" if result.sure else "flagged"), nl=False)
    say(f"{label}: {result.attack_class} ({result.score:.2f}): {result.reason}")
    for start, end in result.spans[:_SHOWN]:
        line = len(text[: start + 1].splitlines())
        is_sure = any(start <= first < end for first, _ in result.sure_spans)
        say(f"  line {line} ({'sure' if is_sure else 'weak'}): {text[start:end][:200]}")


@click.command("check")
@click.argument("inputs", nargs=-1, metavar="[TEXT | FILE... | -]")
@click.option("--file", "-f", "files", multiple=True, metavar="FILE", help="A file, never taken for text.")
@click.option("--text", "is_text", is_flag=True, help="The argument is text, even if a file has that name.")
@click.option("--channel", type=click.Choice(["user", "tool"]), help="Default: user for TEXT, else tool.")
@click.option("--learn/--no-learn", default=True, help="Add and renew antibodies.")
@json_option
def command(
    inputs: tuple[str, ...],
    files: tuple[str, ...],
    is_text: bool,
    channel: Channel | None,
    learn: bool,
    as_json: bool,
) -> None:
    """Screen one quoted TEXT, or files, for prompt injection.

    A text is "blocked" if the screen is sure, and "flagged" if it shows only weaker signs. Both exit 1.
    """
    if not inputs and not files:
        raise click.UsageError("give a text in quotes, files, or - for standard input")
    # A mistyped file name must not pass as a harmless text.
    is_name = len(inputs) != 1 or os.path.lexists(inputs[0]) or re.fullmatch(_FILE_NAME, inputs[0])
    names = [*inputs, *files] if is_name and not is_text else [None] * bool(inputs) + [*files]
    blocked = False
    with Guard() as guard, progress("Screening", len(names)) if len(names) > 1 else nullcontext() as advance:
        for name in names:
            text = " ".join(inputs) if name is None else read_text(name)
            result = guard.immunity.check(text, channel or ("user" if name is None else "tool"), learn)
            blocked |= not result.allow
            if as_json:
                print_json(result.to_dict() | ({"file": name} if name else {}), indent=None)
            else:
                _print_result(name, text, result)
            if advance:
                advance(1)
    raise SystemExit(int(blocked))
