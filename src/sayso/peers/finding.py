"""`share` and `need`."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sayso.authority.times import Duration, seconds
from sayso.errors import ConfigError, Denied, Unproven
from sayso.guard.default import default_guard
from sayso.guard.guard import Guard
from sayso.peers.agent import Agent
from sayso.peers.cards import Index, read_tests, stems
from sayso.peers.peer import Connection, Peer
from sayso.peers.provider import Provider, usable
from sayso.peers.standing import acquaintances
from sayso.peers.threads import in_thread
from sayso.peers.trust import read_trust
from sayso.peers.vetting import refused

if TYPE_CHECKING:
    from sayso.peers.a2a_client import Remote

T = TypeVar("T")
_shared: Index[Provider] = Index()
_DESCRIBES = {"effect", "cost", "content", "once", "proof", "redact"}


class Shared(ExitStack):
    """An agent on offer, until `close()` or the end of a `with` block."""

    url = ""

    def wait(self) -> None:
        """Serve until the process is interrupted."""
        with self:
            threading.Event().wait()


def share(agent: Agent, *, listen: str = "", url: str = "", directory: str = "") -> Shared:
    """Offer an agent in this process; with `listen="HOST:PORT"`, over A2A too, as `url` if given."""
    if not (isinstance(agent, Agent) and isinstance(listen, str)) or ((url or directory) and not listen):
        raise ConfigError('share takes an Agent, and listen="HOST:PORT" if it is given a url or a directory')
    provider = Provider(agent)
    with Shared() as setup:
        if listen:
            from sayso.peers.a2a_server import serving
            from sayso.peers.directory import announcing

            url = setup.enter_context(serving(provider, listen, url))
            if directory := directory or os.environ.get("SAYSO_DIRECTORY", ""):
                setup.enter_context(announcing(agent, url, directory))
        _shared.add(provider.card, provider)
        setup.callback(_withdraw, provider)
        shared = setup.pop_all()
    shared.url = url
    return shared


def _withdraw(provider: Provider) -> None:
    provider.closed = True
    if _shared.entries.get(key := provider.seen.fingerprint) == (provider.card, provider):
        _shared.remove(key)


def _best_then_known(search: Callable[[list[str]], Iterable[T]], guard: Guard) -> Iterator[T]:
    """Anyone can copy a need's words, but that must not hide the agents that we have reason to trust."""
    best = list(search([]))
    yield from best
    if best and (known := acquaintances(guard)):
        yield from (found for found in search(known) if found not in best)


def _candidates(
    what: str, url: str, directory: str, guard: Guard, timeout: float
) -> Iterator[tuple[str, "Provider | Callable[[], Remote]"]]:
    """Who might do: a provider, or how to dial one. The directory is asked only if none here will."""
    for provider in () if url else _best_then_known(partial(_shared.search, what), guard):
        yield provider.card.name, provider
    if url or directory:
        from sayso.peers.a2a_client import Remote, check_dialable
        from sayso.peers.directory import search

        if url:
            yield url, partial(Remote, guard, url, timeout)
            return
        check_dialable(guard, directory)
        for card in _best_then_known(partial(search, guard, directory, what, timeout), guard):
            yield f"{card.name} at {card.url}", partial(Remote, guard, card.url, timeout, card.key)


def need(
    what: str,
    *,
    tests: Any = None,
    trust: Any = None,
    url: str = "",
    directory: str = "",
    timeout: Duration = 30,
    answer: Callable[[Any], Any] | None = None,
    model: Any = None,
    guard: Guard | None = None,
    **description: Any,
) -> Peer:
    """The best match that both sides accept. `what` is a need in words, or an agent's URL.

    `answer` replies to a provider's challenge. `description` is what `guard.tool` takes, such as `proof`,
    for the tool that matches.
    """
    if isinstance(what, str) and what.lower().startswith(("http://", "https://")):
        what, url = "", what
    if not isinstance(what, str) or not (url or stems(what)):
        raise ConfigError('need takes a URL, or words such as "translate to Spanish"')
    for unknown in description.keys() - _DESCRIBES:
        raise ConfigError(f"need has no option {unknown!r}")
    guard, rule = usable(guard or default_guard()), read_trust(trust, model)
    patience, tests, reasons = seconds(timeout, "timeout"), read_tests(tests, "tests"), []
    directory = directory or os.environ.get("SAYSO_DIRECTORY", "")
    for label, candidate in _candidates(what, url, directory, guard, patience):
        try:
            link = candidate if isinstance(candidate, Provider) else candidate()
            if not (skill := link.card.best(what) if what else link.card.skills[0]):
                raise Denied("none of its tools fits")
            connection = Connection(link, skill, guard, rule, patience, answer, tests, description)
            connection.vetted(skill)
            connection.enter()
            return Peer(connection)
        except (Denied, Unproven) as error:
            reasons.append(f"{label}: {error.reason}")
    outcome = "\n- ".join(["no agent was accepted:", *reasons]) if reasons else "no shared agent fits"
    raise refused(guard, f"for {what or url!r}, {outcome}", "no_peer")


async def need_async(what: str, **options: Any) -> Peer:
    return await in_thread(partial(need, what, **options))
