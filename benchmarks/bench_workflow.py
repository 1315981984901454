"""Workflows and databases.

Each figure is this process's CPU time, the median of five rounds. A workflow is built once and executed many
times, inside one run of an enforcing guard, so each node is checked, charged and recorded in a SQLite ledger.
Its nodes add one to a number. kailash runs the same chain of functions in its own environment, with its trust
features off.

Statements go through SQLAlchemy to a SQLite database in memory, beside the same on an ungoverned engine. "The
adapter's share" takes from that difference a bare guarded call with the same arguments and result. A
statement's text is parsed once and remembered; "new text" never repeats. A budget in rows adds a savepoint
and two counts, which on a PostgreSQL database are four round trips that this does not measure.

The last rows keep the ledger on PostgreSQL, which flushes every commit, and are in wall-clock time.
"""

import tempfile
import time
from contextlib import contextmanager

from sqlalchemy import create_engine, text

from benchmarks.harness import Row, cpu_time, duration, on_postgres, peer_python, run_peer
from sayso import Grant, Guard, Identity, Workflow, pipeline
from sayso.integrations.sqlalchemy import govern

READ = text("SELECT status, note FROM orders WHERE id = :id")
WRITE = text("UPDATE orders SET status = 'paid' WHERE id = :id")


def step(n=0):
    return n + 1


def chain(size, **options):
    workflow = Workflow().add("n0", step, **options)
    for i in range(1, size):
        workflow.add(f"n{i}", step).connect(f"n{i - 1}", f"n{i}", "n")
    return workflow


def wide(size):
    workflow = Workflow()
    for i in range(size):
        workflow.add(f"n{i}", step)
    return workflow


def executing(workflow, count, clock=time.process_time):
    return cpu_time(lambda _: workflow.execute(), count, clock=clock)


def workflows(acting):
    peer = run_peer(peer_python("kailash", "kailash==2.65.0"), "workflows", 1, 50)
    yield Row("one node, no guard", duration(executing(chain(1), 1000)))
    with acting():
        for size, what, target in [(1, "one node", 3e-4), (50, "a chain of 50 nodes", None)]:
            ours, theirs = executing(chain(size), 1000 // size), peer[str(size)]
            beside = f"kailash {duration(theirs)}; {theirs / ours:.0f}x"
            yield Row(what, duration(ours), beside, "≤ 300 µs" if target else "", target and ours <= target)
        yield Row("a chain of 500 nodes", duration(executing(chain(500), 2)))
        for size in (50, 500):
            yield Row(f"{size} nodes in parallel", duration(executing(wide(size), 500 // size)))
        narrowed = chain(1, narrow={"budget": {"calls": 1}})
        yield Row("one node that narrows the grant", duration(executing(narrowed, 100)))


def shop():
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT, note TEXT)"))
        rows = [{"id": i, "note": f"Leave parcel {i} with the neighbour"} for i in range(10_000)]
        connection.execute(text("INSERT INTO orders VALUES (:id, 'new', :note)"), rows)
    return engine


def timed(engine, statement, count, clock=time.process_time):
    def work(i):
        result = connection.execute(statement(i), {"id": i % 1000})
        return result.returns_rows and result.all()

    with engine.begin() as connection:
        return cpu_time(work, count, clock=clock)


def statements(guard, acting):
    plain, governed = shop(), govern(shop(), guard)
    for what, statement, count, limits in [
        ("read one row", lambda _: READ, 1000, {}),
        (
            "read one row, new text",
            lambda i: text(f"SELECT status, note FROM orders WHERE id = {i}"),
            200,
            {},
        ),
        ("read 1,000 rows", lambda _: text("SELECT * FROM orders LIMIT 1000"), 5, {}),
        ("read 10,000 rows", lambda _: text("SELECT * FROM orders"), 1, {}),
        ("update one row", lambda _: WRITE, 1000, {}),
        ("update one row, under a budget in rows", lambda _: WRITE, 1000, {"budget": {"rows": 10**6}}),
    ]:
        with acting(**limits):
            ours, floor = timed(governed, statement, count), timed(plain, statement, count)
        yield Row(what, duration(ours), f"ungoverned {duration(floor)}")

    def bare(i):
        arguments = {
            "statement": READ.text.replace(":id", "?"),
            "operations": ["select"],
            "tables": ["orders"],
        }
        arguments |= {"changes": [], "literals": [], "parameters": [{"id": i % 1000}], "content": []}
        row = "new", f"Leave parcel {i % 1000} with the neighbour"
        pipeline.call(guard.request(run, guard.state.tools["db.read"], arguments), lambda: [row])

    with acting() as run:
        turns = [
            timed(governed, lambda _: READ, 200) - timed(plain, lambda _: READ, 200) - cpu_time(bare, 200)
            for _ in range(5)
        ]
    share = sorted(turns)[2]
    yield Row("the adapter's share of reading one row", duration(share), "", "≤ 50 µs", share <= 5e-5)


def on_a_shared_ledger(guard, acting):
    clock, engine = time.perf_counter, govern(shop(), guard)
    for what, workflow, count in [("one node", chain(1), 50), ("50 nodes in parallel", wide(50), 2)]:
        with acting():
            yield Row(f"{what}, on PostgreSQL", duration(executing(workflow, count, clock)))
    for what, statement in [("read one row", lambda _: READ), ("update one row", lambda _: WRITE)]:
        with acting():
            yield Row(f"{what}, on PostgreSQL", duration(timed(engine, statement, 50, clock)))


@contextmanager
def governing():
    """Yields a new guard, and a function that begins a run under some limits."""
    alice, bot = Identity.generate("alice"), Identity.generate("bot")
    with tempfile.TemporaryDirectory() as home, Guard(home, roots=[alice.public]) as guard:

        def acting(**limits):
            return guard.acting(bot, Grant.issue(alice, to=bot.public, ttl="1h", tools=["*"], **limits))

        yield guard, acting


def run():
    with governing() as (guard, acting):
        yield from workflows(acting)
        yield from statements(guard, acting)
    with on_postgres(), governing() as (guard, acting):
        yield from on_a_shared_ledger(guard, acting)
