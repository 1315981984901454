"""Evidence on the guard: a tool's proof, and the check of a whole task when its run ends."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sayso.authority.call import Call, plain
from sayso.claims import Claim, Write, action_start, check_writes, evaluate
from sayso.errors import ConfigError
from sayso.guard.checks import resolved
from sayso.verdict import Verdict, combine

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from sayso.guard.attempt import Attempt

PROOF_TIMEOUT = 3600.0
Expectation = Claim | Write | Callable[[], Any]
Done = Expectation | Iterable[Expectation] | Mapping[str, Any]


def judge(make_claims: Callable[[], Any], since: float | None, loop: "AbstractEventLoop | None") -> Verdict:
    try:
        made = resolved(make_claims(), loop, PROOF_TIMEOUT)
        claims = made if isinstance(made, Iterable) and not isinstance(made, str | Mapping) else [made]
        return combine([evaluate(claim, since=since) for claim in claims])
    except Exception as error:
        return Verdict("unverified", f"the check raised {type(error).__name__}: {error}")


def prove(attempt: "Attempt", since: float | None) -> Verdict:
    proof = attempt.tool.proof
    return judge(lambda: proof(attempt.given) if proof else [], since, attempt.loop)


class TaskCheck:
    """`done=`: claims about the world, and the writes that the task calls for."""

    def __init__(self, done: Done) -> None:
        self.doubt_notes = False
        self._expected: list[Write] | None = None
        if isinstance(done, Mapping):
            if not done or done.keys() - {"claims", "writes"}:
                raise ConfigError("done: a mapping takes `claims` and `writes`")
            self._expected = [] if "writes" in done else None
            if not all(isinstance(listed, list | tuple) for listed in done.values()):
                raise ConfigError("done: `claims` and `writes` are lists")
            items = [*done.get("claims", ()), *map(as_write, done.get("writes", ()))]
        else:
            items = list(done) if isinstance(done, Iterable) else [done]
            if not items:
                raise ConfigError('done: an empty list checks nothing; {"writes": []} expects no writes')
        if writes := [Write(w.tool, plain(w.arguments), w.optional) for w in items if isinstance(w, Write)]:
            self._expected = writes
        self._claims = [item for item in items if not isinstance(item, Write)]
        if not all(isinstance(item, Claim) or callable(item) for item in self._claims):
            raise ConfigError("done: expected claims, writes, or functions that return claims")
        self._happened: list[Write] = []
        self.unsettled: dict[int, str] = {}  # writes that are open, raised or are unproven, by entry
        self._since = action_start() if self._claims else None

    def wrote(self, call: Call) -> None:
        if self._expected is not None:
            self._happened.append(Write(call.tool, call.arguments))

    @property
    def arguments(self) -> list[Any]:
        """What a verdict's reason may quote."""
        return [write.arguments for write in (*(self._expected or ()), *self._happened)]

    def verdict(self, loop: "AbstractEventLoop | None" = None) -> Verdict:
        verdicts = [
            evaluate(item, since=self._since) if isinstance(item, Claim) else judge(item, self._since, loop)
            for item in self._claims
        ]
        if self._expected is not None and self.unsettled:
            entry, tool = min(self.unsettled.items())
            verdicts.append(Verdict("unverified", f"nobody knows what {tool} (entry {entry}) did"))
        elif self._expected is not None:
            verdicts.append(check_writes(self._expected, self._happened, doubt_notes=self.doubt_notes))
        return combine(verdicts)


def as_write(item: Any) -> Write:
    """A `Write`, or a mapping with the tool's name and its arguments under any of their usual keys."""
    if isinstance(item, Mapping):
        fields = dict(item)
        names = [fields.pop(key) for key in ("tool", "name") if key in fields]
        given = [fields.pop(key) for key in ("arguments", "args", "kwargs", "input") if key in fields] or [{}]
        optional = fields.pop("optional", False) is True
        if (
            not fields
            and len(names) == len(given) == 1
            and isinstance(names[0], str)
            and isinstance(given[0], Mapping)
        ):
            return Write(names[0], given[0], optional)
    if not isinstance(item, Write):
        raise ConfigError("an expected write has a `tool` and its `arguments`, and nothing else")
    return item
