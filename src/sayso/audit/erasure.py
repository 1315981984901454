"""Erasure: bodies leave the disk, while leaves, and so the tree, spend and refusals, stay."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import compress, count, islice
from unicodedata import normalize
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from sayso import wire
from sayso.authority.keys import Identity
from sayso.authority.times import instant, seconds
from sayso.errors import ConfigError, Denied, Tampered
from sayso.ledger.entry import ADMITTED, Entry, Leaf, digest
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Conflict, Unavailable
from sayso.ledger.tree import WIDTH
from sayso.oversight.holds import stored_holds
from sayso.oversight.signers import sign_statement
from sayso.recording.outcomes import erased_counter
from sayso.recording.recorder import Recorder
from sayso.recording.terms import Terms
from sayso.sanitize import PSEUDONYM, Pseudonyms

_BATCH = 2000  # entries for each erasure entry: its leaf stays within bounds, and no writer waits long
_NESTING = "nesting:"  # facts that say which run each erased run was nested in
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_LETTER = "[0-9a-z\u00e0-\u052f]"  # Latin, Greek and Cyrillic, which set their words apart
_TYPED_ALIKE = ("'\u2019\u2018\u02bc", "-\u2010\u2011\u2013")  # editors swap these apostrophes and hyphens


class Erasure(Struct, frozen=True):
    """What an erasure did."""

    erased: int
    records: list[int]  # the entries that say who erased them and why
    links: list[str]  # signed links that name the subject, and cannot be erased


def _spellings(character: str) -> str:
    """A pattern for a character as it is, in a URL, or escaped in JSON, which may be within JSON."""
    if character.isascii() and character.isalnum():
        return character
    cases = {character, character.lower(), character.upper()}
    cases.update(*(alike for alike in _TYPED_ALIKE if character in alike))
    in_json = [re.escape(json.dumps(each)[1:-1]).replace(r"\\", r"\\+") for each in cases]
    in_url = [re.escape(quote(each, "", errors="replace")) for each in cases]
    return f"(?:{'|'.join(dict.fromkeys([*map(re.escape, cases), *in_json, *in_url]))})"


def _literal(subject: str) -> re.Pattern[str]:
    """The subject in any letter case, as whole words, in plain text, JSON, a URL or a file's name."""
    if not (isinstance(subject, str) and (words := normalize("NFC", subject).split())):
        raise ConfigError("subject: expected a value to look for, such as an email address or a name")
    spelled = ["".join(map(_spellings, word)) for word in words]
    before = rf"(?:(?<!{_LETTER})|(?<=\\[nrt]))" if re.match(_LETTER, words[0][0], re.I) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, words[-1][-1], re.I) else ""
    return re.compile(before + r"(?:[\s_.+-]|\\+[nrt]|%20)+".join(spelled) + after, re.I)


def mentions(recorder: Recorder, subject: str) -> Callable[[bytes], bool]:
    """A test of whether a body names the subject, outright or by a pseudonym of any type."""
    literal = _literal(subject)
    pseudonyms = Pseudonyms(recorder.home.secret("pseudonyms"))
    pseudonym = lru_cache(lambda type: pseudonyms(type, subject.strip()))
    recognised = {match[0] for match in PSEUDONYM.finditer(recorder.redaction.text(subject))}
    hint = max(re.findall(b"[0-9a-z]*", normalize("NFC", subject).encode(errors="replace").lower()), key=len)

    def test(body: bytes) -> bool:
        text = body.decode(errors="replace")
        if hint in body.lower() and body.startswith(b"{"):  # the hint rules out most bodies quickly
            values = b",".join(_members(body).values())  # or someone called Trace would be in every entry
            if literal.search(normalize("NFC", values.decode(errors="replace"))):
                return True
        return any(m[0] in recognised or m[0] == pseudonym(m[1]) for m in PSEUDONYM.finditer(text))

    return test


