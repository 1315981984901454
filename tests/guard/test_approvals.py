import asyncio
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.message import EmailMessage

import pytest

from sayso import Denied, Grant, Held, Identity
from tests.support import sayso


def hold(call, **arguments):
    with pytest.raises(Held) as caught:
        call(**arguments)
    return caught.value.id


@pytest.fixture
def pay(world):
    return world.tool("pay", cost={"usd": "n"})


def test_an_approval_covers_that_exact_call_once(world, store):
    pay, grant = world.tool("pay", cost={"usd": "n"}), world.grant(approval=["pay"], budget={"usd": 99})
    with world.acting(grant):
        id = hold(pay, n=5)
        assert hold(pay, n=5) == id
        assert world.guard.approve(id, by=world.alice, comment="fine") == "approved"
        assert hold(pay, n=6) != id
    with world.acting(approval=["pay"]):
        hold(pay, n=5)
    with world.acting(grant):
        pay(n=5)
        assert hold(pay, n=5) != id
    assert (len(world.ran), world.guard.ledger.spent(grant.links[0], "usd")) == (1, 5)
    assert (
        world.log(kind="approval")[0].items()
        >= {"by": "alice", "comment": "fine", "decision": "approved"}.items()
    )
    assert world.log(decision="allowed")[0]["approved_by"] == ["alice"]
    world.guard.ledger.verify()


def test_racing_tries_use_an_approval_once(world, pay):
    grant, barrier = world.grant(posture="restricted"), threading.Barrier(6)

    def attempt():
        with world.acting(grant), suppress(Held):
            barrier.wait()
            pay(n=1)

    with world.acting(grant):
        world.guard.approve(hold(pay, n=1), by=world.alice)
    with ThreadPoolExecutor(6) as pool:
        for future in [pool.submit(attempt) for _ in range(6)]:
            future.result()
    assert len(world.ran) == 1


def test_approvals_and_holds_expire(world, pay):
    with world.acting(posture="restricted", ttl="3d"):
        world.guard.approve(hold(pay, n=1), by=world.alice, ttl="5m")
        world.skipped = 301
        id = hold(pay, n=1)
        world.skipped += 86_400
        with pytest.raises(Denied, match="expired"):
            world.guard.approve(id, by=world.alice)
    assert (world.ran, world.guard.pending()) == ([], [])
    assert not any(fact.value for fact in world.guard.ledger.store.facts("hold:"))


def test_limits_are_checked_again_when_an_approval_is_used(world, pay):
    grant = world.grant(approval={"pay": {"above": {"n": 5}}}, budget={"usd": 10})
    with world.acting(grant):
        world.guard.approve(hold(pay, n=8), by=world.alice)
        pay(n=5)
        with world.refused("budget"):
            pay(n=8)
        world.guard.revoke(grant, by=world.alice)
        for n in (8, 9):
            with world.refused("revoked"):
                pay(n=n)


def test_a_threshold_is_not_dodged_by_another_type(world):
    pay = world.tool("pay")
    with world.acting(approval={"pay": {"above": {"n": 5}}}):
        for arguments in ({"n": "999"}, {"n": float("nan")}, {"n": [9]}, {}):
            hold(pay, **arguments)
    assert world.ran == []


def test_m_of_n_named_people(world, pay):
    people = [Identity.generate(name) for name in ("bea", "cy", "di")]
    with world.acting(approval={"pay": {"by": [each.public for each in people], "need": 2}}):
        id = hold(pay, n=1)
        with world.refused("not_approver"):
            world.guard.approve(id, by=world.alice)
        assert [world.guard.approve(id, by=people[0]) for _ in range(2)] == ["waiting", "waiting"]
        assert hold(pay, n=1) == id
        assert [(held.needs, held.approved_by) for held in world.guard.pending()] == [
            (["2 of bea, cy, di"], ["bea"])
        ]
        assert world.guard.approve(id, by=people[2]) == "approved"
        pay(n=1)


def test_a_posture_hold_needs_the_root_and_each_links_rule_applies_on_top(world, pay):
    deputy, lead = Identity.generate("deputy"), Identity.generate("lead")
    parent = world.grant(posture="restricted", approvers=[deputy.public])
    child = parent.delegate(world.bot, to=world.helper.public, approval={"pay": {"by": [lead.public]}})
    with world.guard.acting(world.helper, child):
        id = hold(pay, n=1)
        with world.refused("not_approver"):
            world.guard.approve(id, by=world.bot)
        assert world.guard.approve(id, by=lead) == "waiting"
        assert world.guard.approve(id, by=deputy) == "approved"
        pay(n=1)


def test_the_caller_and_its_delegates_never_count(world, pay):
    grant = world.grant(posture="restricted", approvers=[world.bot.public, world.helper.public])
    with world.guard.acting(world.helper, grant.delegate(world.bot, to=world.helper.public)):
        pass
    with world.acting(grant):
        id = hold(pay, n=1)
    for insider in (world.bot, world.helper):
        with world.refused("not_approver"):
            world.guard.approve(id, by=insider)
    own = Grant.issue(world.alice, to=world.alice.public, ttl="1h", tools=["pay"], posture="restricted")
    with world.guard.acting(world.alice, own), world.refused("not_approver"):
        world.guard.approve(hold(pay, n=2), by=world.alice)


