"""How two values are compared, and how they are named in a reason.

Numbers are compared exactly, whatever their types, and a bool never equals a number.
"""

import reprlib
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_NUMBERS = (int, float, Decimal)
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80
_BRIEF.maxlevel = 3


def brief(value: Any) -> str:
    """Return a short `repr` of a value, for a reason."""
    return _BRIEF.repr(value)


def exact(number: int | float | Decimal) -> int | Decimal:
    """Return a float as the decimal that it prints as, so that 0.1 equals `Decimal("0.1")`."""
    return Decimal(str(number)) if isinstance(number, float) else number


def lossless(text: str) -> float | Decimal:
    """Read a JSON number as a float, unless that would drop digits."""
    try:
        return float(text) if exact(float(text)) == Decimal(text) else Decimal(text)
    except ArithmeticError:
        raise ValueError(f"the number {brief(text)} is out of range") from None


def difference(observed: Any, expected: Any, path: str, *, subset: bool) -> str | None:
    """The first place where `observed` is not `expected`, in words, or None.

    With `subset`, objects at any depth may hold more keys. Lists always match in length and order.
    """
    if isinstance(expected, Mapping) and isinstance(observed, Mapping):
        for key, value in expected.items():
            place = f"{path}.{key}" if path else str(key)
            if key not in observed:
                return f"{place} is missing"
            if found := difference(observed[key], value, place, subset=subset):
                return found
        if subset or len(observed) == len(expected):
            return None
        extra = next(key for key in observed if key not in expected)
        return f"{path or 'the value'} also has {brief(extra)}"
    if isinstance(expected, list | tuple) and isinstance(observed, list | tuple):
        if len(observed) != len(expected):
            return f"{path or 'the list'} has {len(observed)} items, expected {len(expected)}"
        for index, (item, value) in enumerate(zip(observed, expected, strict=True)):
            if found := difference(item, value, f"{path}[{index}]", subset=subset):
                return found
        return None
    if isinstance(observed, bool) or isinstance(expected, bool):
        same = observed is expected
    elif isinstance(observed, _NUMBERS) and isinstance(expected, _NUMBERS):
        same = exact(observed) == exact(expected)
    else:
        same = observed == expected
    return None if same else f"{path or 'the value'} is {brief(observed)}, expected {brief(expected)}"
