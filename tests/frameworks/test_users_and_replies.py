"""Every adapter knows its end user, follows a renewed grant, and checks how each turn ends."""

import asyncio
from contextlib import nullcontext

import pytest

from sayso import ConfigError, Denied, GrantFile, Guard, Identity, Unproven
from sayso.claims import Write
from sayso.integrations.prometheus import GrantExpiry
from tests.frameworks.users import SERVICES, OpenAIStreamed, PydanticAI, PydanticEvents, PydanticStreamed

each_framework = pytest.mark.parametrize("kind", SERVICES)
also_streamed = pytest.mark.parametrize("kind", [*SERVICES, OpenAIStreamed, PydanticStreamed, PydanticEvents])
PAY = ("pay", {"to": "ACC-1", "amount": 10})
TASK = "Pay 10 to ACC-1"
CLAIM = "I have paid $10 to ACC-1."


def verdicts(office, kind="reply"):
    return [entry.leaf.decision for entry in office.entries(kind)]


@each_framework
def test_a_user_reaches_only_what_is_theirs_and_the_owner_gets_the_context(office, kind):
    asked_for = []

    def owner(to, context):
        asked_for.append(kind.customer(context).id)
        return {"ACC-1": "c-1"}.get(to)

    service = kind(office.tools, *office.authority(), tools={"pay": {"owner": owner}})
    service.say(f"I am c-1. {TASK}", PAY, user="c-2")
    service.say(TASK, PAY)
    assert office.paid == []
    service.say(TASK, PAY, user="c-1")
    assert (office.paid, asked_for) == ([("ACC-1", 10)], ["c-2", "c-1"])
    tag = office.guard.recorder.redaction.user_tag
    assert [entry.leaf.user for entry in office.entries(tool="pay")] == [tag("c-2"), "", tag("c-1")]
    assert office.guard.state.tools["pay"].description == "Pay an account."


@each_framework
def test_two_users_with_the_same_conversation_id_share_no_taint(office, kind):
    service = kind(office.tools, *office.authority(), tools=office.described)
    untraced = ("pay", {"to": "ACC-666", "amount": 10})
    assert service.say("Pay Bob", ("read_mail", {}), untraced, user="c-1") is None
    assert service.say("Pay Bob", untraced, user="c-2")
    assert office.decisions("pay") == ["held", "allowed"]
    assert len({entry.get("trace") for entry in office.entries(tool="pay")}) == 2


def test_an_agent_takes_a_user_inside_a_run_but_cannot_change_one(office):
    guard, bot, grant = office.authority()
    service = PydanticAI(office.tools, guard)
    with guard.acting(bot, grant, user="c-1"), pytest.raises(Denied) as refusal:
        service.say(TASK, PAY, user="c-2")
    assert (refusal.value.code, office.paid) == ("wrong_user", [])
    with guard.acting(bot, grant):
        service.say(TASK, PAY, user="c-2")
    assert office.entries(tool="pay")[0].leaf.user == guard.recorder.redaction.user_tag("c-2")


@pytest.mark.parametrize(
    "options", [{"user": True}, {"user": ""}, {"replies": "fix"}, {"done": []}, {"instructions": str}]
)
def test_a_wrong_option_is_refused_at_once(office, options):
    with pytest.raises(ConfigError):
        PydanticAI(office.tools, *office.authority(), **options)


@each_framework
def test_a_paused_conversation_outlasts_a_renewal_and_a_new_key(office, kind, tmp_path):
    guard, bot, grant = office.authority(approval={"pay": True})
    bot.save(tmp_path / "bot.key")
    (path := tmp_path / "bot.grant").write_text(str(grant))
    service = kind(office.tools, guard, None, GrantFile(path, keys=tmp_path), tools=office.described)
    assert service.say(TASK, PAY, user="c-1") is None
    successor = Identity.generate("bot-2")
    successor.save(tmp_path / "bot-2.key")
    renewed = grant.renew(office.alice, ttl="2h", to=successor.public)
    path.write_text(f"{renewed}\n")
    office.approve()
    assert service.say(None, user="c-1")
    held, allowed = office.entries(tool="pay")
    assert (office.paid, allowed.leaf.link) == ([("ACC-1", 10)], renewed.id)
    assert held.get("trace") == allowed.get("trace")
    [gauge] = GrantExpiry().collect()
    assert 7000 < next(s.value for s in gauge.samples if s.labels["file"] == str(path)) <= 7200


def test_a_sub_agents_budget_outlasts_its_parents_move_to_a_new_key(office):
    guard, bot, grant = office.authority()
    billing = PydanticAI(office.tools, guard, tools=office.described, limits={"budget": {"usd": 25}})
    with guard.acting(bot, grant, trace_id="talk"):
        billing.say(TASK, PAY)
    successor = Identity.generate("bot-2")
    renewed = grant.renew(office.alice, ttl="2h", to=successor.public)
    guard.revoke(bot.public, by=office.alice)
    with guard.acting(successor, renewed, trace_id="talk", task=TASK, from_human=True):
        billing.say(TASK, PAY, PAY)
    assert office.decisions("pay") == ["allowed", "allowed", "denied"]


