"""Reading a client's JSON settings, and changing their `hooks` and no other character.

People keep these files by hand and in version control, so comments, indentation and line endings stay.
A file is always written as UTF-8 without a byte order mark, which every client can read.
"""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from sayso import wire
from sayso.errors import ConfigError
from sayso.home import replace_file

_STRING = r'"(?:[^"\\]|\\.)*+"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_STRING_OR_PUNCTUATION = re.compile(rf"{_STRING}|[][{{}},]")
_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)


def load_settings(path: Path, *, allows_comments: bool) -> Any:
    """The JSON in a file, or `{}` if it is missing or empty. Raises `ConfigError` if it is not valid."""
    text = _read_text(path)
    return wire.loads(_blank_comments(text) if allows_comments else text, str(path))


def is_plain_utf8(path: Path) -> bool:
    """Whether a file is UTF-8 without a byte order mark. Codex silently skips any other hooks file."""
    return json.detect_encoding(path.read_bytes()) == "utf-8"


def save_hooks(path: Path, hooks: dict[str, Any]) -> None:
    """Set `hooks` in a file that holds a JSON object, or take that member out if `hooks` is empty."""
    text = _read_text(path)
    member = _find_hooks(text)
    if member is None:
        changed = _with_first_member(text, _spell_hooks(hooks, text))
    elif text[member.start : member.end] != _blank_comments(text)[member.start : member.end]:
        raise ConfigError(
            f"{path} was left as it is: move the comments out of `hooks`, or they would be lost"
        )
    elif hooks:
        changed = text[: member.start] + _spell_hooks(hooks, text).lstrip() + text[member.end :]
    else:
        changed = _without_member(text, member)
    replace_file(path, changed)


class _Member(NamedTuple):
    """Where a `"name": value` stands in the text, and where the brace or comma on each side of it does."""

    separator_before: int
    start: int
    end: int
    separator_after: int


def _find_hooks(text: str) -> _Member | None:
    bare = _blank_comments(text)
    for before, after in pairwise(_top_level_separators(bare)):
        between = bare[before + 1 : after]
        if "hooks" in json.loads("{" + between + "}"):
            return _Member(before, after - len(between.lstrip()), before + 1 + len(between.rstrip()), after)
    return None


def _with_first_member(text: str, member: str) -> str:
    bare = _blank_comments(text)
    inside = bare.index("{") + 1
    is_empty = bare[inside:].strip() == "}"
    return text[:inside] + member + ("" if is_empty else ",") + text[inside:]


def _without_member(text: str, member: _Member) -> str:
    """Take out the member and one comma: the one after it or, if it is the last, the one before it."""
    before = text[: member.start]
    after = text[member.end :]
    if text[member.separator_after] == ",":
        after = text[member.end : member.separator_after] + text[member.separator_after + 1 :]
    elif text[member.separator_before] == ",":
        before = text[: member.separator_before] + text[member.separator_before + 1 : member.start]
    return _without_last_line_break(before) + after


def _read_text(path: Path) -> str:
    data = path.read_bytes() if path.exists() else b""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise ConfigError(f"{path}: not valid JSON: it is not UTF-8") from None
    return text if text.strip() else "{\n}\n"


def _blank_comments(text: str) -> str:
    """The text with spaces for its comments, so that every other character keeps its place."""
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)


def _top_level_separators(bare: str) -> list[int]:
    """The positions of the outermost object's braces, and of the commas between its members."""
    positions = []
    depth = 0
    for match in _STRING_OR_PUNCTUATION.finditer(bare):
        depth += match[0] in ("{", "[")
        if depth == 1 and match[0] in ("{", ",", "}"):
            positions.append(match.start())
        depth -= match[0] in ("}", "]")
    return positions


def _spell_hooks(hooks: dict[str, Any], text: str) -> str:
    """The member on lines of its own, with the indentation and line endings of `text`."""
    indent = _INDENT.search(text)
    whole = json.dumps({"hooks": hooks}, indent=indent[0] if indent else 2, ensure_ascii=False)
    member = whole.removeprefix("{").removesuffix("\n}").encode(errors="backslashreplace").decode()
    return member.replace("\n", "\r\n") if "\r\n" in text else member


def _without_last_line_break(text: str) -> str:
    """Drop the line break before a member that is taken out, unless it may end a comment."""
    shorter = text.rstrip(" \t").removesuffix("\n").removesuffix("\r")
    return text if "//" in shorter.rpartition("\n")[2] else shorter
