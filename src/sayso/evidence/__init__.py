"""Evidence that the claimant does not supply: probes that sayso runs itself, and signed reports.

Every probe has limits of time or size. One that cannot get its evidence leaves the claim `unverified`.
"""

from sayso.evidence.claims_file import parse_claims
from sayso.evidence.files import File, JUnit
from sayso.evidence.signing import record_report, sign_report, verify_report
from sayso.evidence.systems import Command, Http, Sql

__all__ = [
    "Command",
    "File",
    "Http",
    "JUnit",
    "Sql",
    "parse_claims",
    "record_report",
    "sign_report",
    "verify_report",
]
