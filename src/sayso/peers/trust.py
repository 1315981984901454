"""Reading `trust=` in each of its forms (a level, a trust agent, a policy), and choosing its default.

Every form becomes one `Trust`. A form that would check nothing is an error, never a silent "open".
"""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from sayso.errors import ConfigError
from sayso.peers.english import EnglishPolicy
from sayso.peers.lists import TRUSTED, text_of
from sayso.peers.standing import ENOUGH
from sayso.peers.trust_tools import ABOUT_PEER, measure
from sayso.peers.vetting import Candidate, Trust
from sayso.pipeline import by_name
from sayso.verdict import Verdict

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
    proved = "proved its key" if peer.key else "has no key"
    return Verdict("confirmed", f"it {proved}, answered in time and {passed}")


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

# Trust agents


class TrustAgent(Protocol):
    """The parts of an `Agent` that let it act as a trust."""

    name: str
    model: Any
    system_prompt: str
    names_model: bool

    @property
    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """Its tools by name, as they were given."""


def _cases(tool: Callable[..., Any], peer: Candidate) -> list[dict[str, Any]]:
    """Return the arguments of each call to make: one for each test if the tool takes a test, or else one."""
    required = {p.name for p in inspect.signature(tool).parameters.values() if p.default is p.empty}
    shared = {"timeout_ms": peer.timeout * 1000} if "timeout_ms" in required else {}
    if required & {"test_input", "expected"}:
        return [{**shared, "test_input": test.input, "expected": test.expected} for test in peer.tests]
    return [shared]


def _all_pass(tools: Mapping[str, Callable[..., Any]], peer: Candidate) -> Verdict:
    for name, tool in tools.items():
        cases = _cases(tool, peer)
        if not cases:
            return Verdict("refuted", f"{name} has nothing to test")
        if not all(measure(tool, peer, **case) is True for case in cases):
            return Verdict("refuted", f"{name} did not pass")
    return Verdict("confirmed", f"it passed {', '.join(tools)}")


def _judge_of(agent: TrustAgent) -> Callable[[Candidate], Verdict]:
    """Return the function by which a trust agent decides: its model if it was given one, or its tools."""
    tools = agent.functions

    def ask_model(peer: Candidate) -> Verdict:
        trusts = decide(agent.model, agent.system_prompt or "Should this peer be trusted?", peer, tools)
        if trusts:
            return Verdict("confirmed", f"{agent.name} said yes")
        return Verdict("refuted", f"{agent.name} said no")

    # SAYSO_MODEL alone must not turn a list of checks into a model's opinion.
    if agent.system_prompt or agent.names_model:
        from sayso.peers.model_judge import decide

        return ask_model
    if not tools:
        raise ConfigError(f"the trust agent {agent.name} has no tools and no model, so it checks nothing")
    for name, tool in tools.items():
        by_name(tool, (*ABOUT_PEER, "test_input", "expected", "timeout_ms"), f"the trust tool {name}")
    return partial(_all_pass, tools)


# Choosing among the forms


def read_trust(given: Any, model: Any = None) -> Trust | None:
    """Read a level, a policy, a policy's file or a trust agent.

    Returns None if nothing is given. `model` judges the lines of a policy that sayso cannot read by itself.
    """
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
    """Set the trust of every `need` and `Agent` that is given none.

    Args:
        trust: A level ("open", "tested" or "strict"), a policy in English, its file, or a trust agent. None
            leaves the choice to `SAYSO_ENV` again.

    Raises:
        ConfigError: The level is unknown, or the policy cannot be read.

    Example:
        set_default_trust("strict")
    """
    global _default
    _default = read_trust(trust)


def default_trust(*, toward_own_process: bool = False) -> Trust:
    """Return the trust from `set_default_trust`, or else from `SAYSO_ENV`, or else "tested".

    In a notebook or a REPL, the last of these is "open" toward providers in the same process.
    """
    if _default:
        return _default
    if environment := os.environ.get("SAYSO_ENV", "").strip().lower():
        if environment not in _ENVIRONMENTS:
            raise ConfigError(f"SAYSO_ENV: expected development, test or production, not {environment!r}")
        return _LEVELS[_ENVIRONMENTS[environment]]
    ipython = sys.modules.get("IPython")
    is_interactive = hasattr(sys, "ps1") or (ipython and ipython.get_ipython())
    return _LEVELS["open" if toward_own_process and is_interactive else "tested"]
