"""`eq_num` forgives a float's rounding error and nothing else, and a claim's text is text."""

import json
import operator
from decimal import Decimal
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.claims import Claim, evaluate
from tests.support import sayso


def statuses(first, second):
    return {evaluate(Claim("", *pair, "eq_num")).status for pair in ((first, second), (second, first))}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (0.1 + 0.2, 0.3),
        (0.1 + 0.2, "0.30"),
        (-0.1 - 0.2, Decimal("-0.3")),
        (1.1 * 100, 110),
        (1000.1 - 1000, 0.1),
    ],
)
def test_rounding_error_is_forgiven(first, second):
    assert statuses(first, second) == {"confirmed"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("0.30000000000000004", 0.3),
        (Decimal("0.30000000000000004"), Decimal("0.3")),
        (2**53 + 1, float(2**53)),
        (123456789012.34, 123456789012.35),
        (1900000000.000001, 1900000000.000002),
        (1 / 3, 0.3333),
        (1e-20 / 3, 0),
        (1 / 3, 10**400),
        (1 / 3, "1e999999"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_any_other_difference_is_refuted(first, second):
    assert statuses(first, second) == {"refuted"}


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=50))
def test_prices_added_as_floats_equal_their_total_and_not_a_cent_more(cents):
    added = reduce(operator.add, [each / 100 for each in cents])
    assert statuses(added, Decimal(sum(cents)) / 100) == {"confirmed"}
    assert statuses(added, Decimal(sum(cents) + 1) / 100) == {"refuted"}


@pytest.mark.parametrize(("key", "value", "shown"), [("text", None, "null"), ("predicate", ["eq"], "['eq']")])
def test_a_claims_file_with_no_text_where_text_belongs_is_an_error(tmp_path, key, value, shown):
    claim = {"text": "paid", "observed": 1, "expected": 1, "predicate": "eq"}
    (tmp_path / "claims.json").write_text(json.dumps([claim, claim | {key: value}]))
    error = sayso("verify", tmp_path / "claims.json", expect=2).stderr
    assert f'claim 2: "{key}" must be text in quotes, not {shown}' in error
