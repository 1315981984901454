"""The lines of a drafted policy, and what may be copied into them.

Logs hold other people's text. Only what is printable, short and free of personal data reaches a draft.
"""

import re
from decimal import ROUND_UP, Context, Decimal
from typing import Any, NamedTuple

from sayso.authority.amounts import spell
from sayso.pipeline import MAX_NAME
from sayso.sanitize import find_sensitive

MANY = 20  # this many values give a fair idea of the next one
_SOME = 5
_ONE_DIGIT = Context(prec=1, rounding=ROUND_UP)


class Line(NamedTuple):
    """A line of TOML, and why a human should review it."""

    text: str
    doubt: str = ""

    def __str__(self) -> str:
        return f"{self.text:<37}  # review: {self.doubt}" if self.doubt else self.text


def is_fit_to_copy(text: Any, pattern: str = r"[^*]+") -> bool:
    """Whether a value from a log matches the pattern and may stand in a policy."""
    is_plain = type(text) is str and text.isprintable() and re.fullmatch(pattern, text)
    return bool(is_plain) and len(text) <= MAX_NAME and not find_sensitive(text)


def with_room(largest: Decimal | int, samples: int) -> str:
    """Spell a limit above the largest value seen, rounded up to one digit. Fewer samples get more room."""
    factor = 10
    if samples >= MANY:
        factor = 2
    elif samples >= _SOME:
        factor = 5
    return spell(_ONE_DIGIT.multiply(largest, factor))
