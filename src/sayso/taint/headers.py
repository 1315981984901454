"""Finding a mail's headers in a result, so that the addresses in `Jo Park <jo@example.com>` count as fields.

Only the key makes a text a header. Under any other key, "Send it to <jo@example.com>" is prose.
"""

import re
from collections.abc import Iterator
from typing import Any

from sayso.authority.addresses import addresses_in
from sayso.taint.fields import MOST_WRAPPINGS, is_plain_field, structure_of

_HEADER_KEYS = frozenset(
    {"from", "sender", "to", "cc", "bcc", "replyto", "reply-to", "reply_to", "recipient", "recipients"}
)
_ADDRESS = r"<[^<>]*>|[^\s,]+@[^\s,]+"


def is_header_key(key: Any) -> bool:
    """Whether a key names a mail's sender or its recipients, which whoever writes the mail chooses."""
    return type(key) is str and key.lower().removesuffix("_") in _HEADER_KEYS


def headers_in(data: Any) -> dict[str, list[str]]:
    """Each mail header in a result, with the addresses that it lists.

    A header is left out if one of its display names is long enough to be prose.
    """
    headers = {}
    for text in set(_under_header_keys(data, MOST_WRAPPINGS)):
        addresses = addresses_in(text)
        if addresses and all(map(is_plain_field, names_in(text))):
            headers[text] = addresses
    return headers


def names_in(header: str) -> list[str]:
    """The display names in a header."""
    names = (each.strip(', "') for each in re.split(_ADDRESS, header))
    return [name for name in names if name]


def _under_header_keys(data: Any, wrappings: int, *, is_header: bool = False) -> Iterator[str]:
    if type(data) is dict:
        names_a_header = is_header_key(data.get("name"))  # as in {"name": "From", "value": "..."}
        for key, member in data.items():
            holds_a_header = is_header_key(key) or (names_a_header and key == "value")
            yield from _under_header_keys(member, wrappings, is_header=holds_a_header)
    elif type(data) is list:
        for member in data:
            yield from _under_header_keys(member, wrappings, is_header=is_header)
    elif type(data) is str and "@" in data:
        if is_header and ("<" in data or "," in data):  # an address alone is a plain field already
            yield data
        elif wrappings and (structure := structure_of(data)) is not data:
            yield from _under_header_keys(structure, wrappings - 1)
