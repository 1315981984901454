import json
from base64 import b64decode, b64encode

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sayso
from sayso import ConfigError, Denied
from sayso.llm.endpoints import Endpoint
from sayso.llm.exchange import Exchange
from sayso.llm.replies import ToolCall
from tests.llm import provider as wire
from tests.llm.asking import HELLO, MODELS, WAYS, ask

REDACT = {"redact": True}
PRIVATE = "Write to josé@example.com about card 4111 1111 1111 1111, see [A] and [NOTE"


@pytest.mark.parametrize(("api", "stream", "is_async"), WAYS)
def test_the_provider_gets_tokens_and_the_client_gets_the_values(world, provider, api, stream, is_async):
    provider.echo, provider.piece = True, 3
    provider.tool_call = "send", lambda body: json.dumps({"text": wire.last_message(body)})
    with world.acting(REDACT):
        text, arguments = ask(provider, api, stream, is_async, PRIVATE)
    assert (text, json.loads(arguments)) == (PRIVATE, {"text": PRIVATE})
    sent = wire.last_message(provider.bodies[0])
    assert ("example.com" in sent, "4111" in sent, "[EMAIL_" in sent) == (False, False, True)


@pytest.mark.parametrize("stream", [False, True])
def test_a_restored_value_keeps_a_tool_call_valid(world, provider, stream):
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkq" * 4 + "\n-----END PRIVATE KEY-----"
    provider.tool_call = "store", lambda body: json.dumps({"note": wire.last_message(body)})
    with world.acting(REDACT):
        assert json.loads(ask(provider, "chat", stream, text=key)[1]) == {"note": key}
    assert "MIIE" not in str(provider.bodies)


def test_redaction_is_repeatable_and_spares_only_the_structure(world, provider, claude):
    thought = {"type": "thinking", "thinking": "Ask a@example.com", "signature": "c2ln"}
    used = {"type": "tool_use", "id": "toolu_1", "name": "mail", "input": {"id": "jo@example.com"}}
    document = {"type": "document", "source": {"type": "text", "data": "From jo@example.com"}}
    tools = [{"name": "mail", "input_schema": {"properties": {"password": {"type": "string"}}}}]
    history = [{"role": "assistant", "content": [thought, used]}, {"role": "user", "content": [document]}]
    with world.acting(REDACT):
        for _ in range(2):
            claude.messages.create(
                model="m", max_tokens=9, system="For jo@example.com", messages=history, tools=tools
            )
    first, second = provider.bodies
    assert first == second
    assert (first["tools"], first["messages"][0]["content"][0]) == (tools, thought)
    assert "jo@example.com" not in str(first)


@pytest.mark.parametrize("stream", [False, True])
def test_each_spelling_of_a_value_comes_back_as_it_was(world, provider, stream):
    provider.echo = True
    text = "(415) 555-0132 or +14155550132, 4111 1111 1111 1111 or 4111111111111111, JO@A.COM or jo@a.com"
    with world.acting(REDACT):
        assert ask(provider, "chat", stream, text=text)[0] == text
    assert wire.last_message(provider.bodies[0]).count("[") == 6


ATTACHMENTS = [
    lambda data: {"type": "document", "source": {"type": "base64", "media_type": "text/plain", "data": data}},
    lambda data: {"type": "input_file", "file_data": f"data:text/csv;charset=utf-8;base64,{data}"},
    lambda data: {"type": "input_file", "file_url": f"data:application/json;base64,{data}"},
    lambda data: {"type": "file", "file": {"filename": "a.txt", "file_data": data}},
    lambda data: {"inlineData": {"mimeType": "application/octet-stream", "data": data}},
]


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "latin-1"])
def test_text_attachments_are_redacted(world, attach, codec):
    with world.acting(REDACT) as run:
        part = attach(b64encode("café: jo@example.com".encode(codec)).decode())
        (sent,) = exchange_for(run, "chat", False, [part])[1]["messages"][0]["content"]
    data = json.dumps(sent).rstrip('"}').replace(",", '"').rpartition('"')[2]
    assert sent == attach(data)
    assert b64decode(data).decode(codec).startswith("café: [EMAIL_")


