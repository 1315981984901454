"""Each real framework serving several users, with a model that follows a script.

A step of a script is a reply, or a call as `(name, arguments)`. `restart` builds the agent anew.
`prompt` is the system prompt: a string, or a function that builds it.
"""

import asyncio
import json
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace

from tests.frameworks import drivers  # noqa: F401  (it skips where the frameworks are missing)

# isort: split
import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from pydantic_ai import messages as parts
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from sayso.integrations import langchain as for_langchain
from sayso.integrations import pydantic_ai as for_pydantic
from sayso.integrations.openai_agents import govern

_ids = (f"call-{number}" for number in count())


@dataclass
class Customer:
    id: str | None


class Service:
    def __init__(self, tools, /, *authority, prompt=None, **options):
        self.tools, self.prompt, self.options = tools, prompt, options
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

        async def stream(messages, _):
            step = self.step(messages)
            if isinstance(step, str):
                yield step
            else:
                yield {0: DeltaToolCall(step[0], json.dumps(step[1]), tool_call_id=next(_ids))}

        self.agent = pydantic_ai.Agent(
            FunctionModel(respond, stream_function=stream),
            instructions=self.prompt,
            tools=self.tools,
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[for_pydantic.Governed(*authority, **self.options)],
        )

    def turn(self, text, customer, conversation, key):
        last = self.histories.get(key)
        result = self.histories[key] = self.run(
            text,
            deps=customer,
            user_id=customer.id,
            conversation_id=conversation,
            message_history=last and last.all_messages(),
            deferred_tool_results=None if text else last.output.build_results(approve_all=True),
        )
        return result.output if isinstance(result.output, str) else None

    def run(self, text, **options):
        return self.agent.run_sync(text, **options)


class PydanticStreamed(PydanticAI):
    def run(self, text, **options):
        async def stream():
            async with self.agent.run_stream(text, **options) as result:
                output = await result.get_output()
            return SimpleNamespace(output=output, all_messages=result.all_messages)

        return asyncio.run(stream())


class PydanticEvents(PydanticAI):
    def run(self, text, **options):
        async def stream():
            async with self.agent.run_stream_events(text, **options) as events:
                return [event async for event in events][-1].result

        return asyncio.run(stream())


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
        model = ScriptedModel([ModelStep.respond(respond)] * 200)
        prompt = (lambda _context, _agent: self.prompt()) if callable(self.prompt) else self.prompt
        agent = agents.Agent("support", instructions=prompt, model=model, tools=tools)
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
            if last.last_agent is not self.runner.agent:  # it was built anew
                saved = given.to_string(context_serializer=vars)
                context = agents.RunContextWrapper(customer)
                given = asyncio.run(
                    agents.RunState.from_string(self.runner.agent, saved, context_override=context)
                )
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
        fixed = {"instructions": self.prompt} if isinstance(self.prompt, str) else {}
        self.governed = for_langchain.Governed(
            *authority, user=lambda runtime: runtime.context.id, **fixed, **self.options
        )
        self.graph = self.build()

    def build(self):
        model = ChatModel(service=self)
        if callable(self.prompt):
            built = dynamic_prompt(lambda _request: self.prompt())
            return create_agent(model, self.tools, middleware=[built, self.governed])
        return create_agent(model, self.tools, system_prompt=self.prompt, middleware=[self.governed])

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
