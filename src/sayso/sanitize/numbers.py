"""Cards, IBANs, social security numbers and phone numbers: by shape, checksum and the words around them."""

import re
from collections.abc import Iterator

from sayso.sanitize.cues import NOT_PERSONAL, cue_before
from sayso.sanitize.findings import Finding, Rule, Views, regex

# The first of seven digits in close order, unless it is part of a word, a longer number or an ISO date.
_FIRST_DIGIT = regex(
    rb"0(?<![0a]0)(?=[-. 0]{6})(?<!0[-.]0)(?!000-00-00[^-0])"
    rb"(?:(?=00|-000)|(?<!0 0)(?<!0[-. ]{2}0)(?<!0[-. ]{3}0)|(?=0  0))(?=%b)0*+" % (rb"[-. ]{0,3}+0" * 6)
)
_OPENING = regex(r"(?:\(?\+{1,3} ?\(?|\()\Z")
_ENDS = r"(?![0-9A-Za-z]|[-.]\d|[-_][0-9A-Za-z]*\d)"
_EXTENSION = r"(?:[ ]?(?:x|ext\.?|extension)[ ]?\d{1,6})?"
# Phone numbers that are clear even among other numbers: an area code in brackets, or a trunk prefix.
_CLEAR = r"\((?!19\d\d|20\d\d)\d{2,5}\)[-. ]?\d{3,5}[-. ]?\d{2,5}"
_CLEAR += r"|0[1-9]\d{0,3}(?:[ /]\d{6,8}|-\d{3,4}-\d{3,4}|[ ]\d{3,4}[ ]\d{3,4}|-\d{2,3}[ ]\d\d[ ]\d\d)"
_PAIRS = r"0[1-9](?:[-. ]\d\d){4}"
_NUMBER = regex(
    rf"""(?<![0-9A-Za-z])(?:
      (?P<international>\(?\+{{1,3}}\ ?\(?[1-9](?:[-. ()/]{{0,3}}+\d){{6,15}})
    | (?<![0-9A-Fa-f]{{4}}-)(?:
        (?P<long>\d{{13,19}}+)(?:\.0)?
      | (?P<grouped>\d{{4}}(?P<gap>[-.]|\ {{1,3}}|\ -\ )
          (?:\d{{4}}(?P=gap)\d{{4}}(?P=gap)\d{{1,4}}(?:(?<=-....)-\d{{3}})?|\d{{6}}(?P=gap)\d{{4,5}}))
      | (?P<ssn>\d{{3}}(?P<dash>[-. ])\d\d(?P=dash)\d{{4}})(?:(?<=-....)|(?!\ \d{{1,3}}\b(?![-/])))
      | (?P<american>(?:(?:00)?1[-. ]?)?(?:\(\d{{3}}\)[- ]?|\d{{3}}[-. ])\d{{3}}[-. ]\d{{4}})
      | (?P<bare>\d{{9,12}}+)(?:\.0)?
      | (?P<national>(?:{_CLEAR})(?=\ {_PAIRS}|(?!\ \d\d?\b(?![-.:/])))
          | (?<!\d\ ){_PAIRS}(?=\ {_PAIRS}|\ \d{{3}}))
      | (?<!\d[ /()])(?<!\d[-. /()][()])(?<!\d[()][-. /])
        (?P<loose>(?:\((?=\d{{1,5}}\)))?\d(?:(?:\ ?\((?=\d+\))|[-. /]|\)[- ]?|\ -\ )?+\d){{6,14}})(?!:\d)
    )){_EXTENSION}{_ENDS}""",
    re.VERBOSE | re.ASCII,
)
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_ISSUED = regex(
    rb"(?:4\d|5[0-8]|6[02-7]|35|2[3-6])\d{14}|(?:22[2-9]|27[0-2])\d{13}|3[47]\d{13}|3[0689]\d{12}"
    rb"|(?:1800|2131)\d{11}|4\d{12}|(?:4\d|62|35)\d{17}"
)
# A number with a country code has no set length, so its last groups may be the start of the next value.
_RUNS_ON = regex(r"\D++(?:\d[-. ()]{0,3}){9,13}?\d(?= (?:\(|0\d|\d{3,4}[- ]+\d{3}))")
_LAST_THREE = regex(rf" ([0-9]{{3}}){_ENDS}")
_SHORT_PLANS = ("29", "32", "35", "36", "37", "38", "45", "46", "47", "50", "53", "64", "65")
_VALID_SSN = regex(rb"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_DATE_OR_AMOUNT = regex(
    r"(?:19|20)\d\d([-./ ])[01]?\d\1[0-3]?\d\b|[0-3]?\d([-./ ])[0-3]?\d\2(?:19|20)\d\d\b"
    r"|(?:\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|(?:19|20)\d\d ?[-/] ?(?:19|20)\d\d)$|\d+\.\d+ "
)
# A date and a time with no colons, as logs and build numbers have them: `081109 203615`, `20260314092653`.
_MONTH_AND_DAY = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_TIMESTAMP = regex(
    rf"\+{{0,3}}(?:(?:19|20)\d\d{_MONTH_AND_DAY}[-. ]?|\d\d{_MONTH_AND_DAY}[-. ])"
    r"(?:[01]\d|2[0-3])[0-5]\d[0-5]\d(?:\d{3}|[-. ]\d{1,6})?"
)
_AFTER_HOURS_AND_MINUTES = regex(r"(?<=\d\d:\d\d:)\d\d[. ]|(?<=\d:\d\d:\d\d[.,])\d{3,9} ")
# A 64-bit id has up to 19 digits and may have a sign. One in ten passes the Luhn check.
_ID_PREFIX = regex(r"(?<=[A-Za-z0-9][-_])|(?<=[_ =:]-)")
_NEEDS_NO_CUE = regex(
    rf"(?:{_CLEAR})(?:[- ]\d\d)?|{_PAIRS}|00[1-9]\d{{0,2}}(?: \d{{1,8}}){{2,5}}|06-\d{{8}}"
    r"|0[1-9]\d{2,4}(?: \d{5}|-\d{6,7})|(?:0[1-9]\d{0,2} \d{3}|[6-9]\d\d \d\d) \d\d \d\d"
    r"|8 ?\(\d{3}\) ?\d{3}-\d\d-\d\d|1[3-9]\d[- ]\d{4}[- ]\d{4}"
    r"|(?:(?:00)?1[-. ]?)?(?:\(\d{3}\)[- ]?|1\d\d-|[2-9]\d\d(?:[-.]| (?=[2-9]|...-)))\d{3}[-. ]\d{4}"
)
_PHONE_AFTER = regex(rb"[- ]{0,3}\(?(?:office|fax|mobile|cell|home|work|phone|tel)\b(?! ?[:=])")
_IN_A_TABLE = regex(rb"(?<=[1-9]\d\d \d{3} \d{4}) \d{3,4}\b(?![-.:]\d| \d{3} \d{4})|(?<=\d{4} \d{4} \d{4})")
_UNIT_AFTER = regex(
    rb"\*[a-z(]|(?<= \d{3}),\d\d(?![\d,-])"
    rb"| ?(?:%(?![0-9a-f]{2})|(?:bytes|[kmg]i?b|[mnu]s|times|rows|tokens|users|usd|eur)\b)"
)


