import base64
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.bench_redaction import COSTLY, labelled, score
from sayso.errors import ConfigError
from sayso.sanitize import Finding, Pseudonyms, Redactor, Vault, find_sensitive, redact
from tests.sanitize.samples import CLEAN, KEYS, SENSITIVE, redacted, unmarked
from tests.support import shared


@pytest.mark.parametrize("marked", SENSITIVE, ids=range(len(SENSITIVE)))
def test_each_value_is_replaced_whole_and_nothing_else(marked):
    assert Redactor().text(unmarked(marked)) == redacted(marked)


@pytest.mark.parametrize("line", CLEAN)
def test_look_alikes_are_left_alone(line):
    assert find_sensitive(line) == []


def test_accuracy_on_the_shared_data():
    shared("pii")
    rows = labelled()
    f1, flagged = score(
        rows, [[(f.start, f.end, f.type) for f in find_sensitive(row["text"])] for row in rows]
    )
    assert f1 >= 0.98
    assert flagged <= 0.005


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2223003122003222", "[CREDIT_CARD]"),
        ("DE89 3704 0044 0532 0130 00 BIC", "[IBAN] BIC"),
        ("EG380019000500000000263180002", "[IBAN]"),
        ("4111\u00a01111\u00a01111\u00a01111", "[CREDIT_CARD]"),
        ("４１１１ １１１１ １１１１ １１１１", "[CREDIT_CARD]"),
        (r"pay\n4111111111111111", r"pay\n[CREDIT_CARD]"),
        ("4111111111111111.0", "[CREDIT_CARD]"),
        ("josé@example.com", "[EMAIL]"),
        ("jose\u0301@example.com", "[EMAIL]"),
        ("jo%40example.com", "[EMAIL]"),
        ("a.long.name@example.com b@example.com", "[EMAIL] [EMAIL]"),
    ],
)
def test_awkward_spellings(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "value",
    [
        "1748503543012",
        1748503543012,
        "123e4567-e89b-12d3-a456-426614174000",
        "Chrome/120.0.0.0",
        {"max_tokens": 4096, "author": "Jo", "password": None, "has_token": "yes", "account": "savings"},
    ],
)
def test_what_only_looks_sensitive_is_unchanged(value):
    assert redact(value) == value
    assert redact(json.dumps(value)) == json.dumps(value)


def test_a_finding_counts_code_points_and_reads_as_a_mapping():
    (finding,) = find_sensitive("😀 é\ud800 jo@example.com")
    assert (finding.start, finding.end, finding.type) == (5, 19, "EMAIL")
    assert (finding["start"], finding["end"], finding["type"]) == (5, 19, "EMAIL")


