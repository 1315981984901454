"""Puts off compiling patterns and importing rules until they are first used.

Many commands redact nothing, and most that do need few of the patterns. Once a deferred object has been
used, it must cost no more than the real one.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, AnyStr, cast


class _Loaded:
    """What a `Deferred` turns into. With no `__getattr__`, its attributes are looked up much faster."""


class Deferred(_Loaded):
    """Stands for what `load` returns, and calls it when an attribute not in `known` is first read."""

    def __init__(self, load: Callable[[], Any], **known: Any) -> None:
        vars(self).update(known, _load=load)

    def __getattr__(self, name: str) -> Any:
        loaded = self._load()
        vars(self).update({name: getattr(loaded, name) for name in dir(loaded) if name[0] != "_"})
        self.__class__ = _Loaded  # type: ignore[assignment]
        return getattr(loaded, name)


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return a stand-in for `re.compile(pattern, flags)` that is compiled on first use."""
    return cast("re.Pattern[AnyStr]", Deferred(partial(re.compile, pattern, flags), pattern=pattern))
