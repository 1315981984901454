import decimal
import multiprocessing
from datetime import datetime

import pytest

from sayso import ConfigError, Denied, Grant, Guard, Identity
from tests.world import forge


def test_arguments_are_bound_by_name_with_their_defaults(world):
    @world.guard.tool
    def pay(amount=500, /, *rest, note="", **more):
        world.ran.append(amount)

    @world.guard.tool
    def plain_pay(amount, fee=500):
        world.ran.append(amount)

    with world.acting(tools={"pay": {"amount": {"max": 100}}, "plain_pay": {"fee": {"max": 100}}}):
        pay(100, 2, colour="red")
        plain_pay(1, 2)
        for call in (lambda: pay(999), pay, lambda: plain_pay(1), lambda: plain_pay(fee=101, amount=1)):
            with world.refused("argument"):
                call()
        for call in (
            lambda: pay(999, amount=1),
            plain_pay,
            lambda: plain_pay(1, 2, 3),
            lambda: plain_pay(1, amount=1),
        ):
            with world.refused("malformed"):
                call()
    assert world.log(kind="decision")[0]["arguments"] == {
        "amount": 100,
        "rest": [2],
        "note": "",
        "colour": "red",
    }


def test_a_refusal_says_who_decided(world):
    refund = world.tool("refund")
    with world.acting(tools={"refund": {"amount": {"max": 50}}}), world.refused("argument") as caught:
        refund(amount=80)
    assert str(caught.value) == "bot may not call refund with amount=80: alice allowed at most 50 (entry 3)"


def test_tool_names(world):
    tools = {name: world.tool(name) for name in ("read_file", "read", "write", "model:big")}
    with world.acting(tools=["read_*"]):
        tools["read_file"]()
        for name in ("read", "write"):
            with world.refused("tool"):
                tools[name]()
        with world.refused("malformed"):
            tools["model:big"]()
    with (
        world.acting(world.grant().delegate(world.bot, to=world.bot.public, tools=[])),
        world.refused("tool"),
    ):
        tools["read"]()


def test_a_child_that_names_no_limit_has_its_parents(world, store):
    pay, parent = world.tool("pay", cost={"usd": "n"}), world.grant(budget={"usd": 20})
    for child in (
        parent.delegate(world.bot, to=world.helper.public),
        forge(parent, world.bot, world.helper.public, {"budget": {"usd": 99}}),
    ):
        with world.guard.acting(world.helper, child):
            with world.refused("budget"):
                pay(n=21)
            pay(n=10)
    with world.acting(parent), world.refused("budget") as caught:
        pay(n=0.01)
    assert "alice allowed 20 usd, and 0 are left" in str(caught.value)
    world.guard.ledger.verify()


def test_budgets_are_exact_whatever_the_decimal_context(world, store):
    pay = world.tool("pay", cost={"usd": "n"})
    with decimal.localcontext(prec=2), world.acting(budget={"usd": "1000.3"}):
        for n in (1000, 0.1, 0.1, decimal.Decimal("0.10")):
            pay(n=n)
        with world.refused("budget"):
            pay(n=1e-20)


@pytest.mark.parametrize("mode", ["enforcing", "permissive"])
@pytest.mark.parametrize("cost", [-1000, float("nan"), float("inf"), "5", True, None, 1e40, 1e-40])
def test_an_invalid_cost_is_never_charged(world, mode, cost):
    world.new_guard(mode=mode)
    pay, grant = world.tool("pay", cost={"usd": "n"}), world.grant(budget={"usd": 100})
    with world.acting(grant), world.refused("invalid_cost"):
        pay(n=cost)
    assert world.guard.ledger.spent(grant.links[0], "usd") == 0


def test_a_negative_cost_makes_no_room(world):
    pay = world.tool("pay", cost={"usd": "n"})
    with world.acting(budget={"usd": 100}):
        with world.refused("invalid_cost"):
            pay(n=-1000)
        with world.refused("budget"):
            pay(n=900)


def test_costs_from_a_list_or_a_function(world):
    order = world.tool("order", cost={"usd": "items.*.price", "kg": lambda items: len(items), "fee": 0.5})
    with world.acting():
        order(items=[{"price": 1.1}, {"price": 2.2}])
    assert world.log(kind="decision")[0]["cost"] == {"calls": "1", "usd": "3.3", "kg": "2", "fee": "0.5"}


