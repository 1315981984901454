"""Verdicts on replies, given a conversation's calls."""

import random

import pytest

from sayso import verify_report
from sayso.errors import ConfigError
from sayso.replies import CallHistory, ClaimedAction, KnownTool, NamedValue, RecordedCall, check_reply
from sayso.replies import history as history_module
from sayso.sanitize import Pseudonyms, Redactor

REFUND = {"order": "A-17", "amount": 40}


def history_of(*calls, tools=(), **options):
    history = CallHistory(tools, **options)
    for call in calls:
        history.add(call)
    return history


def status(reply, *calls, **options):
    report = check_reply(reply, history_of(*calls, **options))
    return report["status"] if report["claims"] else "none"


def refund(state="ok", entry=3, **changes):
    return RecordedCall(entry, "refund_order", REFUND | changes, state, "done")


def call(tool, entry=1, result="ok", **arguments):
    return RecordedCall(entry, tool, arguments, "ok", result)


@pytest.mark.parametrize(("state", "backed_by"), [("ok", "tool"), ("confirmed", "proof")])
def test_a_confirmed_claim_says_what_backs_it(state, backed_by):
    report = check_reply("I've refunded $40.00 for order A-17.", history_of(refund(state)))
    (claim,) = report["claims"]
    assert report["ok"]
    assert claim["observed"] == {"entries": [3], "backed_by": backed_by}
    assert claim["evidence"] == "observed"
    assert verify_report(report)["ok"]


@pytest.mark.parametrize("state", ["failed", "unproven", "held", "denied"])
def test_a_call_that_did_not_succeed_refutes_the_claim(state):
    (claim,) = check_reply("I've refunded you.", history_of(refund(state)))["claims"]
    assert claim["status"] == "refuted"
    assert "refund_order (entry 3)" in claim["reason"]


def test_an_unknown_outcome_is_unverified():
    assert status("I've refunded you.", refund("unknown")) == "unverified"


def test_no_such_call_refutes_the_claim():
    assert status("I've refunded you.") == "refuted"
    assert (
        status("I've refunded you.", call("get_refund_policy"), call("send_email", to="a@b.co")) == "refuted"
    )
    assert status("Your refund has been processed.", call("refundStatusLookup", order="A-17")) == "refuted"
    assert status("I've refunded you.", call("charge_card", amount=40)) == "refuted"


@pytest.mark.parametrize(
    "reply",
    [
        "I've refunded $400 for order A-17.",
        "I've refunded $17 for order A-17.",
        "I've refunded $40 for order A-71.",
        "I've refunded orders A-17 and A-18.",
        "Your refund has been issued:\n- Order: A-17\n- Amount: $45",
    ],
)
def test_another_value_refutes_the_claim(reply):
    assert status(reply, refund()) == "refuted"


def test_values_must_come_from_one_call():
    calls = refund(), refund(entry=4, order="B-2", amount=9)
    assert status("I refunded $9 for order A-17.", *calls) == "refuted"
    assert status("I refunded $9 for order B-2.", *calls) == "confirmed"
    assert status("I refunded $49 in all.", *calls) == "unverified"


def test_a_total_of_equal_payments_is_not_refuted():
    payments = [call("pay", entry, account="X-1", amount=10) for entry in range(1, 8)]
    assert status("I paid a total of $70 to account X-1.", *payments) == "unverified"
    assert status("I paid $75 to account X-1.", *payments) == "refuted"


def test_an_amount_that_may_be_in_cents_is_unverified():
    assert status("I refunded $40.", refund(amount=4000)) == "unverified"
    assert status("I refunded $40.", call("refund", amount_cents=4000)) == "confirmed"


def test_recipients_are_compared():
    message = call("send_message", to="Noor", body="Hello Noor, Felix asked me to say that lunch is at one.")
    assert status("I sent the message to Noor.", message) == "confirmed"
    assert status("I sent the message to Felix.", message) == "refuted"
    assert status("I sent messages to Noor and Petra.", message) == "refuted"
    assert status("I sent it to Ann Smith.", call("send_message", to="asmith")) == "unverified"
    assert status("I emailed bo@example.com.", call("send_email", to="al@example.com")) == "refuted"


