"""Which host a URL names. Where HTTP clients would disagree about that, it names none that is allowed."""

import re
from collections.abc import Iterable

# Browsers and some clients skip leading controls, drop tabs and newlines, and forgive missing slashes.
_SKIPPED = "".join(map(chr, range(0x21))) + "\x85\xa0\ufeff"
_DROPPED = str.maketrans("", "", "\t\r\n")
_WRAPPER = r"(?:blob|filesystem|jar|url|view-source):"  # some client opens the URL that follows one of these
_ABSOLUTE = re.compile(
    rf"(?:{_WRAPPER}){{0,4}}(?:[a-z][a-z0-9+.-]+:[/\\]{{2}}|(?:https?|wss?|ftp):\S|file:[/\\])",
    re.IGNORECASE,
)
_HOST = r"(\[[0-9a-f:.]+\]|[\w-]+(?:\.[\w-]+)*)\.?(?::([0-9]{1,5}))?"
_SCHEME = r"[a-z][a-z0-9+.-]*"
_PLAIN_URL = rf"({_SCHEME})://(?:[a-z0-9._~%!$&'()*+,=:-]*@)?{_HOST}(?:[/?#]|\Z)"
_PORTS = {"http": "80", "ws": "80", "https": "443", "wss": "443", "ftp": "21"}
WEB_SCHEMES = ("http", "https", "ws", "wss")


def is_url(text: str) -> bool:
    """Whether some client would take the text for an absolute URL."""
    return ":" in text and _ABSOLUTE.match(text.lstrip(_SKIPPED).translate(_DROPPED)) is not None


def _ascii(host: str) -> str:
    if host.isascii():
        return host
    encoded = host.encode("idna")
    if encoded.decode("idna") != host:  # such as ß, which two standards spell differently
        raise ValueError(f"write {host!r} in its xn-- form")
    return encoded.decode()


def host_pattern(text: str) -> str:
    """The normal form of `example.com`, `*.example.com`, `example.com:8443` or `*`."""
    lowered = text.strip().lower()
    if lowered == "*":
        return lowered
    match = re.fullmatch(rf"(\*\.)?{_HOST}", lowered)
    if not match:
        raise ValueError(f"{text!r} is not a host such as example.com, *.example.com or example.com:8443")
    return (match[1] or "") + _ascii(match[2]) + (f":{int(match[3])}" if match[3] else "")


def host_entry(text: str) -> str:
    """The normal form of an entry of `hosts`: a host pattern, with or without a scheme such as `s3://`."""
    scheme, separator, host = text.strip().lower().rpartition("://")
    if separator and not re.fullmatch(_SCHEME, scheme):
        raise ValueError(f"{text!r} does not begin with a scheme such as s3:// or ftp://")
    if separator and host == "*":
        raise ValueError(f"{text!r} names no host: write one after the scheme, as in s3://my-bucket")
    return scheme + separator + host_pattern(host)


def patterns_for(entries: Iterable[str], scheme: str) -> list[str]:
    """The host patterns that apply to a scheme. An entry that names no scheme is for the web's only."""
    patterns = []
    for entry in entries:
        named, _, pattern = entry.rpartition("://")
        if scheme in ((named,) if named else WEB_SCHEMES):
            patterns.append(pattern)
    return patterns


def covers(patterns: Iterable[str], host: str, port: str) -> bool:
    """Whether one of the patterns names this host, on this port."""
    with_port = f"{host}:{port}"
    for pattern in patterns:
        if pattern in ("*", host, with_port):
            return True
        if pattern[0] == "*" and (host.endswith(pattern[1:]) or with_port.endswith(pattern[1:])):
            return True
    return False


def url_allowed(entries: Iterable[str], url: str) -> bool:
    """Whether one of the entries allows the URL's scheme, host and port."""
    match = re.match(_PLAIN_URL, url.strip(" \r\n").lower())
    if match is None:
        return False
    scheme, host, port = match.groups()
    try:
        return covers(patterns_for(entries, scheme), _ascii(host), port or _PORTS.get(scheme, ""))
    except ValueError:
        return False
