"""A root corrects what a call was charged, and verification holds the correction to its signature."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest
from msgspec import structs

from sayso import ConfigError, Denied, Grant, Guard, Identity, Tampered
from sayso.audit.views import explain
from sayso.authority import jws
from sayso.authority.correction import FACTS, sign_correction
from sayso.home import Home
from sayso.ledger.accounts import Accounts
from sayso.ledger.store import Unavailable
from sayso.llm import budgets
from tests.llm.asking import HELLO, ask
from tests.server.support import eventually
from tests.support import sayso

alice, bot, helper = map(Identity.generate, ("alice", "bot", "helper"))
BILL = {"by": alice, "reason": "the provider's bill"}


class Shop:
    """One model call by a delegate, whose provider reported no usage, so that its reservation was charged."""

    def __init__(self, guard, provider):
        self.guard = guard
        first = Grant.issue(alice, to=bot.public, ttl="1h", tools=[], models=["*"], budget={"usd": 1})
        with guard.acting(bot, first) as run:
            self.grant = run.delegate(to=helper.public, budget={"usd": "0.5"})
        provider.usage = None
        with guard.acting(helper, self.grant):
            ask(provider, "chat", max_tokens=16_000)
        self.call = next(guard.ledger.entries(kind="decision")).index

    def spent(self):
        return [self.guard.ledger.spent(link, "usd") for link in self.grant.links]


@pytest.fixture
def shop(provider, request):
    if "store" in request.fixturenames:
        request.getfixturevalue("store")
    with Guard(roots=[alice.public]) as guard:
        yield Shop(guard, provider)


def test_a_correction_moves_every_budget_of_the_chain_and_verifies(store, shop, tmp_path):
    assert min(shop.spent()) > Decimal("0.16")
    for usd in ("0.002", "0.7", 0):
        entry = shop.guard.correct(shop.call, cost={"usd": usd}, **BILL)
        assert shop.spent() == [Decimal(usd)] * 2
        assert explain(shop.guard.ledger, shop.call)["cost"]["usd"] == str(usd)
    correction = shop.guard.ledger[entry]
    assert (correction.leaf.of, correction.get("by"), correction.get("reason")) == (
        shop.call,
        "alice",
        BILL["reason"],
    )
    shop.guard.erase(entries=[shop.call, entry], by=alice, reason="asked")
    shop.guard.ledger.verify(roots=[alice.public])


def test_a_correction_frees_the_policys_budget_too(provider):
    with Guard(roots=[alice.public], policy={"models": ["*"], "budget": {"usd": "0.2"}}) as guard:
        shop = Shop(guard, provider)
        with guard.acting(helper, shop.grant):
            with pytest.raises(Denied, match="are left"):
                ask(provider, "chat", max_tokens=16_000)
            with Guard(roots=[alice.public]) as without_the_policy:
                without_the_policy.correct(shop.call, cost={"usd": 0}, **BILL)
            ask(provider, "chat", max_tokens=16_000)
        guard.ledger.verify()


def test_corrections_at_the_same_moment_count_once(shop):
    def correct(_):
        with suppress(ConfigError):
            shop.guard.correct(shop.call, cost={"usd": "0.01"}, **BILL)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(correct, range(8)))
    assert shop.spent() == [Decimal("0.01")] * 2
    shop.guard.ledger.verify()


@pytest.mark.parametrize("signer", [bot, helper, Identity.generate("alice")])
def test_only_the_root_may_correct(shop, signer):
    before = shop.spent()
    with pytest.raises(Denied) as refusal:
        shop.guard.correct(shop.call, cost={"usd": 0}, by=signer, reason="mine")
    assert (refusal.value.code, shop.spent()) == ("not_root", before)
    shop.guard.ledger.verify()


@pytest.mark.parametrize(
    "wrong",
    [{"cost": cost} for cost in ({}, {"usd": -1}, {"usd": "nan"}, {"calls": 0}, {"eur": 1}, 5)]
    + [{"entry": 0}, {"entry": 999}, {"reason": " "}],
)
def test_a_wrong_correction_changes_nothing(shop, wrong):
    size = len(shop.guard.ledger)
    with pytest.raises(ConfigError):
        shop.guard.correct(**{"entry": shop.call, "cost": {"usd": 0}, **BILL, **wrong})
    assert len(shop.guard.ledger) == size


@pytest.mark.parametrize("fault", ["unsigned", "by the agent", "another amount", "another call", "repeated"])
def test_verification_rejects_a_correction_that_the_root_did_not_sign(shop, fault):
    ledger = shop.guard.ledger
    real = ledger[shop.guard.correct(shop.call, cost={"usd": "0.1"}, **BILL)].leaf
    token = sign_correction(
        bot if fault == "by the agent" else alice,
        time.time(),
        0 if fault == "another call" else real.of,
        real.link,
        {"usd": "-0.01"} if fault == "another amount" else real.charges,
        1 if fault == "repeated" else 2,
    )
    facts = None if fault == "unsigned" else {FACTS + jws.token_id(token): token.encode()}
    entry = ledger.append(
        structs.replace(real, sets=None), b"{}", Accounts(ledger.chain(real.link)), facts=facts
    )
    with pytest.raises(Tampered, match="correct") as found:
        ledger.verify()
    assert found.value.entry == entry


def test_a_call_with_no_outcome_can_be_corrected_later_and_is_not_settled_on_top(world, provider, gpt):
    provider.pause = 0.01
    with world.acting(budget={"usd": 1}):
        stream = gpt.chat.completions.create(model="gpt-4o", messages=HELLO, stream=True)
        correction = {"entry": world.last("decision").index, "cost": {"usd": "0.01"}, "by": world.alice}
        with pytest.raises(ConfigError, match="may still be running"):
            world.guard.correct(**correction, reason="its process died")
        world.guard.recorder.clock = lambda: time.time() + 61
        world.guard.correct(**correction, reason="its process died")
        list(stream)
    assert (world.spent("usd"), world.last("outcome").leaf.decision) == (Decimal("0.01"), "ok")


def test_an_outcome_whose_commit_was_not_acknowledged_is_not_recorded_twice(world, provider, monkeypatch):
    with world.acting(budget={"tokens": 50_000}) as run:
        append = world.guard.ledger.append

        def lose_the_reply(leaf, *args, **options):
            index = append(leaf, *args, **options)
            if leaf.kind == "outcome":
                raise Unavailable("the connection was lost")
            return index

        monkeypatch.setattr(world.guard.ledger, "append", lose_the_reply)
        assert ask(provider, "chat")[0] == "Hello there."
        eventually(lambda: not budgets.rooms(run.state, "tokens")[0].reserved)
    assert (world.spent("tokens"), len(list(world.guard.ledger.entries(kind="outcome")))) == (15, 1)


def test_the_command_and_an_export(provider, tmp_path):
    sayso("init")
    owner = Home().private_key(None, str)
    with Guard() as guard:
        grant = Grant.issue(owner, to=bot.public, ttl="1h", tools=[], models=["*"], budget={"usd": 1})
        with guard.acting(bot, grant):
            ask(provider, "chat")
        call = next(guard.ledger.entries(kind="decision")).index
    assert "UNIT=AMOUNT" in sayso("correct", call, "0.02", "-m", "the bill", expect=2).stderr
    said = json.loads(sayso("correct", call + 1, "usd=0.02", "-m", "the bill", "--json").stdout)
    assert (said["corrected"], said["changes"]) == (call, {"usd": "0.019925"})
    assert "the bill" in sayso("why", call).stdout
    sayso("ledger", "export", tmp_path / "export")
    (tmp_path / "ledger.key").write_text(sayso("ledger", "key").stdout)
    sayso("ledger", "verify", tmp_path / "export", "--key", tmp_path / "ledger.key")
