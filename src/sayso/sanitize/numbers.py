"""Finds card numbers, US social security numbers and phone numbers.

Ids, amounts and times have the same shapes. So each run of seven or more digits is matched to one form, and
then judged by its checksum and by the words before it (see `cues`). A word that may describe a person never
spares a number that has a clear shape.
"""

import re

from sayso.sanitize.cues import NOT_PERSONAL, cue_before
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Rule, Views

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
# The name of the group that matches is the "form" of the number. The first form that fits wins.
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
# The prefixes and lengths that card networks use.
_ISSUED = regex(
    rb"(?:4\d|5[0-8]|6[02-7]|35|2[3-6])\d{14}|(?:22[02-9]|27[0-2])\d{13}|3[47]\d{13}|3[0689]\d{12}"
    rb"|(?:1800|2131)\d{11}|4\d{12}|(?:4\d|62|35)\d{17}"
)
# A number with a country code has no set length, so its last groups may be the start of the next value.
_RUNS_ON = regex(r"\D++(?:\d[-. ()]{0,3}){9,13}?\d(?= (?:\(|0\d|\d{3,4}[- ]+\d{3}))")
_LAST_THREE = regex(rf" ([0-9]{{3}}){_ENDS}")
# Country codes whose numbers can have as few as ten digits.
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
# National formats that are a phone number with no word to say so.
_NEEDS_NO_CUE = regex(
    rf"(?:{_CLEAR})(?:[- ]\d\d)?|{_PAIRS}|00[1-9]\d{{0,2}}(?: \d{{1,8}}){{2,5}}|06-\d{{8}}"
    r"|0[1-9]\d{2,4}(?: \d{5}|-\d{6,7})|(?:0[1-9]\d{0,2} \d{3}|[6-9]\d\d \d\d) \d\d \d\d"
    r"|8 ?\(\d{3}\) ?\d{3}-\d\d-\d\d|1[3-9]\d[- ]\d{4}[- ]\d{4}"
    r"|(?:(?:00)?1[-. ]?)?(?:\(\d{3}\)[- ]?|1\d\d-|[2-9]\d\d(?:[-.]| (?=[2-9]|...-)))\d{3}[-. ]\d{4}"
)
_PHONE_AFTER = regex(rb"[- ]{0,3}\(?(?:office|fax|mobile|cell|home|work|phone|tel)\b(?! ?[:=])")
# More groups follow, as in a table of figures.
_IN_A_TABLE = regex(rb"(?<=[1-9]\d\d \d{3} \d{4}) \d{3,4}\b(?![-.:]\d| \d{3} \d{4})|(?<=\d{4} \d{4} \d{4})")
_UNIT_AFTER = regex(
    rb"\*[a-z(]|(?<= \d{3}),\d\d(?![\d,-])"
    rb"| ?(?:%(?![0-9a-f]{2})|(?:bytes|[kmg]i?b|[mnu]s|times|rows|tokens|users|usd|eur)\b)"
)


_MARKED = ord("#")


def _passes_luhn(digits: bytes) -> bool:
    total = sum(digits[::-2] + digits[-2::-2].translate(_DOUBLED))
    return (total - ord("0") * len(digits)) % 10 == 0


def _is_card(digits: bytes, cue: str | None = None, direct: bool = False) -> bool:
    if cue == "card":  # a mistyped card number is nearly as telling as a right one
        return (direct and len(digits) in (15, 16)) or bool(_ISSUED.fullmatch(digits)) or _passes_luhn(digits)
    if direct and (cue == "thing" or (cue == "id" and len(digits) not in (15, 16))):
        return False
    return bool(_ISSUED.fullmatch(digits)) and _passes_luhn(digits)


def _is_phone(views: Views, number: str, end: int, length: int, cue: str | None, direct: bool) -> bool:
    """Judge a number with no country code. `length` counts its digits."""
    if length > 15 or (direct and cue == "thing" and ")" not in number):
        return False
    if cue == "phone" and direct:
        return not _DATE_OR_AMOUNT.match(number) or number.count(".") == 1
    if direct and cue in NOT_PERSONAL:
        cue = None

    is_grouped = len(number) > length
    may_be_unix_time = number[0] == "1" and length in (10, 13)
    has_phone_shape = is_grouped or (length in (10, 11) and not may_be_unix_time)
    if cue == "call" and direct:
        is_likely = is_grouped or (length >= 9 and not may_be_unix_time)
    elif (cue == "phone" and has_phone_shape) or _PHONE_AFTER.match(views.lower, end):
        is_likely = True
    elif cue == "call" and length >= 8 and views.lower.endswith(b" at ", 0, end - len(number)):
        is_likely = has_phone_shape  # "contact Maria Lopez at N"
    elif is_grouped and length >= 9 and _NEEDS_NO_CUE.fullmatch(number):
        is_likely = not _IN_A_TABLE.match(views.lower, end)
    else:
        return False
    return is_likely and not _DATE_OR_AMOUNT.match(number) and not _UNIT_AFTER.match(views.lower, end)


