"""What a page's address may ask for. Every value is checked here, before a page reads it."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from sayso.guard.guard import Guard

DAY = 86_400
Word = Annotated[str, Meta(pattern=r"^[0-9a-z_]{0,40}\Z")]
Text = Annotated[str, Meta(max_length=200)]
Content = dict[str, Any]  # what a page hands to its template
_USER_LABEL = re.compile(r"\[?USER_([a-p]{16})\]?")


class Query(Struct, omit_defaults=True):
    """The filters of all pages. Each page reads those that it offers."""

    q: Text = ""  # words to find
    kind: Word = ""
    without: Word = ""  # a kind to leave out
    decision: Word = ""
    run: Word = ""
    agent: str = ""
    tool: str = ""
    user: Text = ""  # an end user's id or label
    conversation: Text = ""  # a trace id
    since: Annotated[int, Meta(ge=0, lt=2**34)] = 0  # Unix seconds
    first_day: date | None = None
    last_day: date | None = None
    at: Annotated[int, Meta(ge=0, lt=2**62)] | None = None  # the entry to show, or to go on from
    days: Literal[1, 7, 30, 364] = 7
    whole: bool = False  # count everything, however long it takes
    unfolded: bool = False  # also list the grants by which an agent limited itself
    cards: Annotated[str, Meta(pattern=r"^(\d{1,15}(,\d{1,15}){0,299})?\Z")] = ""  # held calls on the screen

    def covers(self, moment: float) -> bool:
        """Whether a moment is within the dates that were asked for. Days are in UTC."""
        if self.first_day and moment < _start_of(self.first_day):
            return False
        if self.last_day and moment >= _start_of(self.last_day) + DAY:
            return False
        return moment >= self.since


def _start_of(day: date) -> float:
    return datetime.combine(day, time.min, UTC).timestamp()


def read_query(given: Mapping[str, str]) -> Query:
    """Read an address's parameters. Raises `msgspec.ValidationError`, which names the bad one."""
    filled = {name: value.strip() for name, value in given.items() if value.strip()}
    return msgspec.convert(filled, Query, strict=False)


def tag_of_user(guard: Guard, user: str) -> str:
    """The tag of an end user, given the application's id for them or the label that pages show."""
    if not user:
        return ""
    if label := _USER_LABEL.fullmatch(user):
        return label[1]
    return guard.recorder.redaction.user_tag(user)
