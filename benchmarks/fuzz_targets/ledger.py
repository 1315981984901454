"""Exports, receipts, witnesses' answers, and a damaged ledger of version 1."""

import hashlib
import os
import random
import re
import shutil
import struct
import tempfile
from contextlib import closing, suppress
from email.message import Message
from functools import cache
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import apsw

from benchmarks.fuzz_mutations import reshaped
from benchmarks.fuzz_targets.registry import json_or_none, target, text
from benchmarks.fuzz_targets.samples import (
    BOT,
    FIXTURES,
    NOW,
)
from sayso import http_client
from sayso.audit import witnessing
from sayso.audit.witnessing import WitnessServer
from sayso.errors import TrustError
from sayso.guard.guard import Guard
from sayso.ledger.cosignatures import WitnessKey, require_witnesses, stored_notes
from sayso.ledger.note import Verifier, b64, unb64
from sayso.ledger.offline import verify_export
from sayso.ledger.receipts import verify_receipt
from sayso.ledger.store import TABLES

STORED = FIXTURES / "v1"
LEDGER_KEY = Verifier.parse((STORED / "ledger.key").read_text().strip())
RECEIPT = (STORED / "grant.tlog-proof").read_text()
EXPORTED = sorted(p.relative_to(STORED) for p in (STORED / "export").rglob("*") if p.is_file())


@target(*(bytes([number]) + (STORED / path).read_bytes() for number, path in enumerate(EXPORTED)))
def exports(data):
    """The first byte picks a file of an export, and the rest replaces it."""
    path = EXPORTED[sum(data[:1]) % len(EXPORTED)]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(STORED / "export", Path(folder, "export"))
        Path(folder, path).write_bytes(data[1:])
        verify_export(Path(folder, "export"), LEDGER_KEY)
    assert path.name == "checkpoint" or data[1:] == (STORED / path).read_bytes(), "an edit passed"


_EXTRA = re.search(r"extra (\S+)", RECEIPT)[1]


@target(RECEIPT, (STORED / "board.tlog-proof").read_bytes(), unb64(_EXTRA))
def receipts(data):
    verify_receipt(RECEIPT.replace(_EXTRA, b64(data)) if data.startswith(b"{") else text(data), LEDGER_KEY)


_WITNESS_BYTES = b"\4" + BOT.public.raw
_WITNESS_ID = hashlib.sha256(b"witness\n" + _WITNESS_BYTES).digest()[:4]
WITNESS = WitnessKey(f"witness+{_WITNESS_ID.hex()}+{b64(_WITNESS_BYTES)}")
CHECKPOINT = (STORED / "export" / "checkpoint").read_text("utf-8")


def cosignature(note):
    """The line with which the witness signs a checkpoint."""
    checkpoint = note.partition("\n\n")[0]
    signature = BOT.sign(f"cosignature/v1\ntime {NOW}\n{checkpoint}\n".encode())
    return f"— witness {b64(_WITNESS_ID + NOW.to_bytes(8) + signature)}"


@target(f"{CHECKPOINT}{cosignature(CHECKPOINT)}\n", WITNESS.text)
def cosignatures(data):
    if b"\n" not in data:
        WitnessKey(text(data)).cosigned_at(CHECKPOINT)
        return
    seen = require_witnesses([text(data)], LEDGER_KEY, [WITNESS])
    assert (seen.entries, seen.time) == (LEDGER_KEY.checkpoint(CHECKPOINT).size, NOW), "an edit passed"


@cache
def recorder_for(home):
    recorder = Guard(home, durability="process").recorder
    recorder.record("note")
    return recorder


