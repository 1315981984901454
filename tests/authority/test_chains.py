import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Call, ConfigError, Denied, Grant, Identity, wire
from sayso.authority.chain import Chain
from sayso.authority.needs import approval_needs
from sayso.authority.rules import Rules
from tests.world import forge


def needs(rules, call):
    return set(approval_needs(rules, call.tool, call.arguments))


def edited(grant, change):
    header, body, signature = str(grant).split(".")
    payload = wire.unb64url(body).decode()
    return f"{header}.{wire.b64url(change(payload).encode())}.{signature}"


def test_a_grant_survives_its_text_form(world):
    grant = world.grant().delegate(world.bot, to=world.helper.public, budget={"calls": 1})
    text = str(grant)
    wrapped = "\ufeff" + "\r\n".join(text[i : i + 72] for i in range(0, len(text), 72))
    assert Grant.parse(wrapped) == grant
    assert Grant.parse(text).links == grant.links
    assert Chain(Grant.parse(text), [world.alice.public]).names == ("alice", "bot", "helper")
    assert not hasattr(grant, "limits")
    assert json.loads(wire.unb64url(text.split(".")[0]))["alg"] == "Ed25519"


def test_forged_chains_are_denied_and_recorded(world):
    good, other, mallory = world.grant(), world.grant(), Identity.generate("alice")
    child = good.delegate(world.bot, to=world.bot.public)
    forgeries = {
        "invalid_grant": [
            str(good).rpartition(".")[0] + ".junk",
            str(good).rpartition(".")[0] + ".",
            edited(good, lambda payload: payload.replace("alice", "boss!")),
            edited(good, lambda payload: payload.replace('"v":1', '"v":1,"v":1')),
            child.tokens[1],
            f"{other}~{child.tokens[1]}",
            forge(good, mallory, world.bot.public, {}),
            forge(good, world.bot, world.bot.public, {"only_on_tuesdays": True}),
            forge(good, world.bot, world.bot.public, {"tools": {"pay": {"n": {"below": 1}}}}),
            forge(good, world.bot, world.bot.public, {"budget": {"usd": "NaN"}}),
            forge(good, world.bot, world.bot.public, {}, v=2),
        ],
        "untrusted_root": [Grant.issue(mallory, to=world.bot.public, ttl="1h", tools=["*"])],
        "not_holder": [world.grant(to=world.helper.public)],
    }
    for mode in ("enforcing", "permissive"):
        world.new_guard(mode=mode)
        for code, grants in forgeries.items():
            for grant in grants:
                with world.refused(code), world.acting(grant):
                    pass
    world.guard.ledger.verify()


def test_a_root_is_called_by_the_guards_name_for_it(world):
    impostor = Identity(world.alice._secret[:32], "the-ceo")
    with world.acting(Grant.issue(impostor, to=world.bot.public, ttl="1h", tools=[])) as run:
        assert run.human.name == "alice"


@pytest.mark.parametrize("text", ["", "hello", "a.b", "a.b.c~", "x" * 2_000_000, "a.b.c~" * 100 + "a.b.c"])
def test_what_is_no_grant_is_a_clear_error(text):
    with pytest.raises(ConfigError, match="grant"):
        Grant.parse(text)


@pytest.mark.parametrize(
    "wider",
    [
        {"tools": ["delete"]},
        {"tools": ["*"]},
        {"tools": {"pay": {"n": {"max": 11}}}},
        {"tools": {"pay": {"to": {"equals": "eve"}}}},
        {"tools": {"pay": {"file": {"under": "/"}}}},
        {"budget": {"usd": 21}},
        {"ttl": "2h"},
        {"hosts": ["example.org"]},
        {"models": ["big"]},
        {"rate": "11/m"},
        {"depth": 3},
        {"posture": "open"},
    ],
)
def test_delegate_refuses_a_plainly_wider_request(world, wider):
    tools = {"pay": {"n": {"max": 10}, "to": {"one_of": ["jo"]}, "file": {"under": "/data"}}, "read_*": {}}
    grant = world.grant(
        tools=tools, budget={"usd": 20}, hosts=["*.example.com"], models=["small"], rate="10/m", depth=2
    )
    grant.delegate(
        world.bot, to=world.helper.public, ttl="1h", tools=["pay", "read_a*"], hosts=["a.example.com:1"]
    )
    with pytest.raises(Denied) as caught:
        grant.delegate(world.bot, to=world.helper.public, **wider)
    assert caught.value.code == "wider"


