"""An agent that a governed tool starts inherits no hook. In none of the frameworks may it then run tools.

Each patch does nothing outside a governed tool, and needs no adapter for its framework.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from sayso.errors import ConfigError
from sayso.integrations.session import calling
from sayso.llm.hooks import when_imported

langchain_call: ContextVar[object] = ContextVar("sayso_langchain_call", default=None)  # the admitted one


def is_hooked(part: object) -> bool:
    return "_sayso_hook" in vars(part)


def place_of(call_id: str | None, config: Any) -> object:
    """What tells one LangChain tool call from another. Two agents' models may choose the same id."""
    return call_id, (config or {}).get("metadata", {}).get("langgraph_checkpoint_ns")


def _stray(tool: str, remedy: str) -> ConfigError:
    return ConfigError(f"a sub-agent that is not governed has the tool {tool}: {remedy}", code="ungovernable")


def _watch_pydantic(module: Any) -> None:
    start = module.Agent.iter

    async def check(ctx: Any, request: Any) -> Any:
        offered = request.model_request_parameters
        names = [tool.name for tool in offered.function_tools] + [tool.kind for tool in offered.native_tools]
        if names and not any(map(is_hooked, ctx.capabilities.values())):
            raise _stray(names[0], "add `Governed(guard)` to its capabilities")
        return request

    @wraps(start)
    def watched(*args: Any, **options: Any) -> Any:
        if calling.get():
            watch = module.capabilities.Hooks(prepare_model_request=check)
            options["capabilities"] = [*(options.get("capabilities") or ()), watch]
        return start(*args, **options)

    module.Agent.iter = watched


def _watch_openai(module: Any) -> None:
    if not hasattr(module, "AgentBase"):  # a program's own package of this name
        return
    ask = module.AgentBase.get_all_tools

    @wraps(ask)
    async def watched(agent: Any, *args: Any, **options: Any) -> Any:
        tools = await ask(agent, *args, **options)
        if tools and calling.get() and not is_hooked(agent):
            raise _stray(tools[0].name, "offer it with `as_tool`, or run it with `govern(agent, guard)`")
        return tools

    module.AgentBase.get_all_tools = watched


def _watch_langchain(module: Any) -> None:
    def watched(start: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(start)
        def run(tool: Any, *args: Any, **options: Any) -> Any:
            id = options.get("tool_call_id")  # only a call that a model made has one
            if id and calling.get() and langchain_call.get() != place_of(id, options.get("config")):
                raise _stray(tool.name, "add `Governed(guard)` to its middleware")
            return start(tool, *args, **options)

        return run

    module.BaseTool.run, module.BaseTool.arun = watched(module.BaseTool.run), watched(module.BaseTool.arun)


@cache
def watch() -> None:
    when_imported("pydantic_ai", _watch_pydantic)
    when_imported("agents.agent", _watch_openai)
    when_imported("langchain_core.tools.base", _watch_langchain)
