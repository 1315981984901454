"""Sealing: hashing new entries into the tree and signing its root, in batches, off the call path.

The same thread flushes the entries that no call waited for. If it dies, that is logged and it is replaced.
"""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import cache
from operator import attrgetter

import msgspec

from sayso.authority.keys import Identity
from sayso.concurrency.blocking import may_wait
from sayso.errors import Tampered, TrustError
from sayso.ledger.entry import Leaf
from sayso.ledger.note import Checkpoint, Verifier, sign_checkpoint
from sayso.ledger.store import Store
from sayso.ledger.tree import WIDTH, Edge, leaf_hashes

BATCH = 16 * WIDTH
_PAUSE = 0.05  # the thread looks up twenty times a second
_PAUSES = 10  # and seals every half second
_TRIES = 6  # after which sealing waits for the next entry, or for `close`
_TERMS = ("kind", "decision", "run", "user")
_THREAD = "sayso-sealer"


class Indexed(msgspec.Struct, gc=False):
    """The part of a leaf that look-ups use."""

    kind: str
    run: str = ""
    user: str = ""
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


def _report(message: str, error: Exception | None = None) -> None:
    import logging  # here, since a healthy program never needs it

    logging.getLogger("sayso").error(message, exc_info=error)


@cache
def _every_sealer() -> "weakref.WeakSet[Sealer]":
    """Threads do not survive a fork, so a child's sealers start afresh."""
    sealers: weakref.WeakSet[Sealer] = weakref.WeakSet()

    def reset() -> None:
        for sealer in sealers:
            sealer.reset()

    def at_exit() -> None:
        for sealer in list(sealers):
            sealer.seal_if_thread_died()

    os.register_at_fork(after_in_child=reset)
    atexit.register(at_exit)
    return sealers


_shared: "weakref.WeakValueDictionary[tuple[int, str], Sealer]" = weakref.WeakValueDictionary()


def sealer_for(store: Store, signer: Identity) -> "Sealer":
    """Return the sealer that this store's guards share. One that has met damage is not handed on."""
    key = (id(store), str(signer.public))
    sealer = _shared.get(key)
    if sealer is None or sealer.damage:
        sealer = _shared[key] = Sealer(store, signer)
    return sealer


class Sealer:
    """Seals one store's entries. Once it has met `damage`, the ledger takes no more entries through it."""

    def __init__(self, store: Store, signer: Identity) -> None:
        self.store = store
        self.signer = signer
        self.verifier = Verifier(signer.name, signer.public)
        self.damage: Tampered | None = None
        self.reset()
        _every_sealer().add(self)

    def reset(self) -> None:
        """Start with no thread and no work, as a new sealer or one in a forked child does."""
        self.pending = 0  # entries of this process that may be unsealed
        self._failures = 0
        self._thread: threading.Thread | None = None
        self._started: threading.Thread | None = None  # `_thread`, once its `start` has returned
        self._next_look = 0.0  # when to check again that the thread is alive
        self._working = threading.Lock()
        self._postponed: deque[Callable[[], object]] = deque()

    def appended(self) -> None:
        """Note a new entry, and see that a thread is there to seal it."""
        self.pending += 1
        if self._thread is None:
            self._start()
        elif time.monotonic() >= self._next_look:
            self._replace_thread_if_dead()

    def append_later(self, append: Callable[[], object]) -> None:
        """Commit an entry before the next sealing, for a caller that cannot commit it now."""
        self._postponed.append(append)
        self.appended()

    def seal_if_thread_died(self) -> None:
        """Do the work that a dead thread left undone."""
        if self.pending and self._thread_died():
            _report("the thread that seals the ledger died; sealing without it")
            self._try_seal()

    def _thread_died(self) -> bool:
        # A thread that ends in good order clears `_thread` first.
        thread = self._started
        return thread is not None and not thread.is_alive() and thread is self._thread

    def _replace_thread_if_dead(self) -> None:
        """Replace a dead thread, at most once for each round of sealing."""
        if not self._thread_died():
            self._next_look = time.monotonic() + _PAUSE
            return
        self._next_look = time.monotonic() + _PAUSE * _PAUSES
        _report("the thread that seals the ledger died; starting another")
        if may_wait.get():
            self._try_seal()  # the next thread may die in the same way
        self._start()

    def _start(self) -> None:
        # Not a daemon, so that a process seals before it exits. The thread ends when there is no work.
        self._thread = thread = threading.Thread(target=self._work, name=_THREAD, daemon=False)
        try:
            if _exiting():
                raise RuntimeError("the interpreter is shutting down")
            thread.start()
            self._started = thread
        except Exception:  # other libraries patch `start`, so it can raise anything
            self._thread = None
            self._try_seal()

    def _work(self) -> None:
        main = threading.main_thread()
        me = threading.current_thread()
        sealed = True
        last = False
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
        """Whether entries of this process may still be waiting to be sealed."""
        return self._thread is not None or self.pending > 0

    def finish(self) -> None:
        """Seal now, and leave no thread that would open the database again."""
        if self.busy:
            self._thread = None
            with self._working:
                self.seal()
                self.store.sync()
                self.store.tidy()

    def _try_seal(self) -> bool:
        try:
            for step in (self.seal, self.store.sync, self.store.tidy):
                Context().run(step)  # an empty context may wait, whoever the caller is
        except Exception as error:
            if not self._failures:
                unexpected = None if isinstance(error, TrustError) else error
                _report(f"the ledger could not be sealed: {error}", unexpected)
            self._failures += 1
            self.damage = error if isinstance(error, Tampered) else None
            return False
        self._failures = 0
        return True

    def seal(self) -> Checkpoint:
        """Bring the checkpoint up to date with all that was committed before this call."""
        pending = self.pending
        self.pending = 0
        try:
            self._append_postponed()
            size = self.store.size()
            while (checkpoint := self.verifier.checkpoint(self.store.checkpoint())).size < size:
                self._extend(checkpoint, min(size, checkpoint.size + BATCH))
        except BaseException:
            self.pending += pending
            raise
        if checkpoint.size > size and checkpoint.size > self.store.size():
            raise Tampered(f"{checkpoint.size} entries were sealed, but the newest are gone", entry=size)
        return checkpoint

    def _append_postponed(self) -> None:
        while self._postponed:
            try:
                append = self._postponed.popleft()
            except IndexError:  # another thread took the last one
                return
            append()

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
        self.store.confirm_durable(stop - 1, leaves[-1])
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
