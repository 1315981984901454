"""Finds values by their label: `password=...`, "passport no. ...", or a key named `api_key`.

A label counts only if it stands as a word, and only if the value could be what the label announces.
Text and the keys of a payload share one list of labels, so that both are redacted alike.
"""

import re
from collections.abc import Iterator
from functools import partial

from sayso.sanitize import national_ids, people
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import FOUND_BY_KEY, SECRETS, Finding, Rule, Span, Views
from sayso.sanitize.secret_values import could_be_secret, secret_after

# Labels and signs are valid patterns in both RE2 and `re`.
# In a label, a space stands for any gap between words, or for none.
_PASSWORD_IN_OTHER_LANGUAGES = (
    "(?:senha|palavra passe|clave de acceso|wachtwoord|l[oö]senord|passord|adgangskode|salasana|has[lł]o"
    "|heslo|jelsz[oó]|parolă|lozinka|[sş]ifre|kata sandi|mật khẩu|пароль|парола|κωδικός πρόσβασης"
    "|密码|密碼|口令|パスワード|暗証番号|비밀번호|كلمة (?:المرور|السر)|סיסמה|पासवर्ड|รหัสผ่าน)"
)
_LABELS = {
    "PASSWORD": [
        r"pass(?: (?:words?|wd|phrase|code|wort)(?: (?:\d|hash|confirm(?:ation)?))?)?",
        "pwd?", "pin(?: (?:code|number))?", "kennwort", "mot de passe", "contrase..?a",
        _PASSWORD_IN_OTHER_LANGUAGES,
    ],
    "SECRET": [
        "secrets?(?: (?:key(?: base)?|string|value))?", "api (?:keys?|tokens)", "token", "credentials?",
        "(?:access|private|signing|encryption|master|account|app|subscription|pre shared) key",
        "client key data", "psk", "(?:security|secret) answer",
        "auth(?:orization| key)?", "cookies?", "cv[vc]2?", "x-amz-signature",
    ],
    "PASSPORT": ["passport", "reisepass", "pasaporte", "passeport"],
    "DRIVER_LICENSE": ["licen[cs]e", "dl"],
    "MEDICAL_RECORD": [
        "medical record", "mrn", "patient (?:id|number|no)", "nhs", "health (?:record|plan)",
        "medica(?:re|id)(?: id)?",
    ],
    "BANK_ACCOUNT": ["acc(?:oun)?t", "a/c", "routing", "sort code", "bban", "clabe", "konto(?:nummer)?"],
    "DATE_OF_BIRTH": [
        "date (?:of birth|de naissance)", "dob", r"d\.o\.b\.?", "birth (?:date|day)", "born", "geburtsdatum",
    ],
    "ID_NUMBER": [
        "national (?:id|insurance)", "tax (?:payer )?id", "identity card", "id card", "itin",
        "(?:government|voter) id", "insurance (?:(?:member|policy) )?(?:id|number|no)",
    ],
}  # fmt: skip
_GAP = "[ _-]{0,2}"
_NUMBER_WORD = rf"(?:{_GAP}(?:number|num|no\.?|nr\.?|#))?"
# What joins a label to its value: a sign in code, markup or Markdown, or a verb.
_ASSIGNS = r"""\\{0,3}["'`]?[\]*]{0,2}[ \t]{0,16}(?::=|=>|[:=])(?:\*\* )?|(?: type="[a-z]+")?>|</t[hd]><td>"""
_SAYS = r"(?: for(?: [\w.@-]+)(?: \w+)?(?: \w+)?)? (?:is|was|to|ist|lautet|est|es):? "
_BEFORE_A_NUMBER = r"""[ \t]{0,8}#? ?\\?["']?"""
_SAYS_IN_OTHER_LANGUAGES = " (?:é|is|è|är|er):? |[是为為は는]:? ?"


def _label_pattern(type: str, label: str) -> str:
    pattern = label.replace(" ", _GAP)
    return pattern if type in SECRETS else pattern + _NUMBER_WORD


# Each label's type and pattern, in the order of `RULES`.
PATTERNS = [(type, _label_pattern(type, label)) for type, labels in _LABELS.items() for label in labels]
ANY_LABEL = "|".join([*(label for _, label in PATTERNS), national_ids.ANY_LABEL])

# These must be whole words: "bypass", "spin" and "stubborn" are not labels.
_SHORT_LABEL = regex(r"(?:pass|pw|pin|psk|auth|dl|dob|born|mrn|nhs|itin|a/c|senha)(?![a-z])")
# A word before a label that changes its meaning. It must be a whole word: `backend_token` is a secret.
_WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_SWITCH_BEFORE = regex(r"(?i)\b(?:has|is|use|allow|require|show)[_-]?$")
_POSITION = "next|prev|previous|first|second|last|start|end|stop|max|per"
_POSITION_BEFORE = regex(rf"{_WORD_START}(?i:{_POSITION})[_-]?$")
_KIND_OF_TOKEN_BEFORE = regex(
    rf"(?:(?i:page)|{_WORD_START}(?i:{_POSITION}"
    r"|pagination|paging|continuation|continue|cursor|sync|delta|skip|scroll|resume|starting|forward|backward"
    r"|idempotency|cancel|cancellation|[be]os|pad|unk|sep|cls|mask))[_-]?$"
)
# A secret follows its label after a mere space only in an option, or if it is a PIN or a card's code.
_NEEDS_NO_SIGN = regex(rb"(?:--[a-z-]++ |(?:pin|code|cv[vc]2?) (?=[0-9])).?$")

