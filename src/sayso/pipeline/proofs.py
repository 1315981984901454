"""Evidence on the guard: a tool's proof, and the check of a whole task when its run ends.

A check that raises has found nothing out, so its verdict is `unverified`, which does not pass.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sayso.authority.call import Call, plain
from sayso.claims import Claim, Write, action_start, check_writes, evaluate
from sayso.concurrency.loops import Loop, resolved
from sayso.errors import ConfigError
from sayso.verdict import Verdict, combine

PROOF_TIMEOUT = 3600.0
Expectation = Claim | Write | Callable[[], Any]
Done = Expectation | Iterable[Expectation] | Mapping[str, Any]


def judge(make_claims: Callable[[], Any], since: float | None, loop: Loop | None) -> Verdict:
    """Call a function that returns claims, and evaluate them. `since` is when the action began."""
    try:
        claims = resolved(make_claims(), loop, PROOF_TIMEOUT)
        if not isinstance(claims, Iterable) or isinstance(claims, str | Mapping):
            claims = [claims]
        return combine([evaluate(claim, since=since) for claim in claims])
    except Exception as error:
        return Verdict("unverified", f"the check raised {type(error).__name__}: {error}")


class TaskCheck:
    """What `done=` asks for: claims about the world, and the writes that the task calls for.

    With `doubt_notes`, an extra write that looks like a hand-over note leaves the task unverified.
    """

    def __init__(self, done: Done, *, doubt_notes: bool = False) -> None:
        self._doubt_notes = doubt_notes
        items = _expectations(done)
        writes = [Write(w.tool, plain(w.arguments), w.optional) for w in items if isinstance(w, Write)]
        expects_writes = bool(writes) or (isinstance(done, Mapping) and "writes" in done)
        self.expected = writes if expects_writes else None
        self._claims = [item for item in items if not isinstance(item, Write)]
        if not all(isinstance(item, Claim) or callable(item) for item in self._claims):
            raise ConfigError("done: expected claims, writes, or functions that return claims")
        self._happened: list[Write] = []
        self._unsettled: dict[int, str] = {}  # the tool of each write that is open, raised or is unproven
        self.since = action_start() if self._claims else None

    def began(self, entry: int, tool: str) -> None:
        """Note a write that was admitted. Until it is `settled`, nobody knows what it did."""
        self._unsettled[entry] = tool

    def settled(self, entry: int) -> None:
        """Note that it is now known whether a write had its effect."""
        self._unsettled.pop(entry, None)

    def wrote(self, call: Call) -> None:
        """Note a write that had its effect."""
        if self.expected is not None:
            self._happened.append(Write(call.tool, call.arguments))

    @property
    def arguments(self) -> list[Any]:
        """What a verdict's reason may quote."""
        return [write.arguments for write in (*(self.expected or ()), *self._happened)]

    def verdict(self, loop: Loop | None = None) -> Verdict:
        """Check the claims and the writes now."""
        verdicts = [
            evaluate(item, since=self.since) if isinstance(item, Claim) else judge(item, self.since, loop)
            for item in self._claims
        ]
        if self.expected is not None and self._unsettled:
            entry, tool = min(self._unsettled.items())
            verdicts.append(Verdict("unverified", f"nobody knows what {tool} (entry {entry}) did"))
        elif self.expected is not None:
            verdicts.append(check_writes(self.expected, self._happened, doubt_notes=self._doubt_notes))
        return combine(verdicts)


def _expectations(done: Done) -> list[Any]:
    if not isinstance(done, Mapping):
        items = list(done) if isinstance(done, Iterable) else [done]
        if not items:
            raise ConfigError('done: an empty list checks nothing; {"writes": []} expects no writes')
        return items
    if not done or done.keys() - {"claims", "writes"}:
        raise ConfigError("done: a mapping takes `claims` and `writes`")
    if not all(isinstance(listed, list | tuple) for listed in done.values()):
        raise ConfigError("done: `claims` and `writes` are lists")
    return [*done.get("claims", ()), *map(as_write, done.get("writes", ()))]


def as_write(item: Any) -> Write:
    """A `Write`, from one or from a mapping with the tool's name and its arguments under any usual keys."""
    if isinstance(item, Write):
        return item
    if isinstance(item, Mapping):
        rest = dict(item)
        names = [rest.pop(key) for key in ("tool", "name") if key in rest]
        arguments = [rest.pop(key) for key in ("arguments", "args", "kwargs", "input") if key in rest]
        optional = rest.pop("optional", False) is True
        match names, arguments or [{}]:
            case [str(name)], [Mapping() as given] if not rest:
                return Write(name, given, optional)
    raise ConfigError("an expected write has a `tool` and its `arguments`, and nothing else")
