import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.errors import ConfigError
from sayso.sanitize import Pseudonyms, Redactor
from sayso.sanitize.streams import MAX_HELD
from sayso.sanitize.tables import MAX_ROW
from tests.sanitize.samples import CLEAN, SENSITIVE, redacted, unmarked

LINES = [*map(unmarked, SENSITIVE), *CLEAN]
WORDS = sorted({word for line in LINES for word in line.split()})
pieces = (
    st.sampled_from(LINES) | st.sampled_from(WORDS) | st.sampled_from([" ", "\n", ", ", "and so on " * 15])
)
texts = st.builds(str.join, st.sampled_from(["", " ", "\n"]), st.lists(pieces, max_size=12))
sizes = st.lists(st.integers(1, 40), min_size=1, max_size=5)


def chunked(text, sizes):
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(text):
            return
        yield text[start : start + size]
        start += size


def streamed(redactor, chunks):
    stream = redactor.stream()
    return "".join(map(stream.feed, chunks)) + stream.close()


def test_text_goes_out_early_and_the_address_never_does():
    stream = Redactor().stream()
    assert [stream.feed(chunk) for chunk in ("Hello ", "a@exa", "mple.com")] == ["Hello ", "", ""]
    assert stream.close() == "[EMAIL]"


@settings(max_examples=400)
@given(texts, sizes)
def test_any_chunking_gives_the_output_of_the_whole(text, sizes):
    redactor = Redactor(treatment=Pseudonyms(bytes(32)))
    assert streamed(redactor, chunked(text, sizes)) == redactor.text(text)


def test_every_sample_a_character_at_a_time():
    text = "\n".join(LINES)
    assert streamed(Redactor(), text) == Redactor().text(text)


@pytest.mark.parametrize(
    "value",
    [
        "06 12 34 56 78",
        "4242 4242 4242 4242",
        "+44 20 7946 0958",
        "020 7946 0958",
        "536 90 4399",
        "415 555 2671 536 90 4399",
    ],
)
def test_a_long_row_of_values(value):
    text = f"{value} " * 40
    assert streamed(Redactor(), chunked(text, [3])) == Redactor().text(text)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("password = swordfis" + "a" * 300 + "h_two password:", id="long value"),
        pytest.param("password for the " + "u" * 240 + " is nter2026!" + " and so on" * 12, id="long owner"),
        pytest.param("Authorization: B" + "a" * 130 + "sic am86aHVudGVyMg=", id="long scheme"),
        pytest.param("0 " + " 09 020 7946" * 22 + "09 020 7946 " * 10, id="phones"),
        pytest.param("1 1" + "111 11 1111 " * 32, id="digits"),
        pytest.param("06 12 34 56 78" * 18 + "r", id="row that ends in a word"),
        pytest.param(":::555 " + "and so on " * 30 + "peer ::f:", id="colons"),
        pytest.param("license: none. " + "licence \tMORGA753116SM9IJ " * 15, id="tabs"),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 37])
def test_what_is_settled_only_far_ahead_is_redacted_alike(text, size):
    assert streamed(Redactor(), chunked(text, [size])) == Redactor().text(text)


@pytest.mark.parametrize(
    "marked",
    [
        "passport\t«PASSPORT|533380006»",
        "medical record number '«MEDICAL_RECORD|84920137»'",
        "born on «DATE_OF_BIRTH|Sept. 3rd, 1990»",
    ],
)
def test_a_labelled_value_is_found_with_no_other_label_in_the_text(marked):
    assert streamed(Redactor(), unmarked(marked)) == redacted(marked)


@pytest.mark.parametrize(
    "text",
    [
        "user_id,plan,license\n1048576,pro,yes\n",
        "license: MIT\nAdd license\n3fa9c12 Fix",
        "Created account\n1704362400 INFO ok",
    ],
)
def test_a_word_that_ends_a_line_does_not_label_the_next(text):
    assert streamed(Redactor(), text) == Redactor().text(text) == text


def test_text_without_spaces_goes_on_after_a_digit():
    text = "第3章。" + "今天天气很好，我们一起去公园散步吧。" * 100
    sent = "".join(map(Redactor().stream().feed, chunked(text, [4])))
    assert len(text) - len(sent) < 300


def test_a_pattern_of_several_words():
    redactor = Redactor(patterns={"PROJECT": "blue heron"})
    assert streamed(redactor, "on blue heron now\nblue heron") == "on [PROJECT] now\n[PROJECT]"


