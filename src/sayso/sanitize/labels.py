"""Values that their label gives away: `password=...`, "passport no. ...", a key named `api_key`."""

import re
from collections.abc import Iterator
from functools import partial

from sayso.sanitize.findings import PLACEHOLDER, SECRETS, Finding, Rule, Views, regex

# Patterns to both RE2 and `re`. A space stands for any gap between words, or none.
_LABELS = {
    "PASSWORD": [
        r"pass(?: (?:words?|wd|phrase|code|wort)(?: (?:\d|hash|confirm(?:ation)?))?)?",
        "pwd", "pin(?: (?:code|number))?", "kennwort", "mot de passe", "contrase..?a",
    ],
    "SECRET": [
        "secrets?(?: (?:key(?: base)?|string|value))?", "api (?:keys?|tokens)", "token", "credentials?",
        "(?:access|private|signing|encryption|master|account|app|subscription) key",
        "auth(?:orization| key)?", "cookies?", "cv[vc]2?", "x-amz-signature",
    ],
    "PASSPORT": ["passport", "reisepass", "pasaporte", "passeport"],
    "DRIVER_LICENSE": ["licen[cs]e", "dl"],
    "MEDICAL_RECORD": ["medical record", "mrn", "patient (?:id|number|no)", "nhs", "health (?:record|plan)"],
    "BANK_ACCOUNT": ["acc(?:oun)?t", "a/c", "routing", "sort code", "bban", "konto(?:nummer)?"],
    "DATE_OF_BIRTH": [
        "date (?:of birth|de naissance)", "dob", r"d\.o\.b\.?", "birth (?:date|day)", "born", "geburtsdatum",
    ],
    "ID_NUMBER": ["national (?:id|insurance)", "tax (?:payer )?id", "identity card", "id card", "itin"],
}  # fmt: skip
_GAP = "[ _-]{0,2}"
_NUMBER = rf"(?:{_GAP}(?:number|num|no\.?|nr\.?|#))?"
_ASSIGNS = r"""\\{0,3}["'`]?[\]*]{0,2}[ \t]{0,16}(?::=|=>|[:=])(?:\*\* )?|(?: type="[a-z]+")?>|</t[hd]><td>"""
_SAYS = r"(?: for(?: [\w.@-]+)(?: \w+)?(?: \w+)?)? (?:is|was|to):? "
PATTERNS = [
    (type, label.replace(" ", _GAP) + ("" if type in SECRETS else _NUMBER))
    for type, labels in _LABELS.items()
    for label in labels
]
ANY_LABEL = "|".join(label for _, label in PATTERNS)
# These must be whole words: "bypass", "spin" and "stubborn" are not labels.
_SHORT = regex(r"(?:pass|pin|auth|dl|dob|born|mrn|nhs|itin|a/c)(?![a-z])")
_HARMLESS_BEFORE = regex(
    r"(?:page|next|continuation|[be]os|pad|unk|sep|cls|mask|stop|start|end|last|max|prev|per|first|second"
    r"|\b(?:has|is|use|allow|require|show))[_-]?$"
)

