import json
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import ConfigError
from tests.drafting.parts import drafted, halves, played, run_of, tables
from tests.support import PROJECT, sayso, shared

SUPPORT = PROJECT / "examples" / "support.jsonl"


@pytest.mark.parametrize("seed", range(4))
def test_a_draft_from_half_of_the_airline_tasks_fits_the_other_half(seed):
    seen, unseen = halves(shared("transcripts/airline.jsonl"), seed)
    text = drafted(*seen)
    report = played(text, *unseen)
    assert report.denied <= 0.02 * report.calls
    functions = [c["function"] for run in seen for m in run["messages"] for c in m.get("tool_calls") or ()]
    bookings = [json.loads(f["arguments"]) for f in functions if f["name"] == "book_reservation"]
    most = max(payment["amount"] for booking in bookings for payment in booking["payment_methods"])
    usual, tenfold = (
        run_of(("book_reservation", {**bookings[0], "payment_methods": [{"amount": amount}]}))
        for amount in (most, 10 * most)
    )
    report = played(text, usual, tenfold, run_of(("wire_money", {})))
    assert (report.allowed, report.by_code) == (1, {"argument": 1, "tool": 1})
    for value in ("user_id", "payment_methods"):
        assert all(str(booking[value]) not in text for booking in bookings)
    assert all(person["last_name"] not in text for booking in bookings for person in booking["passengers"])


def test_the_first_five_minutes():
    text = sayso("policy", "draft", SUPPORT).stdout
    assert tomllib.loads(text)["tools"] == {
        "delete_order": {"effect": "delete"},
        "get_order": {"effect": "read", "trusted": "fields"},
        "refund": {
            "effect": "write",
            "args": {"amount": {"min": 0, "max": 800, "optional": True}},
            "cost": {"usd": "amount"},
        },
        "send_email": {"effect": "write", "content": ["body"]},
    }
    assert all("# review: " in line for line in text.splitlines() if " = " in line)
    runs = list(map(json.loads, SUPPORT.read_text().splitlines()))
    assert [(each.run, each.tool) for each in played(text, *runs).refusals] == [("invoice", "send_email")]


@pytest.mark.parametrize(
    ("name", "values", "rule"),
    [
        ("amount", [0.001, 0.004], {"min": 0, "max": 0.008}),
        ("bags", [0, 0], {"min": 0, "max": 5}),
        ("shift", [-30, 7], {"min": -60, "max": 20}),
        ("total_cents", [125_000], {"min": 0, "max": 300_000}),
        ("cabin", ["economy", "business"] * 5, {"one_of": ["business", "economy"]}),
        ("currency", ["USD"] * 5, {"one_of": ["USD"]}),
        ("force", [False], {"one_of": [False]}),
        ("path", ["/srv/data/a.txt", "/srv/data/x/../b/c.txt"], {"under": "/srv/data"}),
        ("file", ["/srv/mail/jo@example.com/a.txt"], {"under": "/srv/mail"}),
        ("url", ["https://jo:hunter2@API.example.com/?key=1"], {"hosts": ["api.example.com"]}),
        ("url", ["https://*.example.com/", "http://81.2.69.142/"], {"hosts": []}),
        ("order_id", [17, 18] * 20, None),
        ("thing", [481_516, 234_200], None),
        ("item", ["A-17", "B-42"] * 20, None),
        ("slug", [f"{one}-{other}" for one in "abcde" for other in "abcde"], None),
        ("assignee", ["alice", "bob"] * 20, None),
        ("who", ["Alice", "Bob"] * 20, None),
        ("magic", ["swordfish"] * 40, None),
        ("path", ["/home/somebody-else/notes/a.txt"], None),
        ("path", ["/etc/a", "/srv/b"], None),
        ("command", ["/usr/bin/mysql -p hunter2"], None),
        ("amount", [5, None], {"min": 0, "max": 10, "optional": True}),
        ("day", ["2025-01-31"], {"format": "date"}),
        ("start", ["2025-01-31 10:00"], {"format": "datetime"}),
        ("to", ["jo@example.com", "li@example.com"], {"domains": ["example.com"]}),
        ("to", ["jo@gmail.com"], None),
        ("channel", ["general", "random"], None),
        ("amount", [5, "5"], None),
    ],
)
def test_what_an_argument_is_bounded_by_after_many_calls(name, values, rule):
    assert tables(*(("act", {name: value}) for value in values * 20))["act"].get("args", {}).get(name) == rule


@pytest.mark.parametrize(
    ("name", "seen", "later"),
    [
        ("amount", [10, 20], 150),
        ("cabin", ["economy", "economy", "business"], "first"),
        ("recurring", [True], False),
        ("path", ["/srv/a/x.txt", "/srv/a/y.txt"], "/srv/b/z.txt"),
        ("url", ["https://example.com/"], "https://example.org/"),
        ("to", ["jo@example.com"], "li@example.org"),
    ],
)
def test_a_few_calls_give_no_rule_that_refuses_the_next(name, seen, later):
    text = drafted(run_of(*(("act", {name: value}) for value in seen)))
    assert played(text, run_of(("act", {name: later}))).allowed == 1


