"""Reads the words before a number, which often say what it is: "call me on", "card", "order".

Such a word is a cue. Only the few words just before the number count, and a placeholder is never a cue.
A cue that spares a number must be a word that cannot describe a person.
"""

from functools import lru_cache

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import PLACEHOLDER, Views

_WINDOW = 56  # characters before the number
_MAX_WORDS = 10
# Looking for one byte's value is faster than looking for a string of one byte.
_BRACKET = ord("]")
_HASH = ord("#")
_NOT_ASCII = ord("?")  # as `Views.lower` writes it


def _word_byte(byte: int) -> int:
    """Keep a letter. A digit becomes "0", a letter outside ASCII "_", and anything else a space."""
    character = bytes([byte])
    if character.islower():
        return byte
    if character.isdigit():
        return ord("0")
    return ord("_" if byte == _NOT_ASCII else " ")


_AS_WORDS = bytes(map(_word_byte, range(256)))
# The words of each kind of cue, as patterns. In them, "_" is a letter outside ASCII.
_WORDS = {
    "filler": """is was are its new s es est ist lautet td th tr b dt dd span strong type str string value
        text primary secondary alternate main direct line registered required optional support team""",
    "number": "no nr num numbers? n[u_]m[e_]ro? nummer n",
    # These join a cue to its value in "call me on N", but not in "charge the order to N". So do numbers.
    "link": """a the my our your his her their me us him them at on to or of as from under via be has
        de del di du unter au al op oss p mich uns nous""",
    "phone": r"""\w*phones?(?:n[ou]\w*)? pho?ne\w* t[e_]?l tlf tfno t[e_]l[e_]?(?:f|ph)\w* fone ph mob cell
        m[o_][bv]i[el]\w* cell?ulai?r\w* \w*fax whatsapp sms \w*(?:hot|help|land)line msisdn handy\w* gsm
        rufnummer portable""",
    "call": r"""call(?:s|ed|ing|back)? dial(?:l?ed)? ring reach(?:ed|able)? [ck]onta[ckt]?t\w* answer(?:ing)?
        messages desk office home r?appel\w* joi(?:ndre|gnable) ll[a_]m\w* (?:an)?ruf\w* erreich\w* bereik\w*
        bel(?:len)? chiam\w* ligue texting buzz [ei]nquiries r_ckfragen ringa? zadzwo\w*""",
    "card": r"""(?:credit|debit|payment|bank)?cards?(?:n[ou]\w*)? ccn? ccnum\w* pan visa mastercard amex
        express discover diners jcb maestro unionpay \w*kaa?rt[aey]?n?(?:nummer|nr)? cart(?:[ae]|_o) tarjeta
        (?:kredit|bank)?kort(?:n\w*)?""",
    "ssn": r"ssn\w* ss social security \w*socialsecurity\w* itin tin taxpayer",
    "ip": r"""ips? ipv \w*addr(?:ess)? host\w* client server gateway dns peer proxy ping\w* nameserver\w*
        resolver src dst source remote origin user visitor login connect\w* block\w* bann?(?:ed)? allow\w*
        deny ssh""",
    "version": r"""v ver \w*versi[o_]n\w* release\w* build firmware driver kernel rev revision upgrad\w*
        bump\w* patch sections? sec clause chapter paragraph appendix annex table figure rfc oid sdk
        objectidentifier""",
    # Only these rule out a clear phone number, SSN or card, so none may be said of a person or a contact.
    "thing": r"""orders?(?:id|n[ou]\w*)? invoice\w* tracking\w* shipment parcel sku seri(?:al|en)\w* isbn
        issn imei ean upc gtin barcode ticket catalog\w* po rma trace(?:id)? seq nonce \w*timestamp epoch
        bytes checksums? crc inode pid doi ndc usps fedex dhl bestel(?:l?ung\w*|l?n[ru]\w*)? rechnung\w*
        sendung\w* arti[ck][el]{2}(?:n[ru]\w*)? commande pedido fa[ckt]tu+r\w* docket patent awb waybill
        consignment pallet voucher coupon apn nsn pmid orcid iccid auftrags?(?:n[ru]\w*)? ordine encomenda
        rastre\w* colis blk cve""",
    # Ordinary words, which name a thing if "number" follows: "case no. N", but not "just in case: N".
    "numbered": "case part item product model lot batch job",
    # These rule out only a number that has no clear shape.
    "id": """ids? uid identity ref r[e_]f[e_]rence code confirmation booking reservation transaction txn
        request session receipt policy claim account acct error range seed sequence ts offset size count total
        hash""",
}
_KINDS = [(kind, regex("|".join(words.split()))) for kind, words in _WORDS.items()]
_IN_OTHER_SCRIPTS = regex(
    "(?:(?P<phone>电话|手机|電話|携帯|전화|[Тт]ел|هاتف)|(?P<card>卡|カード|카드|[Кк]арт)"
    "|(?P<thing>订单|单号|注文(?!者)|型番|주문(?!자)|[Зз]аказ(?!чик)|[Аа]ртикул))[^0-9]{0,6}$"
)
# Phrases that announce a phone number, and the initials in a signature.
_OWN_NUMBER = regex(
    rb"(?:(?:my|her|his|our) (?:new )?number(?: is(?: now)?|'s|:|(?: has)? changed to)?"
    rb"|text (?:me|us)(?: at| on)?|(?:a|can|please|or) text(?: to)?|[\n|] ?[tmpf]:) $"
)
_OWN_WORDS = frozenset(b"number text t m p f".split())
_CLAUSE_ENDS = regex(rb"(?:[,;!]|[a-z]{4}\.)\s*+$")
NOT_PERSONAL = ("thing", "id", "version")


