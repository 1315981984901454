"""Finds secrets after labels that often stand before something harmless: session ids and one-time codes.

`code=SUMMER20` and `session_id=42` are no secrets, so each label here comes with the shape that its value
must have. A payload's key reaches these rules as the line before its value.
"""

import re
from collections.abc import Iterator
from functools import partial

from sayso.sanitize.findings import Finding, Rule, Views

# Labels and the join are valid patterns in both RE2 and `re`. A space in a label is any gap, or none.
_JOIN = r"""(?:\\?["']?[ ]?[:=]\s{0,4}\[?\s{0,8}\\?["']?|\n| is:? | )"""
_SESSION = r"sess(?:ion)? (?:id|key)|\bsid"
_OAUTH = "[?&#]code|auth(?:orization)? code|code verifier"
_ONE_TIME = (
    "t?otp(?: code)?"
    "|(?:verification|security|mfa|2fa|two factor|one time|sms|login|reset|recovery|backup) codes?"
)
_WALLET = "(?:seed|recovery) phrase|mnemonic"

# A UUID usually names a conversation, not a login. A generated value mixes letters with digits or capitals.
_RANDOM = (
    r"(?![0-9a-f]{8}-[0-9a-f]{4}-)(?=[\w.%/+:-]{0,48}?(?:[0-9][A-Za-z]{1,16}[0-9]|[a-z][A-Z]{2,8}[a-z0-9]))"
    r"(?=[\w.%/+:-]{0,48}?[A-Za-z0-9]{12})[\w.%/+:~-]{16,1024}+={0,2}+(?![(\[])"
)
_SHORT_CODE = (
    r"(?!\d{4}-\d\d-\d\d)(?:\d{3}[ -]\d{3}|\d{4,10}+|(?<=[\"'\n])\d{3}"
    r"|(?=[A-Za-z-]{0,16}\d)[A-Za-z0-9]{4,5}+(?:-[A-Za-z0-9]{4,5}+){1,5}+)(?![\w-]|[.,:/]\d)"
)
_TWELVE_WORDS = r"(?:(?!(?:the|and|your) )[a-z]{3,8}+ ){11,23}[a-z]{3,8}+\b"

_SHAPES = {_SESSION: _RANDOM, _OAUTH: _RANDOM, _ONE_TIME: _SHORT_CODE, _WALLET: _TWELVE_WORDS}
# "otp" must not be the end of a word such as "hotp" or "dotp", but "sessid" may follow "PHP".
_NOT_INSIDE_A_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?!(?i:t?otp)))"


def _spelled(label: str) -> str:
    return f"(?:{label.replace(' ', '[ _-]?')})"


ANY_LABEL = "|".join(map(_spelled, _SHAPES))
# In a text message, the code often comes first.
_IS_YOUR_CODE = rf" is your (?:\w{{1,24}} )?(?:{_spelled(_ONE_TIME)}|code|passcode)\b"


def _find(pattern: str, views: Views) -> Iterator[Finding]:
    for match in re.finditer(pattern, views.raw, re.ASCII):
        yield Finding(*match.span("value"), "SECRET")


def _rule(label: str, shape: str) -> Rule:
    hint = _spelled(label) + _JOIN
    return Rule(hint, partial(_find, f"{_NOT_INSIDE_A_WORD}(?i:{hint})(?P<value>{shape})"))


RULES = [
    *(_rule(label, shape) for label, shape in _SHAPES.items()),
    Rule(r"\d is your ", partial(_find, rf"\b(?P<value>\d{{4,8}})(?i:{_IS_YOUR_CODE})")),
]
