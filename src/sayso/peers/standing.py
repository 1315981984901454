"""A peer's standing: what our own ledger knows of its calls that went well, by key and by capability.

A lapse, such as a false success, ends all of a key's standing. Counters only ever grow, so a lapse resets
nothing. It begins a new era with counters of its own, and a call that races with it cannot undo it.
"""

from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct

from sayso.authority.keys import PublicKey
from sayso.guard.guard import Guard
from sayso.peers.lists import BLOCKED, TRUSTED, Seen, listed

ENOUGH = 10
PERIOD = 15 * 86_400  # a call counts in its own period and the next
COLUMNS = ("name", "fingerprint", "capability", "completed", "confirmed", "standing")


class KnownPeer(Struct):
    """What the ledger stores about a key that it has vetted."""

    v: Literal[1]
    key: str
    tools: str = ""  # their digest, once the key has been seen as a provider
    capabilities: list[str] = []
    place: tuple[str, str, str] = ("", "", "")  # the address, host and port at which it last proved its key


class Standing:
    """The standing of one key for one capability."""

    def __init__(self, guard: Guard, key: PublicKey, capability: str = "") -> None:
        self.guard = guard
        self.key = key
        self.capability = capability
        self._fact = f"peer:{key.id}"
        self._lapses = f"standing:{key.id}"
        self._prefix = f"{self._lapses}:{sha256(capability.encode()).hexdigest()[:16]}"

    def era(self) -> int:
        """Return the number of the current era, which is the number of the key's lapses."""
        return int(self.guard.ledger.store.counter(self._lapses))

    def _counter(self, what: str, era: int, periods_ago: int = 0) -> str:
        return f"{self._prefix}:{era}:{int(self.guard.clock() // PERIOD) - periods_ago}:{what}"

    def count(self, what: Literal["completed", "confirmed"]) -> int:
        """Return how many recent calls of this era were completed, or were confirmed by our own proof."""
        era = self.era()
        return sum(int(self.guard.ledger.store.counter(self._counter(what, era, ago))) for ago in (0, 1))

    def marks(self, era: int, status: str, *, own_proof: bool = False) -> dict[str, str]:
        """Return the counters that a real call's outcome raises. `era` is the one in which the call began."""
        if status == "refuted":
            return {self._lapses: "1"}
        marks = {}
        if status in ("ok", "confirmed"):
            marks[self._counter("completed", era)] = "1"
        if status == "confirmed" and own_proof:
            marks[self._counter("confirmed", era)] = "1"
        return marks

    def meet(self, tools: str, seen: Seen | None = None) -> None:
        """Note that the key is being vetted.

        If `tools`, its card's digest, has changed, its standing ends.
        """
        stored = self.guard.ledger.fact(self._fact)
        known = msgspec.json.decode(stored, type=KnownPeer) if stored else KnownPeer(1, str(self.key))
        changed = bool(tools and known.tools and tools != known.tools)
        is_new = self.capability not in known.capabilities
        if seen:
            known.place = (seen.address, seen.host, seen.port)
        known.tools = tools or known.tools
        known.capabilities = sorted({*known.capabilities, self.capability})
        if (value := msgspec.json.encode(known)) != stored:
            if changed:
                reason = "its tools have changed"
            elif is_new:
                reason = f"first vetted for {self.capability}"
            else:
                reason = "vetted again, with new details"
            self._record(reason, changed, {self._fact: value})

    def end(self, reason: str, *, forget: bool = False) -> None:
        """End all of the key's standing, on the record. `forget` also drops it from the known peers."""
        self._record(reason, True, {self._fact: None} if forget else {})

    def _record(self, reason: str, ends: bool, facts: dict[str, bytes | None]) -> None:
        fields = {"peer": self.key.name, "reason": reason}
        exact = {"key": self.key.fingerprint}
        self.guard.recorder.record(
            "standing", fields, exact=exact, facts=facts, marks={self._lapses: "1"} if ends else {}
        )


def _earned(completed: int, confirmed: int) -> str:
    if confirmed >= ENOUGH:
        return "verified"
    return "familiar" if completed >= ENOUGH else "none"


def describe_peers(guard: Guard) -> list[dict[str, Any]]:
    """A row for each key and capability that this ledger has vetted."""
    allowed = listed(guard.home.path, TRUSTED).keys
    rows = []
    for stored in filter(None, [fact.value for fact in guard.ledger.store.facts("peer:")]):
        known = msgspec.json.decode(stored, type=KnownPeer)
        key = PublicKey.parse(known.key)
        is_blocked = Seen(key, *known.place).is_on(guard.home.path, BLOCKED)

        for capability in known.capabilities:
            standing = Standing(guard, key, capability)
            completed = standing.count("completed")
            confirmed = standing.count("confirmed")
            if is_blocked:
                level = "blocked"
            elif key.fingerprint in allowed:
                level = "allowed"
            else:
                level = _earned(completed, confirmed)
            values = (key.name, key.fingerprint, capability, completed, confirmed, level)
            rows.append(dict(zip(COLUMNS, values, strict=True), key=known.key))
    return rows


def acquaintances(guard: Guard) -> list[str]:
    """Return the fingerprints on the allow list, and then those with completed calls, most calls first."""
    rows = sorted(describe_peers(guard), key=lambda row: -row["completed"])
    served = [row["fingerprint"] for row in rows if row["completed"] and row["standing"] != "blocked"]
    return list(dict.fromkeys([*sorted(listed(guard.home.path, TRUSTED).keys), *served]))
