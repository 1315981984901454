"""Alarms: notices that no entry stands behind. Raising one waits, so keep it off a call's path."""

import logging
import time
from contextlib import suppress

from sayso.authority.policy import Policy
from sayso.errors import TrustError
from sayso.oversight.notifications.courier import Courier
from sayso.oversight.notifications.destinations import destinations_of
from sayso.oversight.notifications.notices import Notice, OutgoingMessage
from sayso.oversight.notifications.outbox import queue_everywhere
from sayso.recording.recorder import Recorder


def raise_alarm(recorder: Recorder, id: str, summary: str) -> None:
    """Tell every destination that is in use on this ledger. The caller needs no policy and no secret.

    Any process with that destination in its policy sends the alarm, now or when it next runs.
    `summary` is sent as it is, so put no user's data in it.

    Example:
        raise_alarm(recorder, "witness.refused", "A witness refused the ledger's checkpoint.")
    """
    queue_everywhere(recorder.store, Notice("alarm", id, summary, recorder.clock()))


def report_failed_verification(recorder: Recorder, policy: Policy | None, entry: int | None) -> None:
    """Raise the alarm that a ledger does not verify, whatever state that ledger is in.

    The destinations of `policy` are told at once, and not through the outbox, since whoever changed the
    ledger could have changed that too. If there are none, or one cannot be reached, the alarm is queued.
    """
    place = "" if entry is None else f" at entry {entry}"
    summary = f"The ledger failed verification{place}. Run `sayso ledger verify` to see why."
    notice = Notice("verification.failed", "verification.failed", summary, time.time(), entry=entry)
    destinations = destinations_of(policy) if policy and policy.sections["notify"] else []
    name = ""
    told = []
    with suppress(TrustError):
        name = (recorder.store.meta("key") or b"").decode(errors="replace").partition("+")[0]
    for destination in destinations:
        message = OutgoingMessage.of([notice], notice.time)
        if notice.event in destination.events and Courier(recorder, destination).send(message, name) is None:
            told.append(destination.id)
    try:
        queue_everywhere(recorder.store, notice, besides=told)
    except (TrustError, ValueError) as error:
        logging.getLogger("sayso").error("the alarm could not be queued: %s", error)
