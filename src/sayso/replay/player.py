"""Playing transcripts through the real pipeline, each run under a fresh grant.

No tool runs, and only a scratch ledger is written.
"""

import re
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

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
from sayso.replay.replies import ReplyCheck
from sayso.replay.report import QuotedReply, ReplayedCall, ReplayReport, add_example
from sayso.replay.served_user import first_named_user, user_arguments
from sayso.replay.transcripts import Transcript
from sayso.replies import KnownTool
from sayso.sanitize import PSEUDONYM
from sayso.sanitize.findings import PLACEHOLDER
from sayso.spelling import did_you_mean, misspelling_of

Names = defaultdict[str, set[str]]  # of the arguments in the calls of each tool
UNTIMED = ("not_before", "windows", "rate")  # a transcript does not say when its calls were made
UNRECORDED = (
    "holds for untrusted content",
    "rules on personal data",
    "model calls",
    "replies",
)  # by a ledger
_LOST_TOUCH = r"(?i)timed? ?out|connection"
_MAX_ARGUMENT_NAMES = 1000


class _RecordedFailure(Exception):
    pass


def _uncharged_units(policy: Policy) -> list[str]:
    """The budgets' units that only model calls, or a `cost` in the agent's code, could spend.

    A unit that is another spelling of a charged one is left for the guard to refuse.
    """
    charged = [unit for traits in policy.traits.values() for unit in traits.cost or ()]
    spellings = {unit.lower().rstrip("s") for unit in ("calls", *charged)}
    return sorted(unit for unit in policy.ceiling.units if unit.lower().rstrip("s") not in spellings)


