"""A connection to PostgreSQL that leaves nothing behind in its session.

A pooler in transaction mode hands the session to another client after each transaction. So every setting is
local to a transaction, no statement is prepared, and no lock outlives a commit.
"""

import re
import select
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

from sayso.errors import needs_extra

with needs_extra("postgres"):
    import psycopg
    from psycopg import generators
    from psycopg.abc import PQGen
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.pq import ExecStatus, Format
    from psycopg.pq.abc import PGresult

PATIENCE = 30.0  # seconds for one statement, its wait for other hosts included

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# These hold whatever the server's defaults are. A host that hangs must not hold up the others.
_SETTINGS = """
SELECT set_config('search_path', 'sayso', true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('statement_timeout', '{milliseconds}', true),
    set_config('idle_in_transaction_session_timeout', '20s', true), {waiting}
"""
_WAITS = """
CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'
    THEN set_config('synchronous_commit', 'on', true) END
"""
_DOES_NOT_WAIT = "set_config('synchronous_commit', 'off', true)"
_NO_LIMITS = "SET LOCAL statement_timeout = 0", "SET LOCAL idle_in_transaction_session_timeout = 0"
Statement = tuple[str, Sequence[Any]]  # with its parameters


class Connection(psycopg.Connection[Any]):
    """Parameters are written `?`. After any error the connection must be closed."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """Wait for the server, with a time limit of our own in case it hangs, or the network to it."""
        return super().wait(gen, interval, timeout or 1.1 * PATIENCE)

    def dropped(self) -> bool:
        """An idle connection has something to read only when the server has hung up."""
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(0))

    def begin(self, *, snapshot: bool = False, long: bool = False, then: str = "SELECT") -> None:
        """Begin a transaction with the ledger's settings, and run the statement `then` in it.

        A `long` transaction has no time limits on the server.
        """
        statements = [_BEGIN_SNAPSHOT if snapshot else _BEGIN, _settings()]
        if long:
            statements += _NO_LIMITS
        self._exchange(statements, [(then, ())], ())

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run a statement in the transaction that `begin` began, and return its rows."""
        return self._exchange((), [(sql, parameters)], ())[0]

    def run_alone(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run a statement in a transaction of its own, in one round trip, and return its rows."""
        return self.run_together([(sql, parameters)])[0]

    def run_together(
        self, statements: Sequence[Statement], *, waits: bool = True, then: Sequence[str] = ()
    ) -> list[list[Any]]:
        """Run statements in a transaction of their own, in one round trip, and return the rows of each.

        Its commit `waits` until it is durable. `then` runs in a second transaction, which always waits.
        It must name its tables with their schema.
        """
        after = ["COMMIT"]
        if then:
            after += [_BEGIN, f"SELECT {_WAITS}", *then, "COMMIT"]
        return self._exchange((_BEGIN, _settings(waits=waits)), statements, after)

    def _exchange(
        self, before: Sequence[str], statements: Sequence[Statement], after: Sequence[str]
    ) -> list[list[Any]]:
        """Send all the statements together, and return the rows of each of `statements`.

        psycopg's own pipeline sends each statement as it comes. A client that stalled before its COMMIT
        would then hold the lock on which every host's appends wait.
        """
        wire = self.pgconn
        adapter = self._adapter
        encoded = []
        for sql, parameters in statements:
            values = adapter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
            encoded.append((_numbered(sql), values, adapter.types, adapter.formats))
        wire.enter_pipeline_mode()
        for statement in before:
            wire.send_query_params(statement.encode(), None)
        for each in encoded:
            wire.send_query_params(*each, Format.BINARY)
        for statement in after:
            wire.send_query_params(statement.encode(), None)
        wire.pipeline_sync()
        results = self.wait(self._send_and_receive(len(before) + len(statements) + len(after)))
        wire.exit_pipeline_mode()
        rows = []
        for answer in results[len(before) : len(before) + len(statements)]:
            adapter.set_pgresult(answer)
            rows.append(adapter.load_rows(0, answer.ntuples, tuple))
        return rows

    def _send_and_receive(self, count: int) -> PQGen[list[PGresult]]:
        """Send a pipeline, and gather the results of its `count` statements."""
        yield from generators.send(self.pgconn)
        results = []
        for _ in range(count + 1):  # the last result is that of the sync
            for result in (yield from generators.fetch_many(self.pgconn)):
                if result.status == ExecStatus.FATAL_ERROR:
                    raise psycopg.errors.error_from_result(result)
                results.append(result)
        if not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
            raise psycopg.OperationalError("the server's answer was cut short")
        return results

    @cached_property
    def _adapter(self) -> psycopg.abc.Transformer:
        """Kept, since a new one looks up how to convert each type again. It holds no reference back."""
        return Transformer()


def _settings(*, waits: bool = True) -> str:
    return _SETTINGS.format(milliseconds=int(1000 * PATIENCE), waiting=_WAITS if waits else _DOES_NOT_WAIT)


@lru_cache(maxsize=128)
def _numbered(sql: str) -> bytes:
    """Spell a statement as the server wants it, with `$1`, `$2` and so on for its parameters."""
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql.replace("{bytes}", "BYTEA")).encode()
