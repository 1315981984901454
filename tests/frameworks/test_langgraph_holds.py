import re

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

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


def test_a_user_who_writes_during_a_hold_leaves_no_call_without_a_result(world):
    def pay(to: str) -> str:
        """Pay someone."""
        world.ran.append(to)
        return "Paid."

    shown = []

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *arguments, **options):
            shown.append([message.type for message in messages])
            return super()._generate(messages, *arguments, **options)

    first, second = (
        AIMessage("", tool_calls=[{"name": "pay", "args": {"to": "ann"}, "id": id}]) for id in ("1", "2")
    )
    model = Model(messages=iter([first, "It is waiting.", second, "Done."]))
    middleware = [Governed(world.guard, world.bot, world.grant(models=["*"], approval=["pay"]))]
    agent = create_agent(model, [pay], middleware=middleware, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    [pause] = agent.invoke({"messages": "Pay ann"}, thread)["__interrupt__"]

    agent.invoke({"messages": "Are you there?"}, thread)
    assert (shown[-1], world.ran) == (["human", "ai", "tool", "human"], [])

    world.guard.approve(pause.value["hold"], by=world.alice)
    agent.invoke({"messages": "And now?"}, thread)
    assert shown[-1] == ["human", "ai", "tool", "human", "ai", "human", "ai", "tool"]
    assert world.ran == ["ann"]
