"""Finds e-mail addresses and IP addresses.

Much else has the same shapes: `logo@2x.png`, a URL's user, a version with four parts, a C++ name.
A look-alike is spared only when its form or its surroundings say what it is.
"""

from collections.abc import Iterator
from functools import partial

from sayso.sanitize.cues import cue_before
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Rule, Views

# Scripts that put spaces between words. In the others, an address ends where the script changes.
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u05ea\udcc0-\udcff"
# A domain, but not the rest of `logo@2x.png`, `meet@5.pm` or `react@18.2.0`.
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
# After `ssh://deploy@example.com` the URL goes on. If a password and a host follow, the user was an address.
_LOGIN_GOES_ON = regex(r"(?::[^\s/@]{1,100}+)?@")


def _is_url_login(backwards: str, mailbox_length: int, text: str, end: int) -> bool:
    """Return whether the "@" separates a URL's login from its host."""
    if _URL_USER_BACKWARDS.match(backwards):
        return True
    follows_scheme = backwards.startswith("//:", mailbox_length)
    is_mailto = backwards.startswith("//:otliam", mailbox_length)
    return follows_scheme and not is_mailto and not _LOGIN_GOES_ON.match(text, end)


def _email_at(text: str, at: int, sign: str) -> Finding | None:
    domain = _DOMAIN.match(text, at + len(sign))
    if not domain or _FILE_TYPE.fullmatch(domain["top"] or ""):
        return None
    end = domain.end()
    # A pattern cannot match leftwards, so the text before the sign is reversed.
    backwards = text[at - 128 if at > 128 else 0 : at][::-1]
    mailbox = _MAILBOX_BACKWARDS.match(backwards)
    if not mailbox or mailbox[0] == "tig" or _CALL.match(text, end):  # "tig" is `git@`, reversed
        return None
    if sign == "@" and "//:" in backwards and _is_url_login(backwards, mailbox.end(), text, end):
        return None
    return Finding(at - mailbox.end(), end, "EMAIL")


def _emails(sign: str, views: Views) -> Iterator[Finding]:
    text = views.plain
    at = text.find(sign, views.start + 1)
    while at >= 0:
        if found := _email_at(text, at, sign):
            yield found
        at = text.find(sign, at + 1)


_OCTET = rb"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_DOTS = regex(rb"\.\d{1,3}\.\d{1,3}\.\d")
_IPV4 = regex(rb"(?<![a-z0-9])(?<![a-z0-9]\.)%b(?:\.%b){3}(?![a-z0-9]|\.\d)" % (_OCTET, _OCTET))
# Loopback, netmasks and whole networks are nobody's address. Nor is a round version, such as 4.5.0.0.
_NOBODYS = regex(rb"(?:0|127|224\.0|255)\.|\d+\.0\.0\.0|\d\.\d\.0\.0|\d+\.\d+\.0\.0/(?:\d|1[0-6])\b")
_AMOUNT_OR_FILE = regex(r"\d+(?:\.[1-9]\d\d){3}(?:,\d\d)? ?(?:€|EUR\b)|[\d.]+\.(?:tar|tgz|zip|jar|exe|msi)\b")

# Packages have set forms of name, with the version in a set place beside the processor's name.
_FOUR_PARTS = rb"\d{1,3}(?:\.\d{1,3}){3}"
_PROCESSOR = rb"(?:a[mr][dm]64|aarch64|arm(?:el|hf)?|x64|x86(?:_64)?|i[36]86|wow64|msil|neutral|noarch|all)"
_WINDOWS_PACKAGE_BEFORE = regex(rb"~%b~(?:[a-z]{2}-[a-z]{2})?~\Z" % _PROCESSOR)  # `pkg~arm64~en-US~N`
# `pkg_N-1_amd64.deb`, `pkg-N-1.el9.x86_64.rpm`, `Pkg_N_x64__publisher` and `pkg-N-py3-none-any.whl`.
_PACKAGE_FILE = regex(
    rb"(?<=[a-z0-9+][-_])%b(?:(?:[-+~][a-z0-9.+~]{1,30})?[._]%b(?:\.(?:u?deb|rpm|msix|appx)\b|__[a-z0-9]{13}\b)"
    rb"|-(?:py|cp)\d[\w.-]{1,80}\.whl\b)" % (_FOUR_PARTS, _PROCESSOR)
)

