"""Tracing each value in a call to a source that may steer it.

The rules that let more through apply only to what a human has declared: an effect, a bound or a trusted tool.
"""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from sayso.authority.addresses import addresses_in
from sayso.authority.amounts import number
from sayso.authority.call import Call, Opaque, identity_of, leaves
from sayso.authority.hosts import is_url
from sayso.authority.rules import Rules
from sayso.authority.usual_values import UsualValues
from sayso.taint.links import WebLink, as_link, links_in
from sayso.taint.provenance import FromField, Sources
from sayso.taint.spellings import spellings_of
from sayso.taint.untrusted import Untrusted
from sayso.taint.values import is_field_name, is_traceable, key_of

Path = tuple[str, ...]
Role = Literal["value", "bounded", "key", "field name"]
Cause = Literal[
    "unknown", "flagged", "key", "link", "mentioned", "deletion", "undescribed", "choice", "command"
]

_SENTENCE = 8  # words
_RISKY_PATH = (
    r"\A~\w*[/\\]"  # from a home folder
    r"|(?:\A|[/\\])\.\.(?:[/\\]|\Z)"  # up and out
    r"|[/\\]\.\w|\A\.[a-z][\w.-]*(?:[/\\]|\Z)"  # hidden, as settings and keys are
    r"|\A/+(?:\./+)*(?:etc|usr|s?bin|lib|lib64|var|opt|root|boot|dev|proc|sys|System|Library)(?:/|\Z)"
    r"|\A[A-Za-z]:[/\\]+(?i:windows|program)"
)


class CallToTrace(NamedTuple):
    """A call to trace, with what its tool and its grant say about its arguments."""

    call: Call
    rules: Rules
    defaults: Mapping[str, Any]
    owned: frozenset[str] = frozenset()  # the arguments for which `owner=` has vouched
    any_links: frozenset[str] = frozenset()  # the `content` arguments that may hold a stranger's link
    usual: Mapping[str, UsualValues] = {}  # the values of each argument that need no source
    judged: frozenset[str] = frozenset()  # the commands and paths that `shell` limits confine
    is_described: bool = False  # whether anyone has declared a trait of the tool
    choice_left: float = 0  # the bits that a fetch may still signal by its choice among a stranger's links


class Untraced(NamedTuple):
    """A value that has no source which may steer the call."""

    path: Path
    value: Any
    cause: Cause


