"""Models, through Pydantic AI: an agent's loop, and a judge that is shown only measurements."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from sayso.errors import ConfigError, needs_extra
from sayso.guard.default import default_guard
from sayso.guard.run import current_run
from sayso.instrumentation.subagents import calling
from sayso.integrations.pydantic_ai import Governed
from sayso.llm.governance import ungoverned
from sayso.peers.lists import TRUSTED
from sayso.peers.threads import run_async
from sayso.peers.trust import ABOUT_PEER, measure
from sayso.peers.vetting import Candidate

with needs_extra("pydantic-ai"):
    import pydantic_ai

if TYPE_CHECKING:
    from sayso.peers.agent import Agent


@contextmanager
def thinker(agent: "Agent") -> Iterator[pydantic_ai.Agent[None, str]]:
    if not agent.model:
        raise ConfigError(f"{agent.name} has no model: give model=, or set SAYSO_MODEL")
    free, guard = agent.ungoverned and not current_run(), agent.own_guard or default_guard()
    governed = [] if free else [Governed(guard, agent.identity if agent.grant else None, agent.grant)]
    tools = [pydantic_ai.Tool(offer.given, name=name) for name, offer in agent.offers.items()]
    with ungoverned(f"the agent {agent.name} was built with ungoverned=True") if free else nullcontext():
        yield pydantic_ai.Agent(
            agent.model, name=agent.name, instructions=agent.system_prompt, tools=tools, capabilities=governed
        )


def _instrument(name: str, tool: Callable[..., Any], peer: Candidate) -> pydantic_ai.Tool[None]:
    def take(**chosen: Any) -> Any:
        if type(reading := measure(tool, peer, **chosen)) not in (bool, int, float, type(None)):
            raise ConfigError(
                f"the trust tool {name} must return a bool or a number: text could be the peer's"
            )
        return reading

    free = [p for p in inspect.signature(tool).parameters.values() if p.name not in ABOUT_PEER]
    types = {p.name: Any if p.annotation is p.empty else p.annotation for p in free}
    vars(take)["__signature__"], take.__annotations__ = inspect.Signature(free), types
    return pydantic_ai.Tool(take, name=name, description=inspect.getdoc(tool), sequential=True)


def decide(model: Any, question: str, peer: Candidate, tools: Mapping[str, Callable[..., Any]]) -> bool:
    """Not even the peer's name is among the facts, since the peer chose it."""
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
    instruments = [_instrument(name, tool, peer) for name, tool in tools.items()]
    judge = pydantic_ai.Agent(model, instructions=question, tools=instruments, output_type=bool)
    context = copy_context()
    context.run(calling.set, False)  # the judge is the host's own, not a sub-agent of the calling tool
    asking = judge.run(f"Measured facts about a peer: {json.dumps(facts)}")
    return context.run(run_async, asking, peer.timeout).output
