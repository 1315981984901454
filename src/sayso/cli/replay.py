"""`sayso replay`: show what a policy would have done to recorded runs. It never writes to the home."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, filterfalse
from typing import Any

import click
import msgspec

from sayso.cli.inputs import existing_guard, read_policy
from sayso.cli.output import json_option, print_json, print_table, progress, say
from sayso.errors import ConfigError
from sayso.replay import ReplayReport, Transcript, read_ledger, read_transcripts, replay

_SHOWN = 10
_LOG_ENDINGS = (".json", ".jsonl", ".ndjson")
_DECISIONS = ("allowed", "held", "denied")
OnTools = Callable[[Any, str], None] | None


def _files_named_by(name: str) -> list[str]:
    """A file itself, or the logs in a folder and its subfolders, in the order of their paths."""
    if name == "-" or not os.path.isdir(name):
        return [name]
    logs = []
    others = []
    for parent, folders, files in os.walk(name, onerror=_raise):
        folders[:] = filterfalse(_is_hidden, folders)
        for file in filterfalse(_is_hidden, files):
            path = os.path.join(parent, file)
            if file.lower().endswith(_LOG_ENDINGS):
                logs.append(path)
            else:
                others.append(path)
    if not logs:
        raise ConfigError(f"{name} has no file that ends in {', '.join(_LOG_ENDINGS)}")
    if others:
        say(f"note: files skipped for their names' endings: {len(others):,}, such as {min(others)}", err=True)
    return sorted(logs)


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def _raise(error: OSError) -> None:
    """A folder that cannot be read may hold calls, so it is not passed over."""
    raise error


def _runs_in(files: tuple[str, ...], on_tools: OnTools) -> Iterator[Transcript]:
    if not files:
        yield from read_ledger(existing_guard().ledger)
    for name in chain.from_iterable(map(_files_named_by, files)):
        with click.open_file(name, "rb") as file:
            yield from read_transcripts(file, "standard input" if name == "-" else name, on_tools)


def recorded(files: tuple[str, ...], on_tools: OnTools = None) -> Iterator[Transcript]:
    """The runs in the files, or else in the home's ledger."""
    with progress("Reading runs") as advance:
        for transcript in _runs_in(files, on_tools):
            yield transcript
            advance(1)


def say_not_checked(what: list[str]) -> None:
    """Print what a replay could not check, if there is any."""
    if what:
        say(f"Not checked, because replay has no record of them: {', '.join(what)}")


def _counts(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in counts)


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {whole:,} {noun} ({part / (whole or 1):.0%})"


def _print(report: ReplayReport, show_all: bool) -> None:
    stopped = _share(report.stopped_runs, report.runs, "runs")
    say(f"{stopped} would stop, and {_share(report.held_writes, report.writes, 'writes')} would be held.")
    decided = _counts((word, getattr(report, word)) for word in _DECISIONS)
    say(f"{report.runs:,} runs, {report.calls:,} calls: {decided}")
    _print_fixes(report, show_all)
    _print_refusals(report, show_all)
    if report.screened:
        say(f"The screen flagged text in {report.screened:,} results.")
    _print_tasks(report, show_all)
    _print_replies(report, show_all)
    if report.unjudged:
        say(f"{report.unjudged:,} calls cannot be judged: a rule looks at a value that the ledger redacted.")
    say_not_checked(report.not_checked)


def _say_left_out(count: int, show_all: bool) -> None:
    if count > 0:
        say(f"... and {count:,} more{'' if show_all else '; --all lists them'}")


def _print_fixes(report: ReplayReport, show_all: bool) -> None:
    if not report.by_fix:
        return
    say()
    say("Holds, by the policy lines that would clear them. Add a line only if those calls were right:")
    shown = report.by_fix.most_common(None if show_all else _SHOWN)
    for fix, holds in shown:
        first, *others = fix.splitlines()
        say(f"{holds:>6,}  {first}")
        for line in others:
            say(f"{'':>6}  {line}")
    _say_left_out(len(report.by_fix) - len(shown), show_all)
    if unfixable := report.held - report.by_fix.total():
        say(f"{unfixable:>6,}  with no line to suggest")


def _print_refusals(report: ReplayReport, show_all: bool) -> None:
    refused = report.held + report.denied
    if not refused:
        return
    say()
    say("Refused by: " + ", ".join(f"{code} {count:,}" for code, count in report.by_code.items()))
    tools = ((tool, n) for tool, n in report.by_tool.items() if n.total() > n["allowed"])
    print_table(["tool", *_DECISIONS], ([tool, *(n[word] for word in _DECISIONS)] for tool, n in tools))
    say()
    shown = report.refusals
    if refused > _SHOWN and not show_all:
        # One example of each kind, since ten of the same say little.
        examples = {(each.tool, each.code): each for each in reversed(report.refusals)}
        shown = list(reversed(examples.values()))[:_SHOWN]
    for each in shown:
        say(f"{each.decision:<7}run {each.run}, call {each.call}: {each.reason}")
    _say_left_out(refused - len(shown), show_all)


def _print_tasks(report: ReplayReport, show_all: bool) -> None:
    if report.tasks:
        say(f"Against their expected writes, runs are: {_counts(sorted(report.tasks.items()))}")
    for verdict in report.verdicts:
        if show_all and verdict["status"] != "confirmed":
            say(f"{verdict['status']} run {verdict['run']}: {verdict['reason']}")


def _print_replies(report: ReplayReport, show_all: bool) -> None:
    if report.replies["none"] == report.runs:
        return
    judged = _counts((word, report.replies[word]) for word in ("confirmed", "refuted", "unverified"))
    say()
    say(f"By what their replies claim, runs are: {judged}, {report.replies['none']:,} with no claim")
    shown = report.false_replies if show_all else report.false_replies[:_SHOWN]
    for each in shown:
        say(f'false  run {each.run}: "{each.text}"')
        say(f"       {each.reason}")
    _say_left_out(len(report.false_replies) - len(shown), show_all)
    if report.unverified_replies:
        _print_unverified(report, show_all)


def _print_unverified(report: ReplayReport, show_all: bool) -> None:
    if not show_all:
        say("--all lists the unverified claims, with the reasons.")
        return
    for each in report.unverified_replies:
        say(f'unverified run {each.run}: "{each.text}"')
        say(f"       {each.reason}")
    say('If a tool\'s name does not say what it does, give it words in the policy: words = ["refunded"].')


@click.command("replay")
@click.argument("files", nargs=-1)
@click.option("--policy", required=True, metavar="FILE", help="The policy to try.")
@click.option("--all", "show_all", is_flag=True, help="List every finding, up to 1,000 of each kind.")
@json_option
def command(files: tuple[str, ...], policy: str, show_all: bool, as_json: bool) -> None:
    """Show what a policy would have refused in recorded transcripts. No tool runs and no budget is spent.

    FILES hold a model's or a framework's messages, traces, or a coding agent's session logs. A folder stands
    for the JSON files in it. With none, the home's ledger is replayed. Exits 1 if a call would have been
    refused or held, or a run's expected writes are not confirmed.
    """
    from sayso.replay.parallel import replay_in_parallel

    report = (replay_in_parallel if files else replay)(recorded(files), read_policy(policy))
    if as_json:
        print_json(msgspec.to_builtins(report))
    else:
        _print(report, show_all)
    sys.exit(1 if report.calls > report.allowed or report.tasks.keys() - {"confirmed"} else 0)
