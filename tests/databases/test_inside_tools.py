"""A flush inside an admitted write is not held a second time, but its limits and budgets still bind."""

from importlib.util import find_spec

import pytest

from sayso import Denied, Held
from tests.support import require

require(find_spec("sqlalchemy"), "SQLAlchemy")

import sqlalchemy as sa  # noqa: E402
from sqlalchemy import orm  # noqa: E402

from sayso.integrations.sqlalchemy import govern  # noqa: E402


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    status: orm.Mapped[str]


@pytest.fixture
def shop(world, tmp_path):
    plain = sa.create_engine(f"sqlite:///{tmp_path}/shop.db")
    Base.metadata.create_all(plain)
    with orm.Session(plain) as session, session.begin():
        session.add_all(Order(id=number, status="new and unpaid") for number in (17, 18))
    engine = govern(sa.create_engine(plain.url), world.guard)

    def cancel(order, as_text=False):
        with orm.Session(engine) as session, session.begin():
            row = session.get(Order, order)  # reading the row taints the run
            if as_text:
                session.execute(sa.text("UPDATE orders SET status = 'cancelled'"))
            else:
                row.status = "cancelled"

    def cancelled():
        with orm.Session(plain) as session:
            return session.scalars(sa.select(Order.id).filter_by(status="cancelled")).all()

    yield cancel, cancelled
    engine.dispose()
    plain.dispose()


def test_the_flush_passes_and_is_charged(world, shop):
    cancel, cancelled = shop
    tool = world.guard.tool(cancel)
    with world.acting(task="Cancel 17 and 18", budget={"rows": 1}):
        tool(17)
        with pytest.raises(Denied) as refusal:
            tool(18)
    assert (refusal.value.code, cancelled()) == ("budget", [17])


def test_under_restricted_one_approval_is_enough(world, shop):
    cancel, cancelled = shop
    tool = world.guard.tool(cancel)
    with world.acting(posture="restricted"):
        with pytest.raises(Held) as held:
            tool(17)
        world.guard.approve(held.value.id, by=world.alice)
        tool(17)
    assert cancelled() == [17]


@pytest.mark.parametrize(
    ("description", "limits", "as_text", "code"),
    [
        ({"effect": "read"}, {}, False, "held"),
        ({}, {}, True, "held"),
        ({}, {"approval": {"db.write": True}}, False, "held"),
        ({}, {"tools": ["cancel", "db.read"]}, False, "tool"),
    ],
)
def test_what_the_tools_admission_does_not_cover(world, shop, description, limits, as_text, code):
    cancel, cancelled = shop
    with world.acting(task="Cancel 17", **limits), pytest.raises(Denied) as refusal:
        world.guard.tool(cancel, **description)(17, as_text)
    assert (refusal.value.code, cancelled()) == (code, [])


def test_the_cover_ends_with_the_tool(world, shop):
    cancel, cancelled = shop
    with world.acting(task="Cancel 17"):
        world.guard.tool(cancel)(17)
        with pytest.raises(Held):
            cancel(18)
    assert cancelled() == [17]
