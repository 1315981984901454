"""Requests that ask a provider to add something, and ordinary ones that do not."""

import anthropic
import openai

from tests.llm.asking import HELLO, MODELS

SEARCH = {"type": "web_search"}
CLAUDE_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": CLAUDE_SEARCH}}
FUNCTION = {"type": "function", "name": "pay", "parameters": {}}


def after_hello(*items):
    return {"input": [*HELLO, *items]}


# Every way to ask for a search, other than `tools`.
SEARCHES = {
    "additional_tools": (
        "responses",
        after_hello({"type": "additional_tools", "role": "developer", "tools": [SEARCH]}),
    ),
    "tool_search_output": ("responses", after_hello({"type": "tool_search_output", "tools": [SEARCH]})),
    "added by an update": (
        "responses",
        after_hello({"type": "configuration_update", "tools": {"add": [{"definition": SEARCH}]}}),
    ),
    "restored by an update": (
        "responses",
        after_hello({"type": "configuration_update", "tools": {"replace": [{"reference": SEARCH}]}}),
    ),
    "namespace": ("responses", {"tools": [{"type": "namespace", "name": "all", "tools": [SEARCH]}]}),
    "tool_addition": ("messages", {"messages": [*HELLO, {"role": "system", "content": [ADDITION]}]}),
    "compaction": (
        "messages",
        {
            "messages": [
                {"role": "assistant", "content": [{"type": "compaction", "tool_changes": [ADDITION]}]}
            ]
        },
    ),
    "plugins": ("chat", {"plugins": [{"id": "response-healing"}, {"id": "web"}]}),
    "plugins for messages": ("messages", {"plugins": [{"id": "web"}]}),
    "online": ("chat", {"model": "openai/gpt-4o:online"}),
    "sonar": ("chat", {"model": "sonar-pro"}),
    "sonar behind a router": ("chat", {"model": "perplexity/sonar"}),
    "a search option": ("chat", {"search_domain_filter": ["example.com"]}),
    "enable_search": ("chat", {"enable_search": True}),
}

STORED = {
    "thread": ("messages", {"thread": {"type": "continue", "previous_message_id": "msg_unseen"}}),
    "resumption": ("messages", {"resumption": {"type": "enabled", "token": "abc"}}),
    "response": ("responses", {"previous_response_id": "resp_unseen"}),
    "conversation": ("responses", {"conversation": "conv_1"}),
    "item": ("responses", after_hello({"type": "item_reference", "id": "msg_0"})),
    "item with no type": ("responses", after_hello({"id": "msg_0"})),
    "cached content": ("chat", {"extra_body": {"google": {"cached_content": "cachedContents/1"}}}),
}

UNKNOWN = {
    "memory": ("chat", {"memory": {"store": "team"}}),
    "recall": ("messages", {"recall": True}),
    "chat_id": ("chat", {"chat_id": 7}),
    "notebook": ("responses", after_hello({"type": "notebook", "id": "nb_1"})),
    "saved_turns": ("messages", {"messages": [{"role": "user", "content": [{"type": "saved_turns"}]}]}),
}


def text_parts(*texts, kind="text"):
    return [{"type": kind, "text": text} for text in texts]


def like_claude_code(*texts):
    return {
        "system": [{"type": "text", "text": "You write code.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": text_parts("<system-reminder>\nIt is Monday.\n</system-reminder>", *texts),
            },
            {"role": "system", "content": "The shell is bash.", "output_config": {"effort": "medium"}},
        ],
        "tools": [{"name": "pay", "input_schema": {"type": "object"}, "defer_loading": True}],
        "metadata": {"user_id": "one"},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "medium"},
    }


def like_codex(*texts):
    namespace = {
        "type": "namespace",
        "name": "functions",
        "tools": [FUNCTION, {"type": "custom", "name": "edit"}],
    }
    return {
        "input": [
            {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [namespace]},
            {
                "type": "message",
                "role": "developer",
                "content": text_parts("You write code.", kind="input_text"),
            },
            {
                "type": "message",
                "id": "msg_0",
                "role": "user",
                "content": text_parts(*texts, kind="input_text"),
            },
        ],
        "tools": [{"type": "tool_search", "execution": "client"}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low", "context": "all_turns"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "one",
        "text": {"verbosity": "low"},
        "client_metadata": {"thread_id": "one"},
    }


def ordinary(text):
    """Requests to which the provider adds nothing, each with `text` as the user's words."""
    said = [{"role": "user", "content": text}]
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "pay"}}
    return {
        "Claude Code": ("messages", like_claude_code(text)),
        "Codex": ("responses", like_codex(text)),
        "a new thread": ("messages", {"messages": said, "thread": {"type": "create"}}),
        "a tool is removed": ("messages", {"messages": [*said, {"role": "system", "content": [removal]}]}),
        "effort changes": (
            "responses",
            {"input": [*said, {"type": "configuration_update", "reasoning": {}}]},
        ),
        "a local server": ("chat", {"messages": said, "min_p": 0.1, "chat_template_kwargs": {"think": True}}),
        "switched off": ("chat", {"messages": said, "memory": None, "enable_search": False, "plugins": []}),
        "a router": (
            "chat",
            {"messages": said, "provider": {"sort": "price"}, "plugins": [{"id": "moderation"}]},
        ),
        "sonar with no search": ("chat", {"messages": said, "model": "sonar", "disable_search": True}),
    }


def send(url, api, fields, key="test"):
    """Send a request through the provider's own SDK."""
    options = {"model": MODELS[api], "extra_body": fields}
    if api == "messages":
        with anthropic.Anthropic(base_url=url, api_key=key, max_retries=0) as client:
            return client.messages.create(messages=HELLO, max_tokens=100, **options)
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        if api == "chat":
            return client.chat.completions.create(messages=HELLO, max_completion_tokens=100, **options)
        return client.responses.create(input=HELLO, max_output_tokens=100, **options)
