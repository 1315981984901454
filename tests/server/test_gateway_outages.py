"""The gateway when its upstream or its ledger fails, and with answers that it must not refuse."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import openai
import pytest

from sayso.authority.request import mint_key
from tests.llm.provider import Provider
from tests.server.support import bot, eventually, issue, serving

POLICY = """
[tools.pay]
[tools.tool_search]
[gateway]
check_tool_calls = true
upstreams = [{{ url = "{url}/v1" }}]
"""
HELLO = {"model": "gpt-5", "input": "Hello"}
PRICE = Decimal("0.0000625")
SEARCH = {"type": "tool_search_call", "id": "ts_1", "arguments": {"query": "pay"}, "status": "completed"}


@pytest.fixture(scope="module")
def upstream():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(upstream):
    before = dict(vars(upstream))
    yield upstream
    for name in vars(upstream).keys() - before.keys():
        delattr(upstream, name)
    upstream.received.clear()


@pytest.fixture(scope="module")
def server(tmp_path_factory, upstream):
    with serving(tmp_path_factory.mktemp("gateway"), POLICY.format(url=upstream.url)) as served:
        yield served


def connect(server, **limits):
    grant = issue(**{"models": ["*"], "budget": {"usd": 2}, **limits})
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=mint_key(bot, grant))
    return client, lambda: server.guard.ledger.spent(grant.links[0], "usd")


def test_a_dropped_connection_is_a_502_that_the_sdk_retries(server, provider):
    provider.hang_up = True
    client, spent = connect(server)
    with client, pytest.raises(openai.InternalServerError) as failure:
        client.responses.create(**HELLO)
    assert (failure.value.status_code, failure.value.code) == (502, "upstream_failed")
    assert len(provider.received) == 3
    assert 0 < spent() < Decimal("0.1")


def test_an_error_event_before_any_token_is_nearly_free(server, provider):
    provider.error_after = 1
    client, spent = connect(server)
    with client:
        assert list(client.responses.create(**HELLO, stream=True))[-1].type == "response.failed"
    assert 0 < spent() < Decimal("0.1")


@pytest.mark.parametrize("budget", [{}, {"usd": 20}])
def test_a_background_response_is_refused_up_front(server, provider, budget):
    client, spent = connect(server, budget=budget)
    with client, pytest.raises(openai.PermissionDeniedError, match="leave out `background`"):
        client.responses.create(**HELLO, background=True)
    assert (provider.received, spent()) == ([], 0)


@pytest.mark.parametrize("stream", [False, True])
def test_only_a_search_for_tools_that_the_client_runs_is_a_proposed_call(server, provider, stream):
    client, _ = connect(server, tools=["pay"])
    with client:
        provider.more_output = [{**SEARCH, "execution": "server", "call_id": None}]
        assert "tool_search_call" in str(list(client.responses.create(**HELLO, stream=stream)))
        provider.more_output = [{**SEARCH, "execution": "client", "call_id": "call_1"}]
        with pytest.raises(openai.APIError, match="may not call tool_search"):
            list(client.responses.create(**HELLO, stream=stream))


def test_a_call_is_answered_and_settled_although_postgresql_restarts(
    tmp_path, provider, postgres, postgres_url
):
    def stop_the_ledger(_):
        postgres.stop()
        return "Hello there."

    policy = POLICY.format(url=provider.url)
    with (
        serving(tmp_path, policy, env={"SAYSO_LEDGER": postgres_url}) as server,
        ThreadPoolExecutor() as pool,
    ):
        client, spent = connect(server)
        with client:
            provider.text = stop_the_ledger
            assert client.responses.create(**HELLO).output_text == "Hello there."
            postgres.start()
            eventually(lambda: spent() == PRICE)

            assert list(client.responses.create(**HELLO, stream=True))[-1].type == "response.completed"
            postgres.start()
            eventually(lambda: spent() == 2 * PRICE)

            provider.tool_call = ("pay", "{}")  # which cannot be checked until the ledger is back
            answer = pool.submit(client.responses.create, **HELLO)
            eventually(lambda: server.log.read_text().count("the ledger is away") == 3)
            postgres.start()
            assert answer.result().output[1].name == "pay"

            provider.text = "Hello there."
            client.responses.create(**HELLO)
        assert spent() == 4 * PRICE
        assert (
            len({body["max_output_tokens"] // 100 for body in provider.bodies}) == 1
        )  # nothing stayed reserved
        assert server.guard.ledger.verify().without_outcome == 0


def test_twelve_calls_with_no_limit_wait_for_their_budget(server, provider):
    provider.delay = 0.3
    client, spent = connect(server)
    with client, ThreadPoolExecutor(12) as pool:
        create = client.with_options(max_retries=0).responses.create
        assert all(pool.map(lambda _: create(**HELLO), range(12)))
    assert spent() == 12 * PRICE


def test_a_waiting_call_whose_client_has_left_is_never_sent(server, provider):
    provider.pause = 0.2
    client, spent = connect(server)
    large = HELLO | {"max_output_tokens": 120_000}
    with client, client.responses.create(**large, stream=True) as stream:
        with pytest.raises(openai.APITimeoutError):
            client.with_options(max_retries=0, timeout=0.2).responses.create(**large)
        assert list(stream)
        client.responses.create(**large)
    assert (len(provider.received), spent()) == (2, 2 * PRICE)


def test_a_budget_that_stays_reserved_is_a_429(tmp_path, provider):
    provider.pause, provider.text = 0.1, "word " * 1000
    large = HELLO | {"max_output_tokens": 120_000}
    with serving(tmp_path, POLICY.format(url=provider.url) + "timeout = 1") as server:
        client, _ = connect(server)
        with (
            client,
            client.responses.create(**large, stream=True),
            pytest.raises(openai.RateLimitError) as no,
        ):
            client.with_options(max_retries=0).responses.create(**large)
    assert (no.value.code, no.value.response.headers["retry-after"]) == ("reserved", "5")
    assert len(provider.received) == 1
