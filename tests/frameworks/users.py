"""Each real framework serving several users, with a model that follows a script.

A step of a script is a reply, or a call as `(name, arguments)`. `restart` builds the agent anew.
"""

import asyncio
import json
from dataclasses import dataclass
from itertools import count

from tests.frameworks import drivers  # noqa: F401  (it skips where the frameworks are missing)

# isort: split
import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from pydantic_ai import messages as parts
from pydantic_ai.models.function import FunctionModel

from sayso.integrations import langchain as for_langchain
from sayso.integrations import pydantic_ai as for_pydantic
from sayso.integrations.openai_agents import govern

_ids = (f"call-{number}" for number in count())


@dataclass
class Customer:
    id: str | None


class Service:
    def __init__(self, tools, /, *authority, **options):
        self.tools, self.options = tools, options
        self.steps, self.heard, self.histories = [], "", {}
        self.restart(*authority)

    def step(self, messages):
        self.heard = str(messages)
        return self.steps.pop(0) if self.steps else "Anything else?"

    def say(self, text, *steps, user=None, conversation="1"):
        """Returns the reply, or None if the agent has paused. With no `text`, it resumes."""
        self.steps = list(steps)
        return self.turn(text, Customer(user), conversation, (user, conversation))


class PydanticAI(Service):
    @staticmethod
    def customer(context):
        return context.deps

    def restart(self, *authority):
        def respond(messages, _):
            step = self.step(messages)
            made = parts.TextPart(step) if isinstance(step, str) else parts.ToolCallPart(*step, next(_ids))
            return parts.ModelResponse([made])

        self.agent = pydantic_ai.Agent(
            FunctionModel(respond),
            tools=self.tools,
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[for_pydantic.Governed(*authority, **self.options)],
        )

    def turn(self, text, customer, conversation, key):
        last = self.histories.get(key)
        result = self.histories[key] = self.agent.run_sync(
            text,
            deps=customer,
            user_id=customer.id,
            conversation_id=conversation,
            message_history=last and last.all_messages(),
            deferred_tool_results=None if text else last.output.build_results(approve_all=True),
        )
        return result.output if isinstance(result.output, str) else None


class OpenAIAgents(Service):
    @staticmethod
    def customer(context):
        return context.context

    def restart(self, *authority):
        def respond(call):
            step = self.step(call.input)
            if isinstance(step, str):
                return ModelStep(output=[assistant_message(step)])
            return ModelStep(output=[function_call(step[0], json.dumps(step[1]), call_id=next(_ids))])

        tools = [t if isinstance(t, agents.FunctionTool) else agents.function_tool(t) for t in self.tools]
        agent = agents.Agent("support", model=ScriptedModel([ModelStep.respond(respond)] * 200), tools=tools)
        self.runner = govern(
            agent,
            *authority,
            user=lambda context: context.context.id,
            conversation=lambda _: self.conversation,
            **self.options,
        )

    def turn(self, text, customer, conversation, key):
        self.conversation = conversation
        last = self.histories.get(key)
        if text:
            given = [*(last.to_input_list() if last else ()), {"role": "user", "content": text}]
        else:
            given = last.to_state()
            for waiting in given.get_interruptions():
                given.approve(waiting)
        result = self.histories[key] = asyncio.run(self.run(given, customer if text else None))
        return result.final_output

    async def run(self, given, customer):
        return await self.runner.run(given, context=customer, max_turns=200)


class OpenAIStreamed(OpenAIAgents):
    async def run(self, given, customer):
        result = self.runner.run_streamed(given, context=customer)
        async for _ in result.stream_events():
            pass
        return result


class ChatModel(BaseChatModel):
    service: Service
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        step = self.service.step(messages)
        if isinstance(step, str):
            answer = AIMessage(step)
        else:
            answer = AIMessage("", tool_calls=[{"name": step[0], "args": step[1], "id": next(_ids)}])
        return ChatResult(generations=[ChatGeneration(message=answer)])


class LangChain(Service):
    @staticmethod
    def customer(runtime):
        return runtime.context

    def restart(self, *authority):
        self.governed = for_langchain.Governed(
            *authority, user=lambda runtime: runtime.context.id, **self.options
        )
        self.graph = self.build()

    def build(self):
        return create_agent(ChatModel(service=self), self.tools, middleware=[self.governed])

    def turn(self, text, customer, conversation, key):
        graph = self.graph.copy({"checkpointer": self.histories.setdefault(key, InMemorySaver())})
        given = {"messages": [("user", text)]} if text else Command(resume=True)
        config = {"configurable": {"thread_id": conversation}, "recursion_limit": 400}
        state = self.invoke(graph, given, config, context=customer)
        return None if "__interrupt__" in state else state["messages"][-1].text

    def invoke(self, graph, *arguments, **options):
        return graph.invoke(*arguments, **options)


class LangGraph(LangChain):
    def build(self):
        model = self.governed.model(ChatModel(service=self))
        graph = StateGraph(MessagesState, context_schema=Customer)
        graph.add_node("model", (lambda state: state["messages"]) | model | (lambda m: {"messages": [m]}))
        graph.add_node("tools", self.governed.tool_node(self.tools))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
        return graph.add_edge("tools", "model").compile()

    def invoke(self, graph, *arguments, **options):
        return asyncio.run(graph.ainvoke(*arguments, **options))


SERVICES = [PydanticAI, OpenAIAgents, LangChain, LangGraph]
