import re

import pytest

from sayso import Denied, Guard, Tampered
from sayso.ledger import tree
from sayso.ledger.entry import Leaf, decode_leaf, encode_leaf
from sayso.ledger.store import TABLES
from tests.ledger.shop import alice, bot, grant


@pytest.fixture
def used(shop):
    """Every table has rows, and the tree has two levels."""
    shop.grant = grant(usd=200, rate="500/h")
    with pytest.raises(Denied):
        shop.pay(*[1] * 130, 100)
    shop.guard.revoke(shop.grant, by=alice)
    for value in (b"old", b"new"):
        shop.guard.recorder.record("note", facts={"a:b": value})
    shop.guard.close()
    return shop


def report(shop, **options):
    with pytest.raises(Tampered) as error:
        shop.ledger.verify(**options)
    return error.value


def edits(value):
    if isinstance(value, bytes):
        middle = len(value) // 2
        return [
            value + b" ",
            *([value[:middle] + bytes([value[middle] ^ 1]) + value[middle + 1 :]] if value else []),
        ]
    return [value + "1"] if isinstance(value, str) else [value + 1000, -1 - value, value + 2**61 - 1]


@pytest.mark.parametrize("table", TABLES)
def test_any_stored_field_edited_or_row_removed_is_reported(used, table):
    columns = re.findall(r"(\w+) \{", TABLES[table])
    keys = columns[: 2 if "PRIMARY KEY (" in TABLES[table] else 1]
    where = " AND ".join(f"{key} = ?" for key in keys)
    rows = used.ledger.store.query(f"SELECT * FROM {table} ORDER BY {', '.join(keys)}")
    assert rows

    def put(row):
        used.edit(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    for row in rows if len(rows) < 8 else [*rows[:4], *rows[-2:]]:
        used.edit(f"DELETE FROM {table} WHERE {where}", *row[: len(keys)])
        report(used)
        for place, value in enumerate(row):
            for other in edits(value):
                edited = (*row[:place], other, *row[place + 1 :])
                put(edited)
                error = report(used)
                if table in ("entries", "facts"):
                    assert error.entry == row[0 if table == "entries" else 2], (edited, error)
                used.edit(f"DELETE FROM {table} WHERE {where}", *edited[: len(keys)])
        put(row)
    assert used.ledger.verify().unsealed == 0


def test_any_field_of_a_leaf_edited_is_reported_with_the_entry(used):
    index = next(used.ledger.entries(decision="denied")).index
    original = used.ledger.store.rows(index, index + 1)[0][1]
    for field in Leaf.__struct_fields__:
        leaf = decode_leaf(original)
        setattr(leaf, field, "allowed")
        used.edit("UPDATE entries SET leaf = ? WHERE idx = ?", encode_leaf(leaf), index)
        assert report(used).entry == index


def test_a_body_removed_without_an_erasure_is_reported(used):
    used.edit("UPDATE entries SET salt = NULL, body = NULL WHERE idx = 7")
    assert report(used).entry == 7


def test_an_erasure_must_be_signed_for_by_a_given_root(shop):
    shop.guard.recorder.record("note")
    index = shop.erase(0, 0)
    assert shop.ledger.verify(roots=[alice.public]).erased == 1
    error = report(shop, roots=[bot.public])
    assert (error.code, error.entry) == ("untrusted_root", index)
    index = shop.erase(0, 1, signed=(0, 0))
    assert report(shop).entry == index


def test_a_boards_authority_needs_signatures(shop):
    index = shop.guard.recorder.record(
        "decision",
        exact={"tool": "pay"},
        actor=shop.guard.recorder.actor(authority="board"),
        decision="allowed",
    )
    assert report(shop).entry == index


@pytest.mark.parametrize(
    "edit", ["UPDATE counters SET value = '1.5'", "UPDATE counters SET key = 'other'", "DELETE FROM counters"]
)
def test_counters_too_many_to_keep_in_memory_are_still_checked(shop, monkeypatch, edit):
    monkeypatch.setattr("sayso.ledger.history.MAX_COUNTERS", 3)
    for i in range(10):
        shop.guard.recorder.record("note", marks={f"seen:{i}": "1", "all": "0.1"})
    assert shop.ledger.verify().entries == 10
    shop.edit(f"{edit} WHERE key = 'seen:1'")
    assert "counter" in str(report(shop))


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)  # PostgreSQL enforces its types
def test_a_fact_whose_entry_is_no_number_is_reported(shop):
    for key in ("a:b", "a:c"):
        shop.guard.recorder.record("note", facts={key: b"1"})
    shop.edit("UPDATE facts SET entry = x'00' WHERE key = 'a:b'")
    with pytest.raises(Tampered, match="the fact a:b"):
        shop.ledger.store.facts("a:")
    report(shop)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("number", [2**40, 2**63 - 1])
