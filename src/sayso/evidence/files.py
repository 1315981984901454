"""Probes of files: any file, and a JUnit XML report.

A file left over from before the action must not pass for its result. Looking must do no harm, so pipes,
devices and SQLite databases that are in use are never opened.
"""

import hashlib
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import IO, TYPE_CHECKING, Any, ClassVar, Literal
from xml.parsers import expat

from sayso.claims import Probe
from sayso.claims.claim import LONGEST_TICK
from sayso.errors import ConfigError
from sayso.evidence.process import MAX_BYTES

if TYPE_CHECKING:
    Place = str | os.PathLike[str]
else:
    Place = str  # what a claims file is checked against

MAX_REPORT_BYTES = 64 << 20
_FAT_TICK = 2  # seconds: the coarsest file times in use


@contextmanager
def _open(path: Place) -> Iterator[BufferedReader]:
    if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe or a device might never end
        raise ValueError(f"{path} is not a regular file")
    # Closing a database file drops the locks that this process holds on it, and so can lose its commits.
    database = os.path.realpath(path).removesuffix("-shm")
    if os.path.exists(f"{database}-wal") or os.path.exists(f"{database}-journal"):
        raise ValueError(f"{path} belongs to a SQLite database that is in use: query it with an SQL probe")
    with open(path, "rb") as file:
        yield file


def read_bounded(file: IO[bytes], limit: int) -> bytes:
    """Read a whole file. Raises `ConfigError` if it has more than `limit` bytes."""
    if len(content := file.read(limit + 1)) > limit:
        raise ConfigError(f"{file.name} is over {limit >> 20} MiB")
    return content


def _read(path: Place, limit: int) -> bytes:
    with _open(path) as file:
        return read_bounded(file, limit)


def _changed(path: Place, since: float | None) -> bool:
    """Whether a file was modified after the action began. Raises `ValueError` if its date cannot tell."""
    if since is None:
        raise ValueError(f"{path} may be an old file: give `since` (--since), the time when the action began")
    modified = os.stat(path).st_mtime
    if modified > time.time() + _FAT_TICK:
        raise ValueError(f"{path} is dated in the future")
    tick = _FAT_TICK if modified.is_integer() else LONGEST_TICK
    if since - tick < modified < since:
        raise ValueError(f"{path} is dated a moment before the action began")
    return modified >= since


class File(Probe, frozen=True):
    """A probe of a file.

    Args:
        path: A regular file.
        read: What to observe: its "content" (up to 16 MiB), its SHA-256 "digest", whether it "exists", or
            whether the action "changed" it. The last needs `since`.
        wait: Look again for up to this many seconds, until the claim holds.

    Example:
        Claim("the notes name the release", File("notes.txt"), "release 7", "contains")
    """

    reads_file_times: ClassVar[bool] = True
    path: Place
    read: Literal["content", "digest", "exists", "changed"] = "content"

    def observe(self, since: float | None) -> Any:
        """Return what `read` asks for."""
        path = os.path.expanduser(self.path)
        match self.read:
            case "content":
                return _read(path, MAX_BYTES)
            case "digest":
                with _open(path) as file:
                    return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            case "exists":
                try:
                    os.stat(path)  # any other error, such as no permission, proves nothing
                except (FileNotFoundError, NotADirectoryError):
                    return False
                return True
            case "changed":
                return _changed(path, since)
        raise ValueError(f"a file probe cannot read {self.read!r}")

    def describe(self) -> str:
        """Name the file and what is read of it."""
        return f"file {self.path}: {self.read}"


class JUnit(Probe, frozen=True):
    """A probe of a JUnit XML report, for the predicate "tests_pass".

    It needs `since`, because a report that is older than the action proves nothing.

    Args:
        path: The report, of up to 64 MiB.
        wait: Look again for up to this many seconds, until the claim holds.

    Example:
        Claim("the tests pass", JUnit("report.xml"), predicate="tests_pass")
    """

    reads_file_times: ClassVar[bool] = True
    path: Place

    def observe(self, since: float | None) -> dict[str, int]:
        """Return the counts of `passed`, `failed` and `skipped` tests."""
        if not _changed(path := os.path.expanduser(self.path), since):
            raise ValueError(f"{self.path} is older than the action")
        try:
            return _CaseCounter().read(_read(path, MAX_REPORT_BYTES))
        except expat.ExpatError as error:
            raise ValueError(f"{self.path} is not valid XML: {error}") from None

    def describe(self) -> str:
        """Name the report."""
        return f"JUnit report {self.path}"


class _CaseCounter:
    """Counts test cases as they stream past. A failure counts wherever the report admits one."""

    def __init__(self) -> None:
        self.cases: Counter[str] = Counter()
        self.declared: Counter[str] = Counter()
        self.outcome: str | None = None
        self.named: set[bool] = set()  # has both values if some cases have a name and some do not
        self.depth = self.declared_at = 0

    def read(self, content: bytes) -> dict[str, int]:
        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler = self.refuse_doctype
        parser.StartElementHandler = self.start
        parser.EndElementHandler = self.end
        parser.Parse(content, True)
        listed = self.cases.total()
        failed = self.cases["failed"] or self.declared["failures"] + self.declared["errors"]
        if len(self.named) > 1 and not failed:  # pytest leaves the test at which it was stopped nameless
            raise ValueError("the test run was cut short: one of its tests has no name")
        skipped = self.cases["skipped"] if listed else self.declared["skipped"] + self.declared["disabled"]
        passed = max(0, (listed or self.declared["tests"]) - failed - skipped)
        return {"passed": passed, "failed": failed, "skipped": skipped}

    def refuse_doctype(self, *_: object) -> None:
        raise ValueError("a test report may not have a DOCTYPE or entities")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth > 100:
            raise ValueError("the test report is nested over 100 deep")
        if tag in ("testsuites", "testsuite"):
            declares = "failures" in attributes or "errors" in attributes
            if declares and not self.declared_at:  # inner suites repeat the counts
                self.declared_at = self.depth
                for name in ("tests", "failures", "errors", "skipped", "disabled"):
                    self.declared[name] += max(0, int(attributes.get(name) or 0))
        elif self.depth == 1:
            raise ValueError(f"this is not a JUnit report: it starts with <{tag}>")
        elif tag == "testcase":
            self.named.add("name" in attributes)
            self.outcome = _BY_STATUS.get(attributes.get("status", "").lower(), "passed")
        elif tag in ("failure", "error"):
            if self.outcome:
                self.outcome = "failed"
            else:  # a whole suite failed, as when it does not compile
                self.cases["failed"] += 1
        elif tag == "skipped" and self.outcome == "passed":
            self.outcome = "skipped"

    def end(self, tag: str) -> None:
        if tag == "testcase" and self.outcome:
            self.cases[self.outcome] += 1
            self.outcome = None
        if self.depth == self.declared_at:
            self.declared_at = 0
        self.depth -= 1


# GoogleTest and CTest put the outcome in an attribute.
_BY_STATUS = {"notrun": "skipped", "disabled": "skipped", "fail": "failed", "failed": "failed"}
