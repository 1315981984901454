"""Telling a misspelt name from a different one, and saying which name was meant."""

from collections.abc import Iterable

from sayso.errors import ConfigError

_SURE = 0.85  # how alike two names must be before one is taken for a misspelling of the other
_POSSIBLE = 0.6  # enough for a suggestion, where the name is known to be wrong


def _closest(name: str, known: Iterable[str], likeness: float) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, known, 1, likeness)), None)


def is_slip(written: str, real: str) -> bool:
    """Whether two names differ only in case, or by a letter left out, put in or swapped with the next.

    Another letter or a digit is no slip: `get_user` and `set_user` are two tools, and so are `v1` and `v12`.
    """
    first, second = (name.lower().replace("-", "_") for name in (written, real))
    first, second = _without_shared_start(first, second)
    first, second = _without_shared_start(first[::-1], second[::-1])
    difference = first + second
    is_swap = len(first) == 2 and first == second[::-1]
    return (len(difference) <= 1 or is_swap) and not difference.isdigit()


def _without_shared_start(first: str, second: str) -> tuple[str, str]:
    shared = 0
    while shared < min(len(first), len(second)) and first[shared] == second[shared]:
        shared += 1
    return first[shared:], second[shared:]


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """The known name of which `name` is almost surely a misspelling, if there is one."""
    names = sorted(known)
    slips = (real for real in names if is_slip(name, real))
    return _closest(name, names, _SURE) or next(slips, None)


def did_you_mean(name: str) -> str:
    """The words with which a message suggests a name."""
    return f"did you mean {name!r}?"


def unknown_key(place: str, key: object, known: Iterable[str]) -> ConfigError:
    """The error for a name that is none of the `known` ones. It suggests the nearest, or lists them all."""
    names = sorted(known)
    if close := _closest(str(key).lower(), names, _POSSIBLE):
        advice = did_you_mean(close)
    else:
        advice = f"expected one of {', '.join(names) or 'nothing'}"
    message = f"unknown name {key!r}; {advice}"
    return ConfigError(f"{place}: {message}" if place else message)
