"""One client's exchange with the server, message by message. It reads and writes no stream itself.

A message that cannot be read is not passed on, and neither is a response to nothing that we sent. An
unexpected error refuses the message that caused it, and the relay carries on.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from sayso import pipeline
from sayso.errors import ConfigError, Held, TrustError
from sayso.mcp import messages
from sayso.mcp.asking import OURS, Asking
from sayso.mcp.content import Withheld
from sayso.mcp.gate import READS, McpGate
from sayso.mcp.messages import CAPABILITIES, Json, RpcMessage, is_id, log, part
from sayso.mcp.unfinished import abandon
from sayso.pipeline import CallRequest, OpenCall

MAX_PENDING = 10_000
_TASK_RESULTS = ("tasks/get", "tasks/result", "notifications/tasks", "notifications/tasks/status")
_SPOKEN = ("data", "logger", "message", "reason")  # the free text of a notification, such as a log line
# Listings that are screened, and whether they can carry what a stranger wrote, such as a file's name.
_TAINTS = {"resources/list": True, "prompts/list": False, "resources/templates/list": False}


class Step(NamedTuple):
    """What to send to each side, after one message from the client."""

    to_server: RpcMessage | None = None
    to_client: RpcMessage | None = None


class _Undecided(NamedTuple):
    """A request that makes a new call, which the pipeline has yet to decide."""

    request: RpcMessage
    call: CallRequest
    may_ask: bool  # the user is asked about a held call only once


class Relay:
    """Follows one client's requests until they are answered.

    `asking` puts held calls to the client's user. Without it, they wait for `sayso approve`.
    """

    def __init__(self, gate: McpGate, asking: Asking | None = None) -> None:
        self.gate = gate
        self.connection = gate.connection
        self._asking = asking
        self.pending: dict[int | str, tuple[RpcMessage, OpenCall | None]] = {}
        self._deciding: set[int | str] = set()  # the ids of requests that wait for the ledger
        self._capabilities: Json = {}

    def from_client(self, data: bytes) -> Step:
        """Take the bytes of a client's message, and say what to send."""
        message = self._read(data)
        return message if isinstance(message, Step) else self.take(message)

    async def from_client_async(self, data: bytes) -> Step:
        """Like `from_client`, on an event loop."""
        message = self._read(data)
        return message if isinstance(message, Step) else await self.take_async(message)

    def _read(self, data: bytes) -> RpcMessage | Step:
        try:
            return messages.read(data, "the client's message")
        except ConfigError as error:
            return Step(to_client=self.unreadable(data, error))

    def unreadable(self, data: bytes, error: ConfigError, code: int = messages.INVALID_REQUEST) -> RpcMessage:
        """Record a client's message that cannot be read, and return the error to send back."""
        with suppress(TrustError):  # it is refused whether or not that can be recorded
            self.gate.refused(error)
        log(error)
        return messages.error(messages.id_in(data, asking=True), code, str(error))

    def take(self, message: RpcMessage) -> Step:
        """Take a client's message that is already parsed, and say what to send."""
        step = self._begin(message)
        if isinstance(step, Step):
            return step
        try:
            return self._sent(step.request, pipeline.admit(step.call))
        except Exception as error:
            return self._not_sent(step.request, error, may_ask=step.may_ask)

    async def take_async(self, message: RpcMessage) -> Step:
        """Like `take`, on an event loop, whose other streams go on while a decision waits for the ledger."""
        step = self._begin(message)
        if isinstance(step, Step):
            return step
        id = step.request.fields["id"]
        self._deciding.add(id)
        try:
            return self._sent(step.request, await pipeline.admit_async(step.call))
        except Exception as error:
            return self._not_sent(step.request, error, may_ask=step.may_ask)
        finally:
            self._deciding.remove(id)

    def _begin(self, message: RpcMessage) -> Step | _Undecided:
        fields = message.fields
        if "method" not in fields:
            return self._response(message)
        if "id" in fields:
            return self._request(message)
        if fields["method"] == "notifications/cancelled":
            self.forget(message.params.get("requestId"), "the client cancelled it")
        return Step(message)

    def _response(self, message: RpcMessage) -> Step | _Undecided:
        id = message.fields.get("id")
        answer = part(message.fields, "result")
        if not _is_ours(id):
            with suppress(ValueError):  # a root that is no URL names no folder
                self.gate.add_roots(answer)
            return Step(message)
        question = self._asking and self._asking.open.get(str(id))
        return self._request(question.request, str(id), answer) if question else Step()

    def _request(self, request: RpcMessage, token: str = "", answer: Json | None = None) -> Step | _Undecided:
        """Check a request up to its decision. `answer` is the user's, to the question that `token` names."""
        id = request.fields["id"]
        params = request.params
        try:
            if _is_ours(params.get("requestState")):
                token = params["requestState"]
                answer = part(part(params, "inputResponses"), OURS)
                rest = {k: v for k, v in params.items() if k not in ("requestState", "inputResponses")}
                request = RpcMessage.of({**request.fields, "params": rest})
            if token and self._asking:
                self._asking.settle(token, request, answer or {})
            is_in_use = id in self.pending or id in self._deciding
            if is_in_use or len(self.pending) + len(self._deciding) >= MAX_PENDING:
                reason = f"a request's id is still in use, or {MAX_PENDING} requests are unanswered"
                raise self.gate.refused(ConfigError(reason, code="malformed"))
            call = self._call_in(request)
        except Exception as error:
            return self._not_sent(request, error, may_ask=False)
        if isinstance(call, CallRequest):
            return _Undecided(request, call, may_ask=not token)
        return self._sent(request, call)

    def _sent(self, request: RpcMessage, open_call: OpenCall | None) -> Step:
        self.pending[request.fields["id"]] = request, open_call
        return Step(request)

    def _not_sent(self, request: RpcMessage, error: Exception, *, may_ask: bool) -> Step:
        question = self._ask(request, error) if may_ask and isinstance(error, Held) else None
        if question:
            return Step(to_client=question)
        return Step(to_client=_refusal(request, self._explained(error, "the request was not sent")))

    def _call_in(self, request: RpcMessage) -> CallRequest | OpenCall | None:
        """The new call that a request makes, or the open one that it continues, if either."""
        gate = self.gate
        method = request.fields["method"]
        params = request.params
        for answer in part(params, "inputResponses").values():
            gate.add_roots(answer)
        if gate.governs(method):
            if "requestState" in params or "inputResponses" in params:  # the input that the server asked for
                gate.check_standing(method)
                if open_call := gate.unfinished.find((request.call, params.get("requestState"))):
                    return open_call
            return gate.as_call(method, params, self.connection)
        if method in READS or method == "tasks/update":
            gate.check_standing(method, params.get("uri"))
        elif method == "initialize":
            self._capabilities = part(params, "capabilities")
        return None

    def _ask(self, request: RpcMessage, held: Held) -> RpcMessage | None:
        able = part(part(request.params, "_meta"), CAPABILITIES) if request.is_modern else self._capabilities
        try:
            asked = self._asking and self._asking.ask(request, held, able)
        except TrustError as error:  # the call stays held, and the client is told so
            log(error)
            return None
        if not asked:
            return None
        token, elicitation = asked
        if not request.is_modern:
            return RpcMessage.of({"jsonrpc": "2.0", "id": token, **elicitation})
        needed = {"resultType": "input_required", "inputRequests": {OURS: elicitation}, "requestState": token}
        return messages.result(request, needed)

    def from_server(self, data: bytes) -> RpcMessage | None:
        """Take the bytes of a server's message, and return what the client gets, if anything."""
        try:
            message = messages.read(data, "the server's message")
        except ConfigError as error:
            log(error)
            return self.lost(messages.id_in(data, asking=False), "the server's answer could not be read")
        fields = message.fields
        id = message.fields.get("id")
        if "method" in fields:
            if _is_ours(id) or _is_ours(message.params.get("requestId")):
                return None
            if "id" in fields:
                return message
            request = message
            open_call = None
        elif id is None and "error" in fields:
            request = RpcMessage({"method": "an error"}, b"")
            open_call = None
        elif is_id(id) and id in self.pending:
            request, open_call = self.pending.pop(id)
        else:  # it answers nothing that we sent, so we cannot tell what the client would take it for
            return None
        try:
            return RpcMessage.of(fields) if self._take_in(request, open_call, fields) else message
        except Exception as error:
            why = error if isinstance(error, Withheld) else self._explained(error, "it may have run")
            return _refusal(request, why) if "id" in request.fields and id is not None else None

    def _take_in(self, request: RpcMessage, open_call: OpenCall | None, fields: Json) -> bool:
        """Screen an answer in place, and say whether it changed."""
        gate = self.gate
        method = request.fields["method"]
        body: Json = {key: fields[key] for key in ("result", "error", "params") if key in fields}
        result = part(body, "result")
        if open_call:
            changed = gate.answer(open_call, body, last=not gate.unfinished.keep(request, open_call, result))
        elif method in _TASK_RESULTS:
            changed = self._take_task(request, body)
        elif "method" in fields:
            params = part(body, "params")
            said: Json = {"said": {key: params[key] for key in _SPOKEN if key in params}}
            changed = gate.other(method, said, taints=False, redact=gate.guard.state.redacts_results)
            params |= said["said"]
        elif method in READS:
            changed = gate.other(method, body, taints=True, redact=gate.settings.redact)
        elif method in _TAINTS or "error" in body:
            changed = gate.other(method, body, taints=_TAINTS.get(method, False) and "result" in body)
        elif method == "tools/list":
            tools = result.get("tools")
            paged = result.get("nextCursor") or request.params.get("cursor")
            result["tools"] = gate.listed(tools, complete=not paged)
            changed = result["tools"] != tools
        elif method in ("initialize", "server/discover") and result.get("instructions"):
            said = {"instructions": result["instructions"]}
            changed = gate.other(method, said, taints=False)
            result |= said
        else:
            return False
        fields |= body
        return changed

    def _take_task(self, request: RpcMessage, body: Json) -> bool:
        method = request.fields["method"]
        task_id = request.params.get("taskId")
        state = body if method == "tasks/result" else part(body, "result") or part(body, "params")
        last = "result" in state or "error" in state
        if open_call := self.gate.unfinished.find(str(task_id), take=last):
            return self.gate.answer(open_call, state or body, last=last)
        return self.gate.other(method, body, taints=True, redact=self.gate.guard.state.redacts_results)

    def _explained(self, error: Exception, consequence: str) -> Exception:
        if isinstance(error, TrustError):
            return error
        log(self.gate.guard.recorder.redaction.text(f"unexpected {error!r}"))
        return TrustError(f"an unexpected {type(error).__name__}; {consequence}", code="internal")

    def forget(self, id: Any, why: str) -> None:
        """Give up a request whose answer will not reach the client."""
        if not is_id(id):
            return
        if self._asking:
            self._asking.withdraw(id)
        _, open_call = self.pending.pop(id, (None, None))
        if open_call:
            abandon(open_call, why)

    def lost(self, id: Any, why: str) -> RpcMessage | None:
        """Give up a request, and return the error that the client gets instead. None if it was answered."""
        if id not in self.pending:
            return None
        self.forget(id, why)
        return messages.error(id, messages.INTERNAL_ERROR, f"{why}; the request may have taken effect")

    def close(self, why: str) -> list[RpcMessage]:
        """Give up every unanswered request, and return the errors to send to the client."""
        return [error for id in list(self.pending) if (error := self.lost(id, why))]


def _is_ours(token: Any) -> bool:
    return type(token) is str and token.startswith(OURS)


def _refusal(request: RpcMessage, why: Exception) -> RpcMessage:
    """A refused tool call is a result, so that the model reads why."""
    if request.fields["method"] == "tools/call" and "task" not in request.params:
        code = f" [{why.code}]" if isinstance(why, TrustError) else ""
        return messages.result(request, messages.tool_error(f"sayso{code}: {why}"))
    return messages.error(request.fields["id"], messages.REFUSED, str(why))
