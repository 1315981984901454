"""`share` offers an agent, and `need` finds one.

`need` returns a peer only after each side has vetted the other. It looks in this process first, and asks a
directory only if no agent here is accepted.
"""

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
from sayso.peers.peer import Peer, PeerConnection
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
    """An agent on offer, until `close()` or the end of a `with` block.

    `url` is where it is served, if it is.
    """

    url = ""

    def wait(self) -> None:
        """Serve until the process is interrupted."""
        with self:
            threading.Event().wait()


def share(agent: Agent, *, listen: str = "", url: str = "", directory: str = "") -> Shared:
    """Offer an agent's tools to peers.

    Args:
        agent: The agent. Its `trust` decides who may call it.
        listen: "HOST:PORT" to serve it over A2A too. Without this, only this process can find it.
        url: The address that others dial, if that differs from `listen`, as it does behind a proxy.
        directory: The URL of a directory to list it in. By default `SAYSO_DIRECTORY`.

    Returns:
        The offer. It lasts until `close()`, or the end of its `with` block.

    Raises:
        ConfigError: The agent has no tools, its guard is disabled, or the address cannot be used.
        Denied: The directory cannot be reached, or refuses the listing.

    Example:
        with share(Agent("translator", tools=[translate]), listen="127.0.0.1:8000") as shared:
            shared.wait()
    """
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
    """Yield the best matches, and then the best of the agents that we know.

    Anyone can copy a need's words, and such copies must not hide the agents that we have reason to trust.
    """
    best = list(search([]))
    yield from best
    if best and (known := acquaintances(guard)):
        yield from (found for found in search(known) if found not in best)


def _candidates(
    what: str, url: str, directory: str, guard: Guard, timeout: float
) -> Iterator[tuple[str, "Provider | Callable[[], Remote]"]]:
    """Yield a label for each agent that might do, with its provider or a function that dials it."""
    if not url:
        for provider in _best_then_known(partial(_shared.search, what), guard):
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
    """Find the best-fitting agent that we accept and that accepts us.

    Args:
        what: The need in words, or an agent's URL.
        tests: `(input, expected)` pairs that it must pass. By default, its own examples.
        trust: Whom to accept: a level, a policy in English, its file, or a trust agent.
        url: Look only at the agent at this address.
        directory: The URL of a directory to ask. By default `SAYSO_DIRECTORY`.
        timeout: How long each test and each call may take.
        answer: A function that answers the questions of a provider's `challenge`.
        model: Judges the lines of a policy that sayso cannot read. By default `SAYSO_MODEL`.
        guard: The guard of the calls. By default the current run's, then the home's.
        **description: `effect`, `cost`, `content`, `once`, `proof` or `redact`, as `guard.tool` takes them,
            for the tool that fits. A proof can also take the reply, as `result`.

    Returns:
        The peer, whose attributes are its tools.

    Raises:
        Denied: No agent was accepted. The error gives the reason for each candidate.
        ConfigError: An option is wrong.

    Example:
        translator = need("translate to Spanish", tests=[("Hello", "Hola")])
        translator.translate(text="Thank you")
    """
    if isinstance(what, str) and what.lower().startswith(("http://", "https://")):
        url = what
        what = ""
    if not isinstance(what, str) or not (url or stems(what)):
        raise ConfigError('need takes a URL, or words such as "translate to Spanish"')
    if unknown := description.keys() - _DESCRIBES:
        raise ConfigError(f"need has no option {unknown.pop()!r}")
    guard = usable(guard or default_guard())
    rule = read_trust(trust, model)
    patience = seconds(timeout, "timeout")
    tests = read_tests(tests, "tests")
    reasons = []
    directory = directory or os.environ.get("SAYSO_DIRECTORY", "")
    for label, candidate in _candidates(what, url, directory, guard, patience):
        try:
            link = candidate if isinstance(candidate, Provider) else candidate()
            skill = link.card.best(what) if what else link.card.skills[0]
            if not skill:
                raise Denied("none of its tools fits")
            connection = PeerConnection(link, skill, guard, rule, patience, answer, tests, description)
            connection.vetted(skill)
            connection.enter()
            return Peer(connection)
        except (Denied, Unproven) as error:
            reasons.append(f"{label}: {error.reason}")
    outcome = "\n- ".join(["no agent was accepted:", *reasons]) if reasons else "no shared agent fits"
    raise refused(guard, f"for {what or url!r}, {outcome}", "no_peer")


async def need_async(what: str, **options: Any) -> Peer:
    """As `need`, for async code. It takes the same options."""
    return await in_thread(partial(need, what, **options))
