import copy
import dataclasses
import datetime
import io
import json
import logging
from collections import namedtuple
from pathlib import PurePosixPath

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.errors import ConfigError
from sayso.sanitize import Redactor, redact
from sayso.sanitize.logs import RedactingFilter
from tests.sanitize.samples import CLEAN, SENSITIVE, redacted, unmarked

CARD = 4111111111111111
CALL = {
    "to": ["jo@example.com", "nobody"],
    "n": CARD,
    "phone": "4155552671",
    "dbPassword": "two words",
    "credentials": {"user": "jo", "codes": [123456]},
    "passport": {"number": "X1234567", "country": "GB"},
    "dob": "1990-03-03",
    "seen": {"jo@example.com": 1, "al@example.com": 2},
    "max_tokens": 4096,
    "ok": True,
}
REDACTED = {
    "to": ["[EMAIL]", "nobody"],
    "n": "[CREDIT_CARD]",
    "phone": "[PHONE]",
    "dbPassword": "[PASSWORD]",
    "credentials": {"user": "[SECRET]", "codes": ["[SECRET]"]},
    "passport": {"number": "[PASSPORT]", "country": "GB"},
    "dob": "[DATE_OF_BIRTH]",
    "seen": {"[EMAIL]": 1, "[EMAIL] (2)": 2},
    "max_tokens": 4096,
    "ok": True,
}


def test_a_payload_is_copied_and_the_callers_object_is_unchanged():
    call = copy.deepcopy(CALL)
    assert redact(call) == REDACTED
    assert call == CALL
    assert redact(REDACTED) == REDACTED


def test_json_bytes():
    assert Redactor().json(msgspec.json.encode(CALL)) == msgspec.json.encode(REDACTED)
    assert Redactor().json(b"4111111111111111") == b'"[CREDIT_CARD]"'
    for clean in (b'{"path":"/data/q3-17.txt","max_bytes":2048}', b'{"ts":1748503543012,"a":"b\\n"}'):
        assert Redactor().json(clean) is clean
    assert Redactor().json(b"{call +14155552671}") == b"{call [PHONE]}"


@pytest.mark.parametrize(
    "value",
    [
        {"to": ["jo@example.com", "al@example.com or bo@example.com"], "urgent": True},
        {"jo@example.com": "x", "al@example.com": "bo@example.com"},
        {"password": "write to jo@example.com"},
        {"url": "https://example.com", "to": "jo@example.com"},
    ],
)
def test_json_with_addresses_is_redacted_as_its_payload_is(value):
    redactor = Redactor(treatment=lambda type, value: f'"{type}"')
    data = json.dumps(value, separators=(",", ":")).encode()
    assert json.loads(redactor.json(data)) == redactor.payload(value)


def test_json_inside_a_string_stays_valid():
    message = {"function": {"arguments": json.dumps({**CALL, "inner": json.dumps(CALL)}) + "\n"}}
    for result in (redact(message), json.loads(Redactor().json(msgspec.json.encode(message)))):
        assert json.loads(result["function"]["arguments"]) == {**REDACTED, "inner": json.dumps(REDACTED)}


def test_json_keeps_its_spelling():
    text = r'{ "a" : 1.50E+2,  "b":"\ud83d\ude00 \/ caf\u00e9\njos\u00e9@example.com\t" }'
    assert redact(text) == text.replace(r"jos\u00e9@example.com", "[EMAIL]")


def test_text_in_brackets_is_not_mistaken_for_json():
    assert redact("[4111 1111 1111 1111]") == "[[CREDIT_CARD]]"
    assert redact("{'password': 'x y'}") == "{'password': '[PASSWORD]'}"


leaves = st.sampled_from([*map(unmarked, SENSITIVE), *CLEAN, CARD, 1.5, None, "x", "12345678", "3 June 1971"])
keys = st.sampled_from(
    ["a", "Token", "userPin", "tel", "account_no", "dob", "number", "MY_KEY", "a@b.io", 'q"']
)


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6))
def test_json_and_payloads_are_redacted_alike(value):
    assert json.loads(Redactor().json(msgspec.json.encode(value))) == redact(value)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    email: str
    password: str


class Model(pydantic.BaseModel, frozen=True, extra="allow"):
    email: str
    password: str


class Struct(msgspec.Struct, frozen=True):
    email: str
    password: str


class Plain:
    def __init__(self, email, password):
        self.email, self.password = email, password


@pytest.mark.parametrize("kind", [Frozen, Model, Struct, Plain, namedtuple("Pair", "email password")])
def test_records_keep_their_class(kind):
    record = kind(email="jo@example.com", password="x")
    result = redact(record)
    assert (type(result), result.email, result.password) == (kind, "[EMAIL]", "[PASSWORD]")
    assert (record.email, record.password) == ("jo@example.com", "x")


