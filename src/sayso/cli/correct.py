"""`sayso correct`: change what a call was charged, with the signature of its grant's root."""

import click

from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError


@click.command("correct")
@click.argument("entry", type=click.IntRange(0))
@click.argument("amounts", nargs=-1, required=True, metavar="UNIT=AMOUNT...")
@click.option("-m", "--reason", required=True, help="Why, for the record.")
@signer_option
@json_option
def command(entry: int, amounts: tuple[str, ...], reason: str, signer: str | None, as_json: bool) -> None:
    """Correct what the call at ENTRY was charged, as in `sayso correct 41 usd=0.02 -m "the bill"`.

    Each amount is what the call really cost. Only the root of the call's grant may sign this.
    """
    cost: dict[str, str] = {}
    for given in amounts:
        unit, equals, amount = given.partition("=")
        if not equals or unit in cost:
            raise ConfigError(f"{given}: give each unit once, as UNIT=AMOUNT, such as usd=0.02")
        cost[unit] = amount
    guard = existing_guard()
    by = private_key(signer)
    correction = guard.ledger[guard.correct(entry, cost=cost, by=by, reason=reason)]
    changes = correction.leaf.charges or {}
    if as_json:
        print_json({"corrected": correction.leaf.of, "entry": correction.index, "changes": changes})
        return
    listed = ", ".join(f"{change} {unit}" for unit, change in changes.items())
    say(f"Changed the charge of entry {correction.leaf.of} by {listed}.")
    say(f"Signed by {by.name}, in entry {correction.index}.")
