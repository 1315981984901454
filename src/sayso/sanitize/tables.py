"""Redacts the cells of CSV and similar tables by their header, such as `password` or `phone`.

Only cells in sensitive columns change. Prose and code also have commas, so a line counts as a header or a
row only if its shape agrees with the lines around it.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from sayso.errors import ConfigError
from sayso.sanitize.deferred import regex
from sayso.sanitize.documents import OPENS_JSON
from sayso.sanitize.findings import Edit, Editor, edited
from sayso.sanitize.lists import sensitive_columns
from sayso.sanitize.rules import builtin

MAX_ROW = 1 << 22
_MAX_PREAMBLE = 2048  # titles and comments may stand above a header, up to this many characters
_HEADER_WINDOW = 8 * _MAX_PREAMBLE  # the header and the start of its first row lie within this
_NAME = r"""(?: ?"[^"\r\n]{0,200}+"|[^,;|"\x00-\x1f:={}<>]{0,64}+)"""
_QUOTED = r'(?:"[^"]{0,2048}+")'  # a first cell, which may have line breaks in it
# A line of names, above a line with the same separator.
_HEADER = regex(
    rf"(?:\A\ufeff?+|(?<=[\r\n])(?!\s)){_NAME}([,;\t|]){_NAME}(?:\1{_NAME})*+(?=[\r\n]++{_QUOTED}?.*\1)"
)
_LINE_START = regex(r"\A|(?<=[\r\n])\S")
# An import, a query or a call, whose commas separate no columns.
_CODE = regex(r"""\s*(?:(?:from \S+ )?import|SELECT|select) |[^()",]*+\([^()]*,[^(),]*+\)[ :;]*$""")
# Lines that the next one carries on from: a row of a Markdown table, and a sentence that was wrapped.
_ROW_ABOVE = regex(r"(?m)^\|[^\n]*+\n\Z")
_SENTENCE_ABOVE = regex(r"(?m)^ *+(?:\S++ ++){7,}+\S*[\w,]\r?\n\Z")
_DATA = regex(r"[\d@]")


class _Table(NamedTuple):
    row: re.Pattern[str]  # see `_row_pattern`
    separator: str
    columns: dict[str, str]  # the name of each sensitive column, by its group in `row`


def _cell_pattern(separator: str) -> str:
    return rf'(?: *+"(?:[^"]|"")*+"?)?[^{re.escape(separator)}\r\n]*+'


def _row_pattern(separator: str, width: int, columns: dict[str, str]) -> re.Pattern[str]:
    """Return a pattern for the next row, which may have too few or too many cells.

    Its groups are `above` (the line breaks before it), one for each sensitive cell, `last` (the last
    separator, if the row has enough cells) and `more` (any surplus).
    """
    cell = _cell_pattern(separator)
    gap = re.escape(separator)
    cells = [f"(?P<c{index}>{cell})" if f"c{index}" in columns else cell for index in range(width)]
    leading = f"{gap}?".join(cells[:-1])
    above = r"(?P<above>[\r\n]++(?: ++[\r\n]++)*+)"
    return re.compile(rf"{above}{leading}(?P<last>{gap})?{cells[-1]}(?P<more>[^\r\n]*+)")


def _table_under(line: str, separator: str) -> _Table | None:
    """Return the table that this line is the header of, if it has a sensitive column."""
    cells = re.findall(f"(?:^|{re.escape(separator)})({_cell_pattern(separator)})", line)
    names = [cell.partition("(")[0].strip(' "*:') for cell in cells]
    columns = {f"c{index}": name for index, name in enumerate(sensitive_columns(names)) if name}
    if not columns or sum(map(bool, names)) < 2 or _CODE.match(line):
        return None
    return _Table(_row_pattern(separator, len(names), columns), separator, columns)


def _carries_on(text: str, start: int, header: re.Match[str]) -> bool:
    """Return whether a line that looks like a header is in the middle of a Markdown table or a paragraph."""
    if header[0].startswith("|"):
        return bool(_ROW_ABOVE.search(text, start, header.start()))
    return ", " in header[0] and bool(_SENTENCE_ABOVE.search(text, start, header.start()))


