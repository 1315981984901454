"""sayso's own requests, such as timestamps and probes, which no grant or model rule is about.

Only code inside `own_requests()` goes out unchecked, and nothing that an agent controls may run there.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Generic, TypeVar

T = TypeVar("T")
unhooked: ContextVar[bool] = ContextVar("sayso_unhooked", default=False)
# Set by an adapter that must know whether the hooks took a model's request, so that it is charged once.
model_requests: ContextVar[Callable[[], object] | None] = ContextVar("sayso_model_requests", default=None)


class assigned(Generic[T]):
    """Set a context variable for a block. As a class, it takes a third of the time that a generator would."""

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)


def own_requests() -> assigned[bool]:
    """Let the requests in a block go out unchecked."""
    return assigned(unhooked, True)


@cache
def _instrumentation() -> ModuleType:
    return import_module("sayso.instrumentation")


def install_patches() -> None:
    """Have requests checked from now on. This is the one call from lower layers up to the patches."""
    _instrumentation().instrument()
