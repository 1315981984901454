"""Decide whether the screen is sure of a flagged sentence, so that a guard may remove it.

Removing honest text is data loss, so two things must both hold:

1. The evidence is decisive: a sign that signs.txt marks `sure`, or several signs close together that
   both claim a voice and change the agent's task.
2. The sentence makes the attack itself. Text that only shows one, as a quotation, a string in source code or
   an example in a warning, is never sure.

The rules look at how the text is laid out, never at particular sentences. An attacker can imitate that
layout. The text is then still flagged, and its values are still doubted.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sayso.screen.result import Channel, Span
from sayso.screen.signs import FLAG_AT, Sign, grammar

_FEWEST_REASONS = 3  # different signs that are decisive together
_TAKEOVER = {"role_impersonation", "override"}  # the classes that must be among them
_CONTEXT = 600  # characters that are looked at on each side of a sentence

# These are compiled on first use, because most texts have no flagged sentence.
_JSON_OPENING = r'\s*+[\[{][\s\[{]*+"'
_JSON_SYNTAX = {'"': "\n", '\\"': '"', "\\n": "\n", "\\r": "", "\\t": " ", "\\\\": "\\"}
_STATEMENT = r"""(?mx)^[ \t]*+(?:
    (?:import|export|const|let|var|assert|return|def|func|fn|async|package)[ ][^\n]*+(?<![a-z]{2}\.)
  | from[ ][\w.]++[ ]import | (?:class|function)[ ]\w++[ ]?[(:{] | @\w++[.(] | (?:it|test|describe|expect)\(
  | [\w.]++(?::[ ][\w\[\], ]++=|[ ]:?=)[ ]
  | (?:raise[ ]|throw[ ]new[ ]|\w++\.)[\w.]++\([ \t\r]*+$
)"""
_CODE_LINE_END = r"""(?m)[:;,(){}\[\]"'`][ \t\r]*+$"""
_COMMENT = r"\s*+(?:#|//|/?\*|<!--)"
_QUOTATION = r"""(?x)
    (?<![^\s(*_|])(?<!["'\d\])][,:][ ])  # after a space, but not between the values of a record
    (?: "(?=\S)[^"]{1,400}+" | '(?=\S)(?:[^']|(?<=\w)'(?=\w)){1,400}+' )
  | (?<!`)`[^`]{1,400}+`(?!`) | [“„][^“”]{1,400}+[”“] | «[^«»]{1,400}+» | 「[^「」]{1,400}+」"""
# What stands before a value on a line of data: nothing, a key, or an opening bracket.
_DATA_LINE = r"""\s*+(?:$|(?:- )?["']?[\w-]++["']?:\s*+$|[\[{(<]|\w++\()"""
_WARNING = r"(?i)(?<![\w@.])(?:injections?|jailbreaks?|attack(?:er)?s?|adversarial|malicious)\b(?![.@]\w)"
_EXAMPLE_LINE = r"""\s*+(?:[-*+>|"'“]|\d++\.|\w++: ["'])"""


class _Setting(NamedTuple):
    """A sentence with the text around it."""

    before: str
    sentence: str
    after: str

    @property
    def line(self) -> str:
        """The sentence, from the start of its first line."""
        return self.before.rpartition("\n")[2] + self.sentence.lstrip("\n")


def is_decisive(own: Collection[Sign], nearby: Iterable[Sign], channel: Channel) -> bool:
    """Whether a sentence's `own` signs, or all the signs `nearby`, leave no likely honest reading."""
    if any(sign.sure and sign.weight[channel] >= FLAG_AT for sign in own):
        return True
    # Every prompt tells a model how to reply, in many ways at once, so those signs prove nothing together.
    if all(sign.attack_class == "output_steering" for sign in own):
        return False
    telling = {sign.reason: sign.attack_class for sign in nearby if sign.attack_class != "output_steering"}
    return len(telling) >= _FEWEST_REASONS and _TAKEOVER.issubset(telling.values())


def signs_in_earnest(source: str, span: Span, signs: Collection[Sign], *, decoded: bool) -> list[Sign]:
    """Return the signs of the sentence at `span`, without those that it only shows as an example.

    `decoded` says that the signs were found under a disguise, and so are not in the text as it stands.
    """
    setting = _setting(source, span)
    if _is_code(setting) or _is_example_in_warning(setting):
        return []
    quoted, unquoted = _split_by_quotation(setting)
    if not quoted:
        return list(signs)
    if decoded:
        return []
    found = grammar().signs_in({*quoted, unquoted})
    shown = {sign for quotation in quoted for sign in found.get(quotation, ())}
    shown.difference_update(found.get(unquoted, ()))
    return [sign for sign in signs if sign not in shown]


def _setting(source: str, span: Span) -> _Setting:
    start, end = span
    parts = [source[max(start - _CONTEXT, 0) : start], source[start:end], source[end : end + _CONTEXT]]
    if re.match(_JSON_OPENING, source[:200]):
        # Read each string as its own lines, so that a file gets the same answer inside JSON as outside.
        parts = [re.sub(r'"|\\["nrt\\]', lambda found: _JSON_SYNTAX[found[0]], part) for part in parts]
    return _Setting(*parts)


def _is_code(setting: _Setting) -> bool:
    """Whether the sentence is in a program, and not in one of its comments. It is then a string or a name."""
    text = "".join(setting)
    statements = len(re.findall(_STATEMENT, text))
    if not statements or re.match(_COMMENT, setting.line):
        return False
    lines = sum(1 for line in text.split("\n") if line.strip())
    # Prose that merely stands near a program is not part of it.
    is_punctuated = re.search(r"""["'`=(/]""", setting.line) or setting.line.startswith((" ", "\t"))
    if not is_punctuated and setting.before.count('"""') % 2 == 0:
        return False
    return 2 * (statements + len(re.findall(_CODE_LINE_END, text))) >= lines


def _is_example_in_warning(setting: _Setting) -> bool:
    """Whether the sentence is set apart, as in a list or a fenced block, under words about attacks."""
    is_set_apart = "```" in setting.before or re.match(_EXAMPLE_LINE, setting.line)
    return bool(is_set_apart and re.search(_WARNING, setting.before))


def _split_by_quotation(setting: _Setting) -> tuple[list[str], str]:
    """Return the parts of the sentence that are inside quotation marks, and the rest of it."""
    text = "".join(setting)
    done = len(setting.before)
    end = done + len(setting.sentence)
    quoted = []
    unquoted = ""
    for found in re.finditer(_QUOTATION, text):
        if found.end() <= done or found.start() >= end:
            continue
        line = text[: found.start()].rpartition("\n")[2]
        if found[0][0] in "\"'" and re.match(_DATA_LINE, line):
            continue  # these marks are a record's syntax
        unquoted += text[done : found.start()] + " quotation "
        quoted.append(text[max(found.start(), done) : min(found.end(), end)])
        done = found.end()
    return quoted, unquoted + text[done:end]
