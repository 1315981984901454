"""Finds secrets by their shape: providers' keys, JWTs, private keys, and credentials in URLs and commands.

Every repeat in these patterns is bounded, so that the time stays linear in the length of the text.
Where a pattern has a group named `value`, only that group is the secret.
"""

import re
from collections.abc import Iterator
from functools import partial

from sayso.sanitize.findings import Finding, Rule, Views

_KEY = "[A-Za-z0-9_-]"
_LINE_BREAK = r"(?:\s|\\{1,4}[nr]){1,32}+"
# A bearer token has a digit or mixed case, unlike the word in "Bearer authentication".
_BEARER = r"(?=[\w.~+/-]{1,64}?[0-9=]|.[a-z]{0,64}+[A-Z][a-z]*+[A-Z])(?P<value>[\w.~+/-]{12,8192}={0,2})"
# Each kind of key, as its prefix and the rest. A prefix is a valid pattern in both RE2 and `re`.
_KEYS = [
    ("sk-", f"(?={_KEY}{{0,64}}[0-9A-Z]){_KEY}{{20,512}}"),  # OpenAI, Anthropic and others
    ("[sr]k_(?:live|test)_|gh[pousr]_[A-Za-z0-9]{10}|github_pat_", r"\w{10,256}"),  # Stripe, GitHub
    ("whsec_", "[A-Za-z0-9+/=]{20,256}"),
    ("A(?:KIA|SIA|BIA|CCA)", r"[A-Z0-9]{16}\b"),  # AWS
    # Google, GitLab, PyPI, HashiCorp Vault, age
    (r"AIza|GOCSPX-|gl(?:pat|ptt|rt|dt)-|pypi-Ag|hv[sb]\.|AGE-SECRET-KEY-1", f"{_KEY}{{20,1024}}"),
    (r"ya29\.", r"[\w.-]{20,2048}"),
    ("x(?:ox[abeprs]|app)-", "[A-Za-z0-9-]{10,256}"),  # Slack
    (r"hooks\.slack\.com/", "(?P<value>[a-z]{8,9}/[A-Za-z0-9/]{20,128})"),
    (r"discord(?:app)?\.com/api/webhooks/", rf"\d{{1,24}}/(?P<value>{_KEY}{{20,128}})"),
    (r"(?:bot)?\d{8,10}:AA", f"{_KEY}{{30,40}}"),  # Telegram
    # Hugging Face, npm, Groq, xAI, Perplexity, Replicate, DigitalOcean, Shopify, Databricks
    ("hf_|npm_|gsk_|xai-|pplx-|r8_|do[opr]_v1_|shp(?:at|ca|pa|ss)_|dapi", "[A-Za-z0-9]{30,128}"),
    (r"SG\.", rf"{_KEY}{{16,32}}\.{_KEY}{{16,64}}"),  # SendGrid
    ("eyJ", rf"{_KEY}{{8,2048}}+(?:\.{_KEY}{{0,8192}}+){{2}}(?:(?:\.{_KEY}{{1,2048}}+){{2}})?"),  # JWT
    ("[Bb]earer ", _BEARER),
]
# A key that was cut short is still taken, as far as it goes.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----(?![\"'`][,;)\n])"
    rf"(?:{_LINE_BREAK}(?:Proc-Type|DEK-Info|Version|Comment): [^\r\n\\\"]{{0,80}}){{0,4}}"
    rf"(?:(?:{_LINE_BREAK})?(?:[A-Za-z0-9+/=]|\\/){{16,128}}+){{0,200}}+"
    rf"(?:(?:(?:{_LINE_BREAK})?[A-Za-z0-9+/=.]{{1,15}}+){{0,3}}"
    rf"(?:{_LINE_BREAK})?-----END [A-Z0-9 ]{{11,41}}-----)?"
)
# The password in `scheme://user:password@host`, unless it is a template or a port.
_URL_PASSWORD = (
    r"://[^\s:/\"'\\。、]{0,128}+:(?![$%]?[{(<\[]|\$[A-Z_]+@|\*+@|\d+[?#,])"
    r"(?P<value>[^\s/\"\\。、]{1,256})@(?=[\w\[])"
)
# The passwords in `curl -u user:password` and `mysql -ppassword`.
_CURL_USER = r"""-u(?:ser)?[ \n]["']?[\w.@-]{1,64}+:(?![$/\[]|\d+(?!\S))(?P<value>[^\s"'\\]{3,256})"""
_MYSQL = (
    r"(?:mysql|mariadb)[a-z-]{0,8}+(?: [^\s|;&]{1,38}+){0,6}? -p"
    r"""["']?(?![$<{\[])(?P<value>[^\s"'\\]{3,256})"""
)
# The same in `sshpass -p`, `docker login -p` and `redis-cli -a`, where a space follows the option.
_PASSWORD_OPTION = (
    r"(?:sshpass -p|(?:docker|podman) login(?: [^\s|;&]{1,38}+){0,4}? -p"
    r"|redis-cli(?: [^\s|;&]{1,38}+){0,4}? -a)"
    r""" ["']?(?![$<{\[-])(?P<value>[^\s"'\\]{3,256})"""
)
# A user and a password in a call: `auth=("jo", "password")`, `HTTPBasicAuth("jo", "password")`.
_AUTH_PAIR = (
    r"""(?:auth ?= ?|(?:Basic|Digest)Auth)\(["'][^"'\n]{1,64}["'], ?["'](?P<value>[^"'\n]{4,128})["']\)"""
)
# A password's hash, as /etc/shadow, .htpasswd and databases keep it. A weak password can be found from it.
_HASH_SCHEME = r"\$(?:[156y]|2[aby]|apr1|argon2(?:id|[id]))\$"
_PASSWORD_HASH = rf"{_HASH_SCHEME}(?:[\w./=,+]{{1,64}}+\$){{1,4}}[A-Za-z0-9./+]{{22,128}}"
# "key" alone names too many things, so the value must look random as well.
_RANDOM_KEY = (
    r"""(?:_KEY(?<!PUBLIC_KEY)|[?&]key|&sig)["']?[ ]?[=:\n][ ]?["']?"""
    r"(?=[\w+/%-]{0,32}?[0-9][A-Za-z]{1,16}[0-9])(?P<value>[\w+/%-]{20,512}={0,2})"
)
# These are keys even where they run on from a word or a number.
_UNMISTAKABLE_KEY = (
    r"(?:gh[pousr]_[A-Za-z0-9]{30}|github_pat_|[sr]k_live_|sk-(?:proj|ant)-[\w-]{30}|xox[abp]-\d|glpat-)[\w-]{6,256}"
    r"|AKIA[A-Z0-9]{16}"
)
# A token in place of a URL's user. Unlike a long user name, it mixes letters with digits or with capitals.
_URL_TOKEN = (
    r"://(?=[\w-]{0,256}?(?:[0-9][A-Za-z]{1,16}[0-9]|[a-z][A-Z]{2}|[0-9]{12}|[A-Za-z0-9]{32}))"
    r"(?P<value>[A-Za-z0-9_-]{20,256}+)@"
)


