"""The predicates by which a claim compares its evidence with the expected value.

A predicate confirms or refutes only where the answer is plain. Where it is not, it raises `ValueError`, which
makes the claim `unverified`.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from sayso.claims.compare import brief, difference, exact, lossless
from sayso.errors import ConfigError
from sayso.verdict import Verdict
from sayso.wire import loads

Predicate = Callable[[Any, Any], bool | Verdict]

CONFIRMED = Verdict("confirmed", "the evidence matches")
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,6})?"
# A digest alone, with its algorithm before it, or with a file name after it as `sha256sum` prints it.
_DIGEST = r"(?i)(?:(md5|sha1|sha256|sha384|sha512):)?([0-9a-f]{32,128})(?: [ *].+)?"
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}
# Digits, and the letters of scripts that put spaces between words.
_IN_WORD = r"[^\W_\u0e00-\u1dff\u2000-\U0010ffff]"
# A place inside a word, or inside a number with its sign and separators.
_INSIDE = rf"(?<={_IN_WORD}){_IN_WORD}|(?<=\d)[.,]\d|(?<=\d[.,])\d|(?<=-)(?<!\w-)\d"
# What turns the next words round, within one clause: "not ok", "hasn't yet been paid", "0 tests passed".
_NEGATION = r"(?:no[nrt]?|none|nothing|never|neither|cannot|without|unable|failed to)"
_GAP = r"""(?:[ \t"'`*]+|[_-])"""
_WORD = r"[^\W\d_]+"  # a number or a spaced dash starts another clause
_DENIED_BEFORE = (
    rf"(?i)(?:(?:\b{_NEGATION}|n['’]t)(?:{_GAP}{_WORD}){{0,3}}|_{_NEGATION}"  # as in STATUS_NOT_OK
    rf"|(?<![^\s(])(?<!exit )(?<!code )(?<!status )0(?P<count>(?: {_WORD})?)){_GAP}\Z"
)
# What takes a word back: `"ok": false`, "passed=0".
_DENIED_AFTER = r"""(?i)["']? ?[:=] *["']?(?:false|null|0(?![.,:]?\d)|no(?:ne)?(?! \w))\b"""
_IS_CODE = r"\A\S*\w[-.@]\w\S*\Z"  # an id, an address or a version
_SURE_DIGITS = 12  # the leading digits of a float that ordinary sums and products leave intact
_LARGEST_ROUNDING_ERROR = 1e-7  # so that a cent or a microsecond counts, however large the number
_CLAUSE = 60  # characters before a match that are searched for a negation


def _refuted_by(problem: str | None) -> Verdict:
    """Return `refuted` with the problem as its reason, or `confirmed` if there is none."""
    return Verdict("refuted", problem) if problem else CONFIRMED


def mismatch(observed: Any, expected: Any) -> Verdict:
    """Return a `refuted` verdict that shows both values."""
    return Verdict("refuted", f"observed {brief(observed)}, expected {brief(expected)}")


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8-sig")
    if not isinstance(value, str):
        raise ValueError(f"{brief(value)} is not text")
    return value


def _number(value: Any) -> int | Decimal:
    if type(value) is int:
        return value
    if isinstance(value, str | bytes):
        text = _text(value).strip()
        if len(text) <= 1000 and re.fullmatch(_NUMBER, text):
            return Decimal(text)
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = Decimal(exact(value))
        if number.is_finite():
            return number
    raise ValueError(f"{brief(value)} is not a plain, finite number")


def _digest(value: Any) -> tuple[str, str] | None:
    """The algorithm and hex digits of a digest, or None if `value` does not look like one."""
    match = re.fullmatch(_DIGEST, value.strip()) if isinstance(value, str) else None
    if not match:
        return None
    algorithm = _ALGORITHMS.get(len(match[2]))
    if not algorithm or (match[1] or algorithm).lower() != algorithm:
        raise ValueError(f"{brief(value)} has the wrong length for a digest")
    return algorithm, match[2].lower()


def eq(observed: Any, expected: Any) -> Verdict:
    """Two JSON values are equal. True is not 1. It is `unverified` if nothing is expected."""
    if expected is None:
        raise ValueError("there is no expected value")
    return _refuted_by(difference(observed, expected, "", subset=False))


def eq_num(observed: Any, expected: Any) -> Verdict:
    """Two numbers are equal, apart from the rounding error that arithmetic leaves in a float."""
    first = _number(observed)
    second = _number(expected)
    if first == second:
        return CONFIRMED
    if _may_have_rounding_error(observed) or _may_have_rounding_error(expected):
        low, high = sorted(float(Decimal(number)) for number in (first, second))
        if high - low <= _LARGEST_ROUNDING_ERROR and math.isclose(low, high, rel_tol=10**-_SURE_DIGITS):
            return CONFIRMED
    return mismatch(observed, expected)


def _may_have_rounding_error(value: Any) -> bool:
    """Whether this is a float like 0.30000000000000004. One that is whole or short is taken at its word."""
    return isinstance(value, float) and not value.is_integer() and float(f"{value:.{_SURE_DIGITS}g}") != value


def eq_str(observed: Any, expected: Any) -> Verdict:
    """Two texts are identical. It is `unverified` if either is not text."""
    return CONFIRMED if _text(observed) == _text(expected) else mismatch(observed, expected)


def hash_eq(observed: Any, expected: Any) -> Verdict:
    """Content, or a digest of it, matches an expected hex digest, whose length tells its algorithm."""
    wanted = _digest(expected)
    if not wanted:
        raise ValueError(f"{brief(expected)} is not a digest")
    algorithm, digits = wanted
    found = _digest(observed)
    if not found:
        content = observed if isinstance(observed, bytes) else _text(observed).encode()
        found = algorithm, hashlib.new(algorithm, content).hexdigest()
    if found[0] != algorithm:
        raise ValueError(f"a {found[0]} digest cannot be compared with a {algorithm} digest")
    return CONFIRMED if found == wanted else mismatch(found[1], digits)


def rc_zero(observed: Any, expected: Any) -> Verdict:
    """An exit code is 0. It is `unverified` if the evidence is not an integer."""
    if expected is not None and _number(expected) != 0:
        raise ValueError(f"rc_zero cannot expect {brief(expected)}: use eq_num")
    if isinstance(observed, str) and re.fullmatch(r"\s*-?[0-9]{1,10}\s*", observed):
        observed = int(observed)
    if not isinstance(observed, int) or isinstance(observed, bool):
        raise ValueError(f"{brief(observed)} is not an exit code")
    return _refuted_by(f"the exit code is {observed}" if observed else None)


def _sought(expected: Any) -> str:
    """Return the text to look for. Raises `ValueError` if it is blank, since that would match anything."""
    if expected is None:
        part = ""
    elif type(expected) is int:
        part = str(expected)
    else:
        part = _text(expected)
    if not part.strip():
        raise ValueError("there is nothing to look for")
    return part


def substring(observed: Any, expected: Any) -> Verdict:
    """The expected text is anywhere in the observed text, even inside a word."""
    text = _text(observed)
    part = _sought(expected)
    return _refuted_by(None if part in text else f"{brief(part)} is not in {brief(text)}")


def contains(observed: Any, expected: Any) -> Verdict:
    """A text holds the expected whole words and numbers, or a list holds the expected item.

    "ok" is not in "broken". It is `unverified` if nearby words may deny the match, as in "not ok", or if the
    match is only the start of a word.
    """
    if isinstance(observed, list | tuple):
        if expected is None or isinstance(expected, str | bytes):
            _sought(expected)
        found = any(difference(item, expected, "", subset=False) is None for item in observed)
        return _refuted_by(None if found else f"{brief(expected)} is not in {brief(observed)}")
    text = _text(observed)
    part = _sought(expected)
    inside, before, after = map(re.compile, (_INSIDE, _DENIED_BEFORE, _DENIED_AFTER))
    whole = stem = False
    for start, end in _occurrences(text, part):
        if inside.match(text, start):
            continue
        if inside.match(text, end):
            stem = stem or text[end].isalpha()
            continue
        if re.search(_IS_CODE, part) and (
            re.match(r"[-._@]\w", text[end : end + 2])
            or re.match(r"\w[-._@]", text[max(0, start - 2) : start])
        ):
            stem = True  # "A-17" in "A-17-B" may be another thing
            continue
        denial = before.search(text, max(0, start - _CLAUSE), start)
        if denial and denial["count"] is not None and part[0].isdigit():  # "0 failed 10 passed"
            denial = None
        if denial := denial or after.match(text, end):
            quoted = brief(text[min(start, denial.start()) : max(end, denial.end())])
            raise ValueError(f"{quoted} may deny {brief(part)}: expect more of the text, or use `substring`")
        whole = True
    if stem and not whole:  # a word's start may mean the word ("successfully") or not ("password")
        raise ValueError(
            f"{brief(part)} is only part of a word in {brief(text)}; `substring` would accept that"
        )
    return _refuted_by(None if whole else f"{brief(part)} is not among the words of {brief(text)}")


def _occurrences(text: str, part: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each match. Raises `ValueError` if there are too many to check quickly."""
    start = -1
    allowance = len(text) + (1 << 26)
    while (start := text.find(part, start + 1)) >= 0:
        if (allowance := allowance - len(part) - _CLAUSE) < 0:
            raise ValueError("the text repeats itself too much to search for whole words")
        yield start, start + len(part)


def json_field_eq(observed: Any, expected: Any) -> Verdict:
    """An object, or JSON text, has the expected fields at every depth. It may have others too."""
    if isinstance(expected, str):
        expected = loads(expected, "the expected value", parse_float=lossless)
    if not isinstance(expected, Mapping) or not expected:
        raise ValueError("the expected value must be an object with at least one field")
    if isinstance(observed, str | bytes):
        observed = loads(observed, "the observed value", parse_float=lossless)
    if not isinstance(observed, Mapping):
        raise ValueError(f"{brief(observed)} is not an object")
    return _refuted_by(difference(observed, expected, "", subset=True))


def tests_pass(observed: Any, expected: Any) -> Verdict:
    """No test failed, and some ran: at least `expected` of them, if that is a number."""
    if not isinstance(observed, Mapping) or not {"passed", "failed"} <= observed.keys():
        raise ValueError(f"{brief(observed)} has no counts of passed and failed tests")
    passed = _number(observed["passed"])
    failed = _number(observed["failed"])
    failed += sum(max(0, _number(observed.get(key) or 0)) for key in ("errors", "error"))
    if min(passed, failed) < 0 or not passed + failed:
        raise ValueError("no test ran")
    counts = f"{passed} of {passed + failed} tests passed"
    if skipped := observed.get("skipped"):
        counts += f", and {brief(skipped)} more did not run"
    if expected is not None and expected is not True and passed < _number(expected):
        return Verdict("refuted", f"{counts}, expected at least {expected}")
    return Verdict("refuted" if failed else "confirmed", counts)


_BUILT_IN = (eq, eq_num, eq_str, hash_eq, rc_zero, contains, substring, json_field_eq, tests_pass)
PREDICATES: dict[str, Predicate] = {predicate.__name__: predicate for predicate in _BUILT_IN}


def add_predicate(name: str, predicate: Predicate) -> None:
    """Give your own predicate a name that claims can use.

    Args:
        name: The name, which must be new.
        predicate: A function of `(observed, expected)` that returns a bool or a `Verdict`.

    Raises:
        ConfigError: Another predicate has that name.

    Example:
        add_predicate("at_most", lambda observed, expected: observed <= expected)
    """
    if PREDICATES.setdefault(name, predicate) is not predicate:
        raise ConfigError(f"there is already a predicate named {name!r}")
