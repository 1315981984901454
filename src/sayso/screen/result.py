"""What the screen answers.

There are two levels. Text is *flagged* when its signs suggest an injection. The screen is *sure* when the
text has no likely honest reading. Only such text may be removed, and it always counts as flagged too.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

Channel = Literal["user", "tool"]
Classifier = Callable[[str], float]  # the chance, from 0 to 1, that a passage holds an injection
Span = tuple[int, int]  # start and end, in code points of the screened text


class Screening(Struct, frozen=True, gc=False):
    """The screen's answer about one text. It also reads as a mapping: `result["allow"]`.

    Attributes:
        allow: False if any text is flagged, at either level.
        attack_class: The kind of attack that the worst span looks like.
        score: The weight of the signs in the worst span, from 0 to 1. It is not a probability.
        reason: What was found. It never quotes the text.
        span: The worst flagged span.
        spans: Every flagged span, in order.
        antibodies: The ids of the antibodies that matched.
        sure_spans: The flagged spans that the screen is sure of. A guard withholds only these.
    """

    allow: bool
    attack_class: str | None = None
    score: float = 0.0
    reason: str = "no sign of an injection"
    span: Span | None = None
    spans: tuple[Span, ...] = ()
    antibodies: tuple[str, ...] = ()
    sure_spans: tuple[Span, ...] = ()

    @property
    def sure(self) -> bool:
        """Whether the screen is sure of any span."""
        return bool(self.sure_spans)

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, and `sure`, as a dictionary."""
        return {**structs.asdict(self), "sure": self.sure}


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Return the spans in order, with those that touch or overlap joined."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return tuple(joined)


class FlaggedSpan(NamedTuple):
    """One flagged span. Findings sort by their first fields, and the greatest speaks for the whole text."""

    sure: bool
    score: float
    weight: float  # of its own heaviest sign, without its neighbours'
    attack_class: str
    reason: str
    span: Span
    antibody: str = ""
