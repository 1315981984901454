"""Trace ids that sayso makes up, for runs that name no conversation.

Such an id starts with a checksum of the rest. So wherever it travels, in a link or in a request's header,
it can be told from one that an application chose.
"""

import os
from zlib import crc32

_CHECKSUM = 8  # characters


def _checksum(rest: str) -> str:
    return f"{crc32(rest.encode(errors='replace')):08x}"


def new_trace_id() -> str:
    """A random trace id, in the W3C's form."""
    return made_up_from(os.urandom(12).hex())


def made_up_from(digest: str) -> str:
    """A trace id that names no conversation, and is always the same for one digest in hex."""
    rest = digest[:24]
    return _checksum(rest) + rest


def is_made_up(trace_id: str) -> bool:
    """Whether `new_trace_id` made this id."""
    return len(trace_id) == 32 and trace_id[:_CHECKSUM] == _checksum(trace_id[_CHECKSUM:])