def test_an_entry_with_a_huge_number_is_reported_to_a_reader_at_once(used, number):
    used.edit("UPDATE entries SET idx = ? WHERE idx = 3", number)
    with pytest.raises(Tampered, match="is missing"):
        list(used.ledger)
    report(used)


@pytest.mark.parametrize("value", ["1e999", "1e-999"])
def test_a_counter_that_no_charges_could_add_up_to_is_reported(shop, value):
    shop.pay(1)
    shop.guard.close()
    shop.edit(f"UPDATE counters SET value = '{value}' WHERE key > 'spent:' AND key < 'spent;'")
    [(key,), *_] = shop.ledger.store.query("SELECT key FROM counters WHERE key > 'spent:' AND key < 'spent;'")
    with pytest.raises(Tampered, match="no sum of amounts"):
        shop.ledger.store.counter(key)
    report(shop)


def test_a_dropped_table_is_reported(used):
    used.edit("DROP TABLE ticks")
    assert "damaged" in str(report(used))


def test_an_edited_key_is_not_mistaken_for_another_home(used):
    used.edit("UPDATE meta SET value = ? WHERE key = 'key'", b"x" + str(used.ledger.key).encode())
    with pytest.raises(Tampered, match="key"):
        Guard().ledger.verify()


def test_a_clean_rollback_shows_against_a_checkpoint_kept_elsewhere(shop):
    shop.pay(1)
    early = shop.ledger.checkpoint()
    tile = shop.ledger.store.tile(0, 0)
    shop.guard.recorder.record("run")
    kept = shop.ledger.checkpoint().note
    shop.guard.close()
    shop.edit("DELETE FROM entries WHERE idx >= ?", early.size)
    assert report(shop).code == "truncated"

    shop.edit("UPDATE meta SET value = ? WHERE key = 'checkpoint'", early.note.encode())
    shop.edit("UPDATE tiles SET hashes = ?", tile)
    assert shop.ledger.verify(since=early.note).entries == early.size
    assert report(shop, since=kept).code == "truncated"
    shop.pay(2)
    assert report(shop, since=kept).code == "rewritten"


def test_an_edit_is_never_signed_over(shop):
    shop.pay(1)
    signed = shop.ledger.checkpoint().note
    shop.edit("UPDATE tiles SET hashes = ?", tree.leaf_hash(b"") + shop.ledger.store.tile(0, 0)[32:])
    shop.guard.recorder.record("note")
    with pytest.raises(Tampered):
        shop.ledger.checkpoint()
    assert shop.ledger.store.checkpoint() == signed


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"charges": {"usd": "1000001"}}, "takes spent"),
        ({"charges": {"usd": "-1"}}, "negative"),
        ({"link": ""}, "names no link"),
        ({"link": "0" * 64}, "cannot be read"),
        ({"time": 2**52}, "until"),
        ({"kind": "outcome", "decision": "ok", "of": 0}, "no admitted call"),
    ],
)
def test_a_sealed_entry_without_authority_is_reported(shop, fields, complaint):
    shop.pay(1)
    honest = next(shop.ledger.entries(decision="allowed")).leaf
    for name, value in fields.items():
        setattr(honest, name, value)
    index = shop.ledger.append(honest, b'{"tool":"pay"}')
    error = report(shop)
    assert error.entry == index
    assert complaint in str(error)
