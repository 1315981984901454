"""An agent: a name, tools, whom it trusts, and perhaps a model."""

import inspect
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.errors import ConfigError, expect
from sayso.guard.decorator import Binder
from sayso.guard.default import default_guard
from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.peers.cards import Card, Skill, read_tests
from sayso.peers.trust import read_trust
from sayso.pipeline import Tool


class Offer(NamedTuple):
    """A tool as it was `given`, and the `function` under its `@guard.tool`, if it has one."""

    given: Callable[..., Any]
    function: Callable[..., Any]
    guard: Guard | None = None
    tool: Tool | None = None

    @classmethod
    def of(cls, given: Callable[..., Any]) -> tuple[str, "Offer"]:
        guard, tool, function = getattr(given, "sayso_tool", (None, None, given))
        name = tool.name if tool else getattr(getattr(given, "func", given), "__name__", None)
        if not (name and callable(given)):
            raise ConfigError(f"tools: expected named functions, not {given!r:.100}")
        if tool and inspect.ismethod(given):
            function = function.__get__(given.__self__)
        # `wraps` copies the attribute outward, and sharing the inner function would skip the outer decorator.
        if tool and hasattr(given.__wrapped__, "sayso_tool"):  # type: ignore[attr-defined]
            raise ConfigError(f"{name}: put `@guard.tool` above its other decorators")
        return name, cls(given, function, guard, tool)


class Agent:
    """`examples` are tests of its own tools, and `challenge` those that it sets its callers.

    It is known by `identity`, or else by a key that the home derives from its name. A call that carries no
    grant runs on the agent's own `grant`, or else on the home's authority.
    """

    def __init__(
        self,
        name: str,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        trust: Any = None,
        examples: Any = None,
        challenge: Any = None,
        model: Any = None,
        system_prompt: str = "",
        guard: Guard | None = None,
        identity: Identity | None = None,
        grant: Grant | str | None = None,
        ungoverned: bool = False,
    ) -> None:
        named = list(map(Offer.of, expect(tools, Iterable, "tools")))
        self.name, self.offers, self.system_prompt = expect(name, str, "name"), dict(named), system_prompt
        if len(self.offers) < len(named):
            raise ConfigError(f"two tools of {name} have the same name")
        self.model, self.names_model = model or os.environ.get("SAYSO_MODEL") or None, bool(model)
        if system_prompt and not self.model:
            raise ConfigError(f"{name} has a system_prompt but no model: give model=, or set SAYSO_MODEL")
        guards = {guard, *(offer.guard for offer in self.offers.values())} - {None}
        if len(guards) > 1:
            raise ConfigError(f"the tools of {name} belong to different guards")
        self.own_guard, self.ungoverned = next(iter(guards), None), ungoverned
        self._identity, self.grant = identity, Grant.parse(grant) if grant else None
        if examples and not isinstance(examples, dict):
            if len(self.offers) != 1:
                raise ConfigError(
                    'examples: say which tool they are for, as in {"translate": [("Hi", "Hola")]}'
                )
            examples = dict.fromkeys(self.offers, examples)
        self.examples = {tool: read_tests(tests, "examples") for tool, tests in (examples or {}).items()}
        for unknown in self.examples.keys() - self.offers.keys():
            raise ConfigError(f"examples: {name} has no tool {unknown!r}")
        self.challenge = read_tests(challenge, "challenge")
        self.trust = trust
        scripted = self.model == "test" or type(self.model).__name__ in ("TestModel", "FunctionModel")
        if self.model and not (scripted or ungoverned or self.own_guard or current_run()):
            from sayso.llm.governance import UngovernedEgressRefused, is_governance_required

            if is_governance_required():
                raise UngovernedEgressRefused(f"{name} has a model: give guard=, or ungoverned=True")

    @property
    def trust(self) -> Any:
        return self._trust

    @trust.setter
    def trust(self, given: Any) -> None:
        self.rule, self._trust = read_trust(given, self.model), given

    @cached_property
    def guard(self) -> Guard:
        return self.own_guard or default_guard()

    @cached_property
    def identity(self) -> Identity:
        return self._identity or Identity(self.guard.home.secret(f"agent:{self.name}"), self.name)

    @cached_property
    def tools(self) -> dict[str, tuple[Tool, Binder]]:
        """Each tool as the pipeline knows it."""
        tools = {}
        for name, offer in self.offers.items():
            if inspect.isgeneratorfunction(offer.function) or inspect.isasyncgenfunction(offer.function):
                raise ConfigError(f"{name} is a generator, and a shared tool gives one reply")
            bind = Binder(offer.function)
            tools[name] = offer.tool or self.guard.state.describe(name, bind.parameters, register=False), bind
        return tools

    @cached_property
    def card(self) -> Card:
        skills = tuple(map(self._skill, self.offers))
        try:
            card = Card(1, self.name, skills, self.identity.public.id)
            return msgspec.json.decode(msgspec.json.encode(card), type=Card)
        except (TypeError, msgspec.ValidationError) as error:
            raise ConfigError(f"{self.name} needs tools, plain names and JSON examples: {error}") from None

    def _skill(self, name: str) -> Skill:
        offer, tool, examples = self.offers[name], self.tools[name][0], self.examples.get(name, [])
        if examples and tool.declared_effect == "write":
            raise ConfigError(f"{name} is declared a write, so it cannot have examples")
        writes = not examples and (tool.effect if offer.tool else tool.declared_effect) == "write"
        takes = inspect.signature(offer.function).parameters.values()
        parameters = tuple(p.name for p in takes if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        about = inspect.getdoc(getattr(offer.function, "func", offer.function)) or ""
        return Skill(name, about[:2000], parameters, writes, tuple(examples))

    def run(self, task: str) -> str:
        """Have the model do a task with the tools, under the current run."""
        from sayso.peers.thinking import thinker

        with thinker(self) as loop:
            return loop.run_sync(task).output

    async def run_async(self, task: str) -> str:
        from sayso.peers.thinking import thinker

        with thinker(self) as loop:
            return (await loop.run(task)).output
