"""After a label that has harmless meanings too, the value decides. All samples are model-labelled."""

import json
import time

import pytest

from sayso.sanitize import Redactor
from tests.sanitize.test_configuration_files import RANDOM, as_a_file
from tests.sanitize.test_ordinary_text import every_way

SEED = "legal winner thank year wave sausage worth useful legal winner thank yellow"
# "§" stands for the value.
TEXTS = [
    ("DB_PW=§", "Tr0ub4dor3", "PASSWORD"),
    ("SESSION_ID=§", RANDOM, "SECRET"),
    ("PHPSESSID=§; path=/", RANDOM, "SECRET"),
    ("GET /callback?code=§&state=1", f"4%2F0A{RANDOM}", "SECRET"),
    ("Your verification code is §.", "482 913", "SECRET"),
    ("§ is your Acme login code", "482913", "SECRET"),
    ("recovery code: §", "8f3k-29dk-11xq", "SECRET"),
    ("seed phrase: §", SEED, "SECRET"),
    ("NI number §", "AB 12 34 56 C", "ID_NUMBER"),
    ("Medicare number §", "2123 45670", "MEDICAL_RECORD"),
    ("o cliente § pediu", "529.982.247-25", "ID_NUMBER"),
    ("paid with §", "2200 0000 0000 0004", "CREDIT_CARD"),
    ("Patient name: §\nWard: B", "Anna van der Berg", "PERSON"),
    ("create(first_name='§')", "Maria", "PERSON"),
    ('git config user.name "§"', "Ann Lee", "PERSON"),
    ("Billing address: §\nQty: 2", "10 Downing Street, London SW1A 2AA", "ADDRESS"),
    ("Address: §", "Berliner Straße 12, 10115 Berlin", "ADDRESS"),
]
ORDINARY = [
    "pw = getpass()",
    "session_id=0b9f6c1e-3a52-4d7e-9c41-7f2a8d5e6b30 session_id=currentSessionIdentifier",
    "/shop?code=BLACKFRIDAY2024 /error?code=INVALID_REQUEST_BODY",
    "Erlang/OTP 26.2.1; the verification code is invalid",
    "mnemonic: a short name for the instruction that people can read with ease",
    "529.982.247-26 units",
    "File name: Annual Report\nPatient name: Not Provided\nfirst_name: String",
    "Start address: 100 Bytes in\nAddress: 0x1000 Size 4",
    "OLDPWD=/srv AUTH=disabled auth: oauth2",
]
RECORDS = [
    ({"client_name": "§"}, "Ann Lee", "PERSON"),
    ({"user": {"name": "§"}}, "王伟", "PERSON"),
    ({"user.name": "§"}, "Siobhán O'Neill", "PERSON"),
    ({"guests": ["§"]}, "Ann Lee", "PERSON"),
    ({"attendees": [{"displayName": "§"}]}, "Lee, Ann", "PERSON"),
    ({"name": "§", "age": 40, "email": None}, "Ann Lee", "PERSON"),
    ({"phone": None, "tags": [], "name": "§"}, "Ann Lee", "PERSON"),
    ({"name": [{"family": "§"}]}, "Lee", "PERSON"),
    ({"rows": [["name", "email"], ["§", None]]}, "Ann Lee", "PERSON"),
    ({"file": "id,name,email\n1,§,\n"}, "Ann Lee", "PERSON"),
    ({"ship_to": "§"}, "5 Elm Road", "ADDRESS"),
    ({"sessionId": "§"}, RANDOM, "SECRET"),
    ({"backup_codes": ["§"]}, "8f3k-29dk", "SECRET"),
    ({"otp": "§"}, "482913", "SECRET"),
]
ORDINARY_RECORDS = [
    {"client_name": "my-web-app", "user": {"name": "root"}, "customer": "Acme Corp", "patient": "stable"},
    {"name": "Blue Mug", "price": 3, "seller": {"email": None}},
    {"author": {"name": "Ann Lee", "email": None}},
    {"ship_to": "main warehouse", "session_id": 42, "credentials": "include", "authorization": "pending"},
]


@pytest.mark.parametrize(("line", "value", "type"), TEXTS)
def test_a_labelled_value_is_replaced_however_the_text_is_cut(line, value, type):
    text = line.replace("§", value)
    assert as_a_file(text, 1) == as_a_file(text) == Redactor().text(text) == line.replace("§", f"[{type}]")


@pytest.mark.parametrize("text", ORDINARY)
def test_a_look_alike_is_kept(text):
    assert as_a_file(text) == text


@pytest.mark.parametrize(("record", "value", "type"), RECORDS)
def test_a_value_is_replaced_under_its_key(record, value, type):
    template = json.dumps(record, ensure_ascii=False)
    text = template.replace("§", value)
    expected = template.replace("§", f"[{type}]")
    assert every_way(json.loads(text)) == [json.loads(expected)] * 5
    assert as_a_file(text, 1) == expected


@pytest.mark.parametrize("record", ORDINARY_RECORDS)
def test_an_ordinary_record_is_kept(record):
    assert every_way(record) == [record] * 5


@pytest.mark.parametrize(
    "unit", ["name: Aa ", "address: 1 Aa ", "&code=a1", "sid=", "otp 1", "mnemonic: abc ", '{"name":"A B",']
)
def test_time_grows_in_line_with_the_text(unit):
    def seconds(size):
        start = time.process_time()
        as_a_file(unit * (size // len(unit)))
        return time.process_time() - start

    assert seconds(160_000) < 0.2 + 24 * seconds(20_000)
