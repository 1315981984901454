"""Finds numbers that run into a word or into each other, as in text taken from a page, a PDF or a table.

The other rules want a clear edge on each side of a value. Here a run of digits is cut into well-known shapes,
and those rules judge each piece as if it stood alone. Hashes and encoded data must never be cut.
"""

from collections.abc import Callable

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Span, Views
from sayso.sanitize.network import is_package_version

# Patterns to both RE2 and `re`.
_GROUPED = "|".join(
    [
        r"[2-6]\d{3}(?: \d{4} \d{4} |-\d{4}-\d{4}-)\d{4}|3\d{3}[- ]\d{6}[- ]\d{5}",  # cards
        r"\d{3}(?:-\d\d-| \d\d )\d{4}",  # social security numbers, and then phone numbers
        r"(?:1[- ])?(?:\(\d{3}\) ?\d{3}[- ]|\d{3}-\d{3}-|\d{3}\.\d{3}\.|[2-9]\d\d [2-9]\d\d )\d{4}",
        r"0[1-9](?:(?: \d\d){4}|\d{0,2} \d{3,4} \d{4}|\d{0,2}-\d{3,4}-\d{4}|\d{1,3} \d{6,8})",
    ]
)
_ABROAD = r"\+[1-9](?:[- ()]{0,2}\d){9,12}"
_IP = r"[1-9]\d{1,2}(?:\.(?:2[0-5]\d|1?\d?\d)){3}"
_CARD = r"3[47]\d{13}|[2-6]\d{15}"
_GAP = "[-._/ ]{0,2}"
# Nine digits or an IP address. Whatever `CLOSER_HINT` matches holds one or the other.
HINT = r"\d(?:[-. ()]{0,2}\d){8}|\d\.\d{1,3}\.\d{1,3}\.\d"
CLOSER_HINT = "|".join(
    [
        rf"[g-z][a-f]{{0,3}}_?(?:{_GROUPED}|{_ABROAD}|{_IP})",  # after a word, but not within a hash
        r"(?:\b|_|[a-z]{5})[a-z]*[g-z][a-f]{0,3}_?\d{9}",  # nor within an IBAN
        rf"(?:\d{{15}}|{_IP})_?[a-f]{{0,3}}[g-z]|{_ABROAD}[-_]?[a-wyz_]",  # before one; "x" is an extension
        rf"(?:{_GROUPED})(?:[^\Wx]|x\D|{_GAP}[(+]?\d)",  # before anything
        rf"(?:[a-z.]\d?|\d \d|\d{{3}})\d{_GAP}(?:{_GROUPED}|{_ABROAD})",  # after the end of another value
        rf"(?:{_CARD}|{_ABROAD}|{_IP}){_GAP}(?:\d{{9}}|{_IP})|\d{{4}}(?:\.\d{{1,3}}){{3}}",
    ]
)
_SHAPE = f"(?:{_GROUPED}|{_ABROAD}|{_IP}|{_CARD})"
_LONGEST = 20  # characters of a shape
_RUN = regex(rb"0(?=[-._ +0]{6})(?:[-._ +]{0,3}+0){4,}+")  # in `Views.classes`
# A shape counts if the run ends with it or soon after, or goes on in shapes.
_PIECE = regex(rf"(?a){_GAP}({_SHAPE})(?=(?:{_GAP}{_SHAPE})?\Z|(?:{_GAP}{_SHAPE}){{2}})")
_WORD_BEFORE = regex(r"(?<![A-Za-z0-9])(?![a-fA-F]+\Z)[A-Za-z]{2,40}+_?\Z|(?:[A-Z][a-z]{2,}|[a-z]{5})\Z")
_WORD_AFTER = regex(r"_[A-Za-z]|(?![a-fA-F]++(?![g-zG-Z]))(?:[A-Za-z]{2,}+(?![0-9+/=])|[A-Z]?[a-z]{3})")


