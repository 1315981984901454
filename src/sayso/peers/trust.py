"""`trust=` in each of its forms (a level, a trust agent, a policy), and its default."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sayso.errors import ConfigError
from sayso.guard.default import default_guard
from sayso.peers.cards import Test
from sayso.peers.english import EnglishPolicy
from sayso.peers.lists import TRUSTED, is_local, listed, text_of
from sayso.peers.standing import ENOUGH
from sayso.peers.threads import awaited
from sayso.peers.vetting import Candidate, Trust, vetting
from sayso.pipeline import by_name
from sayso.verdict import Verdict

if TYPE_CHECKING:
    from sayso.peers.agent import Agent

ABOUT_PEER = ("agent", "agent_id", "agent_ip")  # never a model's to choose
_ENVIRONMENTS = {"development": "open", "test": "tested", "production": "strict"}
_default: Trust | None = None

# Levels


def _tested(peer: Candidate) -> Verdict:
    if (completed := peer.count("completed")) >= ENOUGH:
        return Verdict("confirmed", f"it has completed {completed} calls, so it was not tested")
    if not peer.key and not peer.tests:
        return Verdict("refuted", "it proves no key, and there is nothing to test")
    if peer.seconds() > peer.timeout:
        return Verdict("refuted", f"it gave no answer within {peer.timeout:g} s")
    if failed := peer.failed_test():
        return Verdict("refuted", f"it failed the test with the input {failed.input!r:.200}")
    passed = f"passed all tests ({len(peer.tests)})" if peer.tests else "had nothing to test"
    return Verdict(
        "confirmed", f"it {'proved its' if peer.key else 'has no'} key, answered in time and {passed}"
    )


def _strict(peer: Candidate) -> Verdict:
    if peer.is_on(TRUSTED):
        return Verdict("confirmed", "it is on the allow list")
    if (confirmed := peer.count("confirmed")) >= ENOUGH:
        return Verdict("confirmed", f"it is verified by {confirmed} confirmed calls")
    return Verdict("refuted", f"it is not on the allow list, and has {confirmed} of {ENOUGH} confirmed calls")


_LEVELS = {
    "open": Trust("open", lambda peer: Verdict("confirmed", "it is not blocked")),
    "tested": Trust("tested", _tested),
    "strict": Trust("strict", _strict),
}

# Trust agents, and the tools that they are built from. Arguments are bound by name.


def check_whitelist(agent_id: str) -> bool:
    """Whether the peer is on the allow list."""
    peer = vetting.get(None)
    if peer and peer.seen.fingerprint == agent_id:
        return peer.is_on(TRUSTED)
    return agent_id in listed((peer.guard if peer else default_guard()).home.path, TRUSTED).keys


def test_capability(agent: Candidate, test_input: Any, expected: Any) -> bool:
    """Whether the peer gives the expected reply to an input."""
    given = (test for test in agent.tests if (test.input, test.expected) == (test_input, expected))
    return agent.passes(next(given, Test(test_input, expected)))


vars(test_capability)["__test__"] = False  # or pytest would collect it from users' modules


def measure_response_time(agent: Candidate, timeout_ms: float) -> bool:
    """Whether the peer's slowest answer came within so many milliseconds."""
    return agent.seconds() * 1000 <= timeout_ms


def check_local_network(agent_ip: str) -> bool:
    """Whether the peer is in this process, or at a loopback or private address."""
    return agent_ip == "in-process" or is_local(agent_ip)


def check_reputation(agent_id: str) -> bool:
    """Whether the peer that is being vetted has completed ten of our own calls unrefuted."""
    peer = vetting.get(None)
    return peer is not None and peer.seen.fingerprint == agent_id and peer.count("completed") >= ENOUGH


