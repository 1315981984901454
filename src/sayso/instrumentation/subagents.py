"""Patches that stop an ungoverned agent, started by a governed tool, before it runs a tool of its own.

Such an agent inherits no hook in any of the frameworks. Each patch does nothing outside a governed tool.
"""

import sys
from contextvars import ContextVar
from typing import Any

from sayso.errors import ConfigError
from sayso.guard.run import active, is_detached
from sayso.instrumentation.patching import Patch

calling: ContextVar[bool] = ContextVar("sayso_calling", default=False)  # inside an agent's tool call
langchain_call: ContextVar[object] = ContextVar("sayso_langchain_call", default=None)  # the admitted one


def is_hooked(part: object) -> bool:
    """Whether an adapter governs this agent, model, tool or capability."""
    return "_sayso_hook" in vars(part)


def place_of(call_id: str | None, config: Any) -> object:
    """Return what tells one LangChain tool call from another. Two agents' models may choose the same id."""
    return call_id, (config or {}).get("metadata", {}).get("langgraph_checkpoint_ns")


def in_governed_tool() -> bool:
    """Whether a governed tool is behind this code. A worker that it started is free after the run."""
    if not calling.get():
        return False
    run = active.get()
    return not (run and run.has_ended and is_detached())


def _ungoverned(tool: str, remedy: str) -> ConfigError:
    return ConfigError(f"a sub-agent that is not governed has the tool {tool}: {remedy}", code="ungovernable")


async def _check_pydantic_request(context: Any, request: Any) -> Any:
    offered = request.model_request_parameters
    names = [tool.name for tool in offered.function_tools] + [tool.kind for tool in offered.native_tools]
    if names and not any(map(is_hooked, context.capabilities.values())):
        raise _ungoverned(names[0], "add `Governed(guard)` to its capabilities")
    return request


def _pydantic_iter(wrapped: Any, _agent: Any, args: Any, kwargs: Any) -> Any:
    if in_governed_tool():
        check = sys.modules["pydantic_ai"].capabilities.Hooks(prepare_model_request=_check_pydantic_request)
        kwargs = {**kwargs, "capabilities": [*(kwargs.get("capabilities") or ()), check]}
    return wrapped(*args, **kwargs)


async def _openai_tools(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    tools = await wrapped(*args, **kwargs)
    if tools and in_governed_tool() and not is_hooked(agent):
        raise _ungoverned(tools[0].name, "offer it with `as_tool`, or run it with `govern(agent, guard)`")
    return tools


def _langchain_run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    call_id = kwargs.get("tool_call_id")  # only a call that a model made has one
    if call_id and in_governed_tool() and langchain_call.get() != place_of(call_id, kwargs.get("config")):
        raise _ungoverned(tool.name, "add `Governed(guard)` to its middleware")
    return wrapped(*args, **kwargs)


PATCHES = (
    Patch("pydantic_ai", "Agent.iter", _pydantic_iter),
    Patch("agents.agent", "AgentBase.get_all_tools", _openai_tools),
    Patch("langchain_core.tools.base", "BaseTool.run", _langchain_run),
    Patch("langchain_core.tools.base", "BaseTool.arun", _langchain_run),
)
