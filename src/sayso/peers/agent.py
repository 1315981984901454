"""An agent: a name, its tools, whom it trusts, and perhaps a model.

All of an agent's tools belong to one guard. Making an agent opens no home: its guard, key and card are found
when they are first needed.
"""

import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.errors import ConfigError, expect
from sayso.guard.decorator import Binder
from sayso.guard.default import default_guard
from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.peers.cards import Card, Skill, Test, read_tests
from sayso.peers.trust import read_trust
from sayso.pipeline import Tool

if TYPE_CHECKING:
    import pydantic_ai


class Offer(NamedTuple):
    """One of an agent's tools.

    `given` is the function as it was passed in. If that has `@guard.tool`, then `function` is the one beneath
    the decorator, and `guard` and `tool` are set.
    """

    given: Callable[..., Any]
    function: Callable[..., Any]
    guard: Guard | None = None
    tool: Tool | None = None

    @classmethod
    def of(cls, given: Callable[..., Any]) -> tuple[str, "Offer"]:
        """Return the name and the offer of a function."""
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
    """A named set of tools that can be shared with peers, vet them, or be driven by a model.

    Args:
        name: What peers call it.
        tools: Plain functions, or functions with `@guard.tool`. Their names and docstrings say what it
            offers.
        trust: Who may call it: a level, a policy in English, its file, or a trust agent.
        examples: `(input, expected)` pairs by which callers can test it. With several tools, a mapping from a
            tool's name to its pairs.
        challenge: `(input, expected)` pairs that its callers must answer.
        model: A Pydantic AI model, or its name. By default `SAYSO_MODEL`.
        system_prompt: The model's instructions.
        guard: The guard of its calls. By default that of its tools, then the default guard.
        identity: Its key. By default, one that the home derives from its name.
        grant: What a call runs on if it brings no grant of its own. By default, the home's authority.
        ungoverned: Let its model be used outside any run, on the record.

    Raises:
        ConfigError: A tool, an example or the trust is wrong, or the tools belong to different guards.
        UngovernedEgressRefused: Governance is required, and it has a model but no guard.

    Example:
        translator = Agent("translator", tools=[translate], trust="tested", examples=[("Hello", "Hola")])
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
        self.name = expect(name, str, "name")
        self.offers = dict(named)
        self.system_prompt = system_prompt
        if len(self.offers) < len(named):
            raise ConfigError(f"two tools of {name} have the same name")
        self.model = model or os.environ.get("SAYSO_MODEL") or None
        self.names_model = bool(model)
        if system_prompt and not self.model:
            raise ConfigError(f"{name} has a system_prompt but no model: give model=, or set SAYSO_MODEL")
        guards = {guard, *(offer.guard for offer in self.offers.values())} - {None}
        if len(guards) > 1:
            raise ConfigError(f"the tools of {name} belong to different guards")
        self.own_guard = next(iter(guards), None)
        self.ungoverned = ungoverned
        self._identity = identity
        self.grant = Grant.parse(grant) if grant else None
        self.examples = self._read_examples(examples)
        self.challenge = read_tests(challenge, "challenge")
        self.trust = trust
        self._check_governance()

    def _read_examples(self, examples: Any) -> dict[str, list[Test]]:
        if examples and not isinstance(examples, dict):
            if len(self.offers) != 1:
                raise ConfigError(
                    'examples: say which tool they are for, as in {"translate": [("Hi", "Hola")]}'
                )
            examples = dict.fromkeys(self.offers, examples)
        by_tool = {tool: read_tests(tests, "examples") for tool, tests in (examples or {}).items()}
        if unknown := by_tool.keys() - self.offers.keys():
            raise ConfigError(f"examples: {self.name} has no tool {unknown.pop()!r}")
        return by_tool

    def _check_governance(self) -> None:
        """Where governance is required, refuse a real model that nothing would govern."""
        is_scripted = self.model == "test" or type(self.model).__name__ in ("TestModel", "FunctionModel")
        if not self.model or is_scripted or self.ungoverned or self.own_guard or current_run():
            return
        from sayso.llm.governance import UngovernedEgressRefused, is_governance_required

        if is_governance_required():
            raise UngovernedEgressRefused(f"{self.name} has a model: give guard=, or ungoverned=True")

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """Its tools by name, as they were given."""
        return {name: offer.given for name, offer in self.offers.items()}

    @property
    def trust(self) -> Any:
        """Who may call it, as that was given. Assigning a new value makes every caller be vetted again."""
        return self._trust

    @trust.setter
    def trust(self, given: Any) -> None:
        self.rule = read_trust(given, self.model)
        self._trust = given

    @cached_property
    def guard(self) -> Guard:
        """The guard that decides and records its calls."""
        return self.own_guard or default_guard()

    @cached_property
    def identity(self) -> Identity:
        """The key by which peers know it."""
        return self._identity or Identity(self.guard.home.secret(f"agent:{self.name}"), self.name)

    @cached_property
    def tools(self) -> dict[str, tuple[Tool, Binder]]:
        """Each tool as the pipeline knows it, with the binder that names its arguments."""
        tools = {}
        for name, offer in self.offers.items():
            if inspect.isgeneratorfunction(offer.function) or inspect.isasyncgenfunction(offer.function):
                raise ConfigError(f"{name} is a generator, and a shared tool gives one reply")
            bind = Binder(offer.function)
            tool = offer.tool or self.guard.state.describe(name, bind.parameters, register=False)
            tools[name] = (tool, bind)
        return tools

    @cached_property
    def card(self) -> Card:
        """What it tells peers about itself."""
        skills = tuple(map(self._skill, self.offers))
        try:
            card = Card(1, self.name, skills, self.identity.public.id)
            return msgspec.json.decode(msgspec.json.encode(card), type=Card)
        except (TypeError, msgspec.ValidationError) as error:
            raise ConfigError(f"{self.name} needs tools, plain names and JSON examples: {error}") from None

    def _skill(self, name: str) -> Skill:
        offer = self.offers[name]
        tool = self.tools[name][0]
        examples = self.examples.get(name, [])
        if examples and tool.declared_effect not in (None, "read"):
            raise ConfigError(f"{name} is declared a write, so it cannot have examples")
        # A plain function may be tried as a test unless it is declared a write. A guarded one must be a read.
        effect = tool.effect if offer.tool else tool.declared_effect
        writes = not examples and effect not in (None, "read")
        takes = inspect.signature(offer.function).parameters.values()
        parameters = tuple(p.name for p in takes if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        about = inspect.getdoc(getattr(offer.function, "func", offer.function)) or ""
        return Skill(name, about[:2000], parameters, writes, tuple(examples))

    def run(self, task: str) -> str:
        """Have the model do a task with the agent's tools, under the current run.

        Args:
            task: What to do, in words.

        Returns:
            The model's final answer.

        Raises:
            ConfigError: The agent has no model, or the `pydantic-ai` extra is not installed.
        """
        with self._model_loop() as loop:
            return loop.run_sync(task).output

    async def run_async(self, task: str) -> str:
        """As `run`, for async code."""
        with self._model_loop() as loop:
            return (await loop.run(task)).output

    def _model_loop(self) -> "AbstractContextManager[pydantic_ai.Agent[None, str]]":
        from sayso.peers.model_loop import model_loop

        if not self.model:
            raise ConfigError(f"{self.name} has no model: give model=, or set SAYSO_MODEL")
        return model_loop(
            self.name,
            self.model,
            self.system_prompt,
            self.functions,
            guard=self.own_guard or default_guard(),
            identity=self.identity if self.grant else None,
            grant=self.grant,
            may_be_ungoverned=self.ungoverned,
        )
