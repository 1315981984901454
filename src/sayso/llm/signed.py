"""Requests whose sender has signed the body, as SigV4 does for Bedrock. Such a body is never changed."""

from collections.abc import Iterable, Mapping
from typing import Any

_DIGEST_HEADERS = frozenset({b"content-digest", b"repr-digest", b"digest", b"content-md5"})
_ADVICE = {
    "stream_options": 'set `stream_options={"include_usage": True}`',
    "max_tokens": "set `max_tokens`",
    "max_completion_tokens": "set `max_completion_tokens`",
    "max_output_tokens": "set `max_output_tokens`",
    "max_tool_calls": "set `max_tool_calls`",
    "tools": "give each of the provider's tools `max_uses`",
}


def has_signed_body(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Whether a request's headers hold a SigV4 signature or a digest of its body."""
    for name, value in headers:
        lowered = name.lower()
        if lowered in _DIGEST_HEADERS or (lowered == b"authorization" and value.startswith(b"AWS4-")):
            return True
    return False


def why_unsendable(signed: Mapping[str, Any], needed: Mapping[str, Any], *, is_redacted: bool) -> str:
    """Explain why a signed request cannot go out, given the request that the rules would need."""
    changed = sorted(name for name in {*signed, *needed} if signed.get(name) != needed.get(name))
    if is_redacted:
        steps = ["take out its personal data and secrets first, with `sayso.redact`"]
    else:
        steps = sorted({_ADVICE.get(name, "pin it with `sayso.enforce_config`") for name in changed})
    return (
        f"its body is signed, and changing {', '.join(changed)} would break the signature; "
        f"{' and '.join(steps)}, or authenticate with an API key"
    )
