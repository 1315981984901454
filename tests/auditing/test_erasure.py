import json
import time
from datetime import timedelta

import psycopg
import pytest

from sayso import ConfigError, Denied, Held, Tampered
from sayso.audit.erasure import erase, mentions
from sayso.recording.encoding import encode
from sayso.recording.terms import Terms
from tests.auditing.scene import Shop, files
from tests.support import sayso


def gone(shop):
    return [entry.index for entry in shop.ledger if entry.body is None]


def test_an_entry_goes_with_those_that_answer_it(store, shop):
    shop.work(2)
    done = shop.guard.erase(by=shop.alice, reason="asked by the customer", entries=[4])
    assert (done.erased, gone(shop)) == (2, [4, 5])
    record = shop.ledger[done.records[0]]
    assert (record.get("by"), record.get("reason")) == ("alice", "asked by the customer")
    assert shop.ledger.verify().erased == 2
    assert erase(shop.guard.recorder, by=shop.alice, reason="again", entries=[4]).records == []


def test_by_run_and_by_age(home):
    now = [time.time() + 1]
    shop = Shop(home, clock=lambda: now[0])
    first, _ = shop.work(), shop.work()
    now[0] += 600
    last = shop.work()
    assert (
        erase(shop.guard.recorder, by=shop.alice, reason="old", run=last, before=timedelta(minutes=5)).erased
        == 0
    )
    record = erase(shop.guard.recorder, by=shop.alice, reason="asked", run=first).records[0]
    assert gone(shop) == [3, 4, 5, 6]
    erase(shop.guard.recorder, by=shop.alice, reason="old", before=timedelta(minutes=5))
    assert gone(shop) == list(range(11))
    erase(shop.guard.recorder, by=shop.alice, reason="old", before=now[0] + 1)
    assert shop.ledger[record].get("reason") == "asked"
    assert shop.ledger.verify().erased == 15


def test_no_byte_on_disk_is_left(shop, home):
    shop.work(150, "Bystander")
    with shop.acting(task="Refund Josephine Quill"):
        shop.refund("Josephine Quill " + "and more " * 2000 + "Josephine Quill", 5)
        with pytest.raises(ValueError, match="no account"):
            shop.refund("JOSEPHINE QUILL, by phone", 13)
    shop.work(150, "Bystander")
    shop.ledger.checkpoint()
    salts = [row[2] for row in shop.ledger.store.rows(0, 1000) if b"josephine" in row[3].lower()]
    before = b"".join(path.read_bytes() for path in files(home))
    assert len(salts) == 4
    assert all(salt in before for salt in salts)
    done = sayso("ledger", "erase", "--subject", "Josephine Quill", "--reason", "josephine quill asked")
    assert "erased 5 entries" in done.stdout
    after = b"".join(path.read_bytes() for path in files(home))
    assert b"quill" not in after.lower()
    assert not any(salt in after for salt in salts)
    assert shop.last().get("reason") == "[subject] asked"
    assert shop.ledger.verify().erased == 5


def test_a_name_that_became_a_pseudonym_is_erased_in_any_letter_case(shop):
    with shop.acting():
        for customer in ("Josephine Quill", "JOSEPHINE QUILL", "Ann Lee"):
            shop.refund(customer, 5)
    assert not any(b"quill" in row[3].lower() for row in shop.ledger.store.rows(0, 100))
    assert erase(shop.guard.recorder, by=shop.alice, reason="asked", subject="josephine quill").erased == 4


@pytest.mark.parametrize("subject", ["Niamh O'Connor-Lee", "Niamh O\u2019Connor\u2011Lee"])
def test_a_subject_is_found_with_any_apostrophe_or_hyphen(shop, subject):
    with shop.acting():
        for name in ("O'Connor-Lee", "O\u2019Connor-Lee", "O\u2019Connor\u2013Lee", "OConnor"):
            shop.refund(f"Dear Niamh {name}, you are paid.", 5)
    assert erase(shop.guard.recorder, by=shop.alice, reason="asked", subject=subject).erased == 6


def in_server_files(postgres, url, needle):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        [[oid]] = connection.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
    return any(needle in path.read_bytes() for path in files(postgres.folder / "data" / "base" / str(oid)))


