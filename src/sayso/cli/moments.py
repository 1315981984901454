"""Times as people give them to a command."""

import re
import time


def moment(text: str, place: str) -> float:
    """Unix time, from itself, from a time ago ("2h"), or from a time with its offset."""
    from sayso.authority.times import instant, seconds

    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
        return float(text)
    return (
        instant(text, place) if re.match(r"\d{4}-?\d\d-?\d\d", text) else time.time() - seconds(text, place)
    )