def tag_of_user(recorder: Recorder, user: str) -> str:
    """The tag on an end user's entries, from the user's id or from the pseudonym that the log shows."""
    if not (isinstance(user, str) and user):
        raise ConfigError("user: expected an end user's id, as text")
    shown = re.fullmatch(r"\[USER_([a-z]{16})\]", user)
    return shown[1] if shown else recorder.redaction.user_tag(user)


def erase(
    recorder: Recorder,
    *,
    by: Identity,
    reason: str,
    entries: Iterable[int] = (),
    run: str | None = None,
    user: str | None = None,
    before: str | float | datetime | timedelta | None = None,
    subject: str | None = None,
    dry_run: bool = False,
) -> Erasure:
    """Erase the entries that meet every condition given, and those that answer them.

    `user` is an end user's id, or the pseudonym that the log shows for it.
    `before` is a time, or an age as a `timedelta`.
    """
    ledger = recorder.ledger
    now = recorder.clock()
    listed = {ledger[index].index for index in entries}
    if not listed and run is None and user is None and before is None and subject is None:
        raise ConfigError("say what to erase: entries, a run, a user, a time or a subject")
    if run == "" or not (isinstance(reason, str) and reason.strip()):
        raise ConfigError(f"{'run' if run == '' else 'reason'}: expected some text")
    first = min(listed, default=0) if run is None else next((e.index for e in ledger.entries(run=run)), None)
    if first is None:  # a slip must not pass for an erasure
        raise ConfigError(f"no run has the id {run!r}: `sayso log --json` shows each entry's")
    tag = None if user is None else tag_of_user(recorder, user)
    if tag and next(ledger.entries(user=tag), None) is None:
        raise ConfigError("no entry was made for that user; letter case matters in a user's id")
    if isinstance(before, timedelta):
        before = now - seconds(before, "before")
    until = None if before is None else instant(before, "before") * 1e6
    names = None if subject is None else mentions(recorder, subject)
    if by.public not in recorder.roots:
        refusal = Denied(f"{by.name} may not erase: only a trusted root may", code="not_root")
        raise recorder.refused("erasure", refusal, by)

    def wanted(index: int, leaf: Leaf, body: bytes | None) -> bool:
        return (
            (not listed or index in listed)
            and (run is None or leaf.run == run)
            and (tag is None or leaf.user == tag)
            and (until is None or leaf.time < until)
            and (names is None or names(body or b""))
            and (not leaf.erased or bool(listed or names))  # who erased what, and why, does not age
        )

    chosen, running = _choose(ledger, wanted, first)
    erased = chosen.count(1)
    records = []
    if not dry_run:
        for placeholder, value in (("[subject]", subject), ("[user]", user)):
            if value and value.strip():  # the reason stays on record, so it must not name whom it is about
                reason = _literal(value).sub(placeholder, reason)
        fields = {"by": by.name, "reason": reason}
        records = _record_erasures(recorder, by, fields, compress(count(), chosen), running)
        # A call may have ended after the search, and before the mark that keeps its outcome bare.
        late = [entry.index for entry in ledger.entries(len(chosen)) if entry.leaf.of in running]
        records += _record_erasures(recorder, by, fields, iter(late), set())
        erased += len(late)
        drop_erased_holds(recorder)
        ledger.store.scrub()  # even if nothing was left to erase, since the last scrub may have failed
        if copies := _older_copies(recorder):
            raise Unavailable(
                "the entries are erased from the ledger, but a restore or a move left an older copy of it in"
                f" {', '.join(copies)}. Delete that copy to finish the erasure"
            )
    return Erasure(erased, records, list(_links_naming(ledger, names)) if names else [])


def _older_copies(recorder: Recorder) -> list[str]:
    """What the home still holds of this ledger from before a restore, or a move to PostgreSQL."""
    # On Windows this import fails. At the top of the file it would hide the message that says to use WSL.
    from sayso.ledger.sqlite import SqliteStore

    copies = list(map(str, recorder.home.replaced_ledgers()))
    file = recorder.home.path / "ledger.db"
    if file.exists() and not isinstance(recorder.store, SqliteStore):
        with suppress(Tampered), closing(SqliteStore(file)) as old:
            if old.meta("key") == recorder.store.meta("key"):
                copies.append(f"{file}*")
    return copies


