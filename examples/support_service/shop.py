"""The shop's own data. Nothing here knows about sayso."""

from hashlib import sha256

from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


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
