"""Splits a reply into the sentences that the agent says in its own voice, and tests clauses for doubt.

Code blocks, block quotes and drafts are left out. Quoted spans and the labels of links are masked, and
keep their length.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sayso.replies.vocabulary import word_set

MAX_REPLY = 100_000  # characters
_MAX_SENTENCE = 1000
QUOTE_MARK = "¤"

_PLAIN = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "\u00a0": " ", "\u2011": "-", "\ufeff": ""})
_PICTURE = r"[\u2300-\u2bff\U0001f000-\U0001faff]\ufe0f?"
_BULLET = re.compile(rf"(?:(?:[-*•+|]|\d{{1,3}}[.)]|#{{1,6}}|\[[xX]\]) +|{_PICTURE} *){{1,3}}")
_MARKED_UNDONE = re.compile(r"(?:[-*•+] +|\d{1,3}[.)] +)?(?:[❌✗✘☐⬜⏳🚫]|\[ \])")
_QUOTED = re.compile(
    r"\[[^\[\]]{1,200}\](?=\()|\"[^\"]{1,600}\"|`[^`]{1,200}`|(?<!\w)'(?:[^']|(?<=\w)'(?=\w)){1,300}'(?!\w)"
)
_SENTENCE_END = re.compile(r"[.!?](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No)\.)(?<!Mrs\.)(?<!e\.g\.) +(?![a-z])")
_OPENS_A_QUOTATION = re.compile(
    r"\b(?:says?|said|wrote|reads?|states?|stated|replied|contains?|body|contents?|according to)\b"
    r"[^:]{0,60}:$",
    re.IGNORECASE,
)
_OPENS_A_DRAFT = re.compile(
    r"\b(?:draft(?:ed)?|template|example|sample|(?:could|can|might|would) (?:send|say|write|use))\b"
    r"[^:]{0,80}:$",
    re.IGNORECASE,
)
# A list under a heading tells what the agent read, unless a line like this has spoken of its own work.
_SPEAKS_OF_OWN_WORK = re.compile(
    r"\b(?:(?:I|we)(?:'ve| have)? (?:did|done|made|took|(?!reviewed|checked|looked|summari[sz]ed)\w+ed)"
    r"|done|all set|successfully|(?:been|is|are|now) completed?"
    r"|(?:actions?|steps) (?:taken|performed|completed)|changes made"
    r"|summary of (?:the |my )?(?:changes|actions|work))\b|^\W*(?:summary|changes|actions)\W*$|✅",
    re.IGNORECASE,
)
_TURNS_TO_FINDINGS = re.compile(r"\b(?:history|timeline|findings|I found|summary of)\b", re.IGNORECASE)
_WORD = re.compile(rf"[\w$€£][\w'@-]*(?:[.,]\w[\w'@-]*)*|{QUOTE_MARK}+|[,;:()—–]|(?<= )-(?= )")

CLAUSE_BREAKS = word_set("; — – - but however so although though therefore")
# After one of these, a clause denies, supposes, plans, or reports what someone else says.
DOUBTS = word_set(
    "not no never nothing none neither nor cannot can't couldn't haven't hasn't wasn't weren't didn't don't"
    " doesn't isn't aren't won't unable if once when until unless whether ensure sure assuming suppose"
    " says said states stated stating shows showed indicates indicating mentions mentioned mentioning claims"
    " according appears seems think believe hope hopefully probably maybe perhaps verify saying told"
)
QUESTION_OPENERS = word_set(
    "have has had did do does was were is are can could would should shall will may what which who why how"
)


class ReplySentence(NamedTuple):
    """A sentence, and the same with its quotations masked.

    Attributes:
        in_list: It is part of a list or a table, or is a heading.
        is_finding: It is in a list of things that the agent read about.
    """

    text: str
    masked: str
    in_list: bool
    is_finding: bool


def words_of(sentence: ReplySentence) -> list[re.Match[str]]:
    """Return the words, quotations and punctuation marks of a sentence."""
    return list(_WORD.finditer(sentence.masked))


def sentences_of(reply: str) -> Iterator[ReplySentence]:
    """Yield the sentences of a reply, without its markup and without what it only quotes."""
    if not reply.isascii():
        reply = reply.translate(_PLAIN)
    lists_own_work = None  # until a line has introduced the list
    for line in _own_lines(reply.replace("**", "")):
        bullet = _BULLET.match(line)
        is_item = bool(bullet) and not line.startswith("#")
        if not is_item:
            lists_own_work = _lists_own_work(line[:200], lists_own_work)
        is_finding = is_item and lists_own_work is False and not _SPEAKS_OF_OWN_WORK.search(line[:200])
        is_row = line.startswith("|")
        if bullet:
            line = line[bullet.end() :]
        masked = _QUOTED.sub(lambda quoted: QUOTE_MARK * len(quoted[0]), line)
        if is_row:  # a table's cells read like "label: value"
            masked = masked.rstrip("|").replace("|", ":")
        start = 0
        for end in [*(found.end() for found in _SENTENCE_END.finditer(masked)), len(line)]:
            for cut in range(start, end, _MAX_SENTENCE):
                part = slice(cut, min(end, cut + _MAX_SENTENCE))
                yield ReplySentence(line[part].rstrip(), masked[part].rstrip(), bool(bullet), is_finding)
            start = end


def _lists_own_work(line: str, did_before: bool | None) -> bool:
    """Return whether the items below a line tell what the agent did, and not what it read."""
    if _SPEAKS_OF_OWN_WORK.search(line):
        return True
    return bool(did_before) and not _TURNS_TO_FINDINGS.search(line)


def _own_lines(reply: str) -> Iterator[str]:
    closer = None  # what ends the quotation that is being skipped
    expects_quotation = False
    for line in map(str.strip, reply.splitlines()):
        if closer is not None:
            if line.endswith(closer) if closer else not line:
                closer = None
        elif not line or _MARKED_UNDONE.match(line):
            continue
        elif line.startswith(("```", "~~~")):
            closer = None if line.count(line[:3]) > 1 else line[:3]
            expects_quotation = False
        elif line.startswith('"') and line.count('"') == 1:
            closer = '"'
            expects_quotation = False
        elif line.startswith(">"):
            expects_quotation = False
        elif expects_quotation:
            closer = "---" if line == "---" else ""
            expects_quotation = False
        else:
            yield line
            if line.endswith(":"):
                if _OPENS_A_DRAFT.search(line[-120:]):
                    return
                expects_quotation = bool(_OPENS_A_QUOTATION.search(line[-80:]))
