"""Numbers that a person writes one way and a tool takes in another, such as "DE89 3704 0044" or "98k".

A key here is stored as a digest, as those of `values` are, so keys must not change.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sayso.authority.amounts import number

_FEWEST_DIGITS = 9  # a shorter run of groups could as well be several numbers, or a date
_LONGEST = 60
_GROUP = r"[A-Z]{0,4}[0-9][A-Z0-9]*+"
_BANK_CODE = r"[A-Z]{4}(?= [0-9])"
# A phone, card or account number. A dot is no separator, since it would turn 1234567.89 into 123456789.
_GROUPED = rf"(?<![\w.,+-])\+?\(?{_GROUP}(?:(?:[ -]\(?|\) ?)(?:{_GROUP}|{_BANK_CODE}))*+(?!\w|[.,:][0-9])"
_THOUSANDS = r"(?<![\w.,-])([0-9]{1,3}(?:\.[0-9]{1,2})?)[kK](?![\w-])"
_COUNTRY_CODE_LENGTHS = (1, 2, 3)


def long_numbers_in(text: str) -> Iterator[str]:
    """The phone, card and account numbers in a text, without the separators between their groups."""
    return filter(None, map(_without_separators, re.findall(_GROUPED, text)))


def spellings_in(text: str) -> Iterator[str]:
    """The keys of the long numbers and the round thousands in a person's words."""
    for bare in long_numbers_in(text):
        yield f"grouped {bare}"
        if bare.isdigit():
            yield f"national {bare.removeprefix('0')}"
    for thousands in re.findall(_THOUSANDS, text):
        yield f"thousands {int(Decimal(thousands) * 1000)}"


def spellings_of(value: Any) -> list[str]:
    """The keys under which a person may have named this value."""
    if type(value) is not str:
        exact = number(value)
        is_round = exact is not None and 0 < exact < 1_000_000 and exact == int(exact)
        return [f"thousands {int(value)}"] if is_round else []
    if len(value) > _LONGEST or not re.fullmatch(_GROUPED, value):
        return []
    bare = _without_separators(value)
    if bare.startswith("+"):
        return [f"grouped {bare}", *(f"national {bare[1 + length :]}" for length in _COUNTRY_CODE_LENGTHS)]
    return [f"grouped {bare}"] if bare else []


def _without_separators(written: str) -> str:
    """The number's own characters, or an empty text if it is too short to be one number."""
    if sum(map(str.isdigit, written)) < _FEWEST_DIGITS:
        return ""
    return re.sub(r"[ ()-]", "", written)
