"""What came back for one model request, and what the call is therefore charged.

Reported usage is charged as it is. A call that failed is charged what it can have cost, which is never more
than its reservation. A request that was never sent, or that the provider turned away, costs nothing.
"""

import time
from decimal import Decimal
from hashlib import sha256

from sayso.authority.amounts import ZERO
from sayso.llm.meter import Meter
from sayso.llm.prices import Usage
from sayso.llm.progress import StreamProgress
from sayso.llm.replies import Events, Whole

NOTHING = {"tokens": ZERO, "usd": ZERO}
_MAY_HAVE_RUN = (502, 504, 524)  # a proxy gave up, and the model behind it may have been at work


class Answer:
    """Make one when the request goes out. `meter` is None for an API that is not metered."""

    def __init__(self, meter: Meter | None, *, is_background: bool) -> None:
        self.status = 0
        self.reply: Whole | None = None
        self.usage: Usage | None = None  # set by `cost`, if the provider reported it for the whole answer
        self.hash = sha256()  # of the bytes that the client was given
        self._meter = meter
        self._is_background = is_background
        self._progress: StreamProgress | None = None
        self._has_ended = False
        self._opened = time.monotonic()

    def begin(self, status: int, reply: Whole | None) -> None:
        """Take the status, and the reader for the body if it is to be read."""
        self.status = status
        self.reply = reply
        if isinstance(reply, Events):
            self._progress = StreamProgress()

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes of the body, and return those that the client may have now."""
        if self._progress:
            self._progress.add(chunk)
        passed = self.reply.feed(chunk) if self.reply else chunk
        self.hash.update(passed)
        return passed

    def end(self) -> bytes:
        """Note that the body has ended, and return the bytes that were held back."""
        rest = self.reply.end() if self.reply else b""
        self._has_ended = True
        self.hash.update(rest)
        return rest

    def may_have_run(self, *, sent: bool) -> bool:
        """Whether the request can have reached the model."""
        if not self.status:
            return sent
        return self.status < 300 or self.status in _MAY_HAVE_RUN

    def cost(self) -> dict[str, Decimal] | None:
        """The charge for a request that can have reached the model. None leaves its reservation charged."""
        reply = self.reply
        meter = self._meter
        if meter is None:
            return None
        if self._is_background and not (isinstance(reply, Events) and reply.final):
            return None  # the model carries on after its client has left
        usage = None
        if reply:
            is_whole = reply.final or (self._has_ended and reply.api in ("chat", "completions"))
            usage = meter.read(reply, is_whole=is_whole)
            if usage and is_whole:
                self.usage = usage
                return meter.reported_cost(usage, reply.served)
        if self._is_finished():
            return None  # this provider does not report usage
        seen = self._progress.most_tokens() if self._progress else 0
        return meter.possible_cost(time.monotonic() - self._opened, seen, usage)

    def failure(self, error: BaseException | None) -> str:
        """Why the client got no whole answer, or an empty string if it did. Call `cost` first."""
        if error:
            return type(error).__name__  # only its kind: a provider's message may quote the prompt
        if self.status >= 400:
            return f"the provider answered {self.status}"
        if self.usage or self.status >= 300 or self._is_finished():
            return ""
        if self._has_ended:
            return "the provider did not finish its answer"
        return "its answer was not read to the end"

    def _is_finished(self) -> bool:
        """Whether the model finished its answer and all of it was read."""
        if self.reply is None or self._meter is None:
            return self._has_ended and self.status < 300
        if self._progress:
            return (self._has_ended or self.reply.is_over) and self._progress.has_finished()
        return self._has_ended and not self.reply.is_error
