"""Host programs that use sayso beside another library: `python host_program.py LIBRARY before|after URL`.

`URL` is a loopback server that answers any POST as a chat model would. The library is set up before or after
sayso's patches. Each program asserts what it sees, and the test checks what the server received.
"""

import sys

if sys.argv[1:3] == ["gevent", "before"]:
    from gevent import monkey

    monkey.patch_all()

import asyncio
import json
import multiprocessing
import queue
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import sayso

alice = sayso.Identity.generate("alice")
bot = sayso.Identity.generate("bot")
guard = sayso.Guard(roots=[alice.public], checks=[lambda call: True])


@guard.tool
def refund(amount):
    return amount


def acting(**limits):
    limits = {"tools": ["*"], "models": ["*"], **limits}
    return guard.acting(bot, sayso.Grant.issue(alice, to=bot.public, ttl="1h", **limits))


def outcome(work, *args):
    try:
        work(*args)
    except sayso.Denied as refusal:
        return refusal.code
    return "ran"


def ask():
    body = json.dumps({"model": "gpt-4o", "messages": []}).encode()
    urllib.request.urlopen(f"{URL}/v1/chat/completions", body).close()


def in_thread(work):
    answers = queue.Queue()
    threading.Thread(target=lambda: answers.put(work())).start()
    return answers.get(timeout=30)


def check_sayso_works():
    """Makes one model request that arrives."""
    with acting(budget={"calls": 2}), ThreadPoolExecutor() as pool:
        assert refund(5) == 5  # its check runs in a thread
        assert in_thread(lambda: [outcome(refund, 5), outcome(ask)]) == ["no_run", "no_run"]
        assert [pool.submit(outcome, ask).result() for _ in range(2)] == ["ran", "budget"]


def sentry():
    import sentry_sdk
    from sentry_sdk.integrations.asyncio import enable_asyncio_integration

    sentry_sdk.init(URL.replace("//", "//key@") + "/1", auto_enabling_integrations=False)
    yield
    with acting(hosts=["example.com"]):
        sentry_sdk.set_tag("user", "alice")
        assert in_thread(lambda: sentry_sdk.get_isolation_scope()._tags) == {"user": "alice"}
        sentry_sdk.capture_message("from a run")
        sentry_sdk.flush(30)

    async def step():
        return outcome(refund, 5)

    async def main():
        enable_asyncio_integration()
        with acting():
            background = asyncio.create_task(step())
            assert await asyncio.gather(step()) == ["ran"]
            assert background.result() == "no_run"

    asyncio.run(main())
    check_sayso_works()
    sayso.uninstrument()
    assert in_thread(lambda: sentry_sdk.get_isolation_scope()._tags) == {"user": "alice"}


def opentelemetry():
    import httpx
    import requests
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from opentelemetry.instrumentation.requests import RequestsInstrumentor
    from opentelemetry.instrumentation.threading import ThreadingInstrumentor
    from opentelemetry.instrumentation.urllib import URLLibInstrumentor
    from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    kinds = [HTTPXClientInstrumentor, RequestsInstrumentor, URLLibInstrumentor, URLLib3Instrumentor]
    instrumentors = [kind() for kind in (ThreadingInstrumentor, *kinds)]
    for instrumentor in instrumentors:
        instrumentor.instrument()
    yield

    def check_hosts_binds():
        with acting(hosts=["example.com"]):
            assert [outcome(get, URL) for get in (httpx.post, requests.post)] == ["host", "host"]
            assert in_thread(lambda: outcome(httpx.post, URL)) == "host"

    def count_spans_of_a_request():
        spans.clear()
        httpx.post(f"{URL}/page")
        return len(spans.get_finished_spans())

    check_hosts_binds()
    with acting(hosts=["127.0.0.1"]):
        assert count_spans_of_a_request() == 1
    sayso.uninstrument()
    assert count_spans_of_a_request() == 1
    with acting(hosts=["example.com"]):
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/simple")))
        exporter = OTLPSpanExporter(f"{URL}/batch")
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=10))
        with trace.get_tracer("shop").start_as_current_span("work") as span:
            assert in_thread(trace.get_current_span) is span
        time.sleep(0.2)
        provider.force_flush()
    provider.shutdown()
    check_sayso_works()
    for instrumentor in instrumentors:  # this takes off whichever wrapper is on top
        instrumentor.uninstrument()
    check_hosts_binds()


def gevent():
    from gevent import monkey

    monkey.patch_all()
    import gevent.pool

    yield
    with acting(budget={"calls": 5}) as run:

        def resumed(_):
            with run.resumed():
                return outcome(ask)

        pool = gevent.pool.Pool(2)
        assert pool.map(lambda _: outcome(ask), range(3)) == ["no_run"] * 3
        assert gevent.spawn(outcome, refund, 5).get() == "no_run"
        assert pool.map(resumed, [1]) == ["ran"]
        late = gevent.spawn_later(0.05, outcome, ask)
    assert late.get() == "ran"
    check_sayso_works()


def apscheduler():
    from apscheduler.schedulers.asyncio import AsyncIOScheduler
    from apscheduler.schedulers.background import BackgroundScheduler

    yield
    answers = queue.Queue()

    def job():
        answers.put([outcome(refund, 5), outcome(ask)])

    async def async_job():
        job()

    async def next_answer(scheduler, work):
        scheduler.add_job(work, misfire_grace_time=None)
        while answers.empty():
            await asyncio.sleep(0.01)
        return answers.get()

    async def main():
        for kind, work in (BackgroundScheduler, job), (AsyncIOScheduler, job), (AsyncIOScheduler, async_job):
            scheduler = kind(timezone="UTC")
            with acting():
                scheduler.start()
                await asyncio.sleep(0.01)
                assert await next_answer(scheduler, work) == ["no_run", "no_run"]
            assert await next_answer(scheduler, work) == ["no_run", "ran"]
            scheduler.shutdown()

    asyncio.run(main())


def process_pool():
    yield
    with acting(hosts=["example.com"]):
        pool = multiprocessing.get_context("fork").Pool(1)
        assert pool.apply(outcome, [ask]) == "host"
    assert pool.apply(outcome, [ask]) == "ran"
    pool.terminate()


def agents_tracing():
    import agents
    import openai

    from sayso.integrations.openai_agents import govern

    # As at api.openai.com, the traces go to an address at which models answer.
    sayso.set_governance_required(True, endpoints=[URL])
    exporter = agents.tracing.processors.default_exporter()
    exporter.endpoint = f"{URL}/v1/traces/ingest"
    exporter.set_api_key("test")
    yield
    client = openai.AsyncOpenAI(base_url=f"{URL}/v1", api_key="test")
    agent = agents.Agent(name="bot", model=agents.OpenAIChatCompletionsModel("gpt-4o", client))
    with acting(budget={"usd": 1}):
        assert govern(agent, guard).run_sync("Hello").final_output == "Hello."
        agents.flush_traces()
    assert not list(guard.ledger.entries(decision="denied"))


def gunicorn_app(order, url):
    """The application, which gunicorn loads before it forks its workers."""
    global URL
    URL = url
    if order == "after":
        with acting():
            refund(1)

    def app(environ, start_response):
        check_sayso_works()
        start_response("200 OK", [])
        return [b"checked"]

    return app


if __name__ == "__main__":
    library, order, URL = sys.argv[1:]
    program = globals()[library]()
    if order == "after":
        with acting():
            refund(1)
    next(program)
    sayso.instrument()
    next(program, None)
    guard.close()
    guard.ledger.verify()
