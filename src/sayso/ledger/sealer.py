"""Sealing: hashing new entries into the tree and signing its root, in batches, off the call path."""

import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextvars import Context
from functools import cache
from operator import attrgetter

import msgspec

from sayso.authority.keys import Identity
from sayso.errors import Tampered, TrustError
from sayso.ledger.entry import Leaf
from sayso.ledger.note import Checkpoint, Verifier, sign_checkpoint
from sayso.ledger.store import Store
from sayso.ledger.tree import WIDTH, Edge, leaf_hashes

BATCH = 16 * WIDTH
_PAUSE, _PAUSES = 0.05, 10  # the thread seals every half second, and looks up twenty times a second
_TRIES = 6  # after which sealing waits for the next entry, or for `close`
_TERMS = ("kind", "decision", "run")
_THREAD = "sayso-sealer"


class Indexed(msgspec.Struct, gc=False):
    """The part of a leaf that look-ups use."""

    kind: str
    run: str = ""
    decision: str = ""
    of: int | None = None


_decode_lines = msgspec.json.Decoder(Indexed).decode_lines


def block_terms(block: int, leaves: Sequence[Leaf | Indexed]) -> set[str]:
    """The terms by which these leaves of one block are found. An index on entries would slow each append."""
    first = block * WIDTH
    terms = {f"of:{leaf.of}" for leaf in leaves if leaf.of is not None and leaf.of < first}
    for values in set(map(attrgetter(*_TERMS), leaves)):
        terms.update(f"{name}:{value}" for name, value in zip(_TERMS, values, strict=True) if value)
    return terms


def _exiting() -> bool:
    """Whether only sealers keep the process alive."""
    return not any(t.is_alive() and not t.daemon and t.name != _THREAD for t in threading.enumerate())


@cache
def _every_sealer() -> "weakref.WeakSet[Sealer]":
    """Threads do not survive a fork, so a child's sealers start afresh."""
    sealers: weakref.WeakSet[Sealer] = weakref.WeakSet()

    def reset() -> None:
        for sealer in sealers:
            sealer.reset()

    os.register_at_fork(after_in_child=reset)
    return sealers


class Sealer:
    def __init__(self, store: Store, signer: Identity) -> None:
        self.store = store
        self.signer = signer
        self.verifier = Verifier(signer.name, signer.public)
        self.damage: Tampered | None = None
        self.reset()
        _every_sealer().add(self)

    def reset(self) -> None:
        self.pending = 0  # entries of this process that may be unsealed
        self._failures = 0
        self._thread: threading.Thread | None = None
        self._working = threading.Lock()

    def appended(self) -> None:
        self.pending += 1
        if self._thread is None:
            self._start()

    def _start(self) -> None:
        # Not a daemon, so that a process seals before it exits. The thread ends when there is no work.
        self._thread = thread = threading.Thread(target=self._work, name=_THREAD, daemon=False)
        try:
            if _exiting():
                raise RuntimeError("the interpreter is shutting down")
            thread.start()
        except RuntimeError:
            self._thread = None
            self._try_seal()

    def _work(self) -> None:
        main, me, sealed, last = threading.main_thread(), threading.current_thread(), True, False
        while self.pending and not self.damage and not last:
            for _ in range(_PAUSES):
                if self._thread is not me:
                    break
                if main.is_alive():
                    main.join(_PAUSE)
                elif last := _exiting():  # daemon threads may never stop appending
                    break
                else:
                    time.sleep(_PAUSE)
            with self._working:
                if self._thread is not me:
                    return
                sealed = self._try_seal()
            last = last or self._failures >= _TRIES
        if self._thread is me:
            self._thread = None
        if self.pending and sealed:  # an entry slipped in just now
            self._start()

    @property
    def busy(self) -> bool:
        return self._thread is not None or self.pending > 0

    def finish(self) -> None:
        """Seal now, and leave no thread that would open the database again."""
        if self.busy:
            self._thread = None
            with self._working:
                self.seal()
                self.store.tidy()

    def _try_seal(self) -> bool:
        try:
            for step in (self.seal, self.store.tidy):
                Context().run(step)  # an empty context may wait, whoever the caller is
        except TrustError as error:
            import logging

            if not self._failures:
                logging.getLogger("sayso").error("the ledger could not be sealed: %s", error)
            self._failures += 1
            self.damage = error if isinstance(error, Tampered) else None
            return False
        self._failures = 0
        return True

    def seal(self) -> Checkpoint:
        """Bring the checkpoint up to date with all that was committed before this call."""
        pending, self.pending = self.pending, 0
        try:
            size = self.store.size()
            while (checkpoint := self.verifier.checkpoint(self.store.checkpoint())).size < size:
                self._extend(checkpoint, min(size, checkpoint.size + BATCH))
        except BaseException:
            self.pending += pending
            raise
        if checkpoint.size > size and checkpoint.size > self.store.size():
            raise Tampered(f"{checkpoint.size} entries were sealed, but the newest are gone", entry=size)
        return checkpoint

    def _extend(self, old: Checkpoint, stop: int) -> None:
        edge = Edge(old.size, self.store.tile)
        if edge.root != old.root:  # signing on top of it would make the edit look honest
            raise Tampered("the stored tree does not match its checkpoint; run `sayso ledger verify`")
        leaves = self.store.leaves(old.size, stop)
        try:
            parsed = _decode_lines(b"\n".join(leaves))
            if not len(parsed) == len(leaves) == stop - old.size:
                raise ValueError("entries are missing")
        except ValueError as error:
            raise Tampered(f"the unsealed entries are damaged: {error}; run `sayso ledger verify`") from None
        tiles = edge.extend(leaf_hashes(leaves))
        terms = [
            value
            for block in range(old.size // WIDTH, (stop - 1) // WIDTH + 1)
            for term in block_terms(
                block, parsed[max(0, block * WIDTH - old.size) : (block + 1) * WIDTH - old.size]
            )
            for value in (term, block)
        ]
        note = sign_checkpoint(self.signer, stop, edge.root).encode()
        with self.store.transaction() as execute:
            swap = "UPDATE meta SET value = ? WHERE key = 'checkpoint' AND CAST(value AS {bytes}) = ?"
            if not execute(f"{swap} RETURNING key", (note, old.note.encode())):
                return  # another process sealed these first
            execute(
                f"INSERT INTO tiles VALUES {', '.join(['(?, ?, ?)'] * len(tiles))}"
                " ON CONFLICT (level, n) DO UPDATE SET hashes = excluded.hashes",
                [value for place, hashes in tiles.items() for value in (*place, hashes)],
            )
            rows = ", ".join(["(?, ?)"] * (len(terms) // 2))
            execute(f"INSERT INTO terms VALUES {rows} ON CONFLICT DO NOTHING", terms)
