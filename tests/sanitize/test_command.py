import bz2
import gzip
import json
import lzma
import shutil

import pytest

from sayso.home import Home
from sayso.sanitize import Pseudonyms, redact
from tests.support import sayso


def test_every_other_byte_is_kept():
    data = b"\xef\xbb\xbfjo@example.com\r\n\r\n\xff\x00 caf\xe9 jos\xe9@example.com\rend"
    assert sayso("redact", input=data).stdout == b"\xef\xbb\xbf[EMAIL]\r\n\r\n\xff\x00 caf\xe9 [EMAIL]\rend"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_json_lines_stay_valid(tmp_path, encoding):
    lines = (
        '\ufeff{"card": 4111111111111111, "n": 1.50}\r\n\r\n{"api_key":"a\\"b","t":"x\\njo@example.com"}\r\n'
    )
    expected = (
        '\ufeff{"card": "[CREDIT_CARD]", "n": 1.50}\r\n\r\n{"api_key":"[SECRET]","t":"x\\n[EMAIL]"}\r\n'
    )
    (tmp_path / "in").write_bytes(lines.encode(encoding))
    assert sayso("redact", tmp_path / "in", text=False).stdout == expected.encode(encoding)


def test_one_long_line_of_json():
    rows = [{"pad": "x" * 500, "card": 4111111111111111}] * 5000
    result = json.loads(sayso("redact", "-", input=json.dumps(rows)).stdout)
    assert result == [{"pad": "x" * 500, "card": "[CREDIT_CARD]"}] * 5000


def test_options():
    options = ["--type", "email", "--allow", "al@example.com", "--pattern", r"staff=E\d+"]
    done = sayso("redact", *options, input="jo@example.com al@example.com 203.0.113.7 E12")
    assert done.stdout == "[EMAIL] al@example.com 203.0.113.7 [STAFF]"


def test_pseudonyms_are_the_homes():
    output = sayso("redact", "--pseudonyms", input="Jo@example.com").stdout
    assert output == redact("jo@example.com", treatment=Pseudonyms(Home().secret("pseudonyms")))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["absent.txt"], "absent.txt"), (["--type", "mail"], "MAIL"), (["--pattern", "x"], "TYPE=REGEX")],
)
def test_bad_usage_is_one_line(arguments, cause):
    done = sayso("redact", *arguments, input="jo@example.com", expect=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "xz", "zstd", "PDF", "zip", "tar"])
def test_a_packed_file_is_refused(tmp_path, kind):
    text = b"jo@example.com\n" * 9
    packed = {"gzip": gzip.compress(text), "bzip2": bz2.compress(text), "xz": lzma.compress(text)}
    packed |= {"zstd": b"\x28\xb5\x2f\xfd" + text, "PDF": b"%PDF-1.7\n" + text}
    path = tmp_path / "in"
    path.write_bytes(packed.get(kind, text))
    if kind not in packed:
        path = shutil.make_archive(tmp_path / "out", kind, tmp_path, "in")
    done = sayso("redact", path, expect=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert f"{path}: cannot redact {kind}" in done.stderr