@target("200 SIGNATURE\n", "409 1\n|200 — other AAAA\nSIGNATURE\n", "409 99999999\n", "422 no", "503 ")
def witnesses(data):
    """Answers, each a status and a body, with `|` between them. A stand-in gives them in place of HTTP."""
    answers = cycle(data.split(b"|"))

    def send(url, request, *_, **__):
        status, _, body = next(answers).partition(b" ")
        signature = cosignature(request.decode().partition("\n\n")[2]).encode()
        number = int(status[:3]) if status.isdigit() else 500
        return http_client.HttpAnswer(number, Message(), body.replace(b"SIGNATURE", signature))

    recorder = recorder_for(os.environ["SAYSO_HOME"])
    ledger = recorder.ledger
    size = len(ledger)
    with patch.object(http_client, "send", send), patch.object(witnessing.logger, "disabled", True):
        [answer] = witnessing.cosign(recorder, (WitnessServer("http://witness.invalid", WITNESS.text),))
    if answer.status == "cosigned":
        try:
            seen = require_witnesses(stored_notes(ledger.store, limit=1), ledger.key, [WITNESS])
        except TrustError as error:
            raise AssertionError(f"a cosignature was kept that does not verify: {error}") from None
        assert seen.entries == size, "the cosignature is of another checkpoint"


# One damage to a ledger: a table, a row, a column, a kind of damage, a place and a byte.
_DAMAGE = struct.Struct("BBBBHB")
_MOST_DAMAGES = 4
_ODD_CELLS = [None, b"", "", "x", "NaN", "1e999999999", -1, 0.5, 2**63 - 1, b"null", b"{}", b"\xff"]


def damaged(cell, kind, place, byte):
    data = cell if isinstance(cell, bytes) else str(cell).encode()
    at = place % (len(data) + 1)
    changed = data[:at] + bytes([byte]) + data[at + 1 :]
    if kind == "byte":
        return changed if isinstance(cell, bytes) else changed.decode(errors="replace")
    if kind == "cut":
        return data[:at]
    if kind == "type":
        return data.decode(errors="replace") if isinstance(cell, bytes) else data
    if kind == "member" and json_or_none(data) and data.startswith(b"{"):
        return reshaped(data, random.Random(place))
    return _ODD_CELLS[place % len(_ODD_CELLS)]


def damage(database, table, row, column, kind, place, byte):
    table = list(TABLES)[table % len(TABLES)]
    kinds = ("none", "byte", "cut", "type", "member", "odd", "delete")
    kind = kinds[kind % len(kinds)]
    rows = database.execute(f"SELECT * FROM {table}").fetchall()
    if not rows or kind == "none":
        return
    names = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
    old = rows[row % len(rows)]
    new = list(old)
    column %= len(new)
    new[column] = damaged(old[column], kind, place, byte)
    with suppress(apsw.ConstraintError, apsw.MismatchError), database:
        database.execute(f"DELETE FROM {table} WHERE {' AND '.join(f'{name} IS ?' for name in names)}", old)
        if kind != "delete":
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(new))})", new)


def entries_in(path):
    with closing(apsw.Connection(str(path))) as database:
        columns = "idx, CAST(leaf AS BLOB), CAST(salt AS BLOB), CAST(body AS BLOB)"
        return set(database.execute(f"SELECT {columns} FROM entries"))


def upgrade(home):
    """Use a home as an upgraded program would. Returns whether its ledger verifies afterwards."""
    with suppress(TrustError), Guard(home, durability="process") as guard:
        for use in (guard.pending, lambda: list(guard.ledger), lambda: guard.recorder.stops.refresh()):
            with suppress(TrustError):
                use()
        guard.recorder.record("note")
        guard.ledger.verify(since=CHECKPOINT, roots=guard.roots)
        return True
    return False


@target(*(_DAMAGE.pack(table, 3 * table, 1, table, 7, 0) for table in range(len(TABLES))))
def upgrades(data):
    """A version 1 ledger with damaged rows is upgraded whole or refused, and keeps each entry either way."""
    with tempfile.TemporaryDirectory() as folder:
        home = shutil.copytree(STORED / "home", Path(folder, "home"))
        for path in filter(Path.is_file, home.rglob("*")):
            path.chmod(0o600)  # git keeps no such mode
        path = home / "ledger.db"
        original = entries_in(path)
        with closing(apsw.Connection(str(path))) as database:
            database.pragma("synchronous", "off")
            for start in range(0, len(data) - _DAMAGE.size + 1, _DAMAGE.size)[:_MOST_DAMAGES]:
                damage(database, *_DAMAGE.unpack_from(data, start))
        before = entries_in(path)
        verifies = upgrade(home)
        assert entries_in(path) >= before, "an entry was lost or rewritten"
        assert not verifies or before == original, "an edit passed"
