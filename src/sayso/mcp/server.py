"""sayso's own checks as MCP tools. None of them can widen a grant or approve a call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.metadata import version
from itertools import islice
from typing import Any

from msgspec import structs

from sayso.audit.grant_status import grant_status
from sayso.audit.views import explain
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.sections import RedactionSettings, section
from sayso.claims import verify_claims
from sayso.demo import run_demo
from sayso.errors import ConfigError, TrustError, needs_extra
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.ledger.entry import Entry
from sayso.mcp.messages import Json
from sayso.sanitize import Redactor
from sayso.screen import Channel

with needs_extra("mcp"):
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

# An agent may learn why it was refused, but not read the tasks and arguments of others.
_TOLD = ("entry", "time", "decision", "tool", "code", "reason", "hold", "links")
_MAX_SEARCHED = 10_000  # decisions, for the agent's latest call


@contextmanager
def _explained() -> Iterator[None]:
    """The SDK tells the client the text of its own error only."""
    try:
        yield
    except TrustError as error:
        raise ToolError(str(error)) from None


def _latest_call(guard: Guard, grant: Grant | None) -> Entry:
    """The latest decision on a call by the grant's holder, or by any agent if there is no grant."""
    for entry in islice(guard.ledger.entries(newest_first=True, kind="decision"), _MAX_SEARCHED):
        if not (entry.leaf.link and entry.body):
            continue
        if grant is None or guard.ledger.grant(entry.leaf.link).holder == grant.holder:
            return entry
    raise ConfigError("no recent call is on record, so there is nothing to check a reply against")


def build_server(guard: Guard, grant: Callable[[], Grant] | None = None) -> MCPServer:
    """`grant` gives the current grant. Without it, that is the one behind the home's latest call."""
    server = MCPServer("sayso", version=version("sayso"), log_level="WARNING")

    def tool(function: Callable[..., Json], *, read_only: bool = True) -> None:
        hints = ToolAnnotations(read_only_hint=read_only, destructive_hint=False, open_world_hint=False)
        server.tool(annotations=hints)(_explained()(function))

    def latest(*decisions: str) -> int:
        entries = guard.ledger.entries(newest_first=True, kind="decision")
        for entry in entries:
            if entry.leaf.link and (not decisions or entry.leaf.decision in decisions):
                return entry.index
        raise ConfigError(f"this home has recorded no {' or '.join(decisions) or 'governed'} call")

    @tool
    def trust_verify_claims(claims: list[dict[str, Any]]) -> Json:
        """Set observed values against expected ones. Each claim is confirmed, refuted or unverified.

        A claim is {"text", "observed", "expected", "predicate"}, with a predicate such as eq, eq_num,
        contains, rc_zero, hash_eq or json_field_eq. The verdict is only as good as the observed value.
        """
        return verify_claims(claims)

    @lru_cache(maxsize=16)
    def run_in(link: str, trace: str) -> Run:
        chain = guard.ledger.chain(link)
        return guard.start(chain.holder, chain.grant, trace_id=trace)

    def trust_check_reply(text: str) -> Json:
        """Before you send a reply, check the actions that it says were completed against the calls on record.

        Each claim is confirmed, refuted or unverified. A reply that claims nothing has no claims.
        """
        call = _latest_call(guard, grant() if grant else None)
        run = run_in(call.leaf.link, call.get("trace"))
        _marks, facts = run.state.conversation.announcement(call.leaf.run)
        if any(guard.ledger.fact(key) is None for key in facts):
            raise ConfigError(
                "the latest call has no trace id, or has an end user; use `run.check_reply` there"
            )
        report = run.check_reply(text)
        if grant:
            return report
        # The latest call may be another agent's, and a reason tells of its calls.
        claims = [{"text": claim["text"], "status": claim["status"]} for claim in report["claims"]]
        return {"ok": report["ok"], "status": report["status"], "counts": report["counts"], "claims": claims}

    tool(trust_check_reply, read_only=False)

    @tool
    def trust_check_injection(text: str, channel: Channel = "user") -> Json:
        """Screen a text for prompt injection. The channel is "tool" for pages, files and tool results."""
        # The caller chooses the text, so nothing is learned from it for the rest of the home.
        return guard.immunity.check(text, channel, learn=False).to_dict()

    def trust_add_antibody(text: str, attack_class: str = "injection") -> Json:
        """Teach the screen a payload that it missed. It binds this server now, others once approved."""
        id = guard.immunity.propose(text, attack_class)
        return {
            "id": id,
            "next": f"A human can run `sayso antibody approve {id}` to apply it to the whole home.",
        }

    tool(trust_add_antibody, read_only=False)

    @tool
    def trust_immunity_stats() -> Json:
        """Count the antibodies in force: total, active, dormant, and by class."""
        return guard.immunity.stats()

    @tool
    def trust_demo() -> Json:
        """Run sayso's demonstration on real files in a temporary folder, and report each step."""
        return run_demo()

    @tool
    def trust_redact(text: str) -> Json:
        """Replace the personal data and secrets in a text with placeholders, and say where they stood."""
        redactor = Redactor(**structs.asdict(section(guard.policy, "redaction", RedactionSettings)))
        found = [{"type": each.type, "start": each.start, "end": each.end} for each in redactor.find(text)]
        return {"text": redactor.text(text), "findings": found}

    @tool
    def trust_grant() -> Json:
        """What the current grant allows: its tools, argument limits, posture, expiry and remaining budget."""
        if grant:
            return grant_status(guard.state, Chain(grant(), guard.roots))
        return grant_status(guard.state, guard.ledger.chain(guard.ledger[latest()].leaf.link))

    @tool
    def trust_why(entry: int | None = None) -> Json:
        """Why a call was refused or held, by the entry number in its refusal. By default, the latest one."""
        index = latest("denied", "held") if entry is None else entry
        if guard.ledger[index].leaf.decision not in ("denied", "held"):
            raise ConfigError(f"entry {index} is no refusal; a human can read it with `sayso why {index}`")
        told = explain(guard.ledger, index)
        return {key: told.get(key) for key in _TOLD}

    return server
