"""The patch through which the OpenAI adapter sees each model. That SDK has no middleware.

The adapter cannot work without it, so it installs this one whatever its guard's `instrument` says.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from sayso.instrumentation.patching import Patch

# Set by the adapter during governed work. It is given the model, the agent and the run's configuration.
on_model: ContextVar[Callable[[Any, Any, Any], None] | None] = ContextVar("sayso_on_model", default=None)


def _get_model(wrapped: Any, _instance: None, args: Any, kwargs: Any) -> Any:
    model = wrapped(*args, **kwargs)
    if notify := on_model.get():
        notify(model, *args, *kwargs.values())
    return model


PATCHES = (Patch("agents.run_internal.run_loop", "get_model", _get_model),)