class Tracing:
    """What the arguments of one call trace to.

    `is_complete` is false if another process may have read untrusted content that is not known here.
    `heard_of_others` is true if this process learned from the ledger that the run is tainted.
    """

    def __init__(
        self,
        subject: CallToTrace,
        sources: Sources,
        untrusted: Untrusted,
        *,
        is_complete: bool,
        heard_of_others: bool,
    ) -> None:
        self.subject = subject
        self.traced: set[str] = set()  # the arguments that have a traced or bounded value
        self.untraced: list[Untraced] = []
        self.doubtful: list[Any] = []  # all that untrusted content may have chosen, held or not
        self.choice = 0  # the bits that the call signals by its choice among a stranger's links
        self._call = subject.call
        self._rules = subject.rules
        self._sources = sources
        self._untrusted = untrusted
        self._is_complete = is_complete
        self._misses_text = heard_of_others and not is_complete
        bounded = self._rules.bounded(self._call.tool)
        for name, argument in self._call.arguments.items():
            self._trace_argument(name, argument, bounded)

    @property
    def passes(self) -> bool:
        """Whether the call needs no approval. A write with nothing to trace could be anyone's idea."""
        return not self.untraced and (bool(self.traced) or self._call.effect == "change")

    def strangers_links(self, value: Any) -> list[WebLink]:
        """The links in a text whose host only untrusted content supplied."""
        return [
            link
            for link in (links_in(value) if type(value) is str else ())
            if not (
                self._is_named_host(link) or self._sources.has_link(link) or self._sources.has_fetched(link)
            )
            and (self._misses_text or self._untrusted.may_name_site(link))
        ]

    def is_mentioned(self, path: Path, value: Any) -> bool:
        """Whether untrusted prose may have mentioned the value of the argument at this path."""
        return not self._is_complete or self._untrusted.prose_mentions(value, (self._call.tool, *path))

    def _trace_argument(self, name: str, argument: Any, bounded: list[Path]) -> None:
        subject = self.subject
        if name in subject.owned:
            self.traced.add(name)
            return
        if name in subject.judged:
            self._trace_judged(name, argument)
            return
        default = subject.defaults.get(name)
        if name in subject.defaults and identity_of(default) == identity_of(argument):
            return
        is_content = name in self._call.content
        if default and argument in (None, "", [], {}) and not is_content:
            argument = False  # emptying a default is a choice, and like a flag it has no source
        for path, value, role in _scalars(argument, (name,), bounded):
            if is_content:
                self._trace_content(path, value, role)
            elif role != "field name" or self._misses_text or self._untrusted.has_word(value):
                self._trace_value(path, value, role)

    def _trace_judged(self, name: str, argument: Any) -> None:
        self.traced.add(name)
        for leaf in leaves(argument):
            self._doubt(leaf)
            for link in links_in(leaf) if type(leaf) is str else ():
                if self._untrusted.flagged_site(link) and not self._sources.was_told_site(link):
                    self.untraced.append(Untraced((name,), link.host, "command"))

    def _trace_content(self, path: Path, value: Any, role: Role) -> None:
        if role == "field name":
            return
        self._doubt(value)
        if self._call.effect in ("read", "change") or path[0] in self.subject.any_links:
            return
        for link in self.strangers_links(value):
            self.untraced.append(Untraced(path, link.host + link.rest, "link"))

    def _trace_value(self, path: Path, value: Any, role: Role) -> None:
        cause = self._objection(path, value, role)
        if cause is None:
            if role != "field name":
                self.traced.add(path[0])
            return
        for leaf in leaves(value):
            self._doubt(leaf)
        if self._call.effect != "change" or (role != "bounded" and _is_risky_path(value)):
            is_key = role in ("key", "field name")
            self.untraced.append(Untraced(path, value, "key" if is_key else cause))

    def _objection(self, path: Path, value: Any, role: Role) -> Cause | None:
        """Why a value may not steer the call, or None if it may."""
        if self._untrusted.has_flagged and role != "field name" and any(map(self._is_flagged, leaves(value))):
            return "flagged"
        if is_traceable(value) and self._sources.vouch_for(value):
            return None
        is_bounded = role == "bounded" and not self._is_unbounded_debt(path, value)
        if is_bounded or self._is_listed(path, value, role):
            self.doubtful += [leaf for leaf in leaves(value) if type(leaf) is str]
            return None
        if not is_traceable(value):
            return "unknown"
        if self._call.effect == "fetch" and type(value) is str and (link := as_link(value)):
            self._doubt(value)
            return self._fetch_objection(link)
        if self._joins_told_parts(value) or self._respells_told_number(value):
            self._doubt(value)
            return None
        causes = [self._field_objection(path, part) for part in _mailboxes_or_self(value)]
        # Describing the tool clears the list only if nothing else speaks against any of its addresses.
        return min(filter(None, causes), key=lambda cause: cause == "undescribed", default=None)

    def _is_listed(self, path: Path, value: Any, role: Role) -> bool:
        """Whether the policy lists the value as usual, or the grant lists its host."""
        if role == "value" and self._is_usual(path, value):
            return True
        return type(value) is str and is_url(value) and self._rules.on_listed_host(value)

    def _is_usual(self, path: Path, value: Any) -> bool:
        usual = self.subject.usual.get(path[0])
        return usual is not None and is_whole_argument(path) and usual.has(value)

    def _joins_told_parts(self, value: Any) -> bool:
        """Whether a described write's value is `folder/name`, and the human named both."""
        if type(value) is not str or self._call.effect != "write" or not self.subject.is_described:
            return False
        folder, _, name = value.rpartition("/")
        if not (folder and name) or _is_risky_path(value) or is_url(value) or as_link(value):
            return False
        return self._sources.was_told_folder(folder) and self._sources.was_told(key_of(name))

    def _respells_told_number(self, value: Any) -> bool:
        """Whether a described tool's value is a number that the human wrote in another way."""
        return self.subject.is_described and any(map(self._sources.was_told, spellings_of(value)))

    def _field_objection(self, path: Path, value: Any) -> Cause | None:
        if self._sources.vouch_for(value):
            return None
        if not self._sources.has_field(value):
            return "unknown"
        if self.is_mentioned(path, value):
            return "mentioned"
        if self._call.effect == "delete":
            return "deletion"
        if not self.subject.is_described:
            return "undescribed"
        self.doubtful.append(FromField(value))
        return None

    def _fetch_objection(self, link: WebLink) -> Cause | None:
        if self._is_named_host(link):
            return None
        if not (link.is_public and self._untrusted.has_link(link)):
            return None if self._is_trusted_link(link) else "unknown"
        # Following one of n links, or none, tells whoever offered them this many bits.
        self.choice += math.ceil(math.log2(self._untrusted.count_links() + 1))
        return None if self.choice <= self.subject.choice_left else "choice"

    def _is_trusted_link(self, link: WebLink) -> bool:
        """Whether a trusted result held the link, in a spelling with another scheme."""
        return self._sources.has_link(link) and not self._untrusted.may_name_site(link)

    def _is_named_host(self, link: WebLink) -> bool:
        return self._sources.was_told_site(link) or self._rules.on_listed_host(link.url)

    def _is_flagged(self, value: Any) -> bool:
        was_told = self._sources.was_told
        return any(self._untrusted.flagged_in(part, was_told) for part in [value, *_mailboxes(value)])

    def _is_unbounded_debt(self, path: Path, value: Any) -> bool:
        """A `max` alone says nothing of how far below zero a number may go."""
        if (number(value) or 0) >= 0:
            return False
        floors = self._rules.bounded(self._call.tool, below_zero=True)
        return not any(_is_rule_for(rule, path) for rule in floors)

    def _doubt(self, value: Any) -> None:
        if type(value) is Opaque:
            self.doubtful.append(value.text())
        elif is_traceable(value):
            self.doubtful.append(value)


