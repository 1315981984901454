"""A claim's recipient is compared with the call's, in the process that made the call and in any other."""

import pytest

from sayso import Grant, Guard, Held, Identity

ALICE = Identity.generate("alice")
BOT = Identity.generate("bot")
IBAN = "DE89370400440532013000"


@pytest.fixture
def workers(home):
    with Guard(home, roots=[ALICE.public]) as first, Guard(home, roots=[ALICE.public]) as second:
        yield first, second


def turn(guard, grant):
    return guard.acting(BOT, grant, trace_id="chat")


def verdicts(workers, grant, reply):
    found = []
    for guard in workers:
        with turn(guard, grant) as run:
            found.append(run.check_reply(reply)["status"])
    return found


def test_a_call_that_was_held_in_one_worker_and_ran_in_another_is_confirmed_in_both(workers):
    grant = Grant.issue(ALICE, to=BOT.public, ttl="1h", tools=["*"], posture="restricted")
    sends = [guard.tool(lambda to: "ok", name="send_mail") for guard in workers]
    with turn(workers[0], grant), pytest.raises(Held) as held:
        sends[0]("kim@example.com")
    assert verdicts(workers, grant, "I emailed kim@example.com.") == ["refuted", "refuted"]
    workers[0].approve(held.value.id, by=ALICE)
    with turn(workers[1], grant):
        sends[1]("kim@example.com")
    assert verdicts(workers, grant, "I emailed kim@example.com.") == ["confirmed", "confirmed"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("I emailed kim@example.com.", ["confirmed", "confirmed"]),
        ("I emailed bo@example.com.", ["refuted", "refuted"]),
        ("I sent an SMS to +44 7700 900123.", ["confirmed", "confirmed"]),
        ("I sent an SMS to +44 7700 900999.", ["refuted", "unverified"]),
        ("I transferred €30 to DE89 3704 0044 0532 0130 00.", ["confirmed", "confirmed"]),
        ("I transferred €30 to GB29 NWBK 6016 1331 9268 19.", ["refuted", "refuted"]),
    ],
)
def test_only_the_real_recipient_is_confirmed_however_it_is_grouped(workers, reply, expected):
    grant = Grant.issue(ALICE, to=BOT.public, ttl="1h", tools=["*"], posture="open")
    tool = workers[0].tool
    with turn(workers[0], grant):
        tool(lambda to, body: "ok", name="send_mail")("kim@example.com", "Ask bo@example.com")
        tool(lambda phone: "ok", name="send_sms")("+447700900123")
        tool(lambda iban, amount: "ok", name="transfer")(IBAN, 30)
    assert verdicts(workers, grant, reply) == expected
