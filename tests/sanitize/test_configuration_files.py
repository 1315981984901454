"""Secrets in configuration, scripts and typed code are found, and the text that resembles them is kept."""

import pytest

from sayso.sanitize import Redactor
from tests.sanitize.test_ordinary_text import every_way

RANDOM = "Zq8vT2mXw9Lp4Rk7"
# "§" stands for the secret. These joins leave no doubt, so even a plain word is one.
FIRM = [
    'password: str = "§"',
    'const apiKey: string = "§";',
    'api_key: Optional[str] = "§"',
    'var password string = "§"',
    "CREATE USER jo WITH PASSWORD '§';",
    "CREATE USER jo IDENTIFIED BY '§';",
    '<add key="ApiKey" value="§" />',
    '<input type="password" name="pw" value="§">',
    "<key>Password</key>\n<string>§</string>",
    "env:\n  - name: DB_PASSWORD\n    value: §",
    'variable "db_password" {\n  default = "§"\n}',
    "sshpass -p § ssh build",
    "docker login -u jo -p §",
    "redis-cli -h cache -a §",
    'requests.get(url, auth=("jo", "§"))',
    'psk="§"',
]
LOOSE = [
    "machine example.com login jo password §",
    "requirepass §",
    "ENV DB_PASSWORD §",
    "define('DB_PASSWORD', '§');",
    'os.getenv("API_KEY", "§")',
    'conn.setPassword("§");',
    'const token = process.env.TOKEN || "§";',
    'password = os.environ.get("DB_PASSWORD") or "§"',
    '<string name="api_key">§</string>',
    "password: |\n  §",
    'API_KEY = (\n    "§"\n)',
    'password = """§"""',
    "API_KEY ?= §",
    "proxy_set_header X-Api-Key §;",
    "aws configure set aws_secret_access_key §",
    "PresharedKey = §=",
    "client-key-data: §",
    "jo:$6$saltsalt$§§:19000:0:99999:7:::",
    "https://discord.com/api/webhooks/123456789012345678/§§",
    "https://api.telegram.org/bot123456789:AA§§/sendMessage",
]
ORDINARY = [
    "The password policy uses token sha256 sums, and a password argon2id hash.",
    "Unexpected token U+00A0 at 3:14; the secret v1beta1 API; password /etc/app2/pw1.txt",
    'fields = ("password", "password1", "email"); getenv("TOKEN", "unset"); setPassword("")',
    'next_page_token: str = "a1b2c3d4e5"; token: str = "word"; password: str = "${DB_PASSWORD}"',
    "env:\n  - name: DB_PASSWORD\n    valueFrom:\n      secretKeyRef: {name: db}",
    "sshpass -p $PASSWORD ssh build; docker login --password-stdin; docker run -p 8080:80 web",
    "ANTHROPIC_API_KEY=sk-ant-xxxxx GITHUB_TOKEN=ghp_your_token KEY=sk-or-v1-your-key-here",
    "example.com/a/token v0.0.0-20190226205417-e64efc72b421",
    "      actionpack (= 7.1.3.4)\n      rack (~> 12.2.8.1)",
    "jobs:\n  call:\n    secrets: inherit",
    "ssh_private_key=#{ssh_private_key}",
    "apiKeys: process.env.KEYS?.split(',')",
    "let{apiKey:t,baseURL:n}=e;return f({apiKey:t,...n})",
    "interface Keys {\n    encryptionKey: Buffer;\n    auth: SMTPConnectionAuthData;\n}",
    "| Variable | Meaning |\n|---|---|\n| SECRET_KEY | The key |\n| MACHINE_NAME | Its name |",
    "This client and the usual one differ in\nbearer auth, the headers\nand the hint, it says.",
]


def as_a_file(text, size=10**6):
    text += "\n"
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    return "".join(Redactor().document(chunks)).removesuffix("\n")


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        *((line, RANDOM) for line in FIRM + LOOSE),
        *((line, "correcthorse") for line in FIRM),
        ("machine example.com login jo password §", "Summer2026!"),
    ],
)
def test_the_secret_is_replaced_however_the_file_is_cut(line, secret):
    text = line.replace("§", secret)
    assert secret not in as_a_file(text)
    assert as_a_file(text, 1) == as_a_file(text) == Redactor().text(text)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_unchanged(text):
    assert as_a_file(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "| user | password |\n|---|---|\n| jo | correcthorse |",
        "Accounts, as exported\nuser, password\njo, correcthorse",
        "These are all of the accounts that were exported on Monday\nuser,password\njo,correcthorse",
    ],
)
def test_a_real_header_still_labels_its_column(text):
    assert "correcthorse" not in as_a_file(text)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"billing_details": {"name": "Ann Lee"}}, {"billing_details": {"name": "[PERSON]"}}),
        ({"shipping": {"name": "Ann Lee"}}, {"shipping": {"name": "[PERSON]"}}),
        ({"nameOnCard": "Ann Lee"}, {"nameOnCard": "[PERSON]"}),
        ({"home_addr": "12 High St"}, {"home_addr": "[ADDRESS]"}),
        ({"address_lines": ["12 High St"]}, {"address_lines": ["[ADDRESS]"]}),
        ({"shipping_method": {"name": "Next Day"}}, None),
        ({"addr": "localhost:80", "bind_addr": "all interfaces"}, None),
    ],
)
def test_the_keys_of_a_checkout_say_what_their_values_are(record, expected):
    assert every_way(record) == [expected or record] * 5
