"""Trust policies in plain English, compiled to checks.

A policy is a list of sections. Each has a lead-in, such as "I trust agents that:", and conditions, which
`phrases` reads. Text that could be read in two ways is an error, and no line is silently ignored.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from sayso.errors import ConfigError
from sayso.peers.phrases import PASSES, QUOTED, Check, is_denied, read_phrase
from sayso.peers.vetting import Candidate
from sayso.verdict import Verdict

Needs = Callable[[Iterable[bool]], bool]  # `all` or `any`
MAX_POLICY = 50_000
MAX_SENTENCE = 1000
_LEAD_IN = (
    r"(?i)(?P<we>i |we )?(?:(?:will|also|(?P<only>only)|immediately|always) )*"
    r"(?:(?P<trusts>trust|accept|allow)|reject|refuse|block|deny|(?:never|do not|don't) (?:trust|accept)) "
    r"(?:(?P<only_those>only) |any |all )?(?:agent|peer|caller)(?(we)s?|s)(?: that| who| which| if they)?"
    r"(?: (?:(?:meets?|satisfy|match) )?(?P<needs>all|any|at least one)(?: one)? of (?:these|the following)"
    r"(?: (?:criteria|conditions|requirements|rules))?)?\b:? ?(?P<rest>.*)"
)
_RULE_WORD = r"(?i)(?:i|we|trust|accept|allow|reject|refuse|block|deny|never|no|only|do|don't|except|but) "


class Condition(NamedTuple):
    """One bullet. It holds if `all` or `any` of its checks do, as `needs` says."""

    number: int  # of its line
    text: str
    needs: Needs
    checks: list[Check]

    def holds(self, peer: Candidate) -> bool:
        """Whether the peer meets it."""
        return self.needs(check.holds(peer) for check in self.checks)

    def words(self, peer: Candidate) -> str:
        """Return its text, as the reason of a verdict quotes it."""
        return self.text + (" (no tests were given)" if PASSES in self.checks and not peer.tests else "")


class Section(NamedTuple):
    """A lead-in, with the conditions under it."""

    number: int
    text: str
    trusts: bool
    needs: Needs
    conditions: list[Condition]

    def weigh(self, peer: Candidate) -> tuple[bool, str]:
        """Return whether it holds for a peer, and the words that settled that."""
        settling = self.needs is any  # one that holds settles ANY, and one that fails settles ALL
        for condition in self.conditions:
            if condition.holds(peer) == settling:
                return settling, condition.words(peer)
        return not settling, "; ".join(condition.words(peer) for condition in self.conditions)


def _split(text: str, separator: str) -> tuple[list[str], list[re.Match[str]]]:
    """Split a text outside its quotation marks. Returns the parts, and the separators between them."""
    masked = re.sub(QUOTED, lambda quoted: "_" * len(quoted[0]), text)
    cuts = list(re.finditer(separator, masked, re.IGNORECASE))
    edges = [0, *(edge for cut in cuts for edge in cut.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)], cuts


def _statements(text: str) -> Iterator[tuple[int, int, str, str]]:
    """Yield each sentence as its line number, indent, heading or bullet marker, and plain words."""
    text = "\n".join(text.expandtabs(4).translate(str.maketrans("“”‘’", "\"\"''", "\ufeff")).splitlines())
    text = re.sub(r"(?s)<!--.*?-->", lambda comment: "\n" * comment[0].count("\n"), text)
    text = re.sub(r"(?m)^([A-Z].*\w)\n(?:===+|---+) *$", r"# \1\n", text)
    lines: list[tuple[int, int, str, str]] = []
    joinable = False
    for number, line in enumerate(text.split("\n"), 1):
        indent = len(line) - len(line.lstrip())
        line = " ".join(line.split())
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
    """A compiled policy. Raises `ConfigError`, naming `where` and the line, for text that it cannot read."""

    def __init__(self, text: str, where: str, model: Any = None) -> None:
        if len(text) > MAX_POLICY:
            raise ConfigError(f"{where}: a policy has at most {MAX_POLICY} characters")
        self.sections: list[Section] = []
        self._model = model or os.environ.get("SAYSO_MODEL")
        self._exclusive = False
        self._indents = range(0)  # the indents at which a bullet belongs to the last section
        for number, indent, marker, words in _statements(text):
            try:
                self._read(number, indent, marker, words)
            except ConfigError as error:
                raise ConfigError(f"{where}:{number}: {error}") from None
        for section in self.sections:
            if not section.conditions:
                raise ConfigError(f"{where}:{section.number}: no condition follows this lead-in")
        if not any(section.trusts for section in self.sections):
            raise ConfigError(f'{where}: it trusts nobody; add conditions under "I trust agents that:"')
        checks = (check for section in self.sections for each in section.conditions for check in each.checks)
        self.tests = [check.test for check in checks if check.test]

    def _read(self, number: int, indent: int, marker: str, text: str) -> None:
        """Read one sentence, as a condition, a lead-in, a heading or prose."""
        if len(text) > MAX_SENTENCE:
            raise ConfigError(f"a sentence has at most {MAX_SENTENCE} characters")
        heading = "#" in marker
        lead_in = re.fullmatch(_LEAD_IN, text)
        if marker and not heading and self._indents and indent >= self._indents.start:
            if lead_in or indent not in self._indents:
                raise ConfigError(
                    f'only conditions go under a lead-in, unnested; join them by "and" or "or": {text!r}'
                )
            self._indents = range(self._indents.start, indent + 2)  # so that none is nested in it
            self._add(number, text)
            return
        self._indents = range(0)
        if lead_in and (not heading or lead_in["we"] or text.endswith(":")):
            self._open(number, lead_in)
            self._indents = range(indent + 2 if marker and not heading else 0, MAX_POLICY)
        elif heading:
            endings = (text[space.end() :] for space in re.finditer(" ", text))
            if re.match(_RULE_WORD, text) and any(map(read_phrase, endings)):
                raise ConfigError(f"a heading decides nothing, so put this under a lead-in: {text!r}")
        elif self._model and not (marker or text.endswith(":")):  # prose can rule a peer out, but never in
            check = self._judged(f"Answer true only if this statement rules the peer out: {text}")
            self.sections.append(Section(number, text, False, any, [Condition(number, text, all, [check])]))
        else:
            raise ConfigError(
                'expected a lead-in such as "I trust agents that:", a bullet right under one, a heading or '
                f"<!-- a note -->, not {text!r}"
            )

    def _open(self, number: int, lead_in: re.Match[str]) -> None:
        """Begin a section. Unless it says otherwise, trusting needs all its conditions, and rejecting any."""
        trusts = bool(lead_in["trusts"])
        needs_all = lead_in["needs"].lower() == "all" if lead_in["needs"] else trusts
        self.sections.append(Section(number, lead_in[0], trusts, all if needs_all else any, []))
        self._exclusive |= trusts and bool(lead_in["only"] or lead_in["only_those"])
        if self._exclusive and sum(section.trusts for section in self.sections) > 1:
            raise ConfigError('"only" can be read in two ways where several sections trust: merge them')
        if lead_in["rest"]:
            self._add(number, lead_in["rest"])

    def _add(self, number: int, text: str) -> None:
        """Add a condition to the last section."""
        section = self.sections[-1]
        (parts, cuts) = _split(text, r",? (and|(?:and/)?or) |, ")
        checks = list(filter(None, map(read_phrase, parts)))
        joins = {any if cut[1].lower().endswith("or") else all for cut in cuts if cut[1]}
        bare_commas = cuts and not joins and section.needs is any
        if len(checks) < len(parts):
            if text.endswith(":") or not self._model:  # a model must not decide how other lines combine
                unjudged = "" if self._model else ", and no model is configured to judge it"
                raise ConfigError(f"{text!r} is not understood{unjudged}")
            checks = [self._judged(f"Answer true only if the facts show that the peer meets this: {text}")]
        elif bare_commas or len(joins) > 1 or any(_may_carry_over(*pair) for pair in pairwise(parts)):
            raise ConfigError(f"{text!r} can be read in two ways: give each part a bullet of its own")
        if any(check.unshown is section.trusts for check in checks):
            raise ConfigError("a peer can hide whom it acts for, so refuse it by its key on the block list")
        section.conditions.append(Condition(number, text, any if any in joins else all, checks))

    def _judged(self, question: str) -> Check:
        def holds(peer: Candidate) -> bool:
            from sayso.peers.model_judge import decide

            return decide(self._model, question, peer, {})

        return Check("judged by a model, from measured facts", holds)

    def explained(self) -> Iterator[tuple[int, str, str]]:
        """Yield the number, the text and the meaning of each line that decides something."""
        for number, text, trusts, needs, conditions in self.sections:
            yield number, text, f"{'trust' if trusts else 'reject'} if {needs.__name__} of these hold"
            for each in conditions:
                joint = " OR " if each.needs is any else " AND "
                yield each.number, f"- {each.text}", joint.join(check.meaning for check in each.checks)

    def judge(self, peer: Candidate) -> Verdict:
        """Give the verdict on a peer. Rejection wins. After that, one section that trusts is enough."""
        unmet = []
        for section in sorted(self.sections, key=lambda section: section.trusts):
            holds, because = section.weigh(peer)
            if holds and section.trusts:
                return Verdict("confirmed", f"the policy trusts it: {because}")
            if holds:
                return Verdict("refuted", f"the policy rejects it: {because}")
            if section.trusts:
                unmet.append(because)
        return Verdict("refuted", f"it does not meet the policy: {'; '.join(unmet)}")
