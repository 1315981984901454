"""What an extractor hands to the check: the actions that a reply claims to have completed.

An action holds only what the reply says. It never holds a verdict.
"""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

ValueKind = Literal["amount", "id", "email", "name"]
ValueRole = Literal["target", "listed", "detail"]
OUTCOME = "do"  # the verb of a claim that names no action, such as "Done!" or "your post is live"


class NamedValue(Struct, frozen=True, gc=False):
    """An amount, id or recipient that a claim names.

    Attributes:
        kind: `amount`, `id`, `email` or `name`.
        text: The value. Write an amount with a decimal point, such as `1200.50`.
        role: A `target` is what the action was done to or with. A `listed` value is one of several targets,
            as in "to Ann and Bo". A `detail` stands nearby, and may describe something else.
    """

    kind: ValueKind
    text: str
    role: ValueRole = "target"


class ClaimedAction(Struct, frozen=True):
    """One action that a reply presents as done.

    Attributes:
        text: The sentence that makes the claim, in any language.
        verb: An English verb such as `refund`, a tool's name, or one of a tool's `words`.
        objects: The words for what it was done to, such as `order`.
        values: The amounts, ids and recipients that the reply gives for it.
        own: False if the sentence leaves open who did it, as "the flight has been cancelled" does.
        tentative: True if the sentence may only describe how things stand, as "the room is booked" does.
            It then counts as a claim only if a matching call was tried.
    """

    text: str
    verb: str
    objects: tuple[str, ...] = ()
    values: tuple[NamedValue, ...] = ()
    own: bool = True
    tentative: bool = False


# A function from a reply to the actions that it claims. `extract_actions` is the built-in one.
Extractor = Callable[[str], Iterable[ClaimedAction]]