def is_whole_argument(path: Path) -> bool:
    """Whether a path leads to an argument, or to a member of its list, and not to a field of it."""
    return all(step == "*" for step in path[1:])


def _mailboxes(value: Any) -> list[str]:
    return addresses_in(value) if type(value) is str else []


def _mailboxes_or_self(value: Any) -> list[Any]:
    return _mailboxes(value) or [value]


def _is_risky_path(value: Any) -> bool:
    """Whether a value is a path to somewhere that no small, reversible step belongs."""
    if type(value) is not str:
        return False
    if _reads_as_text(value):
        # Text may mention any path. But a path can pose as text: in its last name, or before a `..`.
        first_line = value.partition("\n")[0]
        if first_line.startswith(("/", "~")) and re.search(_RISKY_PATH, first_line):
            return True
        value = posixpath.normpath(value.replace("\\", "/"))
    return not _reads_as_text(value) and re.search(_RISKY_PATH, value) is not None


def _reads_as_text(value: str) -> bool:
    """Whether a value has several lines, or is a sentence that does not start with a path."""
    words = value.split(maxsplit=_SENTENCE)
    return "\n" in value or (len(words) >= _SENTENCE and not re.search(r"[/\\]", words[0]))


def _is_rule_for(rule: Path, path: Path) -> bool:
    return len(rule) == len(path) and all(
        step in ("*", taken) for step, taken in zip(rule, path, strict=True)
    )


def _scalars(value: Any, path: Path, bounded: list[Path]) -> Iterator[tuple[Path, Any, Role]]:
    """Each value that is not empty, with its path and role. A bounded value is not taken apart."""
    bounded = [rule for rule in bounded if len(rule) >= len(path) and rule[len(path) - 1] in ("*", path[-1])]
    if any(len(rule) == len(path) for rule in bounded):
        # An `optional` bound lets nothing through as well, and nothing is no reason to trust a call.
        if value is not None and value != []:
            yield path, value, "bounded"
    elif type(value) is dict:
        for key, member in value.items():
            if not any(rule[len(path)] == key for rule in bounded):
                yield path, key, "field name" if is_field_name(key) else "key"
            yield from _scalars(member, (*path, key), bounded)
    elif type(value) is list:
        for member in value:
            yield from _scalars(member, (*path, "*"), bounded)
    elif value is not None and value != "":
        yield path, value, "value"
