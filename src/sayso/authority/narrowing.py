"""Comparing and merging limits, for people's convenience.

Safety never rests on this file: every link is checked on every call, however it was made.
"""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from msgspec import UNSET, Struct

from sayso.authority.call import identity_of, show
from sayso.authority.constraints import Constraint
from sayso.authority.hosts import WEB_SCHEMES, covers, patterns_for
from sayso.authority.keys import PublicKey
from sayso.authority.limits import POSTURES, Limits, Posture, names_tool
from sayso.authority.link import Link
from sayso.authority.paths import folder_prefix
from sayso.authority.times import Window, parse_rate
from sayso.errors import Denied


def _covers_host(entry: str, other: str) -> bool:
    """Whether one entry of `hosts` allows all that another does."""
    if entry in ("*", other):
        return True
    scheme, _, host = other.rpartition("://")
    for each in (scheme,) if scheme else WEB_SCHEMES:
        patterns = patterns_for((entry,), each)
        if not (covers(patterns, host, "") or covers(patterns, host.rpartition(":")[0], "")):
            return False
    return True


def _inside(folder: str, parents: Sequence[str]) -> bool:
    if ".." not in folder and any(f"{folder}/".startswith(f"{parent}/") for parent in parents):
        return True
    return folder_prefix(folder).startswith(tuple(map(folder_prefix, parents)))


def _wider_constraint(asked: Constraint, given: Constraint) -> bool:
    if asked.max is not None and given.max is not None and asked.max > given.max:
        return True
    if asked.min is not None and given.min is not None and asked.min < given.min:
        return True
    wanted = asked.one_of if asked.equals is UNSET else (asked.equals,)
    listed = given.one_of if given.equals is UNSET else (given.equals,)
    if wanted and listed is not None and not set(map(identity_of, wanted)) <= set(map(identity_of, listed)):
        return True
    if asked.under and given.under is not None and not all(_inside(f, given.under) for f in asked.under):
        return True
    if given.domains is not None and not all(covers(given.domains, name, "") for name in asked.domains or ()):
        return True
    if asked.format and given.format and asked.format != given.format:
        return True
    if asked.optional and not given.optional:
        return True
    return given.hosts is not None and any(_beyond(asked.hosts, given.hosts, _covers_host))


def _beyond(asked: Any, given: Any, includes: Callable[[str, str], bool]) -> list[str]:
    return [name for name in asked or () if not any(includes(each, name) for each in given)]


def _widenings(asked: Limits, link: Link, now: float) -> Iterator[str]:
    given = link.limits
    # A ttl that only outlasts what is left of the parent's is no mistake: the parent's expiry cuts it short.
    if (
        asked.expires
        and given.expires
        and asked.expires - max(now, asked.not_before or 0) > given.expires - link.issued + 1
    ):
        yield "a longer ttl"
    if asked.tools and given.tools is not None:
        for name in _beyond(asked.tools.keys() - given.tools.keys(), given.tools, names_tool):
            yield f"the tool {name}"
        for name, constraints in asked.tools.items():
            for path, old in given.tools.get(name, {}).items():
                if constraints.get(path, old) != old and _wider_constraint(constraints[path], old):
                    yield f"{constraints[path]} for {name}'s {path}"
    for allowance in asked.allowances():
        if any(map(allowance.exceeds, given.allowances())):
            yield f"a budget of {allowance}"
    if asked.shell and given.shell:
        for kind in asked.shell.allow:
            if kind not in given.shell.allow:
                yield f"the shell action {kind}"
        for folder in (asked.shell.project, *asked.shell.write):
            if not _inside(folder, (given.shell.project, *given.shell.write)):
                yield f"shell writes in {show(folder)}"
    if asked.hosts and given.hosts is not None:
        for host in _beyond(asked.hosts, given.hosts, _covers_host):
            yield f"the host {show(host)}"
    if asked.models and given.models is not None:
        for name in _beyond(asked.models, given.models, names_tool):
            yield f"the model {name}"
    if asked.rate and given.rate:
        (count, span) = parse_rate(asked.rate)
        (old_count, old_span) = parse_rate(given.rate)
        if count > old_count and count / span > old_count / old_span:
            yield f"a rate of {asked.rate}"
    if asked.depth is not None and given.depth is not None and asked.depth > given.depth:
        yield f"a depth of {asked.depth}"
    if asked.posture and given.posture and POSTURES.index(asked.posture) < POSTURES.index(given.posture):
        yield f"the posture {asked.posture}"


