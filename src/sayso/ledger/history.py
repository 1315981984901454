"""Replaying a log's leaves, to see whether each was allowed to happen."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache

import msgspec
from msgspec import Struct

from sayso.authority import board, correction, jws
from sayso.authority.amounts import EXACT, MAX_DIGITS, ZERO
from sayso.authority.chain import Chain
from sayso.authority.keys import PublicKey
from sayso.authority.revocation import Revocations
from sayso.authority.rules import Rules
from sayso.errors import Tampered, TrustError
from sayso.ledger import people_audit
from sayso.ledger.accounts import SPENT, Accounts, Payer, Tick, postings
from sayso.ledger.entry import ADMITTED, VERSION, Leaf, decode_leaf, digest, names_body, stretches_before
from sayso.ledger.links import stored_grant
from sayso.ledger.store import Unavailable
from sayso.ledger.tally import Tally

# Facts that an outsider needs, and that therefore never change and go with every export.
EVIDENCE = ("root:", "link:", "stop:revoked:", "signed:", "timestamp:", "cosigned:", board.EVIDENCE)
MAX_COUNTERS = 20_000  # kept by name. Past that, only their checksum is
FAULTS = (TrustError, ValueError, LookupError, ArithmeticError, RecursionError)  # of an unsound entry


class _Signed(Struct):
    iss: str
    erased: list[tuple[int, int]] | None = None


class _Called(Struct, gc=False):
    """What an allowed call's body says that its authority has to cover."""

    tool: str
    specification: str = ""


_read_called = msgspec.json.Decoder(_Called).decode


def read_leaf(encoded: bytes, salt: bytes | None, body: bytes | None) -> Leaf:
    """An entry's leaf, provided that it names this body or the body is gone."""
    leaf = decode_leaf(encoded)
    if not 1 <= leaf.v <= VERSION:
        raise Tampered(f"its version is {leaf.v}, which this sayso does not read")
    if not names_body(leaf, salt, body) and (salt, body) != (None, None):
        raise Tampered("its body was edited")
    return leaf


def failure(error: Exception, index: int) -> TrustError:
    """What one of `FAULTS` means for the entry that was being checked."""
    if isinstance(error, Unavailable):
        return error
    code = error.code if isinstance(error, Tampered) else None
    return Tampered(f"an entry fails verification: {error}", code=code, entry=index)


def weigh(counter: str, amount: Decimal) -> int:
    """A term of a checksum over counters. Hashes of text differ in each process, so no edit can aim at it."""
    return hash(counter) * int(EXACT.scaleb(amount, MAX_DIGITS))


def _check_same_payer(change: Leaf, call: Leaf) -> None:
    if Payer.of(change) != Payer.of(call):
        raise Tampered("it moves the budget of another period, user or conversation than its call did")


class _Granted:
    __slots__ = ("accounts", "checked", "rules")

    def __init__(self, chain: Chain) -> None:
        self.rules = Rules(chain)
        self.accounts = Accounts(chain)
        self.checked = 0  # how many revocations there were when it was last found unrevoked


