"""The reported size of recent prompts, so that a conversation's next turn need not be counted by its bytes.

A turn repeats the previous request and adds messages. The provider has said how many tokens that request had,
so only the added bytes are unknown. This holds only while the address, the model, the tools and every earlier
message are the same, so a digest of all of them is the key. No text is kept.
"""

import re
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from sayso.llm.endpoints import Endpoint

_MOST_REMEMBERED = 4096
# These change from turn to turn, and add nothing to the prompt.
_NOT_IN_PROMPT = frozenset(
    {"max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options", "metadata"}
)
# With these, the provider may have read only part of the last request, and may read more of the next.
_PARTLY_READ = re.compile(
    rb'"(?:defer_loading":true|truncation":"auto"|context_management":[{\[]|transforms":)'
)
# Clients move this mark to the newest message in each turn.
_CACHE_MARK = re.compile(rb',"cache_control":\{"type":"ephemeral"(?:,"ttl":"\w+")?\}')
_encode = msgspec.json.Encoder().encode
_prompt_tokens: dict[bytes, int] = {}


class Turn(NamedTuple):
    """A request, as a start that was seen before and the messages added since."""

    key: bytes
    known_tokens: int  # 0 if no start of it was seen
    added: bytes


def turn_of(endpoint: Endpoint, request: dict[str, Any]) -> Turn | None:
    """Find the longest start of a request whose size is known. Returns None unless it lists messages."""
    name = "input" if endpoint.api == "responses" else "messages"
    if not isinstance(request.get(name), list):
        return None
    rest = _encode(
        {key: value for key, value in request.items() if key != name and key not in _NOT_IN_PROMPT}
    )
    if _PARTLY_READ.search(rest):
        return None
    messages = [_CACHE_MARK.sub(b"", _encode(message)) for message in request[name]]
    digest = sha256(_encode([endpoint.origin, endpoint.path]) + rest)
    known_tokens = 0
    known_messages = 0
    for count, message in enumerate(messages, 1):
        digest.update(b"," + message)
        if tokens := _prompt_tokens.get(digest.digest()):
            known_tokens = tokens
            known_messages = count
    return Turn(digest.digest(), known_tokens, b",".join(messages[known_messages:]))


def remember(turn: Turn, prompt_tokens: int) -> None:
    """Keep what the provider reported as the size of this turn's prompt."""
    if len(_prompt_tokens) >= _MOST_REMEMBERED:
        _prompt_tokens.clear()
    _prompt_tokens[turn.key] = prompt_tokens
