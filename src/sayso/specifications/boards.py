"""A home's review board: who is on it, and the approvals that it withdraws.

Each key counts once, however often it is listed. Changes of the board, and withdrawals, go on record.
"""

import os
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from sayso import wire
from sayso.authority import board, jws
from sayso.authority.keys import Identity
from sayso.errors import ConfigError, Denied
from sayso.home import Home
from sayso.specifications.anchor import withdrawals_counter

if TYPE_CHECKING:
    from sayso.guard.guard import Guard

FILE = "board.json"


def digest_of(specification: Any) -> str:
    """Return the SHA-256 of a specification's canonical JSON. This is what the board signs."""
    return sha256(wire.canonical(specification)).hexdigest()


def _distinct(members: Iterable[str], need: int, where: str) -> board.Board:
    found: dict[object, str] = {}
    for member in members:
        found.setdefault(board.key_of(member), member)
    if not found:
        advice = "name its keys with `sayso sign --board KEY`, or put them in SAYSO_BOARD_KEY as PEM text"
        raise ConfigError(f"there is no review board: {advice}", code="no_board")
    if need > len(found):
        raise ConfigError(f"{where}: {need} signatures are needed, but the board has {len(found)} keys")
    return board.Board(1, tuple(found.values()), need)


def board_of(home: Home) -> board.Board:
    """The members in the home and those in SAYSO_BOARD_KEY. A change to either counts at once."""
    path = f"{home.path}/{FILE}"
    try:
        status = os.stat(path)
        version = status.st_ino, status.st_ctime_ns, status.st_size
    except FileNotFoundError:
        version = None
    return _read(path, version, os.environ.get("SAYSO_BOARD_KEY", ""))


@lru_cache(maxsize=16)
def _read(path: str, version: object, pem: str) -> board.Board:
    stored = board.Board(1, ())
    if version:
        try:
            with open(path, "rb") as file:
                stored = msgspec.convert(wire.loads(file.read(), path), board.Board)
        except (OSError, msgspec.ValidationError) as error:
            raise ConfigError(f"{path}: not a board that this version reads: {error}") from None
    more = board.pem_members(pem, "SAYSO_BOARD_KEY") if pem.strip() else []
    return _distinct([*stored.members, *more], stored.need, path)


def appoint(guard: "Guard", members: Iterable[str], need: int) -> board.Board:
    """Replace the home's board, on the record."""
    appointed = _distinct(members, need, "--need")
    guard.recorder.record("board", exact={"members": appointed.members, "need": need})
    scratch = guard.home.folder() / f".{FILE}.{os.urandom(6).hex()}"
    scratch.write_bytes(msgspec.json.format(msgspec.json.encode(appointed)) + b"\n")
    scratch.replace(guard.home.path / FILE)
    return appointed


def withdraw(guard: "Guard", spec: str, by: Identity, reason: str = "") -> int:
    """Void every signature made so far. Any one member can, and so can a root of the home."""
    if by.public not in guard.roots and by.public not in map(board.key_of, board_of(guard.home).members):
        refusal = f"{by.name} may not withdraw an approval: only a member of the board or a root may"
        raise guard.recorder.refused("withdrawal", Denied(refusal, code="not_on_board"), by)
    token = board.sign_withdrawal(by, spec, guard.clock())
    return guard.recorder.record(
        "withdrawal",
        {"by": by.name, "reason": reason},
        exact={"specification": spec},
        marks={withdrawals_counter(spec): "1"},
        facts={f"{board.WITHDRAWN}{spec}:{jws.token_id(token)}": token.encode()},
    )


def signatures_in(given: Any) -> tuple[str, ...]:
    """Read text with one signature a line, or a list of such texts. Raises `ValueError` for anything else."""
    if given is None:
        return ()
    parts = given if isinstance(given, list | tuple) else [given]
    found = tuple(dict.fromkeys(signature for part in parts for signature in _signatures_in_text(part)))
    if len(found) > board.MAX_SIGNATURES:
        raise ValueError(f"there are more than {board.MAX_SIGNATURES} signatures")
    return found


def _signatures_in_text(given: Any) -> list[str]:
    text = given.decode("utf-8", "replace") if isinstance(given, bytes) else given
    if not isinstance(text, str):
        raise ValueError(f"a signature is text, not {type(text).__name__}")
    text = text.removeprefix("\ufeff")
    if len(text) > 4096 * board.MAX_SIGNATURES or not text.isascii():
        raise ValueError("a signature cannot be read")
    words = text.split()
    # Tools such as xxd wrap a long hex signature over several short lines.
    is_wrapped = words and len(words[0]) < 200 and "." not in text
    return ["".join(words)] if is_wrapped else words
