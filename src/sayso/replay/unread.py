"""Looking for tool calls in the parts of a log that replay does not read.

A log format that we do not know must never pass as a run with no calls. So all that is left over after
reading is searched, and a call that is found there makes the log an error.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from sayso import wire
from sayso.errors import ConfigError

# Keys and types are compared in lower case, without `_` and `-`.
_CALL_WORDS = ("toolcall", "tooluse", "functioncall", "toolinvocation", "toolrequest", "mcpcall")
_CALL_KEYS = (*_CALL_WORDS, *(f"{word}s" for word in _CALL_WORDS))
_NAME_KEYS = ("name", "toolName", "tool_name", "tool", "function")
# These tell the model what it may call, and hold no call.
_OFFERS = ("toolchoice", "toolconfig", "inputschema", "responseformat")
# A call in a response that was kept as text and is no JSON document, such as a stream or one cut short.
_RESPONSES = ("response", "completion", "body")
_CALL_IN_TEXT = re.compile(r'"tool_?calls": ?\[\s*\{|"type": ?"(?:tool_use|function_call)"', re.IGNORECASE)


def decoded(value: Any) -> Any:
    """Return the object or list that a text holds as JSON. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return wire.loads(value, "")
        except ConfigError:
            return value
    return value


def unread_calls(rest: dict[str, Any], skipped: Collection[int] = ()) -> Iterator[tuple[str, str, str]]:
    """Yield the path, id and tool of all that looks like a call.

    `skipped` holds the `id()` of each object that has been read.
    """
    waiting: list[tuple[str, str, Any]] = [(key, _plain(key), value) for key, value in rest.items()]
    while waiting:
        path, key, value = waiting.pop()
        value = decoded(value)
        if key in _OFFERS or id(value) in skipped:
            continue
        if isinstance(value, str) and key in _RESPONSES and _CALL_IN_TEXT.search(value):
            yield path, "", ""
        elif isinstance(value, list):
            waiting += [(f"{path}[{number}]", key, item) for number, item in enumerate(value)]
        elif isinstance(value, dict) and _is_call(key, value):
            call_id = value.get("call_id") or value.get("toolCallId") or value.get("id")
            yield path, str(call_id), _tool_of(value)
        elif isinstance(value, dict):
            waiting += [(f"{path}.{name}", _plain(name), member) for name, member in value.items()]


def _plain(word: Any) -> str:
    return word.lower().replace("_", "").replace("-", "") if isinstance(word, str) else ""


def _tool_of(call: dict[str, Any]) -> str:
    for key in _NAME_KEYS:
        name = call.get(key)
        if isinstance(name, dict):
            name = name.get("name")
        if isinstance(name, str) and name:
            return name
    return ""


def _is_call(key: str, value: dict[str, Any]) -> bool:
    """Whether an object that stands under `key` is a tool call in one of the formats in use."""
    if not _tool_of(value):  # a piece of a stream names its tool only once
        return key in _CALL_KEYS and not value.keys().isdisjoint(("id", "function", "arguments", "args"))
    kind = _plain(value.get("type"))
    if key == "observations":  # Langfuse records a tool as a TOOL, or as a SPAN like any other
        return kind in ("tool", "span")
    if key == "functioncall" and value.keys() == {"name"}:  # a request's way to ask for that function
        return False
    function = value.get("function")
    has_arguments = isinstance(function, dict) and "arguments" in function
    if "tool" in value and "toolinput" in map(_plain, value):  # a step of a LangChain agent
        return True
    return key.endswith(_CALL_KEYS) or kind.endswith(_CALL_WORDS) or has_arguments