def measure(tool: Callable[..., Any], peer: Candidate, **chosen: Any) -> Any:
    address = "proxied" if peer.seen.proxied else peer.seen.address or "in-process"
    known = {"agent": peer, "agent_id": peer.seen.fingerprint, "agent_ip": address}
    answer = awaited(by_name(tool, None, "")(chosen | known))
    return answer.ok if isinstance(answer, Verdict) else answer


def _all_pass(tools: Mapping[str, Callable[..., Any]], peer: Candidate) -> Verdict:
    for name, tool in tools.items():
        unset = {p.name for p in inspect.signature(tool).parameters.values() if p.default is p.empty}
        cases: list[dict[str, Any]] = [{"timeout_ms": peer.timeout * 1000} if "timeout_ms" in unset else {}]
        if unset & {"test_input", "expected"}:
            cases = [{**cases[0], "test_input": test.input, "expected": test.expected} for test in peer.tests]
        if not cases or not all(measure(tool, peer, **case) is True for case in cases):
            return Verdict("refuted", f"{name} did not pass" if cases else f"{name} has nothing to test")
    return Verdict("confirmed", f"it passed {', '.join(tools)}")


def _judge_of(agent: "Agent") -> Callable[[Candidate], Verdict]:
    tools = {name: offer.given for name, offer in agent.offers.items()}

    def ask_model(peer: Candidate) -> Verdict:
        trusts = decide(agent.model, agent.system_prompt or "Should this peer be trusted?", peer, tools)
        return Verdict("confirmed" if trusts else "refuted", f"{agent.name} said {'yes' if trusts else 'no'}")

    # SAYSO_MODEL alone must not turn a list of checks into a model's opinion.
    if agent.system_prompt or agent.names_model:
        from sayso.peers.thinking import decide

        return ask_model
    if not tools:
        raise ConfigError(f"the trust agent {agent.name} has no tools and no model, so it checks nothing")
    for name, tool in tools.items():
        by_name(tool, (*ABOUT_PEER, "test_input", "expected", "timeout_ms"), f"the trust tool {name}")
    return partial(_all_pass, tools)


# Choosing among the forms


def read_trust(given: Any, model: Any = None) -> Trust | None:
    """A level, a policy or its file, or a trust agent. `model` judges a policy's lines that no rule reads."""
    if given is None:
        return None
    if hasattr(given, "offers"):
        return Trust(given.name, _judge_of(given), weighs_grants=True)
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"trust: expected a level, a policy or an Agent, not {type(given).__name__}")
    text = os.fspath(given).strip()
    if isinstance(given, str) and re.fullmatch(r"\w*", text):
        if text.lower() not in _LEVELS:
            raise ConfigError(f"trust: expected open, tested, strict, a policy or its file, not {given!r}")
        return _LEVELS[text.lower()]
    if os.path.isfile(path := os.path.expanduser(text)):
        policy = EnglishPolicy(text_of(Path(path)), text, model)
    elif isinstance(given, str) and not re.fullmatch(r"\S+|.*\.(?:md|txt)", text):
        policy = EnglishPolicy(given, "the trust policy", model)
    else:
        raise ConfigError(f"{text}: there is no such policy file")
    return Trust("policy", policy.judge, policy.tests, weighs_grants=True)


def set_default_trust(trust: Any) -> None:
    """The trust of every `need` and `Agent` that is given none. None leaves it to SAYSO_ENV again."""
    global _default
    _default = read_trust(trust)


def default_trust(*, toward_own_process: bool = False) -> Trust:
    if _default:
        return _default
    if environment := os.environ.get("SAYSO_ENV", "").strip().lower():
        if environment not in _ENVIRONMENTS:
            raise ConfigError(f"SAYSO_ENV: expected development, test or production, not {environment!r}")
        return _LEVELS[_ENVIRONMENTS[environment]]
    ipython = sys.modules.get("IPython")
    is_interactive = hasattr(sys, "ps1") or (ipython and ipython.get_ipython())
    return _LEVELS["open" if toward_own_process and is_interactive else "tested"]
