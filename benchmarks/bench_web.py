"""Web apps.

httpx posts to a Starlette app in the same process, with no network between them. `GrantAuth` signs each
request, and `GrantMiddleware` checks it, uses up its nonce and runs the handler, which makes one guarded
call. The floor is the same client and app with none of that. Times are for client and server together: CPU
time on SQLite, and wall-clock time on PostgreSQL, which flushes every commit.
"""

import asyncio
import tempfile
import time

import httpx
from starlette.responses import JSONResponse
from starlette.routing import Route, Router

from benchmarks.harness import Row, cpu_time, duration, on_postgres
from sayso import Grant, Guard, Identity
from sayso.integrations.asgi import GrantMiddleware
from sayso.integrations.httpx import GrantAuth

URL = "https://billing.example"


def refund(amount):
    return amount


def app_of(tool):
    async def handle(request):
        return JSONResponse(tool((await request.json())["amount"]))

    return Router([Route("/refund", handle, methods=["POST"])])


def timed(app, auth, size, clock):
    async def post(i):
        assert (await client.post(f"{URL}/refund", json={"amount": i % 50, "note": "x" * size})).is_success

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), auth=auth)
    with asyncio.Runner() as loop:
        return cpu_time(lambda i: loop.run(post(i)), 100, clock=clock)


def rows(where, clock):
    alice, bot = Identity.generate("alice"), Identity.generate("bot")
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools={"refund": {"amount": {"max": 50}}})
    with tempfile.TemporaryDirectory() as home, Guard(home, roots=[alice.public]) as guard:
        governed = GrantMiddleware(app_of(guard.tool(refund)), guard, URL)
        for size in (1000, 10_000):
            ours = timed(governed, GrantAuth(bot, grant), size, clock)
            floor = timed(app_of(refund), None, size, clock)
            yield Row(
                f"a request of {size // 1000} KB{where}", duration(ours), f"ungoverned {duration(floor)}"
            )


def run():
    yield from rows("", time.process_time)
    with on_postgres():
        yield from rows(", on PostgreSQL", time.perf_counter)
