"""These fail when an SDK adds a request field or a type of input.

Read what the SDK says of it. If it can add stored history or a tool that the provider runs, teach
`sayso.llm.hosted` to read it. Otherwise add it to `sayso.llm.vocabulary`.
"""

import importlib
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from typing_extensions import is_typeddict

from sayso.llm import vocabulary
from sayso.llm.hosted import additions_to

REQUESTS = [
    ("chat", "openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    ("completions", "openai.types.completion_create_params", "CompletionCreateParamsStreaming"),
    ("responses", "openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
    ("responses", "openai.types.beta.response_create_params", "ResponseCreateParamsStreaming"),
    ("messages", "anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
    ("messages", "anthropic.types.beta.message_create_params", "MessageCreateParamsStreaming"),
]


def fields_of(module, name):
    return get_type_hints(getattr(importlib.import_module(module), name))


def objects_in(annotation):
    """The fields of each TypedDict that an annotation allows, alone or in a list."""
    if is_typeddict(annotation):
        yield get_type_hints(annotation)
    elif get_origin(annotation) is not Literal:
        for member in get_args(annotation):
            yield from objects_in(member)


def literals_in(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {literal for member in get_args(annotation) for literal in literals_in(member)}


def types_in(annotation):
    """The types of messages and items, and of the blocks in a message's content."""
    found = set()
    for fields in objects_in(annotation):
        found |= literals_in(fields.get("type"))
        if "role" in fields:
            found |= types_in(fields.get("content"))
    return found


@pytest.mark.parametrize(("api", "module", "name"), REQUESTS)
def test_every_request_field_of_the_sdks_is_known(api, module, name):
    fields = fields_of(module, name)
    assert "model" in fields
    request = {key: {"some": "value"} for key in fields} | {"tools": [{"name": "mine"}]}
    assert additions_to(api, request).unknown == set()


@pytest.mark.parametrize(("api", "module", "name"), [each for each in REQUESTS if each[0] != "completions"])
def test_every_type_of_input_of_the_sdks_is_known(api, module, name):
    fields = fields_of(module, name)
    types = types_in(fields["input" if api == "responses" else "messages"])
    assert len(types) > 3
    assert types - vocabulary.KNOWN_TYPES == set()


def test_every_type_of_tool_of_the_sdks_has_been_sorted():
    kinds = set()
    for api, module, name in REQUESTS:
        fields = fields_of(module, name)
        tools = [{"type": kind} for kind in types_in(fields.get("tools"))]
        kinds |= additions_to(api, {"tools": tools}).kinds
    assert kinds == {
        "advisor", "clock", "code_execution", "code_interpreter", "file_search", "image_generation", "mcp",
        "programmatic_tool_calling", "tool_search", "video_read", "wait", "web_fetch", "web_search",
    }  # fmt: skip
