"""What our own ledger knows of a key: its calls that went well, by capability, since its last lapse."""

from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct

from sayso.authority.keys import PublicKey
from sayso.guard.guard import Guard
from sayso.peers.lists import BLOCKED, TRUSTED, listed

ENOUGH = 10
PERIOD = 15 * 86_400  # a call counts in its own period and the next
COLUMNS = ("name", "fingerprint", "capability", "completed", "confirmed", "standing")


class Known(Struct):
    v: Literal[1]
    key: str
    tools: str = ""  # their digest, once the key has been seen as a provider
    capabilities: list[str] = []


class Standing:
    """Counters only grow, so that no race can undo a lapse: it begins a new era, with counters of its own."""

    def __init__(self, guard: Guard, key: PublicKey, capability: str = "") -> None:
        self.guard, self.key, self.capability = guard, key, capability
        self._fact, self._lapses = f"peer:{key.id}", f"standing:{key.id}"
        self._prefix = f"{self._lapses}:{sha256(capability.encode()).hexdigest()[:16]}"

    def era(self) -> int:
        return int(self.guard.ledger.store.counter(self._lapses))

    def _counter(self, what: str, era: int, periods_ago: int = 0) -> str:
        return f"{self._prefix}:{era}:{int(self.guard.clock() // PERIOD) - periods_ago}:{what}"

    def count(self, what: Literal["completed", "confirmed"]) -> int:
        era = self.era()
        return sum(int(self.guard.ledger.store.counter(self._counter(what, era, ago))) for ago in (0, 1))

    def marks(self, era: int, status: str, *, own_proof: bool = False) -> dict[str, str]:
        """What the outcome of a real call, begun in `era`, does to standing."""
        if status == "refuted":
            return {self._lapses: "1"}
        earned = ["completed"] if status in ("ok", "confirmed") else []
        earned += ["confirmed"] if status == "confirmed" and own_proof else []
        return {self._counter(what, era): "1" for what in earned}

    def meet(self, tools: str) -> None:
        stored = self.guard.ledger.fact(self._fact)
        known = msgspec.json.decode(stored, type=Known) if stored else Known(1, str(self.key))
        changed = bool(tools and known.tools and tools != known.tools)
        known.tools, known.capabilities = tools or known.tools, sorted({*known.capabilities, self.capability})
        if (value := msgspec.json.encode(known)) != stored:
            reason = "its tools have changed" if changed else f"first vetted for {self.capability}"
            self._record(reason, changed, {self._fact: value})

    def end(self, reason: str, *, forget: bool = False) -> None:
        self._record(reason, True, {self._fact: None} if forget else {})

    def _record(self, reason: str, ends: bool, facts: dict[str, bytes | None]) -> None:
        fields, exact = {"peer": self.key.name, "reason": reason}, {"key": self.key.fingerprint}
        self.guard.recorder.record(
            "standing", fields, exact=exact, facts=facts, marks={self._lapses: "1"} if ends else {}
        )


def describe_peers(guard: Guard) -> list[dict[str, Any]]:
    """A row for each key and capability that this ledger has vetted."""
    blocked, allowed = (listed(guard.home.path, name).keys for name in (BLOCKED, TRUSTED))
    rows = []
    for stored in filter(None, [fact.value for fact in guard.ledger.store.facts("peer:")]):
        known = msgspec.json.decode(stored, type=Known)
        key = PublicKey.parse(known.key)
        on_list = "blocked" if key.fingerprint in blocked else "allowed" if key.fingerprint in allowed else ""
        for capability in known.capabilities:
            standing = Standing(guard, key, capability)
            completed, confirmed = standing.count("completed"), standing.count("confirmed")
            earned = "verified" if confirmed >= ENOUGH else "familiar" if completed >= ENOUGH else "none"
            values = (key.name, key.fingerprint, capability, completed, confirmed, on_list or earned)
            rows.append(dict(zip(COLUMNS, values, strict=True), key=known.key))
    return rows


def acquaintances(guard: Guard) -> list[str]:
    """The fingerprints on the allow list, and then of those who have completed calls, most first."""
    rows = sorted(describe_peers(guard), key=lambda row: -row["completed"])
    served = [row["fingerprint"] for row in rows if row["completed"] and row["standing"] != "blocked"]
    return list(dict.fromkeys([*sorted(listed(guard.home.path, TRUSTED).keys), *served]))
