"""The screen with the home's antibodies, each of which is a fact in the ledger."""

import threading
from collections import Counter
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Any

import msgspec
from msgspec.structs import replace

from sayso.concurrency.blocking import holding, must_wait
from sayso.errors import ConfigError, Tampered
from sayso.ledger.store import Conflict
from sayso.ledger.watch import Watch
from sayso.recording.recorder import Recorder
from sayso.sanitize.findings import edited
from sayso.screen import ONE_WORD, Channel, Classifier, Screening, screen
from sayso.screen.antibodies import MAX_PAYLOAD, Antibodies, Antibody, decoded, learned, taught

DAY = 86_400
DORMANT_AFTER = 30 * DAY
EXPIRES_AFTER = 180 * DAY
MOST = {"learned": 10_000, "proposed": 1_000}  # others choose these, so they must not fill the home
_PER_CHECK = 3
_EXCERPT = 1_000  # characters
_TOPIC = "antibody"
_decode = msgspec.json.Decoder(Antibody).decode


class Immunity:
    """The screen together with one ledger's antibodies. Without `uses_ledger`, it is the screen alone."""

    def __init__(self, recorder: Recorder, classifier: Classifier | None, *, uses_ledger: bool) -> None:
        self._recorder = recorder
        self._classifier = classifier
        self._uses_ledger = uses_ledger
        self._lock = threading.RLock()
        self._watch: Watch | None = None
        self._known: dict[str, Antibody] = {}
        self._in_force = Antibodies()  # all but what others have proposed
        self._own_proposals: set[str] = set()
        self._origins: Counter[str] = Counter()
        self._expired: set[str] = set()  # still in the ledger, until its next change
        self._oldest = inf

    def check(self, text: str, channel: Channel, learn: bool = True, *, fields: bool = False) -> Screening:
        """Screen a text. With `learn`, a sure span adds an antibody and a hit renews one."""
        classifier = self._classifier
        if not self._uses_ledger or (not classifier and ONE_WORD.fullmatch(str(text))):
            return screen(text, channel, classifier=classifier, fields=fields)
        now = self._catch_up()
        if self._in_force.vectors:
            must_wait()
        result = screen(text, channel, antibodies=self._in_force, classifier=classifier, fields=fields)
        if result.allow or not learn or result.attack_class == "unscreened":
            return result
        payloads = (text[start:end] for start, end in result.sure_spans[:20])
        lessons = (
            one for payload in payloads for one in learned(payload, channel, self._redacted, classifier)
        )
        for antibody, excerpt in islice(lessons, _PER_CHECK):
            with holding(self._lock):
                if antibody.id not in self._known and self._origins["learned"] < MOST["learned"]:
                    self._record("learned", antibody, excerpt)
        for id in result.antibodies:
            with holding(self._lock), suppress(Conflict):  # the next hit will do
                if (hit := self._known.get(id)) and hit.used < now - DAY:
                    self._record("renewed", hit)
        return result

    def add(self, text: str, attack_class: str, *, paraphrases: bool = False) -> str:
        """Teach the home a payload, and return its antibody's id."""
        antibody, excerpt = self._prepared(text, attack_class, MAX_PAYLOAD)
        if paraphrases:
            from sayso.screen.embeddings import vector

            antibody = replace(antibody, vector=vector(excerpt))
        with holding(self._lock):
            self._catch_up()
            if known := self._known.get(antibody.id):
                antibody = replace(antibody, vector=antibody.vector or known.vector)
            self._record("taught", antibody, excerpt)
        return antibody.id

    def propose(self, text: str, attack_class: str) -> str:
        """Like `add`, but it binds only this guard until a human approves it."""
        antibody, excerpt = self._prepared(text, attack_class, _EXCERPT)  # the approver must see all of it
        with holding(self._lock):
            self._catch_up()
            if antibody.id not in self._known:
                if self._origins["proposed"] >= MOST["proposed"]:
                    raise ConfigError("too many antibodies await approval: see `sayso antibody list`")
                self._record("proposed", replace(antibody, origin="proposed"), excerpt)
            self._own_proposals.add(antibody.id)
            self._in_force.add(self._known[antibody.id])
        return antibody.id

    def approve(self, id: str) -> None:
        """Put a proposed antibody in force."""
        with holding(self._lock):
            if (antibody := self._find(id)).origin != "proposed":
                raise ConfigError(f"antibody {id} is already in force")
            self._record("approved", replace(antibody, origin="taught"))

    def remove(self, id: str) -> None:
        """Withdraw an antibody or a proposal."""
        with holding(self._lock):
            self._record("removed", self._find(id))

    def describe(self) -> list[dict[str, Any]]:
        """Every antibody, proposals included. An excerpt is None once its entry is erased."""
        with holding(self._lock):
            self._catch_up()
            known = list(self._known.values())
        return [
            {
                "id": antibody.id,
                "attack_class": antibody.attack_class,
                "origin": antibody.origin,
                "state": "waiting" if antibody.origin == "proposed" else self._state(antibody),
                "used": antibody.used,
                "excerpt": self._recorder.ledger[antibody.entry or 0].get("excerpt"),
            }
            for antibody in known
        ]

    def stats(self) -> dict[str, Any]:
        """Counts of the antibodies in force, by state and by class of attack."""
        with holding(self._lock):
            self._catch_up()
            found = list(self._in_force.by_id.values())
        states = Counter(map(self._state, found))
        classes = Counter(one.attack_class for one in found)
        return {
            "total": len(found),
            "active": states["active"],
            "dormant": states["dormant"],
            "classes": {**classes},
        }

    def _state(self, antibody: Antibody) -> str:
        return "dormant" if antibody.used < self._in_force.dormant_before else "active"

    def _find(self, id: str) -> Antibody:
        self._catch_up()
        if id not in self._known:
            raise ConfigError(f"there is no antibody {id!r}: see `sayso antibody list`")
        return self._known[id]

    def _redacted(self, text: str) -> str:
        return edited(
            text, [(found.start, found.end, "…") for found in self._recorder.redaction.redactor.find(text)]
        )

    def _prepared(self, text: str, attack_class: str, most: int) -> tuple[Antibody, str]:
        if not isinstance(text, str) or len(text) > most:
            raise ConfigError(
                f"expected a text of at most {most:,} characters: the payload, not its document"
            )
        plain = self._redacted(decoded(self._redacted(text)))[:most]
        return taught(plain, attack_class), plain

    def _record(self, action: str, antibody: Antibody, excerpt: str = "") -> None:
        stored = msgspec.json.encode(replace(antibody, used=int(self._recorder.clock())))
        facts: dict[str, bytes | None] = {f"{_TOPIC}:{id}": None for id in islice(self._expired, 500)}
        facts[f"{_TOPIC}:{antibody.id}"] = None if action == "removed" else stored
        # A renewal must not bring back what another process has just removed.
        unchanged = (
            {self._watch.counter: self._watch.version + 1} if self._watch and action == "renewed" else None
        )
        exact = {"action": action, "id": antibody.id, "class": antibody.attack_class}
        self._recorder.record(
            _TOPIC, {"excerpt": excerpt[:_EXCERPT]}, exact=exact, facts=facts, ceilings=unchanged
        )
        self._catch_up()

    def _catch_up(self) -> int:
        """Take in what any process has changed, let time pass, and return the time."""
        now = int(self._recorder.clock())
        with holding(self._lock):
            if self._watch is None:
                must_wait()
                self._watch = Watch(self._recorder.ledger.store, _TOPIC)
            for key, value, entry in self._watch.changes():
                try:
                    antibody = None if value is None else _decode(value)
                except ValueError as error:
                    self._watch = None  # so that every check fails, not just this one
                    raise Tampered(f"{key} cannot be read: {error}", entry=entry) from None
                if antibody and antibody.entry is None:
                    antibody = replace(antibody, entry=entry)
                self._set(key.partition(":")[2], antibody)
            if self._oldest < now - EXPIRES_AFTER:
                for id in [id for id, known in self._known.items() if known.used < now - EXPIRES_AFTER]:
                    self._set(id, None)
                    self._expired.add(id)
                self._oldest = min((known.used for known in self._known.values()), default=inf)
            self._in_force.dormant_before = now - DORMANT_AFTER
        return now

    def _set(self, id: str, antibody: Antibody | None) -> None:
        self._expired.discard(id)
        if old := self._known.pop(id, None):
            self._origins[old.origin] -= 1
        if antibody:
            self._known[id] = antibody
            self._oldest = min(self._oldest, antibody.used)
            self._origins[antibody.origin] += 1
        if antibody and (antibody.origin != "proposed" or id in self._own_proposals):
            self._in_force.add(antibody)
        else:
            self._in_force.discard(id)
            self._own_proposals.discard(id)
