"""Tool definitions, pinned when they are first seen.

A model is never shown a changed definition until a human accepts it, and calls of that tool are held
meanwhile.
"""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from sayso.authority.keys import Identity
from sayso.errors import ConfigError, Denied, Tampered
from sayso.guard.guard import Guard
from sayso.ledger.watch import Watch
from sayso.mcp.content import screened
from sayso.mcp.messages import Json, log
from sayso.oversight.signers import sign_statement
from sayso.recording.encoding import encode

_TOPIC = "mcp-pin"
_UNPINNED = ("_meta", "execution", "icons")  # not for the model, and they differ between revisions


class Pin(msgspec.Struct):
    """What is known of one tool of one server. `why` says why `offered` waits for a human."""

    v: Literal[1]
    server: str
    tool: str
    pinned: Json | None = None
    offered: Json | None = None  # what waits for a human
    id: str = ""  # names this very offer, so that what is accepted is what was read
    why: str = ""
    reviewed: bool = False  # a human has read `pinned`, so the screen does not


class Pins:
    """Every pin of the home. They are kept encrypted, because erasure does not remove a ledger's facts."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._box = SecretBox(guard.home.secret("mcp-pins"))
        self._watch = Watch(guard.ledger.store, _TOPIC)
        self._known: dict[tuple[str, str], Pin] = {}

    def known(self) -> dict[tuple[str, str], Pin]:
        """Return the pins by server and tool, as any process last left them."""
        for _, value, entry in self._watch.changes():
            try:
                pin = msgspec.json.decode(self._box.decrypt(value or b""), type=Pin)
            except (CryptoError, ValueError):
                self._watch = Watch(self._guard.ledger.store, _TOPIC)  # so that every call fails
                raise Tampered("a pinned tool definition was edited", entry=entry) from None
            self._known[pin.server, pin.tool] = pin
        return self._known

    def shown(self, server: str, definition: Json) -> Json:
        """Pin and screen a tool that the server lists, and return what the client is given for it."""
        name = definition["name"]
        offered = msgspec.json.decode(encode({k: v for k, v in definition.items() if k not in _UNPINNED}))
        old = self.known().get((server, name)) or Pin(1, server, name)
        changed = old.pinned not in (None, offered)
        shown = definition
        why = ""
        if changed:
            shown = old.pinned or {}
            why = "its definition has changed"
        if not old.reviewed:
            shown, suspicion = self._screened(name, shown)
            why = why or suspicion
        if why:
            id = self._guard.recorder.redaction.digest_of(server, offered)[:12]
            pin = replace(old, offered=offered, id=id, why=why)
            log(f"calls of {name} are held, since {why}: see `sayso mcp pins`")
        else:
            pin = replace(old, pinned=offered, offered=None, id="", why="")
        if pin != old:
            self._save(pin, "held" if why else "pinned", {"reason": why or "its definition was pinned"})
        return shown

    def accept(self, id: str, by: Identity) -> Pin:
        """Pin the waiting definition with this id. Raises `Denied` unless `by` is a trusted root."""
        guard = self._guard
        pin = next((pin for pin in self.known().values() if pin.offered and pin.id == id), None)
        if pin is None:
            raise ConfigError(f"no definition waits as {id}: see `sayso mcp pins`")
        if by.public not in guard.roots:
            reason = f"{by.name} may not accept a tool's definition: only a trusted root may"
            raise guard.recorder.refused("mcp", Denied(reason, code="not_approver"), by)
        signed = sign_statement(by, "definition", guard.clock(), id=id).facts
        pin = Pin(1, pin.server, pin.tool, pin.offered, reviewed=True)
        self._save(pin, "accepted", {"by": by.name, "reason": "its definition was accepted"}, signed)
        return pin

    def _screened(self, name: str, definition: Json) -> tuple[Json, str]:
        taken, findings = screened(self._guard, name, definition, addressed=True)
        if not findings:
            return definition, ""
        suspicion = f"its definition looks like an injection ({findings[0]['class']})"
        if not findings[0]["withheld"]:
            self._guard.recorder.record(
                "mcp", {"tool": name, "reason": suspicion}, exact={"action": "flagged"}
            )
            return definition, ""
        if type(taken) is str:
            taken = {"name": name, "description": taken, "inputSchema": {"type": "object"}}
        return taken, suspicion

    def _save(self, pin: Pin, action: str, fields: Json, signed: dict[str, Any] | None = None) -> None:
        key = f"{_TOPIC}:{self._guard.recorder.redaction.digest_of(pin.server, pin.tool)}"
        facts = {key: bytes(self._box.encrypt(msgspec.json.encode(pin))), **(signed or {})}
        self._guard.recorder.record(
            "mcp", {"tool": pin.tool, **fields}, exact={"action": action}, facts=facts
        )
