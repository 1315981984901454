"""Model-labelled examples. In SENSITIVE, «TYPE|value» marks each value; CLEAN holds none."""

import random
import re
import string


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def unmarked(marked):
    return re.sub(r"«\w+\|([^»]*)»", r"\1", marked)


def redacted(marked):
    return re.sub(r"«(\w+)\|[^»]*»", r"[\1]", marked)


# Built at run time, so that no scanner takes this file for a leak.
HEX = "0123456789abcdef"
JWT = ".".join(["ey" + "J" + noise(33), "ey" + "J" + noise(60), noise(43)])
PEM = "\n".join(
    ["-----BEGIN RSA PRIV" + "ATE KEY-----", *[noise(64)] * 5, "Zm9v==", "-----END RSA PRIVATE KEY-----"]
)
KEYS = [
    "sk" + "-" + noise(48),
    "sk" + "-proj-" + noise(120),
    "sk" + "-ant-api03-" + noise(95),
    "sk" + "_live_" + noise(24),
    "AK" + "IA" + noise(16, string.ascii_uppercase + "234567"),
    "AI" + "za" + noise(35),
    "gh" + "p_" + noise(36),
    "github" + "_pat_" + noise(22) + "_" + noise(59),
    "gl" + "pat-" + noise(20),
    "xo" + "xb-" + noise(12, string.digits) + "-" + noise(24),
    "hf" + "_" + noise(34),
    "npm" + "_" + noise(36),
    "SG" + "." + noise(22) + "." + noise(43),
    "da" + "pi" + noise(32, HEX),
    JWT,
    PEM,
    PEM.replace("\n", "\\n"),
    PEM[:200],
]