def test_a_rejection_binds_every_later_try_by_any_route(world, store):
    @world.new_guard().tool
    def pay(n, currency="USD"):
        world.ran.append(n)

    with world.acting(posture="restricted"):
        id = hold(pay, n=5)
    world.guard.reject(id, by=world.alice, comment="no")
    with pytest.raises(Denied, match="rejected"):
        world.guard.approve(id, by=world.alice)
    with world.guard.acting(world.helper, world.grant(to=world.helper.public, posture="open")):
        with world.refused("rejected"):
            pay(5.0, "USD")
        pay(6)
    world.new_guard(mode="permissive")
    other_route = world.tool("pay")
    for arguments in ({"n": 5}, {"currency": "USD", "n": 5}):
        with world.refused("rejected"):
            other_route(**arguments)
    world.guard.reopen(id, by=world.alice)
    other_route(n=5)
    world.guard.ledger.verify()


def test_an_agent_cannot_take_back_a_humans_rejection(world, pay):
    parent, other = world.grant(), Identity.generate("other")
    ids = []
    for holder in (world.helper, other):
        with world.guard.acting(holder, parent.delegate(world.bot, to=holder.public, approval=["pay"])):
            ids.append(hold(pay, n=1))
    world.guard.reject(ids[0], by=world.alice)
    with world.refused("not_approver"):
        world.guard.reopen(ids[0], by=world.bot)
    world.guard.reject(ids[1], by=world.bot)
    world.guard.reopen(ids[1], by=world.bot)
    with world.acting(parent), world.refused("rejected"):
        pay(n=1)


def test_nobody_is_asked_about_a_call_that_could_not_run(world, pay):
    grant = world.grant(posture="restricted", budget={"usd": 10})
    with world.acting(grant):
        with world.refused("budget"):
            pay(n=11)
        hold(pay, n=10)
    world.guard.revoke(grant.id[:8], by=world.alice)
    assert world.guard.pending() == []


def test_arguments_that_change_while_a_call_waits_never_run(world):
    people = ["jo"]

    def answer(held):
        people.append("eve")
        world.guard.approve(held.id, by=world.alice)

    world.new_guard(on_hold=answer)
    with (
        world.guard.acting(world.bot, world.grant(posture="restricted"), wait="9s"),
        pytest.raises(Denied, match="changed"),
    ):
        world.tool("send")(to=people)
    assert world.ran == []


def test_what_cannot_be_shown_cannot_be_approved(world):
    with world.acting(posture="restricted"), world.refused("argument"):
        world.tool("use")(thing=object())


def test_an_approver_sees_content_that_is_an_object_and_is_warned_of_code_that_poses_as_a_secret(world):
    send, first, second = world.tool("send", content=["mail"]), EmailMessage(), EmailMessage()
    first["Subject"], second["Subject"] = "first", "second"
    command = 'psql --password="x1`rm -rf data`"'
    shown = 'psql --password="[PASSWORD: 15 characters, in which a shell would act on `]"'
    with world.acting(posture="restricted"):
        id = hold(send, mail=first, command=command)
        assert world.guard.pending()[0].arguments == {"mail": str(first), "command": shown}
        world.guard.approve(id, by=world.alice)
        with world.refused("reworded"):
            send(mail=second, command=command)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_caller_may_wait_for_the_answer(world, kind):
    def answer(held):
        decide = world.guard.approve if held.arguments["n"] == 1 else world.guard.reject
        if held.arguments["n"] < 3:
            threading.Timer(0.05, decide, [held.id], {"by": world.alice}).start()

    async def pay_later(n):
        world.ran.append(n)

    world.new_guard(on_hold=answer)
    tool = world.tool("pay") if kind == "sync" else world.guard.tool(pay_later)
    pay = tool if kind == "sync" else lambda n: asyncio.run(tool(n))
    with world.guard.acting(world.bot, world.grant(posture="restricted"), wait="60s"):
        pay(n=1)
        with world.refused("rejected"):
            pay(n=2)
    with world.guard.acting(world.bot, world.grant(posture="restricted"), wait=0.05), world.refused("held"):
        pay(n=3)
    assert len(world.ran) == 1


def test_the_caller_may_be_called_back(world, pay):
    answers = queue.Queue()
    with world.acting(posture="restricted"):
        id = hold(pay, n=1)
    world.guard.on_answer(id, answers.put)
    world.guard.approve(id, by=world.alice)
    assert answers.get(timeout=30) == "approved"


def test_the_command_shows_real_values_but_no_secret_and_approves(world, tmp_path):
    send, token = world.tool("send"), "ghp_" + "aB3" * 12
    world.alice.save(tmp_path / "alice.key")
    arguments = {"to": "jo@example.com", "text": "hi\x1b[2J\u202e", "auth": token}
    with world.acting(posture="restricted"):
        id = hold(send, **arguments)
        listing = sayso("approve").stdout
        assert all(part in listing for part in (id, "jo@example.com", "alice > bot", "restricted"))
        assert not any(part in listing for part in (token, "\x1b", "\u202e"))
        assert json.loads(sayso("approve", "--json").stdout)[0]["arguments"]["to"] == "jo@example.com"
        sayso("approve", "0" * 16, "--as", tmp_path / "alice.key", expect=1)
        sayso("approve", id, "--as", tmp_path / "alice.key", "-m", "go ahead")
        assert "Nothing waits" in sayso("approve").stdout
        send(**arguments)
    assert world.ran == [("send", arguments)]


def test_an_approver_learns_where_a_secret_came_from_and_not_what_it_is(world):
    with world.acting():
        world.tool("read", returns="Log in with hunter2xx", effect="read")()
        hold(world.tool("login"), password="hunter2xx")
    [(path, why)] = world.guard.pending()[0].doubts
    assert (path, "came from read" in why, "hunter2xx" in why) == ("password", True, False)
