"""The index of words: it spares a search most of the ledger, and never changes what is found."""

import random

import pytest

from sayso.audit.erasure import erase
from sayso.console.search import Words, candidates
from sayso.console.word_index import block_filter, index_of, new_index
from sayso.ledger.tree import WIDTH
from tests.world import World

ODD_TEXTS = [
    "Straße in ZÜRICH",
    "Rene\u0301e wrote 请退款",
    'said "quoted" C:\\Users\\kim',
    "first\nsecond\tthird",
    "bell\x07ringer café",
    "jo@example.com",
    "call +44 20 7946 0958",
]


def fill(world, calls):
    note = world.tool("note")
    with world.acting():
        for number in range(calls):
            note(text=f"routine-{number}")


def found(guard, text):
    words = Words(guard, text)
    return [
        entry.index
        for entry in candidates(guard, words, None)
        if words.found_in(entry, entry.body) and words.all_in(entry)
    ]


def blocks_read(guard, text, index=None):
    words = Words(guard, text)
    index = index or index_of(guard)
    may_match = block_filter(index.current(guard.ledger), words.typed, words.pseudonyms_of_type)
    return [number for number in range(len(guard.ledger) // WIDTH) if may_match(number)]


def test_the_index_changes_no_answer(world, store):
    note = world.tool("note")
    for text in ODD_TEXTS:
        with world.acting():
            note(text=text)
        fill(world, 70)
    guard = world.guard
    searches = ["zürich", "STRAßE", "renée", "请退", '"quoted"', "c:\\users", "second third", "ringer café"]
    searches += ["jo@example.com", "call +44 20 7946 0958", "routine-69", "note rout"]
    before = {text: found(guard, text) for text in searches}
    assert all(before.values())

    assert not index_of(guard).update(guard)
    assert {text: found(guard, text) for text in searches} == before
    assert blocks_read(guard, "zür") == [0]
    assert len(blocks_read(guard, "jo@example.com")) == 1
    assert blocks_read(guard, "note zebra") == []

    chance = random.Random(1)
    for word in " ".join(ODD_TEXTS[:5]).split():
        start = word[: chance.randint(1, len(word))]
        words = Words(guard, start)
        expected = {entry.index // WIDTH for entry in guard.ledger if words.found_in(entry, entry.body)}
        assert expected - {len(guard.ledger) // WIDTH} <= set(blocks_read(guard, start))


def test_an_outcome_is_found_by_a_word_of_its_call_in_another_block(world):
    def slow(**_):
        fill(world, 300)
        raise ValueError("jammed")

    with world.acting(), pytest.raises(ValueError, match="jammed"):
        world.tool("print_label", slow)(label="zebra")
    fill(world, 130)
    index_of(world.guard).update(world.guard)
    [outcome] = found(world.guard, "jammed zebra")
    assert world.guard.ledger[outcome].leaf.decision == "failed"
    assert blocks_read(world.guard, "jammed zebra") == [2]


def test_new_entries_are_found_before_they_are_indexed(world):
    fill(world, 130)
    index_of(world.guard).update(world.guard)
    with world.acting():
        world.tool("late")(text="zebra")
    fill(world, 130)
    assert len(found(world.guard, "zebra")) == 1


def test_erasure_clears_the_index(world, store):
    with world.acting():
        world.tool("first")(text="zebra")
    fill(world, 260)
    guard = world.guard
    index_of(guard).update(guard)
    assert blocks_read(guard, "zebra") == [0]

    erase(guard.recorder, by=world.alice, reason="asked", subject="zebra")
    assert found(guard, "zebra") == []
    index_of(guard).update(guard)
    assert blocks_read(guard, "zebra") == []


def test_a_full_index_leaves_the_oldest_blocks_to_be_read(world):
    fill(world, 800)
    index = new_index(most_bytes=8000)
    for _ in range(2):
        assert not index.update(world.guard)
        read = blocks_read(world.guard, "zebra", index)
        assert 0 < len(read) < 6
        assert read == list(range(len(read)))


def test_an_index_rules_out_nothing_in_a_ledger_that_was_replaced(world, tmp_path):
    fill(world, 260)
    index = new_index()
    index.update(world.guard)
    other = World(tmp_path / "other")
    with other.guard, other.acting():
        other.tool("first")(text="zebra")
        fill(other, 260)
        assert blocks_read(other.guard, "zebra", index) == [0, 1]
        index.update(other.guard)
        assert blocks_read(other.guard, "zebra", index) == [0]
