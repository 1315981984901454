"""Exact decimal amounts, for costs, budgets and bounds."""

from decimal import Context, Decimal, Inexact, InvalidOperation

from sayso.errors import ConfigError

MAX_DIGITS = 30  # on each side of the point
ZERO = Decimal(0)
ONE = Decimal(1)
# Not the thread's context, which a program may have set to round.
EXACT = Context(prec=4 * MAX_DIGITS, traps=[Inexact, InvalidOperation])
_NUMBERS = Decimal, int, float
_CEILING = Decimal(f"1e{MAX_DIGITS}")
_GRAIN = Decimal(f"1e-{MAX_DIGITS}")


def number(value: object) -> Decimal | None:
    """A finite number as it was written (0.1 is one tenth), or None. Text and booleans are not numbers."""
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        return None
    exact = Decimal(float.__repr__(value)) if isinstance(value, float) else Decimal(value)
    return exact if exact.is_finite() else None


def amount(value: object) -> Decimal | None:
    """A number that can be charged: not negative, and of a size that adds up exactly. Else None."""
    exact = number(value)
    if exact is None or not ZERO <= exact < _CEILING:
        return None
    try:
        EXACT.quantize(exact, _GRAIN)
    except Inexact:
        return None
    return exact or ZERO


def could_be_a_total(value: Decimal) -> bool:
    """Whether adding and taking away amounts could have given this number."""
    try:
        return EXACT.quantize(value, _GRAIN).is_finite()
    except (Inexact, InvalidOperation):  # too many digits after the point, or before it
        return False


def configured_amount(value: object, place: str) -> Decimal:
    """An amount from a policy or a command line, where it may be written as text."""
    try:
        exact = amount(Decimal(value) if isinstance(value, str) else value)
    except InvalidOperation:
        exact = None
    if exact is None:
        raise ConfigError(
            f"{place}: expected a number from 0 up, of {MAX_DIGITS} digits at most, not {value!r}"
        )
    return exact


def spell(value: Decimal) -> str:
    """The one spelling of an amount: 40, 40.0 and 4E+1 are all "40"."""
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
