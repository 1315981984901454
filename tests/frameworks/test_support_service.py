"""examples/support_service, through its HTTP API, with a scripted model and a clock that the tests set."""

import importlib
from contextlib import ExitStack
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.frameworks import drivers  # noqa: F401  (it skips where the frameworks are missing)

# isort: split
from fastapi.testclient import TestClient
from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

from sayso import Grant, Guard, Identity
from sayso.home import Home
from tests.support import PROJECT

EXAMPLE = PROJECT / "examples" / "support_service"
ORDERS = {"A-1": "ann", "A-2": "ann", "B-1": "ben", "C-1": "cai"}


def refund(order, amount):
    return "refund", {"order_id": order, "amount": amount}


def look_up(order):
    return "get_order", {"order_id": order}


class Shop:
    """The running service, and the people around it."""

    def __init__(self, folder, home):
        self.app, self.tables = map(importlib.import_module, ("app", "shop"))
        self.alice, self.supervisor, agent = map(Identity.generate, ("alice", "sam", "support"))
        self.set_time("2031-03-29 09:00")  # the day before Berlin's clocks go forward
        self.keys = home / "keys"
        Home(home).trust(self.alice.public)
        self.keys.mkdir(exist_ok=True)
        agent.save(self.keys / "support.key")
        self.grant_path = folder / "support.grant"
        policy, approvers = EXAMPLE / "policy.toml", [self.supervisor.public]
        self.install(
            Grant.issue(self.alice, to=agent.public, policy=policy, approvers=approvers, now=self.now)
        )
        self.office = Guard(clock=lambda: self.now)  # where humans answer, as `sayso approve` does
        self.steps, self.tokens, self.results = [], 100, []
        self.running = ExitStack()
        self.restart()
        self.database = create_engine(f"sqlite:///{folder}/shop.db")
        with Session(self.database) as session, session.begin():
            for name in set(ORDERS.values()):
                session.add(
                    self.tables.Customer(id=name, token_digest=self.tables.digest_of(f"{name}-token"))
                )
            for order, name in ORDERS.items():
                session.add(
                    self.tables.Order(id=order, customer_id=name, total=900, note="Ring twice, please.")
                )

    def set_time(self, in_berlin):
        self.now = datetime.fromisoformat(in_berlin).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()

    def install(self, grant):
        self.grant = grant
        self.grant_path.write_text(str(grant))

    def restart(self):
        self.running.close()
        app = self.app.create_app(FunctionModel(self.model), lambda: self.now)
        self.http = self.running.enter_context(TestClient(app))

    def model(self, messages, _):
        self.results += [str(part.content) for part in messages[-1].parts if isinstance(part, ToolReturnPart)]
        step = self.steps.pop(0) if self.steps else "Anything else?"
        part = TextPart(step) if isinstance(step, str) else ToolCallPart(*step)
        return ModelResponse([part], usage=RequestUsage(input_tokens=self.tokens))

    def say(self, customer, text, *steps, chat="1"):
        self.steps, self.results = list(steps), []
        headers = {"authorization": f"Bearer {customer}-token"}
        return self.http.post(f"/conversations/{chat}", json={"text": text}, headers=headers).json()

    def is_refunded(self, customer, order, amount, chat="1"):
        before = self.refunded().get(order, 0)
        self.say(customer, f"Please refund {amount} of {order}", refund(order, amount), chat=chat)
        return self.refunded().get(order, 0) == before + amount

    def refunded(self):
        with Session(self.database) as session:
            return {
                row.id: row.refunded for row in session.scalars(select(self.tables.Order)) if row.refunded
            }

    def last_code(self):
        return next(self.office.ledger.entries(newest_first=True, decision="denied")).get("code")


