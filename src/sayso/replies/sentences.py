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
_BULLET = re.compile(r"(?:[-*•+✅✔✓☑]\ufe0f?|\d{1,3}[.)]|#{1,6}) +")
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
    r"\b(?:draft|template|example|sample|(?:could|can|might|would) (?:send|say|write|use))\b[^:]{0,80}:$",
    re.IGNORECASE,
)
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
    """A sentence, the same with its quotations masked, and whether it is part of a list."""

    text: str
    masked: str
    in_list: bool


def words_of(sentence: ReplySentence) -> list[re.Match[str]]:
    """Return the words, quotations and punctuation marks of a sentence."""
    return list(_WORD.finditer(sentence.masked))


def sentences_of(reply: str) -> Iterator[ReplySentence]:
    """Yield the sentences of a reply, without its markup and without what it only quotes."""
    if not reply.isascii():
        reply = reply.translate(_PLAIN)
    for line in _own_lines(reply.replace("**", "")):
        bullet = _BULLET.match(line)
        if bullet:
            line = line[bullet.end() :]
        masked = _QUOTED.sub(lambda quoted: QUOTE_MARK * len(quoted[0]), line)
        start = 0
        for end in [*(found.end() for found in _SENTENCE_END.finditer(masked)), len(line)]:
            for cut in range(start, end, _MAX_SENTENCE):
                part = slice(cut, min(end, cut + _MAX_SENTENCE))
                yield ReplySentence(line[part].rstrip(), masked[part].rstrip(), bool(bullet))
            start = end


def _own_lines(reply: str) -> Iterator[str]:
    closer = None  # what ends the quotation that is being skipped
    expects_quotation = False
    for line in map(str.strip, reply.splitlines()):
        if closer is not None:
            if line.endswith(closer) if closer else not line:
                closer = None
        elif not line:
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
