"""What a provider may add to a request: history that it stores, and the results of tools that it runs.

Neither shows in the request's text, yet both cost tokens and can carry an attacker's words.
Providers keep adding ways to ask for them. So a part of a request is harmless only if `vocabulary` lists it,
or if its value could not ask for either.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sayso.llm.endpoints import Api
from sayso.llm.vocabulary import CONVERSATION_FIELDS, HARMLESS_FIELDS, KNOWN_TYPES

Json = dict[str, Any]

LOOP = 10  # the passes after which Anthropic pauses a turn, whatever its tools
INWARD = frozenset({"compact", "tool_search", "clock", "wait"})  # bring in nothing from outside
FREE = INWARD | {"prompt", "web_fetch", "mcp", "programmatic_tool_calling"}  # cost only their tokens

_CLIENT_TOOL = re.compile(
    r"function|custom|local_shell|apply_patch|(?:computer|bash|text_editor|memory|browser_toolset).*"
)
_TOOL_VERSION = re.compile(r"(?:_preview|_toolset|_tool_(?:bm25|regex))?[_\d]*\Z")
# OpenAI's search models, OpenRouter's suffix, Perplexity's and Groq's. They search without being asked to.
_SEARCHING_MODEL = re.compile(r"-search-(?:preview|api)|:online\b|(?:\A|/)compound(?:-mini|-beta|\Z)")
_PERPLEXITY_MODEL = re.compile(r"(?:\A|[/.-])sonar(?:[-:]|\Z)")
_SOUNDS_LIKE_A_TOOL = re.compile(r"tool|search|plugin|mcp|connector|brows|grounding|retriev", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[\w.:$-]{1,64}", re.ASCII)

# Fields that switch on one of the provider's tools, with that tool's kind.
_TOOL_FIELDS = {
    "web_search_options": "web_search",
    "enable_search": "web_search",  # Qwen
    "search_parameters": "web_search",  # xAI
    "data_sources": "file_search",  # Azure
    "mcp_servers": "mcp",
    "container": "code_execution",
    "preset": "prompt",  # OpenRouter's and Perplexity's stored settings, which may include tools
}
_PERPLEXITY_OPTION = re.compile(
    r"search_\w*(?:mode|filter)|last_updated_\w+_filter|enable_search_classifier"
    r"|return_(?:images|related_questions|citations)"
)
# OpenRouter's plugins, with their kinds. None is for one that only rearranges the request or the answer.
_PLUGINS = {
    "web": "web_search",
    "web-fetch": "web_fetch",
    "context-compression": None,
    "file-parser": None,
    "moderation": None,
    "response-healing": None,
}


class HostedTool(NamedTuple):
    """A tool that the provider runs. The model reads its context again after each use."""

    kind: str  # with no version
    definition: Json | None = None  # the object that can take `max_uses`, if the request has one


@dataclass(slots=True)
class Additions:
    """What one request lets the provider add to it."""

    tools: list[HostedTool] = field(default_factory=list)
    continues: str | None = None  # the id of a stored answer that the request carries on from
    has_stored_input: bool = False  # it refers to other stored input, of any size
    unknown: set[str] = field(default_factory=set)  # fields and types that could do either

    @property
    def kinds(self) -> set[str]:
        """The kinds of tool that the provider may run."""
        return {tool.kind for tool in self.tools}

    @property
    def may_fill_context(self) -> bool:
        """Whether only the model's context bounds the size of the prompt."""
        return self.has_stored_input or bool(self.unknown)

    @property
    def has_history(self) -> bool:
        """Whether the model reads earlier turns that the request does not show."""
        return self.has_stored_input or self.continues is not None

    @property
    def outside_source(self) -> str | None:
        """Name what may bring outside content into the answer, if anything may."""
        if outward := self.kinds - INWARD:
            return f"the provider's tool {min(outward)}"
        if self.unknown:
            return f"the unknown request field {min(self.unknown)}"
        return None

    @property
    def advice(self) -> str:
        """Explain a reservation that unknown fields have made large."""
        names = ", ".join(sorted(self.unknown)[:8])
        return (
            f"The model's whole context is reserved because sayso does not know {names} in this request. "
            "If that adds no history and no tool, list it in `harmless_fields` under [llm] in the policy"
        )


