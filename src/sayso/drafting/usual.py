"""Proposing the places, mail domains and choices that a write keeps coming back to.

Logs may hold an attack that worked. So a place or a domain is proposed only if a human once named it, and a
choice only if no result had supplied it. No argument that names a person is ever proposed.
"""

from collections.abc import Iterator

from sayso.authority.toml_spelling import toml, toml_key
from sayso.authority.usual_values import ANYONE_AT
from sayso.drafting import names
from sayso.drafting.arguments import enumeration, is_own_domain
from sayso.drafting.lines import Line, is_fit_to_copy
from sayso.drafting.survey import ToolUsage
from sayso.drafting.values import MAX_CHOICES, Values

_FEWEST_USES = 3
_SMALLEST_SHARE = 0.2  # of an argument's values; one customer among many stays below it
_CHOICE = r"[A-Za-z][A-Za-z _-]{0,23}"
_PLACE = r"[#\w][\w./-]{0,79}"


def usual_lines(usage: ToolUsage, content: list[str]) -> Iterator[Line]:
    """Yield a write's `usual` lines.

    A place is proposed only for a tool that delivers text there. Any other might change the place itself.
    """
    delivers_text = any(names.ends_in(name, names.PROSE) for name in usage.argument_names)
    steering = [name for name in usage.argument_names if name not in content]
    choices = {name: _agents_choices(name, usage.values_of(name)) for name in steering}
    has_a_target = not all(choices.values())  # or else the lists alone would let an injection make the call
    for name in steering:
        values = usage.values_of(name)
        if values.given_kinds == {"list"}:
            values = values.members.get("*") or Values()
        if entries := _entries(values, is_place=delivers_text and _is_a_place(name)):
            why = "often used, and named by a user; an injection can choose these too"
            yield Line(f"usual.{toml_key(name)} = {toml(entries)}", why)
        elif has_a_target and choices[name]:
            why = "the agent chose these more than once; an injection can choose them too"
            yield Line(f"usual.{toml_key(name)} = {toml(choices[name])}", why)


def _agents_choices(name: str, values: Values) -> list[str]:
    """Return the words, such as "In Progress", that the agent wrote again and again without copying them."""
    steers = names.PARTICULAR | names.PATH | names.URL | names.ACCESS | (names.POWER - names.STATES)
    if names.mentions(name, steers) or not values.given_kinds <= {"word", "phrase"}:
        return []
    if len(values.own_choices) > MAX_CHOICES or enumeration(name, values):
        return []
    repeated = [choice for choice, uses in values.own_choices.items() if uses > 1]
    return sorted(choice for choice in repeated if is_fit_to_copy(choice, _CHOICE))


def _entries(values: Values, *, is_place: bool) -> list[str]:
    if len(values.choices) > MAX_CHOICES:
        return []
    fewest = max(_FEWEST_USES, _SMALLEST_SHARE * values.count)
    regulars = sorted(choice for choice in values.told if values.choices[choice] >= fewest)
    if values.given_kinds == {"email"}:
        return [ANYONE_AT + domain for domain in regulars if is_own_domain(domain)]
    if values.given_kinds == {"word"} and is_place:
        return [place for place in regulars if is_fit_to_copy(place, _PLACE)]
    return []


def _is_a_place(argument: str) -> bool:
    """Whether an argument is named like `channel` or `repo_name`."""
    words = [word for word in names.words(argument) if word not in ("name", "names", "id", "ids")]
    return not names.PLACES.isdisjoint(words[-1:])
