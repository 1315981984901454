"""`sayso policy`: draft, lint and compare policies. These commands only print; they sign nothing."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from sayso import drafting
from sayso.cli.inputs import read_policy
from sayso.cli.output import json_option, print_json, say
from sayso.cli.replay import recorded, say_not_checked
from sayso.drafting.diff import diff
from sayso.drafting.draft import draft
from sayso.drafting.lint import lint
from sayso.drafting.survey import MAX_TOOLS, Survey
from sayso.errors import ConfigError, needs_extra
from sayso.home import Home
from sayso.replay import Transcript

_SHOWN = 20
_PATIENCE = 60  # seconds for a server to start and list its tools
_files = click.argument("files", nargs=-1)
_mcp = click.option("--mcp", is_flag=True, help="FILES is `-- COMMAND...`, which starts an MCP server.")
_project = click.option(
    "--project", default=".", metavar="DIR", help="Where a coding agent works. The default is this folder."
)


def _print_policy(text: str, as_json: bool) -> None:
    if as_json:
        print_json({"policy": text})
    else:
        click.echo(text.encode(), nl=False)


async def _ask_server(server: tuple[str, ...], survey: Survey) -> None:
    with needs_extra("mcp"):
        import anyio
        from mcp import Client, StdioServerParameters

    env = {name: value for name, value in os.environ.items() if not name.startswith("SAYSO_")}
    tools: list[Any] = []
    try:
        with anyio.fail_after(_PATIENCE):
            async with Client(
                StdioServerParameters(command=server[0], args=[*server[1:]], env=env)
            ) as client:
                page = None
                while page is None or (page.next_cursor and len(tools) <= MAX_TOOLS):
                    page = await client.list_tools(cursor=page.next_cursor if page else None)
                    tools += [tool.model_dump(by_alias=True, exclude_none=True) for tool in page.tools]
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise ConfigError(f"{server[0]} did not list its tools: {str(error) or 'no answer'}") from None
    survey.add_tools(tools, server[0])


def _source(files: tuple[str, ...], mcp: bool, survey: Survey) -> Iterable[Transcript]:
    if not mcp:
        return recorded(files, survey.add_tools)
    if not files:
        raise click.UsageError("--mcp needs `-- COMMAND...`")
    import asyncio

    asyncio.run(_ask_server(files, survey))
    return ()


@click.group("policy")
def command() -> None:
    """Draft, lint and compare policies. FILES hold transcripts; with none, the home's ledger is read."""


@command.command("draft")
@_files
@_mcp
@_project
@json_option
def draft_command(files: tuple[str, ...], mcp: bool, project: str, as_json: bool) -> None:
    """Print a policy that fits transcripts, an MCP tool list, or else the home's ledger."""
    survey = Survey()
    for transcript in _source(files, mcp, survey):
        survey.add(transcript)
    _print_policy(draft(survey, project), as_json)


@command.command("template")
@click.argument("name", type=click.Choice(["coding"]))
@_project
@json_option
def template_command(name: str, project: str, as_json: bool) -> None:
    """Print a ready-made policy. `coding` lets a coding agent work in one project."""
    from sayso.shell import coding_template

    _print_policy(coding_template(project), as_json)


@command.command("lint")
@click.argument("policy")
@_files
@_mcp
@json_option
def lint_command(policy: str, files: tuple[str, ...], mcp: bool, as_json: bool) -> None:
    """Find mistakes in POLICY, by transcripts, an MCP tool list, or else the ledger. Exits 1 on a problem."""
    survey = Survey()
    has_source = files or mcp or os.environ.get("SAYSO_LEDGER") or (Home().path / "ledger.db").exists()
    findings = lint(read_policy(policy), _source(files, mcp, survey) if has_source else (), survey)
    problems = sum(finding.level == "problem" for finding in findings)
    if as_json:
        print_json({"runs": survey.runs, "findings": msgspec.to_builtins(findings)})
    else:
        for finding in findings:
            say(f"{finding.level:<8}{finding.place}: {finding.message}")
        unchecked = "" if survey.tools else " Names were not checked: give transcripts or a tool list."
        say(f"Problems: {problems}. Notes: {len(findings) - problems}.{unchecked}")
    click.get_current_context().exit(problems > 0)


@command.command("diff")
@click.argument("old")
@click.argument("new")
@_files
@json_option
def diff_command(old: str, new: str, files: tuple[str, ...], as_json: bool) -> None:
    """Show the recorded calls that NEW decides differently from OLD. Exits 1 if there are, or may be, any."""
    found = diff(read_policy(old), read_policy(new), recorded(files))
    changed = sum(found.changed.values())
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        kinds = "".join(f"; {count:,} {kind}" for kind, count in found.changed.items())
        say(f"{changed:,} of {found.calls:,} calls are decided differently{kinds}")
        for was, now in ((change.old, change.new) for change in found.changes[:_SHOWN]):
            why = now.reason or f"before, {was.reason}"
            say(f"{was.decision} -> {now.decision}  run {now.run}, call {now.call}: {why}")
        if changed > _SHOWN:
            say(f"... and {changed - _SHOWN:,} more; --json lists up to 1,000")
        if found.unjudged:
            found.not_checked.append(f"redacted values in {found.unjudged:,} calls")
        say_not_checked(found.not_checked)
    click.get_current_context().exit(bool(changed or found.unjudged))


@command.command("schema")
def schema_command() -> None:
    """Print the policy format as JSON Schema, for editors."""
    print_json(msgspec.json.decode(Path(drafting.__file__).with_name("policy.schema.json").read_bytes()))