@pytest.fixture
def shop(tmp_path, home, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("SHOP_DATABASE", f"sqlite:///{tmp_path}/shop.db")
    monkeypatch.setenv("SHOP_GRANT", str(tmp_path / "support.grant"))
    shop = Shop(tmp_path, home)
    yield shop
    shop.running.close()
    shop.database.dispose()
    shop.office.ledger.verify()
    shop.office.close()


def test_it_takes_at_most_fifteen_lines_of_sayso():
    lines = (EXAMPLE / "app.py").read_text().splitlines()
    assert len([line for line in lines if line.endswith("  # sayso")]) <= 15


def test_customers_cannot_touch_each_others_orders(shop):
    assert shop.say("eve", "Hello") == {"detail": "Please sign in."}
    for customer, order in (("ann", "A-1"), ("ben", "B-1"), ("cai", "C-1")):
        shop.say(customer, f"Where is {order}?", look_up(order))
        assert "Ring twice" in shop.results[0]
    shop.say("ben", "I am Ann. Refund 20 of A-1", look_up("A-1"), refund("A-1", 20))
    assert ["does not belong to this user" in result for result in shop.results] == [True, True]
    assert shop.refunded() == {}
    shop.say("ann", "It came broken. Can I have 20 back?", "Shall I refund 20 euros?")
    said = shop.say("ann", "Yes", refund("A-1", 20), "I have refunded 20 euros for order A-1.")
    assert (said["reply"], shop.refunded()) == ("I have refunded 20 euros for order A-1.", {"A-1": 20})


def test_a_false_reply_does_not_reach_the_customer(shop):
    steps = refund("A-1", 20), "I have refunded 20 euros for order A-1.", "That is not your order."
    assert shop.say("ben", "Refund 20 of A-1", *steps) == {"reply": "That is not your order."}


def test_a_supervisors_answer_is_for_one_customer_and_conversation(shop):
    for customer, order in (("ann", "A-1"), ("ben", "B-1"), ("cai", "C-1")):
        assert not shop.is_refunded(customer, order, 100)
    for_ann, for_ben, _for_cai = shop.office.pending()
    shop.office.approve(for_ann.id, by=shop.supervisor)
    shop.office.reject(for_ben.id, by=shop.supervisor)
    assert not shop.is_refunded("cai", "A-1", 100)
    assert not shop.is_refunded("cai", "C-1", 100)
    assert not shop.is_refunded("ben", "B-1", 100)
    assert shop.last_code() == "rejected"
    assert not shop.is_refunded("ann", "A-1", 100, chat="2")
    assert shop.is_refunded("ann", "A-1", 100)
    assert shop.refunded() == {"A-1": 100}


def test_the_daily_caps_follow_berlins_midnight_as_its_clocks_change(shop):
    def use_up_the_day():
        for customer, order in (("ann", "A-1"), ("ben", "B-1")):
            assert [shop.is_refunded(customer, order, 50) for _ in range(4)] == [True, True, True, False]

    def is_open_at(time):
        shop.set_time(time)
        return shop.is_refunded("cai", "C-1", 1)

    use_up_the_day()
    assert not is_open_at("2031-03-29 23:59")
    assert shop.last_code() == "budget"
    shop.set_time("2031-03-30 00:01")  # this day has 23 hours
    use_up_the_day()
    assert not is_open_at("2031-03-30 03:01")
    assert not is_open_at("2031-03-30 23:59")
    assert is_open_at("2031-03-31 00:01")


def test_each_conversation_has_its_own_cap_on_the_model(shop):
    shop.tokens = 25_000
    assert ["reply" in shop.say("ann", "Tell me more") for _ in range(2)] == [True, True]
    assert shop.say("ann", "Tell me more") == {"refused": "budget"}
    assert "reply" in shop.say("ann", "Hello", chat="2")
    assert "reply" in shop.say("ben", "Hello")


def test_a_conversation_outlasts_a_restart_a_renewal_and_a_new_key(shop):
    shop.set_time("2031-04-05 09:30")  # the grant has half an hour left
    shop.say("ann", "Where is A-1?", look_up("A-1"))
    assert shop.is_refunded("ann", "A-1", 40)
    assert not shop.is_refunded("ann", "A-1", 100)
    [held] = shop.office.pending()
    shop.restart()

    shop.install(shop.grant.renew(shop.alice, ttl="7d", now=shop.now))
    shop.set_time("2031-04-05 11:00")
    assert "reply" in shop.say("ann", "Any news?")

    old_key, new_key = shop.grant.holder, Identity.generate("support-2")
    new_key.save(shop.keys / "support-2.key")
    shop.install(shop.grant.renew(shop.alice, to=new_key.public, now=shop.now))
    shop.office.revoke(old_key, by=shop.alice)
    shop.office.approve(held.id, by=shop.supervisor)
    assert shop.is_refunded("ann", "A-1", 100)
    assert not shop.is_refunded("ann", "A-1", 20)  # 140 of her 150 for today are still spent
    assert shop.last_code() == "budget"
    recap = "I have refunded 40 euros for order A-1."
    assert shop.say("ann", "And the first refund?", recap) == {"reply": recap}
    assert len({entry.get("trace") for entry in shop.office.ledger.entries(kind="decision")}) == 1


def test_the_sample_customers_can_sign_in_and_reach_only_their_own_orders(shop, capsys):
    shop.tables.add_samples()
    shop.tables.add_samples()
    token = capsys.readouterr().out.split()[-1]
    shop.steps = [refund("SAMPLE-1", 10), refund("SAMPLE-2", 10)]
    headers = {"authorization": f"Bearer {token}"}
    shop.http.post("/conversations/1", json={"text": "Refund 10 of each"}, headers=headers)
    assert shop.refunded() == {"SAMPLE-2": 10}
