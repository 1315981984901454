"""A server on the official SDK, which speaks both eras: `shop.py JOURNAL [http [PORT]]`."""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import Field

server = MCPServer("shop", log_level="ERROR")


def note(line):
    with open(sys.argv[1], "a") as journal:
        print(line, file=journal)
    return line


@server.tool()
def pay(to: Annotated[str, Field(json_schema_extra={"x-mcp-header": "To"})], amount: int) -> str:
    """Pay someone."""
    return note(f"paid {to} {amount}")


@server.tool()
async def echo(text: str, context: Context) -> str:
    """Say it back."""
    await context.report_progress(1, 2)
    return text


@server.tool()
def deliver(context: Context) -> str | InputRequiredResult:
    """Deliver, once the user has said where."""
    if answers := context.input_responses:
        return note(f"delivered to {answers['where'].content['city']}")
    form = {"type": "object", "properties": {"city": {"type": "string"}}}
    question = ElicitRequest(params=ElicitRequestFormParams(message="Where to?", requested_schema=form))
    return InputRequiredResult(input_requests={"where": question})


@server.tool()
def wipe() -> str:
    """Delete everything."""
    return note("wiped")


if sys.argv[2:]:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[3]) if sys.argv[3:] else 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
