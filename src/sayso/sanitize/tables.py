"""CSV and the like: a header such as `password` or `phone` labels the cells below it."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import NamedTuple

from sayso.errors import ConfigError
from sayso.sanitize.documents import OPENS_JSON, Editor
from sayso.sanitize.findings import Edit, builtin, edited, regex
from sayso.sanitize.lists import tells

MAX_ROW = 1 << 22
_HEAD = 2048  # titles and comments may stand above a header, up to this many characters
_NAME = r"""(?: ?"[^"\r\n]{0,200}+"|[^,;|"\x00-\x1f:={}<>]{0,64}+)"""
_QUOTED = r'(?:"[^"]{0,2048}+")'  # a first cell, which may have line breaks in it
# A line of names, above a line with the same separator.
_HEADER = regex(
    rf"(?:\A\ufeff?+|(?<=[\r\n])(?!\s)){_NAME}([,;\t|]){_NAME}(?:\1{_NAME})*+(?=[\r\n]++{_QUOTED}?.*\1)"
)
_CODE = regex(r"""\s*(?:(?:from \S+ )?import|SELECT|select) |[^()",]*+\([^()]*,[^(),]*+\)[ :;]*$""")
_DATA = regex(r"[\d@]")


class _Table(NamedTuple):
    row: re.Pattern[str]  # captures `above`, `last` (the last separator), `more`, and each telling cell
    gap: str
    names: dict[str, str]  # of the telling columns, by their groups


def _table_in(text: str, start: int) -> tuple[_Table | None, int]:
    """The first table with a telling header near `start`, and where its rows begin."""
    headers = _HEADER.finditer(text, start, start + 8 * _HEAD)
    for header in takewhile(lambda header: header.start() < start + _HEAD, headers):
        gap, line = re.escape(header[1]), header[0].lstrip("\ufeff")
        cell = rf'(?: *+"(?:[^"]|"")*+"?)?[^{gap}\r\n]*+'
        names = [name.partition("(")[0].strip(' "*:') for name in re.findall(f"(?:^|{gap})({cell})", line)]
        telling = {f"c{column}": name for column, name in enumerate(names) if tells(name)}
        is_table = telling and sum(map(bool, names)) > 1 and not _CODE.match(line)
        if is_table and not OPENS_JSON.search(text, start, header.end()):
            *cells, last = (f"(?P<c{n}>{cell})" if f"c{n}" in telling else cell for n in range(len(names)))
            row = rf"{f'{gap}?'.join(cells)}(?P<last>{gap})?{last}(?P<more>[^\r\n]*+)"
            above = r"(?P<above>[\r\n]++(?: ++[\r\n]++)*+)"
            return _Table(re.compile(above + row), header[1], telling), header.end()
    return None, start


def _is_packed(line: str, gap: str) -> bool:
    """Whether a program wrote this line: people put a space after a separator."""
    return gap in line and f"{gap} " not in line


def _ends(table: _Table, row: re.Match[str]) -> bool:
    """A blank line ends a table, unless what follows is plainly one more of its rows."""
    above, line = row["above"], row[0].strip()
    if above.count("\n" if "\n" in above else "\r") < 2:
        return False
    is_data = row["last"] and not row["more"] and _is_packed(line, table.gap) and _DATA.search(line)
    return not is_data or any(builtin.type_of_key(cell.strip('"')) for cell in line.split(table.gap))


def _cell_edits(table: _Table, row: re.Match[str], editor: Editor) -> Iterator[Edit]:
    is_sure = (row["last"] and not row["more"]) or _is_packed(row[0], table.gap)
    for group, name in table.names.items() if is_sure or table.gap in row[0] else ():
        cell = row[group].strip()
        value = cell[1:-1] if cell[:1] == '"' == cell[-1:] else cell
        if value and (is_sure or not (" " in value or value.isalpha())):  # an uneven line may be prose
            shift = row.start(group) + row[group].index(value, len(value) < len(cell))
            yield from ((start + shift, end + shift, new) for start, end, new in editor(value, name))


def _read(
    text: str, table: _Table | None, editor: Editor, final: bool
) -> tuple[list[Edit], _Table | None, int]:
    """The edits to the tables in a text, the table that is still open, and how far the text was read."""
    edits: list[Edit] = []
    table, start = (table, 0) if table else _table_in(text, 0)
    while table and (row := table.row.match(text, start)) and (final or row.end() < len(text)):
        if _ends(table, row):
            table, start = _table_in(text, start)
        else:
            edits += _cell_edits(table, row, editor)
            start = row.end()
    return edits, table, start


def with_cells(edits: list[Edit], text: str, editor: Editor) -> list[Edit]:
    """The edits to a text, with those that a header on its first line calls for."""
    if not _HEADER.match(text) or not (cells := _read(text, None, editor, final=True)[0]):
        return edits
    starts, ends = [cell[0] for cell in cells], [cell[1] for cell in cells]
    return sorted(cells + [edit for edit in edits if bisect(starts, edit[1] - 1) == bisect(ends, edit[0])])


def labelled_by_header(chunks: Iterable[str], editor: Editor) -> Iterator[str]:
    """The same text, with the cells changed that a header such as `password` or `phone` gives away."""
    chunks, text, sent, table = iter(chunks), "", 0, None
    for chunk in chain(chunks, [None]):
        text += chunk or ""
        edits, table, start = _read(text, table, editor, final=chunk is None)
        if chunk is None or (not table and len(text) - start > 8 * _HEAD):
            yield from chain([edited(text, edits, sent)], chunks)
            return
        # With no table open, what follows the last whole line may be a first row.
        end = max(sent, start, 0 if table else len(text[: text.rfind("\n") + 1].rstrip("\r\n")))
        yield edited(text, edits, sent, end)
        text, sent = text[start:], end - start
        if len(text) > MAX_ROW:
            raise ConfigError(f"a CSV row is longer than {MAX_ROW:,} characters", code="too_large")
