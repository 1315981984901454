"""Which record `log`, `why` and `report` read: the home's ledger, or an export that has just verified."""

import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import click

from sayso.cli.inputs import existing_guard, read_verifier
from sayso.cli.output import progress
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.sanitize import PSEUDONYM

if TYPE_CHECKING:
    from sayso.ledger.audit import Audit
    from sayso.ledger.note import Verifier


class Source(NamedTuple):
    """A guard through which to read. For an export it has a scratch home, and so none of the real secrets."""

    guard: Guard
    export: "tuple[Verifier, Audit] | None" = None

    def check_searchable(self, user: str | None, *values: str | None) -> None:
        """Refuse a search that would miss entries, since only the ledger's own home can make pseudonyms."""
        if self.export is None:
            return
        redact = self.guard.recorder.redaction.text
        names_user = user is not None and not PSEUDONYM.fullmatch(user)
        if names_user or any(value and redact(value) != value for value in values):
            raise ConfigError(
                "an export has that value only as a pseudonym, which cannot be worked out here. Search for"
                " the pseudonym, with its brackets. The ledger's operator can look it up with `sayso log`"
            )


def export_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--export` and `--key` to a command."""
    export = click.option(
        "--export",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False),
        help="Verify this export, and read it in place of the home's ledger. It needs --key.",
    )
    key = click.option(
        "--key", metavar="KEY", help="What `sayso ledger key` printed, or a file that holds it."
    )
    return export(key(command))


def open_source(export: str | None, key: str | None) -> Source:
    """The record that the options name. Raises `Tampered` if an export does not verify."""
    if export is None and key is None:
        return Source(existing_guard())
    if export is None or key is None:
        raise ConfigError(
            "give both --export and --key: what `sayso ledger key` prints, from a source that you trust"
        )
    from sayso.audit.exports import load_export
    from sayso.ledger.offline import verify_export

    verifier = read_verifier(key)
    with progress("Verifying") as advance:
        audit = verify_export(export, verifier, progress=advance)
    if not audit.bodies_checked:
        raise ConfigError(
            f"{export} was made with --no-bodies, so it has no calls to read."
            " `sayso ledger verify` says what it does show"
        )
    context = click.get_current_context()
    home = context.with_resource(tempfile.TemporaryDirectory(prefix="sayso-export-"))
    guard = context.with_resource(Guard(home, roots=audit.roots, ledger="", durability="process", tsa=""))
    load_export(export, verifier, guard.ledger)
    return Source(guard, (verifier, audit))
