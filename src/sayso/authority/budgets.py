"""Budgets as people write them: a total, or an amount for each hour, day, week or month.

Which period a moment belongs to depends on nothing but the moment and the zone, so that a verifier finds
the same period as the guard did.
"""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from sayso.authority.amounts import configured_amount, spell
from sayso.errors import ConfigError

Every = Literal["hour", "day", "week", "month"]
Scope = Literal["budget", "per_user", "per_trace"]  # shared by all, or one for each user or conversation
SCOPES: tuple[Scope, ...] = get_args(Scope)

_SHORT_NAMES = {"h": "hour", "hr": "hour", "d": "day", "w": "week"}
_SCOPE_WORDS = {"budget": "", "per_user": " for each user", "per_trace": " for each conversation"}
_QUARTER_HOUR = 900  # every zone's periods begin on a quarter of an hour


class Period(NamedTuple):
    """One hour, day, week or month."""

    name: str  # unique among all periods of all zones, and without a colon
    end: float


class Recurring(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An amount for each calendar period. Weeks begin on Monday."""

    amount: Decimal
    every: Every
    zone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            _zone(self.zone)
        except (KeyError, OSError, ValueError):
            raise ValueError(f'{self.zone!r} is not a time zone such as "Europe/Paris"') from None

    def period(self, now: float) -> Period:
        """The period that `now` is in."""
        return _period(self.every, self.zone, int(now // _QUARTER_HOUR))

    def __str__(self) -> str:
        return f"{spell(self.amount)}/{self.every} {self.zone}".removesuffix(" UTC")


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if name in ("localtime", "posixrules"):  # these differ from one machine to the next
        raise KeyError(name)
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


@lru_cache(maxsize=256)
def _period(every: Every, zone_name: str, quarter: int) -> Period:
    zone = _zone(zone_name)
    now = quarter * _QUARTER_HOUR
    local = datetime.fromtimestamp(now, zone)
    if every == "hour":  # named by its Unix time, since an hour on the clock can come twice
        start = now - local.minute * 60
        return Period(f"hour {start}", start + 3600)
    first, following = _days(every, local.date())
    return Period(f"{every} {first} {zone_name}", datetime.combine(following, time(), zone).timestamp())


def _days(every: Every, today: date) -> tuple[date, date]:
    """The first day of today's period, and of the next one."""
    if every == "day":
        return today, today + timedelta(days=1)
    if every == "week":
        monday = today - timedelta(days=today.weekday())
        return monday, monday + timedelta(days=7)
    first = today.replace(day=1)
    return first, (first + timedelta(days=31)).replace(day=1)


def read_budget(value: object, place: str) -> Decimal | Recurring:
    """Read an amount such as 200, "200/day" or "200/day Europe/Berlin"."""
    if not (isinstance(value, str) and ("/" in value or " per " in value)):
        return configured_amount(value, place)
    amount, _, rest = value.partition("/")
    word, _, zone = rest.strip().partition(" ")
    name = _SHORT_NAMES.get(word.lower(), word.lower())
    for every in get_args(Every):
        if name == every:
            total = configured_amount(amount, place)
            try:
                return Recurring(total, every, zone.strip() or "UTC")
            except ValueError as error:
                raise ConfigError(f"{place}: {error}") from None
    raise ConfigError(
        f'{place}: expected an amount per hour, day, week or month, such as "200/day" or'
        f' "200/day Europe/Berlin", not {value!r}'
    )


class Allowance(NamedTuple):
    """One budget of one set of limits. If it is not `recurring`, it lasts as long as the grant."""

    scope: Scope
    unit: str
    total: Decimal
    recurring: Recurring | None

    @classmethod
    def of(cls, scope: Scope, unit: str, given: Decimal | Recurring) -> "Allowance":
        """The allowance for one member of `budget`, `per_user` or `per_trace`."""
        if isinstance(given, Recurring):
            return cls(scope, unit, given.amount, given)
        return cls(scope, unit, given, None)

    @property
    def rule(self) -> str:
        """Its place in a policy, such as "per_user.usd"."""
        return f"{self.scope}.{self.unit}"

    def exceeds(self, other: "Allowance") -> bool:
        """Whether this plainly promises more than `other` allows."""
        if self.rule != other.rule or self.total <= other.total:
            return False
        if other.recurring is None:
            return True
        if self.recurring is None:  # it may be spent over many of the other's periods
            return False
        lengths = get_args(Every)
        return lengths.index(self.recurring.every) <= lengths.index(other.recurring.every)

    def __str__(self) -> str:
        text = f"{spell(self.total)} {self.unit}"
        if self.recurring:
            text += f" per {self.recurring.every} ({self.recurring.zone})"
        return text + _SCOPE_WORDS[self.scope]
