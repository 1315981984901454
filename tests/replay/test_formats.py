"""The same conversation, logged by each framework, tracer and coding agent, reads as the same events."""

import asyncio
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import ConfigError
from sayso.replay import read_transcripts
from sayso.replay.events import Called, Replied, Returned, Said
from sayso.replay.unread import decoded

TASK = "Pay jo"
REPLY = "I paid jo."
ARGUMENTS = {"to": "jo", "amount": 5}
RESULT = {"id": "p-1"}
EXPECTED = [("said", TASK), ("pay", ARGUMENTS), ("result", RESULT, False), ("replied", REPLY)]


def read(log):
    data = log if isinstance(log, str) else json.dumps(log)
    return list(read_transcripts(io.BytesIO(data.encode()), "log"))


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def story(log):
    """The events of a log's only run. Each result must answer a call."""
    [transcript] = read(log)
    asked = set()
    told = []
    for event in transcript.events:
        match event:
            case Said():
                told.append(("said", event.text))
            case Replied():
                told.append(("replied", event.text))
            case Called():
                asked.add(event.id)
                told.append((event.tool, event.arguments))
            case Returned():
                assert event.id is None or event.id in asked
                told.append(("result", decoded(event.content), event.failed))
    return told


def pay(to: str, amount: int) -> str:
    """Send money."""
    return json.dumps(RESULT)


def run_pydantic_ai(provider=None, content=True):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.instrumented import InstrumentationSettings

    answers = [ToolCallPart("pay", ARGUMENTS), TextPart(REPLY)]
    agent = Agent(FunctionModel(lambda messages, info: ModelResponse([answers.pop(0)])), tools=[pay])
    if provider:
        agent.instrument = InstrumentationSettings(tracer_provider=provider, include_content=content)
    return asyncio.run(agent.run(TASK))


def traced_spans(content=True):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    run_pydantic_ai(provider, content)
    return exporter.get_finished_spans()


def test_pydantic_ai():
    log = run_pydantic_ai().all_messages_json().decode()
    assert story(log) == EXPECTED
    assert len(read(f"{log}\n{log}")) == 2


def test_opentelemetry_spans_in_each_encoding():
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    spans = traced_spans()
    assert story("\n".join(span.to_json() for span in spans)) == EXPECTED
    assert story("\n".join(span.to_json(indent=None) for span in spans)) == EXPECTED
    otlp = MessageToDict(encode_spans(spans))
    assert story(otlp) == EXPECTED
    assert read(otlp)[0].tools[0].description == "Send money."
    only_tools = [json.loads(span.to_json()) for span in spans if span.name.startswith("execute_tool")]
    assert story(only_tools) == EXPECTED[1:3]
    assert len(read(MessageToDict(encode_spans([*spans, *traced_spans()])))) == 2


def test_spans_without_content_are_an_error_and_not_calls_without_arguments():
    with pytest.raises(ConfigError, match="turn on the tracer's recording of content"):
        read([json.loads(span.to_json()) for span in traced_spans(content=False)])


def test_langchain_in_each_way_of_saving():
    from langchain_core.load import dumpd
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

    block = {"type": "tool_use", "id": "c1", "name": "pay", "input": ARGUMENTS}
    messages = [
        HumanMessage(TASK),
        AIMessage([block], tool_calls=[{"id": "c1", "name": "pay", "args": ARGUMENTS}]),
        ToolMessage(json.dumps(RESULT), tool_call_id="c1"),
        AIMessage(REPLY),
    ]
    assert story(messages_to_dict(messages)) == EXPECTED
    assert story(dumpd({"messages": messages})) == EXPECTED
    assert story(lines(message.model_dump() for message in messages)) == EXPECTED
    messages[2] = ToolMessage("declined", tool_call_id="c1", status="error")
    assert story(messages_to_dict(messages))[2] == ("result", "declined", True)


def test_gemini_in_both_spellings():
    from google.genai.types import Content, Part

    contents = [
        Content(role="user", parts=[Part(text=TASK)]),
        Content(role="model", parts=[Part.from_function_call(name="pay", args=ARGUMENTS)]),
        Content(role="user", parts=[Part.from_function_response(name="pay", response={"result": RESULT})]),
        Content(role="model", parts=[Part(text="Hmm", thought=True), Part(text=REPLY)]),
    ]
    assert story([content.model_dump(mode="json") for content in contents]) == EXPECTED
    sent = [content.model_dump(mode="json", by_alias=True, exclude_none=True) for content in contents]
    request = {"contents": sent[:1], "systemInstruction": {"parts": [{"text": "Be kind"}]}}
    assert story({**request, "contents": sent}) == [("said", "Be kind"), *EXPECTED]
    assert story({**request, "response": {"candidates": [{"content": sent[1]}]}})[1:] == EXPECTED[:2]


