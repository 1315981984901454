"""The tools that a provider runs itself. The model reads its context again after each use of one."""

import re
from collections.abc import Iterator
from typing import Any

from sayso.llm.endpoints import Api

LOOP = 10  # the passes after which Anthropic pauses a turn, whatever its tools
INWARD = frozenset({"compact", "tool_search", "clock", "wait"})  # bring in nothing from outside
FREE = INWARD | {"prompt", "web_fetch", "mcp", "programmatic_tool_calling"}  # cost only their tokens
_CLIENTS = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|(?:computer|bash|text_editor|memory|browser_toolset).*"
)
_VERSION = re.compile(r"(?:_preview|_toolset|_tool_(?:bm25|regex))?[_\d]*\Z")
_SEARCH_MODEL = re.compile("-search-(?:preview|api)")  # these search whether or not they are asked to
_IMPLIED = {"web_search_options": "web_search", "mcp_servers": "mcp"}
_MEMBERS = frozenset({"tools", "prompt", "context_management", *_IMPLIED})


def _listed(tools: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """A type that is not known to be the client's is taken for the provider's."""
    for tool in tools if isinstance(tools, list) else ():
        kind = str(tool.get("type") or "custom")[:64] if isinstance(tool, dict) else "custom"
        if "container" in str(tool.get("environment")) if kind == "shell" else not _CLIENTS.fullmatch(kind):
            yield _VERSION.sub("", kind), tool


def hosted_tools(request: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each one's kind, with no version, and its definition."""
    searches = _SEARCH_MODEL.search(str(request.get("model")))
    if _MEMBERS.isdisjoint(request) and not searches:
        return []
    implied = [kind for name, kind in _IMPLIED.items() if request.get(name) not in (None, [])]
    if searches and "web_search" not in implied:
        implied.append("web_search")
    if "compact" in str(request.get("context_management")):
        implied.append("compact")
    if isinstance(request.get("prompt"), dict):  # a stored one, which may bring tools of its own
        implied.append("prompt")
    return [*_listed(request.get("tools")), *((kind, {}) for kind in implied)]


def limits_on_uses(api: Api, request: dict[str, Any]) -> tuple[list[tuple[dict[str, Any], str]], int]:
    """The members of a request that can limit its tools' uses, and the passes that no member limits."""
    tools = hosted_tools(request)
    kinds = {kind for kind, _ in tools}
    once = kinds & ({"compact", "web_search"} if api == "chat" else {"compact"})
    if api == "responses":
        return [(request, "max_tool_calls")] if kinds - once else [], len(once)
    limited = {"web_search", "web_fetch"} - once
    places = [(tool, "max_uses") for kind, tool in tools if kind in limited]
    return places, len(once) + (LOOP if kinds - once - limited else 0)
