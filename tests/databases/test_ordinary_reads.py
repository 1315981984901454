"""Reads that look like something else: a function in FROM, FETCH FIRST and EXPLAIN."""

import pytest

from tests.databases.test_govern import READ_ORDERS, on_postgres, orders, sa
from tests.databases.test_statements import statements

VOUCHED = frozenset({"json_each", "generate_series", "unnest", "shop.prices"})


def classify(sql, dialect="postgres"):
    return statements.classify(sql, dialect, "public", VOUCHED)


def test_rows_come_from_a_function_once_it_is_vouched_for(world, db):
    db.govern(functions=["json_each"])
    query = """select e.key from orders, json_each('{"a": 1}') as e where orders.id = 1"""
    with world.acting(tools=READ_ORDERS):
        assert db.sql(query) == [("a",)]
        with world.refused("argument"):
            db.sql("select * from json_each((select value from secrets))")
        with world.refused("unclassified"):
            db.sql("select * from json_tree('{}')")


@pytest.mark.parametrize("db", ["psycopg", "asyncpg"], indirect=True)
def test_fetch_is_a_read(world, db):
    db.govern()
    first = sa.select(orders.c.id).order_by(orders.c.id)
    with world.acting(tools=READ_ORDERS):
        assert db.sql(first.fetch(3)) == [(1,), (2,), (3,)]
        assert db.sql(first.offset(1).fetch(1, with_ties=True)) == [(2,)]


def test_explain_reads_the_tables_of_its_query(world, db):
    db.govern()
    longer = "explain (format json, costs off)" if db.is_postgres else "explain query plan"
    with world.acting(tools=READ_ORDERS):
        assert db.sql("EXPLAIN SELECT * FROM orders")
        assert db.sql(f"/* why slow? */ {longer} select * from orders")
        with world.refused("argument"):
            db.sql("explain select * from secrets")
        with world.refused("unclassified"):
            db.sql("explain select 1; delete from orders")
    assert db.count() == 4


@on_postgres
def test_other_grammar_before_a_parenthesis_is_no_function(world, db):
    db.govern(functions=["generate_series"])
    with world.acting(tools=READ_ORDERS):
        for query in (
            "select id from orders where status similar to ('n%')",
            "select now() at time zone ('UTC')",
            "select id from orders tablesample bernoulli (100)",
            "select g.n from generate_series(1, 2) as g(n)",
        ):
            assert db.sql(query)


@pytest.mark.parametrize(
    "sql",
    [
        "select e.value from a, lateral json_each(a.x) e",
        "select e.* from a join json_each(a.x) e on true",
        "select u.n from a, unnest(a.x) u(n)",
        "select u.n from a, lateral unnest(a.x) u(n)",
        "select p.n from a, shop.prices(1) p(n int)",
    ],
)
def test_a_vouched_function_is_no_table(sql):
    assert classify(sql)[:2] == (["select"], ["a"])


@pytest.mark.parametrize(
    "sql",
    [
        "select g.pg_sleep from generate_series(1, 2) g",
        "select G.pg_sleep from generate_series(1, 2) g(n)",
        'select g.pg_sleep from generate_series(1, 2) g("PG_SLEEP")',
        "select generate_series.pg_sleep from generate_series(1, 2)",
        "select g.pg_sleep from a, lateral generate_series(1, 2) g",
        "select u.pg_sleep from unnest(array[1]) u",
        "select u.pg_sleep from a, lateral unnest(a.x) u",
        "select r.pg_sleep from rows from (generate_series(1, 2)) r",
        "select * from json_each(pg_read_file('x'))",
        "select * from other.json_each(x)",
        "select * from prices(1)",
        "select * from log('x')",
        "select first(1)",
        "explain analyze select 1",
        "explain analyse select 1",
        "explain (costs, analyze) select 1",
        "explain (analyze) with d as (delete from a returning *) select * from d",
        "explain delete from a",
        "explain select pg_sleep(1)",
        "explain explain select 1",
    ],
)
def test_what_could_do_more_than_read_is_still_refused(sql):
    with pytest.raises(ValueError, match=r"function|query|parsed"):
        classify(sql)
