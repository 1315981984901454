"""Durations, instants, rates and weekly windows."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec import Struct

from sayso.authority.amounts import number
from sayso.errors import ConfigError

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600}
_UNITS |= {"hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_PART = r"(\d{1,12}(?:\.\d+)?)\s*([a-z]+)\s*"
_CENTURY = 100 * 365 * 86_400
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MAX_RATE = 1_000_000


@lru_cache(maxsize=256)
def _spelled_seconds(text: str) -> float | None:
    if len(text) > 60 or not re.fullmatch(f"(?:{_PART})+", text):
        return None
    lengths = []
    for count, name in re.findall(_PART, text):
        unit = _UNITS.get(name) or _UNITS.get(name.removesuffix("s"))
        if unit is None:
            return None
        lengths.append(float(count) * unit)
    return sum(lengths)


Duration = str | float | timedelta  # such as "90s", "10m" or "1d", or a number of seconds


def seconds(value: object, place: str) -> float:
    """A duration: "90s", "1h30m", "7d", a `timedelta` or a number of seconds."""
    if isinstance(value, str):
        length = _spelled_seconds(value.strip().lower())
    else:
        length = value.total_seconds() if isinstance(value, timedelta) else float(number(value) or 0)
    if length is None or not 0 < length <= _CENTURY:
        raise ConfigError(f'{place}: expected a duration such as "90s", "30m", "8h" or "7d", not {value!r}')
    return length


def instant(value: object, place: str) -> float:
    """Unix time, from a number or from a datetime or ISO 8601 text that names its offset."""
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        moment = None
    if isinstance(moment, datetime) and moment.tzinfo:
        return moment.timestamp()
    if (unix := number(moment)) is not None:
        return float(unix)
    raise ConfigError(f"{place}: expected a time with its offset, such as 2030-01-31T09:00:00Z, not {value}")


def spell_time(unix: float, timespec: str = "seconds") -> str:
    """A Unix time in ISO 8601, in UTC."""
    return datetime.fromtimestamp(unix, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


@lru_cache(maxsize=256)
def parse_rate(text: str) -> tuple[int, float]:
    """Return a rate's count and seconds. The rate "10/m" allows ten calls in any 60 seconds."""
    match = re.fullmatch(r"\s*(\d{1,7})\s*/\s*(\S.*)", text)
    if not match or not 0 < int(match[1]) <= MAX_RATE:
        raise ConfigError(
            f'rate: expected calls per time, such as "10/m", from 1 to {MAX_RATE}, not {text!r}'
        )
    return int(match[1]), seconds(match[2] if match[2][0].isdigit() else f"1{match[2]}", "rate")


def _weekday(name: str) -> int:
    for index, day in enumerate(_DAYS):
        if len(name.strip()) >= 3 and day.startswith(name.strip().lower()):
            return index
    raise ValueError(f"{name!r} is not a day of the week")


@lru_cache(maxsize=256)
def _weekdays(days: str | tuple[str, ...]) -> frozenset[int]:
    chosen: set[int] = set()
    for part in days.split(",") if isinstance(days, str) else days:
        first, _, last = part.partition("-")
        start = _weekday(first)
        end = _weekday(last or first)
        chosen.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(chosen)


@lru_cache(maxsize=256)
def _minutes(hours: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d\d?)(?::([0-5]\d))?\s*-\s*(\d\d?)(?::([0-5]\d))?", hours.strip()):
        start, end = (int(match[i]) * 60 + int(match[i + 1] or 0) for i in (1, 3))
        if start != end and start < 1440 and end <= 1440:
            return start, end
    raise ValueError(f'expected hours such as "09:00-17:00", not {hours!r}')


class Window(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Hours on days of the week. Hours that pass midnight belong to the day on which they start."""

    zone: str
    days: str | tuple[str, ...] = "mon-sun"
    hours: str = "00:00-24:00"

    def __post_init__(self) -> None:
        try:
            self.holds(0)
        except (KeyError, OSError):
            raise ValueError(f'{self.zone!r} is not a time zone such as "Europe/Paris"') from None

    def holds(self, now: float) -> bool:
        """Whether `now` is inside the window."""
        from zoneinfo import ZoneInfo

        local = datetime.fromtimestamp(now, ZoneInfo(self.zone))
        days = _weekdays(self.days)
        (start, end) = _minutes(self.hours)
        day = local.weekday()
        minute = local.hour * 60 + local.minute
        if start < end:
            return day in days and start <= minute < end
        return (day in days and minute >= start) or ((day - 1) % 7 in days and minute < end)

    def __str__(self) -> str:
        return f"{self.days if isinstance(self.days, str) else ','.join(self.days)} {self.hours} {self.zone}"