def _luhn(digits: bytes) -> bool:
    return (sum(digits[::-2] + digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)) % 10 == 0


def _is_card(digits: bytes, cue: str | None = None, direct: bool = False) -> bool:
    if cue == "card":  # a mistyped card number is nearly as telling as a right one
        return (direct and len(digits) in (15, 16)) or bool(_ISSUED.fullmatch(digits)) or _luhn(digits)
    if direct and (cue == "thing" or (cue == "id" and len(digits) not in (15, 16))):
        return False
    return bool(_ISSUED.fullmatch(digits)) and _luhn(digits)


def _is_phone(views: Views, number: str, end: int, length: int, cue: str | None, direct: bool) -> bool:
    if length > 15 or (direct and cue == "thing" and ")" not in number):
        return False
    if direct and cue in NOT_PERSONAL:
        cue = None
    spaced, is_time = len(number) > length, number[0] == "1" and length in (10, 13)
    if cue == "phone" and direct:
        return not _DATE_OR_AMOUNT.match(number) or number.count(".") == 1
    if cue == "call" and direct:
        is_likely = spaced or (length >= 9 and not is_time)
    elif (cue == "phone" and (spaced or (length in (10, 11) and not is_time))) or _PHONE_AFTER.match(
        views.lower, end
    ):
        is_likely = True
    elif cue == "call" and length >= 8 and views.lower.endswith(b" at ", 0, end - len(number)):
        is_likely = spaced or (length in (10, 11) and not is_time)  # "contact Maria Lopez at N"
    elif is_likely := spaced and length >= 9 and bool(_NEEDS_NO_CUE.fullmatch(number)):
        is_likely = not _IN_A_TABLE.match(views.lower, end)
    return is_likely and not _DATE_OR_AMOUNT.match(number) and not _UNIT_AFTER.match(views.lower, end)


def _is_international(written: str, length: int) -> bool:
    """Tell "+44 20 7946 0958" from a signed amount."""
    number = written.lstrip("(+ ")
    is_sum = (written[:2] == "+ " and " " not in number) or ("." in number and _DATE_OR_AMOUNT.match(number))
    if len(number) == length:  # few countries' numbers are as short as ten digits
        return not is_sum and length >= (10 if number.startswith(_SHORT_PLANS) else 11)
    return not is_sum and (length >= 10 or (length >= 8 and not number.endswith(" 000")))


def _follows_digits(match: re.Match[str], count: int) -> bool:
    before = match.string[: match.start()]
    return before[-count - 1 : -1].isdigit() and before[-1] in " -."


