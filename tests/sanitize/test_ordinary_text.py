"""Versions, ids, timestamps and code stay as they are, and the secrets that resemble them do not."""

import json
import random

import pytest
from stdnum import luhn

from sayso import Held
from sayso.sanitize import PSEUDONYM, Redactor, redact
from tests.sanitize.samples import redacted, unmarked

ORDINARY = r"""
## [1.4.0.0] - 2026-05-01
[2.14.3.1] - 2026-05-01
## 12.40.3.1
pkg~amd64~~6.2.1.0
pkg~arm64~~10.2.1.7 and Client-Package~31bf3856ad364e35~wow64~en-US~112.45.1.7.mum
openssh-server_10.2.1.7_amd64.deb libfoo_45.2.1.7-1+deb12u1_arm64.deb python3_10.2.1.7_all.deb
foo-10.2.1.7-1.el9.x86_64.rpm Vendor.App_10.2.1.7_x64__8wekyb3d8bbwe cudnn-10.2.1.7-py3-none-any.whl
Package_for_KB3121255~31bf3856ad364e35~amd64~~6.1.1.0, ApplicableState: 112
at-spi2-core (2.39.90.1-1) experimental; needs zlib >= 1.2.2.3, breaks alsa (<< 1.0.24.2-5)
status installed libfoo:amd64 2.39.90.1-1 and libfoo_2.39.90.1_amd64.deb
since libxcb 1.1.90.1, released 2015-07-29 (3.8.11.1)
SUBJECT_KEY = "2.5.29.14"
NO_PROXY=192.168.0.0/16 and ff02::202
081109 203615 148 INFO dfs.DataNode: PacketResponder 1 terminating
waiting for a call 081109 203615 148 INFO
- 1117838570 2005.06.03 R02-M1-N0-C:J12-U11 2005-06-03-15.42.50.675872 RAS KERNEL INFO
03-17 16:13:38.811  1702  2395 D PhoneInterfaceManager: ready
phone 16:13:38.811 1702 2395 D
phone state 20171223-221529 and card reader 20260314092650
I0317 16:13:38.811234 1702 server.go:12] 17/06/09 20:10:40 [10.30 16:49:06]
llvm (1:14~++20220202101403+91632c8ac97f-1) fixes phonet_device (CVE-2026-53157)
KEY=${KEY:?unset} API_KEY=${API_KEY:?unset} PASSWORD="${PASSWORD:?must be set}"
echo ${DB_PASSWORD:+present} ${TOKEN:-} ${SECRET:-$OTHER_SECRET}
token = encode(pair).decode()
token = b64encode(pair).decode()
password = utf8_to_utf16(value);
private_key = ed25519.Ed25519PrivateKey.from_private_bytes(data)
token: Vec<u8>
password: Option<String>, secret: &'a str, api_key: secrecy::SecretString, token: HashMap<u8, u8>
tool python pin 3.12
uv python pin 3.12.4
https://continuous-integration-bot@example.com/repo.git
ssh://deploy@build.example.com:2222/srv postgres://reporting_readonly_user@db/app
Comment{Token: tok.text}) and password => $this->{bindpasswd}
FLAG_NULL_PASSWORD = 1<<8, token = 1*tchar
env = append(env, "PWD="+dir)
usage: login <username>:<password>@proxy-host
export OPENAI_API_KEY="your-api-key" OTHER_API_KEY=sk-... signing_secret=REDACTED
apiKey = "apiKey"; names = dict(api_key="OPENAI_API_KEY")
START = b"-----BEGIN OPENSSH PRIVATE KEY-----",
cookie = "0.18" and jsonwebtoken: 9.0.2
?pagination_token=a1b2c3d4e5&syncToken=CPDAlvWDx70C&$skiptoken=a1b2c3d4e5
resenha: excelente2026, sin 123456789, pan 1234567890, CPF 2026-03-14
密码：不能为空。请输入密码：
Das Passwort ist ungültig. Пароль: введите новый
""".strip().split("\n")

