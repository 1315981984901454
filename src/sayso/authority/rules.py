"""The decision itself: a call against every link's limits.

Each link is judged on its own, so no delegate can widen what an earlier link allows. This module has no
storage and no clock: the time comes in as an argument.
"""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from sayso.authority import hosts
from sayso.authority.call import Call, Opaque, select, show
from sayso.authority.chain import Chain
from sayso.authority.constraints import Constraint, Patterns, Test
from sayso.authority.keys import PublicKey
from sayso.authority.limits import MODEL, Limits, names_tool
from sayso.authority.narrowing import delegations_left, tightest_posture
from sayso.authority.recent import RecentlyPassed
from sayso.authority.refusals import Refusal, refusal_of
from sayso.authority.times import spell_time

CLOCK_SKEW = 300  # how far ahead of ours an issuer's clock may run, in seconds
_MAX_CACHED_TOOLS = 1024
_affordable_patterns = RecentlyPassed()


class Layer(NamedTuple):
    """One set of limits: a link's, or the guard's policy."""

    limits: Limits
    who: str
    link: str = ""
    superiors: tuple[PublicKey, ...] = ()
    vouches: bool = True  # False for a link signed in a tainted run: an attacker may have chosen its bounds


class _Test(msgspec.Struct):
    """One test of an argument, with what to name if it fails."""

    passes: Test
    constraint: Constraint
    layer: Layer
    rule: str


class _ArgumentRule(msgspec.Struct):
    """What the links ask of the values at one path."""

    path: str
    steps: list[str]
    optional: bool
    is_plain: bool  # whether it is one required argument, as most are
    tests: list[_Test]