# A document's number: letters and digits, perhaps in groups.
_IDENTIFIER = regex(
    r"(?=[A-Za-z]{0,9}-?[0-9]|[A-Z]{1,4} [0-9])(?:[A-Z]{1,4} )?[A-Za-z0-9]{1,24}+"
    r"(?:-[A-Za-z0-9]{1,12}+|[ /][0-9]{2,12}+(?![:.][0-9])| [A-D]\b){0,5}(?![\w@]|[.,:][0-9])"
)
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = regex(
    rf"(?:\d{{1,4}}[-./]\d\d?[-./]\d{{1,4}}|\d{{8}}|{_DAY}[- ]?(?:of )?{_MONTH},?[- ]?\d{{2,4}}"
    rf"|{_MONTH} {_DAY},? \d{{4}})(?!\d)",
    re.IGNORECASE,
)
# A date, a range of years, a UUID or a software licence.
_NOT_AN_IDENTIFIER = regex(r"\d{4}-\d\d-\d\d|\d{4}-\d{4}$|[0-9a-f]{8}-[0-9a-f]{4}-|(?i:bsd|[al]?gpl|cc|iso)")


def is_label(text: str, start: int, type: str) -> bool:
    """Return whether the label at `start` means what it says, given the letters before it."""
    before = text[max(start - 16, 0) : start]
    if not before[-2:].strip("_-")[-1:].isalnum() and not before.endswith("+"):
        return True  # the usual case: no word is joined to the label
    opening = text[start : start + 6].lower()
    last = before[-1:]
    starts_camel_case_word = text[start].isupper() and last.islower()
    is_inside_word = (last.isalnum() or last == "+") and not starts_camel_case_word
    if is_inside_word and _SHORT_LABEL.match(opening):
        return False
    if type not in SECRETS:
        return True
    if _SWITCH_BEFORE.search(before):
        return False
    if opening.startswith("token"):
        return not _KIND_OF_TOKEN_BEFORE.search(before)
    return not (_SHORT_LABEL.match(opening) and _POSITION_BEFORE.search(before))  # `first_pass`


def fits(type: str, value: str, key: str = "") -> bool:
    """Return whether the whole of `value` could be what a label or a key of this type announces."""
    if type in SECRETS:
        return could_be_secret(type, value, key)
    if type in FOUND_BY_KEY:
        return people.fits(type, value, key)
    if type == "DATE_OF_BIRTH":
        is_day_number = value.isdigit() and len(value) > 4  # as a spreadsheet keeps a date
        return is_day_number or bool(_DATE.match(value))
    if type == "ID_NUMBER" and key and national_ids.is_key(key):
        return national_ids.fits(value, key)
    if len(value) < 6 or not _IDENTIFIER.fullmatch(value) or _NOT_AN_IDENTIFIER.match(value):
        return False
    digits = sum(map(str.isdigit, value[:64]))
    if type == "BANK_ACCOUNT":
        return digits >= 6 and 2 * digits > len(value)
    return digits >= 4


def _value_after(views: Views, label: re.Match[str], type: str) -> Span | None:
    start = label.end()
    if type in SECRETS:
        if label["flag"] and not _NEEDS_NO_SIGN.search(views.lower, max(start - 40, 0), start + 1):
            return None
        return secret_after(views.raw, label, type)
    shape = _DATE if type == "DATE_OF_BIRTH" else _IDENTIFIER
    value = shape.match(views.plain, start)
    return value.span() if value and fits(type, value[0]) else None


def _find(type: str, pattern: str, views: Views) -> Iterator[Finding]:
    if pattern.isascii():
        labels = re.finditer(pattern, views.lower.decode(), re.ASCII)
    else:
        labels = re.finditer(pattern, views.plain, re.IGNORECASE)
    last_end = 0
    for label in labels:
        if label.end() < last_end or not is_label(views.plain, label.start(), type):
            continue
        if span := _value_after(views, label, type):
            yield Finding(*span, type)
            last_end = span[1]


def _rule(type: str, label: str) -> Rule:
    if type in SECRETS:
        says = _SAYS if label.isascii() else _SAYS_IN_OTHER_LANGUAGES
        hint = rf"{label}(?:{_ASSIGNS}|{says}| \d)|--[a-z-]*{label} "
        pattern = rf"{label}(?:{_ASSIGNS}|(?P<says>{says})|(?P<flag> ))[ \t]{{0,16}}"
    else:
        hint = rf"{label}(?:{_ASSIGNS}|(?:{_SAYS}| on )?{_BEFORE_A_NUMBER}[a-z]*\.?[- ]?\d)"
        # The value may be on the next line only after a sign such as `:`.
        # Otherwise the last word of a table's header would label the first cell below it.
        pattern = rf"{label}(?:(?:{_ASSIGNS})\s{{0,8}}|{_SAYS}| on |\b|(?<=[#.])){_BEFORE_A_NUMBER}"
    return Rule(hint, partial(_find, type, pattern))


RULES = [_rule(type, label) for type, label in PATTERNS]
