import copy
import hashlib
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.claims import Claim, Probe, add_predicate, evaluate, verify_claims
from sayso.errors import ConfigError
from sayso.evidence import verify_report
from sayso.verdict import Verdict
from sayso.wire import canonical

HELLO = hashlib.sha256(b"hello").hexdigest()
NAN, INF = float("nan"), float("inf")
CASES = {
    "confirmed": [
        ("eq_num", "0.125", 0.125),
        ("eq_num", " 40\n", 40.0),
        ("EQ_NUM", b"1e3", 1000),
        ("eq_num", Decimal("0.10"), 0.1),
        ("eq_str", b"\xef\xbb\xbfh\xc3\xa9", "hé"),
        ("eq", {"a": [1.0]}, {"a": [1]}),
        ("eq", False, False),
        ("hash_eq", HELLO.upper(), f"sha256:{HELLO}"),
        ("hash_eq", f"{HELLO}  hello.txt\n", HELLO),
        ("hash_eq", "hello", HELLO),
        ("hash_eq", b"hello", hashlib.sha512(b"hello").hexdigest()),
        ("rc_zero", 0, None),
        ("rc_zero", "0\n", 0),
        ("contains", "broken, then ok.", "ok"),
        ("contains", "构建成功了", "成功"),
        ("contains", ["a", 2], 2),
        ("contains", "HTTP 200 OK", 200),
        ("contains", "HTTP/1.0 200 OK", "OK"),
        ("contains", "not ok", "not ok"),
        ("contains", "No problem, the refund was issued", "issued"),
        ("contains", "no errors\nbuild ok", "ok"),
        ("contains", "the knot held", "held"),
        ("contains", "test_not_found PASSED", "PASSED"),
        ("contains", "0 failed 10 passed", "10 passed"),
        ("contains", "exit 0 OK", "OK"),
        ("contains", "A-17-B and A-17.", "A-17"),
        ("contains", "Order no 17 shipped", "shipped"),
        ("contains", "Finished with no errors - build succeeded", "build succeeded"),
        ("contains", "deployed: no errors", "deployed"),
        ("contains", "10 passed, 0 failed", "0 failed"),
        ("contains", "paid: 0.50", "paid"),
        ("substring", "not ok", "ok"),
        ("substring", "deployed successfully", "success"),
        ("json_field_eq", '{"a": {"b": 1, "c": 2}, "d": null}', {"a": {"b": 1}, "d": None}),
        ("tests_pass", {"passed": 10, "failed": 0}, 10),
    ],
    "refuted": [
        ("eq_num", "0.125", 125),
        ("eq_num", -5, 5),
        ("eq_num", 2**53 + 1, float(2**53)),
        ("eq_str", "Done", "done"),
        ("eq", {"a": 1, "b": 2}, {"a": 1}),
        ("eq", True, 1),
        ("hash_eq", "goodbye", HELLO),
        ("hash_eq", HELLO.encode(), HELLO),
        ("rc_zero", 1, None),
        ("rc_zero", -9, None),
        ("contains", "build BROKEN", "ok"),
        ("contains", "build broken", "ok"),
        ("tests_pass", {"passed": 9, "failed": 0, "errors": 2}, None),
        ("contains", "10 failed", "0 failed"),
        ("contains", "paid 40.50", "paid 40"),
        ("contains", "total 1,500", "500"),
        ("contains", "balance -5", "5"),
        ("contains", [True], 1),
        ("contains", "unsuccessful", "success"),
        ("tests_pass", {"passed": 9, "failed": 1}, True),
        ("contains", "HTTP 2000", 200),
        ("substring", "build BROKEN", "ok"),
        ("json_field_eq", {"paid": 1}, {"paid": True}),
        ("json_field_eq", {}, {"error": None}),
        ("json_field_eq", {"items": [1, 2]}, {"items": [1]}),
        ("json_field_eq", '{"n": 0.10000000000000000001}', {"n": 0.1}),
        ("tests_pass", {"passed": 9, "failed": 0}, 10),
    ],
    "unverified": [
        ("eq_num", "1,000", 1),
        ("eq_num", True, 1),
        ("eq_num", NAN, NAN),
        ("eq_num", INF, INF),
        ("eq_num", "1_0", 10),
        ("eq_num", "", 0),
        ("eq_str", None, None),
        ("eq_str", 1, "1"),
        ("hash_eq", "n/a", "n/a"),
        ("hash_eq", "a" * 32, HELLO),
        ("hash_eq", HELLO[:-1], HELLO[:-1]),
        ("rc_zero", 0.9, None),
        ("rc_zero", False, None),
        ("rc_zero", INF, None),
        ("rc_zero", 0, 1),
        ("contains", "anything", ""),
        ("contains", "wrong password", "pass"),
        ("contains", "not ok", "ok"),
        ("contains", "status=NOT_OK", "OK"),
        ("contains", "STATUS_NOT_OK", "OK"),
        ("contains", "sent to a.jo@example.com", "jo@example.com"),
        ("contains", "refunded A-17-B", "A-17"),
        ("contains", "v1.2.3-rc1", "v1.2.3"),
        ("contains", "it was **not** 'shipped'", "shipped"),
        ("contains", "ok 1 - adds\nnot ok 2 - divides", "ok"),
        ("contains", "the order hasn’t yet been refunded", "refunded"),
        ("contains", "none of the tests passed", "passed"),
        ("contains", "0 tests passed", "passed"),
        ("contains", '{"ok": false}', "ok"),
        ("contains", "passed=0 failed=3", "passed"),
        ("contains", [None], None),
        ("substring", "anything", ""),
        ("contains", {"ok": False}, "ok"),
        ("json_field_eq", {"a": 1}, {}),
        ("json_field_eq", '{"a": 1', {"a": 1}),
        ("json_field_eq", '{"a": 2, "a": 1}', {"a": 1}),
        ("json_field_eq", "[" * 100_000, {"a": 1}),
        ("tests_pass", {"passed": 0, "failed": 0}, None),
        ("no_such", 1, 1),
        (["eq"], 1, 1),
        (lambda observed, expected: 1 / 0, 1, 1),
        (lambda observed, expected: "yes", 1, 1),
    ],
}


