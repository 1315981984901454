"""Mistakes that a valid policy can still hold."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from sayso.authority.call import Call
from sayso.authority.limits import MODEL, names_tool
from sayso.authority.policy import Policy
from sayso.drafting.survey import Survey, ToolUsage
from sayso.replay import Transcript
from sayso.replay.player import playing
from sayso.spelling import did_you_mean, misspelling_of


class LintFinding(Struct):
    """A mistake, which is a `problem` if it is sure and a `note` if it may be meant."""

    level: Literal["problem", "note"]
    code: str
    place: str
    message: str


def _unknown(kind: str, place: str, name: str, known: Collection[str], is_listed: bool) -> LintFinding:
    """Calls show only what was used, so there a name is surely wrong only if it is nearly another."""
    close = misspelling_of(name, known)
    message = f"the server lists no such {kind}" if is_listed else f"no recorded call has this {kind}"
    message += f"; {did_you_mean(close)}" if close else ""
    return LintFinding("problem" if close or is_listed else "note", f"unknown_{kind}", place, message)


def _names(policy: Policy, tools: dict[str, ToolUsage]) -> Iterator[LintFinding]:
    granted = policy.ceiling.tools or {}
    approval = policy.ceiling.approval
    others = [name for name in tools if not any(names_tool(pattern, name) for pattern in granted)]
    for name in others:
        if tools[name].calls and not name.startswith(MODEL):
            yield LintFinding("note", "not_granted", f"tools.{name}", "was called, but is not granted")
    is_listed = any(usage.listed for usage in tools.values())
    for pattern, rules in granted.items():
        place = f"tools.{pattern}"
        named = [tools[name] for name in tools if names_tool(pattern, name)]
        if not named:
            yield _unknown("tool", place, pattern, others, is_listed and "/" not in pattern)
        paths = [*rules, *policy.traits_of(pattern).arguments_named()]
        if asks := approval.get(pattern):
            paths += filter(None, [*asks.above, *asks.total, asks.per])
        wanted = {path.partition(".")[0] for path in paths} - {"*"}
        for usage in named:
            known = {*usage.arguments.members, *usage.properties}
            for name in sorted(wanted - known):
                yield _unknown("argument", f"{place}: {name}", name, known, bool(usage.listed))
            wanted &= known


def _tool(policy: Policy, tool: str) -> Iterator[LintFinding]:
    limits = policy.ceiling
    traits = policy.traits_of(tool)
    place = f"tools.{tool}"
    rules = [
        pair
        for name, given in (limits.tools or {}).items()
        if names_tool(name, tool)
        for pair in given.items()
    ]
    approvals = [rule for name, rule in limits.approval.items() if names_tool(name, tool)]
    for path, rule in rules:
        tests = [test for same, other in rules if same == path for test in other.tests()]
        if rule.one_of is not None and not any(all(t(v, Call(tool, {})) for t in tests) for v in rule.one_of):
            yield LintFinding(
                "problem", "cannot_pass", f"{place}.args.{path}", "no value meets all its rules"
            )
        if any(rule.max is not None and path in a.above and a.above[path] >= rule.max for a in approvals):
            message = f"nobody is ever asked: {path} above {rule.max} is refused outright"
            yield LintFinding("problem", "cannot_fire", f"{place}.approval", message)
    if traits.effect == "read" or limits.posture == "restricted":
        return
    is_metered = not limits.units.isdisjoint(traits.cost or ())
    if limits.posture == "locked":
        yield LintFinding("problem", "cannot_pass", place, "is a write, and the posture allows only reads")
    elif traits.effect in ("fetch", "change") or traits.uses_system:
        return  # its owner has said that little is at stake, or the `shell` limits bound it
    elif not (approvals or is_metered or any(rule.bounds() or rule.matches for _, rule in rules)):
        is_open = limits.posture == "open"
        message = "is a write with no bound, approval or budget" + "; only taint can hold it" * (not is_open)
        yield LintFinding("problem" if is_open else "note", "unbounded_write", place, message)


def _refusing_rules(policy: Policy) -> Iterator[str]:
    """Each rule that can refuse or hold a call, as a refusal names it."""
    limits = policy.ceiling
    for pattern, constraints in (limits.tools or {}).items():
        for path in constraints:
            yield f"tools.{pattern}.args.{path}"
    for pattern, asks in limits.approval.items():
        if asks.above or not asks.total:  # a total builds up over many runs, and each is replayed alone
            yield f"tools.{pattern}.approval"
    for unit in sorted(limits.budget):
        yield f"budget.{unit}"
    for unit in sorted(limits.per_trace):  # a replay knows no users, so it cannot judge `per_user`
        yield f"per_trace.{unit}"
    if limits.hosts is not None:
        yield "hosts"


def lint(policy: Policy, transcripts: Iterable[Transcript], survey: Survey) -> list[LintFinding]:
    """Return the findings, problems first. `survey` may hold tool lists, or gain them as runs are read."""
    idle = dict.fromkeys(_refusing_rules(policy))
    with playing(policy) as player:
        for transcript in transcripts:
            for decision in player.play(transcript._replace(events=survey.watching(transcript))):
                for rule in decision.rules:
                    idle.pop(rule, None)
    findings = [finding for tool in policy.ceiling.tools or () for finding in _tool(policy, tool)]
    charged = {unit for traits in policy.traits.values() for unit in traits.cost or ()}
    charged |= {"calls", "tokens", *(["usd"] if policy.ceiling.models else [])}
    for unit in sorted(policy.ceiling.units - charged):
        message = "no `cost` here charges it; unless your code declares one, runs will not start"
        findings.append(LintFinding("note", "cannot_fire", f"budget.{unit}", message))
    findings += _names(policy, survey.tools) if survey.tools else ()
    if calls := player.report.calls:
        findings += [
            LintFinding("note", "never_fired", at, f"stopped none of {calls:,} calls") for at in idle
        ]
    return sorted(findings, key=lambda finding: finding.level != "problem")