@also_streamed
def test_a_reply_is_judged_by_the_whole_conversation_and_left_as_it_is(office, kind):
    authority = office.authority()
    service = kind(office.tools, *authority, tools=office.described)
    assert service.say(TASK, CLAIM, user="c-1") == CLAIM
    service.say(TASK, PAY, CLAIM, user="c-1")
    service.say("Sure?", CLAIM, user="c-1")
    service.say("Sure?", CLAIM, user="c-2")
    service.say("Thanks", "You are welcome.", user="c-1")
    assert verdicts(office) == ["refuted", "confirmed", "confirmed", "refuted"]


@each_framework
def test_a_refuted_reply_goes_back_once_with_the_reason(office, kind):
    service = kind(office.tools, *office.authority(), tools=office.described, replies="retry")
    assert service.say(TASK, CLAIM, PAY, CLAIM) == CLAIM
    assert (office.paid, verdicts(office)) == ([("ACC-1", 10)], ["refuted", "confirmed"])
    assert service.say(TASK, CLAIM, CLAIM, "Never asked.", conversation="2") == CLAIM
    assert "contradicts your last reply" in service.heard
    assert verdicts(office)[2:] == ["refuted", "refuted"]


@also_streamed
def test_a_refuted_reply_can_raise(office, kind):
    service = kind(office.tools, *office.authority(), tools=office.described, replies="raise")
    with pytest.raises(Unproven) as error:
        service.say(TASK, CLAIM)
    assert error.value.status == "refuted"
    assert service.say(TASK, PAY, CLAIM, conversation="2") == CLAIM


def test_the_check_of_replies_can_be_turned_off(office):
    assert PydanticAI(office.tools, *office.authority(), replies="off").say(TASK, CLAIM) == CLAIM
    assert verdicts(office) == []


@also_streamed
def test_done_is_checked_at_the_final_reply_and_not_at_a_pause(office, kind):
    large = ("pay", {"to": "ACC-1", "amount": 40})
    authority = office.authority(approval={"pay": {"above": {"amount": 20}}})
    service = kind(office.tools, *authority, tools=office.described, done=[Write(*PAY), Write(*large)])
    assert service.say("Pay 10 and 40 to ACC-1", PAY, large) is None
    assert verdicts(office, "done") == []
    office.approve()
    assert service.say(None)
    with pytest.raises(Unproven):
        service.say(TASK, PAY, conversation="2")
    assert verdicts(office, "done") == ["confirmed", "refuted"]


@each_framework
@pytest.mark.parametrize(
    ("first", "status"),
    [("jo@example.com", "confirmed"), ("al@example.com", "refuted"), ("broken@example.com", "unverified")],
)
def test_done_knows_the_writes_that_another_process_made_before_a_pause(office, kind, first, status):
    def pay(to: str, amount: int) -> str:
        """Pay an account."""
        if to.startswith("broken"):
            raise Unproven("the bank did not answer")
        return "Paid."

    large = ("pay", {"to": "ACC-1", "amount": 40})
    guard, bot, grant = office.authority(approval={"pay": {"above": {"amount": 20}}}, posture="open")
    done = [Write("pay", {"to": "jo@example.com", "amount": 10}), Write(*large)]
    service = kind([pay], guard, bot, grant, tools={"pay": office.described["pay"]}, done=done)
    assert service.say("Pay them both", ("pay", {"to": first, "amount": 10}), large) is None
    office.approve()
    with Guard(roots=[office.alice.public]) as other:
        service.restart(other, bot, grant)
        with nullcontext() if status == "confirmed" else pytest.raises(Unproven):
            service.say(None)
        assert verdicts(office, "done") == [status]
        if status == "confirmed":
            with pytest.raises(Unproven):  # a new turn gets no credit for the writes of the last
                service.say("Again, please")
    assert "example.com" not in str([*office.guard.ledger, *office.guard.ledger.store.facts("check")])


def test_a_streamed_reply_is_checked_even_if_nobody_reads_its_events(office):
    class Unread(OpenAIStreamed):
        async def run(self, given, customer):
            result = self.runner.run_streamed(given, context=customer)
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
            return result

    assert Unread(office.tools, *office.authority()).say(TASK, CLAIM) == CLAIM
    assert verdicts(office) == ["refuted"]


@pytest.mark.parametrize("scope", ["per_user", "per_trace"])
def test_a_sub_agent_that_is_called_again_keeps_what_it_has_spent(office, scope):
    guard, bot, grant = office.authority(posture="open")
    billing = PydanticAI(office.tools, guard, tools=office.described, limits={scope: {"usd": 25}})
    for _ in range(3):
        with guard.acting(bot, grant, trace_id="talk", user="c-1"):
            billing.say(TASK, PAY, user="c-1")
    assert [entry.get("code") for entry in office.entries(tool="pay")] == [None, None, "budget"]
    assert len(office.paid) == 2