def test_refusals_cost_nothing_and_a_tool_that_raises_stays_charged(world):
    crash = world.tool("crash", returns=lambda n: 1 / 0)
    with world.acting(tools={"crash": {"n": {"max": 1}}}, budget={"calls": 1}):
        with world.refused("argument"):
            crash(n=2)
        with pytest.raises(ZeroDivisionError):
            crash(n=1)
        with world.refused("budget"):
            crash(n=1)
    assert [each["outcome"] for each in world.log(kind="decision")] == [None, "failed", None]


def _spend(home, root, seed, grant, barrier, results):
    with Guard(home, roots=[root]) as guard:
        pay = guard.tool(lambda: results.put("ran"), name="pay", cost={"usd": 4})
        with guard.acting(Identity(seed, "sibling"), grant):
            barrier.wait()
            try:
                pay()
            except Denied as error:
                results.put(error.code)


def test_eight_sibling_processes_share_one_budget(world, store):
    context, parent = multiprocessing.get_context("spawn"), world.grant(budget={"usd": 10})
    barrier, results, workers = context.Barrier(8), context.Queue(), []
    for seed in (bytes([n]) * 32 for n in range(8)):
        child = parent.delegate(world.bot, to=Identity(seed, "sibling").public, budget={"usd": 10})
        workers.append(
            context.Process(
                target=_spend, args=(world.home, str(world.alice.public), seed, str(child), barrier, results)
            )
        )
        workers[-1].start()
    assert sorted(results.get(timeout=90) for _ in workers) == ["budget"] * 6 + ["ran"] * 2
    for worker in workers:
        worker.join()
    assert world.new_guard().ledger.verify().unsealed == 0


def test_a_rate_is_a_sliding_window_shared_with_delegates(world, store):
    ping, parent = world.tool("ping"), world.grant(rate="2/m")
    with world.acting(parent):
        ping()
    with world.guard.acting(world.helper, parent.delegate(world.bot, to=world.helper.public)):
        world.skipped = 40
        ping()
        with world.refused("rate"):
            ping()
        world.skipped = 70
        ping()
        with world.refused("rate"):
            ping()
    world.guard.ledger.verify()


def test_not_before_and_expiry(world):
    ping = world.tool("ping")
    with world.acting(not_before=world.now() + 100, ttl="1m"):
        with world.refused("not_yet"):
            ping()
        world.skipped = 130
        ping()
        world.skipped = 161
        with world.refused("expired"):
            ping()


@pytest.mark.parametrize(
    ("hours", "moment", "allowed"),
    [
        ("09:00-17:00", "2030-01-07T08:00Z", True),
        ("09:00-17:00", "2030-01-07T07:59Z", False),
        ("09:00-17:00", "2030-07-08T07:00Z", True),
        ("09:00-17:00", "2030-07-08T15:00Z", False),
        ("09:00-17:00", "2030-01-06T12:00Z", False),
        ("22-06", "2030-01-05T03:00Z", True),
        ("22-06", "2030-01-07T03:00Z", False),
    ],
)
def test_windows_follow_their_time_zone(world, hours, moment, allowed):
    now = datetime.fromisoformat(moment).timestamp()
    world.new_guard(clock=lambda: now)
    ping = world.tool("ping")
    with world.acting(now=now, windows=[{"days": "Mon-Fri", "hours": hours, "zone": "Europe/Paris"}]):
        if allowed:
            ping()
        else:
            with world.refused("window"):
                ping()
    assert len(world.ran) == allowed
    world.guard.ledger.verify()


def test_hosts_bind_every_url_outside_content(world):
    send = world.tool("send", content=["body"])
    with world.acting(hosts=["api.example.com"]):
        send(url="https://api.example.com/a", body="https://evil.example", note="see: https://evil.example")
        evil = "https://evil.example"
        hidden = [
            evil,
            {"a": [{"b": evil}]},
            {evil: 1},
            f" {evil}",
            "HTTPS:evil.example",
            "ht\ttps://evil.example",
        ]
        for value in [*hidden, evil.encode(), iter([evil]), "gopher://evil.example"]:
            with world.refused("host"):
                send(anything=value)
    assert len(world.ran) == 1


