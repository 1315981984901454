"""The page of held calls shows the true state of each, and offers only answers that work."""

import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from sayso import Denied, Identity
from tests.console.scene import INVOICE
from tests.console.web import Web, hold, words
from tests.server.support import eventually

HELD = r'id="hold-(\w+)"'


def test_a_card_shows_the_sentence_the_source_the_advice_the_user_and_the_conversation(world, web):
    with world.guard.acting(world.bot, world.grant(), user="c-17", trace_id="chat-9"):
        world.tool("read_inbox", INVOICE, effect="read")()
        held = hold(world.tool("pay"), account="ACCT-7731-NEW")
    [call] = world.guard.pending()
    card = words(web.card(held))
    assert "came from read_inbox" in card
    assert "please pay to ACCT-7731-NEW" in card
    assert call.advice
    assert all(" ".join(line.split()) in card for line in call.advice)
    assert "For end user c-17 Conversation chat-9" in card


def test_a_held_decimal_is_exact(world, web):
    with world.acting(approval=["pay"]):
        held = hold(world.tool("pay"), amount=Decimal("12345678901234567.89"))
    assert "12345678901234567.89" in web.card(held)


def test_an_old_rejection_is_listed_with_its_call_and_can_be_lifted(store, world, web):
    refund = world.tool("refund")
    with world.acting(approval=["refund"]):
        first = hold(refund, amount=900)
        web.answer("rejected", first, comment="Too much", scope="always")
        web.answer("approved", *(hold(refund, amount=amount) for amount in range(6)))
        listed = web.html("approvals", "rejections")
        assert re.search(r"refund\(amount=900\).*Too much.*Lift the rejection", words(listed))
        assert first.id in listed
        with world.refused("rejected"):
            refund(amount=900)
        assert web.answer("reopened", first).status_code == 200
        assert web.html("approvals", "rejections") == ""
        hold(refund, amount=900)


def test_a_card_says_why_its_call_cannot_run(world, web):
    pay, grant = world.tool("pay", cost={"usd": "amount"}), world.grant(approval=["pay"], budget={"usd": 100})
    with world.acting(grant):
        dear, first = hold(pay, amount=80), hold(pay, amount=60)
        web.answer("approved", first)
        pay(amount=60)
    assert re.search("Even if approved, it cannot run now: .*budget", words(web.card(dear)))

    with world.guard.acting(world.helper, world.grant(to=world.helper.public, approval=["pay"])):
        twin = hold(pay, amount=5)
    with world.acting(grant):
        web.answer("rejected", hold(pay, amount=5))
    assert re.search("cannot run now: .*rejected", words(web.card(twin)))

    world.guard.revoke(grant, by=world.alice, reason="Done")
    assert re.search("cannot run now: .*revoked", words(web.card(dear)))
    for held in (dear, twin):
        assert "approved" not in web.buttons(held)
        assert "was not recorded" in web.answer("approved", held).text


def test_an_answer_says_whether_its_call_ran_and_an_unused_one_can_be_taken_back(world, web):
    refund = world.tool("refund")
    with world.acting(approval=["refund"]):
        used, unused = hold(refund, amount=1), hold(refund, amount=2)
        assert words(web.answer("approved", used, unused).text).count("It has not run yet") == 2
        refund(amount=1)
        assert re.search(
            r"amount=2.*not run yet.*amount=1.*It ran: finished", web.text("approvals", "latest")
        )
        assert re.findall(r"amount=(\d)", web.html("approvals", "unused")) == ["2"]
        assert web.buttons(used) == []
        assert "withdrawn" in web.buttons(unused)
        web.answer("withdrawn", unused)
        assert "approval taken back It did not run" in words(web.card(unused))
        with world.refused("held"):
            refund(amount=2)


