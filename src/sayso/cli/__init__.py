"""The `sayso` command. Each subcommand is imported only when it runs, so that all of them start fast."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from sayso.errors import ConfigError, TrustError
from sayso.wire import printable

# Each name is a module of this package that defines `command`.
COMMANDS = {
    "demo": "Watch the whole story, on real files in a temporary folder.",
    "init": "Set up a home with an owner key.",
    "doctor": "Check this set-up, and say what to fix.",
    "key": "Make, list and trust keys.",
    "grant": "Issue, delegate, show and revoke grants.",
    "replay": "Try a policy on recorded transcripts.",
    "log": "Read the ledger.",
    "why": "Explain one ledger entry.",
    "ledger": "Verify, export, timestamp and erase the record.",
    "approve": "Approve or reject held calls.",
    "correct": "Correct what a call was charged.",
    "verify": "Check claims, or a saved report.",
    "crossnode": "Set what nodes report against ground truth.",
    "check": "Screen text for prompt injection.",
    "antibody": "Teach, list and remove remembered injections.",
    "redact": "Remove personal data and secrets from text.",
    "sign": "Sign a specification for a review board, or check one.",
    "peers": "List, allow, block and forget peers; explain a trust policy.",
    "policy": "Draft, lint and compare policies.",
    "report": "Write an auditor's report as one HTML file.",
    "console": "Serve web pages over the ledger, to you or to a team.",
    "people": "Invite, list and remove the people of a shared console.",
    "mcp": "Govern an MCP server, or serve sayso's own tools over MCP.",
    "serve": "Run the HTTP sidecar and the model gateway.",
    "hook": "Govern Claude Code, Codex or Gemini CLI through its hooks.",
    "run": "Run a coding agent confined to its project.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"sayso.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # the reader has seen enough, as in `sayso log | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            status = 2
        except TrustError as error:
            problem = str(error)
            status = 2 if isinstance(error, ConfigError) else 1
        click.echo(f"sayso: {printable(problem)}", err=True)
        raise click.exceptions.Exit(status)


@click.group("sayso", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sayso")
def main() -> None:
    """A human signs what an agent may do; every action is checked and recorded.

    The home is $SAYSO_HOME, or ~/.sayso. Exit status: 0 passed; 1 refused, refuted, unverified or
    tampered; 2 bad usage or input.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not be able to show every name
        sys.stdout.reconfigure(errors="backslashreplace")
