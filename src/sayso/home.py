"""The home: one folder with a secret, keys, trusted roots and, by default, the ledger.

Only its owner may read it. Every key that sayso makes for itself comes from the one secret, so hosts that
share the secret can share a ledger. A key's file is never replaced by another key.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from sayso import wire
from sayso.authority.keys import AGENT_PREFIX, Identity, Passphrase, PublicKey, read_private, write_private
from sayso.errors import ConfigError

_SECRET_PREFIX = "sayso-secret-1:"
_REPLACED_ROOT = "# Replaced by the next key: "  # in roots.txt, before the old key
REPLACED = "replaced-"  # how the folder of a ledger that a restore moved aside is named


def default_home() -> str:
    """The folder that `SAYSO_HOME` names, or else `~/.sayso`."""
    return os.environ.get("SAYSO_HOME") or "~/.sayso"


class Home:
    """The folder in which sayso keeps its secret, keys and trusted roots. A guard's is `guard.home`.

    Nothing is read or made until it is first needed.

    Args:
        path: The folder. By default, `SAYSO_HOME`, or else `~/.sayso`.

    Example:
        alice = guard.home.private_key("alice")
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path or default_home())))

    def folder(self, name: str = "") -> Path:
        """The home, or a folder in it. It is made if need be, for its owner only."""
        try:
            for folder in (self.path, self.path / name):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"{error.filename}: cannot be used as a folder: {error.strerror}") from None
        return self.path / name

    @cached_property
    def _master(self) -> bytes:
        where = "SAYSO_SECRET"
        text = os.environ.get("SAYSO_SECRET")
        if not text:
            path = self.folder() / "secret"
            if not path.exists():
                with suppress(FileExistsError):  # another process got there first
                    write_private(path, f"{_SECRET_PREFIX}{os.urandom(32).hex()}\n".encode())
            where = str(path)
            text = read_private(path).decode("utf-8-sig", "replace")
        if not (match := re.fullmatch(_SECRET_PREFIX + "([0-9a-f]{64})", text.strip())):
            raise ConfigError(f"{where}: expected the content of a home's `secret` file")
        return bytes.fromhex(match[1])

    def secret(self, purpose: str) -> bytes:
        """Derive 32 secret bytes for one purpose. A new home gets its secret on the first call.

        Raises:
            ConfigError: The `secret` file or `SAYSO_SECRET` is damaged, or other users can read the file.
        """
        return hashlib.blake2b(purpose.encode(), key=self._master, digest_size=32).digest()

    @cached_property
    def identity(self) -> Identity:
        """The key with which this home signs when it acts on no grant."""
        return Identity(self.secret("identity"), "home")

    def roots(self) -> list[PublicKey]:
        """Return the keys that may sign root grants, as `roots.txt` lists them now.

        Raises:
            ConfigError: A line of that file is not a public key.
        """
        path = self.path / "roots.txt"
        lines = path.read_text("utf-8-sig", "replace").splitlines() if path.exists() else []
        roots = []
        for number, line in enumerate(lines, 1):
            if _is_key_line(line):
                try:
                    roots.append(PublicKey.parse(line))
                except ConfigError as error:
                    raise ConfigError(f"{path}:{number}: {error}") from None
        return roots

    def trust(self, key: PublicKey) -> None:
        """Accept root grants that this key signs. Trusting a key twice changes nothing."""
        if key not in self.roots():
            with open(self.folder() / "roots.txt", "a", encoding="utf-8") as file:
                if file.tell() == 0:
                    file.write("# Keys that may sign root grants, one a line.")
                file.write(f"\n{key}\n")  # the last line may lack its line break

    def replace_root(self, old: PublicKey, new: PublicKey) -> None:
        """Trust `new` in the place of `old`, in one step. The old key stays in the file as a comment."""
        if old not in self.roots():
            raise ConfigError(f"{old.name} is not a trusted root of this home; see `sayso key list`")
        if old == new:
            raise ConfigError("the new key is the old one; make another with `sayso key new NAME`")
        path = self.path / "roots.txt"
        lines = []
        for line in path.read_text("utf-8-sig", "replace").splitlines():
            if _is_key_line(line) and PublicKey.parse(line) == old:
                lines += [f"{_REPLACED_ROOT}{old}", str(new)]
            else:
                lines.append(line)
        replace_file(path, "\n".join(lines) + "\n")

    def has_replaced_root(self, key: PublicKey) -> bool:
        """Whether this key was a root here until `replace_root`, and has not been trusted again."""
        path = self.path / "roots.txt"
        if not path.exists() or key in self.roots():
            return False
        lines = path.read_text("utf-8-sig", "replace").splitlines()
        return any(line.startswith(_REPLACED_ROOT) and key.id in line for line in lines)

    def replaced_ledgers(self) -> list[Path]:
        """The folders that still hold a ledger which a restore moved aside."""
        return sorted({file.parent for file in self.path.glob(f"{REPLACED}*/ledger.db*")})

    def key_path(self, name: str) -> Path:
        """Where the home keeps the key of this name."""
        if not re.fullmatch(r"\w[\w.@ -]{0,99}", name):
            raise ConfigError(f"{name!r} cannot name a key: use letters, digits, spaces and . @ - _")
        return self.path / "keys" / f"{name}.key"

    def add_key(self, identity: Identity, passphrase: str | None = None) -> None:
        """Save a private key in the home, under its name.

        Args:
            identity: The key.
            passphrase: Encrypts the file, if it is given.

        Raises:
            ConfigError: The home has a key of that name already, or the name cannot be a file's.
        """
        self.folder("keys")
        identity.save(self.key_path(identity.name), passphrase)

    def lock_key(self, identity: Identity, passphrase: str) -> None:
        """Encrypt the file of a key that was loaded from this home. The file is replaced in one step."""
        path = identity.path
        if path is None or path not in (file.resolve() for file in self.key_files()):
            raise ConfigError(f"{identity.name} is not stored in this home; see `sayso key list`")
        scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        Identity(identity.seed, identity.name).save(scratch, passphrase)
        scratch.replace(path)

    def key_files(self) -> list[Path]:
        """The files in which the home keeps its private keys."""
        return sorted(self.path.glob("keys/*.key"))

    def keys(self) -> list[PublicKey]:
        """The public halves of the private keys in the home."""
        keys = []
        for path in self.key_files():
            with suppress(ConfigError):  # one damaged file must not keep the owner from revoking
                keys.append(read_public_key(path))
        return keys

    def owner(self) -> PublicKey:
        """Return the first trusted root whose private key is in the home.

        Raises:
            ConfigError: With the code `no_owner`, if there is none.
        """
        keys = self.keys()
        for root in self.roots():
            if root in keys:
                return keys[keys.index(root)]
        if self.roots():  # a server's home, where no person's private key belongs
            advice = "name a key with --as. To approve or revoke, use --server URL on your own machine"
        else:
            advice = "run `sayso init` on your own machine, or `sayso init --root PUBLIC_KEY` on a server"
        raise ConfigError(f"{self.path} has no owner key: {advice}", code="no_owner")

    def private_key(
        self, reference: "str | PublicKey | None" = None, passphrase: Passphrase = None
    ) -> Identity:
        """Load a key to sign with.

        Args:
            reference: The name or public half of a key in the home, a key's file, or `ssh-agent:COMMENT`.
                By default, the home's owner.
            passphrase: That of the key, or a function that asks for it. By default, `SAYSO_PASSPHRASE`.

        Raises:
            ConfigError: There is no such key, or its passphrase is missing or wrong.
        """
        reference = reference or self.owner()
        if isinstance(reference, PublicKey):
            if not (names := [key.name for key in self.keys() if key == reference]):
                raise ConfigError(f"{self.path} has no private key for {reference.name}")
            reference = names[0]
        if reference.startswith(AGENT_PREFIX):
            return Identity.load(reference)
        return Identity.load(self._find(reference), passphrase or os.environ.get("SAYSO_PASSPHRASE"))

    def public_key(self, reference: str) -> PublicKey:
        """Find a public key.

        Args:
            reference: The key in full, a name that this home knows, a file, or `ssh-agent:COMMENT`.

        Raises:
            ConfigError: There is no such key, or several have that name.
        """
        if reference.startswith(AGENT_PREFIX):
            return Identity.load(reference).public
        if "ed25519:" in reference or reference.startswith("ssh-ed25519 "):
            return PublicKey.parse(reference)
        named = {key for key in (*self.keys(), *self.roots()) if key.name == reference}
        if len(named) > 1:
            raise ConfigError(f"several keys are called {reference!r}: give the public key in full")
        return named.pop() if named else read_public_key(self._find(reference))

    def _find(self, reference: str) -> Path:
        for path in (self.path / "keys" / f"{reference}.key", Path(reference).expanduser()):
            if path.is_file():
                return path
        raise ConfigError(
            f"{reference!r} is neither a key of this home nor a file."
            " `sayso key list` shows the keys, and `sayso key new NAME` makes one"
        )


def replace_file(path: Path, text: str) -> None:
    """Write a file so that a reader sees all of the old text or all of the new. It keeps its permissions."""
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(scratch, "x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):  # only root may give a file away
            old = path.stat()
            scratch.chmod(old.st_mode)
            os.chown(scratch, old.st_uid, old.st_gid)
        scratch.replace(path)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        scratch.unlink(missing_ok=True)


def _is_key_line(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def read_public_key(path: Path) -> PublicKey:
    """The public key in one of a home's key files, or in a `.pub` file."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    if "PRIVATE KEY-----" in text:
        raise ConfigError(f"{path} is a private key: give its .pub file")
    stored = wire.loads(text, str(path)).get("public") if text.startswith("{") else text
    try:
        return PublicKey.parse(stored)
    except ConfigError:
        raise ConfigError(f"{path} holds no Ed25519 public key") from None
