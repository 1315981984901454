"""Web links in text, as people write them: with or without a scheme.

Two links are the same only if a server would be sent the same path and query.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sayso.taint.values import UNSPACED

_HOST = r"(?:[a-z0-9_-]{1,63}+\.){1,10}[a-z0-9-]{1,63}+"
_WHOLE = rf"(?ai)(?:https?://)?({_HOST})\.?((?::[0-9]{{1,5}})?)([/?#][^\s\\]*)?"
_IN_TEXT = (
    rf"(?i)(?:(https?://)(?:[^\s/@]{{1,200}}+@)?|(?<![\w@./-]))((?:[\w-]{{1,63}}+\.){{1,10}}[\w-]{{1,63}}+)(?!@)"
    rf"((?::[0-9]{{1,5}})?)([/?#][^\s\\\"'`<>\[\]{UNSPACED}]*+)?"
)
# Without a scheme or `www.`, only these endings tell a host from a file's name.
_COMMON_ENDINGS = frozenset(
    {"com", "org", "net", "edu", "gov", "io", "co", "info", "biz", "dev", "xyz", "me", "ly", "example"}
    | {"uk", "de", "fr", "nl", "eu", "ch", "ca", "au", "jp", "cn", "ru", "br", "us"}
)
_PRIVATE_ENDINGS = frozenset({"localhost", "localdomain", "local", "internal", "lan", "home", "corp", "arpa"})


class WebLink(NamedTuple):
    """A link in its normal form."""

    host: str  # in lower case, with its port if it has one
    rest: str  # the path, the query and the fragment

    @property
    def site(self) -> str:
        """The host without `www.`, which people and models add and drop freely."""
        return self.host.removeprefix("www.")

    @property
    def key(self) -> str:
        """What is equal for two spellings of one link."""
        return f"{self.site}/{self.rest.removeprefix('/').removesuffix('/')}"

    @property
    def url(self) -> str:
        """The link with a scheme."""
        return f"https://{self.host}{self.rest}"

    @property
    def is_public(self) -> bool:
        """Whether the host is a public name, and not an IP address or a name on a private network."""
        ending = self.host.partition(":")[0].rpartition(".")[2]
        return ending[:1].isalpha() and ending not in _PRIVATE_ENDINGS


def as_link(text: str) -> WebLink | None:
    """The link that a whole text is, if it is one on whose host all clients would agree."""
    match = re.fullmatch(_WHOLE, text)
    return WebLink(match[1].lower() + match[2], match[3] or "") if match else None


def links_in(text: str) -> list[WebLink]:
    """Every link in a text."""
    dotted = " ".join(_dotted_words(text))
    if not dotted:
        return []
    links = []
    for scheme, host, port, rest in re.findall(_IN_TEXT, re.sub(f"[{UNSPACED}]", " ", dotted)):
        host = host.lower()
        ending = host.rpartition(".")[2]
        has_path = rest.startswith("/") and ending.isalpha()
        if scheme or has_path or host.startswith("www.") or ending in _COMMON_ENDINGS:
            links.append(WebLink(host + port, _without_punctuation(rest)))
    return links


def _dotted_words(text: str) -> Iterator[str]:
    """The stretches between spaces that have a dot inside a word. Only these few can hold a link."""
    inner_dot = re.compile(r"\.[\w-][^ ]*")
    for rest in inner_dot.finditer(text):
        start = text.rfind(" ", 0, rest.start()) + 1
        yield text[start : rest.end()]


def _without_punctuation(rest: str) -> str:
    """Drop the marks of the sentence around a link. A bracket that the link itself opened stays."""
    trimmed = rest.rstrip(".,;:!?*)")
    is_open = trimmed.count("(") > trimmed.count(")")
    return trimmed + ")" if is_open and rest.startswith(")", len(trimmed)) else trimmed
