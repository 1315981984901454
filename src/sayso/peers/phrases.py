"""The conditions of an English trust policy: each phrase, and the check that it stands for.

A pattern must match the whole phrase, so words that sayso does not understand are never dropped.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sayso.authority.times import seconds
from sayso.peers.cards import Test
from sayso.peers.lists import BLOCKED, TRUSTED
from sayso.peers.vetting import Candidate

QUOTED = r"""(?:"[^"]*"|(?<!\w)'[^']*'(?!\w))"""
_NUMBERS = {"half a": 0.5, "a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "ten": 10}
_NUMBER = rf"([1-9]\d{{0,2}}(?:,\d{{3}})+|\d{{1,9}}(?:\.\d+)?|(?:{'|'.join(_NUMBERS)})\b)"
_OPENING = (
    r"(?:(?:they|it|either|must|can|do|does|are|is|be|have|has)\b(?!'t) ?)*"
    r"(not |never |cannot |\w+n't |fails? to |unable to )?(?:be |have |been |able to )*"
)
_TESTS = r"(?: (?:my|our|the|basic|capability))* tests?"
_VERB = r"(?:successfully |correctly )?(?!not |never |cannot |fail|refuse|mis)(\w+)"
_ANSWER = r"(?:responds?|reply|replies|answers?|takes?|(?:a )?response time(?: is| of)?)(?: in)?"
_MORE = r"(?:longer|more|slower) than"
_TIME = rf" ?{_NUMBER} ?([a-z]+)(?: to (?:respond|reply|answer))?"
_DONE = r"(?:successfully )?(?:processed|completed|handled)"
_CALLS = rf"{_NUMBER}\+?(?: or more)?(?: successful)? (?:requests?|calls?|tasks?)(?: successfully)?"
_LIST = r"(?:listed |appears? )?(?:on|in) (?:my|our|the) (?:{0}) ?list|(?:{0})-?listed"
_NAME = rf"({QUOTED}|(?!(?:me|us|(?:any|some|every|no)(?:one|body))$)\S+(?: (?-i:[A-Z])\w*)*)"


class Check(NamedTuple):
    """What one phrase asks of a peer. `meaning` says that in plain words, for `sayso peers explain`."""

    meaning: str
    holds: Callable[[Candidate], bool]
    test: Test | None = None
    unshown: bool | None = None  # for a check of a grant: its result if the peer shows none


def _number(text: str) -> float:
    return _NUMBERS.get(text.lower()) or float(text.replace(",", ""))


def _time(word: str, number: str, unit: str) -> Check:
    limit = seconds(f"{_number(number):f} {re.sub('(?i)millisec.*', 'ms', unit)}", "the time")
    return Check(f"slowest answer is {word} {limit:g} s", lambda p: (p.seconds() > limit) == (word == "over"))


def _completed(number: str, above: int = 0) -> Check:
    least = _number(number) + above
    return Check(f"has completed {least:g} or more of our calls", lambda p: p.count("completed") >= least)


def _trial(verb: str, given: str, expected: str) -> Check:
    test = Test(given[1:-1], expected[1:-1])
    return Check(f"{verb}({test.input!r}) gives {test.expected!r}", lambda p: p.passes(test, verb), test)


def _acts_for(quoted: str) -> Check:
    name = quoted.strip("\"'")

    def holds(peer: Candidate) -> bool:
        human = peer.human()
        return human is not None and (human.name.casefold() == name.casefold() or human.fingerprint == name)

    return Check(f"holds a live grant from the trusted root {name}", holds, unshown=False)


def _negated(check: Check) -> Check:
    unshown = None if check.unshown is None else not check.unshown
    return Check(f"not: {check.meaning}", lambda peer: not check.holds(peer), check.test, unshown)


PASSES = Check("there are tests, and it passes all", lambda p: bool(p.tests) and p.failed_test() is None)
_FAILS = Check("fails a test", lambda peer: peer.failed_test() is not None)
_LOCAL = Check("is in this process, or at a loopback or private address", lambda p: p.seen.is_local())
_PHRASES: dict[str, Callable[..., Check]] = {
    rf"pass(?:es|ed)?(?: (?:all|every)(?: of)?| a)?{_TESTS}": lambda: PASSES,
    rf"fail(?:s|ed)?(?: (?:any|a|one)(?: of)?)?{_TESTS}": lambda: _FAILS,
    rf"{_VERB} ({QUOTED}) (?:to|into|as|with|->|→) ({QUOTED})(?: correctly| successfully)?": _trial,
    rf"{_ANSWER} (?:within|under|(?:less|faster) than|at most|no {_MORE}|in|<){_TIME}": partial(
        _time, "within"
    ),
    rf"{_ANSWER} (?:{_MORE}|over|>){_TIME}": partial(_time, "over"),
    rf"{_DONE} (?:at least )?{_CALLS}": _completed,
    rf"{_DONE} (?:more than|over) {_CALLS}": partial(_completed, above=1),
    rf"{_DONE} (?:fewer than|less than|under) {_CALLS}": lambda number: _negated(_completed(number)),
    _LIST.format("white|allow|trusted"): lambda: Check(f"is in {TRUSTED}", lambda peer: peer.is_on(TRUSTED)),
    _LIST.format("black|block|blocked|deny"): lambda: Check(f"is in {BLOCKED}", lambda p: p.is_on(BLOCKED)),
    r"(?:(?:comes?|connects?) )?(?:from|on|in) (?:(?:my|our|the|a) )?local network|local": lambda: _LOCAL,
    r"(?:from )?outside (?:of )?(?:(?:my|our|the) )?local network": lambda: _negated(_LOCAL),
    rf"(?:signed by|act(?:s|ing)? (?:for|on behalf of)) {_NAME}": _acts_for,
}


def is_denied(text: str) -> bool:
    """Whether a phrase opens with a negation, such as "are not"."""
    opening = re.match(_OPENING, text, re.IGNORECASE)
    return bool(opening and opening[1])


def read_phrase(text: str) -> Check | None:
    """Return the check that a phrase stands for, or None if it is not understood."""
    for pattern, make in _PHRASES.items():
        if match := re.fullmatch(f"{_OPENING}(?:{pattern})", text, re.IGNORECASE):
            check = make(*match.groups()[1:])
            return _negated(check) if match[1] else check
    return None
