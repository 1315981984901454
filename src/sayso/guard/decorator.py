"""From a Python function to a guarded one of the same kind, and from its calls to arguments by name."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from sayso import pipeline
from sayso.authority.call import plain
from sayso.pipeline import CallRequest, Parameters, Tool

# From a function's `args` and `kwargs` to its request, and the function with them bound.
Prepare = Callable[[tuple[Any, ...], dict[str, Any]], tuple[CallRequest, Callable[[], Any]]]
# An adapter that has admitted a call leaves its tool here, for that tool's decorator to take, once.
admitted: ContextVar[list[Tool] | None] = ContextVar("sayso_admitted", default=None)


class Binder:
    """Names every argument of a call, defaults included. `**kwargs` count as arguments of their own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature = inspect.signature(function)
        parameters = list(self._signature.parameters.values())
        is_method = bool(parameters) and parameters[0].name in ("self", "cls")
        self._receiver = parameters[0].name if is_method else None
        self._spread = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._all = frozenset(p.name for p in parameters)
        self._has_only_named = not is_method and all(
            p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters
        )
        self.names = None if self._spread else self._all - {self._receiver}
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    @property
    def parameters(self) -> Parameters:
        """The function's parameters, as a tool describes them."""
        return Parameters(self.names, plain(self.defaults))

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | str:
        """The arguments by name, or why they do not fit."""
        # `Signature.bind` would take a tenth of a whole guarded call, so the usual case goes without it.
        if self._has_only_named:
            if not args and kwargs.keys() == self._all:
                return kwargs
            named = dict(zip(self._positional, args, strict=False), **kwargs)
            if len(named) == len(args) + len(kwargs):
                if len(named) < len(self._all):
                    named |= {name: value for name, value in self.defaults.items() if name not in named}
                if named.keys() == self._all:
                    return named
        return self._bind_by_signature(args, kwargs)

    def _bind_by_signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | str:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            return str(error)
        bound.apply_defaults()
        named = dict(bound.arguments)
        if self._receiver:
            del named[self._receiver]
        spread = named.pop(self._spread) if self._spread else {}
        if named.keys() & spread.keys():
            return "an argument is given twice"
        return {**named, **spread}


def through_pipeline(function: Callable[..., Any], prepare: Prepare, tool: Tool | None = None) -> Any:
    """A function of the same kind and signature as `function`, whose calls go through the pipeline."""

    def is_admitted() -> bool:
        waiting = admitted.get()
        return bool(waiting and waiting[0] is tool and waiting.pop())

    def call(*args: Any, **kwargs: Any) -> Any:
        if admitted.get() and is_admitted():
            return function(*args, **kwargs)
        return pipeline.call(*prepare(args, kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if is_admitted():
            return await function(*args, **kwargs)
        return await pipeline.call_async(*prepare(args, kwargs))

    def stream(*args: Any, **kwargs: Any) -> Any:
        if is_admitted():
            return (yield from function(*args, **kwargs))
        return (yield from pipeline.stream(*prepare(args, kwargs)))

    kinds = [function, type(function).__call__]  # an object with an async `__call__` is async too
    wrapper: Callable[..., Any] = call
    if any(map(inspect.iscoroutinefunction, kinds)):
        wrapper = call_async
    elif any(map(inspect.isasyncgenfunction, kinds)):
        wrapper = pipeline.async_stream_function(prepare)
    elif any(map(inspect.isgeneratorfunction, kinds)):
        wrapper = stream
    return wraps(function)(wrapper)
