"""The tools that a provider runs itself. The model reads its context again after each use of one."""

import re
from typing import Any

from sayso.llm.endpoints import Api

LOOP = 10  # the passes after which Anthropic pauses a turn, whatever its tools
_CLIENTS = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|(?:computer|bash|text_editor|memory|browser_toolset).*"
)
_VERSION = re.compile(r"(?:_preview|_toolset|_tool_(?:bm25|regex))?[_\d]*\Z")
_IMPLIED = {"web_search_options": "web_search", "mcp_servers": "mcp"}
_BRINGING = frozenset({"tools", "prompt", "context_management", *_IMPLIED})
# These cost only their tokens.
FREE = {"web_fetch", "mcp", "tool_search", "programmatic_tool_calling", "clock", "wait", "compact", "prompt"}


def _is_hosted(tool: Any) -> bool:
    """A type that is not known to be the client's is taken for the provider's."""
    if not isinstance(tool, dict) or (kind := tool.get("type")) is None:
        return False
    if kind == "shell":
        return "container" in str(tool.get("environment"))
    return not _CLIENTS.fullmatch(str(kind))


def hosted_tools(request: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each one's kind, with no version, and its definition."""
    if _BRINGING.isdisjoint(request):
        return []
    tools = given if isinstance(given := request.get("tools"), list) else ()
    found = [(_VERSION.sub("", str(tool["type"])[:64]), tool) for tool in tools if _is_hosted(tool)]
    found += [(kind, {}) for name, kind in _IMPLIED.items() if request.get(name) not in (None, [])]
    if "compact" in str(request.get("context_management", "")):
        found.append(("compact", {}))
    if isinstance(request.get("prompt"), dict):  # a stored one, which may bring tools of its own
        found.append(("prompt", {}))
    return found


def limits_on_uses(
    api: Api, request: dict[str, Any], tools: list[tuple[str, dict[str, Any]]]
) -> tuple[list[tuple[dict[str, Any], str]], int]:
    """The members of the request that can limit uses, and the passes that no member limits."""
    kinds = {kind for kind, _ in tools}
    once = kinds & ({"compact", "web_search"} if api == "chat" else {"compact"})
    if api == "responses":
        return [(request, "max_tool_calls")] if kinds - once else [], len(once)
    limited = {"web_search", "web_fetch"} - once
    places = [(tool, "max_uses") for kind, tool in tools if kind in limited]
    return places, len(once) + (LOOP if kinds - once - limited else 0)
