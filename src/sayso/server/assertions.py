"""Two questions for the policy. Each judges what the caller asserts, records it, and confers no authority."""

from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sayso.authority.limits import names_tool
from sayso.authority.policy import Policy
from sayso.authority.sections import section
from sayso.integrations.asgi import App
from sayso.server.endpoint import Incoming, Operation, answer

Name = Annotated[str, Meta(min_length=1, max_length=2048)]


class Artifact(Struct):
    """A piece of data, as the caller describes it."""

    id: Name
    content: str | dict[str, Any] | list[Any]
    source_urn: Annotated[str, Meta(max_length=2048)]
    enrichment_level: Name | None = None


class User(Struct):
    """A person, as the caller describes them."""

    user_id: Name
    email: Annotated[str, Meta(max_length=320)]
    groups: Annotated[list[Name], Meta(max_length=1000)] | None = None


class ArtifactQuestion(Struct):
    """Whether this artifact may be used."""

    artifact: Artifact
    context: User


class Access(Struct):
    """Whether this person may use this agent."""

    user_context: User
    agent_id: Name


class ArtifactApproved(Struct):
    """The artifact meets the policy."""

    status: Literal["APPROVED"]
    reason: str


class ArtifactRejection(Struct):
    """Why the artifact does not meet the policy."""

    status: Literal["REJECTED"]
    reason: str


class Rejected(Struct):
    """The body of a rejection."""

    detail: ArtifactRejection


class Allowed(Struct):
    """The person may use the agent."""

    status: Literal["ALLOWED"]


class NotAllowed(Struct):
    """Why the person may not use the agent."""

    status: Literal["DENIED"]
    reason: str


class ArtifactRules(Struct, frozen=True, forbid_unknown_fields=True):
    """The policy's `[artifacts]` table."""

    levels: tuple[str, ...] = ("TAGGED", "LINKED")
    sources: tuple[str, ...] = ("urn:job:",)

    def objection(self, artifact: Artifact) -> str | None:
        """Why the artifact does not meet these rules, or None if it does."""
        level = artifact.enrichment_level or "RAW"
        urn = artifact.source_urn
        if level not in self.levels:
            return f"its level is {level}, and the policy takes {' or '.join(self.levels) or 'none'}"
        if not any(
            urn.startswith(prefix) and urn.removeprefix(prefix).strip(": \t\r\n") for prefix in self.sources
        ):
            return f"its source_urn names nothing under {' or '.join(self.sources) or 'an accepted source'}"
        return None


class AccessRule(Struct, frozen=True, forbid_unknown_fields=True):
    """Lets anyone among `users`, `groups` or `emails` use `agents`."""

    agents: Annotated[tuple[Name, ...], Meta(min_length=1)]
    users: tuple[Name, ...] = ()
    groups: tuple[Name, ...] = ()
    emails: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        if not (self.users or self.groups or self.emails):
            raise ValueError("the rule names no users, groups or emails, so it could never apply")
        for pattern in (*self.agents, *self.users, *self.groups):
            if "*" in pattern[:-1]:
                raise ValueError(f"{pattern!r} is not a name, or a prefix that ends in *")
        for pattern in self.emails:
            if pattern.count("@") != 1 or "*" in pattern.removeprefix("*@"):
                raise ValueError(f"{pattern!r} is not an address, or *@ and a domain")

    def allows(self, user: User, agent: str) -> bool:
        """Whether this rule lets the user use the agent."""
        local, _, domain = user.email.lower().partition("@")
        spellings = (f"{local}@{domain}", f"*@{domain}") if local and user.email.isascii() else (user.email,)
        return any(names_tool(pattern, agent) for pattern in self.agents) and (
            any(names_tool(pattern, user.user_id) for pattern in self.users)
            or any(names_tool(pattern, group) for pattern in self.groups for group in user.groups or ())
            or any(pattern.lower() in spellings for pattern in self.emails)
        )


class AccessRules(Struct, frozen=True, forbid_unknown_fields=True):
    """The policy's `[access]` table."""

    rules: tuple[AccessRule, ...] = ()


async def _record(incoming: Incoming, kind: str, why_not: str | None, asserted: dict[str, Any]) -> None:
    fields = {"asserted": asserted, "reason": why_not}
    decision = "denied" if why_not else "approved"
    await incoming.work(partial(incoming.guard.recorder.record, kind, fields, decision=decision))


def endpoints(policy: Policy | None) -> list[Operation]:
    """The two endpoints, under this policy's rules."""
    artifacts = section(policy, "artifacts", ArtifactRules)
    access = section(policy, "access", AccessRules)

    async def audit_artifact(incoming: Incoming) -> App:
        """Whether an artifact's asserted level and source meet the policy's `[artifacts]` rules."""
        artifact = incoming.data.artifact
        user = incoming.data.context
        why_not = artifacts.objection(artifact)
        asserted = {"id": artifact.id, "source_urn": artifact.source_urn, "level": artifact.enrichment_level}
        await _record(incoming, "artifact", why_not, {**asserted, "user": user.user_id, "email": user.email})
        if why_not:
            return answer(Rejected(ArtifactRejection("REJECTED", why_not)), 403)
        return answer(ArtifactApproved("APPROVED", "its level and its source meet the policy"))

    async def verify_access(incoming: Incoming) -> App:
        """Whether a rule of the policy's `[access]` lets the asserted user use an agent."""
        user = incoming.data.user_context
        agent = incoming.data.agent_id
        allowed = any(rule.allows(user, agent) for rule in access.rules)
        why_not = None if allowed else f"no access rule lets {user.user_id} use {agent}"
        asserted = {"agent": agent, "user": user.user_id, "email": user.email, "groups": user.groups or []}
        await _record(incoming, "access", why_not, asserted)
        return answer(NotAllowed("DENIED", why_not), 403) if why_not else answer(Allowed("ALLOWED"))

    return [
        Operation(
            "/audit/artifact", audit_artifact, ArtifactQuestion, {200: ArtifactApproved, 403: Rejected}
        ),
        Operation("/verify/access", verify_access, Access, {200: Allowed, 403: NotAllowed}),
    ]
