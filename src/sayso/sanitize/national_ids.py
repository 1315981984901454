"""Finds national identity numbers that follow their label, such as "CPF: 390.533.447-05", or need none.

A label that means nothing else is enough, because a mistyped number identifies someone nearly as well as a
correct one. A label that is also a word or a common acronym ("sin", "pan", "nie") counts only if
python-stdnum accepts the number. So does a number with no label, whose form must be its country's alone.
That library is imported when it is first needed.
"""

import re
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import re2

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Rule, Views

# The patterns in this block are valid in both RE2 and `re`.
_CLEAR_LABELS = (
    "cpf|dni|aadhaa?r|pesel|curp|nric|personnummer|f[oø]dselsnummer|henkil[oö]tunnus|burgerservicenummer"
    "|codice[ _-]?fiscale|steuer[ _-]?id|(?:resident|citizen)[ _-]?(?:id|identity|registration)"
    "|social[ _-]?insurance|kimlik|tckn|снилс|инн|nino|ni[ _-]?n(?:umber|o)|hkid|cnic|emirates[ _-]?id"
    "|c[eé]dula|s[eé]curit[eé][ _-]?sociale|(?:sozial|renten)versicherungsnummer|rodn[eé][ _-]?[cč][ií]slo"
)
_LABELS_WITHOUT_SPACES = (
    "身份[证證](?:件?[号號][码碼]?)?|身分證(?:字號)?|公民身份号码|マイナンバー|個人番号|주민(?:등록)?번호"
)
# Each ambiguous label, with the modules of python-stdnum that know its numbers.
_CHECKED_LABELS = {
    "nie": ["es.nie"],
    "nif": ["es.nif", "pt.nif"],
    "sin": ["ca.sin"],
    "pan": ["in_.pan"],
    "bsn": ["nl.bsn"],
    "nir": ["fr.nir"],
    "rut": ["cl.rut"],
    "tfn": ["au.tfn"],
    "cnp": ["ro.cnp"],
    "cpr": ["dk.cpr"],
    "ahv": ["ch.ssn"],
    "pps": ["ie.pps"],
    "oib": ["hr.oib"],
    "rrn": ["kr.rrn"],
}
# Forms that nothing else has, with the module that checks each.
_OWN_FORMS = {
    r"\d{3}\.\d{3}\.\d{3}-\d\d": "br.cpf",
    r"\d\d?\.\d{3}\.\d{3}-[\dK]": "cl.rut",
    r"756\.\d{4}\.\d{4}\.\d\d": "ch.ssn",
    r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]": "it.codicefiscale",
    r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d": "mx.curp",
}
_ACRONYMS = "|".join(_CHECKED_LABELS)
_SUFFIX = r"(?:[ _-]?(?:card|id|number|n[uú]mero|num|no|nr|n[º°])\.?){0,2}"
_GAP = r"""(?:[\s:=#>*"'\\()]|is|es|é|ist|est|是|为|は){0,8}"""
ANY_LABEL = rf"(?:{_CLEAR_LABELS}|(?:\b|_)(?:{_ACRONYMS})|{_LABELS_WITHOUT_SPACES}){_SUFFIX}"
_HINT = rf"{ANY_LABEL}{_GAP}[a-z]{{0,6}}[- ]?\d"

# A label starts a word, or a part of a name such as `customerCpf`.
_LABEL = (
    rf"(?:(?:(?<![^\W_])|(?<=[\u3040-\u9fff])|(?-i:(?<=[a-z])(?=[A-Z])))(?:{_CLEAR_LABELS})"
    rf"|(?<![^\W_])(?P<acronym>{_ACRONYMS})|{_LABELS_WITHOUT_SPACES}){_SUFFIX}"
)
_NUMBER = (
    r"(?!\d{4}-\d\d-\d\d(?!\d))(?:[A-Z]{0,6}-?|(?-i:[A-Z]{2} ))\d[A-Z\d]{0,19}+"
    r"(?:[-.+/][A-Z\d]{1,12}+| \d{2,6}+(?![:/])){0,6}+(?-i:(?<=\d\d \d\d) [A-D]\b)?(?![A-Z\d@])"
)
_LABELLED_NUMBER = regex(f"(?i){_LABEL}{_GAP}(?P<number>{_NUMBER})")
_KEY = regex(f"(?i){_LABEL}$")
_WHOLE_NUMBER = regex(f"(?i){_NUMBER}")


def _is_valid(label: str | None, number: str) -> bool:
    modules = _CHECKED_LABELS.get((label or "").lower())
    if modules is None:
        return len(number) >= 7 and sum(map(str.isdigit, number)) >= 6
    return len(number) >= 8 and any(import_module(f"stdnum.{name}").is_valid(number) for name in modules)


def is_key(key: str) -> bool:
    """Return whether a key, such as `cpf` or `aadhaar_number`, names a national identity number."""
    return bool(_KEY.search(key))


def fits(value: str, key: str) -> bool:
    """Return whether the whole of `value` is a number of the kind that `key` names."""
    label = _KEY.search(key)
    return bool(label and _WHOLE_NUMBER.fullmatch(value) and _is_valid(label["acronym"], value))


@cache
def _compiled_hint() -> Any:
    return re2.compile(f"(?i){_HINT}")


def _find(views: Views) -> Iterator[Finding]:
    text = views.plain.encode("utf-8", "replace").decode()  # RE2 cannot read lone surrogates
    # RE2 finds the labels many times faster than `re`, but cannot look around them.
    for hint in _compiled_hint().finditer(text):
        match = _LABELLED_NUMBER.match(text, hint.start() + hint[0].startswith("_"))
        if not match:
            continue
        number = match["number"]
        # The last groups may be an unrelated number that follows this one.
        while number and not _is_valid(match["acronym"], number):
            number = number.rpartition(" ")[0]
        if number:
            start = match.start("number")
            yield Finding(start, start + len(number), "ID_NUMBER")


def _find_unlabelled(form: str, module: str, views: Views) -> Iterator[Finding]:
    for match in re.finditer(rf"(?<![\w.-]){form}(?![\w-]|\.\d)", views.plain, re.ASCII):
        if import_module(f"stdnum.{module}").is_valid(match[0]):
            yield Finding(*match.span(), "ID_NUMBER")


RULES = [
    Rule(_HINT, _find),
    *(
        Rule(rf"\b(?-i:{form})", partial(_find_unlabelled, form, module))
        for form, module in _OWN_FORMS.items()
    ),
]
