"""The shop's own data. Nothing here knows about sayso. Run this file to add two customers to try."""

import os
import secrets
from hashlib import sha256

from sqlalchemy import Engine, ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    """The tables of the shop."""


class Customer(Base):
    """Someone who can sign in. Only a digest of their token is kept."""

    __tablename__ = "customers"
    id: Mapped[str] = mapped_column(primary_key=True)
    token_digest: Mapped[str] = mapped_column(unique=True)


class Order(Base):
    """An order, in whole euros. Anyone may have written its note."""

    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    customer_id: Mapped[str] = mapped_column(ForeignKey("customers.id"))
    total: Mapped[int]
    refunded: Mapped[int] = mapped_column(default=0)
    note: Mapped[str] = mapped_column(default="")


class Conversation(Base):
    """One customer's chat, with its messages as JSON."""

    __tablename__ = "conversations"
    customer_id: Mapped[str] = mapped_column(ForeignKey("customers.id"), primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    messages: Mapped[bytes]


def digest_of(token: str) -> str:
    """The form in which a customer's token is stored."""
    return sha256(token.encode()).hexdigest()


def open_database() -> Engine:
    """Connect to the shop's database, and create any tables that it lacks."""
    engine = create_engine(os.environ.get("SHOP_DATABASE", "sqlite:///shop.db"))
    Base.metadata.create_all(engine)
    return engine


def add_samples() -> None:
    """Add two customers with an order each, and print a new token for each."""
    engine = open_database()
    with Session(engine) as session, session.begin():
        for customer, order in (("sample-ann", "SAMPLE-1"), ("sample-ben", "SAMPLE-2")):
            token = secrets.token_urlsafe(16)
            session.merge(Customer(id=customer, token_digest=digest_of(token)))
            session.flush()  # the order refers to the customer
            session.merge(Order(id=order, customer_id=customer, total=400))
            print(f"{customer} has the order {order} and the token {token}")
    engine.dispose()


if __name__ == "__main__":
    add_samples()
