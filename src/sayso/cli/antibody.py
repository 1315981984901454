"""`sayso antibody`: the injections that the home remembers."""

import time

import click

from sayso.cli.check import read_text
from sayso.cli.output import json_option, print_json, print_table, say
from sayso.guard.guard import Guard


@click.group("antibody")
def command() -> None:
    """Teach, list and remove remembered injections."""


@command.command()
@click.argument("text")
@click.argument("attack_class", default="taught")
@click.option("--paraphrases", is_flag=True, help="Match by meaning too (the `embeddings` extra).")
@json_option
def add(text: str, attack_class: str, paraphrases: bool, as_json: bool) -> None:
    """Teach a payload that the screen missed. Give the payload alone, not its document; - reads it."""
    with Guard() as guard:
        id = guard.immunity.add(
            read_text(text) if text == "-" else text, attack_class, paraphrases=paraphrases
        )
    if as_json:
        print_json({"id": id})
    else:
        say(id)


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show every antibody, and the proposals that wait for approval."""
    with Guard() as guard:
        found = guard.immunity.describe()
    if as_json:
        print_json(found)
        return
    rows = []
    for one in found:
        used = time.strftime("%Y-%m-%d", time.gmtime(one["used"]))
        excerpt = one["excerpt"] or "(erased)"
        shown = excerpt if one["state"] == "waiting" else excerpt[:80]  # an approver sees the whole text
        rows.append((one["id"], one["attack_class"], one["origin"], one["state"], used, shown))
    print_table(("id", "class", "origin", "state", "last used", "excerpt"), rows)


@command.command()
@click.argument("id")
def approve(id: str) -> None:
    """Put a proposed antibody in force for the whole home. Read its text in the list first."""
    with Guard() as guard:
        guard.immunity.approve(id)
    say(f"approved {id}")


@command.command()
@click.argument("id")
def remove(id: str) -> None:
    """Forget an antibody, or turn down a proposal."""
    with Guard() as guard:
        guard.immunity.remove(id)
    say(f"removed {id}")