def delegations_left(links: Sequence[Link]) -> int | None:
    """How many more keys the chain may pass through; negative if it has passed through too many."""
    left = None
    for link in links:
        if left is not None and link.holder != link.issuer:  # narrowing one's own grant is no delegation
            left -= 1
        depth = 0 if link.limits.posture == "locked" else link.limits.depth
        if depth is not None and (left is None or depth < left):
            left = depth
    return left


def refuse_wider(links: Sequence[Link], asked: Limits, delegate: PublicKey, now: float) -> None:
    """Raise `Denied` if a link with these limits would plainly promise more than `links` allow."""
    holder = links[-1].holder
    left = delegations_left(links)
    if left is not None and left < 1 and delegate != holder:
        raise Denied(f"{holder.name} may not delegate: the grant allows no further delegation", code="depth")
    if asked.approvers:
        raise Denied("only a root grant can name approvers", code="wider")
    for link in links:
        for widening in _widenings(asked, link, now):
            raise Denied(
                f"{holder.name} may not pass on {widening}: {link.issuer.name} allowed less", code="wider"
            )


class InForce(Struct, frozen=True):
    """What several sets of limits come to together. None means unbounded."""

    not_before: float | None
    expires: float | None
    windows: tuple[tuple[Window, ...], ...]  # one of each group must hold
    tools: dict[str, dict[str, tuple[Constraint, ...]]]
    budget: dict[str, Decimal]  # the smallest in each unit, whatever its period and whoever shares it
    rates: tuple[str, ...]
    depth: int | None
    hosts: tuple[str, ...] | None
    models: tuple[str, ...] | None
    pinned: bool
    posture: Posture
    approval: tuple[str, ...]  # the tools that have an approval rule


def _common(lists: list[Any], includes: Callable[[str, str], bool]) -> tuple[str, ...]:
    names = dict.fromkeys(name for names in lists for name in names)
    return tuple(n for n in names if all(n in given or any(includes(g, n) for g in given) for given in lists))


def tightest_posture(sets: Sequence[Limits]) -> Posture:
    """The strictest posture that any of the limits names."""
    return max((s.posture for s in sets if s.posture), key=POSTURES.index, default="cautious")


def smallest_budgets(sets: Sequence[Limits]) -> dict[str, Decimal]:
    """The smallest budget in each unit, which is the most that any one call could cost."""
    smallest: dict[str, Decimal] = {}
    for limits in sets:
        for _, unit, total, _ in limits.allowances():
            smallest[unit] = min(total, smallest.get(unit, total))
    return smallest


def in_force(sets: Sequence[Limits], depth: int | None) -> InForce:
    """Merge several sets of limits, to show them to a person."""
    tool_lists = [s.tools for s in sets if s.tools is not None]
    model_lists = [s.models for s in sets if s.models is not None]
    host_lists = [s.hosts for s in sets if s.hosts is not None]
    tools: dict[str, dict[str, tuple[Constraint, ...]]] = {
        name: {} for name in _common(tool_lists, names_tool)
    }
    wildcards = [[pattern for pattern in given if pattern.endswith("*")] for given in tool_lists]
    for name, merged in tools.items():
        tables = (
            given[pattern]
            for given, prefixes in zip(tool_lists, wildcards, strict=True)
            for pattern in (name, *prefixes)
            if pattern in given and names_tool(pattern, name)
        )
        for constraints in tables:
            for path, constraint in constraints.items():
                if constraint not in merged.get(path, ()):
                    merged[path] = (*merged.get(path, ()), constraint)
    posture = tightest_posture(sets)
    hosts = _common(host_lists, _covers_host) if host_lists else None
    return InForce(
        not_before=max((s.not_before for s in sets if s.not_before is not None), default=None),
        expires=min((s.expires for s in sets if s.expires is not None), default=None),
        windows=tuple(s.windows for s in sets if s.windows is not None),
        tools=tools,
        budget=smallest_budgets(sets),
        rates=tuple(dict.fromkeys(s.rate for s in sets if s.rate)),
        depth=depth,
        hosts=() if posture == "locked" else hosts,
        models=_common(model_lists, names_tool) if model_lists else None,
        pinned=any(s.pinned for s in sets),
        posture=posture,
        approval=tuple(dict.fromkeys(tool for s in sets for tool in s.approval)),
    )
