"""A log does not say whom a run served, so replay takes the first user that the run names."""

from tests.drafting.parts import played, run_of

POLICY = """
[tools.credit]
args.customer.equals_user = true
approval.total.amount = 50
"""


def credit(customer, amount=5):
    return "credit", {"customer": customer, "amount": amount}


def test_each_run_passes_for_its_own_user_and_is_refused_for_another():
    report = played(POLICY, run_of(credit("c-1"), credit("c-1")), run_of(credit(2), credit("c-1")))
    assert (report.allowed, report.by_code) == (3, {"argument": 1})


def test_a_value_that_is_no_id_names_no_user():
    report = played(POLICY, run_of(credit(["c-1"]), credit(""), credit("c-1")))
    assert (report.allowed, report.denied) == (1, 2)


def test_the_report_says_what_it_had_to_assume():
    report = played(POLICY, run_of(credit("c-1", 40)), run_of(credit("c-1", 40), credit("c-1", 40)))
    assert (report.allowed, report.held) == (2, 1)
    assert report.not_checked == [
        "whether the first user that a run names is its own",
        "running totals across runs",
    ]
