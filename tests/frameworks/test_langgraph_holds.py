import re

from sayso.integrations.langchain import Governed
from tests.frameworks.drivers import ChatModel, Command, InMemorySaver, Script, create_agent
from tests.support import PROJECT


def test_two_held_calls_are_resumed_as_the_manual_says(world):
    def pay(to: str) -> str:
        """Pay someone."""
        world.ran.append(to)
        return "Paid."

    grant = world.grant(models=["*"], approval=["pay"])
    model = ChatModel(script=Script([("pay", {"to": "ann"}), ("pay", {"to": "bob"})]))
    middleware = [Governed(world.guard, world.bot, grant)]
    agent = create_agent(model, [pay], middleware=middleware, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    result = agent.invoke({"messages": "Pay ann and bob"}, thread)
    assert (len(result["__interrupt__"]), world.ran) == (2, [])

    manual = (PROJECT / "docs" / "frameworks.md").read_text()
    resume = re.search(r"^\| LangGraph \|.*?`(Command\(.*?)` \|", manual, re.MULTILINE)[1]
    for paid in (1, 2):  # the call that is not yet approved pauses again
        world.guard.approve(result["__interrupt__"][0].value["hold"], by=world.alice)
        result = agent.invoke(eval(resume, {"Command": Command, "result": result}), thread)
        assert len(world.ran) == paid
    assert sorted(world.ran) == ["ann", "bob"]
    assert "__interrupt__" not in result
