"""A model's span names its provider, which OpenTelemetry's conventions require."""

import pytest

from sayso.pipeline.telemetry import provider_name
from tests.auditing.test_telemetry import collected


def test_model_spans_name_the_provider_and_tool_spans_do_not(home):
    spans, attributes, _ = collected("""
import anthropic, openai
from tests.llm.provider import Provider
ask = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
with Provider() as server, shop.acting(shop.issue(tools=["refund"], models=["*"])):
    openai.OpenAI(base_url=server.url + "/v1", api_key="test").chat.completions.create(model="gpt-4o", **ask)
    anthropic.Anthropic(base_url=server.url, api_key="test").messages.create(model="claude-haiku-4-5", **ask)
    shop.refund("jo", 5)
""")
    named = {
        span.name: each.get("gen_ai.provider.name") for span, each in zip(spans, attributes, strict=True)
    }
    assert named["chat gpt-4o"] == "openai"
    assert named["chat claude-haiku-4-5"] == "anthropic"
    assert named["execute_tool refund"] is None


@pytest.mark.parametrize(
    ("host", "api", "expected"),
    [
        ("shop.openai.azure.com", "chat", "AZURE_AI_OPENAI"),
        ("shop.services.ai.azure.com", "messages", "AZURE_AI_INFERENCE"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "other", "AWS_BEDROCK"),
        ("generativelanguage.googleapis.com", "chat", "GCP_GEMINI"),
        ("us-east5-aiplatform.googleapis.com", "messages", "GCP_VERTEX_AI"),
        ("api.mistral.ai:443", "chat", "MISTRAL_AI"),
        ("api.x.ai", "responses", "X_AI"),
        ("api.groq.com.proxy.example", "chat", "OPENAI"),
    ],
)
def test_names_are_those_of_the_conventions(host, api, expected):
    from opentelemetry.semconv._incubating.attributes.gen_ai_attributes import GenAiProviderNameValues

    assert provider_name(f"https://{host}", api) == GenAiProviderNameValues[expected].value
