"""Finds IBANs by their country's length and their checksum, or by a word such as "IBAN" before them.

A hash can pass the checksum by chance, so one that runs into other characters must also be in capitals.
"""

from collections.abc import Iterator

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Rule, Views

_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR", 27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU YE", 31: "MT SC",
        32: "LC", 33: "RU",
    }.items()
    for country in countries.lower().encode().split()
}  # fmt: skip
_COUNTRIES = b"|".join(_IBAN_LENGTHS).decode()
# The two check digits after a country code, in `Views.classes`.
_IBAN_OPENS = regex(rb"00(?<=aa00)(?<!aa00[- ]aa00)(?=[- ]?[a0]{4}[- ]?[a0]{4})")
_IBAN_GROUPS = regex(rb"[a-z0-9]{15,34}|[a-z0-9]{4}(?:[ -][a-z0-9]{1,24}){1,8}")
_IN_A_HASH = regex(rb"[0-9a-f]{2}\d++[a-f][0-9a-f]*")
_AS_NUMBER = {letter: str(letter - 87) for letter in range(97, 123)}
_ACCOUNT = regex(rb"account|[ck]onto|compte|cuenta|rekening|bank|transfer")


def _compact(written: bytes, length: int) -> tuple[bytes, int]:
    """Join groups until there are `length` characters. Return them, and how much of `written` they take."""
    iban = b""
    taken = -1
    for group in written.replace(b"-", b" ").split():
        if len(iban) >= length:
            break
        iban += group
        taken += len(group) + 1
    return iban, taken


def _has_checksum(iban: bytes) -> bool:
    return int((iban[4:] + iban[:4]).decode().translate(_AS_NUMBER)) % 97 == 1


def _find(views: Views) -> Iterator[Finding]:
    for opening in _IBAN_OPENS.finditer(views.classes, views.start):
        start = opening.start() - 2
        length = _IBAN_LENGTHS.get(views.lower[start : start + 2])
        if not length or not (match := _IBAN_GROUPS.match(views.lower, start)):
            continue
        iban, taken = _compact(match[0], length)
        end = start + taken
        is_valid = len(iban) >= length and _has_checksum(iban[:length])
        if is_valid and views.plain[start:end][:length].isupper() and not _IN_A_HASH.fullmatch(iban[:length]):
            yield Finding(start, end - len(iban) + length, "IBAN")  # whatever it runs into
            continue

        before = views.lower[max(start - 32, 0) : start].rpartition(b"]")[2]  # a placeholder is no label
        is_whole = len(iban) == length
        is_labelled = len(iban) >= 15 and (b"iban" in before or (is_whole and _ACCOUNT.search(before)))
        if not before[-1:].isalnum() and (is_labelled or (is_valid and is_whole)):
            yield Finding(start, end, "IBAN")


RULES = [Rule(rf"(?:\b(?:{_COUNTRIES})|(?-i:[A-Z]{{2}}))\d\d(?:[ -]?[a-z0-9]){{11}}", _find)]
