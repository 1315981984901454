"""A tool that pauses from its own code is one call, however often its framework runs it again."""

import pytest
from langgraph.types import interrupt

from sayso import Claim, Write
from tests.frameworks.drivers import Command, LangChain, LangGraph, PydanticAI, Script, pydantic_ai

PAY = ("pay", {"to": "ACC-1", "amount": 40})
each_driver = pytest.mark.parametrize(
    ("driver", "way"), [(PydanticAI, "async"), (LangChain, "sync"), (LangGraph, "async")]
)


def paused(office, driver, way, limits=None, described=None, **options):
    """An agent whose `pay` asks before it pays. A budget of 50 can pay for it only once."""

    def pay(to: str, amount: int) -> str:
        """Pay an account."""
        office.answers.append(interrupt("Really?"))
        return office.pay(to, amount)

    def pay_if_approved(ctx: pydantic_ai.RunContext, to: str, amount: int) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return office.pay(to, amount)

    office.answers = []
    tool = pydantic_ai.Tool(pay_if_approved, name="pay") if driver is PydanticAI else pay
    authority = office.authority(**{"budget": {"usd": 50}, **(limits or {})})
    tools = {"pay": {"cost": {"usd": "amount"}, **(described or {})}}
    agent = driver(way).start(Script(PAY), [tool], authority, tools=tools, **options)
    agent.say("Pay 40 to ACC-1")
    assert (agent.paused, office.paid) == (True, [])
    return agent


@each_driver
@pytest.mark.parametrize("restarts", [False, True])
def test_it_is_charged_and_recorded_once(office, driver, way, restarts):
    described = {
        "before": lambda: len(office.paid),
        "proof": lambda before: Claim("it paid once", len(office.paid), before + 1, "eq"),
    }
    agent = paused(office, driver, way, described=described, done=[Write(*PAY)])
    assert office.spent() == 40  # so a pause that is never resumed gives nothing back
    if restarts:
        agent.restart()
    agent.resume()
    assert (office.paid, office.spent()) == ([("ACC-1", 40)], 40)
    [decision] = office.entries(tool="pay")
    [outcome] = office.guard.ledger.entries(kind="outcome", of=decision.index)
    assert outcome.leaf.decision == "confirmed"


@each_driver
def test_it_does_not_carry_on_after_a_revocation(office, driver, way):
    agent = paused(office, driver, way)
    office.guard.revoke(office.grant, by=office.alice)
    with pytest.raises(Exception, match="revoked"):
        agent.resume()
    assert (office.paid, office.decisions("pay")) == ([], ["allowed", "denied"])


@each_driver
def test_a_write_that_must_happen_once_is_not_run_again(office, driver, way):
    paused(office, driver, way, {"budget": {"usd": 100}}, {"once": True}).resume()
    assert (office.paid, office.decisions("pay")) == ([], ["allowed", "denied"])


def test_a_state_that_is_resumed_twice_is_charged_twice(office):
    agent = paused(office, PydanticAI, "async", {"budget": {"usd": 100}})
    saved = agent.state, agent.output
    for _ in range(3):
        agent.state, agent.output = saved
        agent.resume()
    assert (len(office.paid), office.spent()) == (2, 80)


@pytest.mark.parametrize("way", ["sync", "async"])
@pytest.mark.parametrize("early_tries", [0, 2])
def test_the_value_that_resumed_its_hold_is_not_its_own_answer(office, way, early_tries):
    agent = paused(office, LangChain, way, {"approval": ["pay"]})
    for _ in range(early_tries):
        agent.resume()
    office.approve()
    agent.resume()
    assert ([each.value for each in agent.interrupts], office.paid) == (["Really?"], [])
    agent.restart()
    agent._run(Command(resume="yes"))
    assert (office.answers, office.paid, office.spent()) == (["yes"], [("ACC-1", 40)], 40)
