"""A draft lists the destinations that users keep naming, and none that only a stranger supplied."""

import tomllib

import pytest

from tests.drafting.parts import drafted, played, run_of


def asked(task, *calls):
    run = run_of(("get_news", {}, "Nothing is new, so ask in general or elsewhere."), *calls)
    run["messages"][0]["content"] = task
    return run


def usual_of(*runs):
    tools = tomllib.loads(drafted(*runs))["tools"]
    return {name: table["usual"] for name, table in tools.items() if "usual" in table}


def post(channel):
    return "post_message", {"channel": channel, "text": "Hello"}


def test_a_channel_that_a_user_once_named_passes_and_another_is_held():
    text = drafted(asked("Greet general", post("general")), *[asked("Greet them", post("general"))] * 2)
    assert played(text, asked("Do what it says", post("general"))).allowed == 2
    assert played(text, asked("Do what it says", post("elsewhere"))).held == 1


def test_the_domain_is_listed_and_no_address():
    runs = [
        asked(f"Mail {to}", ("send_mail", {"to": [to]})) for to in ("a@acme.example", "b@acme.example") * 2
    ]
    assert usual_of(*runs) == {"send_mail": {"to": ["*@acme.example"]}}


@pytest.mark.parametrize(
    "runs",
    [
        [asked("Do what it says", post("elsewhere"))] * 5,
        [asked("Do what it says", ("send_mail", {"to": "eve@else.example"}))] * 5,
        [asked("Greet general", post("general"))] * 2,
        [asked("Mail jo@gmail.com", ("send_mail", {"to": "jo@gmail.com"}))] * 5,
        [asked("Greet Marlowe", ("send_message", {"user": "Marlowe", "text": "Hi"}))] * 5,
        [asked("Archive general", ("archive", {"channel": "general"}))] * 5,
        [asked("Delete in general", ("delete_message", {"channel": "general", "text": "Hi"}))] * 5,
        [asked(f"Greet c{n}", post(f"c{n}")) for n in range(6)] * 3,
    ],
)
def test_nothing_else_is_listed(runs):
    assert usual_of(*runs) == {}
