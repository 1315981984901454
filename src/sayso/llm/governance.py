"""The switch that refuses model requests outside any run, and the recorded way around it.

`import sayso` loads this when the switch is set in the environment, so it imports little.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from sayso.errors import ConfigError, Denied
from sayso.outbound import assigned, install_patches

_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off", "")
_required: bool | None = None
_endpoints: tuple[str, ...] = ()
opted_out: ContextVar[int | None] = ContextVar("sayso_ungoverned", default=None)  # the entry that says why


class UngovernedEgressRefused(Denied):
    """A model request was made outside any run or governed function. Nothing was sent."""

    code = "ungoverned"


def set_governance_required(required: bool | None, *, endpoints: Iterable[str] = ()) -> None:
    """Refuse, or stop refusing, model requests that are made outside any run or governed function.

    Args:
        required: True refuses them with `UngovernedEgressRefused`. None leaves the choice to
            `SAYSO_GOVERNANCE_REQUIRED`.
        endpoints: More addresses at which models answer, as `host`, `*.host`, `host:port` or a URL.

    Raises:
        ConfigError: An argument, or one of the environment's settings, is wrong.

    Example:
        set_governance_required(True, endpoints=["llm.example.com"])
    """
    from sayso.llm.endpoints import named_endpoint

    global _required, _endpoints
    if required is not None and not isinstance(required, bool):
        raise ConfigError(f"set_governance_required takes True, False or None, not {required!r}")
    _endpoints = tuple(map(named_endpoint, [endpoints] if isinstance(endpoints, str) else endpoints))
    _required = required
    from_environment()


def is_governance_required() -> bool:
    """Whether model requests outside any run are refused.

    Raises:
        ConfigError: `SAYSO_GOVERNANCE_REQUIRED` is neither a yes nor a no.
    """
    if _required is not None:
        return _required
    text = os.environ.get("SAYSO_GOVERNANCE_REQUIRED", "")
    if (word := text.strip().lower()) not in _YES + _NO:
        raise ConfigError(
            f"SAYSO_GOVERNANCE_REQUIRED: expected {', '.join(_YES)}, or {', '.join(_NO[:-1])}, not {text!r}"
        )
    return word in _YES


def from_environment() -> None:
    """If governance is required, start checking requests now."""
    if is_governance_required():
        named_endpoints()  # report a wrong one now
        install_patches()


def named_endpoints() -> tuple[str, ...]:
    """Return the model addresses from `set_governance_required` and `SAYSO_MODEL_ENDPOINTS`."""
    listed = os.environ.get("SAYSO_MODEL_ENDPOINTS")
    return _endpoints + _parsed(listed) if listed else _endpoints


@lru_cache(maxsize=1)
def _parsed(listed: str) -> tuple[str, ...]:
    from sayso.llm.endpoints import named_endpoint

    return tuple(map(named_endpoint, listed.replace(",", " ").split()))


@contextmanager
def ungoverned(reason: str) -> Iterator[None]:
    """Allow model requests outside any run for a `with` block, and record each of them.

    This lifts none of the limits of a run that the code is in.

    Args:
        reason: Why they are allowed. It goes on record.

    Raises:
        ConfigError: The reason is empty.

    Example:
        with ungoverned("a health check"):
            client.chat.completions.create(model="gpt-4o", messages=messages)
    """
    from sayso.guard.default import default_guard

    if not isinstance(reason, str) or not reason.strip():
        raise ConfigError("ungoverned takes the reason, which goes on record")
    with assigned(opted_out, default_guard().recorder.record("ungoverned", {"reason": reason})):
        yield
