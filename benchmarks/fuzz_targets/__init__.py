"""What `fuzz` feeds, with its seeds. Only parsers: no input reaches a tool, a probe, a model or a socket."""

from benchmarks.fuzz_targets import authority, hooks, ledger, logs, passkeys, protocols, texts
from benchmarks.fuzz_targets.registry import TARGETS, attempt

__all__ = ["TARGETS", "attempt", "authority", "hooks", "ledger", "logs", "passkeys", "protocols", "texts"]