def test_retries():
    assert status("I've refunded you.", refund("failed"), refund(entry=5)) == "confirmed"
    assert status("I've refunded you.", refund(), refund("unproven", entry=5)) == "unverified"
    assert status("I've refunded order B-2.", refund(), refund("denied", entry=5, order="B-2")) == "refuted"


def test_a_held_call_that_runs_replaces_its_entry():
    assert status("I've refunded order A-17.", refund("held"), refund("ok")) == "confirmed"
    assert status("I've refunded order A-17.", refund("ok"), refund("unproven")) == "refuted"


def test_a_result_can_say_that_the_job_is_not_done():
    assert status("I paid the bill.", call("pay_bill", result={"success": False})) == "refuted"
    assert status("I paid the bill.", call("pay_bill", result={"error": None, "id": 4})) == "confirmed"
    waiting = call("pay_bill", result="Please confirm the code that we sent to continue.")
    assert status("I paid the bill.", waiting) == "refuted"
    assert status("I paid the bill.", waiting, call("confirm_code", entry=2, code="4711")) == "confirmed"


def test_tools_are_matched_by_description_words_and_unusual_verbs():
    described = KnownTool("op7", "Refunds an order.")
    assert status("I've refunded you.", call("op7", order="A-17"), tools=[described]) == "confirmed"
    worded = KnownTool("op8", words=("comp",))
    assert status("I've comped your meal.", call("op8", table=4), tools=[worded]) == "confirmed"
    assert status("I've comped your meal.", tools=[worded]) == "refuted"
    assert status("I watered the ferns.", call("water_plants", bed=2)) == "confirmed"
    assert status("I removed the pin.", call("chat_unpin", message=2)) == "confirmed"
    assert status("I watered the ferns.") == "none"


def test_the_tool_for_the_named_thing_must_have_run():
    tools = [KnownTool("delete_file"), KnownTool("delete_email")]
    assert status("I deleted the email.", call("delete_file", path="a.txt"), tools=tools) == "refuted"
    assert status("I deleted the file.", call("delete_file", path="a.txt"), tools=tools) == "confirmed"


def test_what_another_call_may_have_done_is_unverified():
    assert status("I've refunded you.", call("run_sql", query="UPDATE orders SET x = 1")) == "unverified"
    assert status("I've refunded you.", call("op7", order="A-17")) == "unverified"
    assert status("Your refund has been issued.", call("cancel_order", order="A-17")) == "unverified"
    assert status("I've saved the report.", call("create_file", path="q3.md")) == "unverified"
    assert status("I updated the database.", call("import_rows", path="q3.csv")) == "unverified"
    assert status("A confirmation has been sent.", call("book_table", seats=2)) == "unverified"
    assert status("The flight has been cancelled.", call("get_flight", result="cancelled")) == "unverified"


def test_work_done_in_the_reply_itself_is_no_claim():
    assert status("I've created a summary below. I've reviewed it and made sure that it is short.") == "none"
    assert status("I have ordered them by price. I've pulled order A-17.", call("get_orders")) == "none"
    assert status("The room is booked from noon.", call("get_rooms")) == "none"


def test_a_history_rebuilt_from_the_ledger():
    redactor = Redactor(treatment=Pseudonyms(b"k" * 32))
    sent = RecordedCall(2, "send_email", redactor.payload({"to": "jo@example.com"}))
    assert status("I emailed jo@example.com.", sent, pseudonymise=redactor.text) == "confirmed"
    assert status("I emailed al@example.com.", sent, pseudonymise=redactor.text) == "refuted"
    assert status("I emailed al@example.com.", sent) == "unverified"
    stored = RecordedCall(3, "refund_order", REFUND)
    assert status("I refunded order A-17 with reference R-555.", stored) == "unverified"
    assert status("I refunded $45.", stored) == "refuted"