_NEEDS_NO_SIGN = regex(rb"(?:--[a-z-]++ |(?:pin|code|cv[vc]2?) (?=[0-9])).?$")
_QUOTED = regex(
    r"""(?:[bru]?"(?P<double>(?:[^"\\\n]|\\.)*+)|[bru]?'(?P<single>(?:[^'\\\n]|\\.)*+)"""
    r"""|`(?P<ticked>[^`\n]{0,256}+)|\\"(?P<escaped>(?:[^"\\\n]|\\\\\\.|\\[^"])*+))"""
)
_SCHEME = regex(r"(?i:basic|bearer|token|bot|digest|negotiate|apikey) ")
_BARE = regex(r"""(?:[^\s"'`\\&;,<]|[&;,](?![\w.-]{1,32}=)(?=[^\s"'\\])|<(?!/)|'(?=\w))++""")
_COOKIES = regex(r"""[\w.-]{1,64}=[^\s"'\\;]++(?:; ?[\w.-]{1,64}=[^\s"'\\;]*+)*+""")
_NO_VALUE = regex(
    r"(?i:|none|null|nil|true|false|[*x.•-]{3,}|<[\w |/-]{1,40}>"
    r"|\$?\{\{?[\w .:-]{0,60}\}?\}|%(?:\(\w+\))?s|bearer)"
    r"|\$[A-Z_]+|\$[({].{0,60}"
)
_CODE = regex(
    r"[=:>({\[|]|--?[a-z]|[A-Za-z_.]{1,64}+[()\[]|(?:self|this)\.|[~.]{0,2}/\w{1,64}+/|https?:"
    r"""|(?:[*&$]{1,2}[A-Za-z_]{1,64}+|[A-Za-z_]{1,64}+(?:\.\w{1,64}+){1,8}+(?<!\d)|\w{1,32}+:)(?![^\s,;)"'`])"""
)
_PASSED_TEST = regex(r"PASS: (?:(?i:test)|[\w.-]+[/:]|\w+\.(?:py|sh|c|js)\b)")
_AMBIGUOUS = regex(rb"(?:token|auth|credentials?|pass|pin)\b")
# A ticker or a setting. Under "auth" and "pass" people do keep passwords that are plain words.
_MEANS_ANOTHER_THING = regex(
    r"(?i:token|pin)=(?:[A-Z]{2,6}|[A-Z]?[a-z]{2,8})"
    r"|(?i:(?:auth|pass)=(?:yes|no|on|off|ok|pass|fail|basic|digest|oauth2?|jwt|sso|saml|ldap|required|optional))"
)
_NAME = regex(r"[A-Za-z_-]+")
_NAME_IN_CODE = regex(
    r"(?i:(?:pass|pwd|secret|token|key|auth|cookie).*|str(?:ing)?|bytes|int|bool|any|optional|required"
    r"|undefined|value|self|await|new|not|if|lambda|text)"
    # A name of several words is a variable only if one of them says what it holds.
    r"|(?=.*(?i:pass|pwd|pw\b|secret|token|key|auth|cred|cookie|value|input|arg|param|hash|env|conf|default"
    r"|name|data|str|text|type|field|header|result))(?:[a-z]*_\w*|[A-Za-z][a-z]*+(?:[A-Z][a-z]{2,}+)+)"
)
_ENDS_A_SETTING = regex(r"""[ \t]{0,8}(?:[\r\n&;"'<]|\\[nr"]|$|\w{1,24}[=:]|--?\w)""")
# A line that holds one name and one value, as in YAML. With "=" it is INI, unless it is indented as code is.
_OPENS_A_LINE = regex(
    r"(?m)(?:^|(?<=\\n))\ufeff?(?:[ \t]{0,32}+(?:- )?[\w.-]{1,64}+:|[\w.-]{1,64}+[ \t]{0,16}=)[ \t]{0,16}\Z"
)
_ENDS_A_LINE = regex(r"[ \t]{0,8}(?:[\r\n]|\\[nr]|$|[ \t][#;])")
_A_TYPE = regex(
    r"(?i:str(?:ing)?|bytes|int|bool|any|optional|required|undefined|text|value)"
    r"|[A-Z]\w*(?:Str|String|Bytes|Type|Types|Field|Jar)"
)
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
_NOT_AN_IDENTIFIER = regex(r"\d{4}-\d\d-\d\d|\d{4}-\d{4}$|[0-9a-f]{8}-[0-9a-f]{4}-|(?i:bsd|[al]?gpl|cc|iso)")


def is_label(text: str, start: int, type: str) -> bool:
    """Whether the label at `start` stands alone enough to mean what it says."""
    before = text[max(start - 13, 0) : start]
    last = before[-1:]
    glued = (last.isalnum() or last == "+") and not (text[start].isupper() and last.islower())
    if glued and _SHORT.match(text[start : start + 5].lower()):
        return False
    return type not in SECRETS or not _HARMLESS_BEFORE.search(before.lower())


def fits(type: str, value: str, key: str = "") -> bool:
    """Whether the whole of `value` could be what a label of this type announces."""
    if type in SECRETS:
        if len(key) <= 5 and _MEANS_ANOTHER_THING.fullmatch(f"{key}={value[:16]}"):
            return False
        return not (_NO_VALUE.fullmatch(value) or PLACEHOLDER.fullmatch(value))
    if type == "DATE_OF_BIRTH":
        return bool(_DATE.match(value)) or (value.isdigit() and len(value) > 4)  # as a spreadsheet keeps it
    digits = sum(map(str.isdigit, value[:64]))
    enough = digits >= 6 and 2 * digits > len(value) if type == "BANK_ACCOUNT" else digits >= 4
    is_shaped = len(value) >= 6 and _IDENTIFIER.fullmatch(value) and not _NOT_AN_IDENTIFIER.match(value)
    return enough and bool(is_shaped)


