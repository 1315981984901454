"""What a conversation remembers about values, and how that lasts across turns, restarts and workers.

Only keyed digests reach the ledger. They go in notes, which commit together with the entries that a run
writes anyway. A note also lists the taint counters that its writer raised. So a reader can tell whether
some process tainted the conversation and left no note, in which case what it knows is incomplete.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import msgspec

from sayso.ledger.store import Fact

DIGEST_SIZE = 8
Digest = Callable[[bytes], str]  # a keyed digest, in hexadecimal


class Note(msgspec.Struct, omit_defaults=True):
    """What one process has learned since its last note."""

    keys: dict[str, bytes] = {}  # by the name of a set, its new digests end to end
    marks: dict[str, int] = {}  # how much the writer has added to each taint counter
    gaps: list[str] = []  # what the writer could not keep track of


class KeySet:
    """A set of keys, oldest first. Once its memory is lasting, it holds their digests instead."""

    def __init__(self) -> None:
        self.members: dict[str | bytes, None] = {}
        self.unsaved: dict[bytes, None] = {}
        self._digest: Callable[[str], bytes] | None = None

    def __len__(self) -> int:
        return len(self.members)

    def __contains__(self, key: str) -> bool:
        if not self.members:
            return False
        return (self._digest(key) if self._digest else key) in self.members

    def update(self, keys: Iterable[str]) -> None:
        """Add keys."""
        if self._digest is None:
            self.members.update(dict.fromkeys(keys))
            return
        digests = map(self._digest, dict.fromkeys(keys))
        new = {digest: None for digest in digests if digest not in self.members}
        self.members.update(new.items())
        self.unsaved.update(new)

    def keep_newest(self, count: int) -> None:
        """Forget all but the newest keys."""
        self.members = dict.fromkeys(islice(self.members, max(0, len(self.members) - count), None))

    def use_digests(self, digest: Callable[[str], bytes]) -> None:
        """Hold digests from now on."""
        keys = [key for key in self.members if isinstance(key, str)]
        self.members = {}
        self._digest = digest
        self.update(keys)


class Memory:
    """The named sets of one conversation. The caller keeps threads apart."""

    def __init__(self) -> None:
        self.prefix = ""  # of the keys of its notes in the ledger, once it is lasting
        self.read_up_to = -1  # the entry up to which all notes have been read
        self.gaps: set[str] = set()  # what could not be kept track of
        self.gaps_for_others: set[str] = set()  # what is known here, and left out of the notes
        self.own_marks: Counter[str] = Counter()
        self._noted_marks: Counter[str] = Counter()  # the part of our own marks that notes report
        self._others_marks: Counter[str] = Counter()
        self._noted_gaps: set[str] = set()
        self._known_notes: set[str] = set()
        self._sets: dict[str, KeySet] = {}
        self._keyed_digest: Digest | None = None

    def __getitem__(self, name: str) -> KeySet:
        keys = self._sets.get(name)
        if keys is None:
            keys = self._sets[name] = KeySet()
            if self.prefix:
                keys.use_digests(self._digest)
        return keys

    def make_lasting(self, scope: str, digest: Digest) -> None:
        """Share this memory, through the ledger, with every run that has the same `scope`."""
        self.read_up_to = -1  # after a pause, reading by key is quicker than reading all newer facts
        if self.prefix:
            return
        self.prefix = f"sources:{scope}:"
        self._keyed_digest = digest
        for keys in self._sets.values():
            keys.use_digests(self._digest)

    def _digest(self, key: str) -> bytes:
        assert self._keyed_digest
        # With the prefix, one value has unrelated digests in different conversations.
        data = (self.prefix + key).encode(errors="surrogatepass")
        return bytes.fromhex(self._keyed_digest(data))[:DIGEST_SIZE]

    def accounts_for(self, counter: str) -> int:
        """How much of a counter was added by this process, or by one whose notes have been read."""
        return self.own_marks[counter] + self._others_marks[counter]

    def unsaved(self, marks: list[str], more: Mapping[str, Iterable[str]]) -> dict[str, bytes]:
        """A note as a fact to commit along with `marks`, unless there is no news. `more` adds keys to it."""
        digests = {name: list(keys.unsaved) for name, keys in self._sets.items() if keys.unsaved}
        for name, keys in more.items():
            for key in keys:
                if key not in self[name]:
                    digests.setdefault(name, []).append(self._digest(key))
        gaps = (self.gaps | self.gaps_for_others) - self._noted_gaps
        has_new_marks = bool(marks) or self.own_marks.items() != self._noted_marks.items()
        if not (digests or gaps or has_new_marks):  # as after most calls
            return {}
        note = Note(
            {name: b"".join(new) for name, new in digests.items()},
            dict(self.own_marks + Counter(marks) - self._noted_marks),
            sorted(gaps),
        )
        if not (note.keys or note.marks or note.gaps):
            return {}
        # Two threads could otherwise report one earlier mark twice. If this note is never committed, the
        # mark stays unreported, which only makes other processes more careful.
        self._noted_marks |= self.own_marks
        key = self.prefix + os.urandom(8).hex()
        self._known_notes.add(key)
        return {key: msgspec.msgpack.encode(note)}

    def saved(self, marks: list[str], facts: Mapping[str, bytes | None]) -> None:
        """Note that these marks and facts are committed."""
        for counter in marks:
            self.own_marks[counter] += 1
        for key, value in facts.items():
            if value and key in self._known_notes:
                note = msgspec.msgpack.decode(value, type=Note)
                self._noted_marks.update(marks)
                self._noted_gaps.update(note.gaps)
                for name, joined in note.keys.items():
                    unsaved = self[name].unsaved
                    for digest in _split(joined):
                        unsaved.pop(digest, None)

    def read(self, facts: Iterable[Fact], up_to: int) -> None:
        """Take in the notes of other processes."""
        for fact in facts:
            if fact.value and fact.key not in self._known_notes:
                note = msgspec.msgpack.decode(fact.value, type=Note)
                self._known_notes.add(fact.key)
                self._others_marks.update(note.marks)
                self.gaps.update(note.gaps)
                self._noted_gaps.update(note.gaps)
                for name, joined in note.keys.items():
                    self[name].members.update(dict.fromkeys(_split(joined)))
        self.read_up_to = up_to


def _split(joined: bytes) -> list[bytes]:
    return [joined[start : start + DIGEST_SIZE] for start in range(0, len(joined), DIGEST_SIZE)]
