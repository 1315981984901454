"""A client of ssh-agent, which signs with keys that it never hands out.

It only lists keys and asks for signatures. Each request has a connection of its own, so threads and forked
children never share one.
"""

import os
import socket
from io import BytesIO

from sayso.errors import ConfigError

ED25519_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"  # what comes before the 32 bytes in SSH's form of a key
MAX_SIGNED = 250_000  # bytes; OpenSSH's agent hangs up on a request of over 256 KiB
_MAX_REPLY = 1 << 20
_PATIENCE = 120  # seconds, since the agent may ask its user to confirm
_LIST = b"\x0b"
_LISTED = b"\x0c"
_SIGN = b"\x0d"
_SIGNED = b"\x0e"
_NO_FLAGS = bytes(4)


def list_keys() -> list[tuple[bytes, str]]:
    """The agent's Ed25519 keys: the 32 bytes of each, with its comment."""
    reply = _ask(_LIST, _LISTED, "list its keys")
    keys = []
    for _ in range(_read_number(reply)):
        blob = _read_string(reply)
        comment = _read_string(reply).decode(errors="replace")
        if blob.startswith(ED25519_PREFIX):
            keys.append((blob.removeprefix(ED25519_PREFIX), comment))
    return keys


def sign(key: bytes, message: bytes) -> bytes:
    """Have the agent sign `message` with the Ed25519 key whose public half is `key`."""
    if len(message) > MAX_SIGNED:
        raise _failure(f"signs at most {MAX_SIGNED} bytes, and this has {len(message)}: use a key file")
    request = _SIGN + _string(ED25519_PREFIX + key) + _string(message) + _NO_FLAGS
    reply = _ask(request, _SIGNED, "sign: add the key with `ssh-add`, and confirm if you are asked")
    return _read_string(reply)[-64:]  # the name of the algorithm comes first


def _ask(request: bytes, expected: bytes, purpose: str) -> BytesIO:
    address = os.environ.get("SSH_AUTH_SOCK")
    if not address:
        raise _failure("is not available, since SSH_AUTH_SOCK is not set: start it, and run `ssh-add`")
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(_PATIENCE)
            connection.connect(address)
            connection.sendall(_string(request))
            length = int.from_bytes(stream.read(4))
            reply = BytesIO(stream.read(min(length, _MAX_REPLY)))
    except OSError as error:
        raise _failure(f"does not answer at {address}: {error}") from None
    if reply.read(1) != expected:
        raise _failure(f"refused to {purpose}")
    return reply


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _read_exactly(reply: BytesIO, length: int) -> bytes:
    data = reply.read(length)
    if len(data) < length:
        raise _failure("sent an answer that is cut short")
    return data


def _read_number(reply: BytesIO) -> int:
    return int.from_bytes(_read_exactly(reply, 4))


def _read_string(reply: BytesIO) -> bytes:
    return _read_exactly(reply, _read_number(reply))


def _failure(what: str) -> ConfigError:
    return ConfigError(f"ssh-agent {what}", code="ssh_agent")
