"""A `logging` filter that redacts each record.

The record is changed in place. Its raw arguments and its exception are dropped, so that no formatter can
print them again.
"""

import logging

from sayso.sanitize.redactor import Redactor

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class RedactingFilter(logging.Filter):
    """Redacts the message, traceback and `extra` fields.

    Add it to a handler. A logger's own filters miss the records of its children.

    Args:
        redactor: The redactor to use. The default one finds every built-in type.

    Example:
        >>> logging.StreamHandler().addFilter(RedactingFilter())
    """

    def __init__(self, redactor: Redactor | None = None) -> None:
        super().__init__()
        self._redactor = redactor or Redactor()

    def filter(self, record: logging.LogRecord) -> bool:
        """Redact the record, and let it pass."""
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):  # `logging` would report this, raw arguments included
            message = f"{record.msg} {record.args}"
        error = record.exc_text
        if record.exc_info:
            error = logging.Formatter().formatException(record.exc_info)
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        fields.update(msg=message, exc_text=error, stack_info=record.stack_info)
        redacted = self._redactor.payload(fields)
        vars(record).update(redacted, message=redacted["msg"], args=(), exc_info=None)
        return True
