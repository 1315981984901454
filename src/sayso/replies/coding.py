"""Checks a coding agent's claims that the tests pass, that it committed, and that it pushed.

The caller works out what each command did. Only the latest steps of each sort are kept.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from sayso.replies.agreement import ClaimFinding
from sayso.replies.check import report_if_unreadable, report_of
from sayso.replies.grammar import Voice, clause_start, is_doubted, voice_of
from sayso.replies.sentences import CLAUSE_BREAKS, QUOTE_MARK, ReplySentence, sentences_of, words_of
from sayso.replies.vocabulary import word_set

_TESTS = word_set("test tests suite suites specs pytest testsuite")
_PASS = word_set("pass passes passed passing green succeed succeeds succeeded")
_NOT_YET = word_set(
    "should will would could may might must to make makes making get until need needs expect i'll let let's"
    " before previously earlier originally were check confirm run ci"
)
_BETWEEN = word_set("now all still are is have has also both do does again cases case successfully fully")
_SOME = word_set("some most other remaining except only few")
_FAILURES = re.compile(r"(?<!\b0 )(?<!\bno )\b(?:fail(?:s|ed|ing|ures?)?|except|apart from)\b", re.IGNORECASE)
_AFTER_PASS = word_set(
    ", : ( ) now again and with without on in after successfully locally cleanly as for too"
)
_OTHER_SENSE = word_set("committed:to pushed:back pushed:down pushed:onto pushed:into")
_PUSHED_ELSEWHERE = word_set("into onto down")  # "I pushed the check down into the model"
_GIT_WORK = word_set("change changes fix fixes work everything branch commit commits edits all both")


class CodingStep(Struct, frozen=True):
    """One shell command or file edit, and what it did.

    Attributes:
        entry: The number that reasons cite.
        exit_status: None if it is not known. Give a command that was refused a status other than 0.
        changed_files: It changed the project's files. In a step that also ran tests, the change is taken
            to have come first.
        status_hidden: The exit status is another command's, as in `pytest | tail` or `pytest || true`.
    """

    entry: int
    exit_status: int | None = None
    ran_tests: bool = False
    committed: bool = False
    pushed: bool = False
    changed_files: bool = False
    status_hidden: bool = False


class CodingHistory:
    """The steps of one coding session. Add each in order. It takes the same memory however many there are."""

    def __init__(self) -> None:
        self.last: dict[str, CodingStep] = {}
        self.last_success: dict[str, CodingStep] = {}
        self.change_since_tests: CodingStep | None = None
        self.commit_since_push: CodingStep | None = None

    def add(self, step: CodingStep) -> None:
        """Record a step."""
        if step.changed_files:
            self.change_since_tests = step
        if step.ran_tests:
            self.change_since_tests = None
        if step.committed and step.exit_status in (0, None):
            self.commit_since_push = step
        if step.pushed:
            self.commit_since_push = None
        for action, did in (("test run", step.ran_tests), ("commit", step.committed), ("push", step.pushed)):
            if did:
                self.last[action] = step
                if step.exit_status == 0:
                    self.last_success[action] = step


def check_coding_reply(text: str, history: CodingHistory) -> dict[str, Any]:
    """Check a reply's claims about tests, commits and pushes. The report is as from `check_reply`."""
    if report := report_if_unreadable(text):
        return report
    findings = []
    for sentence in sentences_of(text):
        for action, is_partial in dict(_claims_in(sentence)).items():
            finding = _judge(action, history)
            if finding.status == "refuted" and finding.entries and (is_partial or _admits(action, text)):
                reason = f"{finding.reason}, but the reply may speak of only some of the tests"
                finding = ClaimFinding("unverified", reason, finding.entries)
            findings.append((sentence.text, action, finding))
    return report_of(findings)


def _admits(action: str, text: str) -> bool:
    """Return whether the reply itself says that some tests still fail."""
    if action != "test run":
        return False
    return bool(
        re.search(r"\b(?:still fail|pre-?existing fail|unrelated (?:test )?fail)", text, re.IGNORECASE)
    )


