"""`sayso verify`: check the claims in a file, or a saved report."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any, NoReturn

import click
import msgspec

from sayso import evidence, wire
from sayso.claims import verify_claims
from sayso.claims.compare import lossless
from sayso.cli.moments import moment
from sayso.cli.output import coloured, json_option, print_json, progress, say
from sayso.errors import ConfigError
from sayso.evidence.files import read_bounded

_MAX_BYTES = 256 << 20
_SHOWN = 200
_RECEIPT = b"c2sp.org/tlog-proof"
_OTHER_COMMAND = "To check an export or a receipt, use `sayso ledger verify`"


class _ClaimsFile(click.File):
    """A file to read. Whoever gives a folder has probably mistaken this for `sayso ledger verify`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        if isinstance(value, str) and os.path.isdir(value):
            self.fail(f"{value!r} is a folder, not a file of claims. {_OTHER_COMMAND}", param, ctx)
        return super().convert(value, param, ctx)


@click.command("verify")
@click.argument("file", type=_ClaimsFile("rb"))
@click.option("--run-probes", is_flag=True, help="Run the file's probes. They can run any program as you.")
@click.option("--since", metavar="TIME", help="When the action began: 10m (ago), or 2030-01-31T09:00Z.")
@click.option("--sign", metavar="KEY", help="Sign the report with this key, by name or file.")
@click.option("--record", is_flag=True, help="Record the report's hash in the ledger.")
@click.option("--key", metavar="KEY", help="Require that a saved report is signed by this public key.")
@json_option
def command(
    file: IO[bytes],
    run_probes: bool,
    since: str | None,
    sign: str | None,
    record: bool,
    key: str | None,
    as_json: bool,
) -> None:
    """Check the claims in FILE. A saved report passes if nobody has edited it and its verdict is a pass."""
    data = read_bounded(file, _MAX_BYTES)
    if data.startswith(_RECEIPT):
        raise ConfigError(f"{file.name} is a receipt, not a file of claims. {_OTHER_COMMAND}")
    document = wire.loads(data, file.name, parse_float=lossless)
    if isinstance(document, dict) and document.keys() & {"evidence_sha256", "format"}:
        if run_probes or record or since is not None or sign is not None:
            raise ConfigError(f"{file.name} is a saved report: only --key and --json apply to it")
        _check_saved(document, key, as_json)
    if key is not None:
        raise ConfigError(f"{file.name} is not a report, so --key has no signature to check")
    if sign is not None and not as_json:
        raise ConfigError("--sign needs --json, which prints the report that it signs")
    claims = evidence.parse_claims(document, file.name, run_probes=run_probes)
    signer = None
    if sign is not None:
        from sayso.cli.inputs import private_key

        signer = private_key(sign)
    began = None if since is None else moment(since, "--since")
    with progress("Checking claims", len(claims)) as advance:
        report = verify_claims(_counted(claims, advance), since=began)
    if signer:
        report = evidence.sign_report(report, signer)
    if record:
        from sayso.guard.guard import Guard

        with Guard() as guard:
            say(f"recorded as entry {evidence.record_report(report, guard)}", err=True)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        _show(report)
    sys.exit(0 if report["ok"] else 1)


def _counted(claims: list[Any], advance: Callable[[int], None]) -> Iterator[Any]:
    for claim in claims:
        yield claim
        advance(1)


def _check_saved(report: dict[str, Any], key: str | None, as_json: bool) -> NoReturn:
    from sayso.home import Home

    result = evidence.verify_report(report, None if key is None else Home().public_key(key))
    passed = result["ok"] and report.get("ok") is True
    # A cross-node report has no `status`.
    status = report.get("status", "passed" if passed else "failed") if result["ok"] else "tampered"
    if as_json:
        print_json(result | {"status": status})
    elif result["ok"]:
        say(f"intact: {result['reason']}")
        click.echo(f"what it reports: {coloured(status)}")
    else:
        click.echo(f"{coloured(status)}: {wire.printable(result['reason'])}")
    sys.exit(0 if passed else 1)


def _show(report: dict[str, Any]) -> None:
    rows = list(enumerate(report["claims"], 1))
    if len(rows) > _SHOWN:
        rows = [(number, row) for number, row in rows if row["status"] != "confirmed"][:_SHOWN]
    for number, row in rows:
        line = f"{row['text']}: {row['reason']} (evidence: {row['evidence']})"
        click.echo(f"{number}. {coloured(row['status'])}  {wire.printable(line)}")
    if hidden := len(report["claims"]) - len(rows):
        say(f"and {hidden} more: --json lists them all")
    counts = ", ".join(f"{count} {status}" for status, count in report["counts"].items())
    click.echo(f"{coloured(report['status'])}: {counts if report['claims'] else 'there are no claims'}")
