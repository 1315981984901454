"""`govern(engine)`: each statement that a SQLAlchemy engine sends is a guarded call."""

import re
from collections.abc import Callable, Iterable, Sized
from contextlib import closing, suppress
from contextvars import ContextVar
from datetime import date
from functools import cache, partial, wraps
from types import GeneratorType
from typing import Any, TypeVar
from uuid import UUID

from sayso import pipeline
from sayso.authority.amounts import ZERO
from sayso.authority.call import Call, Effect
from sayso.concurrency.loops import patiently
from sayso.errors import ConfigError, Denied, needs_extra
from sayso.guard.default import default_guard
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.integrations.statements import ParsedSql, classify, secret_column
from sayso.pipeline import CallRequest, OverBudget, Parameters, Tool
from sayso.sanitize.payloads import named_row

with needs_extra("sql"):
    from sqlalchemy import event
    from sqlalchemy.engine.cursor import FullyBufferedCursorFetchStrategy
    from sqlalchemy.engine.interfaces import ExecuteStyle
    from sqlalchemy.sql.compiler import SQLCompiler
    from sqlalchemy.util import await_

E = TypeVar("E")
# Only drivers that send parameters apart from the statement, so that what is parsed is what runs.
_DIALECTS = {"pysqlite": "sqlite", "aiosqlite": "sqlite", "psycopg": "postgres", "asyncpg": "postgres"}
_SAVEPOINTS = r"(?:savepoint|release savepoint|rollback to savepoint) \w+|commit|rollback"
_CONTROL = {"postgres": _SAVEPOINTS, "sqlite": f"{_SAVEPOINTS}|begin(?: deferred| immediate| exclusive)?"}
# Unlike a cursor's `rowcount`, these see writing CTEs, triggers and cascades, whatever the driver.
_ROWS_CHANGED = {
    "sqlite": "SELECT total_changes()",
    "postgres": "SELECT sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)"
    " + pg_stat_get_xact_tuples_deleted(oid)) FROM pg_class"
    " WHERE relkind = 'r' AND current_setting('track_counts')::bool",
}
_GENERATED = re.compile(r"\d{4}-\d\d-\d\d(?: [\d:.]{8,15})?|[0-9a-f]{32}")  # SQLite's times and UUIDs
_EFFECTS: tuple[Effect, ...] = ("read", "write")
_CONTENT = ("statement", "operations", "tables", "changes", "content")
_in_dialect: ContextVar[bool] = ContextVar("sayso_in_dialect", default=False)


def govern(
    engine: E,
    guard: Guard | None = None,
    *,
    name: str = "db",
    functions: Iterable[str] = (),
    content: Iterable[str] = (),
) -> E:
    """Guard a sync or async engine's statements as the tools `db.read` and `db.write`.

    `functions` are more that have no side effects. `content` names parameters that steer nothing.
    """
    dialect: Any = getattr(engine, "dialect", None)
    if getattr(dialect, "driver", None) not in _DIALECTS:
        raise ConfigError(f"`govern` takes an engine with one of the drivers {', '.join(_DIALECTS)}")
    if "sayso_governor" in vars(dialect):
        raise ConfigError("this engine is governed already")
    if isinstance(functions, str) or isinstance(content, str):
        raise ConfigError("`functions` and `content` are lists of names")
    dialect.sayso_governor = governor = _Governor(engine, guard, name, functions, content)
    for method in dir(type(dialect)):
        if method == "initialize" or method.startswith(("get_", "has_")):
            setattr(dialect, method, _housekeeping(getattr(dialect, method)))
    event.listen(dialect, "do_execute", partial(governor.execute, dialect.do_execute))
    event.listen(dialect, "do_executemany", partial(governor.execute, dialect.do_executemany))

    def without_parameters(cursor: Any, sql: str, context: Any) -> bool:
        return governor.execute(lambda *_: cursor.execute(sql), cursor, sql, None, context)

    event.listen(dialect, "do_execute_no_params", without_parameters)
    return engine


def _housekeeping(method: Callable[..., Any]) -> Callable[..., Any]:
    """The dialect's own questions about the server and its schema are not the agent's statements."""

    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = _in_dialect.set(True)
        try:
            answer = method(*args, **kwargs)
            return list(answer) if isinstance(answer, GeneratorType) else answer
        finally:
            _in_dialect.reset(token)

    return wrapper


