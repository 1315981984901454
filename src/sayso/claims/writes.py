"""The check of a whole task: each expected write happened, with these arguments, and no other did.

Order does not matter, and one call never counts for two expectations.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from sayso.claims.compare import brief, difference, exact
from sayso.verdict import Verdict

_WORDS_IN_A_NOTE = 10
_SIMPLE = (str, int, float, Decimal)


class Write(Struct, frozen=True):
    """A call that changes something: one that happened, or one that a task calls for.

    Args:
        tool: The tool's name.
        arguments: Its arguments. An expectation lists only those that matter.
        optional: In an expectation, the call may happen any number of times, or never.

    Example:
        Write("refund", {"order": "A-17", "amount": 40})
    """

    tool: str
    arguments: Mapping[str, Any] = {}
    optional: bool = False


def check_writes(
    expected: Iterable[Write], happened: Iterable[Write], *, doubt_notes: bool = False
) -> Verdict:
    """Compare the writes that succeeded with those that the task called for, in any order.

    Args:
        expected: What the task called for. A call may have more arguments and fields than its expectation.
        happened: The writes that succeeded.
        doubt_notes: Treat an unexpected call that carries only prose, such as a hand-over note, as
            `unverified` instead of `refuted`. A task that lists changes of state does not say whether such a
            note was wanted.

    Returns:
        `confirmed` if every expected write happened and no other did.

    Example:
        check_writes([Write("refund", {"amount": 40})], [Write("refund", {"amount": 40, "order": "A-17"})]).ok
    """
    try:
        return _check(list(expected), list(happened), doubt_notes)
    except Exception as error:
        return Verdict("unverified", f"the writes cannot be compared: {type(error).__name__}: {error}")


def _check(expected: list[Write], happened: list[Write], doubt_notes: bool) -> Verdict:
    required = [write for write in expected if not write.optional]
    optional = [write for write in expected if write.optional]
    # Calls that nothing excuses come first, so that they are the first to be paired.
    unexcused = [call for call in happened if not any(_fits(call, write) for write in optional)]
    calls = unexcused + [call for call in happened if any(_fits(call, write) for write in optional)]
    paired = _pair(calls, required)
    taken = set(paired.values())
    extra = [call for index, call in enumerate(unexcused) if index not in taken]
    for index, write in enumerate(required):
        if index not in paired:
            near = [call for call in extra if call.tool == write.tool]
            if not near:
                return Verdict("refuted", f"{_spell(write)} was expected and did not happen")
            closest = min(near, key=lambda call: _distance(call, write))
            problem = difference(closest.arguments, write.arguments, "", subset=True)
            return Verdict("refuted", f"{write.tool} had other arguments: {problem}")
    for call in extra:
        if not (doubt_notes and _is_note(call)):
            return Verdict("refuted", f"{_spell(call)} happened and was not expected")
    if extra:
        doubt = f"the expected writes do not say whether {extra[0].tool} was wanted"
        return Verdict("unverified", f"{doubt}: list it as optional if it is")
    return Verdict("confirmed", f"every expected write happened ({len(required)}), and no other did")


def _fits(call: Write, write: Write) -> bool:
    return call.tool == write.tool and difference(call.arguments, write.arguments, "", subset=True) is None


def _pair(calls: Sequence[Write], required: Sequence[Write]) -> dict[int, int]:
    """Give as many expectations as possible a call each, by index.

    First come, first served would let a loose expectation take the only call that fits a strict one, so
    a call that finds no free expectation moves earlier pairs along (an augmenting path).
    """
    # Each expectation is filed under its rarest argument, so that a call meets few that it does not fit.
    uses = Counter(key for write in required for key in _keys(write))
    filed = [min(_keys(write), key=uses.__getitem__) for write in required]
    free: dict[Hashable, dict[int, None]] = defaultdict(dict)
    taken: dict[Hashable, list[int]] = defaultdict(list)
    for index, key in enumerate(filed):
        free[key][index] = None
    call_of: dict[int, int] = {}
    write_of: dict[int, int] = {}
    reached_by: dict[int, int] = {}  # kept after a search fails: what it reached leads nowhere
    for start in range(len(calls)):
        queue = deque([start])
        while queue and len(call_of) < len(required):
            at = queue.popleft()
            keys = _keys(calls[at])
            end = next((i for key in keys for i in free[key] if _fits(calls[at], required[i])), None)
            if end is not None:
                del free[filed[end]][end]
                taken[filed[end]].append(end)
                reached_by[end] = at
                while end is not None:
                    mover = call_of[end] = reached_by[end]
                    vacated = write_of.get(mover)
                    write_of[mover] = end
                    end = vacated
                reached_by.clear()
                break
            for index in (i for key in keys for i in taken[key] if i not in reached_by):
                if _fits(calls[at], required[index]):
                    reached_by[index] = at
                    queue.append(call_of[index])
    return call_of


def _keys(write: Write) -> list[Hashable]:
    """Return the index keys of a write: its tool with each simple argument, then its tool alone.

    A call has all the keys of any expectation that it fits.
    """
    simple = ((name, value) for name, value in write.arguments.items() if isinstance(value, _SIMPLE))
    return [*((write.tool, name, v if isinstance(v, str) else exact(v)) for name, v in simple), write.tool]


def _distance(call: Write, write: Write) -> int:
    """Count the expected arguments that a call gets wrong."""
    return sum(not _fits(call, Write(write.tool, {name: value})) for name, value in write.arguments.items())


def _is_note(call: Write) -> bool:
    values = call.arguments.values()
    return bool(values) and all(isinstance(v, str) and len(v.split()) >= _WORDS_IN_A_NOTE for v in values)


def _spell(write: Write) -> str:
    shown = [f"{name}={brief(value)}" for name, value in write.arguments.items()]
    return f"{write.tool}({', '.join(shown[:4])}{', ...' if shown[4:] else ''})"
