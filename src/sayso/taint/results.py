"""What comes back from a tool: which of it is trusted, and what the screen withholds from the rest.

Every text in a result is either trusted by its tool's declaration or counted as untrusted. None is skipped.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sayso.authority.call import SCALARS, Opaque, plain
from sayso.authority.traits import Trusted
from sayso.errors import ConfigError
from sayso.sanitize import PSEUDONYM
from sayso.sanitize.payloads import copied
from sayso.taint.fields import structure_of
from sayso.taint.values import is_field_name

if TYPE_CHECKING:
    from sayso.screen import Screening

Screen = Callable[[str], "Screening"]
GAP_MARKER = r"\[withheld: [a-z ,.]{1,100} sayso-gap-[a-p]{12}\]"


def as_data(result: Any) -> Any:
    """A result as plain data, or else as an opaque object. Raises `ConfigError` if it cannot be printed."""
    if type(result) in SCALARS:
        return result
    with suppress(Exception):
        return plain(result)
    try:  # too deep, too large or broken, but it may still be shown
        str(result)
    except Exception as error:
        raise ConfigError(f"it can be neither read nor printed ({type(error).__name__})") from None
    return Opaque(result)


def has_gap(encoded: bytes) -> bool:
    """Whether a call's arguments hold the marker of withheld text."""
    return b"sayso-gap-" in encoded and re.search(b"sayso-gap-[a-p]{12}", encoded) is not None


def has_pseudonym(encoded: bytes) -> bool:
    """Whether a call's arguments hold a placeholder of redacted text."""
    return b"[" in encoded and PSEUDONYM.search(encoded.decode()) is not None


def is_json(text: str) -> bool:
    """Whether text opens as a JSON object or array does."""
    return text[:200].lstrip().startswith(("{", '["', "[{", "[[", "[\n", "[ "))


def gap_marker() -> str:
    """A new marker to put in place of withheld text."""
    tag = "".join(chr(97 + byte % 16) for byte in os.urandom(12))
    return f"[withheld: a suspected prompt injection stood here, so do not save this copy. sayso-gap-{tag}]"


def sort_by_trust(
    data: Any, trusted: Trusted, unread: Callable[[], object] = lambda: None
) -> tuple[list[Any], list[str]]:
    """The trusted scalars and the untrusted texts in plain data. Trusted fields reach through lists.

    `unread` is called for an untrusted object, such as a cursor, that may hold more than it prints.
    """
    if type(data) is str and not trusted:
        return [], [data] if data else []
    sure: list[Any] = []
    texts: list[str] = []
    within: list[Opaque] = []

    def walk(value: Any, fields: list[list[str]], inside: bool) -> None:
        if type(value) is dict:
            for key, member in value.items():
                deeper = [field[1:] for field in fields if field[0] in ("*", key)]
                if inside or [] in deeper:
                    sure.extend(() if is_field_name(key) else (key,))
                    walk(member, [], True)
                else:
                    texts.extend(() if is_field_name(key) and key.count("_") < 3 else (key,))
                    walk(member, deeper, False)
        elif type(value) is list:
            if fields:
                deeper = [field[1:] if field[0] == "*" and field[1:] else field for field in fields]
                fields = fields + [field for field in deeper if field not in fields]
            for member in value:
                if inside or type(member) not in SCALARS:
                    walk(member, fields, inside)
                elif type(member) is str and member:  # spares a call for each cell of a table
                    texts.append(member)
        elif type(value) is Opaque:
            if not inside:
                texts.append(value.text())
                unread()
            if not within:  # one level only: an object's own objects may lead anywhere
                within.append(value)
                walk(value.held(), fields, inside)
                within.pop()
        elif inside:
            sure.extend(() if value is None or type(value) is bool else (value,))
        elif type(value) is str and value:
            texts.append(value)

    if type(data) is str:
        data = structure_of(data)
    paths = [field.split(".") for field in trusted] if isinstance(trusted, frozenset) else []
    walk(data, paths, trusted is True)
    return sure, list(dict.fromkeys(texts))  # a column repeats its values


def withhold(result: Any, screen: Screen, marker: str, sure: list[Any]) -> Any:
    """A copy of a result, of the same shape and types, with the marker in place of each sure span."""
    spared = {value for value in sure if type(value) is str}

    def gaps(text: str, key: str) -> list[tuple[int, int, str]]:
        return [] if text in spared else [(*span, marker) for span in screen(text).sure_spans]

    return copied(result, gaps, keeps_rows=True)
