"""Guessing whom a recorded run served, since a log does not say and `equals_user` needs to know.

The first user that a run names is taken for its own. A later call for anyone else is then refused.
"""

from collections.abc import Iterable

from sayso.authority.call import select
from sayso.authority.limits import Limits, names_tool
from sayso.pipeline import MAX_USER_ID
from sayso.replay.events import Called, Event


def user_arguments(limits: Limits) -> list[tuple[str, str]]:
    """Return the tool pattern and the path of each argument that must equal the user."""
    return [
        (pattern, path)
        for pattern, constraints in (limits.tools or {}).items()
        for path, constraint in constraints.items()
        if constraint.equals_user
    ]


def first_named_user(events: Iterable[Event], arguments: list[tuple[str, str]]) -> str | None:
    """Return the first id that a call gives for one of these arguments."""
    for event in events:
        if not (isinstance(event, Called) and isinstance(event.arguments, dict)):
            continue
        for pattern, path in arguments:
            values = select(event.arguments, path.split(".")) if names_tool(pattern, event.tool) else None
            for value in values or ():
                if type(value) in (str, int) and 0 < len(str(value)) <= MAX_USER_ID:
                    return str(value)
    return None
