"""`sayso replay`"""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click
import msgspec

from sayso.cli.inputs import existing_guard, read_policy
from sayso.cli.output import json_option, print_json, print_table, progress, say
from sayso.replay import ReplayReport, Transcript, read_ledger, read_transcripts, replay

_SHOWN = 10
_DECISIONS = ("allowed", "held", "denied")
OnTools = Callable[[Any, str], None] | None


def _runs_in(files: tuple[str, ...], on_tools: OnTools) -> Iterator[Transcript]:
    if not files:
        yield from read_ledger(existing_guard().ledger)
    for name in files:
        with click.open_file(name, "rb") as file:
            yield from read_transcripts(file, "standard input" if name == "-" else name, on_tools)


def recorded(files: tuple[str, ...], on_tools: OnTools = None) -> Iterator[Transcript]:
    """The runs in the files, or else in the home's ledger."""
    with progress("Reading runs") as advance:
        for transcript in _runs_in(files, on_tools):
            yield transcript
            advance(1)


def say_not_checked(what: list[str]) -> None:
    if what:
        say(f"Not checked, because replay has no record of them: {', '.join(what)}")


def _counts(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in counts)


def _print(report: ReplayReport, show_all: bool) -> None:
    decided = _counts((word, getattr(report, word)) for word in _DECISIONS)
    say(f"{report.runs:,} runs, {report.calls:,} calls: {decided}")
    if refused := report.held + report.denied:
        say("Refused by: " + ", ".join(f"{code} {count:,}" for code, count in report.by_code.items()))
        say()
        tools = ((tool, n) for tool, n in report.by_tool.items() if n.total() > n["allowed"])
        print_table(["tool", *_DECISIONS], ([tool, *(n[word] for word in _DECISIONS)] for tool, n in tools))
        say()
    # One example of each kind first, since ten of the same say little.
    examples = {(each.tool, each.code): each for each in reversed(report.refusals)}
    shown = report.refusals if show_all or refused <= _SHOWN else list(examples.values())[::-1][:_SHOWN]
    for each in shown:
        say(f"{each.decision:<7}run {each.run}, call {each.call}: {each.reason}")
    if refused > len(shown):
        say(f"... and {refused - len(shown):,} more{'' if show_all else '; --all lists them'}")
    if report.screened:
        say(f"The screen flagged text in {report.screened:,} results.")
    if report.tasks:
        say(f"Against their expected writes, runs are: {_counts(sorted(report.tasks.items()))}")
        for verdict in report.verdicts if show_all else ():
            if verdict["status"] != "confirmed":
                say(f"{verdict['status']} run {verdict['run']}: {verdict['reason']}")
    if report.unjudged:
        say(f"{report.unjudged:,} calls cannot be judged: a rule looks at a value that the ledger redacted.")
    say_not_checked(report.not_checked)


@click.command("replay")
@click.argument("files", nargs=-1)
@click.option("--policy", required=True, metavar="FILE", help="The policy to try.")
@click.option("--all", "show_all", is_flag=True, help="List refusals and failed tasks, up to 1,000 of each.")
@json_option
def command(files: tuple[str, ...], policy: str, show_all: bool, as_json: bool) -> None:
    """Show what a policy would have refused in recorded transcripts. No tool runs and no budget is spent.

    FILES hold OpenAI chat, OpenAI Responses or Anthropic messages, as JSON or JSON Lines. With none,
    the home's ledger is replayed. Exits 1 if a call would have been refused or held, or a run's expected
    writes are not confirmed.
    """
    from sayso.replay.parallel import replay_in_parallel

    report = (replay_in_parallel if files else replay)(recorded(files), read_policy(policy))
    print_json(msgspec.to_builtins(report)) if as_json else _print(report, show_all)
    sys.exit(1 if report.calls > report.allowed or report.tasks.keys() - {"confirmed"} else 0)
