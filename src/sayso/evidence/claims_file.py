"""Claims as people write them in JSON.

An unknown key is an error. A probe that is written in a file runs only if the caller asks for that.
"""

from typing import Any

import msgspec

from sayso.claims import Claim, Probe
from sayso.claims.compare import brief
from sayso.errors import ConfigError
from sayso.evidence.files import File, JUnit
from sayso.evidence.systems import Command, Http, Sql

_PROBES: dict[str, type[Probe]] = {"file": File, "command": Command, "http": Http, "sql": Sql, "junit": JUnit}
_CLAIM_KEYS = frozenset([*Claim.__struct_fields__, "probe"])


def parse_claims(document: Any, where: str, *, run_probes: bool = False) -> list[Claim | dict[str, Any]]:
    """Check the shape of a parsed claims file, and return its claims for `verify_claims`.

    Args:
        document: A list of claims, or an object with one under "claims".
        where: The file's name, for errors.
        run_probes: Make its probes runnable. This lets the file's author run any program. Without it, a claim
            that has a probe is `unverified`.

    Raises:
        ConfigError: A claim or a probe is malformed. The error says which.
    """
    if isinstance(document, dict) and "claims" in document:
        _known_keys(document, frozenset(["version", "claims"]), where)
        if document.get("version", 1) != 1:
            raise ConfigError(f"{where}: version {brief(document['version'])} is not known; this reads 1")
        document = document["claims"]
    if not isinstance(document, list):
        raise ConfigError(f'{where}: expected a list of claims, or an object with one under "claims"')
    claims: list[Claim | dict[str, Any]] = []
    for number, item in enumerate(document, 1):
        place = f"{where}: claim {number}"
        _known_keys(item, _CLAIM_KEYS, place)
        for key in ("text", "predicate"):
            if not isinstance(item.get(key, ""), str):
                found = "null" if item[key] is None else brief(item[key])
                raise ConfigError(f'{place}: "{key}" must be text in quotes, not {found}')
        if "probe" in item:
            if "observed" in item:
                raise ConfigError(f'{place}: give "observed" or "probe", not both')
            probe = _probe(item["probe"], f"{place}: probe")
            if run_probes:
                item = Claim(item.get("text", ""), probe, item.get("expected"), item.get("predicate", ""))
        claims.append(item)
    return claims


def _known_keys(item: Any, known: frozenset[str], place: str) -> None:
    if not isinstance(item, dict):
        raise ConfigError(f"{place}: expected an object, not {brief(item)}")
    if not known.issuperset(item):
        unknown = brief(min(item.keys() - known))
        raise ConfigError(f"{place}: unknown key {unknown}; the keys are {', '.join(sorted(known))}")


def _probe(fields: Any, place: str) -> Probe:
    fields = fields if isinstance(fields, dict) else {}
    fields = fields | {name: str(fields[name]).strip().lower() for name in ("type", "read") if name in fields}
    kind = _PROBES.get(fields.get("type", ""))
    if not kind:
        raise ConfigError(f'{place}: "type" must be one of {", ".join(_PROBES)}')
    _known_keys(fields, frozenset(["type", *kind.__struct_fields__]), place)
    try:
        return msgspec.convert(fields, kind)
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{place}: {error}") from None
