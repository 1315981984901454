"""Changes values inside JSON text, and leaves every other character as it was."""

import json
import re
from collections.abc import Callable, Iterator

from sayso.errors import ConfigError
from sayso.sanitize.findings import SECRETS, Edit, builtin, edited, regex

Editor = Callable[[str, str], list[Edit]]  # (a value, the key that it is under) -> changes to the value

MAX_DEPTH = 100_000
_STRING = r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_TOKEN = regex(
    rf"""(?:[\s,]++|(?:true|false|null|NaN|-?Infinity)(?=[\s,\]}}]))*+(?:
        (?P<key>{_STRING})\s*+: | (?P<string>{_STRING}) | (?P<open>[{{\[]) | (?P<close>[}}\]])
        | (?P<number>-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)(?=\s*+[,\]}}]) | (?P<other>.|\Z))""",
    re.VERBOSE,
)
_BLANK = regex(r"\s*+\Z")
_UNFINISHED = regex(r'"[^\n]*+\s*+\Z|[\w.+-]{0,256}+\s*+\Z')
_ESCAPE = regex(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
# Changing readers is slow, so a scrap of JSON that breaks off before it holds a value is read as text.
_EMPTY = r'[\s,\[\]{}]|"\w{0,2}"(?:\s*:)?|-?\d{1,3}(?=[,\]}])'
_GOES_ON = rf'{_EMPTY}|"[^"\n]*+"|[-+.\deE]++\s*+[,\]}}]|true|false|null|NaN|-?Infinity|.*+\s*+\Z'
_SCRAP = rf'(?:{_EMPTY}){{1,16}}+(?:"[A-Za-z_]++":\s*+)?+(?!{_GOES_ON})'
OPENS_JSON = regex(rf'(?m)^(?:\ufeff|[ \t]*+)(?=\[(?:[\s\[{{"]|[-\d.]+[,\]])|\{{\s*")(?!{_SCRAP})')
NAMING = ("name", "key", "Name", "Key")  # in {"name": "password", "value": ...}, the name is the label
_SAYS_NOTHING = frozenset({"number", "no", "value", "values", "home", "work", "primary"})


def key_within(outer: str, key: str) -> str:
    """The key that describes a value: in `{"passport": {"number": ...}}` it is the outer one."""
    return outer if outer and (key in _SAYS_NOTHING or builtin.type_of_key(outer) in SECRETS) else key


def distinct(key: str, taken: dict[str, int]) -> str:
    """Keys that redact alike are numbered, or all but one of their values would be lost."""
    taken[key] = count = taken.get(key, 0) + 1
    return key if count == 1 else f"{key} ({count})"


def escaped(text: str) -> str:
    return json.encoder.encode_basestring(text)[1:-1]


def string_edits(text: str, key: str, editor: Editor) -> list[Edit]:
    """The changes to one string, which may itself hold JSON."""
    if (
        text.rstrip()[-1:] in ("}", "]")
        and text.lstrip()[0] in "{["
        and builtin.type_of_key(key) not in SECRETS
    ):
        reader = JsonEditor(editor, key)
        edits = list(reader.edits(text))
        if reader.offset >= len(text.rstrip()):
            return edits
    return editor(text, key)


class JsonEditor:
    """Walks JSON, or JSON Lines, token by token. It may be given a document in pieces."""

    def __init__(self, editor: Editor, key: str = "") -> None:
        self._editor = editor
        self._key = self._outer = key
        self._label = ""
        self._taken: dict[str, int] = {}
        self._enclosing: list[tuple[str, dict[str, int]]] = []
        self.offset = 0  # how far the last text was read
        self.has_ended = False  # whether what stands there is not JSON

    def edits(self, text: str, start: int = 0, *, final: bool = True) -> Iterator[Edit]:
        """Unless `final`, a token at the very end is left for the next call, since it may go on."""
        for token in _TOKEN.finditer(text, start):
            kind = token.lastgroup or ""
            start, end = token.span(kind)
            if not self._enclosing and kind != "open":  # between documents, even `true` is plain text
                self.offset, self.has_ended = token.start(), final or not _BLANK.match(text, token.start())
                return
            if kind == "other" or (kind == "string" and _BLANK.match(text, end)):
                self.offset, self.has_ended = start, final or not _UNFINISHED.match(text, start)
                return
            if kind == "open":
                if len(self._enclosing) == MAX_DEPTH:
                    raise ConfigError(f"JSON is nested more than {MAX_DEPTH:,} deep", code="too_large")
                self._enclosing.append((self._outer, self._taken))
                self._outer, self._taken = self._key, {}
            elif kind == "close":
                self._outer, self._taken = self._enclosing.pop()
                self._key, self._label = self._outer, ""
            elif kind == "number":
                if end - start > 2 and (edits := self._editor(token[kind], self._key)):
                    yield start, end, json.dumps(edited(token[kind], edits))
            else:
                yield from self._string(token[kind], start, is_key=kind == "key")

    def _string(self, literal: str, start: int, is_key: bool) -> list[Edit]:
        value = json.loads(literal, strict=False) if "\\" in literal else literal[1:-1]
        edits = self._editor(value, "") if is_key else string_edits(value, self._key, self._editor)
        if not is_key and self._key in NAMING and builtin.type_of_key(value):
            self._label = value
        if is_key:
            self._key = (
                self._label if self._label and value.lower() == "value" else key_within(self._outer, value)
            )
            if edits and (changed := edited(value, edits)):
                edits.append((len(value), len(value), distinct(changed, self._taken)[len(changed) :]))
        return list(_within_literal(edits, literal, start)) if edits else edits


def _within_literal(edits: list[Edit], literal: str, start: int) -> Iterator[Edit]:
    """Move changes to a string's value onto its spelling, in which an escape takes several characters."""
    escapes = _ESCAPE.finditer(literal)
    escape, shift = next(escapes, None), 1
    for edit in edits:
        span = []
        for offset in edit[:2]:
            while escape and escape.start() < offset + shift:
                shift += len(escape[0]) - 1
                escape = next(escapes, None)
            span.append(start + offset + shift)
        yield span[0], span[1], escaped(edit[2])
