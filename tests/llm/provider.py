"""A model provider on loopback: chat, completions, responses, embeddings and messages, streamed or not.

`with Provider() as provider:` serves from a thread, and `python -m tests.llm.provider [PORT]` as a process
that prints its URL. Set an attribute to script every answer, or send the same names as JSON in an `x-script`
header to script one. Like the real ones, it answers 400 to sampling settings that a model rejects.
"""

import asyncio
import gzip
import json
import sys
import threading
from types import SimpleNamespace
from typing import NamedTuple

from aiohttp import web


class Received(NamedTuple):
    path: str
    headers: dict
    body: dict | None
    data: bytes


class Script:
    text = "Hello there."  # or a function of the request's body
    echo = False  # answer with the last message
    tool_call = None  # a name, and arguments as JSON text or a function of the body that gives it
    usage = (10, 5)  # input and output tokens, a function of the body that gives them, or None for none
    more_usage = None  # further members of the usage object
    status = 200
    delay = 0  # seconds before the answer
    pause = 0  # seconds between events
    piece = 4  # characters in each event
    cut_after = None  # drop the connection after this many events
    compress = False
    hang_up = False  # drop the connection before the headers
    error_after = None  # end the stream with an error event after this many events
    service_tier = None  # the tier that OpenAI's APIs report
    late_choice = False  # the chunk with the usage repeats the choice, with an empty delta
    more_output = ()  # further items in the output of a response


def rejected(path, body):
    model, sampling = str(body.get("model")), {"temperature", "top_p", "top_k"} & body.keys()
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    reasons = effort != "none" and (effort or model in ("o3", "gpt-5", "gpt-5.5"))
    if sampling and (reasons or "thinking" in body or model in ("claude-opus-4-7", "claude-sonnet-5")):
        return min(sampling)
    if model.startswith("claude") and sampling >= {"temperature", "top_p"}:
        return "top_p"
    if "seed" in body and path in ("responses", "messages", "embeddings"):
        return "seed"
    return "max_tokens" if reasons and "max_tokens" in body else None


def pieces(text, size):
    return [text[i : i + size] for i in range(0, len(text), size)]


def usage_of(script, read, wrote):
    if script.usage is None:
        return None
    counts = {f"{read}_tokens": script.usage[0], f"{wrote}_tokens": script.usage[1]}
    return {**counts, "total_tokens": sum(script.usage), **(script.more_usage or {})}


def served(script):
    return {"service_tier": script.service_tier} if script.service_tier else {}


def error_event(api):
    error = {"type": "overloaded_error", "message": "Overloaded"}
    if api == "responses":
        return {"type": "response.failed", "response": {"id": "resp_1", "error": error, "usage": None}}
    return {"type": "error", "error": error} if api == "messages" else {"error": error}


