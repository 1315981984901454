"""The directory of agents: its server, and the client that searches it and announces to it.

A listing is signed by the agent's own key, and expires. The directory only makes introductions. Clients check
each signature again, and still vet whomever they find.
"""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal
from urllib.parse import urlencode

import msgspec
from msgspec import Struct, structs

from sayso.authority import jws
from sayso.authority.request import FRESH, origin_of
from sayso.concurrency.loops import off_loop
from sayso.errors import ConfigError, Denied, TrustError, needs_extra
from sayso.guard.guard import Guard
from sayso.integrations.asgi import read_body
from sayso.ledger.watch import Watch
from sayso.peers.agent import Agent
from sayso.peers.cards import MAX_CANDIDATES, Card, Index
from sayso.peers.fetching import UnexpectedStatus, exchange, fetch

with needs_extra("a2a"):
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route

PATH = "/v1/peers"
LIFE = 600
MAX_ENTRY = 128_000
MAX_ENTRIES = 50_000
MAX_AMONG = 200


class Listing(Struct, frozen=True, forbid_unknown_fields=True):
    """An agent's card, with the times at which it was signed (`iat`) and at which it expires (`exp`)."""

    v: Literal[1]
    card: Card
    iat: float
    exp: float


def read_listing(token: str) -> Listing:
    """Read a signed listing. Raises `Denied` unless the key on its card signed it."""
    entry = jws.payload(token, "listing", Listing)
    origin_of(entry.card.url)
    if not ((key := entry.card.public_key()) and jws.signed_by(token, key)):
        raise Denied("the entry is not signed by the key that it names", code="bad_signature")
    return entry


class Directory:
    """The server's side. Listings are kept as facts in the ledger, so every worker sees them all."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self._lock = threading.Lock()
        self._swept = 0.0
        self._index: Index[tuple[float, str]] = Index()  # when each expires, and its token
        self._watch: Watch | None = None

    def _catch_up(self, now: float) -> None:
        """Index the listings that any worker has stored since the last time, and drop expired ones."""
        with self._lock:
            self._watch = self._watch or Watch(self.guard.ledger.store, "listing")
            for token in [fact.value.decode() for fact in self._watch.changes() if fact.value]:
                entry = jws.payload(token, "listing", Listing)
                self._index.add(entry.card, (entry.exp, token))
                if entry.exp <= now:
                    self._index.remove(entry.card.fingerprint())
            if abs(now - self._swept) > 5:
                self._swept = now
                for key in [key for key, (_, (expiry, _)) in self._index.entries.items() if expiry <= now]:
                    self._index.remove(key)

    def publish(self, token: str) -> int:
        """Store a fresh signed listing, and return the number of its ledger entry."""
        entry = read_listing(token)
        now = self.guard.clock()
        self._catch_up(now)
        older = self.guard.ledger.fact(key := f"listing:{entry.card.key}")
        newest = jws.payload(older.decode(), "listing", Listing).iat if older else 0
        if abs(now - entry.iat) > FRESH or entry.exp > entry.iat + LIFE or entry.iat <= newest:
            raise Denied(f"an entry has to be new, and lasts at most {LIFE} s", code="stale")
        if len(self._index.entries) >= MAX_ENTRIES and entry.card.fingerprint() not in self._index.entries:
            raise Denied(f"the directory has {MAX_ENTRIES} entries already", code="full")
        return self.guard.recorder.record("listing", {"peer": entry.card.name}, facts={key: token.encode()})

    def search(self, what: str, among: Sequence[str] = ()) -> list[str]:
        """Return the signed listings that fit a need and have not expired, best first."""
        self._catch_up(now := self.guard.clock())
        return [token for expiry, token in self._index.search(what, among) if expiry > now]


def routes(guard: Guard) -> list[Route]:
    """Return the HTTP routes of a directory that is kept in this guard's ledger."""
    directory = Directory(guard)

    async def peers(request: Request) -> JSONResponse:
        if request.method != "POST":
            what = request.query_params.get("need", "")
            among = request.query_params.getlist("among")
            return JSONResponse(await off_loop(lambda: directory.search(what, among)))
        token = (await read_body(request.scope, request.receive, MAX_ENTRY)).decode(errors="replace")
        return JSONResponse({"entry": await off_loop(lambda: directory.publish(token))})

    return [Route(PATH, peers, methods=["GET", "POST"])]


def _request(directory: str, timeout: float, query: str = "", entry: str = "") -> bytes:
    url = f"{directory.rstrip('/')}{PATH}?{query}"
    token = os.environ.get("SAYSO_DIRECTORY_TOKEN")
    headers = {"authorization": f"Bearer {token}"} if token else {}
    try:
        return exchange(fetch("POST" if entry else "GET", url, headers, entry.encode()), timeout)
    except TrustError as error:
        is_unauthorised = isinstance(error, UnexpectedStatus) and error.http_status == 401
        hint = "; check SAYSO_DIRECTORY_TOKEN" if is_unauthorised else ""
        raise Denied(f"the directory {origin_of(directory)}: {error}{hint}", code="no_directory") from None


def search(
    guard: Guard, directory: str, what: str, timeout: float, among: Sequence[str] = ()
) -> Iterator[Card]:
    """Ask the directory at a URL for the cards that fit a need. Forged and expired listings are skipped."""
    query = urlencode({"need": what, "among": among[:MAX_AMONG]}, doseq=True)
    try:
        tokens = msgspec.json.decode(_request(directory, timeout, query), type=list[str])
    except ValueError:
        raise ConfigError(f"{directory} is not a directory of agents") from None
    for token in tokens[:MAX_CANDIDATES]:
        with suppress(TrustError):
            if (entry := read_listing(token)).exp > guard.clock():
                yield entry.card


@contextmanager
def announcing(agent: Agent, url: str, directory: str) -> Iterator[None]:
    """Keep an agent listed in a directory for a `with` block, and withdraw it afterwards."""
    brief = (structs.replace(s, examples=(), description=s.description[:200]) for s in agent.card.skills)
    card = structs.replace(agent.card, url=url, skills=tuple(brief))
    stop = threading.Event()

    def announce(life: float) -> None:
        now = agent.guard.clock()
        entry = jws.sign(agent.identity, "listing", Listing(1, card, now, now + life))
        _request(directory, 10, entry=entry)

    def renew() -> None:
        while not stop.wait(LIFE / 3):
            try:
                announce(LIFE)
            except TrustError as error:
                logging.getLogger("sayso").warning("%s is not renewed: %s", agent.name, error)

    announce(LIFE)
    threading.Thread(target=renew, name="sayso-listing", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        with suppress(TrustError):  # if this fails, the listing still expires
            announce(0)