def _choose(
    ledger: Ledger, wanted: Callable[[int, Leaf, bytes | None], bool], first: int
) -> tuple[bytearray, set[int]]:
    """Return which entries to erase, as a 1 at each index, and the calls among them that still run.

    A body that is gone already is left out, so as not to excuse its loss.
    """
    running = set()
    size = len(ledger)
    covered = bytearray(size)
    chosen = bytearray(size)
    for start in range(first, size, WIDTH):
        for index, encoded, _, body in ledger.store.rows(start, min(size, start + WIDTH)):
            leaf = Entry.read(index, encoded, None).leaf
            answers_one = leaf.of is not None and 0 <= leaf.of < index and covered[leaf.of]
            if answers_one or wanted(index, leaf, body):
                covered[index] = 1
                chosen[index] = body is not None
                if leaf.decision in ADMITTED:
                    running.add(index)
                elif leaf.kind == "outcome" and leaf.of in running:
                    running.remove(leaf.of)
    return chosen, running


def _record_erasures(
    recorder: Recorder, by: Identity, fields: dict[str, str], indexes: Iterator[int], running: set[int]
) -> list[int]:
    """Erase these entries, and return the entries that say so."""
    ledger = recorder.ledger
    batch_size = _BATCH // 2 if running else _BATCH  # a mark takes as much room in the leaf as a stretch
    records = []
    while batch := set(islice(indexes, batch_size)):
        firsts, lasts = (sorted(i for i in batch if i + step not in batch) for step in (-1, 1))
        stretches = list(zip(firsts, lasts, strict=True))
        facts = sign_statement(by, "erasure", recorder.clock(), log=ledger.key.name, erased=stretches).facts
        facts |= nesting_facts(ledger, stretches)
        marks = {erased_counter(call): "1" for call in batch & running}
        terms = Terms(marks=marks, facts=facts, erased=stretches)
        records.append(recorder.commit("erasure", recorder.actor(), terms, fields))
    return records


def nesting_facts(ledger: Ledger, stretches: list[tuple[int, int]]) -> dict[str, bytes]:
    """Keep each run's parent, which only its body names. Run ids are random, so they identify nobody."""
    parents = {}
    for first, last in stretches:
        for index, leaf, _, body in ledger.store.rows(first, last + 1):
            if Entry.read(index, leaf, None).leaf.kind == "run" and body:
                start = Entry.read(index, leaf, body)
                parents[start.leaf.run] = start.get("within", "")
    parents.pop("", None)  # a run that was refused has no id
    value = msgspec.json.encode(parents)
    return {_NESTING + digest(value): value} if parents else {}


def parents_of_erased_runs(ledger: Ledger) -> dict[str, str]:
    """Map each run whose first entry was erased to the run that it was nested in, or to "" if none."""
    parents: dict[str, str] = {}
    for fact in ledger.store.facts(_NESTING):
        parents |= msgspec.json.decode(fact.value or b"{}", type=dict[str, str])
    return parents


def drop_erased_holds(recorder: Recorder) -> None:
    """A call that still waits keeps its real arguments, encrypted. They go when its entry goes."""
    for slot, hold in stored_holds(recorder.ledger):
        if hold.sealed and recorder.ledger[hold.entry].body is None:
            actor = recorder.actor(run=hold.run, link=hold.link)
            with suppress(Conflict):  # it was answered just now, which drops them too
                recorder.commit("expiry", actor, slot.becomes(None), of=hold.entry)


def _links_naming(ledger: Ledger, names: Callable[[bytes], bool]) -> Iterator[str]:
    for key, token, _ in ledger.store.facts("link:"):
        if token and names(wire.unb64url(token.decode().split(".")[1])):
            yield key.removeprefix("link:")
