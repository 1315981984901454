"""What to tell a human about a held call: each doubtful value, and the policy lines that would let it pass.

Together the lines pass this very call. Each is the narrowest kind that fits without quoting an address or an
account, since advice is shown redacted. A line that gives up a defence comes with a warning that says so.
"""

import posixpath
import re
from typing import Any, NamedTuple

from sayso.authority.addresses import addresses_in, domain_of, is_public_mail
from sayso.authority.amounts import number
from sayso.authority.call import leaves, select, show
from sayso.authority.formats import format_of
from sayso.authority.hosts import url_allowed
from sayso.authority.refusals import Doubt
from sayso.authority.toml_spelling import toml, toml_key
from sayso.authority.usual_values import ANYONE_AT, UsualValues
from sayso.taint.links import as_link
from sayso.taint.provenance import Sources
from sayso.taint.records import RecentRecords
from sayso.taint.tracing import Path, Tracing, Untraced, is_whole_argument
from sayso.taint.untrusted import Untrusted
from sayso.taint.values import spelled

MAX_DOUBTS = 100
_DOUBTS_IN_REASON = 3
_MAX_SEARCHES = 20  # each one reads all recent untrusted text
_MAX_BOUNDS = 10  # with more doubtful paths than this, their arguments are treated as wholes
_LARGEST_AMOUNT = 1_000_000  # a larger number is more likely an id or an account
_APPROVE_INSTEAD = 'to pass only this value from now on, approve the call with the scope "always" instead'
_REMARKS = {
    "link": ", and is a link to a host that nobody trusted has named",
    "command": ", and is a host that flagged text named",
    "mentioned": ", and a field vouches for no value that untrusted prose may have mentioned",
    "deletion": ", and a field alone never vouches for a deletion",
    "undescribed": ", and a field alone never vouches for a tool that nobody has described",
    "choice": ", and this conversation has followed as many untrusted links as it may",
}


class Fix(NamedTuple):
    """One line of policy, after the name of its table."""

    line: str
    warning: str = ""


class Explanation(NamedTuple):
    """Why a call is held, and what would let it pass."""

    reason: str
    doubts: list[Doubt]
    advice: str
    fixes: tuple[str, ...]


def explain(
    tracing: Tracing, sources: Sources, untrusted: Untrusted, records: RecentRecords, first_source: str
) -> Explanation:
    """Explain a call that did not pass. `first_source` is what first tainted the run."""
    doubts = [
        _doubt(each, sources, untrusted, first_source, is_searched=index < _MAX_SEARCHES)
        for index, each in enumerate(tracing.untraced[:MAX_DOUBTS])
    ]
    causes = [doubt.explanation for doubt in doubts[:_DOUBTS_IN_REASON]]
    if len(tracing.untraced) > _DOUBTS_IN_REASON:
        causes.append(f"and {len(tracing.untraced) - _DOUBTS_IN_REASON} more")
    cause = "; ".join(causes) or f"nothing in this write has a trusted source, and {first_source} came first"
    fixes = _fixes(tracing, sources, untrusted, records)
    lines = [f"`{fix.line}` ({fix.warning})" if fix.warning else f"`{fix.line}`" for fix in fixes]
    notation = ". The name in brackets is the table to set it in" if fixes[0].line.startswith("[") else ""
    return Explanation(
        f"untrusted content may be steering it: {cause}",
        doubts,
        f"The policy's owner can let such a call pass with {' and '.join(lines)}{notation}",
        tuple(fix.line for fix in fixes),
    )


def _doubt(
    untraced: Untraced, sources: Sources, untrusted: Untrusted, first_source: str, *, is_searched: bool
) -> Doubt:
    path = ".".join(untraced.path)
    value = untraced.value
    origin = untrusted.origin_of(value) if is_searched and type(value) is not bool else None
    if flagged := untrusted.flagged_in(value, sources.was_told):
        came = f"came from text that the screen flagged in {flagged}"
    elif origin:
        came = f"came from {origin.source}"
    else:
        came = f"has no trusted source, and {first_source} came first"
    what = f"{show(value)} in {path}" if untraced.cause in ("link", "command") else f"{path}={show(value)}"
    remark = _REMARKS.get(untraced.cause, "")
    return Doubt(path, value, f"{what} {came}{remark}", origin.sentence if origin else "")


