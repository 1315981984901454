"""Trust policies in plain English, compiled to checks. What could be read two ways is an error."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sayso.errors import ConfigError
from sayso.peers.cards import Test
from sayso.peers.phrases import PASSES, QUOTED, Check, is_denied, read_phrase
from sayso.peers.vetting import Candidate
from sayso.verdict import Verdict

MAX_POLICY, MAX_SENTENCE, MAX_DEPTH = 50_000, 1000, 8
_GROUP = r"(?:(?:meets?|satisfy|match) )?(?P<needs>all|any|at least one)(?: one)? of (?:these|the following)"
_GROUP += r"(?: (?:criteria|conditions|requirements|rules))?"
_LEAD_IN = (
    r"(?i)(?P<we>i |we )?(?:(?:will|also|(?P<only>only)|immediately|always) )*"
    r"(?:(?P<trusts>trust|accept|allow)|reject|refuse|block|deny|(?:never|do not|don't) (?:trust|accept)) "
    r"(?:(?P<only_those>only) |any |all )?(?:agent|peer|caller)(?(we)s?|s)(?: that| who| which| if they)?"
    rf"(?: {_GROUP})?\b:? ?(?P<rest>.*)"
)
_RULE_WORD = r"(?i)(?:i|we|trust|accept|allow|reject|refuse|block|deny|never|no|only|do|don't|except|but) "


@dataclass
class Line:
    """A lead-in or a bullet. It holds when all, or any, of its checks and of the lines under it do."""

    number: int
    text: str
    needs: Callable[[Iterable[bool]], bool]
    checks: list[Check] = field(default_factory=list)
    lines: list["Line"] = field(default_factory=list)
    trusts: bool = False  # of a lead-in: whether a peer that meets it is trusted, or rejected

    def weigh(self, peer: Candidate) -> tuple[bool, str]:
        """Whether it holds, and the words that settled that."""
        if self.checks:
            note = " (no tests were given)" if PASSES in self.checks and not peer.tests else ""
            return self.needs(check.holds(peer) for check in self.checks), self.text + note
        reasons = []
        for holds, because in (line.weigh(peer) for line in self.lines):
            if holds == (self.needs is any):  # one that fails settles ALL, and one that holds settles ANY
                return holds, because
            reasons.append(because)
        return self.needs is all, "; ".join(reasons)

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Line"]]:
        yield depth, self
        for line in self.lines:
            yield from line.walk(depth + 1)


def _masked(text: str) -> str:
    return re.sub(QUOTED, lambda quoted: "_" * len(quoted[0]), text)


def _split(text: str, separator: str) -> tuple[list[str], list[re.Match[str]]]:
    """Split outside quotation marks."""
    cuts = list(re.finditer(separator, _masked(text), re.IGNORECASE))
    edges = [0, *(edge for cut in cuts for edge in cut.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)], cuts


def _statements(text: str) -> Iterator[tuple[int, int, str, str]]:
    """Each sentence without its Markdown: line number, indent, the marker of a heading or bullet, words."""
    text = "\n".join(text.expandtabs(4).translate(str.maketrans("“”‘’", "\"\"''", "\ufeff")).splitlines())
    text = re.sub(r"(?s)<!--.*?-->", lambda comment: "\n" * comment[0].count("\n"), text)
    text = re.sub(r"(?m)^([A-Z].*\w)\n(?:===+|---+) *$", r"# \1\n", text)
    lines: list[tuple[int, int, str, str]] = []
    joinable = False
    for number, line in enumerate(text.split("\n"), 1):
        indent, line = len(line) - len(line.lstrip()), " ".join(line.split())
        marker = re.match(r"#+ ?|[-*+•–] |\d+[.)] |", line)[0]  # type: ignore[index]
        words = re.sub(rf"({QUOTED})|[*`]|\b_+|_+\b", r"\1", line.removeprefix(marker))
        if joinable and not marker and words[:1].islower() and not re.fullmatch(_LEAD_IN, words):
            lines[-1] = *lines[-1][:3], f"{lines[-1][3]} {words}"  # a wrapped line
        elif words.strip("-= "):
            lines.append((number, indent, marker, words))
        joinable = bool(words.strip("-= ")) and "#" not in marker
    for number, indent, marker, words in lines:
        for sentence in _split(words, r"(?:[.;]|,? (?:but|and)) (?=(?:i|we) )")[0]:
            yield number, indent, marker, sentence.rstrip(".;, ")


def _may_carry_over(part: str, following: str) -> bool:
    """In "not on my whitelist or from the local network", the "not" may deny the second part, or not."""
    own_verb = "are|is|do|does|has|have|can|cannot|must|not|never|\\w+n't"
    if re.match(r"(?i)(?:are|is)(?: not|n't) ", part):
        own_verb += "|pass|fail|respond|reply|answer|take"
    return is_denied(part) and not re.match(rf"(?i)(?:{own_verb})\b", following)


class EnglishPolicy:
    def __init__(self, text: str, where: str, model: Any = None) -> None:
        self.sections: list[Line] = []
        self._model, self._exclusive = model or os.environ.get("SAYSO_MODEL"), False
        self._above: list[tuple[int, Line]] = []  # the open lead-in and bullets, by indent
        if len(text) > MAX_POLICY:
            raise ConfigError(f"{where}: a policy has at most {MAX_POLICY} characters")
        for number, indent, marker, words in _statements(text):
            try:
                if len(words) > MAX_SENTENCE:
                    raise ConfigError(f"a sentence has at most {MAX_SENTENCE} characters")
                self._read(number, indent, marker, words)
            except ConfigError as error:
                raise ConfigError(f"{where}:{number}: {error}") from None
        self.tests: list[Test] = []
        for section in self.sections:
            for _, line in section.walk():
                if not (line.checks or line.lines):
                    raise ConfigError(f"{where}:{line.number}: no condition follows this lead-in")
                if any(check.unshown is section.trusts for check in line.checks):
                    raise ConfigError(
                        f"{where}:{line.number}: a peer can hide whom it acts for; block its key"
                    )
                self.tests += [check.test for check in line.checks if check.test]
        if not any(section.trusts for section in self.sections):
            raise ConfigError(f'{where}: it trusts nobody; add conditions under "I trust agents that:"')

    def _read(self, number: int, indent: int, marker: str, text: str) -> None:
        heading, lead_in = "#" in marker, re.fullmatch(_LEAD_IN, text)
        while self._above and (heading or not marker or indent < self._above[-1][0] + 2):
            self._above.pop()
        parent = self._above[-1][1] if self._above else None
        if len(self._above) > MAX_DEPTH:
            raise ConfigError(f"bullets nest at most {MAX_DEPTH} deep")
        if parent and (parent.checks or lead_in):
            raise ConfigError(f'only conditions nest, under "any of these:" or "all of these:": {text!r}')
        if lead_in and (not heading or lead_in["we"] or text.endswith(":")):
            self._above = [(-2 if heading or not marker else indent, self._section(number, lead_in))]
        elif heading:
            endings = (text[space.end() :] for space in re.finditer(" ", text))
            if re.match(_RULE_WORD, text) and any(map(read_phrase, endings)):
                raise ConfigError(f"a heading decides nothing, so put this under a lead-in: {text!r}")
        elif parent:
            parent.lines.append(line := self._bullet(number, text, parent))
            self._above.append((indent, line))
        elif self._model and not (marker or text.endswith(":")):  # prose can rule a peer out, but never in
            check = self._judged(f"Answer true only if this statement rules the peer out: {text}")
            self.sections.append(Line(number, text, any, [check]))
        else:
            raise ConfigError(
                'expected a lead-in such as "I trust agents that:", a bullet under one, a heading or '
                f"<!-- a note -->, not {text!r}"
            )

    def _section(self, number: int, lead_in: re.Match[str]) -> Line:
        trusts, needs = bool(lead_in["trusts"]), lead_in["needs"] or ("all" if lead_in["trusts"] else "any")
        section = Line(number, lead_in[0], all if needs.lower() == "all" else any, trusts=trusts)
        self.sections.append(section)
        self._exclusive |= trusts and bool(lead_in["only"] or lead_in["only_those"])
        if self._exclusive and sum(each.trusts for each in self.sections) > 1:
            raise ConfigError('"only" can be read in two ways where several sections trust: merge them')
        if lead_in["rest"]:
            section.lines.append(self._bullet(number, lead_in["rest"], section))
        return section

    def _bullet(self, number: int, text: str, parent: Line) -> Line:
        if group := re.fullmatch(f"(?i){_GROUP}:?", text):
            return Line(number, text, all if group["needs"].lower() == "all" else any)
        parts, cuts = _split(text, r",? (and|(?:and/)?or) |, ")
        checks = list(filter(None, map(read_phrase, parts)))
        if len(checks) < len(parts):
            if text.endswith(":") or not self._model:  # a model must not decide how other lines combine
                unjudged = "" if self._model else ", and no model is configured to judge it"
                raise ConfigError(f"{text!r} is not understood{unjudged}")
            question = f"Answer true only if the facts show that the peer meets this: {text}"
            return Line(number, text, all, [self._judged(question)])
        joins = {any if cut[1].lower().endswith("or") else all for cut in cuts if cut[1]}
        unclear = any(_may_carry_over(*pair) for pair in pairwise(parts))
        if unclear or len(joins) > 1 or (cuts and not joins and parent.needs is any):
            raise ConfigError(f"{text!r} can be read in two ways: give each part a bullet of its own")
        return Line(number, text, any if any in joins else all, checks)

    def _judged(self, question: str) -> Check:
        def holds(peer: Candidate) -> bool:
            from sayso.peers.thinking import decide

            return decide(self._model, question, peer, {})

        return Check("judged by a model, from measured facts", holds)

    def explained(self) -> Iterator[tuple[int, str, str]]:
        for section in self.sections:
            verb = "trust if " if section.trusts else "reject if "
            for depth, line in section.walk():
                meaning = (" OR " if line.needs is any else " AND ").join(c.meaning for c in line.checks)
                meaning = meaning or f"{line.needs.__name__} of these hold"
                yield line.number, "- " * depth + line.text, meaning if depth else verb + meaning

    def judge(self, peer: Candidate) -> Verdict:
        """Rejection wins. After that, one section that trusts is enough."""
        unmet = []
        for section in sorted(self.sections, key=lambda section: section.trusts):
            holds, because = section.weigh(peer)
            if holds and section.trusts:
                return Verdict("confirmed", f"the policy trusts it: {because}")
            if holds:
                return Verdict("refuted", f"the policy rejects it: {because}")
            unmet += [because] if section.trusts else []
        return Verdict("refuted", f"it does not meet the policy: {'; '.join(unmet)}")