def _next_table(text: str, start: int) -> tuple[_Table | None, int]:
    """Return the first table with a sensitive column near `start`, and where its rows begin."""
    # Most texts have no table, so the costly pattern is tried only at the start of each line.
    for line in _LINE_START.finditer(text, start, start + _MAX_PREAMBLE):
        header = _HEADER.match(text, line.start(), start + _HEADER_WINDOW)
        table = header and _table_under(header[0].lstrip("\ufeff"), header[1])
        if not (header and table) or _carries_on(text, start, header):
            continue
        if not OPENS_JSON.search(text, start, header.end()):
            return table, header.end()
    return None, start


def _is_unspaced(line: str, separator: str) -> bool:
    """Return whether a program wrote this line. People put a space after a separator."""
    return separator in line and f"{separator} " not in line


def _is_full(row: re.Match[str]) -> bool:
    return bool(row["last"]) and not row["more"]


def _has_ended(table: _Table, row: re.Match[str]) -> bool:
    """Return whether a blank line ended the table. It did, unless this line is plainly one more row."""
    above = row["above"]
    if above.count("\n" if "\n" in above else "\r") < 2:
        return False
    line = row[0].strip()
    if not (_is_full(row) and _is_unspaced(line, table.separator) and _DATA.search(line)):
        return True
    return any(builtin.type_of_key(cell.strip('"')) for cell in line.split(table.separator))  # a new header


def _cell_edits(table: _Table, row: re.Match[str], editor: Editor) -> Iterator[Edit]:
    may_be_prose = not (_is_full(row) or _is_unspaced(row[0], table.separator))
    if may_be_prose and table.separator not in row[0]:
        return
    for group, name in table.columns.items():
        cell = row[group].strip()
        is_quoted = cell.startswith('"') and cell.endswith('"')
        value = cell[1:-1] if is_quoted else cell
        if not value or (may_be_prose and (" " in value or value.isalpha())):
            continue
        shift = row.start(group) + row[group].index(value, 1 if is_quoted else 0)
        for start, end, new in editor(value, name):
            yield start + shift, end + shift, new


def _read(
    text: str, table: _Table | None, editor: Editor, final: bool
) -> tuple[list[Edit], _Table | None, int]:
    """Return the edits to the tables in a text, the table that is still open, and how far it was read."""
    edits: list[Edit] = []
    start = 0
    if not table:
        table, start = _next_table(text, 0)
    while table and (row := table.row.match(text, start)):
        if not final and row.end() == len(text):
            break  # the row may go on in the next chunk
        if _has_ended(table, row):
            table, start = _next_table(text, start)
        else:
            edits += _cell_edits(table, row, editor)
            start = row.end()
    return edits, table, start


def with_cells(edits: list[Edit], text: str, editor: Editor) -> list[Edit]:
    """Add the edits that a header on the text's first line calls for. They replace any that they overlap."""
    if not _HEADER.match(text):
        return edits
    cells, _, _ = _read(text, None, editor, final=True)
    if not cells:
        return edits
    starts = [start for start, _, _ in cells]
    ends = [end for _, end, _ in cells]
    between_cells = [edit for edit in edits if bisect(starts, edit[1] - 1) == bisect(ends, edit[0])]
    return sorted(cells + between_cells)


def labelled_by_header(chunks: Iterable[str], editor: Editor) -> Iterator[str]:
    """Yield the same text, with the cells changed that a header such as `password` or `phone` gives away."""
    chunks = iter(chunks)
    text = ""
    sent = 0  # how much of `text` has been yielded
    table = None
    for chunk in chain(chunks, [None]):
        text += chunk or ""
        edits, table, start = _read(text, table, editor, final=chunk is None)
        if chunk is None or (not table and len(text) - start > _HEADER_WINDOW):  # no table can follow
            yield edited(text, edits, sent)
            yield from chunks
            return
        end = max(sent, start)
        if not table:  # whole lines may go, but what follows them may be a first row
            whole_lines = text[: text.rfind("\n") + 1].rstrip("\r\n")
            end = max(end, len(whole_lines))
        yield edited(text, edits, sent, end)
        text = text[start:]
        sent = end - start
        if len(text) > MAX_ROW:
            raise ConfigError(f"a CSV row is longer than {MAX_ROW:,} characters", code="too_large")
