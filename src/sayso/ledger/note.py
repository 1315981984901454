"""Signed notes and checkpoints, as C2SP specifies them."""

import base64
import hashlib
import re
from typing import NamedTuple

from sayso.authority.keys import Identity, PublicKey
from sayso.errors import ConfigError, Tampered

_MAX_NOTE = 100_000


def b64(data: bytes) -> str:
    """Encode bytes as standard base64, with padding."""
    return base64.b64encode(data).decode()


def unb64(text: str) -> bytes:
    """Decode standard base64. Raises `ValueError` unless `text` is the one spelling of its bytes."""
    data = base64.b64decode(text, validate=True)
    if b64(data) != text:
        raise ValueError("not canonical base64")
    return data


class Checkpoint(NamedTuple):
    """The log's signed word that its first `size` entries have this Merkle `root`. `note` is its text."""

    size: int
    root: bytes
    note: str

    @property
    def other_signers(self) -> list[str]:
        """Who signed besides the log. Anyone can add one, as witnesses do; none is checked."""
        names = [line.split()[1] for line in self.note.rpartition("\n\n")[2].split("\n")[:-1]]
        names.remove(self.note.partition("\n")[0])
        return names


class Verifier:
    """A log's public key. `str()` gives the usual `name+id+key` form."""

    def __init__(self, name: str, key: PublicKey) -> None:
        self.name = name
        self.key = key
        self.id = hashlib.sha256(f"{name}\n\1".encode() + key.raw).digest()[:4]

    @classmethod
    def parse(cls, text: str) -> "Verifier":
        """Read a key as `sayso ledger key` prints it. Raises `ConfigError` for any other text."""
        try:
            name, _, key = text.strip().split("+", 2)
            verifier = cls(name, PublicKey(unb64(key)[1:]))
            if str(verifier) == text.strip():
                return verifier
        except (ValueError, ConfigError):
            pass
        raise ConfigError(f"{text[:80]!r} is not a verifier key, as `sayso ledger key` prints it")

    def open(self, note: str) -> str:
        """The text of a note that this key signed. Signatures by other keys are ignored."""
        text, blank, signatures = note.rpartition("\n\n")
        if len(note) > _MAX_NOTE or not blank or not re.fullmatch(r"(— [^\s+]+ \S+\n)+", signatures):
            raise Tampered("the checkpoint is not a signed note")
        ours = []
        for _, name, encoded in map(str.split, signatures.split("\n")[:-1]):
            try:
                signature = unb64(encoded)
            except ValueError:
                raise Tampered("a signature of the checkpoint is malformed") from None
            if name == self.name and signature[:4] == self.id:
                ours.append(self.key.verifies(signature[4:], f"{text}\n".encode(errors="replace")))
        origin = text.partition("\n")[0]
        if not ours and origin != self.name:
            raise Tampered(
                f"the checkpoint is not signed by {self.name}, and says that it is of {origin[:80]!r}."
                " Check that the key and the files are of the same ledger"
            )
        if not ours or not all(ours):
            raise Tampered(f"the checkpoint is not signed by {self.name}")
        return f"{text}\n"

    def checkpoint(self, note: str) -> Checkpoint:
        """Read a checkpoint. Raises `Tampered` unless this key signed it, for this log."""
        match = re.match(r"(.*)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n", self.open(note))
        if not match or match[1] != self.name:
            raise Tampered(f"the signed note is not a checkpoint of {self.name}")
        return Checkpoint(int(match[2]), base64.b64decode(match[3]), note)

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64(bytes([1]) + self.key.raw)}"


def sign_checkpoint(signer: Identity, size: int, root: bytes) -> str:
    """Return the signed note for a tree of this size and root. The signer's name is the log's."""
    text = f"{signer.name}\n{size}\n{b64(root)}\n"
    signature = Verifier(signer.name, signer.public).id + signer.sign(text.encode())
    return f"{text}\n— {signer.name} {b64(signature)}\n"
