"""The record's terms in the words that pages use, for a reader who has never seen the manual."""

PAGE_TITLES = {
    "approvals": "Approvals",
    "runs": "Tasks",
    "grants": "Permissions",
    "trends": "Trends",
    "search": "Search",
    "peers": "Other agents",
    "antibodies": "Known attacks",
    "ledger": "Record",
}

DECISIONS = {
    "allowed": "allowed",
    "waived": "limit not enforced",
    "denied": "refused",
    "held": "held for approval",
    "ok": "finished",
    "failed": "failed",
    "confirmed": "confirmed",
    "refuted": "proved false",
    "unverified": "not confirmed",
    "approved": "approved",
    "rejected": "rejected",
    "reopened": "rejection lifted",
    "withdrawn": "approval taken back",
}

KINDS = {
    "decision": "call",
    "outcome": "result of a call",
    "run": "task started",
    "done": "task checked",
    "reply": "reply checked",
    "approval": "person's answer",
    "expiry": "request closed",
    "root": "person trusted",
    "invitation": "person invited",
    "passkey": "passkey set up",
    "removal": "person removed",
    "delegation": "permission given",
    "revocation": "revoked",
    "correction": "cost corrected",
    "budget_alert": "budget running low",
    "erasure": "data erased",
    "report": "claims checked",
    "request": "web request",
    "mcp": "MCP message",
    "client_approval": "ran after the client's prompt",
    "unadmitted": "ran without a decision",
    "standing": "other agent",
    "antibody": "known attack",
    "timestamp": "timestamp",
    "cosignature": "witnessed",
    "witness": "witness's objection",
}

_OTHERS = {
    "tainted": "read untrusted content",
    "taint": "untrusted content",
    "error": "not done",
    "permissive": "limits are not enforced",
    "not_yet": "not valid yet",
}

_LABELS = {**_OTHERS, **KINDS, **DECISIONS}
_TONES = {
    "good": "allowed ok confirmed approved verified active",
    "bad": "denied refused refuted failed rejected revoked revocation tampered blocked error",
    "doubt": "held waived unverified waiting tainted taint flagged permissive",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def label(word: str) -> str:
    """A decision, a kind or a status in plain words. An unknown one is shown as it is."""
    return _LABELS.get(word) or str(word).replace("_", " ")


def tone(word: str) -> str:
    """The style of a word's badge: `good`, `bad`, `doubt`, or "" for a neutral one."""
    return _TONE_OF.get(word, "")


def counted(number: int, singular: str, plural: str = "") -> str:
    """A number with its noun: "1 call", "2,000 calls"."""
    noun = singular if number == 1 else plural or f"{singular}s"
    return f"{number:,} {noun}"