class Rules:
    """The compiled limits of one chain, under the guard's ceiling if it has one."""

    def __init__(self, chain: Chain, ceiling: Limits | None = None) -> None:
        self.chain = chain
        self.agent = chain.holder.name
        self.layers: list[Layer] = []
        issuers: tuple[PublicKey, ...] = ()
        for link in chain:
            issuers += (link.issuer,)
            clean = not (link.origin and link.origin.tainted)
            self.layers.append(Layer(link.limits, link.issuer.name, link.id, issuers, clean))
        left = delegations_left(chain.links)
        if ceiling is not None:
            self.layers.append(Layer(ceiling, "the policy", superiors=(chain.human,)))
            handovers = len(chain.names) - 2
            depth = 0 if ceiling.posture == "locked" else ceiling.depth
            if depth is not None:
                left = depth - handovers if left is None else min(left, depth - handovers)
        self.depth_left = left
        self.too_deep = left is not None and left < 0
        sets = [layer.limits for layer in self.layers]
        self.posture = tightest_posture(sets)
        self.approvers = chain.approvers
        self.pinned = any(limits.pinned for limits in sets)
        self.asks_approval = any(limits.approval for limits in sets)
        self.expects_traits = any(limits.traits for limits in sets)
        self._start = max(*(k.issued - CLOCK_SKEW for k in chain), *(s.not_before or 0 for s in sets))
        self._end = min(math.inf if s.expires is None else s.expires for s in sets)
        self._scheduled = [layer for layer in self.layers if layer.limits.windows is not None]
        self._networks = [
            (layer, () if layer.limits.posture == "locked" else layer.limits.hosts or ())
            for layer in self.layers
            if layer.limits.posture == "locked"
            or (layer.limits.hosts is not None and "*" not in layer.limits.hosts)
        ]
        self.limits_hosts = bool(self._networks)
        self._by_tool: dict[str, list[_ArgumentRule] | Refusal] = {}
        self._has_expected_traits: set[tuple[str, tuple[str, ...]]] = set()

    def decide(self, call: Call, now: float) -> Refusal | None:
        """Why the limits refuse this call, or None. Budgets, rates and revocation need the ledger."""
        if refusal := self.standing(call.tool, now):
            return refusal
        rules = self._by_tool.get(call.tool) or self._compile(call.tool)
        if isinstance(rules, Refusal):
            return rules
        arguments = call.arguments
        for rule in rules:
            if rule.is_plain and rule.path in arguments:
                values: list[Any] | None = [arguments[rule.path]]
            else:
                values = select(arguments, rule.steps, optional=rule.optional)
            if values is None and rule.optional:  # so it is there, but is not the list or mapping expected
                doing = f"{call.tool} with a value that does not have the shape of {rule.path}"
                return self._failed(rule.tests[0], doing, missing=rule.path)
            if values is None:
                return self._failed(rule.tests[0], f"{call.tool} without {rule.path}", missing=rule.path)
            for value in values:
                for test in rule.tests:
                    if not test.passes(value, call):
                        doing = f"{call.tool} with {rule.path}={show(value)}"
                        return self._failed(test, doing, argument=rule.path)
        if self.posture == "locked" and call.effect != "read":
            layer = next(layer for layer in self.layers if layer.limits.posture == "locked")
            return self.refusal(
                "posture", f"{call.tool}, a write", layer, "locked the grant to reads", rule="posture"
            )
        return self._network_refusal(call) if self._networks else None

    def _failed(self, test: _Test, doing: str, **naming: str) -> Refusal:
        because = f"allowed {test.constraint}"
        return self.refusal("argument", doing, test.layer, because, rule=test.rule, **naming)

    def standing(self, tool: str, now: float) -> Refusal | None:
        """Why the chain allows nothing at this moment, or None."""
        if self._start <= now < self._end and not (self._scheduled or self.too_deep):
            return None
        if self.too_deep:
            refusal = refusal_of(self.agent, tool, "depth", "the grant was delegated further than allowed")
            return refusal._replace(rule="depth")
        for layer in self.layers:
            limits = layer.limits
            if limits.expires is not None and now >= limits.expires:
                return self.refusal(
                    "expired", tool, layer, f"allowed it until {spell_time(limits.expires)}", rule="ttl"
                )
            if limits.not_before is not None and now < limits.not_before:
                return self.refusal(
                    "not_yet",
                    tool,
                    layer,
                    f"allowed it from {spell_time(limits.not_before)}",
                    rule="not_before",
                )
            if limits.windows is not None and not any(window.holds(now) for window in limits.windows):
                hours = " or ".join(map(str, limits.windows)) or "no time"
                return self.refusal("window", tool, layer, f"allowed only {hours}", rule="windows")
        if now < self._start:
            return refusal_of(self.agent, tool, "not_yet", "the grant is dated in the future")
        return None

    def tool_refusal(self, tool: str) -> Refusal | None:
        """Why no call of this tool could ever pass, or None."""
        rules = self._compile(tool)
        return rules if isinstance(rules, Refusal) else None

    def trait_refusal(self, tool: str, safeguards: tuple[str, ...]) -> Refusal | None:
        """Why a tool with only these safeguards is not the tool that a signer had in mind, or None."""
        if tool.startswith(MODEL) or (tool, safeguards) in self._has_expected_traits:
            return None
        for layer in self.layers:
            expected = (
                t for name, traits in layer.limits.traits.items() if names_tool(name, tool) for t in traits
            )
            for trait in expected:
                if trait not in safeguards:
                    because = f"signed a policy that gives it `{trait}`; give the guard that policy too"
                    return self.refusal("trait", tool, layer, because, rule=f"tools.{tool}.{trait}")
        if len(self._has_expected_traits) < _MAX_CACHED_TOOLS:
            self._has_expected_traits.add((tool, safeguards))
        return None

    def url_refusal(self, url: str, doing: str) -> Refusal | None:
        """Why some link's `hosts` refuse this URL, or None."""
        for layer, patterns in self._networks:
            if not hosts.url_allowed(patterns, url):
                allowed = (
                    f"allowed only the hosts {', '.join(patterns)}" if patterns else "allowed no network"
                )
                return self.refusal("host", doing, layer, allowed, rule="hosts")
        return None

    def bounded(self, tool: str, *, below_zero: bool = False) -> list[tuple[str, ...]]:
        """The paths of the arguments that the grant confines to values that its signers foresaw."""
        return [
            tuple(path.split("."))
            for layer in self.layers
            for pattern, constraints in (layer.limits.tools or {}).items()
            if layer.vouches and names_tool(pattern, tool)
            for path, constraint in constraints.items()
            if constraint.bounds(below_zero)
        ]

    def on_listed_host(self, text: str) -> bool:
        """Whether a URL is on a host that a signer listed while no untrusted content could steer them."""
        return any(layer.vouches and hosts.url_allowed(patterns, text) for layer, patterns in self._networks)

    def _compile(self, tool: str) -> list[_ArgumentRule] | Refusal:
        compiled = self._by_tool.get(tool)
        if compiled is None:
            if len(self._by_tool) >= _MAX_CACHED_TOOLS:
                self._by_tool.clear()
            compiled = self._by_tool[tool] = self._rules_for(tool)
        return compiled

    def _rules_for(self, tool: str) -> list[_ArgumentRule] | Refusal:
        if tool.startswith(MODEL):
            for layer in self.layers:
                names = layer.limits.models
                if names is not None and not any(names_tool(MODEL + name, tool) for name in names):
                    return self.refusal(
                        "model", tool, layer, f"allowed only {', '.join(names) or 'no model'}", rule="models"
                    )
            return []
        tests: defaultdict[tuple[str, bool], list[_Test]] = defaultdict(list)
        seen = set()  # children often repeat their parent
        for layer in self.layers:
            if layer.limits.tools is None:
                continue
            # Every pattern that names the tool applies, so that "*" cannot undo a tool's own constraints.
            matching = {
                pattern: given for pattern, given in layer.limits.tools.items() if names_tool(pattern, tool)
            }
            if not matching:
                return self.refusal("tool", tool, layer, "did not grant this tool", rule="tools")
            for pattern, constraints in matching.items():
                for path, constraint in constraints.items():
                    if constraint.matches is not None and self._too_costly:
                        return refusal_of(self.agent, tool, "invalid_grant", self._too_costly)
                    if (key := (path, msgspec.json.encode(constraint))) not in seen:
                        seen.add(key)
                        rule = f"tools.{pattern}.args.{path}"
                        tests[path, constraint.optional] += [
                            _Test(test, constraint, layer, rule) for test in constraint.tests()
                        ]
        return [
            _ArgumentRule(path, path.split("."), optional, not (optional or "." in path), asked)
            for (path, optional), asked in tests.items()
            if asked
        ]

    @cached_property
    def _too_costly(self) -> str:
        """Why the chain's patterns will not be compiled, if so. Any holder can sign a link with more."""
        granted = [link.limits.tools or {} for link in self.chain]
        if granted in _affordable_patterns:
            return ""
        patterns = Patterns()
        tables = (table for tools in granted for table in tools.values())
        try:
            for constraint in (constraint for table in tables for constraint in table.values()):
                if constraint.matches is not None:
                    patterns.add(constraint.matches)
        except ValueError as error:
            return str(error)
        _affordable_patterns.add(granted)
        return ""

    def _network_refusal(self, call: Call) -> Refusal | None:
        for name, value in call.steering():
            if type(value) is str and hosts.is_url(value):
                if refusal := self.url_refusal(value, f"{call.tool} with {name}={show(value)}"):
                    if " " in value.strip():  # clients disagree on where such a URL's host ends
                        refusal = refusal._replace(reason=f"{refusal.reason}; declare prose as `content`")
                    return refusal._replace(argument=name)
            elif type(value) is Opaque and value.iterable:
                doing = f"{call.tool} with {name}={value}, which cannot be searched for URLs"
                because = "limited the hosts; pass a list"
                return self.refusal("host", doing, self._networks[0][0], because, rule="hosts", argument=name)
        return None

    def refusal(
        self,
        code: str,
        doing: str,
        layer: Layer,
        because: str,
        *,
        rule: str,
        argument: str = "",
        missing: str = "",
    ) -> Refusal:
        """A refusal by one layer's limit. `because` is what its signer did, as in "allowed at most 50"."""
        reason = f"{self.agent} may not call {doing}: {layer.who} {because}"
        return Refusal(code, reason, layer.link, rule=rule, argument=argument, missing=missing)