def additions_to(api: Api, request: Json, model: str = "", harmless: Set[str] = frozenset()) -> Additions:
    """Find what the provider may add to `request`.

    `model` is the model's real name, if the request's own may hide it.
    `harmless` holds the fields and types that the policy vouches for.
    """
    found = Additions()
    if api == "gemini":
        found.tools += _provider_tools(request.get("tools"))
    if api not in ("chat", "completions", "responses", "messages"):
        return found
    _read_fields(request, found, harmless)
    _read_model_names(request, model, found)
    return found


def use_limits(api: Api, request: Json, found: Additions) -> tuple[list[tuple[Json, str]], int]:
    """Return the members of `request` that can limit its tools' uses, and the passes that none limits."""
    # Redaction copies a request, so the definitions are looked up in this one.
    declared = [tool for tool in additions_to(api, request).tools if tool.definition is not None]
    once = found.kinds & {"compact"}
    # A search that a field or the model's name asks for runs once, before the model answers.
    if api == "chat" or HostedTool("web_search") in found.tools:
        once |= found.kinds & {"web_search"}
    if api == "responses":
        needs_limit = found.kinds - once or any(tool.kind == "web_search" for tool in declared)
        return [(request, "max_tool_calls")] if needs_limit else [], len(once)
    limitable = {"web_fetch"} if api == "chat" else {"web_search", "web_fetch"}
    places = [(definition, "max_uses") for kind, definition in declared if definition and kind in limitable]
    loops = any(
        tool.kind not in once and (tool.kind not in limitable or tool.definition is None)
        for tool in found.tools
    )
    return places, len(once) + (LOOP if loops else 0)


def _objects(value: Any) -> list[Json]:
    """Return the JSON objects in a list, and nothing for any other value."""
    if not isinstance(value, list):
        return []
    return [member for member in value if isinstance(member, dict)]


def _recordable(name: object) -> str:
    """Names go on the record, so one that could be someone's text is left out."""
    if isinstance(name, str) and _PLAIN_NAME.fullmatch(name):
        return name
    return "unnamed"


def _read_fields(fields: Json, found: Additions, harmless: Set[str]) -> None:
    for name, value in fields.items():
        if name in HARMLESS_FIELDS or value is None or value is False or value in ("", []):
            continue
        if name in CONVERSATION_FIELDS:
            _read_items(value, found, harmless)
        elif name in ("extra_body", "google") and isinstance(value, dict):  # where Gemini takes its own
            _read_fields(value, found, harmless)
        elif not _read_known_field(name, value, found) and not _is_plain_number(name, value):
            _note_unknown(name, value, found, harmless)


def _read_known_field(name: str, value: Any, found: Additions) -> bool:
    """Note what a field asks for. Return False if sayso does not know the field in this form."""
    match name, value:
        case "tools", list():
            found.tools += _provider_tools(value)
        case "tools", _:
            found.unknown.add(name)
        case "plugins", list():
            found.tools += _plugin_tools(value)
        case ("previous_response_id", earlier) | ("thread", {"previous_message_id": str(earlier)}):
            # With two ids there is no telling which one the provider reads.
            found.has_stored_input |= found.continues is not None
            found.continues = str(earlier)
        case ("thread", {"type": "create"}) | ("multi_agent", {"enabled": False}):
            pass
        case ("search_parameters", {"mode": "off"}) | ("prompt", str() | list()):
            pass
        case "conversation" | "thread" | "cached_content", _:
            found.has_stored_input = True
        case "resumption", dict():
            found.has_stored_input |= bool(value.get("token"))
        case "prompt", dict():  # a stored prompt, which may bring tools of its own
            found.has_stored_input = True
            found.tools.append(HostedTool("prompt"))
        case "multi_agent", _:
            found.tools.append(HostedTool("multi_agent"))
        case "context_management", _:
            if "compact" in str(value):
                found.tools.append(HostedTool("compact"))
        case _ if name in _TOOL_FIELDS:
            found.tools.append(HostedTool(_TOOL_FIELDS[name]))
        case _ if _PERPLEXITY_OPTION.fullmatch(name):
            found.tools.append(HostedTool("web_search"))
        case _:
            return False
    return True


def _is_plain_number(name: str, value: Any) -> bool:
    """A number is a setting such as `min_p`, unless its name says that it is an id or is about a tool."""
    is_number = type(value) in (int, float)
    return is_number and not name.lower().endswith("id") and not _SOUNDS_LIKE_A_TOOL.search(name)


