"""`sayso redact`: a filter for files and standard input of any size.

Memory stays flat, and every byte outside a redacted value is written as it was read. A file whose text the
rules cannot see, such as an archive, is refused.
"""

import codecs
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from io import BufferedReader
from itertools import chain

import click

from sayso.cli.output import progress
from sayso.errors import ConfigError
from sayso.sanitize import NameDetector, Pseudonyms, Redactor, Treatment, placeholder
from sayso.sanitize.payloads import BY_BOM

# The first bytes of formats that hide their text from the rules, or that a change of length would break.
_PACKED = {
    "gzip": rb"\x1f\x8b",
    "zip, docx or xlsx": rb"PK(?:\x03\x04|\x05\x06|\x07\x08)",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "tar": rb"(?s).{256}\x00ustar",
    "PDF": rb"%PDF-\d",
}


def _blocks(file: BufferedReader, advance: Callable[[int], None]) -> Iterator[bytes]:
    while block := file.read1(1 << 20):
        yield block
        sys.stdout.buffer.flush()  # before waiting for more, as under `tail -f`
        advance(len(block))


def _filter(redactor: Redactor, file: BufferedReader) -> None:
    head = file.read(10)
    for kind, opening in _PACKED.items():
        if re.match(opening, head + file.peek()):
            raise ConfigError(f"cannot redact {kind} files: unpack or extract the text first")
    encoding = BY_BOM.get(head[:2], "utf-8")
    size = os.fstat(file.fileno()).st_size
    # A bar would garble the text if both went to the terminal.
    bar = nullcontext(lambda steps: None) if sys.stdout.isatty() else progress("Redacting", size or None)
    with bar as advance:
        # Bytes that are not UTF-8 pass through as they are.
        chunks = codecs.iterdecode(chain([head], _blocks(file, advance)), encoding, "surrogateescape")
        for text in redactor.document(chunks):
            sys.stdout.buffer.write(text.encode(encoding, "surrogateescape"))


def _parse_patterns(options: tuple[str, ...]) -> dict[str, str]:
    patterns = {}
    for option in options:
        type, _, pattern = option.partition("=")
        if not pattern or type.upper() in patterns:
            raise ConfigError("--pattern takes TYPE=REGEX, once for each type")
        patterns[type.upper()] = pattern
    return patterns


@click.command("redact")
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True))
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Redact only these types.")
@click.option("--pattern", "patterns", multiple=True, metavar="TYPE=REGEX", help="Redact this too.")
@click.option("--allow", multiple=True, metavar="VALUE", help="Leave this value alone.")
@click.option("--pseudonyms", is_flag=True, help="Write the home's pseudonyms, as the ledger does.")
@click.option("--names", is_flag=True, help="Find names and places too, with a model (the `names` extra).")
def command(
    files: tuple[str, ...],
    types: tuple[str, ...],
    patterns: tuple[str, ...],
    allow: tuple[str, ...],
    pseudonyms: bool,
    names: bool,
) -> None:
    """Copy FILES, or standard input, to standard output without personal data and secrets.

    JSON and JSON Lines stay valid, a CSV header labels its columns, and every other byte stays as it was.
    """
    own_patterns = _parse_patterns(patterns)
    treatment: Treatment = placeholder
    if pseudonyms:
        from sayso.home import Home

        treatment = Pseudonyms(Home().secret("pseudonyms"))
    redactor = Redactor(
        types=",".join(types).replace(",", " ").split() or None,
        patterns=own_patterns,
        allow=allow,
        detectors=[NameDetector()] if names else [],
        treatment=treatment,
    )
    for name in files or ["-"]:
        is_stdin = name == "-"
        with open(sys.stdin.fileno() if is_stdin else name, "rb", closefd=not is_stdin) as file:
            try:
                _filter(redactor, file)
            except (ConfigError, UnicodeError) as error:
                raise ConfigError(f"{name}: {error}") from None