# The lower a number's parts are, the less evidence it takes to call it a version.
_WELL_KNOWN = rb"10\.|1\.2\.3\.4|1\.1\.1\.|1\.0\.0\.1\b|8\.8\.[48]\.|9\.9\.9\."
_LOW = regex(rb"(?!10\.)(?:[12]?\d\.\d\d?|(?:\d\d|1[0-5]\d)\.0)\.")  # one address in 20
_VERY_LOW = regex(rb"(?!%b)[012]?\d\.[012]?\d\.\d\d?\." % _WELL_KNOWN)  # one in 200
_LOWEST = regex(rb"(?!%b)\d\.\d\.\d\d?\.\d\d?\b" % _WELL_KNOWN)  # one in 4,000
# Evidence for a low number: `Chrome/`, `>= `, `pkg~~`, a heading, `pkg-N-linux`, `pkg_N_amd64`, `(N-1)`.
_IN_A_PACKAGE_NAME = regex(
    rb"(?<=[a-z]{2}/)|(?<=[=~<>]=)|(?<=[~<>]= )|(?<=<< |\(= |~> )|(?<=[~^])|(?<=## )|(?<=## \[)"
    rb"|(?<=[a-z0-9]-)[\d.]{7,15}[-.][a-z]|(?<=[a-z0-9]_)[\d.]{7,15}(?:-\w+)?_(?:a[mr][dm]64|x64|x86|all)"
    rb"|(?<=\()[\d.]{7,15}[-+~]\w[\w+~]*+[.)](?!\d+\.\d)|(?<=\[)[\d.]{7,15}\] - \d{4}-\d\d-\d\d(?![ t]\d)"
    rb"|\d\.[\d.]{5,13}[-+~]\w++(?!\.\d+\.)"
)
# Evidence for a very low number: a name before it, or a revision or a title after it.
_PREPOSITION = rb"(?:from|to|at|on|by|is|was|and|or|via|for|of) "
_NAME_BEFORE = regex(rb"(?:\b(?!%b)[a-z][\w+-]*+ \(?|[( ]\d:)\Z" % _PREPOSITION)
_REVISION_OR_TITLE = regex(r"[-+~]\w++(?!\.\d+\.)|\.? [A-Z][a-z]")
# Evidence for the lowest: brackets, a comment, a comparison, or the arc of X.500's object identifiers.
_ASIDE = regex(rb"(?<=\()|(?<=// )|(?<=# )|(?<=\* )|(?<=== )|2\.5\.(?:4|29)\.")


def is_package_version(views: Views, start: int) -> bool:
    """Return whether a number stands where a package's full name has its version, however high it is."""
    lower = views.lower
    if _PACKAGE_FILE.match(lower, start):
        return True
    return bool(_WINDOWS_PACKAGE_BEFORE.search(lower, max(start - 16, 0), start))


def _is_version(views: Views, start: int, end: int) -> bool:
    """Return whether four dotted numbers are a version or a section's number."""
    lower = views.lower
    if is_package_version(views, start):
        return True
    cue, direct = cue_before(views, start, ignored="")
    if direct and cue in ("ip", "version"):
        return cue == "version"
    if _LOW.match(lower, start) and (cue == "version" or _IN_A_PACKAGE_NAME.match(lower, start)):
        return True
    if cue == "ip" or not _VERY_LOW.match(lower, start):
        return False
    if _NAME_BEFORE.search(lower, max(start - 24, 0), start) or _REVISION_OR_TITLE.match(views.plain, end):
        return True
    return bool(_LOWEST.match(lower, start) and _ASIDE.match(lower, start))


def _ipv4(views: Views) -> Iterator[Finding]:
    lower = views.lower
    for dots in _DOTS.finditer(lower, views.start):
        match = _IPV4.search(lower, max(dots.start() - 3, 0), dots.end() + 8)
        if not match:
            continue
        start, end = match.span()
        if _NOBODYS.match(lower, start) or _AMOUNT_OR_FILE.match(views.plain, start):
            continue
        if not _is_version(views, start, end):
            yield Finding(start, end, "IP_ADDRESS")


# A cheap first look for IPv6: a double colon, or many groups.
_COLONS = regex(rb":(?:(?:[0-9a-f]{1,4}+:){0,6}+:(?:[0-9a-f]{1,4}+:){0,6}+|(?:[0-9a-f]{1,4}+:){6,}+)")
_ROUTED = rb"(?:2001|2[46a][01][0-9a-f]|fe80)"  # an opening that is telling whatever it runs into
_IPV6 = regex(
    rb"(?:(?<![a-z0-9_])(?:[0-9a-f]{1,4}|(?<![:\])>]))|%b)(?::[0-9a-f]{0,4}){2,7}(?![a-z0-9_(]|\.\d|:[0-9a-f:])"
    rb"|%b(?::[0-9a-f]{0,4}){2,7}(?<=:[0-9a-f]{4})" % (_ROUTED, _ROUTED)
)
# Slices, C++ names and byte dumps have no group like "2001" or "fe80".
_NOT_A_NAME = regex(rb"(?=[a-f]*\d)[2f]\w{3}:..|(?=(?:.*?:){3}).*?\b(?=[a-f]*\d)\w{3}")
_MULTICAST = regex(rb"ff0[1-5]::")  # a group, such as all routers, and not anyone's machine


def _ipv6(views: Views) -> Iterator[Finding]:
    for colons in _COLONS.finditer(views.lower, views.start):
        match = _IPV6.search(views.lower, max(colons.start() - 4, 0), colons.end() + 6)
        if not match:
            continue
        address = match[0] if match[0].endswith(b"::") else match[0].rstrip(b":")
        gaps = address.count(b"::")
        is_whole = (gaps == 1 and b":::" not in address) or (gaps == 0 and address.count(b":") == 7)
        if is_whole and _NOT_A_NAME.match(address) and not _MULTICAST.match(address):
            yield Finding(match.start(), match.start() + len(address), "IP_ADDRESS")


RULES = [
    Rule(r"\S@[^\s.@]+\.\S", partial(_emails, "@")),
    Rule(r"%40", partial(_emails, "%40")),
    Rule(r"\d\.\d{1,3}\.\d{1,3}\.\d", _ipv4),
    Rule(r"(?:[2f][0-9a-f]{3}|:[0-9a-f]+)::|::[0-9a-f]+:|(?::[0-9a-f]+){7}", _ipv6),
]
