"""Playing transcripts against a scratch ledger, each run under a fresh grant."""

import re
import tempfile
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct, field

from sayso import pipeline
from sayso.authority.call import Call, select
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.limits import MODEL
from sayso.authority.policy import Policy, PolicySource
from sayso.errors import ConfigError, Denied, Held, Unproven
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.ledger.store import Unavailable
from sayso.pipeline import MAX_NAME, CallRequest, OpenCall, TaskCheck
from sayso.replay.events import Called, Returned, Said
from sayso.replay.transcripts import Transcript
from sayso.sanitize import PSEUDONYM
from sayso.sanitize.findings import PLACEHOLDER
from sayso.spelling import did_you_mean, misspelling_of

T = TypeVar("T")
Names = defaultdict[str, set[str]]  # of the arguments in the calls of each tool
_LOST_TOUCH = r"(?i)timed? ?out|connection"
MAX_LISTED = 1000  # of refusals and of task checks; the counts are always whole
UNTIMED = ("not_before", "windows", "rate")  # a transcript does not say when its calls were made
UNRECORDED = ("holds for untrusted content", "rules on personal data", "model calls")  # by a ledger


class ReplayedCall(Struct):
    run: str
    call: int  # counted from 1 within its run
    tool: str
    decision: str
    code: str | None = None
    reason: str | None = None
    rules: list[str] = []  # the limits that refused or held it, by their places in the policy


class ReplayReport(Struct):
    runs: int = 0
    calls: int = 0
    allowed: int = 0
    held: int = 0
    denied: int = 0
    unjudged: int = 0  # refused for a value of which the ledger has only a pseudonym
    screened: int = 0  # results in which the screen found an injection
    by_code: Counter[str] = field(default_factory=Counter)
    by_tool: dict[str, Counter[str]] = {}
    tasks: Counter[str] = field(default_factory=Counter)  # verdicts on the runs that carry `expected`
    not_checked: list[str] = []
    refusals: list[ReplayedCall] = []
    verdicts: list[dict[str, str]] = []


class _RecordedFailure(Exception):
    pass