@pytest.mark.timeout(30)
def test_costly_inputs_end():
    assert find_sensitive("." * 20_000) == find_sensitive("a@" * 10_000) == []
    for unit in COSTLY:
        assert redact(unit * (50_000 // len(unit)) + "\n\nto jo@example.com").endswith("to [EMAIL]")


def test_types_patterns_and_allow_lists():
    text = "EMP-12345 Jo@example.com ops@corp.example 203.0.113.7 password=hunter2"
    assert redact(text, types=["ip_address"]) == text.replace("203.0.113.7", "[IP_ADDRESS]")
    assert redact(text, types=["SECRET"]) == text.replace("hunter2", "[PASSWORD]")
    assert redact(text, types=[], patterns={"STAFF": r"EMP-(?P<value>\d+)"}) == text.replace(
        "12345", "[STAFF]"
    )
    allow = ["jo@example.com", re.compile(r".*@corp\.example")]
    assert redact(text + " x@y.io", types=["EMAIL"], allow=allow) == text + " [EMAIL]"


def test_a_secret_is_hidden_from_those_who_may_see_the_rest():
    call = {"to": "jo@example.com", "password": "jo@example.com", "note": f"key {KEYS[0]}"}
    assert redact(call, types=["SECRET"]) == {**call, "password": "[PASSWORD]", "note": "key [SECRET]"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"types": ["EMIAL"]}, "EMIAL"),
        ({"patterns": {"A": "("}}, "for A"),
        ({"patterns": {"a b": "x"}}, "A B"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(ConfigError, match=cause):
        Redactor(**options)


def test_findings_that_overlap_leave_no_fragment():
    redactor = Redactor(detectors=[lambda text: [Finding(0, 6, "PERSON")]])
    assert redactor.text("Jo jo@example.com!") == "[PERSON]!"


NEIGHBOURS = {
    "EMAIL": ["jo@example.com"],
    "PHONE": ["+44 20 7946 0958", "(415) 555-2671", "020 7946 0958", "06 12 34 56 78", "090-1234-5678"],
    "CREDIT_CARD": ["4242 4242 4242 4242", "4111111111111111"],
    "IBAN": ["BE68 5390 0754 7034"],
    "US_SSN": ["536-90-4399"],
    "IP_ADDRESS": ["192.0.2.1", "2001:db8::370:7334"],
}


def test_values_side_by_side_leave_no_digit():
    values = [value for group in NEIGHBOURS.values() for value in group]
    texts = [f"{first} {second}" for first in values for second in values]
    texts += [" ".join([value] * 30) for value in values]
    texts += [f"jo@example.com{value}" for value in values if value[0] != "B" and ":" not in value]
    texts += [f"{value}+44 20 7946 0958" for value in values]
    assert [text for text in texts if re.search(r"[\d@]", redact(text))] == []


@pytest.mark.parametrize("gap", ["", " ", "  ", "-", "/", ".", "_", ","])
def test_values_that_run_together_leave_no_digit(gap):
    values = [value for group in NEIGHBOURS.values() for value in group]
    values += ["+14155552671", "415 555 2671", "378282246310005", "536 90 4399", KEYS[4], KEYS[6]]
    texts = [f"{first}{gap}{second}" for first in values for second in values]
    assert [text for text in texts if re.search(r"[\d@]", redact(text))] == []


@pytest.mark.parametrize("form", ["Jo Smith{}", "{}Thanks", "details{}more", "file_{}_copy"])
def test_a_value_that_runs_into_a_word_leaves_no_digit(form):
    values = [value for group in NEIGHBOURS.values() for value in group] + [KEYS[4], KEYS[6]]
    assert [value for value in values if re.search(r"[\d@]", redact(form.format(value)))] == []


def test_a_label_that_runs_into_its_value_still_tells():
    assert redact("Tel4155552671, SSN536904399") == "Tel[PHONE], SSN[US_SSN]"
    assert redact("order4111111111111111") == "order4111111111111111"


def test_hashes_and_encoded_data_are_not_cut_into_values():
    chance = random.Random(0)
    blobs = [chance.randbytes(48) for _ in range(3000)]
    for spell in (bytes.hex, lambda blob: blob.hex().upper(), lambda blob: base64.b64encode(blob).decode()):
        assert find_sensitive("\n".join(map(spell, blobs))) == []


@given(
    st.lists(st.sampled_from([*map(unmarked, SENSITIVE), *CLEAN]), max_size=6),
    st.sampled_from(["\n", " and "]),
)
def test_redacting_twice_changes_nothing(lines, gap):
    for treatment in ({}, {"treatment": Pseudonyms(bytes(32))}, {"treatment": Vault()}):
        redactor = Redactor(patterns={"SHOUT": "EMAIL"}, **treatment)
        once = redactor.text(gap.join(lines))
        assert redactor.text(once) == once


@pytest.mark.parametrize("value", ["415-555-2671", "030 12345678", "123-45-6789", "4111111111111111"])
@pytest.mark.parametrize("form", ["{} {}", "{} number: {}", "{} ID: {}", "{} #{}"])
def test_a_word_that_may_describe_a_person_spares_nothing(form, value):
    words = "Customer employee member student delivery claim policy balance account booking driver message"
    for word in [*words.split(), "MS", "Tag", "Vin", "total", "Auftraggeber", "员工编号", "Заказчик"]:
        assert value not in redact(form.format(word, value)), word