def test_a_models_extra_fields():
    assert redact(Model(email="", password="", cc="al@example.com")).cc == "[EMAIL]"


def test_other_values():
    day = datetime.date(1990, 3, 3)
    assert redact({"dob": day, "due": day}) == {"dob": "[DATE_OF_BIRTH]", "due": day}
    assert redact([b"\xff a@b.io", {"a@b.io"}, PurePosixPath("/u/a@b.io"), KeyError("a@b.io")]) == [
        b"\xff [EMAIL]",
        {"[EMAIL]"},
        "/u/[EMAIL]",
        "'[EMAIL]'",
    ]
    assert redact([("Authorization", "x")]) == [("Authorization", "[SECRET]")]


def test_cycles_are_kept():
    loop = {"to": "jo@example.com"}
    loop["all"] = [loop]
    result = redact(loop)
    assert result["all"][0] is result
    assert result["to"] == "[EMAIL]"


def test_nesting_past_the_limit_is_refused():
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(ConfigError, match="nested"):
        redact(deep)


def test_the_logging_filter_covers_arguments_tracebacks_and_extras():
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(logging.Formatter("%(message)s %(user)s"))
    handler.addFilter(RedactingFilter())
    logger = logging.Logger("app")
    logger.addHandler(handler)
    user = {"password": "hunter2"}
    try:
        raise ValueError(CARD)
    except ValueError:
        logger.exception("mail to %s failed", "jo@example.com", extra={"user": user})
    logger.error("%d", "al@example.com", extra={"user": None})
    lines = handler.stream.getvalue().splitlines()
    assert lines[0] == "mail to [EMAIL] failed {'password': '[PASSWORD]'}"
    assert lines[-2:] == ["ValueError: [CREDIT_CARD]", "%d ('[EMAIL]',) None"]
    assert user == {"password": "hunter2"}


def test_a_name_beside_a_value_is_its_label():
    entries = [{"name": "DB_PASSWORD", "value": "Tr0ub4dor"}, {"name": "COLOUR", "value": "green"}]
    result = Redactor().payload(entries)
    assert [each["value"] for each in result] == ["[PASSWORD]", "green"]
    assert json.loads(Redactor().json(json.dumps(entries, separators=",:").encode())) == result


@pytest.mark.parametrize(
    "marked",
    [
        '["mysql","--password","«PASSWORD|hunter2x9»","db"]',
        '{"argv":["tool","--api-key","«SECRET|f8Hs72kd»","--token","--quiet"]}',
        '["curl","-u","jo:«SECRET|hunter2x8»"]',
        '["psql","--no-password","db","-u","1000:1000"]',
        '[["mysql","--password","«PASSWORD|a»"],["ls","-l","b"]]',
        '[["password","«PASSWORD|x1y2z3»"],["user","jo"],["Cookie",["«SECRET|a»"]]]',
        '[[null,"user","password","phone"],[true,null,"«PASSWORD|a»","«PHONE|4155552671»"],[1,"al"]]',
        '{"columns":["user","password"],"rows":[["jo","«PASSWORD|a»"]],"next":{"rows":[["al","b"]]}}',
        '{"required":["password","email"],"tools":["get_secret","read"]}',
        '{"token":"USDC","auth":"basic","pass":"«PASSWORD|secret»","a":{"token":"«SECRET|a1b2c3»"}}',
    ],
)
def test_labels_in_lists(marked):
    text, expected, redactor = unmarked(marked), redacted(marked), Redactor()
    assert redactor.json(text.encode()).decode() == expected
    assert redactor.payload(json.loads(text)) == json.loads(expected)
    spread = json.dumps(json.loads(text), indent=1)
    assert json.loads("".join(redactor.document(spread))) == json.loads(expected)


def test_columns_may_be_named_after_their_rows():
    table = {"rows": [["jo", "a"]], "columns": ["user", "password"]}
    expected = {**table, "rows": [["jo", "[PASSWORD]"]]}
    assert redact(table) == json.loads(Redactor().json(msgspec.json.encode(table))) == expected


cells = st.sampled_from(["password", "tel", "--token", "-u", "jo:abc", "x", "a1", 4155552671, None, True])
fields = st.sampled_from(["columns", "fields", "rows", "pwd"])


@settings(max_examples=300)
@given(st.recursive(cells, lambda inner: st.lists(inner) | st.dictionaries(fields, inner), max_leaves=12))
def test_lists_in_json_and_in_payloads_are_redacted_alike(value):
    assert json.loads(Redactor().json(msgspec.json.encode(value))) == redact(value)
