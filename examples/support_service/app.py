"""A support agent for many customers: FastAPI, Pydantic AI and SQLAlchemy. README.md says how to run it.

The limits are in policy.toml. Each line that is there for sayso's sake ends in `# sayso`.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic_ai import Agent, ModelMessagesTypeAdapter, RunContext, ToolFailed
from pydantic_ai.models import Model
from shop import Conversation, Customer, Order, digest_of, open_database
from sqlalchemy import Engine, select, update
from sqlalchemy.orm import Session

from sayso import Denied, GrantFile, Guard  # sayso
from sayso.integrations.pydantic_ai import Governed  # sayso

INSTRUCTIONS = "You help a shop's customers. If a refund needs approval, ask them to write again later."


def get_order(context: RunContext[Engine], order_id: str) -> dict[str, str | int]:
    """Look up an order."""
    with Session(context.deps) as session:
        order = session.get_one(Order, order_id)
        return {"id": order.id, "total": order.total, "refunded": order.refunded, "note": order.note}


def refund(context: RunContext[Engine], order_id: str, amount: int) -> str:
    """Refund all or part of an order, in euros."""
    can_refund = (Order.id == order_id) & (Order.refunded + amount <= Order.total)
    with context.deps.begin() as connection:
        changed = connection.execute(update(Order).where(can_refund).values(refunded=Order.refunded + amount))
    if not changed.rowcount:
        raise ToolFailed("That is more than is left of this order.")
    return "Refunded."


def owner_of(order_id: str, context: RunContext[Engine]) -> str | None:  # sayso
    """The customer who placed an order."""
    with Session(context.deps) as session:  # sayso
        return session.scalar(select(Order.customer_id).where(Order.id == order_id))  # sayso


def create_app(model: Model | str | None = None, clock: Callable[[], float] = time.time) -> FastAPI:
    """Build the service. A test passes its own model and clock."""
    engine = open_database()

    guard = Guard(policy=Path(__file__).with_name("policy.toml"), clock=clock)  # sayso
    grant = GrantFile(os.environ.get("SHOP_GRANT", "support.grant"), clock=clock)  # sayso
    owned = {"get_order": {"owner": owner_of}, "refund": {"owner": owner_of}}  # sayso
    agent = Agent(
        model or os.environ["SHOP_MODEL"],
        instructions=INSTRUCTIONS,
        deps_type=Engine,
        tools=[get_order, refund],
        capabilities=[Governed(guard, grant=grant, tools=owned, replies="retry")],  # sayso
    )
    app = FastAPI(on_shutdown=[guard.close, engine.dispose])  # sayso

    @app.exception_handler(Denied)  # sayso
    def refused(_request: object, refusal: Denied) -> JSONResponse:  # sayso
        return JSONResponse({"refused": refusal.code}, 403)  # sayso

    def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        with Session(engine) as session:
            customer = session.scalar(
                select(Customer.id).filter_by(token_digest=digest_of(bearer.credentials))
            )
        if customer is None:
            raise HTTPException(401, "Please sign in.")
        return customer

    @app.post("/conversations/{conversation}")
    def chat(
        conversation: str,
        text: Annotated[str, Body(embed=True, max_length=4000)],
        customer: Annotated[str, Depends(signed_in)],
    ) -> dict[str, str]:
        """Send the agent a message, and get its reply."""
        with Session(engine) as session:
            stored = session.get(Conversation, (customer, conversation))
            history = ModelMessagesTypeAdapter.validate_json(stored.messages) if stored else []
        result = agent.run_sync(
            text,
            message_history=history,
            deps=engine,
            user_id=customer,  # sayso
            conversation_id=conversation,  # sayso
        )
        with Session(engine) as session, session.begin():
            session.merge(
                Conversation(customer_id=customer, id=conversation, messages=result.all_messages_json())
            )
        return {"reply": result.output}

    return app