def _fixes(tracing: Tracing, sources: Sources, untrusted: Untrusted, records: RecentRecords) -> list[Fix]:
    call = tracing.subject.call
    by_path: dict[Path, list[Untraced]] = {}
    for untraced in tracing.untraced:
        by_path.setdefault(untraced.path, []).append(untraced)

    narrow: dict[Path, list[Fix]] = {}
    content = set()
    for path, group in by_path.items():
        if path[0] in call.content:
            continue
        found = []
        if len(by_path) <= _MAX_BOUNDS:
            found = _named_field_fixes(tracing, group, records)
            found = found or _narrow_fixes(tracing, group, sources, untrusted)
        if found:
            narrow[path] = found
        else:
            content.add(path[0])
    fixes = [fix for path, found in narrow.items() if path[0] not in content for fix in found]

    if content & tracing.subject.judged:
        return [Fix('posture = "open"', "nothing is traced then, in any tool, so approve the call instead")]
    table = _table("tools", call.tool)
    if not (fixes or tracing.traced - content or call.effect == "change"):
        if call.effect == "fetch":
            return [Fix(f'{table} effect = "read"', "it could then send anything to any host")]
        warning = (
            "no argument is traced then, so only if it is a small, reversible step that reaches nobody else"
        )
        if tracing.untraced:
            warning += f"; {_APPROVE_INSTEAD}"
        return [Fix(f'{table} effect = "change"', warning)]
    if content:
        names = " or ".join(sorted(content))
        warning = f"untrusted content could then choose {names}, so never for a destination or a target"
        warning += f"; {_APPROVE_INSTEAD}"
        fixes.append(Fix(f"{table} content = {toml(sorted(content | call.content))}", warning))
    linked = {path[0] for path in by_path if path[0] in call.content}
    linked |= {name for name in content if any(map(tracing.strangers_links, leaves(call.arguments[name])))}
    if linked:
        names = toml(sorted(linked | tracing.subject.any_links))
        fixes.append(Fix(f"{table} any_links = {names}", "it could then pass on a stranger's links"))
    return list(dict.fromkeys(fixes))


def _named_field_fixes(tracing: Tracing, group: list[Untraced], records: RecentRecords) -> list[Fix]:
    """Lines that trust a look-up's fields by name, for values that prose also mentions. There may be none."""
    if len(group) > _MAX_SEARCHES:
        return []
    arguments = [value for _, value in tracing.subject.call.steering()]
    fixes = []
    for _, value, cause in group:
        look_up = records.look_up_of(value, arguments) if cause == "mentioned" else None
        if look_up is None:
            return []
        warning = (
            "whatever these fields hold is then trusted, so do this only if no outsider can write them;"
            " add any other field of that tool that must stay trusted"
        )
        fixes.append(Fix(f"{_table('tools', look_up.tool)} trusted = {toml(look_up.fields)}", warning))
    return fixes


def _narrow_fixes(
    tracing: Tracing, group: list[Untraced], sources: Sources, untrusted: Untrusted
) -> list[Fix]:
    """Lines that pass the values at one path, and still check them. There may be none."""
    call = tracing.subject.call
    path = group[0].path
    if any(each.cause in ("flagged", "key", "command") for each in group):
        return []
    # A bound applies to every value at its path, also to those that traced.
    values = select(call.arguments, path) if not any("." in step for step in path) else None
    bounds = _bounds(values) if values else []
    is_destination = any(fix.warning for fix in bounds)
    prefers_fields = (is_destination or not bounds) and call.effect != "delete" and len(group) <= MAX_DOUBTS
    if prefers_fields and (fixes := _field_fixes(tracing, group, sources, untrusted)):
        return fixes
    if fixes := _usual_fixes(tracing, group):
        return fixes
    if values and not bounds and call.effect == "delete" and all(type(value) is str for value in values):
        bounds = [Fix(f"one_of = {toml(values)}", "no other target is allowed then")]
    table = _table("tools", call.tool, "args", *path)
    return [Fix(f"{table} {fix.line}", fix.warning) for fix in bounds]


