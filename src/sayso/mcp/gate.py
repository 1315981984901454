"""Where MCP meets the guard: tools, calls and what comes back. One gate serves all of a proxy's clients."""

import os
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from sayso import pipeline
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
from sayso.pipeline import MAX_NAME, OpenCall, Parameters, Tool

READS = ("resources/read", "prompts/get")
_MOST_TOOLS = 10_000
_ADDRESSED = ("initialize", "server/discover", "prompts/get", "prompts/list")  # meant to instruct the model


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[mcp]` table."""

    elicit: bool = True  # ask the user about a held call, where the client can
    redact: bool = False  # for resources, prompts and each tool that does not say


class ToolError(Exception):
    """The server answered a call with an error."""


class Gate:
    """Not for two threads at once. `grant` is asked again whenever the one in hand has expired."""

    def __init__(
        self,
        guard: Guard,
        identity: Identity,
        grant: Callable[[], Grant],
        *,
        server: str,
        trace: str,
        folders: Iterable[str] = (),
    ) -> None:
        self.guard = guard
        self.settings = section(guard.policy, "mcp", Settings)
        self.folders = set(folders)  # from which the server may resolve a relative path
        self._identity, self._grant, self._server, self._trace = identity, grant, server, trace
        self.unfinished, self._pins = Unfinished(), Pins(guard)
        self._tools: dict[str, tuple[Tool, Objections, str]] = {}
        self._listed: dict[str, str] = {}  # by its folded name
        if self.settings.redact:
            guard.state.expect_redacted_results()
        self._start(grant())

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
        """The tools of a listing that the grant allows, as the client may see them."""
        shown, names = [], set()
        for definition in tools if type(tools) is list else ():
            name = definition.get("name") if type(definition) is dict else None
            if type(name) is not str or not 0 < len(name) <= MAX_NAME or len(self._listed) >= _MOST_TOOLS:
                continue
            names.add(name)
            self._listed[folded(name)] = name
            if not self.run.state.grant.rules.tool_refusal(name):
                shown.append(self._pins.shown(self._server, definition))
                self._tools.pop(name, None)
                tool, _, mistake = self._tool(name)
                if (
                    tool.redact
                ):  # a placeholder fits no number or pattern, and a client would reject the result
                    shown[-1] = {key: value for key, value in shown[-1].items() if key != "outputSchema"}
                if mistake:
                    log(f"{name} is refused: {mistake}")
        if complete and (absent := sorted(n for n in self._named - names if n[-1] != "*" and "/" not in n)):
            log(f"the limits name tools that this server does not list: {', '.join(absent)}")
        self._listed |= {name: name for name in names}
        return shown

    def schema(self, name: Any) -> Json:
        pin = self._pins.known().get((self._server, name)) if type(name) is str else None
        return part((pin and pin.pinned) or {}, "inputSchema")

    def _tool(self, name: str) -> tuple[Tool, Objections, str]:
        """The tool by the policy and its pinned schema, never by its hints; and why it cannot be called."""
        if name not in self._tools:
            if len(self._tools) >= _MOST_TOOLS:
                self._tools.clear()
            guard, mistake = self.guard, ""
            try:
                tool = guard.state.describe(name, Parameters.of_schema(self.schema(name)), register=False)
                tool.check_arguments(self.run.limits.tools.get(name, ()), f"the grant's limit on {name}")
                if self.settings.redact and guard.policy:
                    tool = tool.changed(redact=guard.policy.traits_of(name).redact is not False)
            except ConfigError as error:
                tool, mistake = Tool(name, Traits()), str(error)
            self._tools[name] = tool, Objections(tool, self._layers), mistake
        return self._tools[name]

    # Calls

    def governs(self, method: str) -> bool:
        """Limits can name `resources/read` and `prompts/get` as they do tools."""
        return method == "tools/call" or (method in READS and method in self._named)

    def admit(self, method: str, params: Json) -> OpenCall:
        """Raises `Denied` or `Held` unless the request may go to the server."""
        self._keep_current()
        name, arguments = params.get("name"), params.get("arguments")
        if method in READS:
            name, arguments = method, {k: v for k, v in params.items() if k in ("uri", "name", "arguments")}
        if type(name) is not str or not 0 < len(name) <= MAX_NAME:
            name, arguments = method, f"a tool's name has 1 to {MAX_NAME} characters"
        elif type(arguments) is not dict:
            arguments = {} if arguments is None else "they are not a JSON object"
        tool, objections, mistake = self._tool(name)
        request = self.guard.request(self.run, tool, arguments)
        if objection := ("config", mistake) if mistake else self._objection(request.call, objections):
            request = request.changed(objection=request.refusal(*objection))
        if (pin := self._pins.known().get((self._server, name))) and pin.offered:
            request = request.changed(
                needs=[Need(f"{pin.why}: see `sayso mcp pins`", self.run.chain.approvers)]
            )
        return pipeline.admit(request)

    def _objection(self, call: Call, objections: Objections) -> tuple[str, str] | None:
        name = call.tool
        if name not in self._named and self._listed.get(name) != name:
            for known in (self._listed.get(folded(name)), *self._named):
                if known and folded(known) == folded(name):
                    return "malformed", f"its name could be read as {known}"
        return objections.to(call, self.folders, self.run.state.protected)

    def check_standing(self, method: str, uri: Any = None) -> None:
        """For what is no new call: raise `Denied` if the grant allows nothing now."""
        self._keep_current()
        refusal = self.run.state.grant.why_ended(method)
        if self.run.state.protected.reached_by(Call(method, {"uri": uri})):
            refusal = Refusal("protected", "the uri reaches the guard's own home, keys or policy")
        if refusal:
            raise self.refused(refusal.as_error())

    def refused(self, error: Any) -> Any:
        return self.guard.recorder.refused("mcp", error, self._identity, self._trace)

    # Answers. Each changes `body` in place and says whether it did, or raises `Withheld`.

    def answer(self, running: OpenCall, body: Json, *, last: bool) -> bool:
        """Take in the server's answer to an admitted call."""
        content, tool = Content(body), running.request.tool
        if content.media and tool.trusted is not True:
            self.run.saw("", f"{tool.name} (entry {running.entry})")
        failed = last and ("error" in body or bool(part(body, "result").get("isError")))
        taken = running.finish(content.value) if last and not failed else running.piece(content.value)
        if failed:
            running.fail(ToolError(show(taken)))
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
        """A client's roots become the server's folders."""
        roots = answer.get("roots") if type(answer) is dict else None
        for root in roots[:100] if type(roots) is list else ():
            if type(root) is dict and os.path.isdir(folder := unquote(urlsplit(str(root.get("uri"))).path)):
                self.folders.add(folder)
