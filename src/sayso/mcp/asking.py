"""Asking the user about a held call, through the client's own dialog.

Only a yes from the dialog that was shown for that very call is signed, and never for an excerpt of a call.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

from sayso.authority.answers import Scope
from sayso.authority.keys import Identity
from sayso.errors import Denied, Held, TrustError
from sayso.guard.guard import Guard
from sayso.mcp.messages import Json, RpcMessage, log, part
from sayso.oversight.holds import HeldCall
from sayso.recording.encoding import encode
from sayso.wire import printable

OURS = "sayso-approval"  # starts every id and state of ours; none is ever sent to the server
MAX_SHOWN = 20_000  # characters. A longer call is not asked about, since nobody may approve an excerpt.
_MOST = 1000
_QUIET = 60  # seconds in which a declined call is not asked about again, so that a model cannot nag
_SCOPES: dict[Scope, str] = {
    "call": "Only this call",
    "conversation": "Calls like it in this conversation, for a day",
    "always": "Calls like it in any conversation, for 30 days",
}


class Question(NamedTuple):
    """A dialog that has not been answered yet."""

    request: RpcMessage
    held: Held
    scopes: tuple[Scope, ...]  # those that it offered


def _form(scopes: tuple[Scope, ...]) -> Json:
    fields: Json = {"approve": {"type": "boolean", "title": "Run this call", "default": False}}
    if len(scopes) > 1:
        fields["scope"] = {
            "type": "string",
            "title": "Approve",
            "description": "A call is like this one if only its content differs.",
            "enum": list(scopes),
            "enumNames": [_SCOPES[scope] for scope in scopes],
            "default": "call",
        }
    return {"type": "object", "properties": fields, "required": ["approve"]}


def _message(call: HeldCall, owner: Identity) -> str:
    lines = [
        f"sayso holds a call of {call.tool} for {' > '.join(call.chain)}:",
        *(f"  {name} = {encode(value).decode()}" for name, value in call.arguments.items()),
        f"Why: {call.reason}.",
        *(f'Found in untrusted text: "{each}"' for each in dict.fromkeys(call.sentences) if each),
        f"Approving signs as {owner.name}.",
    ]
    return "\n".join(map(printable, lines))


class Asking:
    """The dialogs of one MCP session. `owner` gives the key that signs the user's answers."""

    def __init__(self, guard: Guard, owner: Callable[[], Identity]) -> None:
        self._guard = guard
        self._owner = owner
        self.open: dict[str, Question] = {}  # by a token that only the client is told
        self._declined: dict[str, float] = {}  # by hold, until when

    def ask(self, request: RpcMessage, held: Held, capabilities: Json) -> tuple[str, Json] | None:
        """A token and the elicitation, or None where the client cannot ask or the owner cannot answer."""
        modes = capabilities.get("elicitation")
        if type(modes) is not dict or (modes and "form" not in modes):
            return None
        self._declined = {id: end for id, end in self._declined.items() if self._guard.clock() < end}
        if held.id in self._declined:
            return None
        try:
            owner = self._owner()
        except TrustError as error:
            log(f"the user is not asked about {held.id}: {error}")
            return None
        approvals = self._guard.state.approvals
        call = approvals.queue.find(held.id)
        if call is None or "approved" not in approvals.answers.open_to(held.id, owner.public):
            return None
        text = _message(call, owner)
        if len(text) > MAX_SHOWN:
            return None
        if len(self.open) >= _MOST:
            del self.open[next(iter(self.open))]
        token = f"{OURS}-{os.urandom(16).hex()}"
        self.open[token] = Question(request, held, call.scopes)
        params = {"message": text, "requestedSchema": _form(call.scopes)}
        return token, {"method": "elicitation/create", "params": params}

    def withdraw(self, id: object) -> None:
        """A call that its client has given up must not run on a late answer."""
        self.open = {token: asked for token, asked in self.open.items() if asked.request.fields["id"] != id}

    def settle(self, token: str, request: RpcMessage, answer: Json) -> None:
        """Sign the user's yes. A no signs nothing: it may mean "not yet", or be the client's own default."""
        question = self.open.pop(token, None)
        if question is None or question.request.call != request.call:
            return
        held = question.held
        action = answer.get("action")
        if action == "decline":
            self._declined[held.id] = self._guard.clock() + _QUIET
            refusal = Denied(f"the user declined this call, which stays held as {held.id}", code="declined")
            raise self._guard.recorder.refused("mcp", refusal, self._owner())
        if action != "accept" or part(answer, "content").get("approve") is not True:
            raise held
        chosen = part(answer, "content").get("scope")
        scope: Scope = next((each for each in question.scopes if each == chosen), "call")
        try:
            self._guard.approve(held.id, by=self._owner(), comment="answered in the MCP client", scope=scope)
        except Denied as error:  # it was answered elsewhere, or needs someone else: the next try will say
            log(error)
