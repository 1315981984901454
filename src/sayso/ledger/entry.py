"""What an entry is: a leaf that is hashed into the tree, and a salted body that can be erased."""

import hashlib
from typing import Any, Literal

import msgspec
from msgspec import Struct

from sayso.errors import Tampered

VERSION = 2  # of the leaves that are written now. All earlier ones can be read.
MAX_LEAF = 65_535
SALT_BYTES = 16
ADMITTED = ("allowed", "waived")
Authority = Literal["grant", "board", "home"]


class Leaf(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """All that must outlive erasure, and nothing personal.

    The fields are in alphabetical order, and hold only ASCII keys, strings and small integers. That makes
    msgspec's output the RFC 8785 form, at a fiftieth of the cost.
    """

    authority: Authority
    body: str = ""  # SHA-256(salt || body)
    charges: dict[str, str] | None = None  # unit to amount, against every link of the chain
    decision: str = ""
    erased: list[tuple[int, int]] | None = None  # first and last entry of each stretch
    kind: str
    link: str = ""
    marks: dict[str, str] | None = None  # counter to the amount that this entry adds
    of: int | None = None  # the entry that this one answers
    reserved: int | None = None  # when the call that it settles or corrects was admitted, in Unix seconds
    run: str = ""
    sets: dict[str, str] | None = None  # fact to the digest of its new value; "" removes it
    ticks: list[tuple[str, int, int]] | None = None  # rates that it counts toward, besides its chain's
    time: int  # Unix microseconds, by the writer's own clock
    trace: str = ""  # a keyed digest of the trace id, where a budget is kept for each conversation
    user: str = ""  # a keyed digest of the id of the end user whom the run serves
    v: int = 0


encode_leaf = msgspec.json.Encoder(order="deterministic").encode
decode_leaf = msgspec.json.Decoder(Leaf).decode


def digest(data: bytes | None) -> str:
    """SHA-256 in hex, or "" for None."""
    return "" if data is None else hashlib.sha256(data).hexdigest()


def names_body(leaf: Leaf, salt: bytes | None, body: bytes | None) -> bool:
    """Whether this is the body that the leaf was written with."""
    if not (salt and body and len(salt) == SALT_BYTES):
        return False
    return hashlib.sha256(salt + body).hexdigest() == leaf.body


def stretches_before(stretches: list[tuple[int, int]], stop: int) -> list[tuple[int, int]]:
    """The part of an erasure's stretches that lies before the entry `stop`."""
    return [(first, min(last, stop - 1)) for first, last in stretches if first < stop]


class Entry(Struct, frozen=True):
    """One entry, as it is read back."""

    index: int
    leaf: Leaf
    body: dict[str, Any] | None  # None once it is erased

    @classmethod
    def read(cls, index: int, leaf: bytes, body: bytes | None) -> "Entry":
        """Decode a stored entry. Raises `Tampered` if it is malformed."""
        try:
            fields = None if body is None else msgspec.json.decode(body, type=dict[str, Any])
            return cls(index, decode_leaf(leaf), fields)
        except (ValueError, RecursionError) as error:
            raise Tampered(f"an entry cannot be read: {error}", entry=index) from None

    @property
    def time(self) -> float:
        """When it was written, in Unix seconds."""
        return self.leaf.time / 1e6

    def get(self, field: str, default: Any = None) -> Any:
        """A member of the body, or `default` if it is absent or erased."""
        return (self.body or {}).get(field, default)
