"""E-mail addresses and IP addresses."""

from collections.abc import Iterator
from functools import partial

from sayso.sanitize.cues import cue_before
from sayso.sanitize.findings import Finding, Rule, Views, regex

# Scripts that put spaces between words. In the others, an address ends where the script changes.
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u05ea\udcc0-\udcff"
_DOMAIN = regex(
    rf"(?![234]x\.|\d\d?\.[ap]m\b|v?\d++\.[\dx])(?:[{_LETTER}0-9][{_LETTER}0-9-]{{0,62}}+\.){{1,8}}(?P<top>xn--[a-z0-9-]{{2,40}}|[{_LETTER}]{{2,24}}+)"
    r"|(?![ -~]{2})(?:\w{1,63}+\.){1,8}[^\W\d_]{2,8}\b|\w{1,63}+\.[^\W -~]{2,8}\b"
)
_MAILBOX_BACKWARDS = regex(
    rf"[{_LETTER}0-9_+-](?:[{_LETTER}0-9_%+-]|\.(?=[{_LETTER}0-9_])|'(?=[A-Za-z]\b))*+|\w+"
)
_URL_USER_BACKWARDS = regex(r"[^\s/:?\"',]*+:[^\s/\"',]*+//:")
_CALL = regex(r"(?<!\...)(?<!(?i:com|org|net|edu|gov))\(")  # as in `w@np.linalg.inv(m)`
_FILE_TYPE = regex("png|jpe?g|gif|svg|webp|ico|css|[jt]sx?|json|txt|html|ya?ml|service|socket|tgz|patch|T")


def _emails(sign: str, views: Views) -> Iterator[Finding]:
    text = views.plain
    at = text.find(sign, views.start + 1)
    while at >= 0:
        domain = _DOMAIN.match(text, at + len(sign))
        if domain and not _FILE_TYPE.fullmatch(domain["top"] or ""):
            before, end = text[at - 128 if at > 128 else 0 : at][::-1], domain.end()
            mailbox = _MAILBOX_BACKWARDS.match(before)
            is_login = sign == "@" and "//:" in before and _URL_USER_BACKWARDS.match(before)
            if mailbox and not is_login and mailbox[0] != "tig" and not _CALL.match(text, end):
                yield Finding(at - mailbox.end(), end, "EMAIL")
        at = text.find(sign, at + 1)


_OCTET = rb"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_DOTS = regex(rb"\.\d{1,3}\.\d{1,3}\.\d")
_IPV4 = regex(rb"(?<![a-z0-9])(?<![a-z0-9]\.)%b(?:\.%b){3}(?![a-z0-9]|\.\d)" % (_OCTET, _OCTET))
# Loopback, netmasks and networks are nobody's address; nor is a number written as a product's version.
_NOBODYS = regex(rb"(?:0|127|224\.0|255)\.|\d+\.0\.0\.0|\d\.\d\.0\.0")
_AMOUNT_OR_FILE = regex(r"\d+(?:\.[1-9]\d\d){3}(?:,\d\d)? ?(?:€|EUR\b)|[\d.]+\.(?:tar|tgz|zip|jar|exe|msi)\b")
_PRODUCT = regex(rb"(?<=[a-z]{2}/)|(?<=[=~<>]=)|(?<=[a-z0-9]-)(?=[\d.]{7,15}[-.][a-z])")
# So low a number is one address in two hundred. After a name, before a revision, or as a heading, it is none.
_VERY_LOW = regex(rb"(?!10\.|1\.2\.3\.4|([189])\.\1\.)[012]?\d\.[012]?\d\.\d\d?\.")
_NAME_BEFORE = regex(rb"(?:\b(?!(?:from|to|at|on|by|is|was|and|or|via|for|of) )[a-z][\w+-]*+ \(?|[( ]\d:)\Z")
_REVISION_OR_TITLE = regex(r"[-+~]\w++(?!\.\d+\.)|\.? [A-Z][a-z]")
_LOW_VERSION = regex(rb"(?!10\.)(?:[12]?\d\.\d\d?|(?:\d\d|1[0-5]\d)\.0)\.")


def _ipv4(views: Views) -> Iterator[Finding]:
    lower = views.lower
    for dots in _DOTS.finditer(lower, views.start):
        match = _IPV4.search(lower, max(dots.start() - 3, 0), dots.end() + 8)
        if not match or _NOBODYS.match(match[0]) or _AMOUNT_OR_FILE.match(views.plain, match.start()):
            continue
        start, end = match.span()
        cue, direct = cue_before(views, start, ignored="")
        is_version = bool(_LOW_VERSION.match(match[0]) and (cue == "version" or _PRODUCT.match(lower, start)))
        if cue != "ip" and not is_version and _VERY_LOW.match(match[0]):
            is_named = _NAME_BEFORE.search(lower, max(start - 24, 0), start)
            is_version = bool(is_named or _REVISION_OR_TITLE.match(views.plain, end))
        if (cue == "ip" and direct) or not (is_version or (cue == "version" and direct)):
            yield Finding(start, end, "IP_ADDRESS")


_COLONS = regex(rb":(?:(?:[0-9a-f]{1,4}+:){0,6}+:(?:[0-9a-f]{1,4}+:){0,6}+|(?:[0-9a-f]{1,4}+:){6,}+)")
_ROUTED = rb"(?:2001|2[46a][01][0-9a-f]|fe80)"  # an opening that is telling whatever it runs into
_IPV6 = regex(
    rb"(?:(?<![a-z0-9_])(?:[0-9a-f]{1,4}|(?<![:\])>]))|%b)(?::[0-9a-f]{0,4}){2,7}(?![a-z0-9_(]|\.\d|:[0-9a-f:])"
    rb"|%b(?::[0-9a-f]{0,4}){2,7}(?<=:[0-9a-f]{4})" % (_ROUTED, _ROUTED)
)
# Slices, C++ names and byte dumps have no group like "2001" or "fe80".
_NOT_A_NAME = regex(rb"(?=[a-f]*\d)[2f]\w{3}:..|(?=(?:.*?:){3}).*?\b(?=[a-f]*\d)\w{3}")


def _ipv6(views: Views) -> Iterator[Finding]:
    for colons in _COLONS.finditer(views.lower, views.start):
        if match := _IPV6.search(views.lower, max(colons.start() - 4, 0), colons.end() + 6):
            address = match[0] if match[0].endswith(b"::") else match[0].rstrip(b":")
            is_whole = address.count(b"::") == 1 or (address.count(b":") == 7 and b"::" not in address)
            if is_whole and _NOT_A_NAME.match(address):
                yield Finding(match.start(), match.start() + len(address), "IP_ADDRESS")


RULES = [
    Rule(r"\S@[^\s.@]+\.\S", partial(_emails, "@")),
    Rule(r"%40", partial(_emails, "%40")),
    Rule(r"\d\.\d{1,3}\.\d{1,3}\.\d", _ipv4),
    Rule(r"(?:[2f][0-9a-f]{3}|:[0-9a-f]+)::|::[0-9a-f]+:|(?::[0-9a-f]+){7}", _ipv6),
]
