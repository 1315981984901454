"""How far a streamed answer got. This decides the charge when the provider reports no final usage.

Most streams do report it, so chunks are only kept here, and read when they are needed or have piled up.
"""

import re

_MOST_KEPT = 1 << 20
_TEXT = re.compile(
    rb'"(?:content|text|delta|refusal|arguments|input|partial_json|thinking|reasoning|reasoning_content)"'
    rb'\s*:\s*"([^"\\]*(?:\\.[^"\\]*)*)"'
)
_FINISHED = re.compile(
    rb'"(?:finish_reason"\s*:\s*"(?!error)|message_stop"|response\.(?:completed|incomplete)")'
)


class StreamProgress:
    """The output that one stream of server-sent events has shown so far."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._text_bytes = 0
        self._has_finished = False

    def add(self, chunk: bytes) -> None:
        """Take the next bytes of the stream."""
        self._unread += chunk
        if len(self._unread) > _MOST_KEPT and b"\n" in chunk:
            self._read_lines()

    def most_tokens(self) -> int:
        """An upper bound on the output seen, since no token is shorter than a byte."""
        self._read_lines()
        return self._text_bytes + len(self._unread)

    def has_finished(self) -> bool:
        """Whether the model reached the end of its answer, with no error."""
        self._read_lines()
        return self._has_finished

    def _read_lines(self) -> None:
        lines, _, self._unread = self._unread.rpartition(b"\n")
        self._text_bytes += sum(map(len, _TEXT.findall(lines)))
        self._has_finished |= _FINISHED.search(lines) is not None
