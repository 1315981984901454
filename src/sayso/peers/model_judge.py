"""Asking a model whether to trust a peer.

The model is shown only booleans and numbers that we measured. No text that the peer chose reaches it, so a
peer cannot talk its way in.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any

from sayso.errors import ConfigError, needs_extra
from sayso.instrumentation.subagents import calling
from sayso.peers.lists import TRUSTED
from sayso.peers.threads import run_async
from sayso.peers.trust_tools import ABOUT_PEER, measure
from sayso.peers.vetting import Candidate

with needs_extra("pydantic-ai"):
    import pydantic_ai


def _as_model_tool(name: str, tool: Callable[..., Any], peer: Candidate) -> pydantic_ai.Tool[None]:
    """Offer a trust tool to the model, without the arguments that say who the peer is."""

    def take(**chosen: Any) -> Any:
        reading = measure(tool, peer, **chosen)
        if type(reading) not in (bool, int, float, type(None)):
            raise ConfigError(
                f"the trust tool {name} must return a bool or a number: text could be the peer's"
            )
        return reading

    free = [p for p in inspect.signature(tool).parameters.values() if p.name not in ABOUT_PEER]
    vars(take)["__signature__"] = inspect.Signature(free)
    take.__annotations__ = {p.name: Any if p.annotation is p.empty else p.annotation for p in free}
    return pydantic_ai.Tool(take, name=name, description=inspect.getdoc(tool), sequential=True)


def decide(model: Any, question: str, peer: Candidate, tools: Mapping[str, Callable[..., Any]]) -> bool:
    """Return the model's yes or no to `question`. The facts leave out even the name, which the peer chose."""
    human = peer.human()
    facts = {
        "proved_its_key": peer.key is not None,
        "on_allow_list": peer.is_on(TRUSTED),
        "on_local_network": peer.seen.is_local(),
        "acts_for": human and human.name,
        "tests_set": len(peer.tests),
        "tests_passed": sum(map(peer.passes, peer.tests)),
        "slowest_answer_ms": round(min(peer.seconds(), peer.timeout) * 1000),
        "calls_completed": peer.count("completed"),
        "calls_confirmed": peer.count("confirmed"),
    }
    model_tools = [_as_model_tool(name, tool, peer) for name, tool in tools.items()]
    judge = pydantic_ai.Agent(model, instructions=question, tools=model_tools, output_type=bool)
    context = copy_context()
    context.run(calling.set, False)  # the judge is the host's own, not a sub-agent of the calling tool
    asking = judge.run(f"Measured facts about a peer: {json.dumps(facts)}")
    return context.run(run_async, asking, peer.timeout).output
