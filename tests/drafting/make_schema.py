"""The policy format as JSON Schema, from the structs that read it.

`python -m tests.drafting.make_schema` writes it to the manual, and to the package so that printing it needs
no extra.
"""

import json

import msgspec

from sayso.authority.call import Effect
from sayso.authority.limits import Limits
from sayso.authority.sections import RedactionSettings, ScreenSettings
from sayso.llm.settings import LlmSettings
from sayso.mcp.gate import McpSettings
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
}
_DECIMAL = '{"type": "string", "format": "decimal"}'
_NUMBER = '{"type": ["number", "string"], "pattern": "^[-+]?[0-9.]"}'


def _either(*schemas):
    return {"anyOf": list(schemas)}


def _table(values, **properties):
    return {"type": "object", "properties": properties, "additionalProperties": values}


def schema():
    of = msgspec.json.schema
    tables, defs = msgspec.json.schema_components([Limits, *STRUCTS.values()])
    limits, operators = defs.pop("Limits")["properties"], defs["Constraint"]["properties"]
    del limits["traits"]  # a file gives these under each tool
    constraint, window, approval = ({"$ref": f"#/$defs/{n}"} for n in ("Constraint", "Window", "Approval"))
    # A file is more lenient than a signed link: it may nest fields, and give one value for a list.
    operators |= {key: of(str | list[str]) for key in ("under", "hosts")}
    operators = {key: _either(given, constraint) for key, given in operators.items()}
    defs["Constraint"] = _table(constraint, **operators) | {"minProperties": 1}
    approval, fields = _either(of(bool), approval), of(bool | str | list[str])
    tool = _table(
        False,
        args=_table(constraint),
        approval=approval,
        effect=of(Effect),
        cost=_table({"type": ["number", "string"], "minimum": 0}),
        trusted=fields,
        content=of(str | list[str]),
        once=fields,
        redact=of(bool),
    )
    del limits["expires"]
    limits |= {
        "version": {"const": 1},
        "ttl": {"type": ["number", "string"], "pattern": r"^\s*([0-9.]+\s*[A-Za-z]+\s*)+$"},
        "not_before": of(str | float),
        "windows": _either(window, limits["windows"]),
        "tools": _either(_table(tool) | {"propertyNames": {"pattern": r"^[^*]*.$"}}, of(list[str])),
        "approval": _either(_table(approval), of(list[str])),
    }
    whole = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "sayso policy"}
    whole |= _table(False, **limits, **dict(zip(STRUCTS, tables[1:], strict=True))) | {"$defs": defs}
    return json.loads(json.dumps(whole).replace(_DECIMAL, _NUMBER))


if __name__ == "__main__":
    PUBLISHED.write_text(json.dumps(schema(), indent=2) + "\n")
    PACKAGED.write_text(json.dumps(schema()) + "\n")