class _Governor:
    def __init__(
        self, engine: Any, guard: Guard | None, name: str, functions: Iterable[str], content: Iterable[str]
    ) -> None:
        self.dialect = engine.dialect
        self.guard = guard
        self.name = name
        self.language = _DIALECTS[self.dialect.driver]
        self.file = engine.url.database if self.language == "sqlite" else None
        self.functions = frozenset(map(str.lower, functions))
        self.content = frozenset(content)
        self.control = re.compile(_CONTROL[self.language], re.IGNORECASE | re.ASCII)
        self.tool = cache(self._describe)
        for kind in _EFFECTS if guard else ():
            self.tool(guard, kind)

    def _describe(self, guard: Guard, kind: Effect) -> Tool:
        if guard.state.protected.reached_by(Call(self.name, {"file": self.file}, "read")):
            raise ConfigError(f"{self.file} is in the guard's own home, which no engine may open")
        return guard.state.describe(
            f"{self.name}.{kind}",
            Parameters(frozenset({*_CONTENT, "parameters", "literals"})),
            effect=kind,
            content=_CONTENT,
            cost={"rows": ZERO} if kind == "write" else {},
        )

    def execute(self, send: Callable[..., Any], cursor: Any, sql: str, values: Any, context: Any) -> bool:
        """False leaves the statement to SQLAlchemy."""
        guard = self.guard or default_guard()
        if guard.mode == "disabled" or _in_dialect.get() or self.control.fullmatch(sql):
            return False
        request, is_capped = self._request(guard, sql, values, context)
        is_async = self.dialect.is_async
        running = await_(pipeline.admit_async(request)) if is_async else pipeline.admit(request)
        record: Callable[..., Any] = (lambda work: await_(patiently(work))) if is_async else (lambda f: f())
        savepoint = None
        try:
            savepoint = _Savepoint(self.dialect, context.root_connection.connection) if is_capped else None
            before = savepoint.rows_changed() if savepoint else 0
            send(cursor, sql, values, context)
            columns = cursor.description if _is_main(context) else None
            rows = list(map(tuple, cursor.fetchall())) if columns else []
            if rows and (request.tool.redact or type(request.tool.trusted) is frozenset):  # both go by name
                rows = [named_row([column[0] for column in columns or ()], row) for row in rows]
            changed = max(0, cursor.rowcount) if request.tool.effect == "write" else 0
            if savepoint:
                changed = max(changed, savepoint.rows_changed() - before)
            is_own = bool(rows) and not request.tool.trusted and _are_generated(context, rows)
            shown = record(
                partial(running.finish, [] if is_own else rows, cost={"rows": changed}, undoable=is_capped)
            )
            if savepoint:
                savepoint.keep()
        except BaseException as error:
            if savepoint:
                savepoint.undo()
            if isinstance(error, OverBudget):
                reason = f"{error}. The statement was rolled back"
                record(partial(running.abandon, reason, ran=False))
                raise Denied(reason, code="budget", entry=running.entry) from None
            if not running.ended:
                record(partial(running.fail, error))
            raise
        if is_own:
            shown = rows
        elif isinstance(shown, str):  # all of it was withheld, so the marker takes each text's place
            shown = [tuple(shown if isinstance(cell, Sized) else cell for cell in row) for row in rows]
        # The cursor is spent, so SQLAlchemy must read the screened rows instead.
        if columns and context.execute_style is ExecuteStyle.INSERTMANYVALUES:
            context.fetchall_for_returning = lambda cursor: shown
        elif columns:
            context.cursor_fetch_strategy = FullyBufferedCursorFetchStrategy(cursor, columns, shown)
        return True

    def _request(self, guard: Guard, sql: str, values: Any, context: Any) -> tuple[CallRequest, bool]:
        run = guard.current_run()
        style = context.execute_style if _is_main(context) else None
        sets: Any = values if style is ExecuteStyle.EXECUTEMANY else [values or ()]
        if style is ExecuteStyle.INSERTMANYVALUES:
            sql = context.statement  # one row's worth: each batch repeats it, thousands of times
        elif style and isinstance(context.compiled, SQLCompiler):
            sets = context.compiled_parameters  # by name, whatever the driver takes
        if self.dialect.driver == "psycopg" and values is not None:
            sql = re.sub(r"%%|%(?:\([^)]+\))?[sbt]", lambda m: "%" if m[0] == "%%" else "$1", sql)
        doubt = ""
        try:
            found = classify(sql, self.language, self.dialect.default_schema_name, self.functions)
        except (ValueError, ArithmeticError) as error:
            found = ParsedSql(["unknown"], [], [], [])
            doubt = str(error)
        arguments = {"statement": sql, **found._asdict(), "parameters": sets, "content": []}
        if self.content and isinstance(sets[0], dict):
            arguments["content"] = [each[key] for each in sets for key in self.content if key in each]
            arguments["parameters"] = [{k: v for k, v in s.items() if k not in self.content} for s in sets]
        is_read = found.operations == ["select"]
        request = guard.request(run, self.tool(guard, "read" if is_read else "write"), arguments)
        if _is_step_of_admitted_write(run, context):
            request = request.changed(within_write=True)
        if request.call.arguments and (column := secret_column(sql)):
            request = request.changed(recorded=_labelled(request.call.arguments, column))
        if doubt:
            refusal = request.refusal("unclassified", f"this SQL cannot be governed: {doubt}")
            # When it is refused, this is the cause to name, and not the tool that it was filed under.
            request = (
                request.changed(barred=refusal) if guard.enforcing else request.changed(objection=refusal)
            )
        return request, bool(run and not (is_read or doubt) and "rows" in run.state.grant.limits.budget)