def test_a_bound_passes_a_call_that_omits_the_argument_and_refuses_one_beyond_it():
    text = drafted(run_of(("pay", {"amount": 5}), ("pay", {})))
    report = played(text, run_of(("pay", {}), ("pay", {"amount": 5000})))
    assert (report.allowed, report.denied) == (1, 1)
    assert "so any amount passes" in drafted(run_of(("pay", {"amount": "5"})))


def test_a_draft_copies_no_personal_data_or_secret():
    private = ["jo@example.com", "+1 415 555 2671", "4111111111111111", "ghp_" + "aB3dE6gH9" * 4, "Marlowe"]
    calls = [("get_it", {}, {value: {"id": "k-1"} for value in private})]
    for value in private[:-1]:
        calls += [(f"send {value}", {}), ("act", {"mode": value, "path": f"/a/{value}/b", value: 5})] * 10
    calls += [("rank", {"scores": {"Marlowe": 3}, "of": "k-1", "pin": 4821})]
    text = drafted(run_of(*calls))
    assert [value for value in (*private, "4821") if value in text] == []


def test_a_name_cannot_grant_more_than_itself():
    names = ["*", "a*", "model:*", 'x"]\n[tools."*', "b\u202e", "\ud800", "x" * 300, 'we"ird.\\ é#']
    text = drafted(run_of(*((name, {"*": 1, "a.b": 2, "n\n[tools.c]": 3}) for name in names)))
    assert tomllib.loads(text)["tools"] == {names[-1]: {"effect": "write"}}
    assert "models" not in text
    assert "are left out" in text


KEYS = st.sampled_from(["amount", "path", "url", "body", "max", "equals", "*", "mode"]) | st.text(max_size=4)
TEXTS = st.tuples(st.sampled_from(["", "/", "/a/", "~", "https://"]), st.text(max_size=6)).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.tuples(st.text(min_size=1, max_size=3), st.dictionaries(KEYS, VALUES), VALUES), max_size=3)
)
def test_any_log_gives_a_valid_policy_for_its_own_tools_only(calls):
    calls = [("get", {}), *calls * 5]
    policy = tomllib.loads(drafted(run_of(*calls)))
    assert policy.keys() == {"ttl", "budget", "tools"}
    assert policy["tools"].keys() <= {call[0] for call in calls if "*" not in call[0]}


def listed(name, hints=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "inputSchema": schema, "annotations": hints}


def test_a_tool_list_gives_hints_for_review_and_holds_every_write():
    text = {"type": "string"}
    tools = [
        listed(
            "tree",
            {"readOnlyHint": True},
            path=text,
            files={"type": "array"},
            sort={"enum": ["name", "size"]},
        ),
        listed("get_lost", {"readOnlyHint": False}),
        listed("grab", {"readOnlyHint": True}, url=text),
        listed("post", body=text, reviewer={"enum": ["jo@example.com"]}, anything=True),
    ]
    policy = drafted({"jsonrpc": "2.0", "id": 1, "result": {"tools": tools}})
    assert tomllib.loads(policy)["tools"] == {
        "tree": {"effect": "read", "args": {"sort": {"one_of": ["name", "size"]}}},
        "get_lost": {"effect": "write", "approval": True},
        "grab": {"effect": "fetch"},
        "post": {"effect": "write", "approval": True, "content": ["body"]},
    }
    assert "review: only the server says so" in policy
    assert "# args.path = { under" in policy
    assert '# args."files.*" = { under' in policy
    assert tomllib.loads(drafted({"tools": tools}, run_of(("tree", {}))))["tools"].keys() == {"tree"}


def test_a_running_server_is_asked_for_its_tools(tmp_path):
    server = [sys.executable, PROJECT / "tests" / "mcp" / "shop.py", tmp_path / "journal"]
    assert "pay" in tomllib.loads(sayso("policy", "draft", "--mcp", "--", *server).stdout)["tools"]
    assert not (tmp_path / "journal").exists()
    done = sayso("policy", "draft", "--mcp", "--", sys.executable, "-c", "", expect=2)
    assert "did not list its tools" in done.stderr


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (run_of(), "found no tool call"),
        ({"tools": [{"name": 5}]}, "log:1: not an MCP tool list"),
        (run_of(*((f"t{n}", {}) for n in range(2001))), "more than 2,000 tools"),
    ],
    ids=["empty", "list", "many"],
)
def test_bad_input_is_an_error(value, message):
    with pytest.raises(ConfigError, match=message):
        drafted(value)


def test_writes_that_share_a_word_under_one_name_share_their_lists():
    seen = {"book": "a b", "move": "b c", "paint": "x y", "find": "a z"}
    found = tables(*((tool, {"tier": word}) for tool, words in seen.items() for word in words.split() * 10))
    listed = {
        tool: "".join(table["args"]["tier"]["one_of"]) for tool, table in found.items() if "args" in table
    }
    assert (listed["book"], listed["move"], listed["paint"]) == ("abc", "abc", "xy")