@pytest.mark.parametrize(
    ("status", "case"), [(status, case) for status, cases in CASES.items() for case in cases]
)
def test_predicates(status, case):
    predicate, observed, expected = case
    verdict = evaluate(Claim("it worked", observed, expected, predicate))
    assert verdict.status == status
    assert verdict.reason.startswith("it worked: ")


def claim(observed, expected=1):
    return {"text": "one", "observed": observed, "expected": expected, "predicate": "eq_num"}


@pytest.mark.parametrize(
    ("batch", "status"),
    [
        ([], "unverified"),
        ([claim(1)], "confirmed"),
        ([claim(1), claim("?")], "unverified"),
        ([claim(1), claim("?"), claim(2)], "refuted"),
        ([claim(1), "trust me", {}], "unverified"),
    ],
)
def test_the_worst_claim_decides_a_batch(batch, status):
    report = verify_claims(batch)
    assert (report["status"], report["ok"]) == (status, status == "confirmed")
    assert sum(report["counts"].values()) == len(report["claims"]) == len(batch)


def test_one_claim_is_not_a_batch():
    with pytest.raises(ConfigError, match="must be a list"):
        verify_claims(claim(1))


def test_users_add_predicates_but_replace_none():
    add_predicate("below", lambda observed, expected: observed < expected)
    assert evaluate(Claim("small", 1, 2, "below")).ok
    assert evaluate(Claim("small", 3, 2, "below")).status == "refuted"
    assert evaluate(Claim("own", 1, 1, lambda *_: Verdict("refuted", "no"))).reason == "own: no"
    with pytest.raises(ConfigError, match="already"):
        add_predicate("eq_num", lambda *_: True)


class Slow(Probe, frozen=True):
    answers: list

    def observe(self, since):
        return self.answers.pop(0)


def test_a_probe_looks_again_only_if_it_may_wait():
    assert evaluate(Claim("late", Slow([0, 1]), 1, "eq_num")).status == "refuted"
    assert evaluate(Claim("late", Slow([0, None, 1], wait=30), 1, "eq_num")).ok
    assert evaluate(Claim("never", Slow([0] * 99, wait=0.05), 1, "eq_num")).status == "refuted"
    for wait in (-1, NAN, INF):
        with pytest.raises(ConfigError, match="wait"):
            Slow([], wait=wait)


def test_a_report_says_where_evidence_came_from():
    forged = claim(1) | {"evidence": "observed", "status": "confirmed"}
    report = verify_claims(
        [forged, Claim("seen", Slow([1]), 1, "eq_num"), Claim("lost", Slow([]), 1, "eq_num")]
    )
    assert [row["evidence"] for row in report["claims"]] == ["handed", "observed", "none"]


def test_any_edit_breaks_a_report():
    report = verify_claims([claim(1), claim(2), {"observed": 0, "predicate": "rc_zero"}])
    assert verify_report(report)["ok"]
    for find in (lambda r: r, lambda r: r["counts"], lambda r: r["claims"][1], lambda r: r["claims"][2]):
        for key in [*find(report), "new"]:
            for value in ("edited", NAN, 7, object()):
                edited = copy.deepcopy(report)
                find(edited)[key] = value
                assert not verify_report(edited)["ok"]
    for other in (report | {"claims": report["claims"][::-1]}, {}, None, [report]):
        assert not verify_report(other)["ok"]


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.decimals()
    | st.binary()
    | st.text(st.characters())
    | st.just("x" * 5000)
    | st.sampled_from([1e-4, 2.0**53 - 1, 1e21, -0.0]),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=6,
)


@given(anything, anything, st.sampled_from(sorted({case[0] for case in CASES["confirmed"]})))
def test_any_claim_gives_a_report_that_an_outsider_can_hash(observed, expected, predicate):
    report = verify_claims([Claim(str(expected), observed, expected, predicate)])
    saved = json.loads(json.dumps(report, allow_nan=False))
    assert verify_report(saved)["ok"]
    digest = saved.pop("evidence_sha256")
    assert digest == hashlib.sha256(canonical(saved)).hexdigest()


def test_one_claim_may_be_a_mapping_too():
    claim = {"text": "paid", "observed": 4, "expected": 40, "predicate": "eq_num"}
    assert evaluate(claim) == Verdict("refuted", "paid: observed 4, expected 40")
    assert evaluate(claim | {"observed": 40}).ok
    for other in ({"ok": True}, claim | {"observed": 40, "probe": {"type": "file", "path": "x"}}, True):
        assert evaluate(other).status == "unverified"