def test_only_the_holder_delegates(world):
    with pytest.raises(Denied, match="does not hold"):
        world.grant().delegate(world.helper, to=world.helper.public)


@pytest.mark.parametrize("limit", [{"depth": 0}, {"posture": "locked"}])
def test_depth_binds_a_hand_made_link_too(world, limit):
    grant, look = world.grant(**limit), world.tool("look", effect="read")
    with pytest.raises(Denied, match="no further delegation"):
        grant.delegate(world.bot, to=world.helper.public)
    with (
        world.guard.acting(world.helper, forge(grant, world.bot, world.helper.public, {"depth": 5})),
        world.refused("depth"),
    ):
        look()
    with world.acting(grant) as run, run.narrow(tools=["look"]):
        look()


def test_a_secret_never_goes_into_a_link(world):
    secret = "ghp_" + "aB3" * 12
    with pytest.raises(ConfigError, match="secret"):
        world.grant(tools={"login": {"token": {"equals": secret}}})
    forged = forge(
        world.grant(), world.bot, world.bot.public, {"tools": {"login": {"x": {"equals": secret}}}}
    )
    with pytest.raises(ConfigError, match="secret"), world.acting(forged):
        pass
    assert world.guard.ledger.fact(f"link:{forged.id}") is None


NOW = time.time()
KEYS = [Identity.generate(f"key{n}") for n in range(6)]
VALUES = st.sampled_from(
    [0, 5, 10.5, True, None, "a", "b", "/tmp/x", "/etc", "https://a.example", "https://b.example"]
)
CONSTRAINT = st.sampled_from(
    [
        {"max": 5},
        {"max": 99},
        {"min": 5},
        {"one_of": ["a", 5]},
        {"none_of": ["a"]},
        {"under": ["/tmp"]},
        {"under": ["/"]},
        {"matches": ".*"},
        {"hosts": ["*"]},
        {},
    ]
)
LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "tools": st.dictionaries(
            st.sampled_from(["pay", "p*", "*", "read"]),
            st.dictionaries(st.sampled_from("xy"), CONSTRAINT),
            min_size=1,
        ),
        "hosts": st.sampled_from([[], ["a.example"], ["*"]]),
        "expires": st.sampled_from([NOW - 1, NOW + 9e6]),
        "not_before": st.sampled_from([0, NOW + 9]),
        "depth": st.integers(0, 4),
        "posture": st.sampled_from(["open", "restricted", "locked"]),
        "approval": st.sampled_from([{}, {"*": {}}]),
    },
)
CALLS = st.builds(
    Call,
    st.sampled_from(["pay", "read"]),
    st.dictionaries(st.sampled_from("xy"), VALUES),
    st.sampled_from(["read", "write"]),
)


@given(st.lists(LIMITS, min_size=1, max_size=4), st.lists(CALLS, min_size=10, max_size=20))
def test_no_chain_allows_what_one_of_its_prefixes_refuses(links, calls):
    grant = Grant.issue(KEYS[0], to=KEYS[1].public, ttl="1d", tools=["*"], posture="open")
    prefix = Rules(Chain(grant, [KEYS[0].public]))
    for depth, limits in enumerate(links, 1):
        grant = forge(grant, KEYS[depth], KEYS[depth + 1].public, limits, iat=NOW)
        longer = Rules(Chain(grant, [KEYS[0].public]))
        for call in calls:
            assert longer.decide(call, NOW) or not prefix.decide(call, NOW)
            assert needs(prefix, call) <= needs(longer, call)
        assert longer.posture == "locked" or prefix.posture in ("open", longer.posture)
        prefix = longer