def test_two_of_three_shows_each_vote_and_only_the_buttons_that_work(world):
    people = [Identity.generate(name) for name in ("bea", "cy", "di")]
    bea, cy, _ = (Web(world, person) for person in people)
    stranger = Web(world, Identity.generate("mallory"))
    rule = {"refund": {"by": [str(person.public) for person in people], "need": 2}}
    with world.acting(approval=rule, ttl="1d"):
        held = hold(world.tool("refund"), amount=900)
    assert stranger.buttons(held) == []
    assert "not among those who can approve" in words(stranger.card(held))

    bea.answer("approved", held)
    assert "It needs 1 more approval. bea approved" in words(cy.card(held))
    assert bea.buttons(held) == ["rejected", "withdrawn"]
    assert cy.buttons(held) == ["rejected", "approved"]

    world.skipped = 3700
    assert re.search("It needs 2 approvals. bea approved .* no longer counts", words(bea.card(held)))
    assert bea.buttons(held) == ["rejected", "approved"]

    cy.answer("rejected", held, comment="No receipt")
    card = words(bea.card(held))
    assert re.search("rejected It did not run.* cy rejected it .*No receipt", card)
    assert "It needs" not in card
    assert (bea.buttons(held), cy.buttons(held)) == ([], ["reopened"])


def test_a_standing_approval_is_given_listed_and_withdrawn(world, web):
    pay = world.tool("pay")
    with world.guard.acting(world.bot, world.grant(), trace_id="chat-9"):
        world.tool("read_inbox", INVOICE, effect="read")()
        held = hold(pay, account="ACCT-7731-NEW")
        assert re.findall(r'<option value="(\w+)"', web.card(held)) == ["call", "conversation", "always"]
        web.answer("approved", held, scope="conversation")
        pay(account="ACCT-7731-NEW")
        pay(account="ACCT-7731-NEW")
        assert re.search(
            r"pay\(account=.*can run in this conversation until.*Withdraw", web.text("approvals", "standing")
        )
        web.answer("withdrawn", held)
        assert web.html("approvals", "standing") == ""
        with world.refused("held"):
            pay(account="ACCT-7731-NEW")


def test_the_queue_is_filtered_and_one_refusal_does_not_stop_the_other_answers(world, web):
    refund, send, held = world.tool("refund"), world.tool("send"), []
    for agent, tool, user in (
        (world.bot, refund, "c-1"),
        (world.bot, send, "c-2"),
        (world.helper, refund, "c-2"),
    ):
        grant = world.grant(to=agent.public, approval=["*"])
        with world.guard.acting(agent, grant, user=user, trace_id=f"chat-{len(held)}"):
            held.append(hold(tool, amount=1))
    for query, expected in {
        "tool=refund": [0, 2],
        "agent=bot": [0, 1],
        "user=c-2": [1, 2],
        "conversation=chat-0": [0],
        "tool=send&user=c-1": [],
    }.items():
        assert re.findall(HELD, web.html(f"approvals?{query}")) == [held[number].id for number in expected]
    web.answer("rejected", held[0])
    answer = web.answer("approved", *held)
    assert (answer.status_code, answer.text.count("was not recorded")) == (409, 1)
    assert [world.guard.state.approvals.state(each.id) for each in held] == [
        "rejected",
        "approved",
        "approved",
    ]


def test_two_identical_calls_each_wait_and_a_revocation_ends_the_wait(world, web):
    refund, grant = world.tool("refund", "Refunded."), world.grant(approval=["refund"])

    def agent():
        with world.guard.acting(world.bot, grant, wait="60s"):
            try:
                return refund(amount=5)
            except Denied as refusal:
                return refusal.code

    with ThreadPoolExecutor() as pool:
        agents = [pool.submit(agent), pool.submit(agent)]
        eventually(lambda: len(world.log(decision="held")) == 2)
        web.answer("approved", world.guard.pending()[0])
        eventually(lambda: world.ran and world.guard.pending())
        web.client.post("grants", data={"id": grant.id})
        assert sorted(each.result() for each in agents) == ["Refunded.", "revoked"]
    assert len(world.ran) == 1
