"""Having witnesses cosign the ledger's checkpoints, by the C2SP tlog-witness protocol.

A witness that is away is only tried again later. One that refuses, or that is ahead of the ledger, raises an
alarm: someone may have rewritten the log, or restored an old copy of it.
"""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Literal, NamedTuple

from msgspec import Struct

from sayso import http_client
from sayso.audit.upkeep import Upkeep, has_news
from sayso.authority.policy import Policy
from sayso.authority.sections import section
from sayso.authority.times import seconds
from sayso.errors import ConfigError
from sayso.ledger import cosignatures
from sayso.ledger.cosignatures import WitnessKey
from sayso.ledger.ledger import Ledger
from sayso.ledger.note import Checkpoint
from sayso.ledger.tree import consistency_proof
from sayso.oversight.notifications import raise_alarm
from sayso.recording.recorder import Recorder

logger = logging.getLogger("sayso.witness")

TIMEOUT = 10  # seconds for one request
ALARMS = "witness:"  # a fact for each witness that objects to the log, which holds its objection
_MAX_ANSWER = 16_384
_TRIES = 3
_REFUSALS = {
    400: "it found the request malformed",
    403: "it does not accept this ledger's key; give it the output of `sayso ledger key`",
    404: "it does not know this ledger; give it the output of `sayso ledger key`",
    422: "the ledger is not the one that it saw before",
}
_last_sizes: dict[tuple[str, str], int] = {}  # what each witness has last seen of each log, to save a request


class WitnessServer(Struct, frozen=True, forbid_unknown_fields=True):
    """One witness: its address, without `/add-checkpoint`, and the key that it publishes."""

    url: str
    key: str

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^\s/@]+(/\S*)?\Z", self.url):
            raise ValueError("url: expected an http or https address")
        try:
            WitnessKey(self.key)
        except ConfigError as error:
            raise ValueError(error.reason) from None


class WitnessSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[witness]` table."""

    servers: tuple[WitnessServer, ...] = ()
    every: str | float = "1m"


class WitnessAnswer(NamedTuple):
    """What one witness said. `detail` is its signature line if it cosigned, and otherwise the reason."""

    name: str
    status: Literal["cosigned", "away", "refused"]
    detail: str


def witness_settings(policy: Policy | None) -> WitnessSettings:
    """Read a policy's `[witness]` table."""
    return section(policy, "witness", WitnessSettings)


def cosign(recorder: Recorder, servers: tuple[WitnessServer, ...]) -> list[WitnessAnswer]:
    """Ask every witness to cosign all that is on record. Their signatures and objections are recorded."""
    ledger = recorder.ledger
    checkpoint = ledger.checkpoint()
    with ThreadPoolExecutor(len(servers)) as pool:
        answers = list(pool.map(partial(_ask, ledger, checkpoint), servers))
    if signed := [answer for answer in answers if answer.status == "cosigned"]:
        cosigned = checkpoint._replace(note=checkpoint.note + "".join(f"{each.detail}\n" for each in signed))
        exact = {"entries": checkpoint.size, "witnesses": [each.name for each in signed]}
        facts = {cosignatures.fact_name(cosigned): cosigned.note.encode()}
        recorder.record(cosignatures.KIND, exact=exact, facts=facts)
    for server, answer in zip(servers, answers, strict=True):
        _update_alarm(recorder, WitnessKey(server.key), answer)
    return answers


def _ask(ledger: Ledger, checkpoint: Checkpoint, server: WitnessServer) -> WitnessAnswer:
    key = WitnessKey(server.key)
    answer = partial(WitnessAnswer, key.name)
    old_size = min(_last_sizes.get((ledger.key.name, server.key), 0), checkpoint.size)
    for _ in range(_TRIES):
        proof = consistency_proof(cache(ledger.store.tile), old_size, checkpoint.size)
        body = cosignatures.request_body(old_size, proof, checkpoint)
        try:
            url = f"{server.url.rstrip('/')}/add-checkpoint"
            reply = http_client.send(
                url, body, {"Content-Type": "text/plain"}, timeout=TIMEOUT, limit=_MAX_ANSWER
            )
        except OSError as error:
            return answer("away", f"it cannot be reached: {getattr(error, 'reason', error)}")
        text = reply.body.decode(errors="replace")
        if reply.status == 200:
            _last_sizes[ledger.key.name, server.key] = checkpoint.size
            signed = ledger.key.open(checkpoint.note)
            lines = [line for line in text.split("\n") if key.signed_at(signed, line) is not None]
            return (
                answer("cosigned", lines[0])
                if lines
                else answer("refused", "its signature is not by its key")
            )
        if reply.status in _REFUSALS:
            return answer("refused", _REFUSALS[reply.status])
        if reply.status != 409 or not re.fullmatch(r"[0-9]{1,19}\n?", text):
            return answer("away", f"it answered with the HTTP status {reply.status}")

        # It has last seen another size than we took it to have, and says which.
        its_size = int(text)
        if its_size == old_size:  # so what differs is the content
            return answer("refused", _REFUSALS[422])
        if its_size > len(ledger):
            return answer("refused", f"it has seen {its_size} entries, and the ledger has only {len(ledger)}")
        if its_size > checkpoint.size:
            break
        old_size = its_size
    return answer("away", "another process has just shown it a newer checkpoint")


def _update_alarm(recorder: Recorder, key: WitnessKey, answer: WitnessAnswer) -> None:
    """Raise the alarm when a witness begins to object, and clear it when the witness cosigns again."""
    if answer.status == "away":
        logger.warning("the witness %s gave no answer: %s", key.name, answer.detail)
        return
    fact = ALARMS + key.id.hex()
    is_raised = recorder.ledger.fact(fact) is not None
    exact = {"witness": key.name}
    if answer.status == "cosigned" and is_raised:
        recorder.record("witness", exact=exact, decision="cleared", facts={fact: None})
    elif answer.status == "refused" and not is_raised:
        reason = f"The witness {key.name} refused the ledger's checkpoint: {answer.detail}."
        logger.error("%s", reason)
        recorder.record(
            "witness", exact={**exact, "reason": reason}, decision="refused", facts={fact: reason.encode()}
        )
        raise_alarm(recorder, "witness.refused", reason)


def retire(recorder: Recorder, key: WitnessKey) -> None:
    """End the alarm of a witness that will never cosign again, as after a restore. That goes on record."""
    fact = ALARMS + key.id.hex()
    if recorder.ledger.fact(fact) is None:
        raise ConfigError(f"the witness {key.name} has no alarm to end; `sayso doctor` lists those that do")
    reason = f"The witness {key.name} was retired while it refused the ledger."
    exact = {"witness": key.name, "reason": reason}
    recorder.record("witness", exact=exact, decision="cleared", facts={fact: None})


def alarms(ledger: Ledger) -> list[str]:
    """The objection of each witness that has refused the ledger, and has not cosigned it since."""
    return [fact.value.decode(errors="replace") for fact in ledger.store.facts(ALARMS) if fact.value]


def _cosign_news(recorder: Recorder, servers: tuple[WitnessServer, ...]) -> None:
    ledger = recorder.ledger
    if behind := tuple(server for server in servers if has_news(ledger, cosigned_size(server, ledger))):
        cosign(recorder, behind)


def cosigned_size(server: WitnessServer, ledger: Ledger) -> int:
    """How many entries this witness has cosigned, or 0 if it has signed none of the latest checkpoints."""
    key = WitnessKey(server.key)
    notes = (
        note for note in cosignatures.stored_notes(ledger.store, limit=8) if key.cosigned_at(note) is not None
    )
    latest = next(notes, None)
    return ledger.key.checkpoint(latest).size if latest else 0


def keep_cosigning(recorder: Recorder, settings: WitnessSettings) -> Upkeep:
    """Start having the ledger cosigned in the background."""
    work = partial(_cosign_news, recorder, settings.servers)
    every = seconds(settings.every, "witness.every")
    return Upkeep((id(recorder.store), settings), work, "cosigned", every, TIMEOUT + 1)
