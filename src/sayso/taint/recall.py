"""Taking in a result that a history holds, so that it leads to the same decisions as it did when it was new.

The agent reads a history as it is. So nothing is withheld here, and every flagged span counts as read.
"""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sayso.authority.traits import Trusted
from sayso.ledger.store import Tables
from sayso.taint.results import GAP_MARKER, as_data, is_json, sort_by_trust
from sayso.taint.state import Taint

if TYPE_CHECKING:
    from sayso.screen import Screening

_NO_WORDS = r"-?(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,17})?|true|false|null"  # a number that became text


def recall(
    taint: Taint,
    result: Any,
    source: str,
    *,
    tool: str,
    trusted: Trusted,
    doubtful: Sequence[Any],
    store: Tables,
    screen: "Callable[..., Screening] | None",
) -> None:
    """Learn a result's trusted values, and taint the run with the rest. `doubtful` is as for a live call."""
    data = as_data(result)
    sure, texts = sort_by_trust(data, trusted, lambda: taint.elsewhere(source))
    taint.plant(doubtful)
    headers: frozenset[str] = frozenset()
    if trusted == "fields":
        headers = taint.trust_fields(tool, data, doubtful, store)
    elif sure:
        taint.trust_result(sure, doubtful, store)
    if not texts or (type(data) is str and re.fullmatch(_NO_WORDS, data)):
        return
    texts = [re.sub(GAP_MARKER, " ", text) for text in texts]  # the guard's own words
    text = "\n\n".join(texts)
    taint.add(text, source, texts, "" if trusted else tool, headers)
    if screen:
        screening = screen(text, fields=type(data) is not str or is_json(data))
        if not screening.allow:
            taint.doubt([text[start:end] for start, end in screening.spans], source)
