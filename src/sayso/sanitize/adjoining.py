"""Numbers that run into a word or into each other, as they do in text taken from a page, a PDF or a table.

The other rules want a clear edge on each side of a value. Here a run of digits is cut into well-known shapes,
and those rules judge each piece as if it stood alone.
"""

from collections.abc import Callable

from sayso.sanitize.findings import Finding, Views, regex

Span = tuple[int, int]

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
HINT = "|".join(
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
    pieces = []
    while piece := _PIECE.match(text, start, end):
        pieces.append(piece.span(1))
        start = piece.end()
    return pieces


def _cut(views: Views, covered: bytearray, start: int, end: int) -> list[Span]:
    """The pieces of a run that may be values. `covered` marks what has been found already."""
    text, classes = views.plain, views.classes
    start -= text[start - 1 : start] in ("+", "(")
    leads = classes[max(start - 2, 0) : start].removesuffix(b"_").endswith(b"a")
    trails = classes[end : end + 2].removeprefix(b"_").startswith(b"a")
    in_part = covered.find(1, max(start - 1, 0), end + 1) >= 0
    if not (leads or trails or in_part):
        pieces = _pieces(text, start, end) if end - start > 16 else []
        return pieces if len(pieces) > 1 else []  # one that stands alone has been judged
    if classes[max(start - 2, 0) : start + 1] == b"0a+":
        return []  # an exponent
    if leads and text[start].isdigit() and not covered[start - 1]:
        if not _WORD_BEFORE.search(text, max(start - 41, 0), start):
            return []  # part of a hash or a code
        if 9 <= end - start <= 11 and text[start:end].isdigit() and not trails:
            return [(start, end)]  # the word may be its label
    if trails and not covered[end] and not _WORD_AFTER.match(text, end):
        return []
    # A value of no set length, such as a key, may have swallowed part of its neighbour.
    first, last = covered.find(0, start, end), covered.rfind(0, start, end)
    bounds = [(start, end), (start, classes.rfind(b"0", start, last + 1) + 1)]
    bounds += [(inside, end) for inside in range(max(first - _LONGEST, start + 1), first + 1)]
    return next(filter(None, (_pieces(text, *span) for span in bounds)), [])


def find(
    views: Views,
    findings: list[Finding],
    is_hinted: Callable[[str], bool],
    judge: Callable[[str], list[Finding]],
) -> list[Finding]:
    """The values in each run of digits that the findings leave unexplained."""

    def type_of(text: str) -> str | None:
        return next((found.type for found in judge(text) if found.end == len(text)), None)

    text, covered, values = views.plain, bytearray(len(views.plain) + 1), []
    known = {(found.start, found.end): found.type for found in findings}
    for found in findings:
        covered[found.start : found.end] = b"\1" * (found.end - found.start)
    for run in _RUN.finditer(views.classes):
        start, end = run.span()
        is_open = covered.find(0, start, end) >= 0 and is_hinted(text[max(start - 8, 0) : end + 8])
        if not is_open or not (pieces := _cut(views, covered, start, end)):
            continue
        start, texts = pieces[0][0], [text[start:end] for start, end in pieces]
        if start <= run.start() and not covered[start - 1]:
            texts[0] = f"{text[max(start - 24, 0) : start]} {texts[0]}"  # with its cue
        types = [known.get(piece) or type_of(spelled) for piece, spelled in zip(pieces, texts, strict=True)]
        for at, type in enumerate(types):  # one piece among many may pass a check by chance
            is_borne_out = len(types) == 1 or any(types[max(at - 1, 0) : at] + types[at + 1 : at + 2])
            if type and is_borne_out and pieces[at] not in known:
                values.append(Finding(*pieces[at], type))
    return values
