"""The allow list and the block list: `trusted.txt` and `blocked.txt` in the home.

They hold keys, hosts and addresses, and are read again whenever they change. A line that cannot be read is an
error, so a typing mistake never unblocks anyone.
"""

import json
import os
import re
import time
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import NamedTuple

from sayso.authority.hosts import covers, host_pattern
from sayso.authority.keys import PublicKey
from sayso.errors import ConfigError

TRUSTED = "trusted.txt"
BLOCKED = "blocked.txt"
Network = IPv4Network | IPv6Network
_LOCAL = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7", "fe80::/10")


class Seen(NamedTuple):
    """The other side, by what is proved or what the connection shows, and never by what it says."""

    key: PublicKey | None = None
    address: str = ""  # empty within this process
    host: str = ""  # with `port`, what we dialled
    port: str = ""
    proxied: bool = False  # the address is a proxy's, so it can count against a peer but never for it

    @property
    def fingerprint(self) -> str:
        """The fingerprint of its key, or an empty string."""
        return self.key.fingerprint if self.key else ""

    def is_local(self) -> bool:
        """Whether it is in this process, or connected directly from a loopback or private address."""
        return not self.address or (is_local(self.address) and not self.proxied)

    def is_on(self, home: Path, name: str) -> bool:
        """Whether its key, host or address is on the home's list with this file name."""
        keys, hosts, networks = listed(home, name)
        if (keys and self.fingerprint in keys) or (self.host and covers(hosts, self.host, self.port)):
            return True
        if not networks or (self.proxied and name == TRUSTED):
            return False
        address = _address(self.address)
        return address is not None and any(address in network for network in networks)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_local(text: str) -> bool:
    """Whether a text is a loopback or private IP address."""
    address = _address(text)
    return address is not None and any(address in ip_network(network) for network in _LOCAL)


def read_entry(line: str) -> str | Network | None:
    """Read a line as a fingerprint, a host pattern or a network. Returns None if it is blank or a comment."""
    if not (text := line.partition("#")[0].strip()):
        return None
    if "ed25519:" in text or text.startswith("ssh-ed25519 "):
        return PublicKey.parse(text).fingerprint
    if match := re.fullmatch(r"(?i:SHA256):([A-Za-z0-9+/]{43})=?", text):
        return f"SHA256:{match[1]}"
    try:
        if match := re.fullmatch(r"((?:\d+\.){1,3})\*(?:\.\*){0,2}", text):
            octets = match[1].split(".")[:-1]
            return ip_network(f"{'.'.join([*octets, '0', '0', '0'][:4])}/{8 * len(octets)}")
        if re.fullmatch(r"[\d.*]+(:\d+)?", text) or "/" in text or text.count(":") > 1:
            return ip_network(_address(text) or text, strict=False)
        return host_pattern(text)
    except ValueError:
        raise ConfigError(f"{text!r:.100} is not a fingerprint, host name, address or range") from None


def decoded(data: bytes) -> str:
    """Decode a file that was saved as UTF-8, UTF-16 or UTF-32."""
    return data.decode(json.detect_encoding(data), "replace")


def text_of(path: Path) -> str:
    """Return a file's text, or an empty string if there is no such file."""
    try:
        return decoded(path.read_bytes()) if path.exists() else ""
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


class Entries(NamedTuple):
    """The contents of one list."""

    keys: frozenset[str] = frozenset()
    hosts: tuple[str, ...] = ()
    networks: tuple[Network, ...] = ()


@lru_cache(maxsize=16)
def _parse(path: str, _version: object) -> Entries:
    entries = []
    for number, line in enumerate(text_of(Path(path)).splitlines(), 1):
        try:
            entries.append(read_entry(line))
        except ConfigError as error:
            raise ConfigError(f"{path}:{number}: {error}") from None
    names = [entry for entry in entries if isinstance(entry, str)]
    keys = frozenset(name for name in names if name.startswith("SHA256:"))
    networks = tuple(entry for entry in entries if isinstance(entry, Network))
    return Entries(keys, tuple(name for name in names if name not in keys), networks)


def listed(home: Path, name: str) -> Entries:
    """Return what the home's list with this file name holds now."""
    path = f"{home}/{name}"
    try:
        stat = os.stat(path)
    except FileNotFoundError:
        return Entries()
    # Two edits within one tick of the file system's clock look alike, so a fresh file is read every time.
    now = time.time()
    is_fresh = 0 <= now - stat.st_ctime < 0.05
    return _parse(path, now if is_fresh else (stat.st_ino, stat.st_ctime_ns))
