"""Claims: an expected value set against evidence.

Only a claim that was checked and holds is `confirmed`. Whatever cannot be checked is `unverified`. Nothing
here touches a file or a network: the probes that do are in `sayso.evidence`.
"""

from sayso.claims.claim import Claim, Probe, action_start, evaluate
from sayso.claims.predicates import add_predicate
from sayso.claims.report import verify_claims
from sayso.claims.writes import Write, check_writes

__all__ = [
    "Claim",
    "Probe",
    "Write",
    "action_start",
    "add_predicate",
    "check_writes",
    "evaluate",
    "verify_claims",
]
