"""RFC 3161: an outside authority's word that a checkpoint existed by a certain time.

A timestamp goes on record as an entry with two facts, the checkpoint and the authority's response. So the
tree covers every byte of it, and it cannot be dropped unnoticed.
"""

import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from sayso.authority.times import spell_time
from sayso.errors import ConfigError, Tampered, TrustError, needs_extra
from sayso.ledger.entry import Leaf, digest
from sayso.ledger.note import Checkpoint, Verifier, b64
from sayso.ledger.sealed import Record
from sayso.ledger.tree import range_hash
from sayso.outbound import own_requests

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

KIND = "timestamp"
TIMEOUT = 10
_MAX_RESPONSE = 100_000
_MAX_AHEAD = 3600  # how far an authority's clock may be ahead of ours
Anchors = Sequence["Certificate"] | None  # root certificates that the auditor trusts


class Timestamps(Struct, frozen=True):
    """What verification found out about a record's timestamps."""

    count: int
    unstamped: int  # the newest entries, which no timestamp covers; timestamps themselves aside
    covered: int  # how many entries, from the first, the furthest timestamp covers
    trusted_time: str | None  # when it was given; None unless it was checked against trust anchors
    untrusted: list[int]  # entries whose timestamps the anchors do not vouch for, and which cover nothing


def authority_name(url: str) -> str:
    """The URL's host, which is all of it that is safe to show."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    except (ValueError, AttributeError):
        pass
    raise ConfigError("tsa: expected the http:// or https:// URL of a timestamp authority")


def client() -> Any:
    """Import the RFC 3161 library. Raises `ConfigError` if the extra `timestamps` is missing."""
    with needs_extra("timestamps"):
        import asn1crypto  # noqa: F401
        import rfc3161_client
    return rfc3161_client


def read_anchors(path: str | Path) -> list["Certificate"]:
    """Read the root certificates of trusted authorities from a PEM file."""
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificates(Path(path).read_bytes())
    except ValueError:
        way = "`openssl x509 -inform der` converts a binary one"
        raise ConfigError(f"{path}: expected certificates in PEM form; {way}") from None


def _decode(response: bytes) -> Any:
    from asn1crypto import tsp

    # DER wants the certificates sorted. Some authorities do not sort them, and no signature covers the order.
    parsed = tsp.TimeStampResp.load(response, strict=True)
    signed = parsed["time_stamp_token"]["content"]
    if signed["certificates"]:
        signed["certificates"] = sorted(signed["certificates"], key=lambda each: bytes(each.dump()))
    return client().decode_timestamp_response(parsed.dump())


def trusted_time(response: bytes, message: bytes, anchors: Sequence["Certificate"]) -> float:
    """When an authority under one of the anchors saw `message`. Raises `Tampered` otherwise."""
    library = client()
    try:
        decoded = _decode(response)
        serials = [info.serial_number for info in decoded.signed_data.signer_infos]
        # A response without certificates needs its signer's among the anchors.
        own = (a for a in anchors if a.serial_number in serials and not decoded.signed_data.certificates)
        builder = library.VerifierBuilder(roots=list(anchors), tsa_certificate=next(own, None))
        builder.build().verify_message(decoded, message)
        moment: float = decoded.tst_info.gen_time.timestamp()
        if moment > time.time() + _MAX_AHEAD:
            raise ValueError(f"its time, {spell_time(moment)}, is in the future")
    except Exception as error:  # two parsers and OpenSSL, each with errors of its own
        causes = re.findall(r'(?:reason|data): "(.*?)"', str(error)) or [str(error)[:200]]
        raise Tampered(f"a timestamp cannot be trusted: {causes[-1]}", code="untrusted_timestamp") from None
    return moment


def _check_answers(query: Any, response: bytes) -> None:
    """Whether to trust its signer is the auditor's decision, not ours."""
    try:
        info = _decode(response).tst_info
    except Exception:
        raise ValueError("it refused, or its answer is not RFC 3161") from None
    if (info.nonce, info.message_imprint.message) != (query.nonce, query.message_imprint.message):
        raise ValueError("its answer is to another request")


def _post(url: str, query: bytes) -> bytes:
    from urllib import request

    parts = urlsplit(url)
    headers = {"Content-Type": "application/timestamp-query", "User-Agent": "sayso"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64(unquote(login).encode())}"
    opener = request.OpenerDirector()  # it follows no redirect: only the configured authority is contacted
    for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler, request.UnknownHandler):
        opener.add_handler(handler())
    address = parts._replace(netloc=host).geturl()
    with own_requests(), opener.open(request.Request(address, query, headers), timeout=TIMEOUT) as answer:
        if answer.status != 200:
            raise OSError(f"it answered HTTP {answer.status}")
        return bytes(answer.read(_MAX_RESPONSE))


def request_timestamp(url: str, checkpoint: Checkpoint) -> dict[str, bytes | None]:
    """Ask an authority, which sees only a hash, and return the facts that record its answer."""
    from http.client import HTTPException

    name = authority_name(url)
    message = checkpoint.note.encode()
    query = client().TimestampRequestBuilder(message).build()
    try:
        response = _post(url, query.as_bytes())
        _check_answers(query, response)
    except (OSError, HTTPException, ValueError) as error:
        raise TrustError(f"{name} gave no timestamp: {error}", code="no_timestamp") from None
    stem = f"{KIND}:{checkpoint.size}-{digest(response)[:12]}"
    return {f"{stem}.checkpoint": message, f"{stem}.tsr": response}


def size_stamped(leaf: Leaf) -> int:
    """How many entries a timestamp entry covers. The names of its facts start with that number."""
    return int(min(leaf.sets or [""]).removeprefix(f"{KIND}:").partition("-")[0])


def check_timestamps(
    record: Record, key: Verifier, size: int, entries: Iterable[tuple[int, Leaf]], anchors: Anchors
) -> Timestamps:
    """Check the timestamp entries among the first `size` of a record that has passed its audit.

    A worthless timestamp can never leave the log, so it is only reported, unless there is no good one.
    """
    indexes = []
    covered = 0
    moment = None
    untrusted: dict[int, str] = {}
    for index, leaf in entries:
        try:
            note, response = (_value(record, name) for name in sorted(leaf.sets or ()))
            checkpoint = key.checkpoint(note.decode())
            if checkpoint.size > index or range_hash(record.tile, 0, checkpoint.size) != checkpoint.root:
                raise Tampered("it is of another history than this one", code="rewritten")
        except (Tampered, ValueError) as error:
            code = getattr(error, "code", None)
            raise Tampered(f"a timestamp fails verification: {error}", code=code, entry=index) from None
        indexes.append(index)
        try:
            given = None if anchors is None else spell_time(trusted_time(response, note, anchors))
        except Tampered as error:
            untrusted[index] = error.reason
            continue
        if checkpoint.size > covered:
            covered = checkpoint.size
            moment = given
    if indexes and len(untrusted) == len(indexes):
        raise Tampered(untrusted[indexes[0]], code="untrusted_timestamp", entry=indexes[0])
    unstamped = size - covered - sum(index >= covered for index in indexes)
    return Timestamps(len(indexes), unstamped, covered, moment, list(untrusted))


def _value(record: Record, name: str) -> bytes:
    """The audit has compared each fact with this prefix to its digest."""
    return (name.startswith(f"{KIND}:") and (fact := record.fact(name)) and fact.value) or b""
