"""What one guard knows: its settings, its tools and its verified grants. `Guard` is its facade."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, Unpack

from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.policy import Policy
from sayso.authority.recent import RecentlyPassed
from sayso.authority.sections import ScreenSettings, section
from sayso.authority.traits import build_traits
from sayso.concurrency.blocking import lazy
from sayso.oversight.holds import HeldCall
from sayso.pipeline.budget_alerts import BudgetAlerts
from sayso.pipeline.checks import Check
from sayso.pipeline.compiled_grant import CompiledGrant
from sayso.pipeline.conversation import Conversation
from sayso.pipeline.idle_limits import refuse_idle_limits, what_is_checked
from sayso.pipeline.protected import Protected
from sayso.pipeline.tool import Description, Parameters, Tool
from sayso.pipeline.users import EndUsers
from sayso.recording.recorder import Recorder
from sayso.spelling import unknown_key
from sayso.taint.state import Taint

if TYPE_CHECKING:
    from sayso.oversight.approvals import Approvals
    from sayso.replies import Extractor
    from sayso.screen import Classifier
    from sayso.taint.antibodies import Immunity

Mode = Literal["enforcing", "permissive", "disabled"]
_MAX_COMPILED_GRANTS = 1024
_MAX_COMPILED_LENGTH = 4_000_000  # characters of all those grants together
_MAX_REMEMBERED_TRACES = 64


class GuardState:
    """The settings are fixed. Tools are only ever added."""

    def __init__(
        self,
        recorder: Recorder,
        *,
        mode: Mode,
        policy: Policy | None,
        checks: Sequence[Check],
        check_timeout: float,
        on_hold: Callable[[HeldCall], object] | None,
        classifier: "Classifier | None",
        extract_claims: "Extractor | None" = None,
    ) -> None:
        self.recorder = recorder
        self.mode = mode
        self.enforcing = mode == "enforcing"
        self.policy = policy
        self.checks = checks
        self.check_timeout = check_timeout
        self.classifier = classifier
        self.extract_claims = extract_claims
        self.screening = section(policy, "screen", ScreenSettings)
        self.protected = Protected([recorder.home.path, policy.path if policy else None])
        self.tools: dict[str, Tool] = {}
        described = list(policy.traits.values()) if policy else []
        self.has_trusted_tools = any(traits.trusted for traits in described)
        self.redacts_results = any(traits.redact for traits in described)  # of any tool
        # By root link, trace id and end user, so that a later turn knows which values were trusted.
        self.taint_of = lru_cache(_MAX_REMEMBERED_TRACES)(lambda root, trace_id, user_tag: Taint())
        self.conversation_of = lru_cache(_MAX_REMEMBERED_TRACES)(Conversation)
        self.users = EndUsers(recorder.redaction)
        self.on_hold = on_hold
        self.budget_alerts = BudgetAlerts(recorder)
        self._compiled: dict[Grant, CompiledGrant] = {}
        self._compiled_length = 0
        self._limits_that_apply = RecentlyPassed()

    @lazy
    def approvals(self) -> "Approvals":
        """The held calls. Loaded on first use, since most programs start without holding one."""
        from sayso.oversight.approvals import Approvals

        return Approvals(self.recorder, self.on_hold)

    @lazy
    def immunity(self) -> "Immunity":
        """The screen, with the home's antibodies. Loaded on first use, since only text needs it."""
        from sayso.taint.antibodies import Immunity

        return Immunity(self.recorder, self.classifier, uses_ledger=self.mode != "disabled")

    def describe(
        self,
        name: str,
        parameters: Parameters | None = None,
        *,
        register: bool = True,
        about: str = "",
        **description: Unpack[Description],
    ) -> Tool:
        """A tool as the caller and the policy together describe it. Raises `ConfigError` if they disagree.

        `about` is what its author tells the model about it.
        With `register`, the tool joins those against which each grant's limits are checked for mistakes.
        """
        for key in description.keys() - Description.__annotations__.keys():
            raise unknown_key(f"the tool {name}", key, Description.__annotations__)
        traits = build_traits(description, f"tools.{name}")
        policy = self.policy
        if policy:
            traits = traits.merge(policy.traits_of(name), f"the tool {name} and {policy.name}")
        tool = Tool(
            name,
            traits,
            parameters,
            proof=description.get("proof"),
            before=description.get("before"),
            owner=description.get("owner"),
            description=about,
        )
        if policy:
            constraints = (policy.ceiling.tools or {}).get(name, ())
            tool.check_arguments(constraints, f"{policy.name}: tools.{name}.args")
        self.has_trusted_tools |= bool(tool.trusted)
        self.redacts_results |= tool.redact
        if register:
            self.tools[name] = tool
            self._limits_that_apply = RecentlyPassed()  # it may have replaced a tool of the same name
        return tool

    def expect_redacted_results(self) -> None:
        """Note that a surface redacts results itself, so that writes which hold a pseudonym are refused."""
        self.redacts_results = True

    def compile(self, grant: Grant) -> CompiledGrant:
        """Verify a grant back to a trusted root, and compile its limits. Raises `Denied` if invalid."""
        roots = [grant.links[0].issuer] if self.mode == "disabled" else self.recorder.roots
        compiled = self._compiled.get(grant)
        if compiled is None or compiled.chain.human not in roots:
            compiled = CompiledGrant(self.recorder, Chain(grant, roots), self.policy)
            self._keep(grant, compiled)
        return compiled

    def _keep(self, grant: Grant, compiled: CompiledGrant) -> None:
        """Keep a compiled grant for later runs. Once those kept are too many or too long, start afresh."""
        length = len(str(grant))
        self._compiled_length += length
        if len(self._compiled) >= _MAX_COMPILED_GRANTS or self._compiled_length > _MAX_COMPILED_LENGTH:
            self._compiled.clear()
            self._compiled_length = length
        self._compiled[grant] = compiled

    def check_limits_apply(self, grant: CompiledGrant) -> None:
        """Raise `ConfigError` if one of the grant's limits could never apply to this guard's tools."""
        if self.mode == "disabled" or grant.tools_checked == len(self.tools):
            return
        tools = dict(self.tools)  # another thread may add one meanwhile
        subject = what_is_checked(grant.rules.layers, tools)
        if subject not in self._limits_that_apply:
            refuse_idle_limits(grant.rules.layers, tools, self.policy)
            self._limits_that_apply.add(subject)
        grant.tools_checked = len(tools)
