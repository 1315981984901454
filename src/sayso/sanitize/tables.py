"""CSV and the like: a header such as `password` or `phone` labels the cells below it."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from sayso.errors import ConfigError
from sayso.sanitize.documents import OPENS_JSON, Editor
from sayso.sanitize.findings import Edit, builtin, edited, regex

MAX_ROW = 1 << 22
_HEAD = 2048  # titles and comments may stand above a header, up to this many characters
_NAME = r"""(?: ?"[^"\r\n]{0,200}+"|[^,;|"\x00-\x1f:={}<>]{0,64}+)"""
# A line of names, above a line with the same separator.
_HEADER = regex(rf"(?:\A\ufeff?+|(?<=[\r\n])(?!\s)){_NAME}([,;\t|]){_NAME}(?:\1{_NAME})*+(?=[\r\n]++.*\1)")
_CUE = regex(r"(?i)phone|mobile|cell|\btel|fax|ssn|social|card|iban")
_IMPORTS = regex(r"(?:from \S+ )?import ")
_PROSE = regex(r"(?i)(?:.* )?(?:my|your|the|an?|is|to|and|with) |(?:\S+ ){4}")


def _header_in(text: str) -> tuple[re.Pattern[str], list[str], int] | None:
    """A pattern for a row, the names of the columns that it captures, and where the rows begin."""
    for header in takewhile(lambda header: header.start() < _HEAD, _HEADER.finditer(text)):
        gap = re.escape(header[1])
        cell = rf'(?: *+"(?:[^"]|"")*+"?)?[^{gap}\r\n]*+'
        names = re.findall(f"({cell}){gap}?", header[0].lstrip("\ufeff"))
        names = [name.partition("(")[0].strip(' "*:') for name in names]
        telling = [n for n in names if (builtin.type_of_key(n) or _CUE.search(n)) and not _PROSE.match(n)]
        if telling and not OPENS_JSON.search(text, 0, header.end()) and not _IMPORTS.match(header[0]):
            cells = (f"({cell}){gap}?" if name in telling else f"{cell}{gap}?" for name in names)
            return re.compile(rf"[\r\n]++{''.join(cells)}[^\r\n]*+"), telling, header.end()
    return None


def _cell_edits(row: re.Match[str], names: list[str], editor: Editor) -> Iterator[Edit]:
    for column, name in enumerate(names, 1):
        cell = row[column].strip()
        if value := cell[1:-1] if cell[:1] == '"' == cell[-1:] else cell:
            shift = row.start(column) + row[column].index(value, len(value) < len(cell))
            yield from ((start + shift, end + shift, new) for start, end, new in editor(value, name))


def with_cells(edits: list[Edit], text: str, editor: Editor) -> list[Edit]:
    """The edits to a text, with those that a header on its first line calls for."""
    if not _HEADER.match(text) or not (header := _header_in(text[: 8 * _HEAD])):
        return edits
    pattern, names, start = header
    cells = [edit for row in pattern.finditer(text, start) for edit in _cell_edits(row, names, editor)]
    starts, ends = [cell[0] for cell in cells], [cell[1] for cell in cells]
    return sorted(cells + [edit for edit in edits if bisect(starts, edit[1] - 1) == bisect(ends, edit[0])])


def labelled_by_header(chunks: Iterable[str], editor: Editor) -> Iterator[str]:
    """The same text, with the cells changed that a header such as `password` or `phone` gives away."""
    chunks, text, sent = iter(chunks), "", 0
    while not (header := _header_in(text)):
        whole = len(text[: text.rfind("\n") + 1].rstrip("\r\n"))  # what follows may be the first row
        yield text[sent:whole]
        if len(text) > 8 * _HEAD or (chunk := next(chunks, None)) is None:
            yield from chain([text[whole:]], chunks)
            return
        text, sent = text + chunk, whole
    pattern, names, start = header
    yield text[sent:start]
    rest, text = text[start:], ""
    for chunk in chain([rest], chunks, [None]):
        text += chunk or ""
        rows = list(pattern.finditer(text))
        end = rows.pop().start() if rows and chunk is not None else len(text)  # the last row may go on
        yield edited(text, [edit for row in rows for edit in _cell_edits(row, names, editor)], 0, end)
        if len(text := text[end:]) > MAX_ROW:
            raise ConfigError(f"a CSV row is longer than {MAX_ROW:,} characters", code="too_large")