def _matches(pattern: str, view: str, views: Views) -> Iterator[Finding]:
    """Yield each match of `pattern` in the spelling of the text that `view` names."""
    compiled = re.compile(pattern, re.ASCII)
    group = compiled.groupindex.get("value", 0)
    for match in compiled.finditer(getattr(views, view)):
        yield Finding(*match.span(group), "SECRET")


def _key_rule(prefix: str, rest: str) -> Rule:
    pattern = f"(?<![A-Za-z0-9])(?:{prefix}){rest}"
    return Rule(rf"(?:\b|_)(?-i:{prefix})", partial(_matches, pattern, "plain"))


RULES = [
    Rule(
        "(?-i:gh[pousr]_|github_pat_|k_live_|sk-(?:proj|ant)-|xox[abp]-|glpat-|AKIA)",
        partial(_matches, _UNMISTAKABLE_KEY, "plain"),
    ),
    Rule("private key(?: block)?-----", partial(_matches, _PRIVATE_KEY, "raw")),
    Rule(r"://[^\s/]*:[^\s/]*@", partial(_matches, _URL_PASSWORD, "raw")),
    Rule(r"://[\w-]+@", partial(_matches, _URL_TOKEN, "raw")),
    Rule(r"""-u(?:ser)?(?:[ \n]|"[,:]\s*)["']?[\w.@-]+:""", partial(_matches, _CURL_USER, "raw")),
    Rule(r"(?:mysql|mariadb)[^\n]* -p\S", partial(_matches, _MYSQL, "raw")),
    Rule(r"""(?:(?-i:_KEY)|[?&]key|&sig)["']? ?[=:\n]""", partial(_matches, _RANDOM_KEY, "raw")),
    Rule("sshpass -p|(?:docker|podman) login |redis-cli ", partial(_matches, _PASSWORD_OPTION, "raw")),
    Rule(r"""auth ?=? ?\(["']""", partial(_matches, _AUTH_PAIR, "raw")),
    Rule(_HASH_SCHEME, partial(_matches, _PASSWORD_HASH, "raw")),
    *(_key_rule(prefix, rest) for prefix, rest in _KEYS),
]