def _is_step_of_admitted_write(run: Run | None, context: Any) -> bool:
    """Whether the code of a write that was admitted in this run built the statement, as an ORM flush does.

    SQL that is given as text does not count, since a model may have written it.
    """
    enclosing = pipeline.running_call.get()
    if run is None or enclosing is None or enclosing.ended:
        return False
    request = enclosing.request
    if not (request.tool.is_write and request.run and request.run.id == run.id):
        return False
    return _is_main(context) and bool(context.isinsert or context.isupdate or context.isdelete)


def _labelled(arguments: dict[str, Any], column: str) -> dict[str, Any]:
    """Put under the secret's column every value that is not named after a column of its own."""
    words = set(re.findall(r"(?<![:\w])\w+", sql := arguments["statement"]))

    def labelled(values: Any) -> Any:
        if type(values) is not dict:
            return {column: values}
        return {
            name: value if re.sub(r"_m?\d+$", "", name) in words else {column: value}
            for name, value in values.items()
        }

    return arguments | {
        "statement": re.sub(r"'(?:[^']|'')*+'", "'...'", sql),
        "literals": {column: arguments["literals"]},
        "parameters": list(map(labelled, arguments["parameters"])),
    }


def _is_main(context: Any) -> bool:
    """False for a column's default, such as a sequence's next value, that is fetched ahead of its INSERT."""
    return hasattr(context, "statement")


def _are_generated(context: Any, rows: list[tuple[Any, ...]]) -> bool:
    """The keys and times that are fetched for new rows taint nothing, or a flush would hold itself up."""
    return bool(context.isinsert and context.compiled.implicit_returning) and all(
        isinstance(cell, int | date | UUID | None) or (type(cell) is str and _GENERATED.fullmatch(cell))
        for row in rows
        for cell in row
    )


class _Savepoint:
    """Undoes one statement and no more, in a transaction or under autocommit."""

    def __init__(self, dialect: Any, connection: Any) -> None:
        self._connection = connection
        self._counter = _ROWS_CHANGED[_DIALECTS[dialect.driver]]
        driver = connection.driver_connection
        self._alone = False
        if dialect.name != "sqlite":
            self._alone = dialect.detect_autocommit_setting(connection.dbapi_connection)
        elif not driver.in_transaction:
            self._alone = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
            if not self._alone:  # sqlite3 would begin only now, and outside a transaction RELEASE commits
                self._ask(f"BEGIN {driver.isolation_level}")
        self._ask("BEGIN" if self._alone else "SAVEPOINT sayso")

    def _ask(self, sql: str) -> Any:
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None

    def rows_changed(self) -> int:
        if (count := self._ask(self._counter)) is None:
            raise ConfigError("a budget in rows needs PostgreSQL's `track_counts` to be on")
        return int(count)

    def keep(self) -> None:
        self._ask("COMMIT" if self._alone else "RELEASE sayso")

    def undo(self) -> None:
        try:
            self._ask("ROLLBACK" if self._alone else "ROLLBACK TO sayso")
            if not self._alone:
                self.keep()
        except Exception:  # the savepoint is gone, so nothing may be left to commit
            with suppress(Exception):
                self._connection.rollback()