class Player:
    """Plays runs under one policy, and keeps the report on them."""

    def __init__(self, policy: Policy, folder: str) -> None:
        untimed = [key for key in UNTIMED if getattr(policy.ceiling, key) is not None]
        self.report = ReplayReport(not_checked=untimed)
        if policy.ceiling.per_user:  # a transcript does not say whom it served
            self.report.not_checked.append("per_user")
        self._user_arguments = user_arguments(policy.ceiling)
        if self._user_arguments:
            self.report.not_checked.append("whether the first user that a run names is its own")
        if any(rule.total for rule in policy.ceiling.approval.values()):
            self.report.not_checked.append("running totals across runs")
        policy = policy.without(*UNTIMED, "ttl", "per_user")
        uncharged = _uncharged_units(policy)
        self.report.not_checked += [f"costs in {unit}" for unit in uncharged]
        self.policy = policy.without_budgets_in(uncharged)
        if self.policy.ceiling.tools is None:
            raise ConfigError(f"{policy.name} grants no tool: add a table such as [tools.read_file]")
        self.human = Identity.generate("the policy")
        self.agent = Identity.generate("the agent")
        now = time.time()
        self.guard = Guard(
            folder,
            roots=[self.human.public],
            policy=self.policy.without("budget"),  # each run's grant has it already
            ledger="",
            tsa="",
            notify=False,
            durability="process",
            clock=lambda: now,
        )
        self.describe = lru_cache(4096)(
            lambda name: self.guard.state.describe(name[:MAX_NAME], register=False)
        )
        self.seen: Names = defaultdict(set)

    def play(self, transcript: Transcript) -> Iterator[ReplayedCall]:
        """Play one run, and yield the decision on each call."""
        from_ledger = transcript.from_ledger
        if from_ledger and UNRECORDED[0] not in self.report.not_checked:
            self.report.not_checked += UNRECORDED
        check = self._task_check(transcript)
        now = self.guard.clock()
        grant = Grant.issue(self.human, to=self.agent.public, policy=self.policy, ttl="1h", now=now)
        events = list(transcript.events) if self._user_arguments else transcript.events
        user = first_named_user(events, self._user_arguments) if self._user_arguments else None
        run = self.guard.start(self.agent, grant, done=check, user=user)
        offered = [self._known_tool(tool.name, tool.description) for tool in transcript.tools]
        replies = ReplyCheck(offered, self._known_tool)
        refused_before = self.report.held + self.report.denied
        # Logs reuse call ids, so a result answers the oldest open call with its id.
        waiting: defaultdict[str | None, deque[CallRequest | OpenCall]] = defaultdict(deque)
        number = 0
        for event in events:
            if not from_ledger:
                replies.follow(event)
            if isinstance(event, Said):
                run.told(event.text)
            elif isinstance(event, Returned):
                self._result(run, check, waiting[event.id].popleft() if waiting[event.id] else None, event)
            elif isinstance(event, Called) and not (from_ledger and event.tool.startswith(MODEL)):
                number += 1
                decision = ReplayedCall(transcript.id, number, event.tool, "allowed")
                waiting[event.id].append(self._call(run, event, decision, from_ledger))
                yield decision
        self.report.stopped_runs += self.report.held + self.report.denied > refused_before
        self._end(transcript.id, run, replies)

    def play_all(self, transcripts: Iterable[Transcript]) -> None:
        """Play every run, for the report alone."""
        for transcript in transcripts:
            deque(self.play(transcript), maxlen=0)

    def add(self, later: ReplayReport, seen: Names) -> None:
        """Take in what another player found in the runs that follow."""
        self.report.add(later)
        for tool, names in seen.items():
            self.seen[tool] |= names

    def _task_check(self, transcript: Transcript) -> TaskCheck | None:
        if transcript.expected is None:
            return None
        writes = [write for write in transcript.expected if self.describe(write.tool).is_write]
        return TaskCheck({"writes": writes}, doubt_notes=True)

    def _known_tool(self, name: str, description: str = "") -> KnownTool:
        tool = self.describe(name)
        return KnownTool(name, description, tuple(tool.traits.words or ()), tool.is_write)

    def _call(
        self, run: Run, event: Called, decision: ReplayedCall, from_ledger: bool
    ) -> CallRequest | OpenCall:
        request = self.guard.request(run, self.describe(event.tool), event.arguments)
        is_named = event.tool in (self.policy.ceiling.tools or ())
        if is_named and len(self.seen[event.tool]) < _MAX_ARGUMENT_NAMES:
            self.seen[event.tool].update(request.call.arguments)
        result: CallRequest | OpenCall = request
        try:
            result = pipeline.admit(request)
        except Unavailable:
            raise
        except Denied as refusal:
            decision.tool = _lasting(self.guard.recorder.redaction.text(request.tool.name))
            _note_refusal(decision, refusal)
            if from_ledger and _is_redacted(request.call, refusal.argument):
                decision.decision = "unjudged"
        self.report.count_call(decision, request.tool.is_write)
        return result

    def _result(
        self, run: Run, check: TaskCheck | None, call: CallRequest | OpenCall | None, event: Returned
    ) -> None:
        if isinstance(call, OpenCall):
            with suppress(Unproven):
                if event.failed:
                    call.fail(_RecordedFailure(event.content))
                else:
                    call.finish(event.content)
            # In a recording, an error is the tool's word that it did nothing, unless it lost touch.
            if check and event.failed and not re.search(_LOST_TOUCH, str(event.content)):
                check.settled(call.entry)
            self.report.screened += bool(call.findings)
            return
        # In the recording a refused call did run: the agent read its result, and its write did happen.
        if event.content and call:
            run.state.recall_result(call.tool, event.content, call.tool.name, call.call.arguments)
        elif event.content:
            run.saw(event.content, "the transcript")
        if call and check and call.tool.is_write and not event.failed:
            check.wrote(call.call)

    def _end(self, name: str, run: Run, replies: ReplyCheck) -> None:
        report = self.report
        with suppress(Unproven):
            run.end()
        report.runs += 1
        if (verdict := run.verdict) is not None:
            report.tasks[verdict.status] += 1
            found = {"run": name, "status": verdict.status, "reason": _lasting(verdict.reason)}
            add_example(report.verdicts, found)
        report.replies[replies.end()] += 1
        redact = self.guard.recorder.redaction.text
        for claim in replies.claims:
            if claim["status"] != "confirmed":
                listed = report.false_replies if claim["status"] == "refuted" else report.unverified_replies
                sentence = _lasting(redact(claim["text"]))
                add_example(listed, QuotedReply(name, sentence, _lasting(redact(claim["reason"]))))

    def check_spelling(self) -> None:
        """Raise if a rule names an argument that no call has, but which is nearly one in use."""
        for tool, seen in self.seen.items():
            ceiling = self.policy.ceiling
            paths = [*(ceiling.tools or {})[tool], *self.policy.traits_of(tool).arguments_named()]
            paths += ceiling.approval[tool].above if tool in ceiling.approval else ()
            for name in {path.partition(".")[0] for path in paths} - seen:
                if close := misspelling_of(name, seen):
                    slip = f"no call has an argument {name!r}; {did_you_mean(close)}"
                    raise ConfigError(f"{self.policy.name}: tools.{tool}: {slip}")


def _note_refusal(decision: ReplayedCall, refusal: Denied) -> None:
    decision.code = refusal.code
    decision.rules = list(refusal.rules)
    if isinstance(refusal, Held):
        decision.decision = "held"
        decision.reason = _lasting(refusal.cause)
        decision.fixes = [_lasting(fix) for fix in refusal.fixes]
    else:
        decision.decision = "denied"
        decision.reason = _lasting(refusal.reason)


def _is_redacted(call: Call, path: str) -> bool:
    """Whether the argument at this path holds a placeholder, so that its real value is unknown."""
    values = select(call.arguments, path.split(".")) if path else None
    return PLACEHOLDER.search(str(values)) is not None


def _lasting(text: str) -> str:
    """Remove the scratch ledger's entry numbers and pseudonyms, which mean nothing once it is gone."""
    return PSEUDONYM.sub(r"[\g<type>]", re.sub(r" \(entry \d+\)", "", text))


@contextmanager
def playing(policy: PolicySource, within: str | None = None) -> Iterator[Player]:
    """Yield a player whose scratch home, in the folder `within`, is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="sayso-replay-", dir=within) as folder:
        player = Player(Policy.load(policy), folder)
        with player.guard:
            yield player


def replay(transcripts: Iterable[Transcript], policy: PolicySource) -> ReplayReport:
    """Return what the policy would have decided in these runs, and whether their replies were true."""
    with playing(policy) as player:
        player.play_all(transcripts)
    player.check_spelling()
    return player.report
