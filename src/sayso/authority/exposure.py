"""What a link would put on record for good. Signed bytes can be neither redacted nor erased."""

from typing import Any

import msgspec

from sayso.authority.limits import Limits
from sayso.authority.recent import RecentlyPassed
from sayso.errors import ConfigError
from sayso.sanitize import Redactor

_encode = msgspec.json.Encoder().encode
_SECRETS = Redactor(types=["SECRET"])
_without_secrets = RecentlyPassed()


def _values(limits: Limits) -> list[dict[str, Any]]:
    """The values that constraints name, each under its argument, whose name may say what it is."""
    values: list[dict[str, Any]] = []
    for constraints in limits.tools.values() if limits.tools else ():
        for path, constraint in constraints.items():
            for value in (constraint.equals, constraint.one_of, constraint.none_of):
                if value and value is not msgspec.UNSET:
                    values.append({path: value})
            if constraint.matches or constraint.under:
                values.append({"": [constraint.matches, constraint.under]})
    return values


def refuse_secrets(limits: Limits) -> None:
    """Raise `ConfigError` if a constraint names a password or a secret."""
    if limits.tools in _without_secrets:
        return
    values = _values(limits)
    if values and _SECRETS.json(data := _encode(values)) != data:
        raise ConfigError(
            "a limit names a password or a secret, and links stay on record for good; limit something else",
            code="secret_in_grant",
        )
    _without_secrets.add(limits.tools)


def personal_data(limits: Limits, *names: str) -> set[str]:
    """The types of personal data in a link with these limits, between keys of these names."""
    found: set[str] = set()

    def note(type: str, value: str) -> str:
        found.add(type)
        return value

    people = [*names, *limits.approvers, *(key for rule in limits.approval.values() for key in rule.by)]
    Redactor(treatment=note).json(
        _encode([_values(limits), [name.partition(":ed25519:")[0] for name in people]])
    )
    return found
