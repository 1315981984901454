"""Probes of running systems: a command, an HTTP GET and a read-only SQL query.

Each has a limit of time and size. Reports are handed on, so a probe's description leaves out its secrets.
"""

import json
import os
import shlex
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from sayso.claims import Probe
from sayso.claims.claim import MAX_SECONDS
from sayso.errors import ConfigError, needs_extra
from sayso.evidence.files import Place
from sayso.evidence.process import MAX_BYTES, run_program
from sayso.outbound import own_requests

MAX_ROWS = 10_000


class _Timed(Probe, frozen=True, kw_only=True):
    timeout: float = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.timeout <= MAX_SECONDS:
            raise ConfigError(f"timeout must be above 0 and at most {MAX_SECONDS} seconds")


def _without_secrets(url: str) -> str:
    """A URL without its user, password and query."""
    scheme, _, rest = url.partition("://")
    user, _, place = rest.rpartition("@")
    return f"{scheme}://{'...' if '?' in user else place.partition('?')[0]}"


def _redacted(text: str) -> str:
    """Reports are handed on, and a command line or a query may hold a token."""
    from sayso.sanitize import redact

    return redact(text)


class Command(_Timed, frozen=True):
    """A probe that runs a program. No shell reads its arguments.

    Args:
        argv: The program and its arguments, as a list.
        read: What to observe: its "exit_code", or its "output". The output counts only if the exit code is 0.
        cwd: The folder to run it in.
        timeout: The seconds after which it is killed.
        wait: Run it again for up to this many seconds, until the claim holds.

    Raises:
        ConfigError: `argv` is not a list of arguments, or a time is out of range.

    Example:
        Claim("the tree is clean", Command(["git", "diff", "--quiet"]), predicate="rc_zero")
    """

    argv: list[str]
    read: Literal["exit_code", "output"] = "exit_code"
    cwd: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.argv, list | tuple) or not self.argv:
            raise ConfigError('a command is a list of arguments, such as ["git", "status"]')

    def observe(self, since: float | None) -> int | str:
        """Run the program, and return its exit code or its output without final line breaks."""
        if self.read not in ("exit_code", "output"):
            raise ValueError(f"a command probe cannot read {self.read!r}")
        finished = run_program(self.argv, self.timeout, cwd=self.cwd)
        if self.read == "exit_code":
            return finished.code
        if finished.code:
            raise ValueError(f"the command failed with {finished.complaint()}")
        return finished.output.rstrip("\r\n")

    def describe(self) -> str:
        """Give the command line, redacted."""
        return f"command {_redacted(shlex.join(map(str, self.argv)))}: {self.read}"


