"""Loading a verified export into a scratch ledger, so that everything which reads a ledger can read it.

The copy has the entries, the evidence and the counters. It has none of the home's private state.
"""

import os
from functools import lru_cache

from sayso.audit.witnessing import ALARMS
from sayso.ledger.accounts import Accounts, postings
from sayso.ledger.entry import Entry, decode_leaf
from sayso.ledger.history import EVIDENCE
from sayso.ledger.ledger import Ledger
from sayso.ledger.note import Verifier
from sayso.ledger.offline import Export
from sayso.ledger.store import Change
from sayso.ledger.tree import WIDTH

_TIDY_EVERY = 64 * WIDTH  # entries, so that the write-ahead log stays small


def load_export(folder: str | os.PathLike[str], key: Verifier, scratch: Ledger) -> None:
    """Copy an export that has bodies into an empty ledger. Verify it first: this checks nothing."""
    export = Export(folder, key)
    accounts_of = lru_cache(maxsize=512)(lambda link: Accounts(scratch.chain(link)))
    for start in range(0, export.size(), WIDTH):
        for index, encoded, salt, body in export.rows(start, min(export.size(), start + WIDTH)):
            leaf = decode_leaf(encoded)
            accounts = accounts_of(leaf.link) if leaf.link and leaf.charges else None
            moves = [(counter, amount, None) for counter, amount, _ in postings(leaf, accounts)]
            facts = _facts_of(Entry.read(index, encoded, body), export) if leaf.sets else None
            change = Change(moves, facts=facts, erase=leaf.erased or ())
            scratch.store.append(encoded, salt or b"", body or b"", leaf.time, change)
        if start % _TIDY_EVERY == 0:
            scratch.store.tidy()
    scratch.checkpoint()  # which builds the index for searches


def _facts_of(entry: Entry, export: Export) -> dict[str, bytes | None]:
    facts = {}
    for key, digest in (entry.leaf.sets or {}).items():
        if key.startswith(EVIDENCE):
            facts[key] = export.fact(key).value
        elif key.startswith(ALARMS):  # a report must not lose a witness's objection
            objection = str(entry.get("reason", "A witness refused this ledger."))
            facts[key] = objection.encode() if digest else None
    return facts