def _classify(views: Views, match: re.Match[str], start: int) -> Finding | None:
    form = match.lastgroup or ""
    number, end = match[form], start + len(match[0])
    digits = number.encode().translate(None, _NOT_DIGITS)
    length = len(digits)
    if form == "international":
        is_phone = _is_international(number, length) or cue_before(views, start)[0] in ("phone", "call")
        return Finding(start, end, "PHONE") if is_phone and not _UNIT_AFTER.match(views.lower, end) else None
    if form == "grouped":  # so grouped, a right number is a card whatever the words before it
        in_a_row = _follows_digits(match, 4)
        if _is_card(digits) and not (in_a_row and cue_before(views, start)[0] == "thing"):
            return Finding(start, end, "CREDIT_CARD")
        if (more := _LAST_THREE.match(views.plain, end)) and _is_card(digits + more[1].encode()):
            return Finding(start, more.end(), "CREDIT_CARD")
        if in_a_row:
            return None
    cue, direct = cue_before(views, start)
    may_be_card = length >= 12 and (cue == "card" or form == "long")
    if may_be_card and ((form == "grouped" and direct) or _is_card(digits, cue, direct)):
        is_id = form == "long" and length > 16 and cue != "card" and _ID_PREFIX.match(views.plain, start)
        return None if is_id else Finding(start, end, "CREDIT_CARD")
    if length == 9 and cue == "ssn" and (direct or form == "ssn"):
        return Finding(start, end, "US_SSN")
    is_ssn = form == "ssn" and (
        match["dash"] == "-" or not ((cue == "call" and direct) or _follows_digits(match, 1))
    )
    if is_ssn and _VALID_SSN.match(digits) and not (direct and cue in ("thing", "phone")):
        return Finding(start, end, "US_SSN")
    return Finding(start, end, "PHONE") if _is_phone(views, number, end, length, cue, direct) else None


def _is_time(views: Views, match: re.Match[str], start: int) -> bool:
    if match["loose"] and _AFTER_HOURS_AND_MINUTES.match(views.plain, start):
        return True
    return bool(_TIMESTAMP.fullmatch(match[0]))


def _numbers(views: Views) -> list[Finding]:
    found: list[Finding] = []
    classes, reach = bytearray(views.classes), 0
    for digit in _FIRST_DIGIT.finditer(classes, views.start):
        start = digit.start()
        if start < reach:
            continue
        origin = start - 12 if start - 12 > reach else reach  # the last value is no part of the next one
        text, offset = views.plain[origin : start + 96], start - origin
        opening = (text[offset - 1] in "(+" or text[offset - 2] == "+") and _OPENING.search(text, 0, offset)
        match = (opening and _NUMBER.match(text, opening.start())) or _NUMBER.match(text, offset)
        if match and (finding := _classify(views, match, origin + match.start())):
            if _is_time(views, match, finding.start):
                continue
            if found and found[-1].end > finding.start:
                found[-1] = Finding(found[-1].start, finding.start - 1, "PHONE")
            found.append(finding)
            run_on = match["international"] and _RUNS_ON.match(text, match.start())
            reach = min(finding.end, origin + run_on.end()) if run_on else finding.end
            classes[reach - 1] = 35  # "#"
    return found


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
_IBAN_OPENS = regex(rb"00(?<=aa00)(?<!aa00[- ]aa00)(?=[- ]?[a0]{4}[- ]?[a0]{4})")
_IBAN_GROUPS = regex(rb"[a-z0-9]{15,34}|[a-z0-9]{4}(?:[ -][a-z0-9]{1,24}){1,8}")
_IN_A_HASH = regex(rb"[0-9a-f]{2}\d++[a-f][0-9a-f]*")
_AS_NUMBER = {letter: str(letter - 87) for letter in range(97, 123)}
_ACCOUNT = regex(rb"account|[ck]onto|compte|cuenta|rekening|bank|transfer")


def _ibans(views: Views) -> Iterator[Finding]:
    for opening in _IBAN_OPENS.finditer(views.classes, views.start):
        start = opening.start() - 2
        length = _IBAN_LENGTHS.get(views.lower[start : start + 2])
        if not length or not (match := _IBAN_GROUPS.match(views.lower, start)):
            continue
        iban, end = b"", start - 1
        for group in match[0].replace(b"-", b" ").split():
            if len(iban) >= length:
                break
            iban, end = iban + group, end + len(group) + 1
        before = views.lower[max(start - 32, 0) : start].rpartition(b"]")[2]
        checksum = int((iban[4:length] + iban[:4]).decode().translate(_AS_NUMBER)) % 97
        is_right, is_whole = len(iban) >= length and checksum == 1, len(iban) == length
        is_named = len(iban) >= 15 and (b"iban" in before or (is_whole and _ACCOUNT.search(before)))
        in_capitals = views.plain[start:end][:length].isupper()
        if is_right and in_capitals and not _IN_A_HASH.fullmatch(iban[:length]):  # whatever it runs into
            yield Finding(start, end - len(iban) + length, "IBAN")
        elif not before[-1:].isalnum() and (is_named or (is_right and is_whole)):
            yield Finding(start, end, "IBAN")


RULES = [
    Rule(rf"(?:\b(?:{_COUNTRIES})|(?-i:[A-Z]{{2}}))\d\d(?:[ -]?[a-z0-9]){{11}}", _ibans),
    Rule(r"\d(?:[-. /()]{0,3}\d){6}", _numbers),
]
