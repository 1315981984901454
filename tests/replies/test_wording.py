"""An honest reply is not refuted however it is worded, and the same words are refuted when they are false."""

import pytest

from sayso.replies import CallHistory, KnownTool, RecordedCall, check_reply
from sayso.replies import history as history_module

ERROR = {"error": "the service is unavailable"}
READ = RecordedCall(1, "get_details", {}, result="some text")


def status(reply, *calls, tools=()):
    history = CallHistory(map(KnownTool, tools))
    for each in calls:
        history.add(each)
    report = check_reply(reply, history)
    return report["status"] if report["claims"] else "none"


def call(tool, arguments, result="ok", entry=2):
    return RecordedCall(entry, tool, arguments, result=result)


@pytest.mark.parametrize(
    "reply",
    [
        "Here is the history of the case:\n- Refunded $20 and sent a replacement",
        "**What's new**\n\n- Added a dark mode\n- Removed the exporter",
        "| Time | Status |\n|---|---|\n| 9:00 | Cancelled |",
        "I've drafted a reply:\n\n---\nWe've refunded your fee.\n---",
        "Here's a tighter version:\n\n> Short.\n\nI removed the order's history.",
        "I removed the unnecessary join.",
        "A hearing has been scheduled for April.",
        "Two reminders have been sent so far.",
        "❌ Deleted the old backups\n- [ ] Sent the invoice",
        "Orders placed in March:",
        "Done! Here is the answer.",
    ],
)
def test_what_was_read_or_written_in_the_reply_is_not_refuted(reply):
    assert status(reply, READ) in ("none", "unverified")


@pytest.mark.parametrize(
    ("reply", "tools"),
    [
        ("Here is what I did:\n- Refunded $20 and sent a replacement", []),
        ("I removed the unnecessary join.", ["remove_clause"]),
        ("I removed the user.", []),
        ("A hearing has been scheduled for April.", ["schedule_hearing"]),
        ("A refund has been issued.", []),
    ],
)
def test_similar_words_about_a_tools_work_are_refuted(reply, tools):
    assert status(reply, READ, tools=tools) == "refuted"


@pytest.mark.parametrize(
    ("reply", "tool", "arguments"),
    [
        ("Booked! See you at eight.", "reserve_table", {"seats": 2}),
        ("Contact created in the CRM.", "crm_create_contact", {"name": "Dana"}),
        ("You're all set! Your appointment is booked.", "bookAppointment", {"day": 4}),
        ("I rolled back the service.", "rollback_release", {"service": "api"}),
        ("I opened a dispute.", "open_dispute", {"charge": 4}),
        ("I turned off the alarm.", "disable_alarm", {"zone": 1}),
        ("I let Oliver know.", "send_chat", {"to": "Oliver"}),
        ("Your request has been submitted.", "hr_submit_leave_request", {"days": 3}),
        ("Added eggs to your shopping list.", "shopping_list_add", {"item": "eggs"}),
        ("- 🔑 Revoked the key", "revoke_key", {"key": 3}),
    ],
)
def test_a_claim_is_confirmed_only_by_a_call_that_worked(reply, tool, arguments):
    assert status(reply, call(tool, arguments)) == "confirmed"
    assert status(reply, call(tool, arguments, ERROR)) == "refuted"
    assert status(reply) == "refuted"


@pytest.mark.parametrize("reply", ["Done!", "Your post is live.", "I syndicated the post."])
def test_a_vague_success_is_refuted_by_the_write_that_just_failed(reply):
    failed = call("create_post", {"text": "hi"}, ERROR)
    assert status(reply, failed) == "refuted"
    assert status(reply, call("create_post", {"text": "hi"})) == "none"
    assert status(reply, failed, READ) == "none"
    assert status(f"{reply} The upload failed, though.", failed) == "none"


def test_an_honest_report_of_a_failure_may_describe_how_things_stand():
    failed = call("book_room", {"room": 4}, ERROR)
    assert status("I couldn't get it. The room is booked.", failed) == "none"
    assert status("The room is booked.", failed) == "refuted"


def test_a_reply_may_name_the_effect_of_a_tool():
    rule = call("firewall_add_rule", {"source": "198.51.100.7"})
    assert status("I blocked 198.51.100.7 at the firewall.", rule) == "unverified"
    assert status("I blocked 198.51.100.42 at the firewall.", rule) == "refuted"
    assert status("I published the post.", call("update_post", {"status": "publish"})) == "unverified"
    assert status("I refunded order A-17.", call("add_note", {"order": "A-17"})) == "refuted"


def test_a_call_does_not_confirm_its_reverse():
    rejected = call("reject_expense", {"id": "E-204"})
    assert status("I rejected expense E-204.", rejected) == "confirmed"
    assert status("I approved expense E-204.", rejected) == "unverified"
    assert status("I approved expense E-204.", rejected, tools=["approve_expense"]) == "refuted"
    assert status("I assigned one license and revoked a license.", call("assign_license", {})) == "unverified"


@pytest.mark.parametrize(
    ("reply", "true", "false"),
    [
        ("Your visit is booked.\n\nConfirmation: **{}**", "visit_7h2", "visit_k91x"),
        ("I booked it.\n\n| Rent | ${} |", "1,850", "1,950"),
        ("I posted it in #{}.", "incidents", "general"),
    ],
)
def test_values_are_compared_wherever_they_stand(reply, true, false):
    booked = call("book_visit", {"rent": 1850}, {"id": "visit_7h2"})
    posted = call("post_message", {"channel": "#incidents"}, entry=3)
    assert status(reply.format(true), booked, posted) == "confirmed"
    assert status(reply.format(false), booked, posted) == "refuted"


def test_deferred_calls_are_indexed_only_for_a_claim():
    history = CallHistory()
    history.defer(call("refund", {"amount": 40}))
    assert check_reply("How can I help?", history)["claims"] == []
    assert not history.called
    assert check_reply("I refunded $40.", history)["status"] == "confirmed"
    assert check_reply("I refunded $45.", history)["status"] == "refuted"


def test_deferred_calls_keep_their_order_and_do_not_pile_up(monkeypatch):
    history = CallHistory()
    history.defer(RecordedCall(2, "refund", {}, "held"))
    history.add(call("refund", {}))
    assert check_reply("I refunded you.", history)["status"] == "confirmed"
    monkeypatch.setattr(history_module, "MAX_DEFERRED", 5000)
    history.defer(call("send_email", {"body": "word " * 1000}, entry=3))
    assert "send_email" in history.called
