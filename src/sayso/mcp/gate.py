"""Where MCP meets the guard: listings of tools, calls, and what comes back.

One gate serves all of a proxy's clients, under one run. A tool is described by the policy and by its pinned
schema. The server's own hints, such as `readOnlyHint`, are never believed.
"""

import hmac
import os
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from sayso.authority.call import Call, show
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.refusals import Need, Refusal
from sayso.authority.sections import section
from sayso.authority.traits import Traits
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.mcp.content import Content, screened
from sayso.mcp.messages import Json, folded, log, part
from sayso.mcp.objections import Objections
from sayso.mcp.pins import Pins
from sayso.mcp.unfinished import Unfinished
from sayso.pipeline import MAX_NAME, CallRequest, OpenCall, Parameters, Tool

READS = ("resources/read", "prompts/get")
_SHARED_TRACE = "mcp"
_MOST_TOOLS = 10_000
_ADDRESSED = ("initialize", "server/discover", "prompts/get", "prompts/list")  # meant to instruct the model


class McpSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[mcp]` table."""

    elicit: bool = True  # ask the user about a held call, where the client can
    redact: bool = False  # for resources, prompts and each tool that does not say


class ToolError(Exception):
    """The server answered a call with an error."""


class McpGate:
    """Admits one server's calls and screens its answers.

    Only one thread may use it at a time. `grant` is called for a new grant whenever the one in hand has
    expired. `trace` names the conversation of all its clients. Without one, they share taint with the home's
    other proxies, but each connection has its own holds and approvals.
    """

    def __init__(
        self,
        guard: Guard,
        identity: Identity,
        grant: Callable[[], Grant],
        *,
        server: str,
        trace: str | None = None,
        folders: Iterable[str] = (),
    ) -> None:
        self.guard = guard
        self.settings = section(guard.policy, "mcp", McpSettings)
        self.folders = set(folders)  # from which the server may resolve a relative path
        self._identity = identity
        self._grant = grant
        self._server = server
        self._trace = trace or _SHARED_TRACE
        self._names_conversation = bool(trace)
        self.connection = self.new_connection()  # of the client on standard input
        self._connection_key = os.urandom(32)
        self.unfinished = Unfinished()
        self._pins = Pins(guard)
        self._tools: dict[str, tuple[Tool, Objections, str]] = {}
        self._listed: dict[str, str] = {}  # each listed name, under itself and under its folded form
        if self.settings.redact:
            guard.state.expect_redacted_results()
        self._start(grant())

    def new_connection(self) -> str:
        """An id that keeps one client's holds and approvals from the others'."""
        return "" if self._names_conversation else os.urandom(8).hex()

    def connection_of(self, client: str) -> str:
        """The connection id of a client that has no session. The same `client` text gives the same id."""
        if self._names_conversation:
            return ""
        return hmac.new(self._connection_key, client.encode(errors="replace"), "sha256").hexdigest()[:16]

    def _start(self, grant: Grant) -> None:
        self.run = self.guard.start(self._identity, grant, trace_id=self._trace)
        self._layers = [layer.limits for layer in self.run.state.grant.rules.layers]
        self._named = {name for limits in self._layers for name in (*(limits.tools or ()), *limits.approval)}
        self._expires = self.run.limits.expires or 0
        self._tools.clear()

    def _keep_current(self) -> None:
        if self.guard.clock() >= self._expires and (grant := self._grant()) != self.run.chain.grant:
            self._start(grant)

    # Tools

    def listed(self, tools: Any, *, complete: bool) -> list[Json]:
        """Return the tools of a listing that the grant allows, as the client may see them.

        `complete` says that the listing has no other pages.
        """
        shown = []
        names = set()
        definitions = tools if type(tools) is list else []
        for definition in definitions:
            name = definition.get("name") if type(definition) is dict else None
            if type(name) is not str or not 0 < len(name) <= MAX_NAME or len(self._listed) >= _MOST_TOOLS:
                continue
            names.add(name)
            self._listed[folded(name)] = name
            if not self.run.state.grant.rules.tool_refusal(name):
                shown.append(self._pins.shown(self._server, definition))
                self._tools.pop(name, None)
                tool, _, mistake = self._tool(name)
                # A placeholder fits no number or pattern, so a client would reject the redacted result.
                if tool.redact:
                    shown[-1] = {key: value for key, value in shown[-1].items() if key != "outputSchema"}
                if mistake:
                    log(f"{name} is refused: {mistake}")
        if complete and (absent := sorted(n for n in self._named - names if n[-1] != "*" and "/" not in n)):
            log(f"the limits name tools that this server does not list: {', '.join(absent)}")
        self._listed |= {name: name for name in names}
        return shown

    def schema(self, name: Any) -> Json:
        """Return the pinned input schema of a tool, or an empty one."""
        pin = self._pins.known().get((self._server, name)) if type(name) is str else None
        return part((pin and pin.pinned) or {}, "inputSchema")

    def _tool(self, name: str) -> tuple[Tool, Objections, str]:
        """Return a tool, the checks of its arguments, and any mistake in its limits that bars it."""
        if name not in self._tools:
            if len(self._tools) >= _MOST_TOOLS:
                self._tools.clear()
            guard = self.guard
            mistake = ""
            try:
                tool = guard.state.describe(name, Parameters.of_schema(self.schema(name)), register=False)
                tool.check_arguments(self.run.limits.tools.get(name, ()), f"the grant's limit on {name}")
                if self.settings.redact and guard.policy:
                    tool = tool.changed(redact=guard.policy.traits_of(name).redact is not False)
            except ConfigError as error:
                tool = Tool(name, Traits())
                mistake = str(error)
            self._tools[name] = tool, Objections(tool, self._layers), mistake
        return self._tools[name]

    # Calls

    def governs(self, method: str) -> bool:
        """Whether a method is a guarded call. Reads are, if the limits name them as they would a tool."""
        return method == "tools/call" or (method in READS and method in self._named)

    def as_call(self, method: str, params: Json, connection: str) -> CallRequest:
        """Read a request as a call for the pipeline to decide."""
        self._keep_current()
        name = params.get("name")
        arguments = params.get("arguments")
        if method in READS:
            name = method
            arguments = {k: v for k, v in params.items() if k in ("uri", "name", "arguments")}
        if type(name) is not str or not 0 < len(name) <= MAX_NAME:
            name = method
            arguments = f"a tool's name has 1 to {MAX_NAME} characters"
        elif type(arguments) is not dict:
            arguments = {} if arguments is None else "they are not a JSON object"
        tool, objections, mistake = self._tool(name)
        request = self.guard.request(self.run, tool, arguments, connection=connection)
        objection = ("config", mistake) if mistake else self._objection(request.call, objections)
        if objection:
            request = request.changed(objection=request.refusal(*objection))
        if (pin := self._pins.known().get((self._server, name))) and pin.offered:
            request = request.changed(
                needs=[Need(f"{pin.why}: see `sayso mcp pins`", self.run.chain.approvers)]
            )
        return request

    def _objection(self, call: Call, objections: Objections) -> tuple[str, str] | None:
        name = call.tool
        if name not in self._named and self._listed.get(name) != name:
            for known in (self._listed.get(folded(name)), *self._named):
                if known and folded(known) == folded(name):
                    return "malformed", f"its name could be read as {known}"
        return objections.to(call, self.folders, self.run.state.protected)

    def check_standing(self, method: str, uri: Any = None) -> None:
        """For a request that is no new call, raise `Denied` if the grant has ended or `uri` is protected."""
        self._keep_current()
        refusal = self.run.state.grant.why_ended(method)
        if self.run.state.protected.reached_by(Call(method, {"uri": uri})):
            refusal = Refusal("protected", "the uri reaches the guard's own home, keys or policy")
        if refusal:
            raise self.refused(refusal.as_error())

    def refused(self, error: Any) -> Any:
        """Record a refusal that did not come from the pipeline, and return the error."""
        return self.guard.recorder.refused("mcp", error, self._identity, self._trace)

    # Answers. Each changes `body` in place and says whether it did, or raises `Withheld`.

    def answer(self, open_call: OpenCall, body: Json, *, last: bool) -> bool:
        """Take in the server's answer to an admitted call."""
        content = Content(body)
        tool = open_call.request.tool
        if content.media and tool.trusted is not True:
            self.run.saw("", f"{tool.name} (entry {open_call.entry})")
        failed = last and ("error" in body or bool(part(body, "result").get("isError")))
        taken = open_call.finish(content.value) if last and not failed else open_call.piece(content.value)
        if failed:
            open_call.fail(ToolError(show(taken)))
        return content.replace(taken)

    def other(self, source: str, body: Json, *, taints: bool, redact: bool = False) -> bool:
        """Take in what answers no call, such as a resource or a listing."""
        content = Content(body)
        reader = self.run if taints else None
        taken, findings = screened(self.guard, source, content.value, source in _ADDRESSED, redact, reader)
        if taints and (content.value or content.media):
            self.run.saw(content.value, source)
        if findings:
            fields = {"reason": f"a suspected injection in {source}", "screened": findings}
            self.run.state.record("mcp", fields, exact={"action": "screened"})
        return content.replace(taken)

    def add_roots(self, answer: Any) -> None:
        """Note the roots in a client's answer, as folders from which the server may resolve paths."""
        roots = answer.get("roots") if type(answer) is dict else None
        if type(roots) is not list:
            return
        for root in roots[:100]:
            if type(root) is dict and os.path.isdir(folder := unquote(urlsplit(str(root.get("uri"))).path)):
                self.folders.add(folder)
