"""What the words before a number say about it: "call me on", "card", "order"."""

from functools import lru_cache

from sayso.sanitize.findings import PLACEHOLDER, Views, regex

_WINDOW = 56
_AS_WORDS = bytes(b if 97 <= b <= 122 else 48 if 48 <= b <= 57 else 95 if b == 63 else 32 for b in range(256))
# In these patterns "_" is a letter outside ASCII.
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
        objectidentifier changelog installed""",
    "thing": r"""orders?(?:id|n[ou]\w*)? invoice\w* tracking\w* shipment parcel sku part seri(?:al|en)\w* isbn
        issn imei ean upc gtin barcode ticket item product model lot batch catalog\w* po rma job trace\w* seq
        seed sequence nonce \w*timestamp ts epoch offset size bytes count total checksum crc hash inode pid
        doi ndc usps fedex dhl bestel\w* rechnung\w* sendung\w* arti[ck]\w* commande pedido fa[ckt]tu+r\w*
        case docket patent awb waybill consignment manifest container pallet voucher coupon promo drawing
        asset apn nsn pmid orcid iccid vin wo ledger gl experiment sample specimen reading routes? resolution
        dimensions coordinates winning lottery scores? dump latency duration elapsed [mn]s counter balance
        amount revenue population span offsets checksums? auftrag\w* ordine encomenda rastre\w* seguimiento
        suivi colis r_f_rence kunden(?:nummer|nr) ordernummer tag points claim policy""",
    # Things, if "number" follows: "file no. N", but not "the phone on file is N".
    "numbered": """file permit registration certificate contract document form record report project quote
        application member(?:ship)? loyalty customer vendor supplier employee student badge flight train
        meter unit stock inventory purchase sales delivery incident issue entry run test check cheque
        message event tweet post""",
    "id": """ids? uid identity ref reference code confirmation booking reservation transaction txn
        request session receipt account acct error range""",
}
_KINDS = [(kind, regex("|".join(words.split()))) for kind, words in _WORDS.items()]
_IN_OTHER_SCRIPTS = regex(
    "(?:(?P<phone>电话|手机|電話|携帯|전화|[Тт]ел|هاتف)|(?P<card>卡|カード|카드|[Кк]арт)"
    "|(?P<thing>订单|单号|编号|注文|型番|주문|[Зз]аказ|[Аа]ртикул))[^0-9]{0,6}$"
)
# Phrases that announce a phone number, and the initials in a signature.
_OWN_NUMBER = regex(
    rb"(?:(?:my|her|his|our) (?:new )?number(?: is(?: now)?|'s|:|(?: has)? changed to)?"
    rb"|text (?:me|us)(?: at| on)?|(?:a|can|please|or) text(?: to)?|[\n|] ?[tmpf]:) $"
)
_OWN_WORDS = frozenset(b"number text t m p f".split())
NOT_PERSONAL = ("thing", "id", "version")


@lru_cache(maxsize=4096)
def _kind(word: bytes) -> str | None:
    name = word.decode().rstrip("0").strip("_")
    if not name:
        return "link" if word.endswith(b"0") else "filler"
    return next((kind for kind, words in _KINDS if words.fullmatch(name)), None)


def cue_before(views: Views, offset: int) -> tuple[str | None, bool]:
    """The kind of the nearest telling word, and whether it speaks directly of what is at `offset`."""
    start = offset - _WINDOW if offset > _WINDOW else 0
    before = views.lower[start:offset]
    if 93 in before:  # "]": a placeholder such as "[PHONE]" says nothing of the number after it
        for placeholder in PLACEHOLDER.finditer(views.raw, max(start - _WINDOW, 0), offset):
            before = views.lower[max(start, placeholder.end()) : offset]
    if (
        63 in before and 63 in before[-8:] and (word := _IN_OTHER_SCRIPTS.search(views.raw, start, offset))
    ):  # "?"
        return word.lastgroup, True
    words = before.translate(_AS_WORDS).split()[:-11:-1]
    if not _OWN_WORDS.isdisjoint(words[:4]) and _OWN_NUMBER.search(before[-28:]):
        return "call", True
    direct, linked, is_id, is_numbered = True, False, False, 35 in before and 35 in before[-4:]  # "#"
    for kind in map(_kind, words):
        if kind is None and not is_id:
            direct = False
            continue
        if kind == "filler":
            continue
        if kind == "number":
            is_numbered = True
            continue
        if kind == "numbered":
            is_numbered |= is_id
            kind = "thing" if is_numbered and direct and not linked else None
        if is_id:  # "order id" and "card id" say more than "id"
            return (kind if kind in ("thing", "card", "ssn", "phone") else "id"), True
        if kind is None:
            direct = False
        elif kind == "link":
            linked = True
        elif kind == "id" and direct and not linked:
            is_id = True
        else:
            return kind, direct and not (linked and kind in NOT_PERSONAL)
    return ("id", True) if is_id else (None, False)
