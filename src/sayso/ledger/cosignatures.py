"""Witnesses' signatures on checkpoints, as C2SP tlog-cosignature specifies them.

A witness signs a checkpoint only if it extends the last one that it signed. So whoever holds the log's key
can no longer rewrite what a witness has seen, and still show its signature.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sayso.authority.keys import PublicKey
from sayso.errors import ConfigError, Tampered
from sayso.ledger.note import Checkpoint, Verifier, b64, unb64
from sayso.ledger.store import Tables
from sayso.ledger.tree import ReadTile, range_hash

KIND = "cosignature"
FACTS = "cosigned:"  # each holds one checkpoint with its witnesses' signatures
_KEY_TYPE = b"\4"  # Ed25519, over a checkpoint and the time


class WitnessKey:
    """A witness's public key, in the `name+id+key` form in which witnesses publish it."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            self.name, id, encoded = self.text.split("+", 2)
            typed = unb64(encoded)
            self._key = PublicKey(typed[1:])
            self.id = hashlib.sha256(f"{self.name}\n".encode() + typed).digest()[:4]
            if typed[:1] != _KEY_TYPE or id != self.id.hex():
                raise ValueError("it is another kind of key")
        except (ValueError, ConfigError):
            reason = (
                f"{text[:80]!r} is not a witness's key: expected NAME+ID+KEY, for cosignature/v1 with Ed25519"
            )
            raise ConfigError(reason) from None

    def signed_at(self, checkpoint_text: str, line: str) -> int | None:
        """The Unix time in a signature line, if this witness made that line for this checkpoint."""
        try:
            dash, name, encoded = line.split(" ")
            data = unb64(encoded)
        except ValueError:
            return None
        if (dash, name, data[:4], len(data)) != ("—", self.name, self.id, 76):
            return None
        time = int.from_bytes(data[4:12])
        signed = f"cosignature/v1\ntime {time}\n{checkpoint_text}".encode()
        return time if self._key.verifies(data[12:], signed) else None

    def cosigned_at(self, note: str) -> int | None:
        """When this witness signed a checkpoint, or None if the note has no valid signature of it."""
        text, _, lines = note.rpartition("\n\n")
        times = (self.signed_at(f"{text}\n", line) for line in lines.split("\n"))
        return next((time for time in times if time is not None), None)


class Witnessed(NamedTuple):
    """How far a quorum of witnesses vouches for a log."""

    entries: int  # the first so many entries
    time: int  # by which the last of that quorum had seen them
    by: dict[str, int]  # how many entries each witness has seen, by its name


def fact_name(checkpoint: Checkpoint) -> str:
    """The fact that keeps a cosigned checkpoint. Names sort by the checkpoint's size."""
    return f"{FACTS}{checkpoint.size:020}-{hashlib.sha256(checkpoint.note.encode()).hexdigest()[:16]}"


def stored_notes(tables: Tables, limit: int = 1000) -> list[str]:
    """The cosigned checkpoints in a live ledger, largest first."""
    sql = "SELECT CAST(value AS {bytes}) FROM facts WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT ?"
    rows = tables.query(sql, (FACTS, FACTS + "\x7f", limit))
    return [(value or b"").decode(errors="replace") for (value,) in rows]


def best_cosigned(tables: Tables, log: Verifier, index: int) -> Checkpoint | None:
    """Among the latest cosigned checkpoints that cover an entry, the one with the most signatures."""
    covering = [each for each in map(log.checkpoint, stored_notes(tables, limit=8)) if each.size > index]
    return max(covering, key=lambda checkpoint: len(checkpoint.other_signers), default=None)


def require_witnesses(
    notes: Iterable[str],
    log: Verifier,
    witnesses: Sequence[WitnessKey],
    quorum: int | None = None,
    *,
    read_tile: ReadTile | None = None,
    size: int = 0,
) -> Witnessed:
    """Find how far `quorum` of the witnesses, by default all, have cosigned. Too few is `Tampered`.

    `notes` come largest first. With `read_tile`, each must be a checkpoint of that tree of `size` leaves.
    """
    unseen = {witness.text.split("+", 2)[2]: witness for witness in witnesses}  # one key counts once
    quorum = len(unseen) if quorum is None else quorum
    if not 1 <= quorum <= len(unseen):
        raise ConfigError(f"the quorum must be from 1 to the number of witnesses, which is {len(unseen)}")
    seen: list[tuple[int, int, str]] = []
    for note in notes:
        checkpoint = log.checkpoint(note)
        if read_tile and (
            checkpoint.size > size or range_hash(read_tile, 0, checkpoint.size) != checkpoint.root
        ):
            raise Tampered("a cosigned checkpoint is of another history than this one", code="rewritten")
        for key, witness in list(unseen.items()):
            if (time := witness.cosigned_at(note)) is not None:
                seen.append((checkpoint.size, time, witness.name))
                del unseen[key]
        if not unseen:
            break
    if len(seen) < quorum:
        absent = ", ".join(witness.name for witness in unseen.values())
        reason = (
            f"too few witnesses have cosigned it ({len(seen)} of {quorum}): nothing is signed by {absent}."
            " Its owner can ask them with `sayso ledger witness`, before making an export or a receipt"
        )
        raise Tampered(reason, code="unwitnessed")
    seen.sort(reverse=True)
    furthest = seen[:quorum]
    return Witnessed(furthest[-1][0], max(time for _, time, _ in furthest), {name: n for n, _, name in seen})


def request_body(old_size: int, proof: Iterable[bytes], checkpoint: Checkpoint) -> bytes:
    """The body of C2SP tlog-witness's `add-checkpoint`."""
    lines = [f"old {old_size}", *map(b64, proof), "", checkpoint.note]
    return "\n".join(lines).encode()