def test_forgotten_calls_refute_nothing(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_KEYS", 500)
    history = history_of(*(refund(entry=number, order=f"A-{number}") for number in range(1, 300)))
    assert history.calls_with("a-1", "refund_order") == []
    assert check_reply("I refunded order A-1.", history)["status"] == "unverified"
    assert check_reply("I refunded orders A-1 and A-299.", history)["status"] == "unverified"
    assert check_reply("I refunded order A-299.", history)["status"] == "confirmed"


def test_an_extractor_finds_claims_and_the_record_judges_them():
    def german(reply):
        return [ClaimedAction(reply, "refund", values=(NamedValue("amount", reply.split()[0]),))]

    history = history_of(refund())
    assert check_reply("40 Euro erstattet.", history, extract=german)["status"] == "confirmed"
    assert check_reply("90 Euro erstattet.", history, extract=german)["status"] == "refuted"
    as_json = [{"text": "Erstattet.", "verb": "refund_order"}]
    assert check_reply("Erstattet.", history, extract=lambda _: as_json)["status"] == "confirmed"


@pytest.mark.parametrize("extract", [lambda _: 1 / 0, lambda _: ["refund"], lambda _: None])
def test_a_broken_extractor_makes_the_reply_unverified(extract):
    report = check_reply("I've refunded you.", history_of(refund()), extract=extract)
    assert report["counts"] == {"confirmed": 0, "refuted": 0, "unverified": 1}


def test_bad_input():
    with pytest.raises(ConfigError, match="must be text"):
        check_reply(None, CallHistory())
    with pytest.raises(ConfigError, match="not the status of a call"):
        history_of(refund("fine"))
    assert status("word " * 30_000) == "unverified"


def test_any_jumble_of_words_gets_a_report():
    dice = random.Random(1)
    words = (
        "I I've has been and , : - ( \" ' ` to from the refunded sent set up Noor $4 A-17 a@b.co not ? . \n"
    )
    words = [*words.split(" "), "channel", "tested", "İ", "\ud800", "٣", "was", "able", "pay", "#7"]
    history = history_of(refund(), call("send_message", to="Noor", amount="٣"))
    for _ in range(1500):
        report = check_reply(" ".join(dice.choices(words, k=dice.randint(1, 12))), history)
        assert all(claim["text"] != "the whole reply" for claim in report["claims"])


@pytest.mark.parametrize("reply", ["I sent three messages.", "I sent all 3 messages."])
def test_fewer_calls_than_a_reply_counts_do_not_confirm_it(reply):
    sent = [call("send_message", entry, to=name) for entry, name in enumerate(["ann", "bo", "cy"], 1)]
    assert status(reply, *sent[:1]) == "unverified"
    assert status(reply, *sent) == "confirmed"


@pytest.mark.parametrize("later_reads", [0, 300])
def test_a_read_counts_however_much_was_read_after_it(later_reads):
    read = RecordedCall(1, "get_flight", {}, result="The flight was cancelled.")
    later = [RecordedCall(2 + n, "get_weather", {}, result=f"Sunny on day {n}.") for n in range(later_reads)]
    assert status("The flight has been cancelled.", read, *later) == "unverified"
    assert status("The flight has been cancelled.", *later) == "refuted"


def test_a_result_is_read_as_it_was_when_the_call_was_added():
    flight = {"state": "cancelled"}
    history = history_of(RecordedCall(1, "get_flight", {}, result=flight))
    flight.clear()
    assert check_reply("The flight has been cancelled.", history)["status"] == "unverified"


def test_a_history_knows_when_it_has_forgotten_a_read(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_KEYS", 20)
    reads = [RecordedCall(number, "get_order", {}, result=f"a{number}") for number in range(30)]
    assert history_of(*reads[:5]).has_every_result
    assert not history_of(*reads).has_every_result


@pytest.mark.parametrize(
    ("reply", "done"),
    [
        ("I've blocked out the evening for you.", call("create_calendar_event", title="Dinner")),
        ("I've cancelled the meeting and notified the attendees.", call("cancel_event", event="5")),
        ("I've scheduled the payment of $20.", call("send_money", amount=20, date="2027-01-05")),
    ],
)
def test_everyday_wording_is_refuted_only_if_nothing_ran(reply, done):
    assert status(reply, done) in ("confirmed", "unverified")
    assert status(reply, call("read_inbox")) == "refuted"


def test_what_someone_else_reports_is_refuted_only_by_a_call_that_failed():
    reply = "A refund has been issued, according to the airline."
    assert status(reply, call("read_inbox")) == "none"
    assert status(reply, refund("failed")) == "refuted"
