"""Grants under a large policy share what was read and checked, and that changes nothing that they mean."""

import gc
import json
import tracemalloc

import pytest

from sayso import ConfigError, Denied, Grant, Guard, Identity, wire
from sayso.authority.policy import Policy

HUMAN = Identity.generate("human")
AGENT = Identity.generate("agent")
TOOLS = {f"tool_{n}": {"count": {"max": n}} for n in range(1000)}
POLICY = Policy(
    {"ttl": "1h", "tools": {name: {"effect": "read", "args": args} for name, args in TOOLS.items()}}
)


def fresh():
    return str(Grant.issue(HUMAN, to=AGENT.public, policy=POLICY))


def signed_again(edit):
    header, body, _ = fresh().split(".")
    signed = f"{header}.{wire.b64url(edit(wire.unb64url(body)))}"
    return Grant.parse(f"{signed}.{wire.b64url(HUMAN.sign(signed.encode()))}")


@pytest.fixture
def guard(tmp_path):
    with Guard(tmp_path / "home", roots=[HUMAN.public]) as made:
        yield made


def test_a_shared_table_binds_each_grant(guard):
    ran = []
    tool = guard.tool(lambda count: ran.append(count), name="tool_7", effect="read")
    for _ in range(2):
        with guard.acting(AGENT, fresh()):
            tool(7)
            with pytest.raises(Denied, match="at most 7"):
                tool(8)
    assert ran == [7, 7]
    first, second = (Grant.parse(fresh()).links[0].limits.tools for _ in range(2))
    assert first is second
    assert first == POLICY.ceiling.tools


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"tools":{', b'"tools":{},"tools":{'),
        (b'"tools":{', b'"tools":{"tool_7":{},'),
        (b'"tools":{', b'"tools":{"a*b":{},'),
        (b'"max":', b'"most":'),
        (b'"limits":{', b'"limits":{"colour":1,'),
    ],
)
def test_a_large_link_is_read_as_strictly_as_a_small_one(old, new):
    with pytest.raises(Denied, match="invalid link"):
        signed_again(lambda text: text.replace(old, new, 1)).links  # noqa: B018


def test_a_table_whose_text_is_also_elsewhere_in_the_link_is_still_the_one_that_binds():
    def edit(text):
        said = json.loads(text)
        tools = said["limits"].pop("tools")
        said["limits"] |= {"approval": tools, "tools": tools}
        return json.dumps(said).encode()

    with pytest.raises(Denied, match="invalid link"):  # constraints are no approval rules
        signed_again(edit).links  # noqa: B018


def test_a_tool_that_is_added_later_is_checked_against_a_table_that_has_passed(guard):
    with guard.acting(AGENT, fresh()):
        pass
    guard.tool(lambda amount: 1, name="tool_7")
    with pytest.raises(ConfigError, match="count"), guard.acting(AGENT, fresh()):
        pass


def test_a_secret_is_refused_every_time():
    tools = {**TOOLS, "log_in": {"password": {"equals": "hunter2-Xk29-pQ"}}}
    for _ in range(2):
        with pytest.raises(ConfigError, match="secret"):
            Grant.issue(HUMAN, to=AGENT.public, ttl="1h", tools=tools)


def test_memory_does_not_follow_the_number_of_grants(guard, monkeypatch):
    monkeypatch.setattr("sayso.pipeline.guard_state._MAX_COMPILED_LENGTH", 200_000)
    guard.state.compile(Grant.parse(fresh()))
    tracemalloc.start()
    try:
        for _ in range(40):
            guard.state.compile(Grant.parse(fresh()))
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 10 * len(fresh())
