"""sayso: an agent acts on a human's say-so, and nobody has to take the agent's say-so for what happened."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sayso.errors import ConfigError, Denied, Held, Tampered, TrustError, Unproven

if TYPE_CHECKING:
    from sayso.authority.call import Call
    from sayso.authority.grant import Grant
    from sayso.authority.keys import Identity, PublicKey
    from sayso.claims import Claim, Write, verify_claims
    from sayso.evidence import verify_report
    from sayso.guard.guard import Guard
    from sayso.guard.run import Run, current_run
    from sayso.guard.screening import add_antibody, check_injection, immunity_stats
    from sayso.instrumentation import instrument, uninstrument
    from sayso.llm.governance import (
        UngovernedEgressRefused,
        is_governance_required,
        set_governance_required,
        ungoverned,
    )
    from sayso.llm.governed import governed_execution
    from sayso.llm.pinning import enforce_config
    from sayso.llm.recordings import record_answers, replay_answers
    from sayso.oversight.grant_file import GrantFile
    from sayso.peers import Agent, need, need_async, set_default_trust, share
    from sayso.sanitize import find_sensitive, redact
    from sayso.specifications.anchor import AssetTamperedError, is_anchor_active
    from sayso.verdict import Verdict
    from sayso.workflow import Workflow

# Each name is imported when it is first used, so that a program pays only for what it needs.
_LAZY = {
    "authority.call": ["Call"],
    "authority.grant": ["Grant"],
    "authority.keys": ["Identity", "PublicKey"],
    "claims": ["Claim", "Write", "verify_claims"],
    "evidence": ["verify_report"],
    "guard.guard": ["Guard"],
    "guard.screening": ["add_antibody", "check_injection", "immunity_stats"],
    "guard.run": ["Run", "current_run"],
    "instrumentation": ["instrument", "uninstrument"],
    "specifications.anchor": ["AssetTamperedError", "is_anchor_active"],
    "llm.governance": [
        "UngovernedEgressRefused",
        "is_governance_required",
        "set_governance_required",
        "ungoverned",
    ],
    "llm.governed": ["governed_execution"],
    "llm.pinning": ["enforce_config"],
    "llm.recordings": ["record_answers", "replay_answers"],
    "oversight.grant_file": ["GrantFile"],
    "peers": ["Agent", "need", "need_async", "set_default_trust", "share"],
    "sanitize": ["find_sensitive", "redact"],
    "verdict": ["Verdict"],
    "workflow": ["Workflow"],
}

__all__ = [
    "Agent", "AssetTamperedError", "Call", "Claim", "ConfigError", "Denied", "Grant", "GrantFile", "Guard",
    "Held", "Identity", "PublicKey", "Run", "Tampered", "TrustError", "UngovernedEgressRefused", "Unproven",
    "Verdict", "Workflow", "Write", "add_antibody", "check_injection", "current_run", "enforce_config",
    "find_sensitive", "governed_execution", "immunity_stats", "instrument", "is_anchor_active",
    "is_governance_required", "need", "need_async", "record_answers", "redact", "replay_answers",
    "set_default_trust", "set_governance_required", "share", "ungoverned", "uninstrument", "verify_claims",
    "verify_report",
]  # fmt: skip


def _load(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"sayso.{module}"), name)
            return value
    raise AttributeError(f"module 'sayso' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = _load

if os.environ.get("SAYSO_GOVERNANCE_REQUIRED"):
    try:
        import_module("sayso.llm.governance").from_environment()
    except ConfigError as _error:
        # Our commands import this before they can catch anything. This word is the script, or follows -m.
        if {"sayso", "sayso-mcp"}.isdisjoint(map(os.path.basename, sys.orig_argv[-len(sys.argv) :][:1])):
            raise
        sys.stderr.write(f"sayso: {import_module('sayso.wire').printable(_error)}\n")
        sys.exit(2)
