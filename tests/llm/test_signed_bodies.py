"""A body that is signed with SigV4 reaches the provider byte for byte, or is refused unsent."""

import json

import httpx
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from openai.providers import bedrock

from sayso import Denied
from tests.llm.asking import HELLO

SIGNER = SigV4Auth(Credentials("test", "test"), "bedrock", "us-east-1")
CHAT = {"model": "gpt-4o", "messages": HELLO, "max_tokens": 50}
STREAM = {**CHAT, "stream": True}
PRIVATE = {**CHAT, "messages": [{"role": "user", "content": "Write to jo@example.com"}]}
BUDGET = {"budget": {"tokens": 5000}}
REDACT = {"llm": {"redact": True}}


def post(provider, body, path="/v1/chat/completions"):
    """Send a body with spaces in it, which any rewriting would lose. Returns the bytes that were signed."""
    data = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
    request = AWSRequest("POST", provider.url + path, data=data)
    SIGNER.add_auth(request)
    httpx.post(request.url, content=data, headers=dict(request.headers)).raise_for_status()
    return data


@pytest.mark.parametrize(
    ("rules", "body"),
    [
        ({}, STREAM),
        (BUDGET, CHAT),
        (BUDGET, {**STREAM, "stream_options": {"include_usage": True}}),
        (REDACT, CHAT),
        ({"pinned": True}, {**CHAT, "temperature": 0, "top_p": 1, "seed": 42}),
        ({"mode": "permissive", **BUDGET, **REDACT}, PRIVATE),
    ],
)
def test_a_signed_body_goes_as_it_is(world, provider, rules, body):
    with world.acting(**rules):
        signed = post(provider, body)
    assert [request.data for request in provider.received] == [signed]
    assert not world.last("decision").get("redacted")
    if "budget" in rules:
        assert world.spent("tokens") == 15


@pytest.mark.parametrize(
    ("rules", "body", "advice"),
    [
        (BUDGET, STREAM, "include_usage"),
        (BUDGET, {"model": "gpt-4o", "messages": HELLO}, "set `max_completion_tokens`"),
        (REDACT, PRIVATE, "sayso.redact"),
        ({"pinned": True}, CHAT, "enforce_config"),
    ],
)
def test_a_signed_body_that_would_have_to_change_is_refused(world, provider, rules, body, advice):
    with world.acting(**rules), pytest.raises(Denied, match=f"its body is signed.*{advice}") as refusal:
        post(provider, body)
    assert (refusal.value.code, provider.received) == ("unsupported", [])


def test_bedrocks_own_api_is_not_rewritten_either(world, provider):
    with world.acting({"redact": True, "endpoints": [provider.host]}):
        signed = post(provider, {"messages": HELLO}, "/model/claude/invoke")
        with pytest.raises(Denied, match="its body is signed"):
            post(provider, {"messages": PRIVATE["messages"]}, "/model/claude/invoke")
    assert [request.data for request in provider.received] == [signed]


def test_a_signed_body_with_a_repeated_key_is_refused(world, provider):
    with world.acting(models=["gpt-4o"]), pytest.raises(Denied) as refusal:
        post(provider, b'{"model": "o3", "model": "gpt-4o", "messages": []}')
    assert (refusal.value.code, provider.received) == ("malformed", [])


def test_the_signature_of_the_sdks_bedrock_client_still_holds(world, provider):
    keys = {"access_key_id": "test", "secret_access_key": "test"}
    aws = bedrock(region="us-east-1", base_url=f"{provider.url}/v1", **keys)
    with openai.OpenAI(provider=aws) as client, world.acting():
        list(client.chat.completions.create(**STREAM))
    (received,) = provider.received
    headers = {name.lower(): value for name, value in received.headers.items()}
    scope, names, signature = (part.partition("=")[2] for part in headers["authorization"].split(", "))
    signed = {name: headers[name] for name in names.split(";")}
    again = AWSRequest("POST", provider.url + received.path, data=received.data, headers=signed)
    again.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("test", "test"), scope.split("/")[3], "us-east-1")
    assert signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again) == signature
