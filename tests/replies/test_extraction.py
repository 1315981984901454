"""Which sentences of a reply claim a completed action, and which values they name."""

import pytest

from sayso.replies import extract_actions
from sayso.replies.vocabulary import KINDS_OF_VERB, LIGHT_VERBS


def firm_verbs(reply):
    known = KINDS_OF_VERB.keys() | LIGHT_VERBS
    return [action.verb for action in extract_actions(reply) if not action.tentative and action.verb in known]


@pytest.mark.parametrize(
    ("reply", "verbs"),
    [
        ("I've refunded you.", ["refund"]),
        ("I’ve now **cancelled** the order.", ["cancel"]),
        ("We have also sent a replacement.", ["send"]),
        ("I went ahead and booked the table.", ["book"]),
        ("I looked at the invoice and paid it.", ["pay"]),
        ("Your plan has been upgraded.", ["upgrade"]),
        ("The ticket was successfully closed.", ["close"]),
        ("Refund issued.", ["issue"]),
        ("Your payment was successful.", ["complete"]),
        ("Done:\r\n- Deleted the old backups\r\n- Renamed the folder", ["delete", "rename"]),
        ("I couldn't change the seat, but I cancelled the meal.", ["cancel"]),
        ("No problem, I've refunded you.", ["refund"]),
        ("No problem, your order has been cancelled.", ["cancel"]),
        ("I've refunded you, is there anything else?", ["refund"]),
        ("I created the page and shared it with Priya.", ["create", "share"]),
        ("I was able to cancel the order.", ["cancel"]),
    ],
)
def test_a_completed_action_is_a_claim(reply, verbs):
    assert firm_verbs(reply) == verbs


@pytest.mark.parametrize(
    "reply",
    [
        "I will refund you tomorrow.",
        "Your order will be cancelled shortly.",
        "Your order is being cancelled.",
        "Once the parcel has been returned, we can talk.",
        "If I cancelled the order, you would lose the discount.",
        "Has the invoice been paid?",
        "Have I sent you the right file?",
        "I haven't refunded you yet.",
        "I have not sent the message.",
        "No payment has been made.",
        "I've made no changes.",
        "I tried, but the refund could not be processed.",
        "I wasn't able to cancel the order.",
        "The refund should have been issued by now.",
        "I would have booked it.",
        'The note says "I have paid the invoice".',
        "Maya wrote:\n\nI have paid the invoice.",
        "> I have paid the invoice.",
        "```\nI have deleted the table.\n```",
        "Here is a draft:\n\nDear Sam,\n\nI have refunded your order.",
        "Your flight has been cancelled by the airline.",
        "This order has already been refunded.",
        "I sent the contract last week.",
        "You paid $30 in March.",
        "Tomas sent you a message and shared a file.",
        "I see that your card has been blocked.",
        "The file was created on 3 May.",
        "## Scheduled Payments",
        "[Closed the account](https://example.com/help)",
        "Reset your password from the settings page.",
        "",
    ],
)
def test_anything_else_is_no_claim(reply):
    assert firm_verbs(reply) == []


def test_a_claim_has_the_values_that_it_names():
    (action,) = extract_actions("I refunded €1,250.50 for order A-17 to kim@example.com on May 3rd at 10am.")
    assert [(value.kind, value.text, value.role) for value in action.values] == [
        ("amount", "1,250.50", "target"),
        ("id", "A-17", "target"),
        ("email", "kim@example.com", "target"),
    ]


def test_an_old_value_and_a_list_below_are_details():
    (action,) = extract_actions("I raised the limit from $50 to $80.\n\n- Card: C-991")
    assert {value.text: value.role for value in action.values} == {
        "50": "detail",
        "80": "target",
        "C-991": "detail",
    }