SENSITIVE = r"""
CPF: «ID_NUMBER|390.533.447-05», meu cpf é «ID_NUMBER|39053344705».
CPF nº «ID_NUMBER|123.456.789-00»
DNI «ID_NUMBER|12345678Z», mi DNI es «ID_NUMBER|20.123.456», NIE: «ID_NUMBER|X2482300W»
Aadhaar number: «ID_NUMBER|2341 2341 2346»
Resident ID: «ID_NUMBER|11010519491231002X»
我的身份证号码是«ID_NUMBER|11010519491231002X»，谢谢
身份证：«ID_NUMBER|360426199101010071»
SIN «ID_NUMBER|130 692 544» 12 days ago, PAN: «ID_NUMBER|ACUPA7085R», BSN «ID_NUMBER|111222333»
codice fiscale «ID_NUMBER|RCCMNL83S18D969H», 주민등록번호: «ID_NUMBER|971013-9019902»
senha: «PASSWORD|abacaxi»
Minha senha é «PASSWORD|Abacaxi#77».
密码：«PASSWORD|hunter2»
您的密码是«PASSWORD|Xy12!abc»，请登录
パスワードは«PASSWORD|sakura99»です
Пароль: «PASSWORD|Привет123», wachtwoord=«PASSWORD|tulp3n», 비밀번호: «PASSWORD|qwer1234»
Mein Passwort lautet «PASSWORD|Sommer2026»
PASSWORD=${DB_PASSWORD:-«PASSWORD|hunter2»}
password: «PASSWORD|Hunter<3you» and password=«PASSWORD|Tr0ub(4)dor» and password: «PASSWORD|1.2.3»
backend_token=«SECRET|a1b2c3d4e5» developer_token=«SECRET|a1b2c3d4e5» async_token=«SECRET|a1b2c3d4e5»
SYNC_PASSWORD=«PASSWORD|hunter2» super_secret=«SECRET|a1b2c3d4e5» last_password=«PASSWORD|hunter2»
secret = "«SECRET|secret»", password = "«PASSWORD|password»"
SECRET_KEY=«SECRET|k(2x9!f$q7@w_z4^» and password="«PASSWORD|)8h#2kq!z7w»"
my pin «PASSWORD|4821»
https://«SECRET|0f1e2d3c4b5a69788796a5b4»@example.com/repo.git
smtp://«EMAIL|jo@example.com»:«SECRET|hunter2»@mail
card_«CREDIT_CARD|6205500000000000004» or «CREDIT_CARD|6205500000000000004»
ping example.com («IP_ADDRESS|5.9.3.7»), peer ~«IP_ADDRESS|203.0.113.7», dns «IP_ADDRESS|1.1.1.1»
~~«IP_ADDRESS|10.2.1.7»~~ jo~web~«IP_ADDRESS|10.2.1.7» jo~~«IP_ADDRESS|10.2.1.7» ip.src==«IP_ADDRESS|10.2.1.7»
scan_«IP_ADDRESS|10.2.1.7»_all.txt worker-«IP_ADDRESS|10.2.1.7»-arm64 http://«IP_ADDRESS|10.2.1.7»/a_1_all.deb
[«IP_ADDRESS|23.45.67.89»] - 2026-05-01 10:00:00 GET /
16:13:38 «PHONE|415-555-2671» rang, 16:13:39 «PHONE|020 7946 0958» rang
""".strip().split("\n")


def every_way(value):
    """The results of redacting a value as Python data, as JSON and as a file."""
    redactor = Redactor()
    results = [redactor.payload(value)]
    for text in (json.dumps(value), json.dumps(value, ensure_ascii=False, indent=2)):
        results.append(json.loads(redactor.json(text.encode())))
        results.append(json.loads("".join(redactor.document([text]))))
    return results


@pytest.mark.parametrize("line", ORDINARY)
def test_ordinary_text_is_unchanged(line):
    assert Redactor().text(line) == line


@pytest.mark.parametrize("marked", SENSITIVE)
def test_sensitive_text_is_replaced(marked):
    assert Redactor().text(unmarked(marked)) == redacted(marked)
    assert every_way({"note": unmarked(marked)}) == [{"note": redacted(marked)}] * 5


def test_a_stream_agrees_with_the_whole_text():
    text = "\n".join([*ORDINARY, *map(unmarked, SENSITIVE)])
    stream = Redactor().stream()
    assert "".join(map(stream.feed, text)) + stream.close() == Redactor().text(text)


def test_a_variable_that_ends_a_call_is_unchanged():
    code = "connect(\n    user=user, password=password\n)\n"
    assert redact(code) == code


