"""Telling a result's plain fields, such as an id or an address, from its prose.

Whoever wants to steer an agent has to name the target in words. So what prose mentions is never trusted as a
field. A short phrase is both: a field as a whole, and prose that mentions each of its parts.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from sayso import wire
from sayso.authority.call import leaves, plain
from sayso.errors import ConfigError
from sayso.taint.spellings import long_numbers_in
from sayso.taint.values import UNSPACED, is_field_name, is_traceable, spelled

MAX_PRINTED = 200_000  # characters of a printed Python structure; a longer one counts as prose
MOST_WRAPPINGS = 3  # how many times JSON may be nested as text inside other JSON
_LONGEST_WORD = 300
_LONGEST_PHRASE = 60
_MOST_WORDS = 5
_MOST_UNSPACED = 12  # characters, in scripts that are written without spaces
_SMALL_NUMBER_DIGITS = 3
_LABEL_REACH = 3  # words
_ID_LABELS = ("id", "number", "nr")
_NO_LABELS = frozenset({"a", "by", "for", "from", "in", "of", "on", "the", "to", "with"})
_MARKED_NUMBER = r"""[#№$€£¥₹"'`‘“=]\s?(\d{1,3})(?:\.0+)?(?!\w|[-:/.,]\d)"""  # #13, "13", id=13, $13
_PRINTED_STRING = r"""(?<!\\)(?:'(?:[^'\\\n]|\\[\\'nrtxuU])*+'|"(?:[^"\\\n]|\\[\\"nrtxuU])*+")"""
# The parser would drop a comment that the agent still reads, and would print warnings about the rest.
_NEVER_PRINTED = r"""[#'"\\]|[ac-zA-Z]\$|(?<![\w.])\.*+\d[\d._]*+(?!e[-+]\d+\b)[A-Za-z]"""
_ESCAPED_BREAK = r"\\(?<!\\\\)\\*+[nrt]"  # it opens with a literal, which is searched for much faster
# A date, a time or a decimal is one unit, so that "2024-05-13" does not mention the id 13.
_UNIT = rf"\d++(?:[-:/.]\d++)++|[{UNSPACED}]|[^\W_{UNSPACED}]++"


def structure_of(text: str) -> Any:
    """The data that a text spells as JSON or as a printed Python structure. Other text stays as it is."""
    stripped = text.strip()
    if not stripped.endswith(("}", "]", ")")):
        return text
    if stripped[0] in "{[":
        with suppress(ValueError, ConfigError):
            return plain(wire.loads(stripped, "a result"))
    if len(stripped) <= MAX_PRINTED and re.match(r"[{\[(]|[A-Z]\w*\(\w+=", stripped):
        # The parser raises the last two for text that is nested too deeply.
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return plain(_printed_structure(stripped))
    return text


def _printed_structure(text: str) -> Any:
    """Read what `repr` prints, with records such as `Order(id=7)`. Nothing is evaluated."""
    import ast

    def read(node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return -value
            case ast.List(members) | ast.Tuple(members) | ast.Set(members):
                return [read(member) for member in members]
            case ast.Dict(keys, members):
                record = {str(read(key)): read(member) for key, member in zip(keys, members, strict=True)}
                if len(record) == len(keys):  # a repeated key would hide the text of its first value
                    return record
            case ast.Call(ast.Attribute(ast.Name("datetime")), _, _):
                return ast.unparse(node).replace(", ", ",")  # one word, as its numbers mean nothing alone
            case ast.Call(ast.Name(name), members, keywords) if is_field_name(name):
                return [*map(read, members), *({str(each.arg): read(each.value)} for each in keywords)]
        raise ValueError("not plain data")

    outside_strings = re.sub(_PRINTED_STRING, "$", text)
    if "'''" in text or '"""' in text or re.search(_NEVER_PRINTED, outside_strings):
        raise ValueError("not what `repr` prints")
    return read(ast.parse(text, mode="eval").body)


def is_plain_field(value: Any) -> bool:
    """Whether a scalar is a number, one word or a short name."""
    if type(value) is not str:
        return is_traceable(value)
    if not 0 < len(value) <= _LONGEST_WORD or not value.isprintable() or "\\n" in value:
        return False
    if not value.isascii() and len(re.findall(f"[{UNSPACED}]", value)) > _MOST_UNSPACED:
        return False
    return " " not in value or (len(value) <= _LONGEST_PHRASE and value.count(" ") < _MOST_WORDS)


def scalars_of(data: Any) -> list[Any]:
    """The distinct scalars and keys of a result, which may have come as text."""
    scalars = leaves(data)
    # A structure may be text within a structure, as when MCP wraps a tool's own JSON in a text field.
    for _ in range(MOST_WRAPPINGS):
        scalars = leaves([structure_of(each) if type(each) is str else each for each in scalars])
    return list({(type(each), each): each for each in scalars if is_traceable(each)}.values())


def plain_fields(data: Any) -> list[Any]:
    """The values that a result holds as fields of their own."""
    return [scalar for scalar in scalars_of(data) if is_plain_field(scalar)]


def without_escaped_breaks(text: str) -> str:
    """Put a space for each line break or tab that is spelled with backslashes, as in JSON."""
    return re.sub(_ESCAPED_BREAK, " ", text)


def _units(text: str) -> list[str]:
    text = without_escaped_breaks(text).casefold()
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|(?<=\d)\.0++\b(?!\.\d)", "", text)  # 1,200.00 is 1200
    return [re.sub(r"(?<=\.\d)0\Z", "", unit) if "." in unit else unit for unit in re.findall(_UNIT, text)]


def _pairs(units: list[str]) -> list[str]:
    return [f"{first} {second}" for first, second in pairwise(units)]


def _is_small_number(unit: str) -> bool:
    return len(unit) <= _SMALL_NUMBER_DIGITS and unit.isdigit()


def _label_key(label: str, small_number: str) -> str:
    return f"{label.removesuffix('s')}#{small_number}"


def _part_key(words: str) -> str:
    """Apart from prose's pairs of words, or a name of three words would mention itself by its own pairs."""
    return f"part:{words}"


def _words_and_labels(text: str, units: list[str]) -> Iterator[str]:
    """Any text has small numbers by chance. One counts only if it is marked, or with the words before it."""
    labels: deque[str] = deque(maxlen=_LABEL_REACH)
    for unit in units:
        if _is_small_number(unit):
            yield from (_label_key(label, unit) for label in labels)
        else:
            labels.append(unit)
            yield unit
    yield from re.findall(_MARKED_NUMBER, text)


def _ungrouped(text: str) -> list[str]:
    """The account and phone numbers in a text, each spelled as one word so that its groups do not matter."""
    return [number.removeprefix("+").casefold() for number in long_numbers_in(text)]


def mentions_in(texts: Iterable[str]) -> Iterator[str]:
    """The keys of all that these texts mention. A field does not mention itself."""
    for text in texts:
        if not is_plain_field(text):
            units = _units(text)
            yield from _words_and_labels(text, units)
            yield from _pairs(units)
            yield from _ungrouped(text)
        elif " " in text and len(units := _units(text)) > 1:
            yield from _words_and_labels(text, units)
            for length in range(2, len(units)):
                for start in range(len(units) - length + 1):
                    yield _part_key(" ".join(units[start : start + length]))


def ways_to_mention(value: Any, names: Iterable[str]) -> list[list[str]]:
    """Lists of keys. Prose mentions the value if it has every key of one list.

    `names` are those of the tool and the argument, whose words label a small number, as in "file 13".
    """
    units = _units(spelled(value))
    whole = " ".join(units)
    ways = [[whole]]
    if len(units) > 1:
        ways.append([_part_key(whole)])
    if len(units) > 2:
        ways.append(_pairs(units))
    if not _is_small_number(whole):
        return ways + [[number] for number in _ungrouped(spelled(value))]
    labels = [*_ID_LABELS, *_units(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(names)))]
    return ways + [[_label_key(label, whole)] for label in labels if label not in _NO_LABELS]