def test_the_hold_back_is_bounded():
    for unit in ("x", "1 ", "a@b.io,"):
        stream, text = Redactor().stream(), unit * (4 * MAX_HELD // len(unit))
        sent = "".join(map(stream.feed, chunked(text, [9001])))
        rest = stream.close()
        assert len(rest) <= MAX_HELD * 8 / 7
        assert sent + rest == Redactor().text(text)


@given(st.lists(st.sampled_from(LINES), max_size=3), st.sampled_from([None, 2]), sizes)
def test_json_among_text_stays_valid_under_any_chunking(lines, indent, sizes):
    redactor = Redactor()
    records = [{"text": line, "n": [-1.5e3, 4111111111111111], "ok": True, "pwd": 1234} for line in lines]
    parts = [
        "banner a@b.io",
        *(json.dumps(each, indent=indent) for each in records),
        "[1 a@b.io]",
        "[4111111111111111]",
    ]
    parts += ['{"password": hunter2', json.dumps(records, indent=indent)]
    assert "".join(redactor.document(chunked("\n".join(parts), sizes))) == "\n".join(
        map(redactor.payload, parts)
    )


@pytest.mark.parametrize(
    "marked",
    [
        "id,password,dob,note\n1,«PASSWORD|a b»,«DATE_OF_BIRTH|1990-03-03»,2026-01-01\n\n2,,,«EMAIL|a@b.io»",
        '\ufeff"Password";"a;b";Phone (home)\r\n"«PASSWORD|x;""y""\nz»";"1\n2";«PHONE|2025550188»\r\n',
        "Staff export\n\nname\tSSN\tTotal ($)\nJo\t«US_SSN|536904399»\t536904399\nAl\n",
        "| user | api_key |\n|---|---|\n| jo | «SECRET|abc» |\n",
        "Hi Jo, reset your password\nThanks, Al\n",
        "SELECT id, password, email\nFROM users, accounts\n",
        "SELECT id, password\nFROM users, accounts\n",
        "INSERT INTO users (name, password, role)\nVALUES (?, ?, ?)\n",
        "host,\npassword,\nport,\n",
        "id,password,note\n1,«PASSWORD|a»\n2,«PASSWORD|b»,x,y\nWell, done\n3, «PASSWORD|c», z",
        "user,password\njo,«PASSWORD|a»\n \nTwo were checked, both are fine.\nYes, both\n",
        "user,password\r\r\njo,«PASSWORD|a»\r\r\nal,«PASSWORD|b»\r\r\n",
        "user,password\njo,«PASSWORD|a»\n\nal,«PASSWORD|b2»\n\ncity,land\nOslo,Norway\n",
        "user,password\njo,«PASSWORD|a»\n\nKeys\napi_key,owner\n«SECRET|b»,al\n\npin2,pwd\nc,«PASSWORD|d»",
        "import os, token\nimport re, sys\nprint(a, b)\n",
        '[\n"user","password",\n"a",1\n]',
    ],
)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_csv_header_labels_its_columns(marked, size):
    assert "".join(Redactor().document(chunked(unmarked(marked), [size]))) == redacted(marked)
    if not marked.startswith("Staff"):  # in a string, the header must be the first line
        assert Redactor().payload(unmarked(marked)) == redacted(marked)


def test_a_csv_header_labels_its_columns_within_a_payload():
    marked = "id,password,phone,note\n"
    marked += "1,«PASSWORD|abc»,«PHONE|+44 20 7946 0958»,«EMAIL|a@b.io»\n2,«PASSWORD|d e»,,\n"
    call, redactor = {"content": unmarked(marked)}, Redactor()
    assert redactor.payload(call["content"]) == redacted(marked)
    assert json.loads(redactor.json(json.dumps(call).encode())) == {"content": redacted(marked)}


def test_a_csv_row_that_never_ends_is_refused():
    with pytest.raises(ConfigError, match="CSV row"):
        list(Redactor().document(['id,password\n1,"' + "x" * MAX_ROW]))


def test_values_among_scraps_of_json_are_found():
    scraps = "[1,x\n" * 70
    marked = f'{scraps}«EMAIL|a@b.io»\n{scraps}{{"pwd":"«PASSWORD|a»"}}\n{scraps}'
    assert "".join(Redactor().document([unmarked(marked)])) == redacted(marked)
