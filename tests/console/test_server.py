"""The console over plain HTTP: who gets an answer, and that paging misses nothing."""

import html
import re
import socket
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from urllib.parse import urlencode, urlsplit

import httpx
import pytest

from sayso import Denied, Held, Identity
from tests.support import require, sayso

client = httpx.Client(trust_env=False, headers={"Connection": "close"})


@pytest.fixture
def held(world):
    with world.acting(approval=["refund"]), pytest.raises(Held) as caught:
        world.tool("refund")(order="A-17")
    return caught.value.id


def origin(url):
    return f"http://{urlsplit(url).netloc}"


def approve(url, held, **headers):
    form = {"id": held, "answer": "approved"}
    return client.post(f"{url}approvals", data=form, headers=headers or {"Origin": origin(url)})


def everything(url, address, pattern):
    while address:
        text = client.get(url + html.unescape(address)).text
        yield from re.findall(pattern, text)
        address = "".join(re.findall(r'class="button" href="(.*?)"', text))


def searched(url, query):
    return list(map(int, everything(url, f"search?{query}", r'"entry\?at=(\d+)"')))


def test_only_its_own_pages_with_this_launchs_token_are_answered(world, console, held):
    url, other = console(), console()
    stale = origin(url) + urlsplit(other).path
    assert urlsplit(url).hostname == "127.0.0.1"
    for refused in (
        client.get(f"{origin(url)}/"),
        client.get(f"{origin(url)}/é/approvals"),
        client.get(f"{stale}approvals"),
        client.get(f"{url}approvals", headers={"Host": "127.0.0.1.example.com"}),
        approve(stale, held),
        approve(url, held, Accept="*/*"),
        approve(url, held, Origin="null"),
        approve(url, held, Origin=origin(other)),
        approve(url, held, Origin="http://example.com", Host="example.com"),
    ):
        assert (refused.status_code, "A-17" in refused.text) == (403, False)
    page = client.get(f"{url}approvals", params={"id": held, "answer": "approved"})
    assert world.guard.state.approvals.state(held) == "waiting"
    policy = page.headers["Content-Security-Policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "set-cookie" not in page.headers
    assert approve(url, held).status_code == 200
    assert world.guard.state.approvals.state(held) == "approved"


def test_an_answer_needs_a_key_that_may_give_it(world, console, held):
    world.guard.home.add_key(Identity.generate("mallory"))
    for options, reason in (
        (["--read-only"], "no key to sign with"),
        (["--as", "mallory"], "may not answer"),
    ):
        url = console(*options)
        answer = approve(url, held)
        assert (answer.status_code, reason in answer.text) == (409, True)
        assert "Revoke" not in client.get(f"{url}grants").text
    assert world.guard.state.approvals.state(held) == "waiting"


def test_a_stale_page_cannot_approve_a_later_hold(world, console):
    url, refund = console(), world.tool("refund")
    with world.acting(approval=["refund"]):
        with pytest.raises(Held) as first:
            refund(amount=1)
        approve(url, first.value.id)
        refund(amount=1)
        with pytest.raises(Held):
            refund(amount=1)
        assert "no call waits" in approve(url, first.value.id).text
        with world.refused("held"):
            refund(amount=1)


def test_bad_input_is_named(store, world, console):
    url = console()
    for address, status, cause in (
        ("search?at=x", 400, "$.at"),
        ("search?at=-1", 400, "$.at"),
        ("search?run=%00", 400, "$.run"),
        (f"search?q={'x' * 201}", 400, "$.q"),
        ("trends?days=2", 400, "$.days"),
        ("entry?at=99", 404, "there is no entry 99"),
        ("run?run=abc", 404, "there is no run"),
        ("search?q=%00%ff+%5B(&at=999999999999999", 200, "all the way back"),
        *((name, 200, "<h1>") for name in ("runs", "grants", "trends", "peers", "antibodies", "ledger")),
    ):
        answer = client.get(url + address)
        assert (answer.status_code, cause in answer.text) == (status, True), address
    assert approve(url, "\0").status_code == 400
    assert approve(url, "a" * 20_000).status_code == 413


def test_paging_finds_each_match_once(store, world, console):
    pay = world.tool("pay")
    for number in range(60):
        with world.acting(task=f"Job {number}", tools={"pay": {"amount": {"max": 2}}}):
            for amount in range(4):
                with suppress(Denied):
                    pay(to="jo@example.com" if number % 3 else "al@example.com", amount=amount)
    world.guard.ledger.checkpoint()
    url, calls = console(), world.log(kind="decision")[::-1]
    found = partial(searched, url)
    assert found("kind=decision") == [told["entry"] for told in calls]
    assert found("decision=denied&q=BOT+pay") == [t["entry"] for t in calls if t["decision"] == "denied"]
    assert len(found("q=al@example.com")) == 80
    assert len(found("q=pay&kind=outcome")) == 180  # whose own bodies do not name the tool
    assert found("decision=denied&kind=outcome") == []
    assert list(everything(url, "runs", r"Job (\d+)")) == [str(number) for number in reversed(range(60))]
    assert len(set(everything(url, "grants", r'id="link-(\w+)"'))) == 60
    assert "<strong>60</strong>" in client.get(f"{url}trends?whole=1").text


def test_the_database_sifts_out_no_match(store, world, console):
    def pay(**arguments):
        if arguments["note"] == "late":
            raise TimeoutError("the Bank dozed")

    notes = ["50%_off!", 'say "hi"\\now', "José", "Ελένη", "+1 415 555 2671", "late", "line\nbreak"]
    with world.acting(posture="open") as run:
        for note in notes:
            with suppress(TimeoutError):
                world.guard.tool(pay)(note=note)
    for _ in range(17_000 if store == "sqlite" else 0):  # more than the database sifts at a time
        world.guard.recorder.record("hay")
    url, calls = console(), [told["entry"] for told in world.log(kind="decision")]

    def found(words):
        return searched(url, urlencode({"q": words}))

    typed = ["50%_OFF!", '"hi"\\now', "JOSE\u0301", "ελένη", "+1 415 555 2671", "pay late", "break"]
    assert [found(words)[-1:] for words in typed] == [[call] for call in calls]
    assert found("pay bank") == [calls[5] + 1]  # one word is the call's, and one its outcome's
    assert found("pay zebra") == []
    assert set(calls) < set(found(run.id))


def test_a_scan_that_runs_out_of_time_says_where_to_go_on(world):
    from sayso.console.reading import Scan

    ledger = world.guard.ledger
    for _ in range(3):
        world.guard.recorder.record("hay")
    scan = Scan(ledger.entries(), patience=-1)
    assert ([entry.index for entry in scan], scan.rest.index, scan.full) == ([0], 1, False)


def test_what_stops_a_launch_is_named(world, home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in sayso("console", "--port", taken.getsockname()[1], expect=2).stderr
    (home / "keys" / "alice.key").unlink()
    assert "--read-only" in sayso("console", expect=2).stderr


def test_a_count_leads_to_just_the_entries_behind_it(world, console):
    namesake, pay = Identity.generate("pay-bot"), world.tool("pay")
    for hours, agent in ((-48, world.bot), (0, world.bot), (0, namesake)):
        world.skipped = hours * 3600
        with world.guard.acting(agent, world.grant(to=agent.public, tools=[], now=world.now())):
            for tool in (pay, world.tool(f"pay_{agent.name}{hours}")):
                with suppress(Denied):
                    tool()
    url = console()
    counts = re.findall(r'<a href="(search\?.*?)">(\d+)</a>', client.get(f"{url}trends?days=1&whole=1").text)
    assert [int(count) for _, count in counts] == [2, 2, 2, 1, 1]
    for address, count in counts:
        assert client.get(url + html.unescape(address)).text.count('class="cover"') == int(count)


def test_a_model_call_costs_what_was_charged_and_not_what_was_reserved(world, console):
    require(find_spec("openai"), "the openai client")
    import openai

    from tests.llm.provider import Provider

    with (
        Provider() as provider,
        openai.OpenAI(base_url=f"{provider.url}/v1", api_key="test") as gpt,
        world.acting(models=["*"], budget={"tokens": 500_000}) as run,
    ):
        gpt.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
    url, [call] = console(), world.log(kind="decision")
    assert int(world.guard.ledger[call["entry"]].leaf.charges["tokens"]) > 15
    assert call["cost"]["tokens"] == "15"
    shown = [client.get(url + address).text for address in (f"run?run={run.id}", f"entry?at={call['entry']}")]
    for page in (*shown, sayso("report", "-").stdout):
        assert set(re.findall(r"(?<!of )(?<!\d)(-?\d+) tokens", page)) == {"15"}
