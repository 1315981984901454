"""Asking a LangChain chat model inside a run, and checking the reply that ends a turn.

A reply that is sent back, and the reason for it, never join the graph's state.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from sayso.integrations.endings import reply_text
from sayso.integrations.session import ModelCall, Session

Asking = Callable[[list[BaseMessage]], Any]  # asks the model, with these messages added to its history
_NAMES = ("model_name", "model", "model_id", "deployment_name", "_llm_type")  # as chat models give theirs
_NO_RESULT = "This call has no result: the user wrote again while it was paused, perhaps for an approval."


def with_every_call_answered(history: Sequence[Any]) -> list[Any]:
    """The history, with a result for each call that the user's next message left paused.

    Providers refuse a call with no result, so one hold would otherwise end the conversation for good.
    """
    answered = {message.tool_call_id for message in history if isinstance(message, ToolMessage)}
    messages: list[Any] = []
    missing: list[ToolMessage] = []
    for message in history:
        if isinstance(message, HumanMessage):
            messages += missing
            missing = []
        elif isinstance(message, AIMessage):
            missing = [
                ToolMessage(_NO_RESULT, name=call["name"], tool_call_id=call["id"], status="error")
                for call in message.tool_calls
                if call["id"] and call["id"] not in answered
            ]
        messages.append(message)
    return messages


def ask(session: Session, model: Any, asking: Asking) -> Any:
    """Return the model's answer. Raises `Denied` if it may not be asked, and `Unproven` by the options."""
    more: list[BaseMessage] = []
    while True:
        answer = _model_call(session, model).ask(partial(asking, more), _tokens)
        reply = _final_reply(answer)
        if reply is None:
            return answer
        objection = session.ending.objection(reply)
        if objection is None:
            session.ending.finish(reply)
            return answer
        more = [AIMessage(reply), HumanMessage(objection)]


async def ask_async(session: Session, model: Any, asking: Asking) -> Any:
    """Like `ask`, on an event loop."""
    more: list[BaseMessage] = []
    while True:
        answer = await _model_call(session, model).ask_async(partial(asking, more), _tokens)
        reply = _final_reply(answer)
        if reply is None:
            return answer
        objection = await session.ending.objection_async(reply)
        if objection is None:
            await session.ending.finish_async(reply)
            return answer
        more = [AIMessage(reply), HumanMessage(objection)]


def _model_call(session: Session, model: Any) -> ModelCall:
    names = (getattr(model, attribute, None) for attribute in _NAMES)
    return ModelCall(session, model, next((name for name in names if type(name) is str), "unknown"))


def _messages_in(answer: Any) -> list[Any]:
    """Middleware gets a response with messages in `result`. A bare model gives one message."""
    return list(getattr(answer, "result", [answer]))


def _tokens(answer: Any) -> int:
    usages = (getattr(message, "usage_metadata", None) for message in _messages_in(answer))
    return sum(usage["total_tokens"] for usage in usages if usage)


def _final_reply(answer: Any) -> str | None:
    """The text of an answer that ends the turn, or None if the agent has more to do."""
    if (structured := getattr(answer, "structured_response", None)) is not None:
        return reply_text(structured)
    messages = _messages_in(answer)
    if messages and isinstance(last := messages[-1], AIMessage) and not last.tool_calls:
        return str(last.text)
    return None