class Player:
    def __init__(self, policy: Policy, folder: str) -> None:
        self.report = ReplayReport(
            not_checked=[key for key in UNTIMED if getattr(policy.ceiling, key) is not None]
        )
        self.policy = policy.without(*UNTIMED, "ttl")
        if self.policy.ceiling.tools is None:
            raise ConfigError(f"{policy.name} grants no tool: add a table such as [tools.read_file]")
        self.human, self.agent = Identity.generate("the policy"), Identity.generate("the agent")
        now = time.time()
        self.guard = Guard(
            folder,
            roots=[self.human.public],
            policy=self.policy.without("budget"),  # each run's grant has it already
            ledger="",
            tsa="",
            durability="process",
            clock=lambda: now,
        )
        self.describe = lru_cache(4096)(
            lambda name: self.guard.state.describe(name[:MAX_NAME], register=False)
        )
        self.seen: Names = defaultdict(set)

    def play(self, transcript: Transcript) -> Iterator[ReplayedCall]:
        guard, check, from_ledger = self.guard, None, transcript.from_ledger
        if from_ledger and UNRECORDED[0] not in self.report.not_checked:
            self.report.not_checked += UNRECORDED
        if transcript.expected is not None:
            writes = [write for write in transcript.expected if self.describe(write.tool).effect == "write"]
            check = TaskCheck({"writes": writes}, doubt_notes=True)
        grant = Grant.issue(self.human, to=self.agent.public, policy=self.policy, ttl="1h", now=guard.clock())
        run = guard.start(self.agent, grant, done=check)
        # Logs reuse call ids, so a result answers the oldest open call with its id.
        waiting: defaultdict[str | None, deque[CallRequest | OpenCall]] = defaultdict(deque)
        number = 0
        for event in transcript.events:
            if isinstance(event, Said):
                run.told(event.text)
            elif isinstance(event, Returned):
                self._result(run, check, waiting[event.id].popleft() if waiting[event.id] else None, event)
            elif isinstance(event, Called) and not (from_ledger and event.tool.startswith(MODEL)):
                number += 1
                decision = ReplayedCall(transcript.id, number, event.tool, "allowed")
                waiting[event.id].append(self._call(run, event, decision, from_ledger))
                yield decision
        with suppress(Unproven):
            run.end()
        self.report.runs += 1
        if (verdict := run.verdict) is not None:
            self.report.tasks[verdict.status] += 1
            found = {"run": transcript.id, "status": verdict.status, "reason": _lasting(verdict.reason)}
            _list(self.report.verdicts, found)

    def play_all(self, transcripts: Iterable[Transcript]) -> None:
        for transcript in transcripts:
            deque(self.play(transcript), maxlen=0)

    def add(self, later: ReplayReport, seen: Names) -> None:
        """Take in what another player found in the runs that follow."""
        report = self.report
        for name in ("runs", "calls", "allowed", "held", "denied", "screened", "by_code", "tasks"):
            setattr(report, name, getattr(report, name) + getattr(later, name))
        report.refusals = (report.refusals + later.refusals)[:MAX_LISTED]
        report.verdicts = (report.verdicts + later.verdicts)[:MAX_LISTED]
        for tool, counts in later.by_tool.items():
            report.by_tool.setdefault(tool, Counter()).update(counts)
        for tool, names in seen.items():
            self.seen[tool] |= names

    def _call(
        self, run: Run, event: Called, decision: ReplayedCall, from_ledger: bool
    ) -> CallRequest | OpenCall:
        report = self.report
        request = self.guard.request(run, self.describe(event.tool), event.arguments)
        if event.tool in (self.policy.ceiling.tools or ()) and len(self.seen[event.tool]) < 1000:
            self.seen[event.tool].update(request.call.arguments)
        result: CallRequest | OpenCall = request
        try:
            result = pipeline.admit(request)
        except Unavailable:
            raise
        except Denied as refusal:
            decision.decision, decision.code = "held" if isinstance(refusal, Held) else "denied", refusal.code
            decision.tool = _lasting(self.guard.recorder.redaction.text(request.tool.name))
            decision.reason = _lasting(refusal.cause if isinstance(refusal, Held) else refusal.reason)
            decision.rules = list(refusal.rules)
            if from_ledger and _is_redacted(request.call, refusal.argument):
                decision.decision = "unjudged"
            else:
                report.by_code[refusal.code] += 1
                _list(report.refusals, decision)
        report.calls += 1
        setattr(report, decision.decision, getattr(report, decision.decision) + 1)
        report.by_tool.setdefault(decision.tool, Counter())[decision.decision] += 1
        return result

    def _result(
        self, run: Run, check: TaskCheck | None, call: CallRequest | OpenCall | None, event: Returned
    ) -> None:
        if isinstance(call, OpenCall):
            with suppress(Unproven):
                call.fail(_RecordedFailure(event.content)) if event.failed else call.finish(event.content)
            # In a recording, an error is the tool's word that it did nothing, unless it lost touch.
            if check and event.failed and not re.search(_LOST_TOUCH, str(event.content)):
                check.settled(call.entry)
            self.report.screened += bool(call.findings)
            return
        # In the recording a refused call did run: the agent read its result, and its write did happen.
        if event.content and not (call and call.tool.trusted is True):
            run.saw(event.content, call.tool.name if call else "the transcript")
        if call and check and call.tool.effect == "write" and not event.failed:
            check.wrote(call.call)

    def check_spelling(self) -> None:
        """A transcript has no signatures, but a rule's name that is nearly one in use is surely a slip."""
        for tool, seen in self.seen.items():
            ceiling = self.policy.ceiling
            paths = [*(ceiling.tools or {})[tool], *self.policy.traits_of(tool).arguments_named()]
            paths += ceiling.approval[tool].above if tool in ceiling.approval else ()
            for name in {path.partition(".")[0] for path in paths} - seen:
                if close := misspelling_of(name, seen):
                    slip = f"no call has an argument {name!r}; {did_you_mean(close)}"
                    raise ConfigError(f"{self.policy.name}: tools.{tool}: {slip}")


def _is_redacted(call: Call, path: str) -> bool:
    """Whether the argument at this path holds a placeholder, so that its real value is unknown."""
    values = select(call.arguments, path.split(".")) if path else None
    return PLACEHOLDER.search(str(values)) is not None


def _lasting(text: str) -> str:
    """The scratch ledger's entry numbers and pseudonyms mean nothing once it is gone."""
    return PSEUDONYM.sub(r"[\g<type>]", re.sub(r" \(entry \d+\)", "", text))


def _list(listed: list[T], item: T) -> None:
    if len(listed) < MAX_LISTED:
        listed.append(item)


@contextmanager
def playing(policy: PolicySource, within: str | None = None) -> Iterator[Player]:
    with tempfile.TemporaryDirectory(prefix="sayso-replay-", dir=within) as folder:
        player = Player(Policy.load(policy), folder)
        with player.guard:
            yield player


def replay(transcripts: Iterable[Transcript], policy: PolicySource) -> ReplayReport:
    with playing(policy) as player:
        player.play_all(transcripts)
    player.check_spelling()
    return player.report
