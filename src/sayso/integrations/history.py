"""Taking in the earlier results of a conversation, so that a later turn decides as the first would have.

Only the result of a known call that succeeded can hold trusted values.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from sayso.guard.run import Run
from sayso.pipeline import MAX_NAME


class PastResult(NamedTuple):
    """A tool's result in a history, or other outside content there. Only a call has `arguments`."""

    call_id: str
    name: str
    content: Any
    arguments: Mapping[str, Any] | None = None
    failed: bool = False


def parsed_arguments(arguments: object) -> dict[str, Any] | None:
    """A recorded call's arguments, which may be JSON text. None if they are not an object."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            return None
    return arguments if isinstance(arguments, dict) else None


def recall(run: Run, past: PastResult) -> None:
    """Take a result into a run. It may be started again after it raises `WouldBlock`."""
    source = f"{past.name[:MAX_NAME] or 'a result'} in the history"
    if past.arguments is None or not 0 < len(past.name) <= MAX_NAME:
        run.state.recall_result(None, past.content, source)
        return
    guard = run.guard.state
    tool = guard.tools.get(past.name) or guard.describe(past.name, register=False)
    if not past.failed:
        run.state.recall_result(tool, past.content, source, past.arguments)
    elif tool.trusted is not True:  # a trusted tool's error taints nothing, but vouches for nothing either
        run.state.recall_result(None, past.content, source)
    run.state.recall_call(tool, past.arguments)