SENSITIVE = (
    r"""
Write to «EMAIL|o'brien+news@mail.example.co.uk».
From: Jo <«EMAIL|JO.SMITH@EXAMPLE.COM»>, '«EMAIL|x@y.io»'
mailto:«EMAIL|ana_b@example.org»?subject=hi
GET /u?email=«EMAIL|jo%2Btag%40example.com»&page=2
请联系«EMAIL|li.wei@example.cn»谢谢
«EMAIL|иван@пример.рф» wrote
{"from": "\u003c«EMAIL|jos\u00e9@example.com»\u003e"}
https://example.com/people/«EMAIL|jo@example.com»/orders
Her number is «PHONE|9876543210», or «EMAIL|JO@EXAMPLE.COM»(work)
The credit card used for this was «CREDIT_CARD|4532 1488 0343 6468»
tcp/«IP_ADDRESS|203.0.113.7»; deploy the release to «IP_ADDRESS|10.0.0.5»
charge order 17 to «CREDIT_CARD|4111111111111111»
client_secret: «SECRET|abcdefghij»
Tél. : «PHONE|0142685300», Kortnummer: «CREDIT_CARD|4532 1488 0343 6468»
卡号：«CREDIT_CARD|5156166641776618»
text me «PHONE|07700900123» or try «PHONE|08-123 45 67»
pan=«CREDIT_CARD|4387-2291-7710-7478-818»
Konto «IBAN|DE00 3704 0044 0532 0130 00»
T: «PHONE|+44 20 7946 0958» | M: «PHONE|07700900123»
Card «CREDIT_CARD|4111111111111111», text me «PHONE|07700900123»
Contact our support team at «PHONE|02079460958»
Jo Smith, «US_SSN|536 90 4399», «PHONE|07400-126651»
For help, contact Maria Lopez at «PHONE|8123 4567».
Reach the clinic at «PHONE|3035550144».
The one on file is «PHONE|415-555-2671»; you can text «PHONE|2025550177»
My number changed to «PHONE|6123 4567», blocked «IP_ADDRESS|5.9.3.7», seen from «IP_ADDRESS|12.9.3.7»
Tel: «PHONE|8 (301) 123-45-67»
Jo «PHONE|07700 900123» 536 High Street
London 10115 «PHONE|020 7946 0958»
see...«EMAIL|jo@example.com»
«EMAIL|4155552671@sms.example.com» is the gateway
Ring «PHONE|+44 20 7946 0958» or «PHONE|+33 1 42 68 53 00».
«PHONE|+14155552671»
«PHONE|(415) 555-2671», «PHONE|415-555-2671», «PHONE|415.555.2671», «PHONE|1-800-555-0199»
Springfield, IL 62704 «PHONE|217-555-0143»
Tel.: «PHONE|030 12345678», Fax: «PHONE|030/12345679»
Mon numéro est le «PHONE|06 12 34 56 78».
She left «PHONE|07700 900123» with reception.
my cell is «PHONE|4155552671»
You can reach me at «PHONE|555-0143» after six.
Phone Number: «PHONE|98765 43210»
WhatsApp «PHONE|+55 (11) 91234-5678»
«PHONE|(02) 9876 5432» is the Sydney branch
«PHONE|+81-3-1234-5678» and «PHONE|090-1234-5678»
contactPhone=«PHONE|2025550188»&x=1
**Phone:** «PHONE|202 555 0188 ext. 12»
Teléfono: «PHONE|612 345 678»
电话：«PHONE|13812345678»
«PHONE|(+49) 151 23456789»
Jo,Smith,«PHONE|202-555-0188»,«EMAIL|jo@example.com»,«US_SSN|536-90-4399»,«CREDIT_CARD|4111111111111111»
Paid with «CREDIT_CARD|4111 1111 1111 1111» 12/29 today
«CREDIT_CARD|5555-5555-5555-4444» «CREDIT_CARD|3782 822463 10005» «CREDIT_CARD|3056 930902 5904»
«CREDIT_CARD|4242 4242 4242 4242» «CREDIT_CARD|4111 1111 1111 1111»
«CREDIT_CARD|6011111111111117» was declined
UnionPay «CREDIT_CARD|6205 5000 0000 0000 004»
card number: «CREDIT_CARD|4111 1111 1111 1112»
pay the order with «CREDIT_CARD|4111111111111111»
cc=«CREDIT_CARD|4111%201111%201111%201111»
charged card-«CREDIT_CARD|4111111111111111»
/data/«CREDIT_CARD|4111111111111111».txt
Send to «IBAN|GB82 WEST 1234 5698 7654 32» by Friday
«IBAN|FR14 2004 1010 0505 0001 3M02 606», «IBAN|nl91abna0417164300»
«IBAN|BE68 5390 0754 7034» from now on
IBAN: «IBAN|DE00 3704 0044 0532 0130 00»
«IBAN|NO9386011117947» «IBAN|CH93-0076-2011-6238-5295-7»
SSN «US_SSN|536904399», social security no. «US_SSN|536 90 4399»
Employee «US_SSN|536-90-4399» starts Monday
ssn: «US_SSN|987-65-4321»
Failed login from «IP_ADDRESS|203.0.113.7» port 22
«IP_ADDRESS|198.51.100.23» - - [10/Oct/2026:13:55:36 +0000] "GET / HTTP/1.1" 200 2326
upstream http://«IP_ADDRESS|10.2.3.4»:8080/x, DNS «IP_ADDRESS|8.8.8.8».
X-Forwarded-For: «IP_ADDRESS|192.0.2.1»,«IP_ADDRESS|192.0.2.2»
blocked «IP_ADDRESS|192.0.2.10»-«IP_ADDRESS|192.0.2.20»
[«IP_ADDRESS|2001:db8::8a2e:370:7334»]:443 and «IP_ADDRESS|fe80::1»%eth0
addr:«IP_ADDRESS|2001:0db8:85a3:0000:0000:8a2e:0370:7334».
peer ::ffff:«IP_ADDRESS|192.0.2.128»
Passport No. «PASSPORT|X1234567», passport number is «PASSPORT|912803456»
driver's license: «DRIVER_LICENSE|D123-4567-8901»; driving licence «DRIVER_LICENSE|MORGA753116SM9IJ»
MRN «MEDICAL_RECORD|00482913», medical record number: «MEDICAL_RECORD|MR-449120»
account number «BANK_ACCOUNT|12345678», sort code «BANK_ACCOUNT|20-00-00», acct #«BANK_ACCOUNT|998877665»
DOB: «DATE_OF_BIRTH|03/14/1985», born on «DATE_OF_BIRTH|March 3rd, 1990»
birth_date=«DATE_OF_BIRTH|1990-03-03»
date of birth is «DATE_OF_BIRTH|3 June 1971»
National Insurance number «ID_NUMBER|QQ 12 34 56 C»
password=«PASSWORD|hunter2» user=jo
My password is «PASSWORD|Tr0ub4dor&3».
my password is «PASSWORD|swordfish» ok
The password for the admin account is «PASSWORD|Winter2026!»
DB_PASSWORD="«PASSWORD|correct horse battery»"
{'passwd': '«PASSWORD|it\'s me»', 'user': 'jo'}
Server=db;Uid=sa;Pwd=«PASSWORD|s3;cret!»;Encrypt=yes
password: «PASSWORD|swordfish»
password: «PASSWORD|$ecr3t(1)»
PASSWORD=«PASSWORD|*Pa55.word»
password=«PASSWORD|supersecret»
password = «PASSWORD|swordfish_two»
password: «PASSWORD|CorrectHorseBattery»
  - db_password: «PASSWORD|my_secret_pw»  # rotate
password = «PASSWORD|my_secret_pw»
access_token: «SECRET|my_token»
mysqldump -h db -uroot -p«SECRET|hunter2x9» shop
docker run -e DB_PASSWORD=«PASSWORD|my_secret_pw» app
Thanks for your order, «PHONE|415-555-2671». Order number: «PHONE|(415) 555-2671»
installed «IP_ADDRESS|203.0.113.9», just in case: «PHONE|415-555-2671»
Phone of the user: «PHONE|4155552671», «PHONE|+3221234567»
mysql --password «PASSWORD|s3cr3t» -h db
<password>«PASSWORD|s3cr3t»</password>
PIN: «PASSWORD|4821», CVV «SECRET|123»
"{\"api_key\": \"«SECRET|abc def»\"}"
postgres://app:«SECRET|p@ss:w0rd»@db.example.com:5432/app
redis://:«SECRET|hunter2»@cache
Authorization: Basic «SECRET|am86aHVudGVyMg==»
curl -H "Authorization: Bearer «SECRET|abcdefghijkl»"
curl -u jo:«SECRET|hunter2» https://example.com
Cookie: «SECRET|sid=9f8e7d; theme=dark»
?access_token=«SECRET|a1b2c3d4e5»&state=1
aws_secret_access_key = «SECRET|wJalr/K7MDENG/bPxRfiCY3»
X-Api-Key: «SECRET|0f1e2d3c4b5a»
STRIPE_KEY=«SECRET|0f1e2d3c4b5a69788796»
""".strip().split("\n")
    + [f"use «SECRET|{key}» now" for key in KEYS]
)

