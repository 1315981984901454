"""Which mailboxes a text names.

Mail libraries disagree about comments, groups, routes, encoded words and line breaks. So this reads only the
forms on which they all agree, and a text in any other form names no mailbox at all.
"""

import re
from collections.abc import Iterable

from sayso.authority.hosts import covers, host_pattern

MAX_LENGTH = 10_000  # characters of one list of addresses

# `%` and `!` are left out, because some servers forward such an address to another domain.
_ATOM = r"[A-Za-z0-9#$&'*+=^_~-]++"
_ADDRESS = rf"{_ATOM}(?:\.{_ATOM})*+@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)++"
_DISPLAY_NAME = r"""(?:[\w'’ .-]{0,80}+|"[\w'’ .,()-]{0,80}+" *+)"""
_MAILBOX = rf" *+(?:({_ADDRESS})|{_DISPLAY_NAME}<({_ADDRESS})>) *+(?:,(?!\Z)|\Z)"
_PUBLIC_MAIL = frozenset(
    {"aol", "gmail", "gmx", "googlemail", "hotmail", "icloud", "live", "outlook", "proton", "protonmail"}
    | {"qq", "yahoo"}
)


def addresses_in(text: str) -> list[str]:
    """The addresses in a list such as `Jo Park <Jo@example.com>, al@example.com`, in lower case.

    It is empty unless the whole text is such a list.
    """
    if "@" not in text or len(text) > MAX_LENGTH:
        return []
    mailbox = re.compile(_MAILBOX)
    addresses = []
    position = 0
    while position < len(text):
        match = mailbox.match(text, position)
        if match is None:
            return []
        addresses.append((match[1] or match[2]).lower())
        position = match.end()
    return addresses


def domain_pattern(text: str) -> str:
    """The normal form of `example.com` or `*.example.com`. Raises `ValueError` for anything else."""
    if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)+", text.strip()):
        raise ValueError(f"{text!r} is not a mail domain such as example.com or *.example.com")
    return host_pattern(text)


def domain_of(address: str) -> str:
    """The part of an address after its `@`."""
    return address.rpartition("@")[2]


def is_public_mail(domain: str) -> bool:
    """Whether this is a well-known provider at which anyone can open a mailbox."""
    return domain.partition(".")[0] in _PUBLIC_MAIL


def in_domains(patterns: Iterable[str], text: str) -> bool:
    """Whether the text names at least one mailbox, and only mailboxes in these domains."""
    addresses = addresses_in(text)
    return bool(addresses) and all(covers(patterns, domain_of(address), "") for address in addresses)
