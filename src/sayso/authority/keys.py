"""Ed25519 keys, in files or in ssh-agent.

A name is only a label: two keys are the same when their bytes are. A private key's file is readable by its
owner alone, and is never overwritten.
"""

import base64
import hashlib
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from nacl import bindings
from nacl.exceptions import CryptoError

from sayso import wire
from sayso.errors import ConfigError

if TYPE_CHECKING:
    from nacl.secret import SecretBox

_SSH_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
AGENT_PREFIX = "ssh-agent:"  # how a reference to a key in ssh-agent starts
_MAX_NAME = 100
_MAX_FILE = 65_536

Passphrase = str | Callable[[], str] | None


def check_name(name: str) -> str:
    """Return `name` if it can label a key. Raises `ConfigError` otherwise."""
    if not (isinstance(name, str) and name.isprintable() and len(name) <= _MAX_NAME):
        raise ConfigError(f"a name is at most {_MAX_NAME} printable characters, not {name!r:.120}")
    return name


class PublicKey:
    """The public half of an identity. It is safe to share, as the text that `str(key)` gives.

    Two are equal when their bytes are, whatever their names.

    Attributes:
        name: A label for people. It proves nothing.
        id: The key in base64url.
        raw: The key's 32 bytes.
    """

    __slots__ = ("id", "name", "raw")

    def __init__(self, raw: bytes, name: str = "") -> None:
        if len(raw) != 32:
            raise ConfigError("an Ed25519 public key has 32 bytes")
        self.raw = raw
        self.id = wire.b64url(raw)
        self.name = check_name(name) or self.id[:8]

    @classmethod
    def parse(cls, text: "str | PublicKey") -> "PublicKey":
        """Read a public key from text.

        Args:
            text: `name:ed25519:KEY`, as `str()` writes it, or a line of an OpenSSH `.pub` file.

        Raises:
            ConfigError: The text is not an Ed25519 public key.
        """
        if isinstance(text, PublicKey):
            return text
        if not isinstance(text, str):
            raise ConfigError(f"expected a public key (an identity's `.public`), not {type(text).__name__}")
        try:
            if text.lstrip().startswith("ssh-ed25519 "):
                _, blob, *comment = text.split(maxsplit=2)
                return cls(base64.b64decode(blob).removeprefix(_SSH_PREFIX), "".join(comment).strip())
            name, marker, key = text.strip().rpartition("ed25519:")
            if marker:
                return cls(wire.unb64url(key), name.removesuffix(":"))
        except ValueError:
            pass
        raise ConfigError(f"{text[:40]!r} is not a public key such as alice:ed25519:... or ssh-ed25519 ...")

    @property
    def fingerprint(self) -> str:
        """The same fingerprint that `ssh-keygen -l` prints."""
        digest = hashlib.sha256(_SSH_PREFIX + self.raw).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")

    def verifies(self, signature: bytes, message: bytes) -> bool:
        """Whether `signature` is this key's signature of `message`."""
        # libsodium refuses small-order keys, which matters because delegates choose their own.
        try:
            return (
                len(signature) == 64 and bindings.crypto_sign_open(signature + message, self.raw) == message
            )
        except CryptoError:
            return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and self.raw == other.raw

    def __hash__(self) -> int:
        return hash(self.raw)

    def __str__(self) -> str:
        return f"{self.name}:ed25519:{self.id}"

    def __repr__(self) -> str:
        return f"<PublicKey {self}>"


class _KeyFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: Literal["sayso-key/1", "sayso-agent-key/1"]  # the second only names a key in ssh-agent
    public: str
    seed: bytes = b""  # in a secret box when there is a salt
    salt: bytes = b""


def _box(passphrase: str, salt: bytes) -> "SecretBox":
    from nacl.pwhash import argon2id
    from nacl.secret import SecretBox

    return SecretBox(argon2id.kdf(32, passphrase.encode(), salt, opslimit=3, memlimit=64 << 20))


def _ask(passphrase: Passphrase, path: Path) -> str:
    given = passphrase() if callable(passphrase) else passphrase
    if not given:
        raise ConfigError(f"{path}: this key needs its passphrase", code="passphrase")
    return given


