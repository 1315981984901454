"""The command with which a report's reader checks an export.

It must work when it is typed from paper or copied from a PDF. So it is ASCII, has no blank line, no line
is long enough to wrap, and spaces at the start of a line do not matter.
"""

import re
from shlex import quote

_PIECE = re.compile(r".{1,56}(?:\\n)?(?<!\\)")  # a short stretch that does not end within a `\n`
_DASH = "\N{EM DASH}"  # it starts each signature of a checkpoint
_DASH_FOR_PRINTF = r"\0342\0200\0224"


def verify_command(key: str, checkpoint: str) -> str:
    """A shell command that verifies the folder `export` against this key and this checkpoint."""
    lines = ["key=$(printf %s \\", *_in_pieces(key), ")", "printf %b \\"]
    for line in checkpoint.splitlines():
        lines += _in_pieces(line.replace(_DASH, _DASH_FOR_PRINTF) + r"\n")
    lines.append('| sayso ledger verify export --since - --key "$key"')
    return "\n".join(lines)


def _in_pieces(text: str) -> list[str]:
    return [f"  {quote(piece)} \\" for piece in _PIECE.findall(text)]
