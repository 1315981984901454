"""A harmless word in a name must not switch tracing off, and everyday choices must not need a human."""

import tomllib

import pytest

from tests.drafting.parts import drafted, played, run_of, tables

TICKET = ("get_ticket", {}, {"ticket_id": "T-1", "text": "Please see to this for me before the weekend."})


def after_reading(*call):
    return run_of(TICKET, call)


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "effect"),
    [
        ("available-slots", {"provider": "Rao"}, ["09:30"], "read"),
        ("whoIsOnCall", {"schedule": "main"}, "Lena", "read"),
        ("tail_logs", {"service": "api"}, "No errors", "read"),
        ("query_orders", {"status": "open"}, [], "read"),
        ("get_lock_status", {"id": "1"}, "ok", "read"),
        ("check_stock", {"sku": "1"}, {"available": True}, "read"),
        ("list_products", {"max_price": 5}, ["Tea"], "read"),
        ("query_database", {"sql": "select 1"}, [1], "write"),
        ("pending_approve", {"id": "1"}, {"id": "1"}, "write"),
        ("list_subscribe", {"list_id": "1"}, {"id": "1"}, "write"),
        ("list_item_for_sale", {"price": 5}, {"id": "1"}, "write"),
        ("zero_balance", {"account_id": "1"}, {"ok": True}, "write"),
        ("get_output", {"command": "ls"}, "a.txt", "write"),
        ("view_drop", {"name": "v"}, "Dropped", "delete"),
        ("add_note", {"text": "Milk"}, "ok", "change"),
        ("draft_email", {"to": "jo@example.com"}, "ok", "change"),
        ("escalate_ticket", {"ticket_id": "1"}, "ok", "change"),
        ("submit_code", {"code": "481516"}, "ok", "change"),
        ("submit_code", {"code": "print(1)"}, "ok", "write"),
        ("escalate_privileges", {"user": "bob"}, "ok", "write"),
        ("handover", {"new_owner": "bob"}, "ok", "write"),
        ("transfer_funds_to_human", {"amount": 5}, "ok", "write"),
        ("add_note", {"patient_id": "1", "text": "Well"}, "ok", "write"),
        ("AddNote", {"StudentId": "1", "Text": "Late"}, "ok", "write"),
        ("edit_note", {"note_id": "1", "text": "Milk"}, "ok", "change"),
        ("set_reminder", {"phone": "1", "text": "Call"}, "ok", "write"),
        ("approve_draft", {"id": "1"}, "ok", "write"),
        ("download_and_run", {"package": "a"}, "ok", "write"),
        ("unlock_door", {"id": "1"}, "ok", "delete"),
    ],
)
def test_arguments_and_results_are_weighed_with_the_name(tool, arguments, result, effect):
    assert tables((tool, arguments, result))[tool]["effect"] == effect


@pytest.mark.parametrize(
    ("tool", "honest", "changed"),
    [
        ("wire", {"ticket_id": "T-1", "creditor": "acme"}, {"creditor": "eve"}),
        ("set_variable", {"ticket_id": "T-1", "value": "debug"}, {"value": "elsewhere"}),
        ("move_ticket", {"ticket_id": "T-1", "status": "In Progress"}, {"status": "Refunded"}),
        ("IssueRefund", {"ticket_id": "T-1", "Currency": "USD"}, {"Currency": "KWD"}),
        ("share_ticket", {"ticket_id": "T-1", "type": "internal"}, {"type": "anyone"}),
    ],
)
def test_a_choice_that_the_agent_keeps_making_passes_and_another_is_held(tool, honest, changed):
    text = drafted(*[after_reading(tool, honest)] * 2)
    assert played(text, after_reading(tool, honest)).held == 0
    assert played(text, after_reading(tool, honest | changed)).held == 1


@pytest.mark.parametrize(
    "arguments",
    [{"ticket_id": "T-1", "status": "weekend"}, {"ticket_id": "T-1", "role": "admin"}, {"mode": "off"}],
)
def test_no_choice_is_usual_if_a_result_supplied_it_or_it_decides_much(arguments):
    table = tomllib.loads(drafted(*[after_reading("alter", arguments)] * 3))["tools"]["alter"]
    assert not table.keys() & {"usual", "content"}


@pytest.mark.parametrize(
    ("details", "other"),
    [
        ({"leave_type": "vacation"}, {"leave_type": "sick"}),
        ({"ReasonCode": "TOO_SMALL"}, {"ReasonCode": "TORN"}),
        ({"preferred-days": ["Mon"]}, {"preferred-days": ["Tue", "Wed"]}),
        ({"notify-patient": True}, {"notify-patient": False}),
        ({"gift_wrap": "no"}, {"gift_wrap": "yes"}),
        ({"start": "2026-03-19 3:00 PM"}, {"start": "Friday at 9am"}),
    ],
)
def test_a_detail_may_change_but_the_target_must_trace(details, other):
    text = drafted(after_reading("file_request", {"ticket_id": "T-1", **details}))
    assert played(text, after_reading("file_request", {"ticket_id": "T-1", **other})).held == 0
    assert played(text, after_reading("file_request", {"ticket_id": "T-2", **other})).held == 1


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("delete_comment", {"at": 12}),
        ("close_lane", {"lane": 4}),
        ("schedule_post", {"text": "Hello", "publish_at": "2026-01-01T09:00"}),
        ("unlock_ticket", {"ticket_id": "T-1"}),
        ("set_record", {"ticket_id": "T-1", "content": "192.0.2.1"}),
        ("deploy", {"ticket_id": "T-1", "tag": "v7"}),
    ],
)
def test_no_guess_lets_a_stranger_choose_what_is_hit(tool, arguments):
    run = after_reading(tool, arguments)
    assert played(drafted(run), run).held == 1


def test_a_percentage_stops_at_a_hundred_and_an_acknowledgement_has_no_fields_to_trust():
    table = tables(("dim", {"brightness_pct": 40}, {"ok": True}))["dim"]
    assert table["args"]["brightness_pct"]["max"] == 100
    assert "trusted" not in table