def write_private(path: Path, data: bytes) -> None:
    """Create a file for its owner only. It appears whole or not at all, and never replaces another."""
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.link(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def read_private(path: Path) -> bytes:
    """Read a secret's file. Raises `ConfigError` if anyone but its owner has access to it."""
    with open(path, "rb") as file:
        mode = os.fstat(file.fileno()).st_mode
        if stat.S_ISREG(mode) and mode & 0o077:
            raise ConfigError(f"{path}: others can read or change this secret; run `chmod 600` on it")
        return file.read(_MAX_FILE)


class Identity:
    """A private key with a name. Humans sign grants with one, and agents act with one.

    Attributes:
        public: The half to share, such as with whoever is to issue a grant.
        path: The file that holds the key, if one does.

    Example:
        bot = Identity.generate("bot")
        bot.save("bot.key")
        bot = Identity.load("bot.key")
    """

    __slots__ = ("_secret", "path", "public")

    def __init__(self, seed: bytes, name: str, path: Path | None = None) -> None:
        raw, self._secret = bindings.crypto_sign_seed_keypair(seed)
        self.public = PublicKey(raw, name)
        self.path = path

    @classmethod
    def generate(cls, name: str) -> "Identity":
        """Make a new key. It exists only in memory until you `save` it.

        Args:
            name: A label for people, of at most 100 printable characters.
        """
        return cls(os.urandom(32), name)

    @property
    def name(self) -> str:
        """The key's label."""
        return self.public.name

    @property
    def seed(self) -> bytes:
        """The 32 secret bytes, for a library that must sign by itself."""
        return self._secret[:32]

    def sign(self, message: bytes) -> bytes:
        """The 64-byte signature of `message`."""
        return bindings.crypto_sign(message, self._secret)[:64]

    def _stored(self, passphrase: str | None) -> _KeyFile:
        stored = _KeyFile("sayso-key/1", str(self.public), self.seed)
        if passphrase:
            stored.salt = os.urandom(16)
            stored.seed = bytes(_box(passphrase, stored.salt).encrypt(stored.seed))
        return stored

    def save(self, path: str | os.PathLike[str], passphrase: str | None = None) -> None:
        """Write the key to a new file that only its owner can read.

        Args:
            path: The file, which must not exist.
            passphrase: Encrypts the file, if it is given.

        Raises:
            ConfigError: The file exists already, or cannot be written.
        """
        stored = self._stored(passphrase)
        target = Path(path).expanduser()
        try:
            write_private(target, msgspec.json.encode(stored) + b"\n")
        except FileExistsError:
            raise ConfigError(f"{path} exists already, and a key is never overwritten") from None
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        self.path = target.resolve()

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], passphrase: Passphrase = None, *, name: str = ""
    ) -> "Identity":
        """Read a sayso or OpenSSH key file, or use a key in ssh-agent.

        Args:
            path: The key's file. To sign through ssh-agent, give an OpenSSH `.pub` file, or `ssh-agent:` and
                the key's comment or fingerprint. `ssh-agent:` alone means the agent's only Ed25519 key.
            passphrase: That of the file, or a function that is called only if one is needed.
            name: A label to use in place of the key's own.

        Raises:
            ConfigError: The file is not an Ed25519 key, or other users can read it. The code is `passphrase`
                if a sayso key's passphrase is missing or wrong.
        """
        if str(path).startswith(AGENT_PREFIX):
            return _AgentIdentity(_find_in_agent(str(path).removeprefix(AGENT_PREFIX)), name)
        source = Path(path).expanduser()
        try:
            if source.suffix == ".pub" and (public := _openssh_public(source)):
                return _AgentIdentity(public, name)
            data = read_private(source)
            if b"PRIVATE KEY-----" in data:
                return cls(_openssh_seed(data, passphrase, source), name or source.stem, source.resolve())
            stored = msgspec.convert(wire.loads(data, str(source)), _KeyFile)
            public = PublicKey.parse(stored.public)
            if stored.format == "sayso-agent-key/1":
                return _AgentIdentity(public, name)
            seed = stored.seed
            if stored.salt:
                seed = _box(_ask(passphrase, source), stored.salt).decrypt(seed)
            identity = cls(seed, name or public.name, source.resolve())
        except OSError as error:
            raise ConfigError(f"{source}: {error.strerror}") from None
        except msgspec.ValidationError as error:
            raise ConfigError(f"{source}: not a key file that this version reads: {error}") from None
        except CryptoError:
            raise ConfigError(f"{source}: wrong passphrase, or a damaged key", code="passphrase") from None
        if identity.public != public:
            raise ConfigError(f"{source}: the private key does not match the public key")
        return identity

    def __repr__(self) -> str:
        return f"<Identity {self.public}>"


class _AgentIdentity(Identity):
    """A key whose private half stays in ssh-agent. Saving it writes only the public half."""

    __slots__ = ()

    def __init__(self, public: PublicKey, name: str) -> None:
        self.public = PublicKey(public.raw, name or public.name)
        self.path = None

    @property
    def seed(self) -> bytes:
        raise ConfigError(f"{self.name} is in ssh-agent, and this needs a key file", code="ssh_agent")

    def sign(self, message: bytes) -> bytes:
        from sayso.authority import ssh_agent

        signature = ssh_agent.sign(self.public.raw, message)
        if not self.public.verifies(signature, message):
            raise ConfigError(f"ssh-agent gave a signature that is not {self.name}'s", code="ssh_agent")
        return signature

    def _stored(self, passphrase: str | None) -> _KeyFile:
        if passphrase:
            raise ConfigError("a key in ssh-agent takes no passphrase here, since no secret is stored")
        return _KeyFile("sayso-agent-key/1", str(self.public))


def _find_in_agent(wanted: str) -> PublicKey:
    from sayso.authority import ssh_agent

    held = []
    found = []
    for raw, comment in ssh_agent.list_keys():
        key = PublicKey(raw, wire.printable(comment)[:_MAX_NAME])
        held.append(f"{AGENT_PREFIX}{key.fingerprint} ({key.name})")
        if wanted in ("", comment, key.fingerprint):
            found.append(key)
    if len(found) == 1:
        return found[0]
    advice = f"give one of {', '.join(held)}" if held else "add an Ed25519 key with `ssh-add`"
    raise ConfigError(f"{AGENT_PREFIX}{wanted} matches {len(found)} keys: {advice}", code="ssh_agent")


def _openssh_public(path: Path) -> PublicKey | None:
    with open(path, "rb") as file:
        data = file.read(_MAX_FILE)
    text = data.decode(json.detect_encoding(data), "replace")
    return PublicKey.parse(text) if text.lstrip().startswith("ssh-") else None


def _openssh_seed(data: bytes, passphrase: Passphrase, path: Path) -> bytes:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_ssh_private_key

    try:
        try:
            key = load_ssh_private_key(data, None)
        except TypeError:  # how cryptography says that the key is encrypted
            key = load_ssh_private_key(data, _ask(passphrase, path).encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise ConfigError(f"{path}: wrong passphrase, or not an OpenSSH key: {error}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise ConfigError(f"{path}: only Ed25519 keys work; make one with `sayso key new NAME`")
    return key.private_bytes_raw()
