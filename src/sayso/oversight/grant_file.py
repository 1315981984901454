"""A grant that is read again whenever its file changes, so that a service is renewed without a restart.

A file that is missing, half written or wrongly signed never replaces a good grant.
A run keeps the grant that it began with.
"""

import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sayso.authority.chain import Chain
from sayso.authority.grant import MAX_LENGTH, Grant, GrantSource
from sayso.authority.keys import Identity, Passphrase, PublicKey
from sayso.authority.times import spell_time
from sayso.errors import ConfigError, Denied
from sayso.home import Home

_log = logging.getLogger("sayso")
_open_files: "weakref.WeakSet[GrantFile]" = weakref.WeakSet()
_LONGEST_NOTICE = 14 * 86_400  # seconds
_WARN_EVERY = 3600


class GrantFile(GrantSource):
    """The grant in a file, as it is now. Pass it wherever a grant is accepted.

    Args:
        path: The file, as `sayso grant issue --out` writes it.
        keys: The folder of `.key` files in which to find the agent's key after a renewal has changed it.
            By default, the folder of the agent's old key, and then the home's.
        passphrase: That of the agent's key. By default `SAYSO_PASSPHRASE`.
        clock: The source of the time, for tests.

    Raises:
        ConfigError: The file does not hold a valid grant.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        keys: str | os.PathLike[str] | None = None,
        passphrase: Passphrase = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self._keys = None if keys is None else Path(keys).expanduser().absolute()
        self._passphrase = passphrase
        self._clock = clock
        self._lock = threading.RLock()
        self._next_warning: dict[str, float] = {}
        self._version = _version_of(self.path)
        self._chain = _read_chain(self.path)
        # Every key that has held a grant from this file, with the newest grant that it held.
        self._held = {self._chain.holder: self._chain.grant}
        self._identity: Identity | None = None  # the key that was found most recently
        _open_files.add(self)
        self.current()

    def current(self) -> Grant:
        """The newest good grant that the file has held. It logs a warning if that expires soon."""
        with self._lock:
            version = _version_of(self.path)
            if version != self._version:
                self._reload(version)
            self._warn_of_expiry()
            return self._chain.grant

    def seconds_left(self) -> float:
        """How long until the first link of the current grant expires. Negative once it has."""
        self.current()
        return (self._chain.limits.expires or 0) - self._clock()

    def identity(self) -> Identity:
        """The key that holds the current grant. Raises `ConfigError` if its file cannot be found."""
        with self._lock:
            holder = self.current().holder
            found = self._find_key(holder, None) or self._identity
            if found is None:
                raise ConfigError(
                    f"{self.path} is a grant to {holder}, whose key file was not found: put it in the"
                    " home's keys folder, or name its folder with `keys=`"
                )
            return found

    def held_by(self, identity: Identity) -> tuple[Identity, Grant]:
        """The key and the grant with which this agent acts now, following any move to a new key.

        Until the new key's file is there, the agent carries on with its old key and its old grant.
        """
        with self._lock:
            grant = self.current()
            is_this_agent = identity.public in self._held or identity.public == grant.links[-1].first.holder
            if identity.public == grant.holder or not is_this_agent:
                return identity, grant
            if moved := self._find_key(grant.holder, identity.path):
                return moved, grant
            self._warn("key", f"it has moved to the key {grant.holder}, whose file was not found")
            identity = self._identity or identity
            return identity, self._held.get(identity.public, grant)

    def _reload(self, version: tuple[int, ...]) -> None:
        try:
            chain = _read_chain(self.path)
            # A chain that is cut off between two links is valid, and wider than the whole.
            if chain.lineage in (link.lineage for link in self._chain.links[:-1]):
                raise ConfigError("the end of its chain is missing")
        except ConfigError as error:
            self._warn("file", f"it cannot be used, so the grant that it held before stays in use: {error}")
            return
        self._version = version
        if chain.id != self._chain.id:
            self._chain = chain
            self._held[chain.holder] = chain.grant
            self._next_warning.clear()
            _log.info("%s now holds the grant %s", self.path, chain.id[:12])

    def _find_key(self, holder: PublicKey, old_key: Path | None) -> Identity | None:
        if self._identity and self._identity.public == holder:
            return self._identity
        passphrase = self._passphrase or os.environ.get("SAYSO_PASSPHRASE")
        for path in self._key_files(old_key):
            with suppress(OSError, ConfigError):  # it may be half written
                if holder.id.encode() in path.read_bytes():  # a key file names its public key in the clear
                    found = Identity.load(path, passphrase)
                    if found.public == holder:
                        self._identity = found
                        return found
        return None

    def _key_files(self, old_key: Path | None) -> Iterable[Path]:
        if self._keys:
            return self._keys.glob("*.key")
        beside = [old_key, *old_key.parent.glob("*.key")] if old_key else []
        return [*beside, *Home().path.glob("keys/*.key")]

    def _warn_of_expiry(self) -> None:
        """Warn in the last quarter of the life of the link that expires first."""
        expires = self._chain.limits.expires or 0
        issued = max(link.issued for link in self._chain if link.limits.expires == expires)
        if expires_soon(issued, expires, self._clock()):
            self._warn("expiry", f"it is valid only until {spell_time(expires)}; run `sayso grant renew`")

    def _warn(self, topic: str, problem: str) -> None:
        now = self._clock()
        if now >= self._next_warning.get(topic, 0):
            self._next_warning[topic] = now + _WARN_EVERY
            _log.warning("the grant in %s needs attention: %s", self.path, problem)

    def __str__(self) -> str:
        return str(self.current())

    def __repr__(self) -> str:
        return f"<GrantFile {self.path}>"


def expires_soon(issued: float, expires: float, now: float) -> bool:
    """Whether a link is in the last quarter of its life, and has less than two weeks left."""
    return expires - now < min((expires - issued) / 4, _LONGEST_NOTICE)


def seconds_left() -> dict[str, float]:
    """For metrics: how long each of this process's grant files has left, by its path."""
    return {str(file.path): file.seconds_left() for file in list(_open_files)}


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_chain(path: Path) -> Chain:
    """The file's grant, with every signature checked. Whether its root is trusted is for a guard to say."""
    try:
        with open(path, "rb") as file:
            data = file.read(2 * MAX_LENGTH)
        grant = Grant.parse(data.decode(json.detect_encoding(data), "replace"))
        return Chain(grant, [grant.links[0].issuer])
    except FileNotFoundError as error:
        advice = "`sayso grant issue --to NAME --policy POLICY --out FILE` writes a grant file"
        raise ConfigError(f"{path}: {error.strerror}. {advice}") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except (ConfigError, Denied) as error:
        raise ConfigError(f"{path}: {error}") from None