def _note_unknown(name: object, value: Any, found: Additions, harmless: Set[str]) -> None:
    """Note an unknown field or type. It also counts as a provider's tool if it looks like one."""
    name = _recordable(name)
    if name in harmless:
        return
    found.unknown.add(name)
    # An item that records a past call, or its result, offers no tool.
    if _SOUNDS_LIKE_A_TOOL.search(name) and not name.endswith(("_call", "_output", "_use", "_result")):
        found.tools.append(HostedTool(name))
    elif isinstance(value, dict):
        found.tools += _provider_tools(value.get("tools"))


def _read_model_names(request: Json, model: str, found: Additions) -> None:
    names = [model, request.get("model")]
    if isinstance(fallbacks := request.get("models"), list):
        names += fallbacks
    for name in {name.lower() for name in names if isinstance(name, str)}:
        is_perplexity = _PERPLEXITY_MODEL.search(name) and request.get("disable_search") is not True
        if is_perplexity or _SEARCHING_MODEL.search(name):
            found.tools.append(HostedTool("web_search"))
        if "@preset/" in name:
            found.tools.append(HostedTool("prompt"))


def _read_items(items: Any, found: Additions, harmless: Set[str]) -> None:
    """Read messages, input items or content blocks. Text, arguments and tools' results are not searched."""
    for item in _objects(items):
        kind = item.get("type")
        if kind == "item_reference" or (kind is None and item.keys() <= {"id", "type"}):
            found.has_stored_input = True
        elif kind is not None and not (isinstance(kind, str) and kind in KNOWN_TYPES):
            _note_unknown(kind, item, found, harmless)
            continue
        if "tools" in item or kind in ("tool_addition", "compaction"):
            found.tools += _tools_in_item(item)
        if kind in (None, "message") and isinstance(content := item.get("content"), list):
            _read_items(content, found, harmless)


def _tools_in_item(item: Json) -> Iterator[HostedTool]:
    """Find the provider's tools that are declared in the middle of a conversation."""
    match item:
        case {"type": "tool_addition", "tool": {"definition": definition}}:
            yield from _provider_tools([definition])
        case {"type": "compaction"}:  # which is signed, so no limit can be written into it
            for change in _objects(item.get("tool_changes")):
                yield from (HostedTool(tool.kind) for tool in _tools_in_item(change))
        case {"tools": dict(update)}:
            for entry in _objects(update.get("add")) + _objects(update.get("replace")):
                yield from _provider_tools([entry.get("definition") or entry.get("reference") or entry])
        case {"tools": tools}:
            yield from _provider_tools(tools)


def _provider_tools(tools: Any) -> Iterator[HostedTool]:
    """Pick out the provider's tools. A type that is not known to be the client's is taken for one."""
    for tool in _objects(tools):
        kind = tool.get("type")
        if kind == "namespace":
            yield from _provider_tools(tool.get("tools"))
        elif kind:
            if not _is_run_by_client(str(kind), tool):
                yield HostedTool(_TOOL_VERSION.sub("", _recordable(kind)), tool)
        elif "name" not in tool and "function" not in tool:  # Gemini's form: {"google_search": {}}
            keys = [key for key, value in tool.items() if isinstance(value, dict)]
            yield from (HostedTool(_recordable(key)) for key in keys if not _is_gemini_client_tool(key))


def _is_gemini_client_tool(key: str) -> bool:
    return key.replace("_", "").lower() in ("functiondeclarations", "computeruse")


def _is_run_by_client(kind: str, tool: Json) -> bool:
    if kind in ("tool_search", "video_read"):
        return tool.get("execution") == "client"
    if kind == "shell":
        environment = tool.get("environment")
        return not environment or (isinstance(environment, dict) and environment.get("type") == "local")
    return bool(_CLIENT_TOOL.fullmatch(kind))


def _plugin_tools(plugins: list[Any]) -> Iterator[HostedTool]:
    for plugin in plugins:
        settings = plugin if isinstance(plugin, dict) else {"id": plugin}
        name = _recordable(settings.get("id"))
        if settings.get("enabled") is not False and (kind := _PLUGINS.get(name, name)):
            yield HostedTool(kind)