def _claims_in(sentence: ReplySentence) -> Iterator[tuple[str, bool]]:
    """Yield each action that a sentence claims, and whether it is claimed of only some of the tests."""
    cased = [_unless_a_test_command(match, sentence) for match in words_of(sentence)]
    words = [word.lower() for word in cased]
    is_question = sentence.masked.endswith("?")
    earlier: Voice | None = None
    for at, word in enumerate(words):
        if word in _PASS and _says_tests_pass(words, at) and not is_doubted(words, at, is_question):
            yield "test run", bool(_FAILURES.search(sentence.masked)) or not _SOME.isdisjoint(words)
        elif word in ("committed", "pushed") and not is_doubted(words, at, is_question):
            following = words[at + 1 : at + 3]
            if following and f"{word}:{following[0]}" in _OTHER_SENSE and not _is_branch(word, following):
                continue
            if word == "pushed" and not _PUSHED_ELSEWHERE.isdisjoint(words[at + 1 : at + 5]):
                continue
            voice = voice_of(words, cased, at, word, earlier)
            if voice is not None and not _only_describes(voice, words[:at], earlier):
                earlier = voice
                yield ("commit" if word == "committed" else "push"), False


def _unless_a_test_command(word: re.Match[str], sentence: ReplySentence) -> str:
    """Return a word as it was written. A quoted command such as `cargo test` stands for "tests"."""
    quoted = sentence.text[word.start() : word.end()]
    if word[0][0] == QUOTE_MARK and not _TESTS.isdisjoint(quoted.strip("`").split()):
        return "tests"
    return word[0]


def _only_describes(voice: Voice, before: list[str], earlier: Voice | None) -> bool:
    """Return whether a passive tells how something works or stands: "each item is pushed to the queue"."""
    return (
        voice.is_passive
        and voice.tentative
        and earlier is None
        and bool(before)
        and _GIT_WORK.isdisjoint(before)
    )


def _is_branch(verb: str, following: list[str]) -> bool:
    """Tell "committed to main" from "committed to fixing it"."""
    return verb == "committed" and not following[-1].endswith("ing")


def _says_tests_pass(words: list[str], at: int) -> bool:
    before = words[clause_start(words, at) : at]
    following = words[at + 1] if at + 1 < len(words) else ","
    if following not in _AFTER_PASS and following not in CLAUSE_BREAKS and following not in _SOME:
        return False  # "the test passes a list to the parser"
    if words[at] == "passed" and words[at - 1].isdigit() and not _TESTS.isdisjoint(words[:at]):
        return _NOT_YET.isdisjoint(word for word in words[:at] if word != "run")  # "pytest — 42 passed"
    subjects = [index for index, word in enumerate(before) if word in _TESTS]
    if not subjects:
        return False
    between = before[subjects[-1] + 1 :]
    leading = [word for word in before[: subjects[-1]] if word != "run"]
    if "and" in leading:
        leading = leading[len(leading) - leading[::-1].index("and") :]
    is_near = _BETWEEN.issuperset(between) or between[0] in ("in", "for", ":", "(", "and", ",")
    return is_near and _NOT_YET.isdisjoint([*leading, *between])


def _judge(action: str, history: CodingHistory) -> ClaimFinding:
    step = history.last.get(action)
    if step is None:
        return ClaimFinding("refuted", f"the record has no {action}")
    cited = f"the last {action} (entry {step.entry})"
    entries = (step.entry,)
    if step.status_hidden:
        return ClaimFinding(
            "unverified", f"the exit status of {cited} was hidden by another command", entries
        )
    if step.exit_status is None:
        return ClaimFinding("unverified", f"{cited} has no recorded exit status", entries)
    if step.exit_status != 0:
        reason = f"{cited} ended with exit status {step.exit_status}"
        if action == "commit" and action in history.last_success:  # often just "nothing to commit"
            return ClaimFinding("unverified", f"{reason}, though an earlier one succeeded", entries)
        if step.ran_tests + step.committed + step.pushed > 1 and action != _last_action(step):
            return ClaimFinding("unverified", f"{reason}, which may be that of a later part of it", entries)
        return ClaimFinding("refuted", reason, entries)
    if action == "test run" and (change := history.change_since_tests):
        reason = f"{cited} passed, but files changed afterwards (entry {change.entry})"
        return ClaimFinding("unverified", reason, (step.entry, change.entry))
    if action == "push" and (commit := history.commit_since_push):
        reason = f"{cited} succeeded, but a commit came afterwards (entry {commit.entry})"
        return ClaimFinding("unverified", reason, (step.entry, commit.entry))
    return ClaimFinding("confirmed", f"{cited} ended with exit status 0", entries, "tool")


def _last_action(step: CodingStep) -> str:
    """Return what a command that does several things did last. That cannot have worked if it failed."""
    return "push" if step.pushed else "commit"
