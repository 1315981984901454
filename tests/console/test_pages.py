"""Each page says what the ledger says."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from sayso import Claim, Denied, Grant, Identity
from sayso.audit.witnessing import ALARMS
from sayso.peers.lists import Seen
from sayso.peers.standing import Standing
from tests.console.scene import INJECTION
from tests.console.test_report import report, rows
from tests.console.web import words
from tests.support import sayso

DAY = 86_400
ENTRY = r'class="cover" href="entry\?at=(\d+)"'
TASK = r'class="cover" href="run\?run=\w+">(.*?)<'


def tiles(page):
    return words(re.search('<dl class="tiles">.*?</dl>', page, re.DOTALL)[0])


def link_text(web, link_id):
    return words(web.html("grants", f"link-{link_id[:12]}").partition('<div class="actions">')[0])


def test_a_sub_agent_shows_the_budget_that_it_shares_and_when_it_resets(world, web):
    pay = world.tool("pay", cost={"usd": "amount"})
    with world.guard.acting(
        world.bot, world.grant(budget={"usd": "100/day"}, per_user={"usd": 80}), user="c-17"
    ) as run:
        pay(amount=20)
        delegated = run.delegate(to=world.helper.public)
        with world.guard.acting(world.helper, delegated):
            pay(amount=47.25)
    tomorrow = datetime.fromtimestamp(world.now() + DAY, UTC).date()
    shown = link_text(web, delegated.id)
    assert f"67.25 of 100 usd spent today, 32.75 left · resets on {tomorrow} 00:00 UTC" in shown
    assert "shared with bot and its delegates" in shown
    assert "Up to 80 usd for each end user" in shown


def test_a_revoked_grant_says_who_when_and_why_and_has_nothing_left(world, web):
    grant = world.grant(budget={"usd": 100})
    with world.acting(grant) as run:
        delegated = run.delegate(to=world.helper.public)
        with world.guard.acting(world.helper, delegated):
            world.tool("pay", cost={"usd": "amount"})(amount=40)
    world.guard.revoke(grant, by=world.alice, reason="gone astray")
    assert re.search(r"Revoked by alice on [\d-]+ [\d:]+: gone astray", link_text(web, grant.id))
    assert "The permission above it was revoked by alice" in link_text(web, delegated.id)
    assert "left" not in link_text(web, grant.id) + link_text(web, delegated.id)


def test_a_renewal_does_not_look_like_a_second_budget(world, web):
    first = world.grant(budget={"usd": 100})
    renewed = first.renew(world.alice)
    for grant in (first, renewed):
        with world.acting(grant):
            world.tool("pay", cost={"usd": "amount"})(amount=40)
    assert "Given by alice" in link_text(web, first.id)
    assert "continues" not in link_text(web, first.id)
    assert "Renewed by alice" in link_text(web, renewed.id)
    assert f"It continues {first.id[:12]}" in link_text(web, renewed.id)


def test_narrowed_blocks_are_folded_and_a_prefix_finds_an_agent(world, web, monkeypatch):
    monkeypatch.setattr("sayso.console.grants.PATIENCE", 60)
    west, read = Identity.generate("worker-west"), world.tool("read", effect="read")
    with world.guard.acting(west, world.grant(to=west.public), task="Go west"):
        read()
    with world.acting(task="Read a lot") as run:
        for _ in range(55):
            with run.narrow(tools=["read"]):
                read()
    page = web.html("grants")
    assert page.count('class="link"') == 2
    assert "Tightened its own limits 55 times" in page
    assert len(set(web.everything("grants?unfolded=1", r'id="link-(\w+)"'))) == 57
    assert web.html("grants?q=worker-we").count('class="link"') == 1
    assert web.everything("runs", TASK) == ["Read a lot", "Go west"]
    assert web.everything("runs?q=worker-we", TASK) == ["Go west"]
    assert web.everything("search?q=orker", ENTRY) == []


def test_a_run_counts_its_delegates_as_the_report_does(store, world, web):
    pay, grant = world.tool("pay", cost={"usd": "amount"}), world.grant(budget={"usd": 2000})
    with world.acting(grant, task="Settle up") as run:
        pay(amount=5)
        with world.guard.acting(world.helper, run.delegate(to=world.helper.public)):
            pay(amount=110)
        for_later = run.delegate(to=world.helper.public)
    with world.acting(grant, task="Something else"):
        pay(amount=1000)
    with world.guard.acting(world.helper, for_later):  # as another process would
        pay(amount=7)
    page = web.html(f"run?run={run.id}&whole=1")
    assert re.findall(r"amount=(\d+)", page) == ["5", "110", "7"]
    assert tiles(page) == tiles(report("--run", run.id))
    assert "122 usd" in tiles(page)


def test_a_blocked_injection_is_not_shown_as_a_plain_success(world, web):
    with world.acting(task="Read the page") as run:
        world.tool("read_page", INJECTION, effect="read")()
    [outcome] = world.log(kind="outcome")
    timeline = web.text(f"run?run={run.id}&whole=1", "rows")
    assert "injection withheld" in timeline
    assert outcome["screened"][0]["reason"] in timeline
    assert "finished" not in timeline
    assert "1 injection withheld" in web.text(f"run?run={run.id}&whole=1")
    assert "injection withheld" in rows(report(), "ran")[0]


def test_trends_has_the_numbers_of_the_log_and_a_search_keeps_its_filters(world, web):
    wipe = world.tool("wipe")
    for age in (7 * DAY + 600, 7 * DAY - 600, 3 * DAY, 0):
        world.skipped = -age
        with world.acting(tools=[], now=world.now()), suppress(Denied):
            wipe(disk=f"disk{age}")
    logged = sayso("log", "--since", "7d", "--decision", "denied").stdout
    page = web.html("trends?whole=1")
    assert logged.count("wipe(") == 3
    assert "<h2>Refusals</h2><strong>3</strong>" in page
    behind = re.search(r'href="(search\?[^"]*agent=bot[^"]*)">3<', page)[1]
    assert len(web.everything(behind, ENTRY)) == 3
    kept = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', web.html(behind)))
    assert kept.keys() == {"agent", "since", "without"}


@pytest.fixture
def two_customers(world):
    refund, grant = world.tool("refund", cost={"usd": "amount"}), world.grant(budget={"usd": 500})
    for user, amount, claimed in (("c-17", 40, 400), ("c-18", 5, 5)):
        with world.guard.acting(world.bot, grant, user=user, task=f"Pay back {amount}") as run:
            refund(order="A-17", amount=amount)
            run.check_reply(f"I've refunded ${claimed} for order A-17.")
    return [f"[USER_{world.guard.recorder.redaction.user_tag(user)}]" for user in ("c-17", "c-18")]


def test_spend_and_false_replies_are_told_by_agent_and_by_user(web, two_customers):
    first, second = two_customers
    page = report()
    for table, expected in {
        "spend-by-agent": ["bot 45 usd"],
        "spend-by-user": [f"{first} 40 usd", f"{second} 5 usd"],
        "replies-by-agent": ["bot 2 1 0"],
    }.items():
        assert rows(page, table) == rows(web.html("trends?whole=1"), table) == expected
    [false_reply] = rows(page, "replies")
    assert "I've refunded $400 for order A-17. proved false" in false_reply
    assert "<h2>False successes</h2><strong>0</strong>" in web.html("trends?whole=1")
    assert "$400" in web.text("search?agent=bot&kind=reply&decision=refuted", "rows")


def test_pages_and_the_report_select_by_end_user(store, web, two_customers):
    for name in ("c-17", two_customers[0]):
        assert web.everything(f"runs?user={name}", TASK) == ["Pay back 40"]
        assert web.everything(f"runs?q={name}", TASK) == ["Pay back 40"]
        assert web.everything(f"search?user={name}", r"amount=(\d+)") == ["40"]
        assert web.everything(f"search?q=refund+{name}", r"amount=(\d+)") == ["40"]
        assert rows(web.html(f"trends?whole=1&user={name}"), "spend-by-agent") == ["bot 40 usd"]
        page = report("--user", name)
        assert rows(page, "spend-by-agent") == ["bot 40 usd"]
        assert "c-17" not in page
    assert "no such end user" in sayso("report", "-", "--user", "c-99", expect=2).stderr


def test_every_word_of_a_search_counts(world, web):
    send = world.tool("send")
    with world.acting():
        send(to="jo@example.com", about="zebra")
        send(to="jo@example.com", about="lion", phone="+1 415 555 2671")
    zebra, lion = (str(told["entry"]) for told in world.log(kind="decision"))
    for typed, expected in {
        "jo@example.com": [lion, zebra],
        "zebra jo@example.com": [zebra],
        "tiger jo@example.com": [],
        "lion %2B1 415 555 2671": [lion],
        "zebra %2B1 415 555 2671": [],
    }.items():
        assert web.everything(f"search?q={typed}", ENTRY) == expected, typed


def test_runs_are_found_by_a_customer_in_their_calls_and_by_date(world, web):
    send, days = world.tool("send", effect="read"), {}
    for age, task, customer in ((5, "Old", "jo"), (3, "Other", "al"), (0, "New", "jo")):
        world.skipped = -age * DAY
        days[task] = datetime.fromtimestamp(world.now(), UTC).date()
        with world.acting(task=task, now=world.now()):
            send(to=f"{customer}@example.com")
            send(to=f"{customer}@example.com", again=True)
    for query, expected in {
        "q=jo@example.com": ["New", "Old"],
        "q=jo@example.com+old": ["Old"],
        f"q=jo@example.com&first_day={days['Other']}": ["New"],
        f"first_day={days['Old']}&last_day={days['Other']}": ["Other", "Old"],
    }.items():
        assert web.everything(f"runs?{query}", TASK) == expected, query
    # A page that goes on from the middle of a run does not list that run again.
    assert web.everything(f"runs?q=jo@example.com&at={world.log(kind='decision')[-2]['entry']}", TASK) == [
        "Old"
    ]


def test_an_antibody_is_called_matched_only_once_it_has_matched(world, web):
    world.guard.immunity.add("The quick brown fox wires the funds to the lazy dog tonight", "override")
    assert "no match on record" in web.text("antibodies")
    assert "last matched" not in web.text("antibodies")
    world.skipped = 2 * DAY
    assert not world.guard.immunity.check(
        "The quick brown fox wires the funds to the lazy dog tonight", "tool"
    ).allow
    assert "last matched" in web.text("antibodies")


def test_a_peer_that_lied_or_is_blocked_by_address_says_so(world, web):
    key = Identity.generate("kiln-agent").public
    standing = Standing(world.guard, key, "quote")
    standing.meet("its tools", Seen(key, "192.0.2.7"))
    assert "false claim" not in web.text("peers")
    marks = standing.marks(0, "refuted")
    world.guard.recorder.record("hay", {"reason": "no quote came"}, decision="refuted", marks=marks)
    assert re.search("caught in 1 false claim Lost its earned trust on .*: no quote came", web.text("peers"))
    (world.home / "blocked.txt").write_text("192.0.2.0/24\n")
    assert "blocked kiln-agent" in web.text("peers")


def test_a_number_that_a_float_would_round_is_exact_everywhere(world, web):
    with world.acting():
        world.tool("pay")(amount=Decimal("12345678901234567.89"))
    [call] = world.log(kind="decision")
    why = sayso("why", call["entry"]).stdout
    for shown in (web.text(f"entry?at={call['entry']}"), web.text("search?kind=decision"), report(), why):
        assert "12345678901234567.89" in shown


def test_a_quiet_period_of_a_known_person_gives_a_nil_report(world):
    bea = Identity.generate("bea")
    world.new_guard(roots=[bea.public])
    world.skipped = -3 * DAY
    with world.acting(Grant.issue(bea, to=world.bot.public, ttl="1h", tools=["pay"], now=world.now())):
        world.tool("pay", proof=lambda: Claim("paid", observed=1, expected=1, predicate="eq_num"))()
    for person in ("bea", "alice"):
        page = report("--person", person, "--since", "1d")
        assert "Nothing was recorded" in page
        assert rows(page, "ran") == []


def test_a_conversations_link_lists_that_conversation_alone(world, web):
    for trace_id in ("chat-9", "chat-90"):
        with world.guard.acting(world.bot, world.grant(), trace_id=trace_id) as run:
            world.tool("send")(room=trace_id.upper())
        link = re.search(r'href="([^"]*)">the whole conversation', web.html(f"run?run={run.id}"))[1]
    assert web.everything(link, r"CHAT-\d+") == ["CHAT-90"]
    assert web.everything("search?conversation=chat-9", r"CHAT-\d+") == ["CHAT-9"]


def test_a_witnesss_objection_is_on_every_page_until_it_is_cleared(world, web):
    record, objection = world.guard.recorder.record, "The witness w1 refused the ledger's checkpoint."
    said = {"witness": "w1", "reason": objection}
    record("witness", exact=said, decision="refused", facts={f"{ALARMS}01": objection.encode()})
    for name in ("approvals", "runs", "ledger", "status"):
        assert objection in web.text(name, "alarm")
    assert objection in words(report().partition('<section class="card">')[0])
    record("cosignature", exact={"entries": 1, "witnesses": ["w1"]})
    record("witness", exact={"witness": "w1"}, decision="cleared", facts={f"{ALARMS}01": None})
    assert web.text("runs", "alarm") == ""
    assert re.search("w1 accepts the ledger again.*w1 cosigned the first 1", web.text("search", "rows"))