def _usual_fixes(tracing: Tracing, group: list[Untraced]) -> list[Fix]:
    """A line that lists these values as usual, which refuses no other. There may be none."""
    call = tracing.subject.call
    path = group[0].path
    values = [each.value for each in group]
    if not is_whole_argument(path) or any(type(value) is not str or "*" in value for value in values):
        return []
    listed = tracing.subject.usual.get(path[0])
    if all(map(addresses_in, values)) and call.effect != "delete":
        added = [ANYONE_AT + domain for domain in _domains(values)]
        warning = _warning_for_domains(_domains(values))
    elif listed or call.effect == "delete":
        added = values
        warning = "untrusted content could then choose any of these"
    else:
        return []
    entries = sorted({*(listed or UsualValues()).entries(), *added}, key=str)
    table = _table("tools", call.tool, "usual")
    return [Fix(f"{table} {toml_key(path[0])} = {toml(entries)}", warning)]


def _domains(values: list[str]) -> list[str]:
    return sorted({domain_of(address) for value in values for address in addresses_in(value)})


def _warning_for_domains(domains: list[str]) -> str:
    warning = "untrusted content could then choose any address there"
    if any(map(is_public_mail, domains)):
        return f"{warning}, and anyone can open one; {_APPROVE_INSTEAD}"
    return warning


def _field_fixes(
    tracing: Tracing, group: list[Untraced], sources: Sources, untrusted: Untrusted
) -> list[Fix]:
    """Lines that let plain fields vouch for all of these values. There may be none."""
    fixes = []
    for path, value, cause in group:
        if cause == "undescribed":
            continue
        tool = untrusted.tool_with_field(value)
        if not tool or tracing.is_mentioned(path, value) or sources.was_planted(value):
            return []
        warning = "untrusted content could then choose among the values in its fields"
        fixes.append(Fix(f'{_table("tools", tool)} trusted = "fields"', warning))
    if not tracing.subject.is_described:
        table = _table("tools", tracing.subject.call.tool)
        fixes.append(Fix(f'{table} effect = "write"', "only if it deletes nothing"))
    return fixes


def _bounds(values: list[Any]) -> list[Fix]:
    """The constraints that allow all of these values, without their table."""
    if all(type(value) is bool for value in values):
        return [Fix("one_of = [true, false]")]
    if any(type(value) is not str for value in values):
        return _number_bounds(values)
    formats = set(map(format_of, values))
    if len(formats) == 1 and None not in formats:
        return [Fix(f"format = {toml(formats.pop())}")]
    if all(map(addresses_in, values)):
        warning = f"others are then refused, and {_warning_for_domains(_domains(values))}"
        return [Fix(f"domains = {toml(_domains(values))}", warning)]
    hosts = sorted({link.host for link in map(as_link, values) if link})
    if all(url_allowed(hosts, value) for value in values):
        warning = "anything could then be sent to that host, and others are refused"
        return [Fix(f"hosts = {toml(hosts)}", warning)]
    if all(re.fullmatch(r"(/\w[\w .-]*){2,}", value) for value in values):
        folders = sorted(set(map(posixpath.dirname, values)))
        warning = "untrusted content could then choose any file there, and others are refused"
        return [Fix(f"under = {toml(folders)}", warning)]
    return []


def _number_bounds(values: list[Any]) -> list[Fix]:
    amounts = [amount for amount in map(number, values) if amount is not None]
    if len(amounts) < len(values) or max(map(abs, amounts)) > _LARGEST_AMOUNT:
        return []
    warning = "untrusted content could then choose any number up to that, so never for an id"
    bounds = [Fix(f"max = {spelled(max(0, *amounts))}", warning)]
    if min(amounts) < 0:
        bounds.append(Fix(f"min = {spelled(min(amounts))}"))
    return bounds


def _table(*names: str) -> str:
    return f"[{'.'.join(map(toml_key, names))}]"