def _is_international(written: str, length: int) -> bool:
    """Tell "+44 20 7946 0958" from a signed amount."""
    number = written.lstrip("(+ ")
    if written.startswith("+ ") and " " not in number:  # a term in a sum
        return False
    if "." in number and _DATE_OR_AMOUNT.match(number):
        return False
    if len(number) == length:
        return length >= (10 if number.startswith(_SHORT_PLANS) else 11)
    return length >= 10 or (length >= 8 and not number.endswith(" 000"))


def _follows_digits(match: re.Match[str], count: int) -> bool:
    """Return whether another group of `count` digits stands just before the match."""
    before = match.string[: match.start()]
    return before[-count - 1 : -1].isdigit() and before[-1] in " -."


def _grouped_card(views: Views, match: re.Match[str], digits: bytes, start: int, end: int) -> Finding | None:
    """A valid number in a card's groups is a card whatever its label, unless it is part of a longer code."""
    if _is_card(digits) and not (_follows_digits(match, 4) and cue_before(views, start)[0] == "thing"):
        return Finding(start, end, "CREDIT_CARD")
    more = _LAST_THREE.match(views.plain, end)  # some cards have 19 digits
    if more and _is_card(digits + more[1].encode()):
        return Finding(start, more.end(), "CREDIT_CARD")
    return None


def _is_unlabelled_ssn(match: re.Match[str], digits: bytes, cue: str | None, direct: bool) -> bool:
    """Judge a number that is grouped as NNN-NN-NNNN, with dashes, dots or spaces."""
    if not _VALID_SSN.match(digits) or (direct and cue in ("thing", "phone")):
        return False
    if match["dash"] == "-":
        return True
    return not (cue == "call" and direct) and not _follows_digits(match, 1)


def _classify(views: Views, match: re.Match[str], start: int) -> Finding | None:
    """Return what a match of `_NUMBER` is. It comes from an excerpt, and is at `start` in the text."""
    form = match.lastgroup or ""
    number = match[form]
    end = start + len(match[0])
    digits = number.encode().translate(None, _NOT_DIGITS)
    length = len(digits)

    if form == "international":
        is_phone = _is_international(number, length) or cue_before(views, start)[0] in ("phone", "call")
        if is_phone and not _UNIT_AFTER.match(views.lower, end):
            return Finding(start, end, "PHONE")
        return None
    if form == "grouped":
        card = _grouped_card(views, match, digits, start, end)
        if card or _follows_digits(match, 4):
            return card

    cue, direct = cue_before(views, start)
    may_be_card = length >= 12 and (cue == "card" or form == "long")
    if may_be_card and ((form == "grouped" and direct) or _is_card(digits, cue, direct)):
        is_id = length > 16 and cue != "card" and _ID_PREFIX.match(views.plain, start)
        return None if is_id else Finding(start, end, "CREDIT_CARD")
    if length == 9 and cue == "ssn" and (direct or form == "ssn"):
        return Finding(start, end, "US_SSN")
    if form == "ssn" and _is_unlabelled_ssn(match, digits, cue, direct):
        return Finding(start, end, "US_SSN")
    if _is_phone(views, number, end, length, cue, direct):
        return Finding(start, end, "PHONE")
    return None


def _is_time(views: Views, match: re.Match[str], start: int) -> bool:
    if match["loose"] and _AFTER_HOURS_AND_MINUTES.match(views.plain, start):
        return True
    return len(match[0]) > 12 and bool(_TIMESTAMP.fullmatch(match[0]))


def _find(views: Views) -> list[Finding]:
    found: list[Finding] = []
    classes = bytearray(views.classes)
    last_end = 0
    for digit in _FIRST_DIGIT.finditer(classes, views.start):
        start = digit.start()
        if start < last_end:
            continue

        # Match in an excerpt that leaves out the last value, which is no part of this one.
        origin = start - 12 if start - 12 > last_end else last_end
        excerpt = views.plain[origin : start + 96]
        offset = start - origin
        match = None
        may_open_earlier = excerpt[offset - 1] in "(+" or excerpt[offset - 2] == "+"
        if may_open_earlier and (opening := _OPENING.search(excerpt, 0, offset)):
            match = _NUMBER.match(excerpt, opening.start())
        match = match or _NUMBER.match(excerpt, offset)
        if not match:
            continue
        finding = _classify(views, match, origin + match.start())
        if not finding or _is_time(views, match, finding.start):
            continue

        if found and found[-1].end > finding.start:  # the last phone number took this one's first digits
            found[-1] = Finding(found[-1].start, finding.start - 1, "PHONE")
        found.append(finding)
        last_end = finding.end
        if match["international"] and (runs_on := _RUNS_ON.match(excerpt, match.start())):
            last_end = min(last_end, origin + runs_on.end())
        classes[last_end - 1] = _MARKED  # so that the next number does not seem to continue this one
    return found


RULES = [Rule(r"\d(?:[-. /()]{0,3}\d){6}", _find)]