@pytest.mark.parametrize("prefix", ["blk_", "blk_-", "span-", "offset=-"])
def test_long_ids_that_pass_the_luhn_check_are_not_cards(prefix):
    chance = random.Random(0)
    for _ in range(100):
        digits = str(chance.randrange(4 * 10**17, 5 * 10**17))
        line = f"Received {prefix}{digits}{luhn.calc_check_digit(digits)} of size 91178"
        assert redact(line) == line


@pytest.mark.parametrize(
    "value",
    [
        {"dependencies": {"cookie": "^1.0.2", "next-auth": "4.24.5", "generate-password": ">=1.7 <2.0"}},
        {"devDependencies": {"generate-password": "1.7.1", "js-cookie": "latest"}},
        {"packages": {"node_modules/cookie": {"version": "0.7.2", "license": "MIT"}}},
        {"cookie": {"version": "0.7.2", "resolved": "https://example.com/cookie/-/cookie-0.7.2.tgz"}},
        {"pagination_token": "a1b2c3d4e5", "nextSyncToken": "CPDAlvWDx70C", "NextToken": "a1b2c3d4e5"},
        {"sin": "0.8414709848", "pan": 120, "dni": 850},
        {"file_name": "Annual Report", "tool_name": "Web Search", "name": "Blue Mug", "hostname": "Big Box"},
        {"full_name": "octo/repo", "repo_full_name": "Hello World", "product": {"name": "Blue Mug"}},
        {"address": "localhost:8080", "mac_address": "aa bb cc dd ee ff", "wallet": {"address": "0xAbCd"}},
        {"first_name": "", "last_name": None, "columns": ["first_name", "last_name"]},
    ],
)
def test_ordinary_data_is_unchanged(value):
    assert every_way(value) == [value] * 5


@pytest.mark.parametrize(
    "marked",
    [
        '{"cookie": "«SECRET|sid=9f8e7d»", "refresh_token": "«SECRET|a1b2c3»"}',
        '{"senha": "«PASSWORD|duas palavras»"}',
        '{"密码": "«PASSWORD|你好»"}',
        '{"customerCpf": "«ID_NUMBER|390.533.447-05»"}',
        '{"aadhaar_number": "«ID_NUMBER|2341 2341 2346»", "sin": "«ID_NUMBER|130692544»"}',
        '{"patient_name": "«PERSON|Ann Lee»", "address": "«ADDRESS|12 High St»"}',
        '{"firstName": "«PERSON|José»", "Last Name": "«PERSON|O\'Brien-Li»", "surname": "«PERSON|李»"}',
        '{"passengers": [{"name": "«PERSON|Ann Lee»", "seat": "Aisle"}]}',
        '{"name": {"first": "«PERSON|Ann»", "last": "«PERSON|Lee»"}}',
        '{"shippingAddress": {"line1": "«ADDRESS|12 High St»", "zip": "«ADDRESS|94107»", "country": "US"}}',
        '{"ip_address": "«IP_ADDRESS|203.0.113.7»", "address": "«EMAIL|jo@example.com»"}',
        '[["first_name", "email"], ["«PERSON|Ann»", "«EMAIL|jo@example.com»"]]',
        r'{"file": "id,last_name,cpf\n1,«PERSON|Lee»,«ID_NUMBER|39053344705»\n"}',
    ],
)
def test_a_key_says_what_its_value_is(marked):
    expected = json.loads(redacted(marked))
    assert every_way(json.loads(unmarked(marked))) == [expected] * 5
    assert redact(expected) == expected


def test_the_record_has_pseudonyms_while_the_approver_and_the_tool_see_the_person(world):
    book, patient = world.tool("book"), {"patient_name": "Ann Lee", "address": "12 High St"}
    with world.acting(approval=["book"]):
        with pytest.raises(Held) as held:
            book(**patient)
        assert world.guard.pending()[0].arguments == patient
        world.guard.approve(held.value.id, by=world.alice)
        book(**patient)
    assert "Ann Lee" in str(world.ran)
    assert "12 High St" in str(world.ran)
    record = json.dumps(world.log())
    assert "Ann Lee" not in record
    assert "High St" not in record
    assert {match["type"] for match in PSEUDONYM.finditer(record)} == {"PERSON", "ADDRESS"}
