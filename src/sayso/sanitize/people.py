"""Finds people's names and postal addresses by the key that they are stored under, or by a label in text.

No pattern can find a name in free text, but a key such as `patient_name` says what its value is.
Both the key and the value must agree. `file_name`, a lone `name` and `ip_address` say nothing about a
person, and `{"address": "localhost:80"}` is not a postal address. Under a key that may as well name
a program or an account, such as `client_name`, the value must be written as a full name is.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import PLACEHOLDER, Finding, Rule, Views

# The patterns in this block are valid in both RE2 and `re`. An underscore separates the words of a key.
_ROLE = (
    "(?:patient|customer|person|passenger|travell?er|guest|employee|student|applicant|candidate|contact"
    "|recipient|sender|payee|payer|beneficiary|(?:card_?|account_?|policy_?)?holder|insured|buyer|attendee"
    "|doctor|physician|guardian|spouse|mother|father|next_?of_?kin|borrower|claimant|dependent|nurse|signer)"
)
_DOUBTFUL_ROLE = (
    "(?:client|user|member|owner|requester|reporter|assignee|manager|organi[sz]er|participant|subscriber"
    "|tenant|driver|caller|lead)"
)
_NAME_PART = "(?:first|last|middle|given|family|maiden|full|legal|real|billing|shipping)"
_NAME_KEY = f"(?:(?:(?:{_ROLE}s?|{_NAME_PART})_?|sur|fore)names?|name_?on_?(?:card|account))"
_DOUBTFUL_NAME_KEY = f"(?:{_DOUBTFUL_ROLE}s?_?(?:display_?)?name|{_ROLE}s?)"
_DESTINATION = "(?:(?:ship|bill|deliver)_?to|residence)"
_CHECKOUT = "(?:billing|shipping)(?:_?(?:details|address|info))?"  # a record whose `name` is a person's
_ADDRESS_PART = r"(?:line_?[\ds]?|\d|city|town|zip(?:_?code)?|post(?:al)?_?code)"
_ADDRESS_KEY = rf"(?:addr(?:ess(?:es)?)?(?:_?{_ADDRESS_PART})?|street(?:_?(?:\d|name))?)"

# Occurs in any JSON that has one of these keys, or a person's record that may have a `name` inside.
_TELLING_KEY = rf'(?:{_NAME_KEY}|{_ADDRESS_KEY})"\s*[:,\]]'
_DOUBTFUL_KEY = rf'(?:name|{_ROLE}s?|{_DESTINATION})"\s*:\s*"[^"]*[^!-\[\]-~]|(?:name|{_ROLE}s?)"\s*[,\]]'
_RECORD_OF_A_PERSON = rf'(?:{_ROLE}s?|{_CHECKOUT}|name)"\s*:\s*[\[{{]'
JSON_HINT = f"{_TELLING_KEY}|{_DOUBTFUL_KEY}|{_RECORD_OF_A_PERSON}".replace("_?", "[-_. ]?")
# Occurs in any text in which a label stands before a name or an address.
TEXT_HINT = (
    r"""(?:name(?:\\?["']?\*{0,2} ?[:=]\*{0,2} *)|user\.name )\\?["']?(?-i:[A-Z]|[^\x00-\x7f])"""
    r"""|address\\?["']?\*{0,2} ?[:=]"""
)

_WORD_GAP = regex(r"[-. ]+|(?<=[a-z])(?=[A-Z])")
_ENDS_WITH_ROLE = regex(rf"(?:^|_)(?:{_ROLE}|{_DOUBTFUL_ROLE})s?$")
_ENDS_WITH_DOUBTFUL_KEY = regex(rf"(?:^|_){_DOUBTFUL_NAME_KEY}$")
_IS_DESTINATION = regex(_DESTINATION)
_IS_CHECKOUT = regex(_CHECKOUT)
_ENDS_WITH_NAME_KEY = regex(rf"(?:^|_){_NAME_KEY}$")
_ENDS_WITH_ADDRESS_KEY = regex(rf"(?:^|_){_ADDRESS_KEY}$")
_IS_ADDRESS_PART = regex(_ADDRESS_PART)
_NOT_A_PERSONS = regex(
    r"(?:^|_)(?:ip(?:v[46])?|mac|e_?mail|web|url|wallet|contract|memory|server|host|bind|listen|network|cell"
    r"|range|file|repo|repository|package|module|class|table|model|tool)_(?:addr|full_?name)"
)

_MAX_LENGTH = 300
_NAME = regex(r"[^\W\d_][^\d_/\\@:=<>{}\[\]|\n]*+")
# In a table's header, the cell after `first_name` is another column's name.
_COLUMN_NAME = regex(r"(?i)e-?mail|phone|age|id|city|country|address|dob|(?:\w+ |sur)?name|none|null|unknown")
_WORDS_OF_AN_ADDRESS = regex(r"[^\W\d_]{2}\.?[\s,]+\w|\w[\s,]+[^\W\d_]{2}|[\u3040-\u9fff]{2}")

# Capitalised words, with any particles between them. `re` has no class for capitals, so code checks those.
_PARTICLE = "(?:v[ao]n|de[lnr]?|d[aiu]|d[ao]s|l[ae]|bint?|al|el|ter|y)"
_NAME_WORD = r"(?![a-z])[^\W\d_](?:[^\W\d_]|['’-](?=[^\W\d_])){0,24}+(?:(?<!\w{3})\.)?"
_FULL_NAME = rf"{_NAME_WORD}(?: (?:{_PARTICLE} ){{0,2}}{_NAME_WORD}){{1,3}}"
_IS_FULL_NAME = regex(rf"{_FULL_NAME}|{_NAME_WORD}, {_NAME_WORD}|[\u4e00-\u9fff\uac00-\ud7af]{{2,4}}")
_NAMES_A_THING = regex(
    r"(?i)\b(?:inc|ltd|llc|gmbh|corp|company|group|team|bank|support|services?|app|api|client|server|bot"
    r"|labs|studio|desktop|admin|user|account|name|the|your|not|required|unknown)\b"
)
# "12 High St" or "Hauptstraße 5", unlike "100 Bytes in": it has a word for a street, or a town follows.
_STREET_AND_NUMBER = regex(
    r"(?i)\b\d{1,5}[a-z]?,? (?:[^\W\d_][\w.'’-]{0,32}+ ){0,4}"
    r"(?:(?:st|street|rd|road|ave|avenue|lane|ln|drive|dr|way|blvd|boulevard|court|ct|place|terrace|square"
    r"|close|crescent|rue)\b|[^\W\d_]{2,32}+, \w)"
    r"|(?:[^\W\d_]{4}\.? \d{1,4}[a-z]?, \w|(?:stra(?:ß|ss)e|str\.|weg|straat|gatan) \d)"
)

# A lone `name` is a person's if one of these stands beside it, unless it is the published credit for a work.
_PERSONAL_FIELD = regex(
    r"(?:e_?mail(?:_address)?|phone(?:_number)?|mobile|dob|date_of_birth|birth_?date|ssn|mrn)"
)
_CREDIT = regex(r"(?i)(?:author|maintainer|contributor)s?")
NAME_IN_A_RECORD = "user_name"  # the key that such a name is judged by

_SIGN = r"""(?:\\?["']?\*{0,2} ?[:=]\*{0,2} {0,8}|(?<=user\.name) )"""
_OPENING_QUOTE = r"""(?P<quote>\\?["'])?"""
_LABELLED_NAME = regex(
    rf"(?i:name){_SIGN}{_OPENING_QUOTE}(?P<value>(?(quote)(?:{_FULL_NAME}|{_NAME_WORD})|{_FULL_NAME}))"
    r"(?(quote)(?P=quote)|(?=[ ]?(?:[\r\n,;|(]|\\n|$)|\.(?!\w)))"
)
_LABELLED_ADDRESS = regex(
    rf"""(?i:address){_SIGN}{_OPENING_QUOTE}(?P<value>\w(?:[\w ,.#/’-]|'(?=\w)){{6,96}}+)(?=[\r\n"'\\;|]|$)"""
)
_NAME_OPENING = regex(rb"name(?![a-z_,.)])")
_ADDRESS_OPENING = regex(rb"address(?![a-z_,.)])")
_LABEL_CHARACTERS = regex(r"[\w .-]*")


@lru_cache(maxsize=4096)
def _snake_case(key: str) -> str:
    return _WORD_GAP.sub("_", key).lower()


@lru_cache(maxsize=4096)
def type_of_key(key: str) -> str | None:
    """Return "PERSON" or "ADDRESS" if the key names one, in any style: `firstName`, `First Name`."""
    key = _snake_case(key)
    if _NOT_A_PERSONS.search(key):
        return None
    if _ENDS_WITH_NAME_KEY.search(key) or _ENDS_WITH_DOUBTFUL_KEY.search(key):
        return "PERSON"
    if _ENDS_WITH_ADDRESS_KEY.search(key) or _IS_DESTINATION.fullmatch(key):
        return "ADDRESS"
    return None


@lru_cache(maxsize=4096)
def _surely_holds_a_name(key: str) -> bool:
    return bool(_ENDS_WITH_NAME_KEY.search(_snake_case(key)))


def _is_name_key(key: str) -> bool:
    return type_of_key(key) == "PERSON" and key.endswith(("name", "names"))


def is_personal_record(key: str, fields: Iterable[Any]) -> bool:
    """Return whether a record under `key` is about a person, given the names of its fields."""
    names = (_snake_case(field) for field in fields if isinstance(field, str) and len(field) <= 16)
    return not _CREDIT.fullmatch(key) and any(map(_PERSONAL_FIELD.fullmatch, names))


def joined_key(outer: str, key: str) -> str | None:
    """Join two nested keys if only together they say what a value is, as `patient` and `name` do."""
    outer = _snake_case(outer[-64:])
    key = _snake_case(key[-64:])
    if key == "name" and _ENDS_WITH_ROLE.search(outer):
        return f"{outer}_name"
    if key == "display_name" and _ENDS_WITH_ROLE.search(outer):
        return NAME_IN_A_RECORD
    if key == "name" and _IS_CHECKOUT.fullmatch(outer):
        return "full_name"
    if key in ("first", "middle", "last", "given", "family") and (outer == "name" or _is_name_key(outer)):
        return f"{key}_name"
    if _IS_ADDRESS_PART.fullmatch(key) and type_of_key(outer) == "ADDRESS":
        return f"address_{key}"
    return None


def fits(type: str, value: str, key: str) -> bool:
    """Return whether `value` could be the name or the address that its key announces."""
    value = value.strip()
    if not value or len(value) > _MAX_LENGTH or PLACEHOLDER.fullmatch(value) or _COLUMN_NAME.fullmatch(value):
        return False
    if type == "PERSON" and _surely_holds_a_name(key[-64:]):
        return bool(_NAME.fullmatch(value))
    if type == "PERSON":
        return _is_full_name(value)
    if "@" in value or "://" in value or value[0] in "{[":
        return False
    # The word has many meanings, so the value decides.
    if key.lower().endswith(("addr", "address", "addresses")):
        return bool(_WORDS_OF_AN_ADDRESS.search(value))
    if _IS_DESTINATION.fullmatch(_snake_case(key[-64:])):
        return bool(_STREET_AND_NUMBER.search(value))
    return "_" not in value


def _is_full_name(value: str) -> bool:
    return (
        bool(_IS_FULL_NAME.fullmatch(value)) and not value[0].islower() and not _NAMES_A_THING.search(value)
    )


def _label_of(match: re.Match[str], word: str) -> str:
    """Return the whole label, such as "Patient name", of a match that begins at its last word."""
    backwards = match.string[max(match.start() - 32, 0) : match.start()][::-1]
    before = _LABEL_CHARACTERS.match(backwards)
    return (before[0][::-1] if before else "") + match[0][: len(word)]


def _find(views: Views) -> Iterator[Finding]:
    for match in views.matches_at(_NAME_OPENING, _LABELLED_NAME):
        label = _label_of(match, "name")
        value = match["value"]
        if (
            type_of_key(label) == "PERSON"
            and fits("PERSON", value, label)
            and not _NAMES_A_THING.search(value)
        ):
            yield Finding(*match.span("value"), "PERSON")
    for match in views.matches_at(_ADDRESS_OPENING, _LABELLED_ADDRESS):
        value = match["value"].rstrip(" ,.")
        is_postal = _STREET_AND_NUMBER.search(value) and not value.islower()
        if is_postal and type_of_key(_label_of(match, "address")) == "ADDRESS":
            yield Finding(match.start("value"), match.start("value") + len(value), "ADDRESS")


RULES = [Rule(TEXT_HINT, _find)]