def chat(body, script):
    head = {"id": "chatcmpl-1", "created": 1, "model": body["model"], **served(script)}
    usage, message = usage_of(script, "prompt", "completion"), {"role": "assistant", "content": script.text}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(script.text, script.piece))]
    if script.tool_call:
        name, arguments = script.tool_call
        call = {"id": "call_1", "type": "function"}
        message["tool_calls"] = [{**call, "function": {"name": name, "arguments": arguments}}]
        deltas.append({"tool_calls": [{"index": 0, **call, "function": {"name": name, "arguments": ""}}]})
        for piece in pieces(arguments, script.piece):
            deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    finish = "tool_calls" if script.tool_call else "stop"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    chunk = {**head, "object": "chat.completion.chunk", "usage": None}
    events = [{**chunk, "choices": [choice]} for choice in choices]
    if usage and body.get("stream_options", {}).get("include_usage"):
        late = [{"index": 0, "delta": {"content": ""}, "finish_reason": None}] if script.late_choice else []
        events.append({**chunk, "choices": late, "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def completions(body, script):
    choice = {"index": 0, "text": script.text, "finish_reason": "stop"}
    whole = {"id": "cmpl-1", "choices": [choice], "usage": usage_of(script, "prompt", "completion")}
    return whole, [whole, "[DONE]"]


def responses(body, script):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"], "output": []}
    part = {"type": "output_text", "text": script.text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    at, output = {"item_id": "msg_1", "output_index": 0, "content_index": 0}, [item]
    events = [
        {"type": "response.created", "response": {**head, "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **at, "part": {**part, "text": ""}},
        *(
            {"type": "response.output_text.delta", **at, "delta": p}
            for p in pieces(script.text, script.piece)
        ),
        {"type": "response.output_text.done", **at, "text": script.text},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]
    if script.tool_call:
        name, arguments = script.tool_call
        call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name}
        output.append({**call, "arguments": arguments})
        delta = {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "output_index": 1}
        events += [
            {"type": "response.output_item.added", "output_index": 1, "item": {**call, "arguments": ""}},
            *({**delta, "delta": piece} for piece in pieces(arguments, script.piece)),
            {"type": "response.output_item.done", "output_index": 1, "item": output[1]},
        ]
    for more in script.more_output:
        events.append({"type": "response.output_item.done", "output_index": len(output), "item": more})
        output.append(more)
    if body.get("background") and not body.get("stream"):
        return {**head, "status": "queued", "usage": None}, []
    whole = {**head, "status": "completed", "output": output, "usage": usage_of(script, "input", "output")}
    whole |= served(script)
    return whole, [*events, {"type": "response.completed", "response": whole}]


def messages(body, script):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    usage, content = usage_of(script, "input", "output"), [{"type": "text", "text": script.text}]
    events = [
        {"type": "message_start", "message": {**head, "usage": usage and {**usage, "output_tokens": 1}}}
    ]

    def block(index, start, kind, key, text):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        for piece in pieces(text, script.piece):
            events.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
            )
        events.append({"type": "content_block_stop", "index": index})

    block(0, {"type": "text", "text": ""}, "text_delta", "text", script.text)
    if script.tool_call:
        name, arguments = script.tool_call
        call = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
        block(1, call, "input_json_delta", "partial_json", arguments)
        content.append(call if body.get("stream") else {**call, "input": json.loads(arguments)})
    stop = {"stop_reason": "tool_use" if script.tool_call else "end_turn"}
    closing = {"type": "message_delta", "delta": stop, "usage": usage and {"output_tokens": script.usage[1]}}
    return {**head, **stop, "content": content, "usage": usage}, [*events, closing, {"type": "message_stop"}]


def embeddings(body, script):
    usage = script.usage and {"prompt_tokens": script.usage[0], "total_tokens": script.usage[0]}
    data = [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}]
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}, []


def last_message(body):
    said = body.get("messages") or body.get("input") or body.get("prompt")
    return said if isinstance(said, str) else said[-1]["content"]


class Provider(Script):
    """Any other path answers `ok`, and `/redirect?to=URL` redirects."""

    def __init__(self, port=0, *, keeps=True):
        self.received, self._port, self._keeps = [], port, keeps

    @property
    def bodies(self):
        return [request.body for request in self.received]

    def _script(self, request, body):
        script = SimpleNamespace(**{name: getattr(self, name) for name in vars(Script) if name[0] != "_"})
        vars(script).update(json.loads(request.headers.get("x-script", "{}")))
        text = last_message if script.echo else script.text
        script.text = text(body) if callable(text) else text
        if callable(script.usage):
            script.usage = script.usage(body)
        if script.tool_call and callable(script.tool_call[1]):
            script.tool_call = script.tool_call[0], script.tool_call[1](body)
        return script

    async def _handle(self, request):
        data = await request.read()
        body = json.loads(data) if data[:1] == b"{" else None
        if self._keeps:
            self.received.append(Received(request.path, dict(request.headers), body, data))
        if request.path == "/redirect":
            return web.Response(status=307, headers={"location": request.query["to"]})
        last = "chat" if request.path.endswith("/chat/completions") else request.path.rpartition("/")[2]
        api = {f.__name__: f for f in (chat, completions, responses, messages, embeddings)}.get(last)
        if not (api and body and "model" in body and request.path != "/api/chat"):
            return web.Response(text="ok")
        script = self._script(request, body)
        if script.delay:
            await asyncio.sleep(script.delay)
        if script.hang_up:
            request.transport.close()
            return web.Response()
        if (setting := rejected(last, body)) or script.status != 200:
            error = {
                "type": "provider_error",
                "message": f"unsupported: {setting}" if setting else "scripted",
            }
            return web.json_response({"error": error}, status=400 if setting else script.status)
        whole, events = api(body, script)
        if script.error_after is not None:
            events = [*events[: script.error_after], error_event(last)]
        if body.get("stream"):
            return await self._stream(request, events, script)
        if script.compress:
            headers = {"content-encoding": "gzip", "content-type": "application/json"}
            return web.Response(body=gzip.compress(json.dumps(whole).encode()), headers=headers)
        return web.json_response(whole)

    async def _stream(self, request, events, script):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        try:
            await response.prepare(request)
            for event in events[: script.cut_after]:
                name = f"event: {event['type']}\n" if "type" in event else ""
                await response.write(
                    f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
                )
                if script.pause:
                    await asyncio.sleep(script.pause)
            if script.cut_after is not None:
                request.transport.close()
        except ConnectionError:
            pass
        return response

    async def _start(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self.host}"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


if __name__ == "__main__":
    with Provider(int(sys.argv[1]) if sys.argv[1:] else 0, keeps=False) as provider:
        print(provider.url, flush=True)
        threading.Event().wait()
