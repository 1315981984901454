"""`sayso demo`: print the story that `sayso.demo` plays. It never touches the user's home."""

from collections.abc import Iterator
from typing import Any

import click

from sayso.cli.output import coloured, json_option, print_json
from sayso.demo import run_demo
from sayso.wire import printable


def _steps(story: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """What happens, a word for how it went, and the detail."""
    (human, planner, writer) = story["grant"]["chain"]
    tools = " and ".join(story["grant"]["tools"])
    yield f"{human} grants {planner} {tools}: one hour, {story['grant']['calls']} calls.", "", ""
    yield f"{planner} delegates to {writer}, offline: ten minutes, only under reports/.", "", ""
    yield f"{writer} reads the report.", story["allowed"]["status"], story["allowed"]["result"]
    yield f"{writer} reaches for the salaries.", story["refused"]["status"], story["refused"]["reason"]

    injection = story["injection"]
    lie = story["false_success"]
    redaction = story["redaction"]
    seen = " ".join(injection["result"].split())
    yield (
        "A mail carries an injection. The agent sees:",
        "blocked" if injection["blocked"] else "missed",
        seen,
    )
    yield 'A buggy tool answers "Saved!".', lie["status"], lie["reason"]
    reply = story["false_reply"]
    yield f'{writer} reports: "{reply["text"]}"', reply["status"], reply["reason"]
    status = "redacted" if redaction["redacted"] else "leaked"
    yield "The record keeps a pseudonym in place of an address.", status, redaction["recorded"]

    nodes = story["crossnode"]
    copy = story["edited_copy"]
    lies = f"{nodes['false_success']} false successes in {nodes['records']} trials, by the node"
    lies += f" called {', '.join(nodes['liars'])}"
    yield (
        "Three nodes run the same tasks; one lies on purpose.",
        "refuted" if nodes["liars"] else "missed",
        lies,
    )
    yield "Anyone can check the ledger.", "verified", f"{story['ledger']['entries']} entries, signed"
    status = "verified" if copy["verified"] else "tampered"
    yield "In a copy, someone edits the refusal.", status, f"entry {copy.get('entry')}: {copy.get('reason')}"


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Watch the whole story, on real files in a temporary folder. Your home is not touched."""
    story = run_demo()
    if as_json:
        print_json(story)
    else:
        for number, (line, status, detail) in enumerate(_steps(story), 1):
            click.echo(f"{number:>2}. {printable(line)}")
            if status:
                click.echo(f"      {coloured(status)}  {printable(detail)}")
    click.get_current_context().exit(not story["ok"])