@lru_cache(maxsize=4096)
def _kind(word: bytes) -> str | None:
    name = word.decode().rstrip("0").strip("_")
    if not name:
        return "link" if word.endswith(b"0") else "filler"
    return next((kind for kind, words in _KINDS if words.fullmatch(name)), None)


def cue_before(views: Views, offset: int, ignored: str = "ip") -> tuple[str | None, bool]:
    """Return the kind of the nearest cue before `offset`, or None, and whether that cue is direct.

    A direct cue speaks of this very number, as in "phone: N". In "the phone was sold for N" it does not.
    Words of the `ignored` kind are passed over, so that "user" does not hide a "phone" before it.
    """
    start = offset - _WINDOW if offset > _WINDOW else 0
    before = views.lower[start:offset]
    if _BRACKET in before:  # a placeholder such as "[PHONE]" says nothing of the number after it
        for placeholder in PLACEHOLDER.finditer(views.raw, max(start - _WINDOW, 0), offset):
            before = views.lower[max(start, placeholder.end()) : offset]
    ends_in_other_script = _NOT_ASCII in before and _NOT_ASCII in before[-8:]
    if ends_in_other_script and (word := _IN_OTHER_SCRIPTS.search(views.raw, start, offset)):
        return word.lastgroup, True
    words = before.translate(_AS_WORDS).split()[: -_MAX_WORDS - 1 : -1]  # the nearest comes first
    if not _OWN_WORDS.isdisjoint(words[:4]) and _OWN_NUMBER.search(before[-28:]):
        return "call", True

    # Walk back from the number. These record what has been passed on the way.
    direct = True  # no unrelated word
    saw_link = False  # a word such as "to" or "my"
    saw_id = False  # a word such as "id" or "reference"
    saw_number = _HASH in before and _HASH in before[-4:]  # "number", "no." or "#"
    for kind in map(_kind, words):
        if not saw_id and (kind is None or kind == ignored):
            direct = False
            continue
        if kind == "filler":
            continue
        if kind == "number":
            saw_number = True
            continue
        if kind == "numbered":
            saw_number |= saw_id
            kind = "thing" if saw_number and direct and not saw_link else None
        if saw_id:  # "order id" and "card id" say more than "id"
            return (kind if kind in ("thing", "card", "ssn", "phone") else "id"), True
        if kind is None:
            direct = False
        elif kind == "link":
            saw_link = True
        elif kind == "id" and direct and not saw_link:
            saw_id = True
        elif kind == "thing" and _CLAUSE_ENDS.search(before[-8:]):  # "Thanks for your order. N"
            return kind, False
        else:
            return kind, direct and not (saw_link and kind in NOT_PERSONAL)
    return ("id", True) if saw_id else (None, False)
