"""A model on loopback that makes the calls in a script, one for each request, and then gives a fixed reply.

It speaks the three APIs that the clients use: Anthropic's Messages, OpenAI's Responses and Gemini's.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    """`calls` are (tool, arguments) pairs. `requests` keeps the body of each request that offered tools."""

    def __init__(self, calls, reply="Finished."):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls = list(calls)
        self.reply = reply
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = None
        if body.get("tools"):
            model.requests.append(body)
            call = model.calls.pop(0) if model.calls else None
        stream = _gemini
        if "/messages" in self.path:
            stream = _messages
        elif "/responses" in self.path:
            stream = _responses
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in stream(call, model.reply, f"call_{len(model.requests)}"):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def _messages(call, reply, call_id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "scripted"}
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": reply}
    if call:
        block = {"type": "tool_use", "id": call_id, "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if call else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def _responses(call, reply, call_id):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
    if call and isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": call_id, "name": call[0], "input": call[1]}
    elif call:
        item = {
            "type": "function_call",
            "call_id": call_id,
            "name": call[0],
            "arguments": json.dumps(call[1]),
        }
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.created", "response": {"id": f"resp_{call_id}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{call_id}", "usage": usage}}


def _gemini(call, reply, _call_id):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": reply}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
