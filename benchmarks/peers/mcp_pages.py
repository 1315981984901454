"""An MCP server that answers at once with a page of text: on standard streams, or with `http` on a port."""

import json
import sys
from pydoc_data.topics import topics

TEXT = " ".join(" ".join(topics.values()).split()) * 2
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "size": {"type": "integer"}}}
ABOUT = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "pages", "version": "1"}}
at = 0


def answer(line):
    global at
    request = json.loads(line)
    if request["method"] == "tools/call":
        at = (at + 7919) % (len(TEXT) // 2)
        page = TEXT[at : at + request["params"]["arguments"]["size"]]
        said = {
            "result": {"content": [{"type": "text", "text": page}], "structuredContent": {"content": page}}
        }
    elif request["method"] == "initialize":
        said = {"result": {**ABOUT, "capabilities": {"tools": {}}}}
    elif request["method"] == "tools/list":
        said = {"result": {"tools": [{"name": "read", "inputSchema": SCHEMA}]}}
    else:
        said = {"error": {"code": -32601, "message": "no such method"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **said}) if "id" in request else ""


def serve_http():
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

        def do_POST(self):
            body = answer(self.rfile.read(int(self.headers["Content-Length"]))).encode()
            self.send_response_only(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp", file=sys.stderr, flush=True)
    server.serve_forever()


if sys.argv[1:]:
    serve_http()
for line in sys.stdin:
    if reply := answer(line):
        print(reply, flush=True)