def _is_setting(text: str, label: re.Match[bytes], value: str, end: int) -> bool:
    """Whether this is plainly configuration, where even `my_secret_pw` is a value and not a variable."""
    if label[0].endswith(b"=") and text[label.start() : label.end()].isupper():  # an environment variable
        return text[end : end + 1] not in (",", ")")
    is_line = _ENDS_A_LINE.match(text, end) and _OPENS_A_LINE.search(
        text, max(label.end() - 128, 0), label.end()
    )
    return bool(is_line) and not _A_TYPE.fullmatch(value) and ("_" in value or not _AMBIGUOUS.match(label[0]))


def _is_bare_secret(text: str, label: re.Match[bytes], value: str, end: int, type: str) -> bool:
    """Tell `password=hunter2` from `password=password`, `token: str` and "the password is wrong"."""
    if value.isdigit():
        return len(value) >= (3 if label[0].startswith(b"cv") else 4 if type == "PASSWORD" else 8)
    if len(value) < 3 or not _NAME.fullmatch(value):
        return len(value) >= (4 if type == "PASSWORD" else 6)
    if label["says"]:
        is_own = text[max(label.start() - 3, 0) : label.start()].lower() == "my "
        return is_own and type == "PASSWORD" and not value.endswith(("ed", "ing", "wrong", "not", "correct"))
    if _is_setting(text, label, value, end):
        return True
    if _AMBIGUOUS.match(label[0]) and len(value) < 16 and not text[label.start()].isupper():
        return False
    signs = [not _NAME_IN_CODE.fullmatch(value), _ENDS_A_SETTING.match(text, end)]
    return any(signs) if label[0].endswith((b"=", b">")) else all(signs)


def _secret_after(text: str, label: re.Match[bytes], start: int, type: str) -> tuple[int, int] | None:
    if label["says"] and (label[0].startswith(b"pass ") or text.startswith("`", start)):
        return None  # "the options to pass to `run`"
    quoted = _QUOTED.match(text, start)
    start, end = quoted.span(quoted.lastindex or 0) if quoted else (start, len(text))
    scheme = _SCHEME.match(text, start, end) if label[0].startswith(b"auth") else None
    start = scheme.end() if scheme else start
    if quoted:
        # In `input("Password: ")` the quote closes a string; it does not open one.
        opens = text[start : start + 1] not in " ),;:}]" and fits(type, text[start:end])
        is_shortcut = end - start == 1 and label[0].startswith(b"accesskey=")  # in HTML
        return (start, end) if opens and not is_shortcut else None
    if _CODE.match(text, start) or _PASSED_TEST.match(text, label.start()):
        return None
    bare = (_COOKIES if label[0].startswith(b"cookie") else _BARE).match(text, start)
    if not bare or not fits(type, bare[0]):
        return None
    value = bare[0].rstrip("." if "(" in bare[0] else ".)]}")
    end = start + len(value)
    is_secret = (scheme and len(value) > 7) or _is_bare_secret(text, label, value, end, type)
    return (start, end) if is_secret and fits(type, value) else None


def _labelled(type: str, pattern: bytes, views: Views) -> Iterator[Finding]:
    text, reach = views.raw, 0
    for label in re.finditer(pattern, views.lower):
        start = label.end()
        if start < reach or not is_label(views.plain, label.start(), type):
            continue
        if type not in SECRETS:
            value = (_DATE if type == "DATE_OF_BIRTH" else _IDENTIFIER).match(views.plain, start)
            span = value.span() if value and fits(type, value[0]) else None
        elif label["flag"] and not _NEEDS_NO_SIGN.search(views.lower, max(start - 40, 0), start + 1):
            continue
        else:
            span = _secret_after(text, label, start, type)
        if span:
            yield Finding(*span, type)
            reach = span[1]


def _rule(type: str, label: str) -> Rule:
    if type in SECRETS:
        hint = rf"{label}(?:{_ASSIGNS}|{_SAYS}| \d)|--[a-z-]*{label} "
        pattern = rf"{label}(?:{_ASSIGNS}|(?P<says>{_SAYS})|(?P<flag> ))[ \t]{{0,16}}"
    else:
        hint = rf"{label}(?:{_ASSIGNS}|(?:{_SAYS}| on | )?[ #]*[a-z]*[- ]?\d)"
        pattern = rf"""{label}(?:{_ASSIGNS}|{_SAYS}| on |\b|(?<=[#.]))\s{{0,8}}#? ?\\?["']?"""
    return Rule(hint, partial(_labelled, type, pattern.encode()))


RULES = [_rule(type, label) for type, label in PATTERNS]
