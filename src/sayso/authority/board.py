"""A review board, and whether its signatures approve a specification. No storage and no clock."""

import base64
import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from sayso.authority import jws
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import Instant
from sayso.authority.rules import CLOCK_SKEW
from sayso.authority.times import spell_time
from sayso.errors import ConfigError, Tampered

EVIDENCE = "board:"
WITHDRAWN = "signed:withdrawal:"
MAX_SIGNATURES = 64
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----.*?-----END \1-----", re.DOTALL)


class BoardStatement(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What a member signs. `spec` is the SHA-256 of the specification's RFC 8785 form."""

    v: Literal[1]
    iss: str
    iat: Instant
    spec: str
    meaning: Literal["approved", "withdrawn"]
    exp: Instant | None = None


class Signer(NamedTuple):
    """A member whose signature is genuine, with when it was made and when it ends."""

    member: str
    signed: float | None = None  # a detached RSA signature carries no time
    expires: float | None = None


class Board(Struct, frozen=True, forbid_unknown_fields=True):
    """Each member is `name:ed25519:KEY`, or `rsa:` and a public key in base64 DER."""

    v: Literal[1]
    members: tuple[str, ...]
    need: Annotated[int, Meta(ge=1)] = 1


class Evidence(Struct, frozen=True, forbid_unknown_fields=True):
    """All that an outsider needs to check an approval. The specification itself is not in it."""

    board: Board
    spec: str
    signatures: tuple[str, ...]


def sign(by: Identity, spec: str, now: float, expires: float | None = None) -> str:
    """Sign an approval of the specification that has the digest `spec`."""
    return jws.sign(by, "specification", BoardStatement(1, str(by.public), now, spec, "approved", expires))


def issuer(signature: str) -> PublicKey | None:
    """Whom a signature names, unchecked. A detached RSA signature names no one."""
    if re.fullmatch("[0-9a-fA-F]+", signature):
        return None
    return PublicKey.parse(jws.payload(signature, "specification", BoardStatement).iss)


def sign_withdrawal(by: Identity, spec: str, now: float) -> str:
    """Sign a statement that voids every earlier approval of this specification."""
    return jws.sign(by, "withdrawal", BoardStatement(1, str(by.public), now, spec, "withdrawn"))


def last_withdrawal(tokens: Iterable[bytes | None]) -> float | None:
    """The time of the latest of these signed withdrawals, or None if there is none."""
    said = (
        jws.payload((token or b"").decode(errors="replace"), "withdrawal", BoardStatement) for token in tokens
    )
    return max((statement.iat for statement in said), default=None)


def pem_members(text: str, where: str) -> list[str]:
    """Read PEM public keys as members of a board. `where` names the text in an error."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

    members = []
    # Many secret stores can hold a line break only as \n.
    for block in [match[0] for match in _PEM.finditer(text.replace("\\n", "\n"))] or [""]:
        try:
            key = load_pem_public_key("\n".join(filter(None, map(str.strip, block.splitlines()))).encode())
        except (ValueError, UnsupportedAlgorithm):
            raise ConfigError(f"{where}: expected public keys in PEM form") from None
        if isinstance(key, ed25519.Ed25519PublicKey):
            members.append(str(PublicKey(key.public_bytes_raw())))
        elif isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
            der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
            members.append("rsa:" + base64.b64encode(der).decode())
        else:
            raise ConfigError(f"{where}: a board's key is Ed25519, or RSA of at least 2048 bits")
    return members


def key_of(member: str) -> PublicKey | str:
    """What makes two members the same, whatever their names."""
    return PublicKey.parse(member) if "ed25519:" in member else member


def name_of(member: str) -> str:
    """What to call a member. An RSA key has no name, so it goes by its digest."""
    key = key_of(member)
    return key.name if isinstance(key, PublicKey) else f"rsa:{sha256(key.encode()).hexdigest()[:16]}"


def _signed_by_rsa(member: str, signature: str, spec: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    scheme = padding.PSS(padding.MGF1(SHA256()), padding.PSS.MAX_LENGTH)
    try:
        key = load_der_public_key(base64.b64decode(member.removeprefix("rsa:")))
        if not isinstance(key, rsa.RSAPublicKey):
            return False
        key.verify(bytes.fromhex(signature), bytes.fromhex(spec), scheme, utils.Prehashed(SHA256()))
    except (InvalidSignature, ValueError):
        return False
    return True


def _signer(signature: str, evidence: Evidence) -> Signer | str:
    """Who made a signature, or why it does not count."""
    members = {key_of(member): member for member in evidence.board.members}
    if "." not in signature:
        for key in members:
            if isinstance(key, str) and _signed_by_rsa(key, signature, evidence.spec):
                return Signer(key)
        return "a signature matches neither this specification nor any key of the board"
    try:
        said = jws.payload(signature, "specification", BoardStatement)
        key = PublicKey.parse(said.iss)
    except ConfigError:
        return "a signature cannot be read"
    if not jws.signed_by(signature, key):
        return "a signature is forged or damaged"
    if (said.spec, said.meaning) != (evidence.spec, "approved"):
        return f"it is not what {key.name} signed"
    if key not in members:
        return f"{key.name} is not on the board"
    return Signer(members[key], said.iat, said.exp)


class BoardApproval:
    """Signatures, checked once. Whether they stand depends on the time, and on withdrawals."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.spec = evidence.spec
        found = [_signer(signature, evidence) for signature in evidence.signatures]
        self.signers = [signer for signer in found if isinstance(signer, Signer)]
        self._faults = [fault for fault in found if isinstance(fault, str)]
        encoded = msgspec.json.encode(evidence)
        self.fact = {EVIDENCE + sha256(encoded).hexdigest(): encoded}

    def lapse(self, signer: Signer, now: float, withdrawn: float | None) -> tuple[str, str] | None:
        """Why a genuine signature does not count. A withdrawal voids all that were made before it."""
        if withdrawn is not None and (signer.signed or 0) <= withdrawn:
            return "withdrawn", f"its approval was withdrawn at {spell_time(withdrawn)}"
        if now >= (end := math.inf if signer.expires is None else signer.expires):
            return "expired", f"{name_of(signer.member)}'s approval expired at {spell_time(end)}"
        if (signer.signed or 0) > now + CLOCK_SKEW:
            return "not_yet", f"{name_of(signer.member)}'s approval is dated in the future"
        return None

    def objection(self, now: float, withdrawn: float | None) -> tuple[str, str] | None:
        """A code and a reason, unless enough members approve."""
        lapses = [self.lapse(signer, now, withdrawn) for signer in self.signers]
        standing = {signer.member for signer, lapse in zip(self.signers, lapses, strict=True) if not lapse}
        need = self.evidence.board.need
        if len(standing) >= need:
            return None
        if lapse := next(filter(None, lapses), None):
            return lapse
        if self._faults:
            return "bad_signature", "; ".join(dict.fromkeys(self._faults))
        return "quorum", f"it has {len(standing)} of the {need} signatures that the board needs"


class BoardAudit:
    """Checks, in the ledger's order, the entries that rest on a board. `members` are the keys relied on."""

    def __init__(self, fact: Callable[[str], bytes | None]) -> None:
        self.members: set[str] = set()
        self._withdrawn: dict[str, float] = {}
        self._fact = fact
        self._approval = lru_cache(maxsize=512)(self._load)

    def _load(self, key: str) -> BoardApproval:
        try:
            approval = BoardApproval(msgspec.json.decode(self._fact(key) or b"", type=Evidence))
        except ValueError as error:
            raise Tampered(f"its board's evidence cannot be read: {error}") from None
        self.members.update(signer.member for signer in approval.signers)
        return approval

    def withdraw(self, token: bytes) -> None:
        """Take note of a signed withdrawal, which voids the approvals before it."""
        said = jws.payload(token.decode(), "withdrawal", BoardStatement)
        self._withdrawn[said.spec] = max(said.iat, self._withdrawn.get(said.spec, 0))

    def admit(self, facts: Iterable[str], now: float, *, required: bool) -> None:
        """`facts` are the keys that an admitted entry sets. `required`: its only authority is the board."""
        approvals = [self._approval(key) for key in facts if key.startswith(EVIDENCE)]
        if required and not approvals:
            raise Tampered("it claims a board's authority and has no signatures")
        for approval in approvals:
            if objection := approval.objection(now, self._withdrawn.get(approval.spec)):
                raise Tampered(f"it ran a specification although {objection[1]}")
