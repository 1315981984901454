"""The Pydantic AI agent behind `Agent.run`.

Every call that it makes is guarded. It goes unguarded only outside any run, and only if its owner asked.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.errors import needs_extra
from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.integrations.pydantic_ai import Governed
from sayso.llm.governance import ungoverned

with needs_extra("pydantic-ai"):
    import pydantic_ai


@contextmanager
def model_loop(
    name: str,
    model: Any,
    instructions: str,
    functions: Mapping[str, Callable[..., Any]],
    *,
    guard: Guard,
    identity: Identity | None,
    grant: Grant | None,
    may_be_ungoverned: bool,
) -> Iterator[pydantic_ai.Agent[None, str]]:
    """Build an agent in which `model` calls `functions`. Run it inside the `with` block."""
    is_ungoverned = may_be_ungoverned and not current_run()
    capabilities = [] if is_ungoverned else [Governed(guard, identity, grant)]
    tools = [pydantic_ai.Tool(function, name=tool) for tool, function in functions.items()]
    with ungoverned(f"the agent {name} was built with ungoverned=True") if is_ungoverned else nullcontext():
        yield pydantic_ai.Agent(
            model, name=name, instructions=instructions, tools=tools, capabilities=capabilities
        )
