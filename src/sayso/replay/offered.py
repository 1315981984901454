"""The tools that a log says the model was offered. Their descriptions and schemas help to draft a policy.

A definition grants nothing and is never a call, so one that cannot be read is skipped.
"""

from typing import Any, NamedTuple

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")


class OfferedTool(NamedTuple):
    """A tool's definition."""

    name: str
    description: str
    properties: dict[str, Any]  # the JSON Schema of each argument


def offered_tools(definitions: Any) -> tuple[OfferedTool, ...]:
    """Read a request's `tools`, as OpenAI, Anthropic, Gemini or OpenTelemetry spell them."""
    tools: list[OfferedTool] = []
    for definition in definitions if isinstance(definitions, list) else ():
        match definition:
            case {"functionDeclarations": list(listed)} | {"function_declarations": list(listed)}:
                tools += [_tool(each) for each in listed if isinstance(each, dict)]
            case {"function": dict(function)}:
                tools.append(_tool(function))
            case {"name": str()}:
                tools.append(_tool(definition))
    return tuple(tools)


def _tool(definition: dict[str, Any]) -> OfferedTool:
    properties = {}
    for key in _SCHEMA_KEYS:
        match definition.get(key):
            case {"properties": dict(given)}:
                properties = given
    return OfferedTool(str(definition.get("name")), str(definition.get("description") or ""), properties)