def _pieces(text: str, start: int, end: int) -> list[Span]:
    """Cut `text[start:end]` into well-known shapes, from the left, for as long as that works."""
    pieces = []
    while piece := _PIECE.match(text, start, end):
        pieces.append(piece.span(1))
        start = piece.end()
    return pieces


def _cut(views: Views, covered: bytearray, start: int, end: int) -> list[Span]:
    """Return the pieces of a run of digits that may be values. `covered` marks what was found already."""
    text = views.plain
    classes = views.classes
    if text[start - 1 : start] in ("+", "("):
        start -= 1
    letter_before = classes[max(start - 2, 0) : start].removesuffix(b"_").endswith(b"a")
    letter_after = classes[end : end + 2].removeprefix(b"_").startswith(b"a")
    touches_a_finding = covered.find(1, max(start - 1, 0), end + 1) >= 0

    if not (letter_before or letter_after or touches_a_finding):
        pieces = _pieces(text, start, end) if end - start > 16 else []
        return pieces if len(pieces) > 1 else []  # a single piece with clear edges has been judged already
    if classes[max(start - 2, 0) : start + 1] == b"0a+":
        return []  # an exponent
    if letter_before and text[start].isdigit() and not covered[start - 1]:
        if not _WORD_BEFORE.search(text, max(start - 41, 0), start):
            return []  # part of a hash or a code
        if 9 <= end - start <= 11 and text[start:end].isdigit() and not letter_after:
            return [(start, end)]  # the word may be its label
    if letter_after and not covered[end] and not _WORD_AFTER.match(text, end):
        return []

    # A value of no set length, such as a key, may have swallowed part of its neighbour. So try the whole
    # run, then the run without its covered end, and then each start within its covered beginning.
    first_free = covered.find(0, start, end)
    last_free = covered.rfind(0, start, end)
    spans = [(start, end), (start, classes.rfind(b"0", start, last_free + 1) + 1)]
    spans += [(inside, end) for inside in range(max(first_free - _LONGEST, start + 1), first_free + 1)]
    for span in spans:
        if pieces := _pieces(text, *span):
            return pieces
    return []


def find(
    views: Views,
    findings: list[Finding],
    has_hint: Callable[[str], bool],
    scan: Callable[[str], list[Finding]],
) -> list[Finding]:
    """Return the values in each run of digits that `findings` leave unexplained.

    `has_hint` says whether `CLOSER_HINT` occurs in a text, and `scan` runs the other rules on one.
    """

    def type_at_end(text: str) -> str | None:
        return next((found.type for found in scan(text) if found.end == len(text)), None)

    text = views.plain
    known = {(found.start, found.end): found.type for found in findings}
    covered = bytearray(len(text) + 1)
    for found in findings:
        covered[found.start : found.end] = b"\1" * (found.end - found.start)

    values = []
    for run in _RUN.finditer(views.classes):
        start, end = run.span()
        if covered.find(0, start, end) < 0 or not has_hint(text[max(start - 8, 0) : end + 8]):
            continue
        pieces = _cut(views, covered, start, end)
        if not pieces:
            continue
        texts = [text[piece_start:piece_end] for piece_start, piece_end in pieces]
        first = pieces[0][0]
        if first <= start and not covered[first - 1]:
            texts[0] = f"{text[max(first - 24, 0) : first]} {texts[0]}"  # with the words that may label it
        types = [known.get(piece) or type_at_end(alone) for piece, alone in zip(pieces, texts, strict=True)]
        for index, type in enumerate(types):
            # One piece among many may pass a check by chance, so a neighbour must be a value too.
            neighbours = types[max(index - 1, 0) : index] + types[index + 1 : index + 2]
            if type == "IP_ADDRESS" and is_package_version(views, pieces[index][0]):
                continue
            if type and pieces[index] not in known and (not neighbours or any(neighbours)):
                values.append(Finding(*pieces[index], type))
    return values