class Http(_Timed, frozen=True):
    """A probe that makes a GET request. It follows no redirect and uses no proxy.

    A run's `hosts` does not bind it, so take the URL from your own code and never from a tool's arguments.

    Args:
        url: An http or https URL, with no user or password.
        read: What to observe: the "body" (up to 16 MiB, and only with a 2xx status), or the "status".
        headers: Headers to send, such as credentials. They are left out of reports.
        timeout: The seconds that the request may take.
        wait: Ask again for up to this many seconds, until the claim holds.

    Example:
        Claim("it is up", Http("https://example.com/health", "status"), 200, "eq_num")
    """

    url: str
    read: Literal["body", "status"] = "body"
    headers: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it

    def observe(self, since: float | None) -> int | bytes:
        """Make the request, and return its status or its body."""
        import http.client
        import socket

        url = urlsplit(self.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        if url.scheme not in ("http", "https") or not url.hostname or url.username:
            raise ValueError("the URL must be http or https, with a host; credentials go in `headers`")
        if self.read not in ("body", "status"):
            raise ValueError(f"an HTTP probe cannot read {self.read!r}")
        if not all(value.isprintable() for value in self.headers.values()):
            raise ValueError("a header holds a line break or a control character")
        target = quote((url.path or "/") + (url.query and "?" + url.query), safe="%/?:@!$&'()*+,;=[]")
        with closing(kind(url.hostname, url.port or kind.default_port, timeout=self.timeout)) as connection:
            connection.connect()
            connected = connection.sock
            late = threading.Event()

            def hang_up() -> None:  # a socket's own timeout starts again with every byte
                late.set()
                with suppress(OSError):
                    connected.shutdown(socket.SHUT_RDWR)

            timer = threading.Timer(self.timeout, hang_up)
            timer.start()
            try:
                with own_requests():  # evidence often lies where the agent's `hosts` do not let it go
                    connection.request("GET", target, headers={"User-Agent": "sayso", **self.headers})
                with connection.getresponse() as response:
                    return response.status if self.read == "status" else _body(response)
            finally:
                timer.cancel()
                if late.is_set():
                    raise TimeoutError(f"no answer within {self.timeout:g} s")

    def describe(self) -> str:
        """Give the URL without its credentials and query."""
        return f"GET {_without_secrets(str(self.url))}: {self.read}"


def _body(response: Any) -> bytes:
    if not 200 <= response.status < 300:
        raise ValueError(f"the server answered {response.status}")
    body: bytes = response.read(MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        raise ValueError(f"the body is over {MAX_BYTES >> 20} MiB")
    if response.length:
        raise ValueError("the body was cut short")
    return body


class Sql(_Timed, frozen=True):
    """A probe that runs one read-only query, of up to 10,000 rows.

    Args:
        database: A SQLite file, or a postgresql:// URL. Give PostgreSQL a role that can only read.
        query: One statement. Its placeholders are `?` for SQLite and `%s` for PostgreSQL.
        params: The values of the placeholders.
        read: What to observe: a single "value", a single "row" as a mapping, or all "rows".
        timeout: The seconds that the query may take.
        wait: Ask again for up to this many seconds, until the claim holds.

    Example:
        Claim("it is paid", Sql("shop.db", "SELECT state FROM orders WHERE id = ?", [17]), "paid", "eq_str")
    """

    database: Place
    query: str
    params: list[Any] | dict[str, Any] | None = None
    read: Literal["value", "row", "rows"] = "value"

    def observe(self, since: float | None) -> Any:
        """Run the query, and return what `read` asks for."""
        if self.read not in ("value", "row", "rows"):
            raise ValueError(f"an SQL probe cannot read {self.read!r}")
        remote = str(self.database).startswith(("postgresql://", "postgres://"))
        names, rows = self._postgres() if remote else self._sqlite()
        if len(rows) > MAX_ROWS:
            raise ValueError(f"the query gives over {MAX_ROWS} rows")
        if len(set(names)) < len(names):
            raise ValueError("two columns have the same name: rename one with AS")
        if self.read == "rows":
            return [dict(zip(names, row, strict=True)) for row in rows]
        if len(rows) != 1:
            raise ValueError(f"the query gives {len(rows)} rows, not one")
        if self.read == "row":
            return dict(zip(names, rows[0], strict=True))
        if len(names) != 1:
            raise ValueError(f'the query gives {len(names)} columns, not one: use read="row"')
        return rows[0][0]

    def _sqlite(self) -> tuple[list[str], list[Any]]:
        if "://" in (path := os.fspath(self.database)):
            raise ValueError("the database must be the path of a SQLite file, or a postgresql:// URL")
        request = json.dumps([os.path.abspath(path), self.query, self.params, MAX_ROWS + 1])
        reader = [sys.executable, "-P", str(Path(__file__).with_name("sqlite_reader.py"))]
        finished = run_program(reader, self.timeout, env=os.environ | {"SAYSO_QUERY": request})
        if finished.code:
            raise ValueError(f"the query failed with {finished.complaint()}")
        names, rows = json.loads(finished.output, object_hook=lambda blob: bytes.fromhex(blob["hex"]))
        return names, rows

    def _postgres(self) -> tuple[list[str], list[Any]]:
        with needs_extra("postgres"):
            import psycopg
        try:
            connection = psycopg.connect(str(self.database), connect_timeout=max(2, int(self.timeout)))
        except psycopg.ProgrammingError:  # its message quotes the URL, password and all
            raise ValueError("the PostgreSQL URL is malformed") from None
        with closing(connection):  # never committed
            connection.read_only = True
            connection.execute(f"SET LOCAL statement_timeout = {max(1, int(self.timeout * 1000))}")
            # A named cursor takes one SELECT and nothing else, so the query cannot end the transaction.
            with connection.cursor("sayso") as cursor:
                rows = cursor.execute(self.query, self.params).fetchmany(MAX_ROWS + 1)
                return [column.name for column in cursor.description or []], rows

    def describe(self) -> str:
        """Give the database without its credentials, and the query, redacted."""
        place = str(self.database)
        return f"SQL on {_without_secrets(place) if '://' in place else place}: {_redacted(self.query)}"