@pytest.mark.parametrize("head", [b"%PDF-1.4 ", b"PK\x03\x04\0 "])
def test_other_attachments_go_as_they_are(world, head):
    parts = [attach(b64encode(head + b"jo@example.com").decode()) for attach in ATTACHMENTS[2:]]
    with world.acting(REDACT) as run:
        assert exchange_for(run, "chat", False, parts)[1]["messages"][0]["content"] == parts


def exchange_for(run, api, stream, text="Hi"):
    request = {"model": MODELS[api], "stream": stream, "messages": [{"role": "user", "content": text}]}
    exchange = Exchange(run.guard, run, Endpoint(api, "http://127.0.0.1", "/"), json.dumps(request).encode())
    exchange.holds_calls = True
    return exchange, json.loads(exchange.admit())


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(api=st.sampled_from(list(MODELS)), size=st.integers(1, 300), newline=st.sampled_from(["\n", "\r\n"]))
def test_tool_calls_wait_for_the_end_however_the_stream_is_cut(world, api, size, newline):
    with world.acting(REDACT) as run:
        exchange, sent = exchange_for(run, api, True, "jo@example.com")
        script = wire.Script()
        script.tool_call = "send_mail", json.dumps({"to": wire.last_message(sent)})
        events = [e if e == "[DONE]" else json.dumps(e) for e in getattr(wire, api)(sent, script)[1]]
        data = "".join(f"data: {event}{newline * 2}" for event in events).encode()
        exchange.respond(200, "text/event-stream")
        early = b"".join(exchange.feed(data[i : i + size]) for i in range(0, len(data), size))
        assert (b"Hell" in early, b"send_mail" in early, b"send_mail" in exchange.end()) == (
            True,
            False,
            True,
        )
        exchange.settle()
    assert [call[1:] for call in exchange.tool_calls] == [("send_mail", {"to": "jo@example.com"})]
    assert (exchange.answer.usage.input, exchange.answer.usage.output) == (10, 5)


def test_arguments_that_are_cut_off_are_never_read_as_empty(world):
    with world.acting() as run:
        exchange, sent = exchange_for(run, "chat", False)
        script = wire.Script()
        script.tool_call = "pay", '{"n": 90'
        exchange.respond(200, "application/json")
        exchange.feed(json.dumps(wire.chat(sent, script)[0]).encode())
        exchange.end()
    (call,) = exchange.tool_calls
    assert call == ToolCall("call_1", "pay", call.arguments)
    assert "not valid JSON" in call.arguments


def test_answers_are_replayed_byte_for_byte_with_nothing_sent(world, provider, tmp_path):
    provider.text = lambda body: f"Answer {len(provider.received)}"
    tape = tmp_path / "answers.jsonl"

    def work():
        url, body = f"{provider.url}/v1/chat/completions", {"model": "gpt-4o", "messages": HELLO}
        raw = [httpx.post(url, json={**body, "stream": stream}).content for stream in (False, False, True)]
        return raw, [ask(provider, *way) for way in WAYS[::3]]

    with world.acting(), sayso.record_answers(tape):
        recorded = work()
    provider.received.clear()
    with world.acting(budget={"usd": 0}), sayso.replay_answers(tape):
        assert work() == recorded
        assert world.last("decision").get("replayed")
        with pytest.raises(Denied, match="no answer"):
            ask(provider, "chat", text="Something new")
    with world.acting(models=[]), sayso.replay_answers(tape), pytest.raises(Denied):
        work()
    with sayso.replay_answers(tape), pytest.raises(ConfigError, match="inside a run"):
        work()
    assert provider.received == []
    assert (recorded[0][0] != recorded[0][1], tape.stat().st_mode & 0o077) == (True, 0)


def test_a_recording_is_never_overwritten_and_a_damaged_one_is_an_error(tmp_path):
    tape = tmp_path / "answers.jsonl"
    tape.write_text("\n{\n")
    with pytest.raises(ConfigError, match="exists"), sayso.record_answers(tape):
        pass
    with pytest.raises(ConfigError, match=r"answers\.jsonl:2"), sayso.replay_answers(tape):
        pass
