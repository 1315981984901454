"""The approvals that a chain's own rules ask for. The pipeline and verification both use this."""

import hashlib
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from sayso.authority.approval_rules import Approval
from sayso.authority.keys import PublicKey
from sayso.authority.limits import names_tool
from sayso.authority.refusals import Need
from sayso.authority.rules import Layer, Rules

TOTALS = "total:"  # starts the name of every counter that holds a running total


class RunningTotal(NamedTuple):
    """One sum that a rule keeps."""

    counters: str  # starts the names of its counters, of which there is one for each user and value of `per`
    path: str
    threshold: Decimal
    rule: Approval
    need: Need  # what it takes to go above the threshold


def approval_needs(
    rules: Rules, tool: str, arguments: dict[str, Any], *, numbers_only: bool = False
) -> list[Need]:
    """One need for each approval rule that applies to the call, totals aside. See `Approval.applies_to`."""
    needs = []
    for layer, pattern, rule in _rules_for(rules, tool):
        when = rule.applies_to(arguments, numbers_only=numbers_only)
        if when is not None:
            needs.append(_need(rules, layer, rule, tool + when, f"tools.{pattern}.approval"))
    return needs


def running_totals(rules: Rules, tool: str) -> list[RunningTotal]:
    """The sums that a call of this tool adds to. A renewal goes on with the sums of the link it renews."""
    totals = []
    for layer, pattern, rule in _rules_for(rules, tool):
        for path, threshold in rule.total.items():
            owner = next((link.lineage for link in rules.chain if link.id == layer.link), "policy")
            identity = [rules.chain[0].lineage, owner, pattern, path, rule.per, rule.per_user]
            name = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]
            what = f"{tool} when {path} comes to more than {threshold} in total"
            if groups := [group for group in ("user" * rule.per_user, rule.per) if group]:
                what += f" for one {' and '.join(groups)}"
            need = _need(rules, layer, rule, what, f"tools.{pattern}.approval.total")
            totals.append(RunningTotal(f"{TOTALS}{name}:", path, threshold, rule, need))
    return totals


def _rules_for(rules: Rules, tool: str) -> Iterator[tuple[Layer, str, Approval]]:
    for layer in rules.layers:
        for pattern, rule in layer.limits.approval.items():
            # The root often signs the policy itself, and its rule must not count twice.
            is_repeat = not layer.link and rule == rules.layers[0].limits.approval.get(pattern)
            if names_tool(pattern, tool) and not is_repeat:
                yield layer, pattern, rule


def _need(rules: Rules, layer: Layer, rule: Approval, what: str, place: str) -> Need:
    keys = tuple(map(PublicKey.parse, rule.by)) or (*layer.superiors, *rules.approvers)
    source = f"{layer.who}'s grant" if layer.link else layer.who
    return Need(f"{source} requires approval for {what}", keys, rule.need, rule=place, by_name=bool(rule.by))
