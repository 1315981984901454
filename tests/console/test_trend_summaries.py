"""The Trends page gives the same numbers from summaries as from reading every entry."""

from contextlib import suppress

from sayso import Denied
from sayso.audit.erasure import erase
from sayso.console.trends import STRETCH, sums_of

DAY = 86_400


def spend(world, calls, user):
    pay = world.tool("pay", cost={"usd": "amount"})
    wipe = world.tool("wipe_everything")
    with world.guard.acting(world.bot, world.grant(tools=["pay"], ttl="30d"), user=user):
        for number in range(calls):
            pay(amount=2)
            if number % 10 == 0:
                with suppress(Denied):
                    wipe()


def sums(web, days):
    """The page's text from its rankings on, which do not depend on the present second."""
    return web.text(f"trends?whole=1&days={days}").partition("Agent Refusals")[2]


def test_summaries_change_no_number(world, web, monkeypatch):
    spend(world, 700, "ann")
    world.skipped = 3 * DAY
    spend(world, 900, "ben")
    read = {days: sums(web, days) for days in (1, 7)}
    assert "1800 usd" in read[1]
    assert "3200 usd" in read[7]

    sums_of(world.guard).update(world.guard)
    assert len(sums_of(world.guard).current(world.guard.ledger)) == 3
    assert {days: sums(web, days) for days in (1, 7)} == read

    starts = []
    rows = world.guard.ledger.store.rows
    monkeypatch.setattr(world.guard.ledger.store, "rows", lambda *span: starts.append(span[0]) or rows(*span))
    sums(web, 7)
    assert min(starts) >= 3 * STRETCH


def test_an_erased_name_leaves_the_page_at_once(world, web):
    spend(world, 500, "ann")
    sums_of(world.guard).update(world.guard)
    assert "wipe_everything" in sums(web, 1)
    erase(world.guard.recorder, by=world.alice, reason="asked", user="ann")
    assert "wipe_everything" not in sums(web, 1)
    assert "1000 usd" in sums(web, 1)
