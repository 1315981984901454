"""Finds people's names and postal addresses by the key that they are stored under.

No pattern can find a name in free text, but a key such as `patient_name` says what its value is.
Both the key and the value must agree. `file_name`, a lone `name` and `ip_address` say nothing about a
person, and `{"address": "localhost:80"}` is not a postal address.
"""

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import PLACEHOLDER

# The patterns in this block are valid in both RE2 and `re`. An underscore separates the words of a key.
_ROLE = (
    "(?:patient|customer|person|passenger|travell?er|guest|employee|student|applicant|candidate|contact"
    "|recipient|sender|payee|payer|beneficiary|(?:card_?|account_?|policy_?)?holder|insured|buyer|attendee"
    "|doctor|physician|guardian|spouse|mother|father)"
)
_NAME_PART = "(?:first|last|middle|given|family|maiden|full|legal|real|billing|shipping)"
_NAME_KEY = f"(?:(?:(?:{_ROLE}s?|{_NAME_PART})_?|sur|fore)names?|name_?on_?(?:card|account))"
_CHECKOUT = "(?:billing|shipping)(?:_?(?:details|address|info))?"  # a record whose `name` is a person's
_ADDRESS_PART = r"(?:line_?[\ds]?|\d|city|town|zip(?:_?code)?|post(?:al)?_?code)"
_ADDRESS_KEY = rf"(?:addr(?:ess(?:es)?)?(?:_?{_ADDRESS_PART})?|street(?:_?(?:\d|name))?)"

# Occurs in any JSON that has one of these keys, or a person's record that may have a `name` inside.
_TELLING_KEY = rf'(?:{_NAME_KEY}|{_ADDRESS_KEY})"\s*[:,\]]'
_RECORD_OF_A_PERSON = rf'(?:{_ROLE}s?|{_CHECKOUT}|"name)"\s*:\s*[\[{{]'
JSON_HINT = f"{_TELLING_KEY}|{_RECORD_OF_A_PERSON}".replace("_?", "[-_ ]?")

_WORD_GAP = regex(r"[-. ]+|(?<=[a-z])(?=[A-Z])")
_ENDS_WITH_ROLE = regex(rf"(?:^|_){_ROLE}s?$")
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


def _snake_case(key: str) -> str:
    return _WORD_GAP.sub("_", key).lower()


def type_of_key(key: str) -> str | None:
    """Return "PERSON" or "ADDRESS" if the key names one, in any style: `firstName`, `First Name`."""
    key = _snake_case(key)
    if _NOT_A_PERSONS.search(key):
        return None
    if _ENDS_WITH_NAME_KEY.search(key):
        return "PERSON"
    if _ENDS_WITH_ADDRESS_KEY.search(key):
        return "ADDRESS"
    return None


def joined_key(outer: str, key: str) -> str | None:
    """Join two nested keys if only together they say what a value is, as `patient` and `name` do."""
    outer = _snake_case(outer[-64:])
    key = _snake_case(key[-64:])
    if key == "name" and _ENDS_WITH_ROLE.search(outer):
        return f"{outer}_name"
    if key == "name" and _IS_CHECKOUT.fullmatch(outer):
        return "full_name"
    if key in ("first", "middle", "last") and (outer == "name" or type_of_key(outer) == "PERSON"):
        return f"{key}_name"
    if _IS_ADDRESS_PART.fullmatch(key) and type_of_key(outer) == "ADDRESS":
        return f"address_{key}"
    return None


def fits(type: str, value: str, key: str) -> bool:
    """Return whether `value` could be the name or the address that its key announces."""
    value = value.strip()
    if not value or len(value) > _MAX_LENGTH or PLACEHOLDER.fullmatch(value) or _COLUMN_NAME.fullmatch(value):
        return False
    if type == "PERSON":
        return bool(_NAME.fullmatch(value))
    if "@" in value or "://" in value or value[0] in "{[":
        return False
    if key.lower().endswith(
        ("addr", "address", "addresses")
    ):  # the word has many meanings, so the value decides
        return bool(_WORDS_OF_AN_ADDRESS.search(value))
    return "_" not in value