def test_locked_allows_reads_only_and_no_network(world):
    look, change = world.tool("look", effect="read"), world.tool("change")
    with world.acting(posture="locked"):
        look(what="x")
        with world.refused("posture"):
            change()
        with world.refused("host"):
            look(what="https://example.com")


@pytest.mark.parametrize("mode", ["enforcing", "permissive"])
def test_no_grant_reaches_the_home_the_policy_or_the_agents_key(world, tmp_path, monkeypatch, mode):
    (tmp_path / "policy.toml").write_text("ttl = '1h'")
    (tmp_path / "shortcut").symlink_to(world.home)
    world.bot.save(tmp_path / "bot.key")
    world.new_guard(policy=tmp_path / "policy.toml", mode=mode)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    read = world.tool("read", effect="read")
    with world.acting(Grant.parse(str(world.grant()))):
        read(path=tmp_path / "homework.txt")
        places = [
            world.home / "secret",
            "home",
            "shortcut/new",
            "x/../home/ledger.db",
            "~/home/secret",
            "policy.toml",
        ]
        places += [f"/{'./' * 3000}{world.home}/secret", f" <URL:file://{world.home}/secret>"]
        for path in [*places, "bot.key", f"file://{world.home}/secret", [{"p": world.home}]]:
            with world.refused("protected"):
                read(path=path)
        read(path=tmp_path)
        for above in (tmp_path, "~"):
            with world.refused("protected"):
                world.tool("move")(source=above)


def test_arguments_past_the_limits_are_refused_quickly(world):
    use, cycle = world.tool("use"), []
    cycle += [cycle, cycle]
    with world.acting():
        for value in (cycle, [0] * 5_000_001, {1: "a", "1": "b"}):
            with world.refused("malformed"):
                use(value=value)
        use(value="x" * 2_000_000, odd="\ud800", nan=float("nan"), huge=10**5000)
    recorded = world.log(decision="allowed")[0]["arguments"]
    assert recorded["value"].startswith("<2000002 bytes")
    assert recorded["nan"] == "nan"


@pytest.mark.parametrize(("trait", "value"), [("once", True), ("redact", True), ("cost", {"usd": 1})])
def test_a_signed_policys_safeguards_cannot_be_left_out_of_the_guard(world, trait, value):
    tools = {"pay*": {trait: value}, "look": {"effect": "read", "cost": {"unbudgeted": 1}}}
    policy = {"ttl": "1h", "tools": tools, "budget": {"usd": 5} if trait == "cost" else {}}
    grant = str(Grant.issue(world.alice, to=world.bot.public, policy=policy))
    with world.acting(grant):
        with world.refused("trait") as caught:
            world.tool("payout")(amount=1)
        world.tool("look")()
        world.tool("pay", **{trait: value})(amount=1)
    assert f"gives it `{trait}`" in str(caught.value)
    world.new_guard(policy=policy)
    with world.acting(grant):
        world.tool("payout")(amount=1)
    assert [name for name, _ in world.ran] == ["look", "pay", "payout"]


def test_a_misspelt_unit_is_an_error_even_if_another_tool_spells_it_right(world):
    world.tool("refund", cost={"usd": "amount"})
    world.tool("pay", cost={"USD": "amount"})
    with (
        pytest.raises(ConfigError, match="never bind pay, which charges USD"),
        world.acting(budget={"usd": 9}),
    ):
        pass


@pytest.mark.parametrize("slip", ["pay_Invoice", "pay_invioce", "pay_invoices", "pay-invoice"])
def test_a_misspelt_rule_is_an_error_where_a_wildcard_grants_the_real_tool(world, slip):
    pay, rule = world.tool("pay_invoice"), {"amount": {"max": 50}}
    with pytest.raises(ConfigError, match="is pay_invoice"), world.acting(tools={"pay_*": {}, slip: rule}):
        pass
    with world.acting(tools={"pay_*": {}, "pay_invoice2": rule, "say_invoice": rule}):
        pay(amount=5000)
    assert len(world.ran) == 1


@pytest.mark.parametrize("spelling", ["CEO@x.example", "ceo@x.example \r", "\ufeffceo@x.example"])
def test_none_of_knows_a_value_however_it_is_typed(world, spelling):
    send = world.tool("send")
    with world.acting(tools={"send": {"to": {"none_of": ["ceo@X.example"]}}}):
        send(to="cfo@x.example")
        with world.refused("argument"):
            send(to=spelling)
