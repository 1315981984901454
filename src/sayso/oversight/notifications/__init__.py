"""Telling people, by webhook or in Slack, that something needs them.

A call does nothing to have a message sent. A thread for each destination reads the ledger's new entries
(`events`), queues a notice for each that matters (`outbox`), and sends them (`courier`, `destinations`).
The queue is in the ledger's database, so it survives a restart, and processes that share it send once.

No notice holds a call's arguments, a reason, a task or a secret.
"""

from sayso.oversight.notifications.alarms import raise_alarm, report_failed_verification
from sayso.oversight.notifications.notifier import Notifier

__all__ = ["Notifier", "raise_alarm", "report_failed_verification"]
