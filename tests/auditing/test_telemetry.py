"""Each test runs a program of its own, since a process can set its tracer provider only once."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.auditing.scene import Server
from tests.support import PROJECT, require

require(find_spec("opentelemetry"), "the extra `otel`")

SHOP = """
import asyncio, sys
from contextlib import suppress
from sayso import Denied, Identity
from tests.auditing.scene import Shop
shop = Shop(None)
"""
TRACED = """
from opentelemetry import trace
shop.work()  # before there is a provider
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")
"""


def run(program, **env):
    command = [sys.executable, "-c", SHOP + program]
    return subprocess.check_output(command, cwd=PROJECT, env=os.environ | env, text=True)


def collected(program, **env):
    """The spans that reach a collector, in the order they ended; their attributes; and all that was sent."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    with Server() as collector:
        run(TRACED + program, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **env)
    sent = b"".join(collector.queries)
    resources = ExportTraceServiceRequest.FromString(sent).resource_spans
    spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
    spans.sort(key=lambda span: span.end_time_unix_nano)
    attributes = [{a.key: a.value.ListFields()[0][1] for a in span.attributes} for span in spans]
    return spans, attributes, sent


def test_every_call_is_a_span_in_the_callers_trace(home):
    spans, attributes, sent = collected("""
shop.bot = Identity.generate("bot@example.com")
limited = shop.issue(tools={"refund": {"customer": {"matches": "jo.*"}}})
with tracer.start_as_current_span("request"):
    with shop.acting(limited, task="Mail jo@example.com", trace_id="for jo@example.com"):
        shop.refund("jo@example.com", 5)
        with suppress(Denied):
            shop.refund("al@example.com", 5)
        with suppress(ValueError):
            shop.refund("jo@example.com 4111 1111 1111 1111", 13)
    with shop.acting(shop.issue(posture="restricted")), suppress(Denied):
        shop.refund("jo@example.com", 5)
    with suppress(Denied):
        shop.refund("jo@example.com", 5)
""")
    from sayso import Guard

    *calls, request = spans
    assert {(s.name, s.trace_id, s.parent_span_id, s.kind) for s in calls} == {
        ("execute_tool refund", request.trace_id, request.span_id, request.SPAN_KIND_INTERNAL)
    }
    assert [(a["sayso.decision"], a["sayso.verdict"], a.get("error.type")) for a in attributes[:-1]] == [
        ("allowed", "ok", None),
        ("denied", "denied", "argument"),
        ("allowed", "failed", "failed"),
        ("held", "held", "held"),
        ("denied", "denied", "no_run"),
    ]
    assert [span.status.code for span in calls] == [0, 2, 2, 2, 2]
    with Guard(home) as guard:
        for each in attributes[:4]:
            entry = guard.ledger[each["sayso.entry"]]
            assert (each["gen_ai.operation.name"], each["gen_ai.tool.name"]) == ("execute_tool", "refund")
            assert (each["sayso.human"], "lead", each["gen_ai.agent.name"]) == tuple(entry.get("chain"))
            assert (each["sayso.grant"], each["sayso.run"]) == (entry.leaf.link, entry.leaf.run)
            assert each["sayso.decision"] == entry.leaf.decision
    assert b"example.com" not in sent
    assert b"4111 1111" not in sent


NESTED = """
@shop.guard.tool
async def fetch():
    tracer.start_span("query").end()

@shop.guard.tool
def stream():
    tracer.start_span("query").end()
    yield 1

async def main():
    with shop.acting(shop.issue(tools=["fetch", "stream", "refund"])):
        await fetch()
        for _ in stream():
            assert not trace.get_current_span().is_recording()
asyncio.run(main())
"""


def test_what_a_tool_traces_is_inside_its_span():
    spans, _, _ = collected(NESTED)
    assert [span.name for span in spans] == ["query", "execute_tool fetch", "query", "execute_tool stream"]
    assert [span.parent_span_id for span in spans] == [spans[1].span_id, b"", spans[3].span_id, b""]


def test_calls_that_are_not_sampled_still_run():
    assert collected(NESTED, OTEL_TRACES_SAMPLER="always_off")[0] == []


def test_a_model_call_is_a_client_span_with_its_own_attributes():
    (span,), (attributes,), _ = collected("""
from sayso import pipeline
from sayso.pipeline import CallRequest
tool = shop.guard.state.describe("model:small", effect="read")
tool.operation = "chat"
with shop.acting(shop.issue(models=["small"])) as run:
    attributes = {"gen_ai.usage.input_tokens": 12, "gen_ai.response.id": "jo@example.com", "no": None}
    pipeline.call(shop.guard.request(run, tool, {}, attributes=attributes), lambda: None)
""")
    assert (span.name, span.kind) == ("chat small", span.SPAN_KIND_CLIENT)
    assert attributes.items() >= {"gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 12}.items()
    assert attributes["gen_ai.response.id"].startswith("[EMAIL_")
    assert not attributes.keys() & {"gen_ai.tool.name", "no"}


@pytest.mark.parametrize("setup", ["", "import opentelemetry.trace"])
def test_without_a_provider_none_of_opentelemetry_runs(setup):
    program = f"""
{setup}
shop.work()
seen = set()
sys.setprofile(lambda frame, *_: seen.add(frame.f_code.co_filename))
shop.work()
sys.setprofile(None)
print(any("opentelemetry" in name for name in seen), "opentelemetry" in sys.modules)
"""
    assert run(program).split() == ["False", str(bool(setup))]