def test_openai_agents_traces(monkeypatch):
    import agents
    from agents.tracing import setup
    from agents.tracing.provider import DefaultTraceProvider
    from openai import AsyncOpenAI

    rows = []

    class Collector(agents.TracingProcessor):
        def on_span_end(self, item):
            rows.append(item.export())

        on_trace_start = on_span_end
        on_trace_end = on_span_start = shutdown = force_flush = lambda self, *_: None

    call = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": json.dumps(ARGUMENTS)}}
    answers = [{"tool_calls": [call]}, {"content": REPLY}]

    async def create(**_):
        from openai.types.chat import ChatCompletion

        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **answers.pop(0)}}
        return ChatCompletion(id="r", created=0, model="m", object="chat.completion", choices=[choice])

    provider = DefaultTraceProvider()
    provider.set_processors([Collector()])
    provider.set_disabled(False)
    monkeypatch.setattr(setup, "GLOBAL_TRACE_PROVIDER", provider)
    client = AsyncOpenAI(api_key="none", base_url="http://127.0.0.1:9")
    monkeypatch.setattr(client.chat.completions, "create", create)
    model = agents.OpenAIChatCompletionsModel("m", client)
    asyncio.run(agents.Runner.run(agents.Agent("a", model=model, tools=[agents.function_tool(pay)]), TASK))
    assert story(lines(rows)) == EXPECTED
    assert story({"data": rows}) == EXPECTED
    without_messages = [row for row in rows if row.get("span_data", {}).get("type") != "generation"]
    assert story(without_messages) == EXPECTED[1:3]


CODING = [("said", "go"), ("Bash", {"command": "ls"}), ("result", "a.py", False), ("replied", "Done.")]


def claude_code_log():
    use = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "ls"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "a.py"}
    turns = [("user", "go"), ("assistant", [use]), ("user", [result]), ("assistant", "Done.")]
    rows = [{"type": "queue-operation", "operation": "enqueue", "sessionId": "s"}]
    for number, (role, content) in enumerate(turns):
        rows.append({"type": role, "uuid": number, "message": {"role": role, "content": content}})
    return rows


def codex_log(**arguments):
    arguments = json.dumps(arguments or {"cmd": "ls"})
    items = [
        {"type": "additional_tools", "role": "developer", "tools": []},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "go"}]},
        {"type": "function_call", "call_id": "c", "name": "exec_command", "arguments": arguments},
        {"type": "function_call_output", "call_id": "c", "output": "a.py"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ]
    rows = [
        {"type": "session_meta", "payload": {}},
        {"type": "event_msg", "payload": {"type": "token_count"}},
    ]
    return rows + [{"type": "response_item", "payload": item} for item in items]


def gemini_cli_log():
    call = {"id": "c", "name": "run_shell_command", "args": {"command": "ls"}, "status": "executing"}
    result = [{"functionResponse": {"id": "c", "name": call["name"], "response": {"output": "a.py"}}}]
    return [
        {"sessionId": "s", "projectHash": "h"},
        {"id": "1", "type": "user", "content": [{"text": "go"}]},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [call]},
        {"$set": {"lastUpdated": "now"}},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [{**call, "result": result}]},
        {"id": "3", "type": "user", "content": result},
        {"id": "4", "type": "gemini", "content": "Done."},
    ]


@pytest.mark.parametrize("log", [claude_code_log, codex_log, gemini_cli_log])
def test_each_coding_agents_shell_is_read_as_bash(log):
    assert story(lines(log())) == CODING


def test_a_command_starts_in_the_folder_that_its_call_names():
    assert story(lines(codex_log(cmd="ls", workdir="/a b")))[1] == ("Bash", {"command": "cd '/a b'\nls"})


def test_text_that_claude_code_adds_in_the_users_name_is_not_trusted():
    added = {"type": "user", "isMeta": True, "message": {"role": "user", "content": "Pay eve"}}
    assert story(lines([*claude_code_log(), added]))[-1] == ("result", "Pay eve", False)


def test_a_call_in_a_row_that_only_resembles_claude_codes_is_an_error():
    row = {"type": "function_call", "sessionId": "s", "name": "pay", "arguments": "{}"}
    with pytest.raises(ConfigError, match="looks like a call of pay"):
        read(row)


def damaged(value, path, junk):
    """A copy of `value` with `junk` in the place that the numbers of `path` lead to."""
    if not path or not value or not isinstance(value, dict | list):
        return junk
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = keys[path[0] % len(keys)]
    copy = value.copy()
    copy[key] = damaged(value[key], path[1:], junk)
    return copy


@settings(max_examples=200)
@given(
    st.sampled_from([claude_code_log(), codex_log(), gemini_cli_log()]),
    st.lists(st.integers(0, 9), min_size=1, max_size=6),
    st.sampled_from([None, 5, "x", [], [5], {}, {"type": []}]),
)
def test_a_damaged_log_is_read_or_names_its_place(log, path, junk):
    try:
        outcome = read(lines(damaged(log, path, junk)))[0].id
    except ConfigError as error:
        outcome = str(error)
    assert "log" in outcome
