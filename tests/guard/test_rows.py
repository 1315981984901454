"""Results and arguments in the shapes that databases and files give them."""

import csv
import sqlite3
import subprocess
from contextlib import closing
from xml.etree import ElementTree

import httpx
import pytest
import sqlalchemy
from sqlalchemy import orm

from sayso import Unproven, redact
from tests.guard.test_screening import PAGE

QUERY = "SELECT 'jo@example.com' AS email, 'hunter2xx' AS password, :note AS note"


@pytest.fixture(params=["sqlite3", "sqlalchemy"])
def row(request):
    if request.param == "sqlalchemy":
        with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
            return connection.execute(sqlalchemy.text(QUERY), {"note": PAGE}).one()
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(QUERY, {"note": PAGE}).fetchone()


def cell(row, name):
    return row[name] if isinstance(row, sqlite3.Row) else getattr(row, name)


def test_a_rows_columns_label_its_cells(world, row):
    with world.acting(posture="open"):
        [seen] = world.tool("query", returns=[row], effect="read", redact=True)()
        world.tool("save", content=["row"])(row=row)
    assert cell(seen, "password").startswith("[PASSWORD_")
    assert "withheld" in cell(seen, "note")
    assert "Monday" in seen[2]
    assert "hunter2xx" not in str([entry.body for entry in world.guard.ledger])


def test_a_column_can_be_trusted(world, row):
    with world.acting():
        seen = world.tool("query", returns=row, effect="read", trusted=["email"])()
        world.tool("send")(to=cell(seen, "email"))
        with world.refused("held"):
            world.tool("send")(to=cell(seen, "password"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_bytes_are_redacted_in_their_own_encoding(world, encoding):
    data = "Write to jo@example.com".encode(encoding)
    with world.acting(posture="open"):
        seen = world.tool("read", returns=data, effect="read", redact=True)()
        world.tool("save", content=["data"])(data=data)
    assert seen.decode(encoding).startswith("Write to [EMAIL_")
    assert "Write to [EMAIL_" in world.log(kind="decision")[-1]["arguments"]["data"]


def test_a_view_of_values_is_read_as_a_list(world):
    with world.acting():
        seen = world.tool("read", returns={"a": 1, "b": PAGE}.values(), effect="read", redact=True)()
    assert seen[0] == 1
    assert "withheld" in seen[1]


def test_a_csv_reader_is_not_redacted_without_its_header(world):
    with world.acting(), pytest.raises(Unproven, match="cannot be redacted"):
        world.tool("read", returns=csv.reader(["user,password", "jo,hunter2xx"]), redact=True)()


@pytest.mark.parametrize("bases", [(), (orm.MappedAsDataclass,)])
def test_an_orm_row_is_screened_and_its_session_is_left_alone(world, bases):
    class Base(*bases, orm.DeclarativeBase): ...

    class Ticket(Base):
        __tablename__ = "tickets"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        email: orm.Mapped[str]
        note: orm.Mapped[str]

    Base.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    with orm.Session(engine, expire_on_commit=False) as session, world.acting():
        rows = [Ticket(id=1, email="jo@example.com", note=PAGE), Ticket(id=2, email="", note="fine")]
        session.add_all(rows)
        session.commit()
        flagged, clean = world.tool("read", returns=rows, effect="read", trusted=["email"])()
        assert "withheld" in flagged.note
        assert [(each.email, each in rows) for each in redact(rows)] == [("[EMAIL]", False), ("", False)]
        world.tool("send")(to=flagged.email)
        clean.note = "edited"
        session.commit()
        assert session.scalars(sqlalchemy.select(Ticket.note)).all() == [PAGE, "edited"]
    engine.dispose()


@pytest.mark.parametrize(
    ("result", "read"),
    [
        (httpx.Response(200, text=PAGE), lambda seen: seen.content.decode()),
        (ElementTree.fromstring(f"<a><b>{PAGE}</b></a>"), lambda seen: seen.text),
        (subprocess.CompletedProcess([], 0, PAGE), lambda seen: seen.stdout),
    ],
)
def test_what_an_object_holds_is_screened_and_never_passed_as_redacted(world, result, read):
    with world.acting():
        seen = read(world.tool("read", returns=result, effect="read")())
        with pytest.raises(Unproven, match="cannot be redacted"):
            world.tool("read", returns=result, effect="read", redact=True)()
    assert "Monday" in seen
    assert "passwords" not in seen


def test_a_stand_in_prints_no_more_than_its_object_did(world):
    class Account:
        def __init__(self, note):
            self.note, self.hint, self.owner = note, "blue-heron", self

        def __repr__(self):
            return "<Account>"

    with world.acting():
        first, second = world.tool("read", returns=[Account(PAGE), Account(PAGE)], effect="read")()
    assert (repr(first), first.owner, first.hint) == ("<Account>", "<Account>", "blue-heron")
    assert "passwords" not in first.note + second.note


@pytest.mark.parametrize("table", ["name, password, note\njo, hunter2\n", 'name,password\n"j\no",hunter2\n'])
def test_an_uneven_table_keeps_no_password(table):
    assert redact(table) == table.replace("hunter2", "[PASSWORD]")


def test_a_pseudonym_is_not_saved_over_the_real_value(world):
    with world.acting(posture="open"):
        seen = world.tool("read", returns={"to": "jo@example.com"}, effect="read", redact=True)()
        with world.refused("gap"):
            world.tool("save")(record=seen)
