"""Settles a model call whose response nobody closes, or its whole reservation would stay charged.

That is done when the response is garbage-collected, or else when the process exits.
"""

import _thread
import atexit
import logging
import weakref
from contextlib import suppress

from sayso.errors import TrustError
from sayso.llm.exchange import Exchange

log = logging.getLogger("sayso")
_unsettled: set[Exchange] = set()


class Watch:
    """Watches the response of an admitted call, until it is told to `stop`."""

    def __init__(self, response: object, exchange: Exchange) -> None:
        self._exchange = exchange
        _unsettled.add(exchange)
        self._finalizer = weakref.finalize(response, _dropped, exchange)
        self._finalizer.atexit = False

    @property
    def is_over(self) -> bool:
        """Whether the call has been settled, or is being settled from here."""
        return not self._finalizer.alive

    def stop(self) -> None:
        """Note that the call has been settled."""
        self._finalizer.detach()
        _unsettled.discard(self._exchange)


def _dropped(exchange: Exchange) -> None:
    exchange.disown()
    # The collector may run while this thread holds any lock, even one that `Thread.start` waits for.
    with suppress(RuntimeError):  # with no thread to be had, the call is settled at exit
        _thread.start_new_thread(_settle, (exchange,))


def _settle(exchange: Exchange) -> None:
    try:
        exchange.settle()
    except TrustError as error:
        log.warning("a response that was never closed keeps its reservation: %s", error)
    finally:
        _unsettled.discard(exchange)


@atexit.register
def _settle_all() -> None:
    for exchange in _unsettled.copy():
        _settle(exchange)
