"""Receipts: one entry with its body, chain and approvals, as a C2SP tlog-proof that verifies alone.

A receipt shows nothing of the rest of the log, such as a revocation or another use of an approval.
"""

import hashlib
import re
from collections.abc import Collection
from functools import cache
from typing import Literal

import msgspec
from msgspec import Struct, structs

from sayso.authority import answers, board
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.errors import ConfigError, Tampered
from sayso.ledger.approval_audit import ApprovalAudit, CheckedApprovals, use_in
from sayso.ledger.cosignatures import best_cosigned
from sayso.ledger.entry import ADMITTED, Entry, Leaf
from sayso.ledger.history import FAULTS, History, failure, read_leaf
from sayso.ledger.ledger import Ledger
from sayso.ledger.links import stored_grant
from sayso.ledger.note import Checkpoint, Verifier, b64, unb64
from sayso.ledger.tree import includes, inclusion_proof, leaf_hash

HEADER = "c2sp.org/tlog-proof@v1\n"
_FORM = r"extra (\S+)\nindex (0|[1-9][0-9]{0,18})\n((?:\S{44}\n){0,63})\n(.*)"


class _Extra(Struct, forbid_unknown_fields=True, omit_defaults=True):
    v: Literal[1]
    leaf: bytes
    salt: bytes | None
    body: bytes | None
    grant: str
    approvals: dict[str, bytes]  # a review board's signatures, by the fact that holds them
    answers: tuple[str, ...] = ()  # humans' signed answers to the held call that this one ran on
    held: tuple[bytes, bytes] | None = None  # the salt and the body of that held call


class Receipt(Struct, frozen=True):
    """What a receipt that verified shows."""

    entry: Entry
    chain: Chain | None
    board: list[str]
    checkpoint: Checkpoint
    approvals: CheckedApprovals


def _approvals(leaf: Leaf) -> dict[str, str]:
    return {name: value for name, value in (leaf.sets or {}).items() if name.startswith(board.EVIDENCE)}


def prove(ledger: Ledger, index: int) -> str:
    """The receipt for an entry."""
    entry = ledger[index]
    checkpoint = best_cosigned(ledger.store, ledger.key, entry.index) or ledger.checkpoint()
    [(index, leaf, salt, body)] = ledger.store.rows(entry.index, entry.index + 1)
    grant = str(stored_grant(entry.leaf.link, ledger.fact))
    approvals = {name: ledger.fact(name) or b"" for name in _approvals(entry.leaf)}
    extra = b64(
        msgspec.json.encode(_with_answers(_Extra(1, leaf, salt, body, grant, approvals), ledger, entry))
    )
    proof = inclusion_proof(cache(ledger.store.tile), index, checkpoint.size)
    return "\n".join([f"{HEADER}extra {extra}", f"index {index}", *map(b64, proof), "", checkpoint.note])


def _with_answers(extra: _Extra, ledger: Ledger, entry: Entry) -> _Extra:
    use = use_in(entry.leaf)
    if use is None:
        return extra
    held_entry, _ = use
    given = ledger.entries(held_entry, entry.index, kind=answers.KIND, of=held_entry)
    keys = [key for each in given for key in each.leaf.sets or () if key.startswith(answers.FACTS)]
    extra.answers = tuple((ledger.fact(key) or b"").decode() for key in keys)
    [(_, _, salt, body)] = ledger.store.rows(held_entry, held_entry + 1)
    if salt and body and entry.body is not None:  # or the receipt would bring back what was erased
        extra.held = (salt, body)
    return extra


def _check_answers(audit: ApprovalAudit, index: int, leaf: Leaf, extra: _Extra) -> None:
    use = use_in(leaf)
    if use is None and (extra.answers or extra.held):
        raise Tampered("it carries answers that its entry did not use")
    if use:
        held_entry, _ = use
        if extra.held:
            salt, body = extra.held
            audit.note_held(held_entry, hashlib.sha256(salt + body).hexdigest(), body)
        else:
            audit.note_held(held_entry, "", None)
        for token in extra.answers:
            audit.note_answer(answers.read_answer(token), held_entry)
    if leaf.decision in ADMITTED:
        audit.apply(index, leaf, extra.body)


def verify_receipt(text: str, key: Verifier, roots: Collection[PublicKey] | None = None) -> Receipt:
    """Raises `Tampered` unless the log holds the entry, and its chain allowed it at the time."""
    if not text.startswith(HEADER):
        raise ConfigError("this is not a receipt, as `sayso ledger prove` writes it")
    try:
        if not (match := re.fullmatch(_FORM, text.removeprefix(HEADER), re.DOTALL)):
            raise ValueError("its lines are out of order")
        index = int(match[2])
        proof = list(map(unb64, match[3].split()))
        extra = msgspec.json.decode(unb64(match[1]), type=_Extra)
        if b64(msgspec.json.encode(extra)) != match[1]:
            raise ValueError("its extra data is respelled")
    except (ValueError, RecursionError) as error:
        raise Tampered(f"the receipt is damaged: {error}") from None
    # (1) The leaf is in a tree that the log's key signed.
    checkpoint = key.checkpoint(match[4])
    if not includes(checkpoint.root, checkpoint.size, index, leaf_hash(extra.leaf), proof):
        raise Tampered("the receipt's entry is not in the signed tree", entry=index)
    try:
        # (2) The body is the one that the leaf names.
        leaf = read_leaf(extra.leaf, extra.salt, extra.body)
        # (3) So is the authority. It is judged as in an audit, of a log that holds nothing else.
        chain = _chain(leaf, extra, roots)
        facts = {f"link:{link.id}": link.token.encode() for link in chain or ()} | extra.approvals
        history = History(facts.get, roots)
        if chain:
            history.assume(chain)
        if leaf.decision in ADMITTED:
            history.apply(index, structs.replace(leaf, sets=_approvals(leaf)), extra.body)
        # (4) If it needed approval, it had it.
        audit = ApprovalAudit(key.name, facts.get, history.rules_of)
        _check_answers(audit, index, leaf, extra)
    except FAULTS as error:
        raise failure(error, index) from None
    entry = Entry.read(index, extra.leaf, extra.body)
    return Receipt(entry, chain, sorted(history.board.members), checkpoint, audit.found)


def _chain(leaf: Leaf, extra: _Extra, roots: Collection[PublicKey] | None) -> Chain | None:
    grant = Grant(extra.grant)
    if (extra.grant and grant.id) != leaf.link or extra.approvals.keys() != _approvals(leaf).keys():
        raise Tampered("its authority is not the one that the entry names")
    if roots is not None and not (leaf.link or (leaf.authority == "board" and leaf.decision in ADMITTED)):
        raise Tampered("it names no grant, so it traces to none of the given roots", code="untrusted_root")
    return Chain(grant, [grant.links[0].issuer]) if leaf.link else None
