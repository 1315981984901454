"""Finds secrets whose label is not joined to them by a plain `=` or `:`, as in SQL, XML and typed code.

The looser the join, the more the value itself must look like a password. Only labels with no other common
meaning count here. A join is short, since a stream looks only a little way ahead.
"""

import re
from collections.abc import Iterator
from itertools import chain

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Rule, Views
from sayso.sanitize.labels import is_label
from sayso.sanitize.secret_values import could_be_secret

# These patterns are valid in both RE2 and `re`.
_LABELS = (
    "pass(?:word|wd|phrase)",
    "requirepass",
    "masterauth",
    "identified by",
    "secret",
    "token",
    *(f"{kind}[_-]?key" for kind in ("api", "access", "secret", "private")),
)
_LABEL = f"(?:{'|'.join(_LABELS)})"
_OPENINGS = [regex(label.encode()) for label in _LABELS]
_QUOTE = r"""\\?["']"""
_BREAK = r"[ ]{0,4}\r?\n[ \t]{0,32}"
# What stands between a label and a value that is plainly its own.
_FIRM_JOINS = [
    rf"(?::[ ]?[\w&][\w.|&\[\] ]{{0,32}}?|[ ]string)[ ]=[ ](?={_QUOTE})",  # password: str = "x"
    rf"{_QUOTE}(?:[ ]name={_QUOTE}[\w.-]{{1,32}}{_QUOTE})?[ ]{{1,16}}value=(?={_QUOTE})",  # XML and HTML
    rf"{_QUOTE}?{_BREAK}value:[ ]",  # a variable in Kubernetes
    rf"</key>(?:{_BREAK})?<string>",  # a property list
    rf"{_QUOTE}[ ]\{{{_BREAK}default[ ]{{1,16}}=[ ](?={_QUOTE})",  # a variable in Terraform
    r"(?:(?<=password)|(?<=identified by))[ ](?='[^\s']{1,64}';)",  # SQL
]
# What may stand between a label and its value, but as often stands before something else.
_LOOSE_JOINS = [
    rf"(?:{_QUOTE}?,[ ]?|\()(?={_QUOTE}[^\s)]{{1,256}}+\))",  # getenv("TOKEN", "x"), setPassword("x")
    rf"(?:{_QUOTE}[)\]])?[ ](?:or|\|\||\?\?)[ ](?={_QUOTE})",  # a default
    rf"[ ]?=[ ]?\(?{_BREAK}(?={_QUOTE})|:[ ][|>]-?{_BREAK}",  # on the next line
    r"""[ ]?=[ ]?""(?=")|[ ]?\?=[ ]?""",  # in triple quotes; in a Makefile
    rf"{_QUOTE}>|[ \t]{{1,16}}",  # an element's text; .netrc, a Dockerfile, a command's argument
]
_LABELLED = regex(
    rf"(?P<label>{_LABEL})(?:(?P<firm>{'|'.join(_FIRM_JOINS)})|{'|'.join(_LOOSE_JOINS)})"
    rf"""(?=(?:{_QUOTE}(?P<quoted>[^\s"'\\][^"'\\\n]{{0,255}}+)|(?P<bare>[^\s"'`\\<;,]{{1,256}}+)))""",
    re.ASCII | re.IGNORECASE,
)
# Unlike a version, a path or a name such as `sha256`, a generated value has digits in several places.
_GENERATED = regex(
    r"(?=.{8})(?!v?\d{1,4}\.\d|\w{1,32}://|[~.]{0,2}/|.*[(\[{=][^=])(?=.*?\d[A-Za-z]{1,24}\d)\S+"
)
# What people choose: a word, and then digits or a symbol.
_CHOSEN = regex(
    r"(?=.{7})(?!(?i:sha|md|utf|base|argon|pbkdf|rfc|aes))[A-Za-z@$]{4,32}[!@#_]?\d{1,8}[!@#$%*]{0,3}"
)


def _looks_like_a_secret(type: str, value: str) -> bool:
    return bool(_GENERATED.fullmatch(value) or (type == "PASSWORD" and _CHOSEN.fullmatch(value)))


def _find(views: Views) -> Iterator[Finding]:
    for match in chain.from_iterable(views.matches_at(opening, _LABELLED) for opening in _OPENINGS):
        label = match["label"].lower()
        type = "SECRET" if label.endswith(("secret", "token", "key")) else "PASSWORD"
        group = "quoted" if match["quoted"] else "bare"
        value = match[group]
        if not (is_label(views.plain, match.start(), type) and could_be_secret(type, value, label)):
            continue
        if (match["firm"] and len(value) >= 4) or _looks_like_a_secret(type, value):
            yield Finding(*match.span(group), type)


RULES = [Rule(rf"""{_LABEL}(?:[^\w\s]|\s+(?:\S*[\d"'=|?]|or |string |value:))""", _find)]