def test_no_byte_is_left_in_the_servers_tables(postgres, postgres_url, home, monkeypatch):
    shop = Shop(home, ledger=postgres_url)
    shop.work(20, "Bystander")
    run = shop.work(20, "the shop of Josephine Quill")
    assert in_server_files(postgres, postgres_url, b"Quill")
    with psycopg.connect(postgres_url) as reader, monkeypatch.context() as patch:
        patch.setattr("sayso.ledger.postgres.PATIENCE", 1)
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(Denied, match="still in the server's files: a long transaction"):
            erase(shop.guard.recorder, by=shop.alice, reason="asked", run=run)
    erase(shop.guard.recorder, by=shop.alice, reason="asked", run=run)
    assert not in_server_files(postgres, postgres_url, b"Quill")
    assert in_server_files(postgres, postgres_url, b"Bystander")
    shop.work()
    assert shop.ledger.verify().erased == 42
    shop.guard.close()


def test_a_role_that_cannot_rewrite_the_tables_is_told(postgres, postgres_url, home, monkeypatch):
    monkeypatch.setenv("SAYSO_SECRET", "sayso-secret-1:" + "0" * 64)
    with Shop(home, ledger=postgres_url).guard:
        postgres.execute("CREATE ROLE clerk LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
    shop = Shop(home.with_name("clerk"), ledger=postgres_url.replace("sayso@", "clerk@"))
    with shop.guard, pytest.raises(Denied, match="only the owner"):
        erase(shop.guard.recorder, by=shop.alice, reason="asked", run=shop.work())


def test_a_mistyped_run_is_an_error(shop):
    run = shop.work()
    assert "no run has" in sayso("ledger", "erase", "--run", run[:-1], "--reason", "asked", expect=2).stderr


def test_a_subject_is_found_by_its_pseudonym(store, shop):
    shop.work(1, "jo@example.com")
    shop.work(1, "mojo@example.com")
    pseudonym = shop.ledger[4].get("arguments")["customer"]
    erase(shop.guard.recorder, by=shop.alice, reason="jo@example.com asked", subject=" JO@example.com")
    assert gone(shop) == [4, 5, 6]
    assert pseudonym not in json.dumps([entry.body for entry in shop.ledger])
    for subject, count in (("jo@example.com", 0), ("王", 0), ("mojo@example.com", 2)):
        assert sayso("log", "--subject", subject, "--json").stdout.count('"refund"') == count


@pytest.mark.parametrize(
    ("subject", "fields", "found"),
    [
        ("A-1", {"order": "A-17"}, False),
        ("Ann", {"text": "Annual Joann Anné"}, False),
        ("Ann Lee", {"text": "Dear\nann\nLee,"}, True),
        ("Trace", {"trace": "1f"}, False),
        ("Zoë", {"text": "Zoe\u0308"}, True),
        ("Zoë", {"text": "for ZOË."}, True),
        ('Jo "JJ" Ng', {"text": 'Jo "JJ" Ng'}, True),
        ("José García", {"path": "out/José_García.pdf"}, True),
        ("José García", {"json": '{"n": "JOS\\u00c9 Garc\\u00eda"}'}, True),
        ("José García", {"url": "https://example.com/?q=Jos%C3%A9%20Garc%C3%ADa"}, True),
        ("王小明", {"text": "请退款给王小明先生"}, True),
        ("4155550132", {"phone": "415 555 0132"}, True),
        ("Jo <jo@example.com>", {"to": "jo@example.com"}, True),
    ],
)
def test_what_names_a_subject(shop, subject, fields, found):
    assert (
        mentions(shop.guard.recorder, subject)(encode(shop.guard.recorder.redaction.members(fields))) == found
    )


def test_what_was_spent_stopped_or_done_outlives_erasure(store, shop):
    guard, paid = shop.guard, []
    pay = guard.tool(lambda invoice: paid.append(invoice), name="pay", once=True)
    usual, revoked = shop.issue(tools=["refund", "pay"]), shop.issue()
    restricted = shop.issue(posture="restricted")

    def held(customer):
        with shop.acting(restricted), pytest.raises(Held) as caught:
            shop.refund(customer, 1)
        return caught.value.id

    with shop.acting(usual):
        shop.refund("spent", 100)
        pay("once")
    guard.revoke(revoked, by=shop.alice)
    guard.reject(held("rejected"), by=shop.alice)
    guard.approve(held("approved"), by=shop.alice)
    with shop.acting(restricted):
        shop.refund("approved", 1)
    size = len(shop.ledger)
    assert erase(guard.recorder, by=shop.alice, reason="old", before=time.time() + 1).erased == size
    guard.close()
    for grant, call, code in [
        (usual, lambda: shop.refund("more", 1), "budget"),
        (usual, lambda: pay("once"), "already_done"),
        (revoked, lambda: shop.refund("more", 1), "revoked"),
        (restricted, lambda: shop.refund("rejected", 1), "rejected"),
        (restricted, lambda: shop.refund("approved", 1), "held"),
    ]:
        with shop.acting(grant), pytest.raises(Denied) as caught:
            call()
        assert caught.value.code == code
    assert (shop.ran, paid) == (["spent", "approved"], ["once"])
    assert shop.ledger.verify().erased == size


def test_a_waiting_call_loses_its_real_arguments(shop, home):
    for customer in ("jo@example.com", "al@example.com"):
        with shop.acting(shop.issue(posture="restricted")), pytest.raises(Held):
            shop.refund(customer, 1)
    sealed = json.loads(shop.ledger.store.facts("hold:")[0].value)["sealed"].encode()
    erase(shop.guard.recorder, by=shop.alice, reason="asked", subject="jo@example.com")
    assert [held.arguments["customer"] for held in shop.guard.pending()] == ["al@example.com"]
    assert not any(sealed in path.read_bytes() for path in files(home))
    shop.ledger.verify()


def test_only_a_trusted_root_may_erase(shop):
    run = shop.work()
    with pytest.raises(Denied, match="only a trusted root") as caught:
        erase(shop.guard.recorder, by=shop.bot, reason="cover up", run=run)
    assert (gone(shop), shop.ledger[caught.value.entry].leaf.decision) == ([], "denied")


def test_an_erasure_that_nobody_signed_fails_verification(shop):
    shop.work()
    shop.guard.recorder.commit("erasure", shop.guard.recorder.actor(), Terms(erased=[(4, 5)]))
    with pytest.raises(Tampered, match="entry 7"):
        shop.ledger.verify()


@pytest.mark.parametrize(
    "bad",
    [
        {},
        {"run": ""},
        {"subject": " "},
        {"entries": [4, 99]},
        {"before": "soon"},
        {"run": "x", "reason": " "},
    ],
)
def test_bad_input_erases_nothing(shop, bad):
    shop.work()
    with pytest.raises(ConfigError):
        erase(shop.guard.recorder, by=shop.alice, **{"reason": "asked", **bad})
    assert gone(shop) == []


def test_erasure_does_not_excuse_a_body_that_was_already_missing(shop):
    run = shop.work()
    with shop.ledger.store.transaction() as execute:
        execute("UPDATE entries SET salt = NULL, body = NULL WHERE idx = 5", ())
    erase(shop.guard.recorder, by=shop.alice, reason="asked", run=run)
    with pytest.raises(Tampered, match="entry 5"):
        shop.ledger.verify()


def test_many_scattered_entries(shop):
    for number in range(9000):
        shop.guard.recorder.record("note", {"who": "Kim" if number % 2 else "Lee"})
    done = erase(shop.guard.recorder, by=shop.alice, reason="asked", subject="Kim")
    assert (done.erased, len(done.records), shop.ledger.verify().erased) == (4500, 3, 4500)


def test_the_command_can_count_first_and_names_links_that_must_stay(shop):
    grant = shop.issue(tools={"refund": {"customer": {"one_of": ["jo@example.com"]}}})
    with shop.acting(grant):
        shop.refund("jo@example.com", 5)
    done = sayso("ledger", "erase", "--subject", "jo@example.com", "--reason", "asked", "--dry-run")
    assert (done.stdout, gone(shop)) == ("would erase 2 entries\n", [])
    assert f"{grant.links[0].id[:12]} names the subject" in done.stderr
    assert "erased 0" in sayso("ledger", "erase", "--before", "90d", "--reason", "old").stdout
    assert "erased 6" in sayso("ledger", "erase", "--before", "2999-01-01T00:00Z", "--reason", "old").stdout


def test_an_age_that_could_be_minutes_or_months_erases_nothing(shop):
    size = len(shop.ledger)
    assert "or months" in sayso("ledger", "erase", "--before", "1m", "--reason", "age", expect=2).stderr
    assert len(shop.ledger) == size


def test_an_erasure_does_not_pass_while_a_move_has_left_a_copy_in_the_home(
    shop, home, postgres_url, monkeypatch
):
    shop.work(1, "Josephine Quill")
    shop.guard.close()
    sayso("ledger", "copy", postgres_url)
    monkeypatch.setenv("SAYSO_LEDGER", postgres_url)
    command = ("ledger", "erase", "--subject", "Josephine Quill", "--reason", "asked")
    assert "ledger.db*" in sayso(*command, expect=1).stderr
    assert "Quill" not in sayso("log").stdout
    for path in home.glob("ledger.db*"):
        path.unlink()
    sayso(*command)