class History:
    """Raises a `TrustError` at the first leaf that breaks the rules of its authority."""

    def __init__(
        self,
        fact: Callable[[str], bytes | None],
        required: Iterable[PublicKey] | None,
        leaf_at: Callable[[int], Leaf] | None = None,
    ) -> None:
        self._leaf_at = leaf_at  # reads an earlier leaf again, so that none has to be kept
        self._fact = fact
        self._required = None if required is None else set(required)
        self.roots: set[PublicKey] = set()
        self.board = board.BoardAudit(fact)
        self.spend = Tally()  # the counters of links' budgets
        self.counters: defaultdict[str, Decimal] = defaultdict(Decimal)  # all the others
        self.folded: int | None = None
        self.admitted: Counter[str] = Counter()  # by authority, with "waived" apart
        self.unanswered: dict[int, Leaf] = {}
        # When each tick of a window lapses, or 0 once a later one has taken its place.
        self.windows: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._corrections = correction.Corrections()
        self._people = people_audit.PeopleAudit(self._require)
        self._links: set[int] = set()
        self._revocations = Revocations()
        self._revoked = 0
        self._granted = lru_cache(maxsize=512)(self._load)

    def _load(self, link: str) -> _Granted:
        grant = stored_grant(link, self._fact)
        if any(hash(each.id) not in self._links for each in grant.links):
            raise Tampered("its chain was not on record at the time")
        return _Granted(Chain(grant, self.roots))

    def rules_of(self, link: str) -> Rules:
        """The compiled limits of the chain that ends in a link which is on record."""
        return self._granted(link).rules

    def assume(self, chain: Chain) -> None:
        """Take a chain to be on record, to judge one entry without the log before it."""
        self._require(chain.human)
        self.roots.add(chain.human)
        self._links.update(hash(link.id) for link in chain)

    def apply(self, index: int, leaf: Leaf, body: bytes | None) -> None:
        """Check the next entry against all those before it, and count what it moves."""
        if leaf.sets:
            self._learn(leaf.sets)
        if leaf.erased:
            self._check_erasure(leaf)
        granted = self._granted(leaf.link) if leaf.link else None
        if leaf.decision in ADMITTED:
            self._admit(leaf, granted, _read_called(body) if body and leaf.decision == "allowed" else None)
            self.unanswered[index] = leaf
        elif leaf.kind == "outcome":
            self._answer(leaf, granted)
        elif leaf.kind == correction.KIND and leaf.decision != "denied":
            self._check_correction(leaf, granted)
        elif leaf.charges:
            raise Tampered("it charges for a call that was not admitted")
        if leaf.ticks:
            self._tick(leaf, leaf.ticks)
        if leaf.charges or leaf.marks or leaf.sets:
            for key, amount, ceiling in postings(leaf, granted.accounts if granted else None):
                if not key.startswith(SPENT):
                    self.counters[key] = EXACT.add(self.counters[key], amount)
                    continue
                total = self.spend.add(key, amount)
                if ceiling is not None and total > ceiling:
                    raise Tampered(f"it was allowed although it takes {key} to {total} of {ceiling}")
            if len(self.counters) > MAX_COUNTERS:  # there can be one for each call
                self.folded = sum(map(weigh, self.counters, self.counters.values()), self.folded or 0)
                self.counters.clear()

    def _learn(self, sets: dict[str, str]) -> None:
        for key, expected in sets.items():
            if not key.startswith(EVIDENCE):
                continue
            value = self._fact(key)
            if value is None or digest(value) != expected:
                raise Tampered(f"what it recorded as {key[:24]} is missing or edited")
            topic, name = key.split(":")[:2]
            if topic == "root":
                self.roots.add(PublicKey.parse(value.decode()))
            elif topic == "link":
                self._links.add(hash(name))
            elif topic == "stop":
                self._people.check_signer(value.decode(), "revocation")
                self._revocations.add(value.decode())
                self._revoked += 1
            elif topic == "signed" and name == "approval":  # `ApprovalAudit` checks the rest
                self._people.check_signer(value.decode(), name)
            elif topic == "signed" and name in people_audit.KINDS:
                self._people.learn(name, key, value.decode())
            elif topic == "signed":
                said = jws.payload(value.decode(), name, _Signed)
                if not jws.signed_by(value.decode(), PublicKey.parse(said.iss)):
                    raise Tampered(f"its {name} is not signed by the key that it names")
                if key.startswith(board.WITHDRAWN):
                    self.board.withdraw(value)

    def _require(self, signer: PublicKey | str) -> None:
        if self._required is not None and signer not in self._required:
            raise Tampered(f"it traces to {signer}, who is not one of the given roots", code="untrusted_root")

    def _check_erasure(self, leaf: Leaf) -> None:
        tokens = [self._fact(key) or b"" for key in leaf.sets or () if key.startswith("signed:erasure:")]
        said = jws.payload(tokens[0].decode(), "erasure", _Signed) if tokens else None
        # After a restore, an erasure is repeated only for the entries that the backup has.
        stop = max(last for _, last in leaf.erased or ()) + 1
        if said is None or stretches_before(said.erased or [], stop) != leaf.erased:
            raise Tampered("nobody signed for what it erased")
        self._require(PublicKey.parse(said.iss))

    def _check_correction(self, leaf: Leaf, granted: _Granted | None) -> None:
        tokens = [self._fact(key) or b"" for key in leaf.sets or () if key.startswith(correction.FACTS)]
        chain = granted.rules.chain if granted else None
        self._corrections.check(tokens, chain, leaf.of, leaf.charges)
        if chain:
            self._require(chain.human)
        if granted and granted.accounts.varies and self._leaf_at and leaf.of is not None:
            _check_same_payer(leaf, self._leaf_at(leaf.of))

    def _admit(self, leaf: Leaf, granted: _Granted | None, called: _Called | None) -> None:
        self.admitted["waived" if leaf.decision == "waived" else leaf.authority] += 1
        if leaf.charges and any(amount[0] == "-" for amount in leaf.charges.values()):
            raise Tampered("it admits a negative cost")
        if leaf.sets or leaf.authority == "board":
            self._check_board(leaf, called)
        if granted is None:
            if leaf.authority == "grant":
                raise Tampered("it claims a grant's authority and names no link")
            return
        rules = granted.rules
        self._require(rules.chain.human)
        if granted.checked != self._revoked:
            if self._revocations.stopping(rules.chain):
                raise Tampered("it was admitted under a revoked link")
            granted.checked = self._revoked
        if leaf.reserved is not None:
            raise Tampered("it is charged to another time than its own")
        if granted.accounts.needs_trace and not leaf.trace:
            raise Tampered("it names no conversation, although each has a budget")
        if leaf.decision == "allowed":
            if granted.accounts.needs_user and not leaf.user:
                raise Tampered("it was allowed with no user, although each user has a budget")
            now = leaf.time / 1e6  # which was rounded down to the microsecond
            refusal = rules.standing("a tool", now) and rules.standing("a tool", now + 2e-6)
            if not refusal and called:
                refusal = rules.tool_refusal(called.tool)
            if refusal:
                raise Tampered(f"it was allowed although {refusal.reason}")
        if granted.accounts.ticks:
            self._tick(leaf, granted.accounts.ticks)

    def _check_board(self, leaf: Leaf, called: _Called | None) -> None:
        approvals = [key for key in leaf.sets or () if key.startswith(board.EVIDENCE)]
        self.board.admit(approvals, leaf.time / 1e6, required=leaf.authority == "board")
        if called and called.specification and approvals:
            signed = (msgspec.json.decode(self._fact(key) or b"", type=board.Evidence) for key in approvals)
            if all(evidence.spec != called.specification for evidence in signed):
                raise Tampered("it ran another specification than the one that the board signed")
        if leaf.authority == "board" and self._required is not None:
            for member in self.board.members:
                self._require(board.key_of(member))

    def _tick(self, leaf: Leaf, ticks: Iterable[Tick]) -> None:
        for key, count, span in ticks:
            window = self.windows[key]
            if len(window) >= count:
                if window[-count] > leaf.time and leaf.decision != "waived":
                    raise Tampered("it was allowed above a rate")
                window[-count] = 0
            window.append(leaf.time + span)

    def _answer(self, leaf: Leaf, granted: _Granted | None) -> None:
        decision = self.unanswered.pop(-1 if leaf.of is None else leaf.of, None)
        if decision is None or decision.link != leaf.link:
            raise Tampered("it is the outcome of no admitted call")
        if leaf.charges and granted and granted.accounts.varies:
            _check_same_payer(leaf, decision)
        for unit, amount in leaf.charges.items() if leaf.charges else ():
            if EXACT.add(Decimal((decision.charges or {}).get(unit, 0)), Decimal(amount)) < ZERO:
                raise Tampered(f"it gives back more {unit} than the call was charged")
