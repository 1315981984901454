"""The policy format as JSON Schema, from the structs that read it.

`python -m tests.drafting.make_schema` writes it to the manual, and to the package so that printing it needs
no extra.
"""

import json

import msgspec

from sayso.audit.witnessing import WitnessSettings
from sayso.authority.budgets import SCOPES
from sayso.authority.call import Effect
from sayso.authority.constraints import NAME_LISTS
from sayso.authority.limits import Limits
from sayso.authority.sections import RedactionSettings, ScreenSettings
from sayso.authority.traits import FileAction
from sayso.llm.settings import LlmSettings
from sayso.mcp.gate import McpSettings
from sayso.oversight.notifications.destinations import NotifySettings
from sayso.server.assertions import AccessRules, ArtifactRules
from sayso.server.upstreams import GatewaySettings
from tests.support import PROJECT

PUBLISHED = PROJECT / "docs" / "policy.schema.json"
PACKAGED = PROJECT / "src" / "sayso" / "drafting" / "policy.schema.json"
STRUCTS = {
    "screen": ScreenSettings,
    "redaction": RedactionSettings,
    "llm": LlmSettings,
    "mcp": McpSettings,
    "gateway": GatewaySettings,
    "artifacts": ArtifactRules,
    "access": AccessRules,
    "notify": NotifySettings,
    "witness": WitnessSettings,
}
_DECIMAL = '{"type": "string", "format": "decimal"}'
_NUMBER = '{"type": ["number", "string"], "pattern": "^[-+]?[0-9.]"}'
# Such as 200, "200/day" or "200/day Europe/Berlin". JSON Schema has no flag for ignoring letter case.
_PERIOD = "[Hh]([Oo][Uu])?[Rr]|[Dd][Aa][Yy]|[Ww][Ee][Ee][Kk]|[Mm][Oo][Nn][Tt][Hh]|[HhDdWw]"
_BUDGET = {
    "type": ["number", "string"],
    "minimum": 0,
    "pattern": rf"^\s*\+?[0-9.][^/]*(/\s*({_PERIOD})( +\S+)?\s*)?$",
}
_of = msgspec.json.schema


def _either(*schemas):
    return {"anyOf": list(schemas)}


def _table(values, **properties):
    return {"type": "object", "properties": properties, "additionalProperties": values}


def _reference(name):
    return {"$ref": f"#/$defs/{name}"}


def _constraint(operators):
    """A file is more lenient than a signed link: it may nest fields, and give one value for a list."""
    nested = _reference("Constraint")
    operators = operators | dict.fromkeys(NAME_LISTS, _of(str | list[str]))
    operators = {name: _either(setting, nested) for name, setting in operators.items()}
    return _table(nested, **operators) | {"minProperties": 1}


def _tool(approval):
    """One `[tools.NAME]` table: the limits on its arguments, its approval rule and its traits."""
    names = _of(str | list[str])
    all_or_names = _of(bool | str | list[str])
    return _table(
        False,
        args=_table(_reference("Constraint")),
        approval=approval,
        effect=_of(Effect),
        cost=_table({"type": ["number", "string"], "minimum": 0}),
        trusted=all_or_names,
        content=names,
        once=all_or_names,
        redact=_of(bool),
        shell=_of(str),
        patch=_of(str),
        files=_table(_of(FileAction)),
        workdir=_of(str),
        words=names,
        any_links=names,
        usual=_table(_of(list[str | int])),
    )


def _limits(signed):
    """The limits as people write them, given the schemas of the limits as they are signed."""
    approval = _either(_of(bool), _reference("Approval"))
    tools = _table(_tool(approval)) | {"propertyNames": {"pattern": r"^[^*]*.$"}}
    written = {name: given for name, given in signed.items() if name not in ("traits", "expires")}
    return written | {
        "version": {"const": 1},
        "ttl": {"type": ["number", "string"], "pattern": r"^\s*([0-9.]+\s*[A-Za-z]+\s*)+$"},
        "not_before": _of(str | float),
        "windows": _either(_reference("Window"), signed["windows"]),
        "tools": _either(tools, _of(list[str])),
        "approval": _either(_table(approval), _of(list[str])),
        **dict.fromkeys(SCOPES, _table(_BUDGET)),
    }


def schema():
    (_, *sections), definitions = msgspec.json.schema_components([Limits, *STRUCTS.values()])
    limits = _limits(definitions.pop("Limits")["properties"])
    del definitions["Recurring"]  # a file gives this as text
    definitions["Constraint"] = _constraint(definitions["Constraint"]["properties"])
    whole = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "sayso policy",
        **_table(False, **limits, **dict(zip(STRUCTS, sections, strict=True))),
        "$defs": definitions,
    }
    return json.loads(json.dumps(whole).replace(_DECIMAL, _NUMBER))


if __name__ == "__main__":
    PUBLISHED.write_text(json.dumps(schema(), indent=2) + "\n")
    PACKAGED.write_text(json.dumps(schema()) + "\n")