CLEAN = r"""
2026-03-14 09:26:53.589 INFO [main] took 1234567 ns, 20260314092653 done
14/03/2026 09:26 and 03-14-2026 0926 and 2026.03.14.1
Mar 14 09:26:53 host kernel: [1234567.890123] eth0 up 00:1a:2b:3c:4d:5e
mtime 1773480413589123456 and 1773480413589123 and 1773480413
id 550e8400-e29b-41d4-a716-446655440000, 12345678-1234-1234-1234-123456789012
00000000-4111-1111-1111-111100000000
Mozilla/5.0 AppleWebKit/537.36 Chrome/120.0.6099.71 Edg/119.0.21.97
pkg==1.26.4.2 v2.10.3.4 Version=4.0.0.0 libfoo-1.2.3.4.tar.gz libfoo.so.1.2.3.4
see section 4.2.1.3 and OID 1.3.6.1.4.1.311
Upgraded from 2.4.1.7 to 2.4.1.9
listening on 0.0.0.0:80 and 127.0.0.1 and ::1, mask 255.255.255.0
Order 112-4455667-1234567, invoice 2026-000123, PO 415-555-2671
Your order number is 4111111111111111
tracking 9400 1000 0000 0000 0000 00 and 1Z999AA10123456784
IMEI 490154203237518, EAN 4006381333931, ISBN 0-306-40615-2
tweet 1445078208190291968 by user 783214123
total 1,234,567.89 or 1.234.567,89 or 1 234 567 890
delta +1234567 rows, +12.345678, lat +37.7749295, -122.4194155
@@ -1234,567 +1234,568 @@ def main():
[0.4111111111111111, 3.141592653589793, 4111111111111111.5]
100 200 300 400 500 600 700 800
sizes 256 512 1024 2048
2019 2020 2021 2022, seasons 2019-2020
call 1773480413 failed; tool_call_id call_12345678
the mobile app was downloaded 12345678 times
git@github.com:org/repo.git logo@2x.png user@localhost react@18.2.0 getty@tty1.service
@app.route and x = a@b.T and w@np.linalg.inv(m)
a[1::2], x[::100], std::abs, dead::beef, 12:30:45, ab:cd:ef:01:23:45:67:89
PostgreSQL 12.9.3.7 is supported; libfoo (1:3.0.1.2-5), run time 01.02.03.04
"phone_verified_at": 1773461894, message id 4995068099764165123, meet@5.pm
11.3.2.8 Test the cursor
Part no. 333-63-8186, item #415-555-2671, waybill 405-72-8574, 注文番号：090-1234-5678
net change +76 497 939,10 after a rise by +6911935364 and 3.68e+8685889636
<a accesskey="n"> PASS: gdb.base/scope.exp: print
max_tokens=4096 author=Jo token_count: 12 tokenizer: bert next_page_token=abc123def
def login(password: str, token: Optional[str] = None, secret=secret):
connect(password=password, api_key=settings.API_KEY, token=get_token())
    password = user_input
    password: SecretStr
    password: new_password,
connect(DB_PASSWORD=db_password)
password = input("Password: ")
password=${DB_PASSWORD} token=$TOKEN secret={{ vault.secret }} api_key=<your key>
The password is incorrect. Reset your password to continue.
:param password: The password to use.
PWD=/home/jo bypass=1234 first_pass: 1234
postgres://user:${PASSWORD}@db/app and https://example.com:8080/a@b
Bearer authentication is described below
task-0123456789abcdefghijklmn and sk-learn-compatible-estimators
License: Apache-2.0, license GPL-3.0, account created 2026-03-14, account_id=42
CVE-2026-1234567, RFC 7519, arXiv:2403.12345, doi 10.1000/1234567
arn:aws:iam::123456789012:role/app i-0abc1234def567890
ZIP 94107-1234, flight UA 1234, 0x00007fff5fbff8a0
AB12 CDEF GHIJ KLMN OPQR and DE12ABCDEF0123456789AB
SKU 536-90-4399 and 000-12-3456
y = 3*x + 130470415844959*z + 2999007604624 and image_token = "<|image|>"
vue@3.4.0-beta.rc logo@3x.avif Umsatz 6.149.221.110 €
Smith (2024) 388-1748. Pedido 632-885-2497
USPS 9400 4111 1111 1111 1111 02
Case No. 536-90-4399 libfoo-10.3.17.148.tar.gz scores 12 536 90 4399
fewer calls 0.5.0 (2016-11-02)
open 0900-1700, 08.30-17.00
-rw-r--r-- 1 root root 4096000123 Mar 14 09:26 dump.bin
""".strip().split("\n")
