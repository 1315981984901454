"""What a string of SQL does, and to which tables. Whatever is in doubt raises `ValueError`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from sayso.errors import needs_extra
from sayso.sanitize.findings import SECRETS
from sayso.sanitize.rules import builtin

with needs_extra("sql"):
    from sqlglot import Dialect, TokenType, exp
    from sqlglot.errors import SqlglotError
    from sqlglot.tokenizer_core import Token

MAX_LENGTH = 500_000
# What may stand before a parenthesis: grammar, types, and built-in functions that change and open nothing.
HARMLESS = frozenset(
    """all and any array as between by case conflict cube distinct else except exists filter from group
    grouping having ilike in intersect is join lateral like limit materialized not offset on or over
    returning rollup row select set sets some then to union using values when where
    char character decimal float numeric time timestamp varchar varying
    abs age array_agg array_length array_to_string avg bool_and bool_or btrim cardinality cast ceil ceiling
    char_length coalesce concat concat_ws corr count cume_dist date date_part date_trunc datetime dense_rank
    exp extract first_value floor gen_random_uuid greatest group_concat hex ifnull iif initcap instr json
    json_agg json_array json_array_length json_build_object json_extract json_group_array json_group_object
    json_object json_quote json_set json_type jsonb_agg jsonb_array_length jsonb_build_object jsonb_set
    jsonb_typeof julianday lag last_value lead least left length ln log lower lpad ltrim make_date
    make_interval max md5 min mod nextval now nth_value ntile nullif percent_rank percentile_cont
    percentile_disc plainto_tsquery position power printf random rank regexp_replace replace reverse right
    round row_number rpad rtrim sign split_part sqrt starts_with stddev strftime string_agg strpos substr
    substring sum timezone to_char to_date to_json to_jsonb to_timestamp to_tsquery to_tsvector total trim
    trunc ts_rank typeof unixepoch unnest upper variance""".split()  # noqa: SIM905
)
_WRITES = {exp.Insert: ["insert"], exp.Update: ["update"], exp.Delete: ["delete"]}
_WRITES[exp.Merge] = ["insert", "update", "delete"]
_STRINGS = (exp.Literal, exp.RawString, exp.National, exp.HexString, exp.BitString, exp.Heredoc)
# Between tokens, only what sqlglot and both databases all skip.
_GAP = re.compile(r"(?:[ \t\r\n]|--[^\r\n]*(?:\r?\n|\Z)|/\*(?:(?!/\*|\*/).)*+\*/)*+", re.DOTALL)

# Grammar that may stand before a parenthesis only after another word. Alone, it could be a function.
_PHRASES = frozenset(
    {"fetch first", "fetch next", "time zone", "tablesample bernoulli", "tablesample system"}
)
# The forms of EXPLAIN that only plan a statement. With ANALYZE it would run.
_OPTION = r"\s*(?:costs|format|generic_plan|memory|settings|summary|verbose)(?:\s+\w+)?\s*"
_EXPLAIN = re.compile(
    rf"{_GAP.pattern}explain\b(?:\s+query\s+plan\b|\s+verbose\b|\s*\({_OPTION}(?:,{_OPTION})*+\))?",
    re.IGNORECASE | re.ASCII | re.DOTALL,
)


class ParsedSql(NamedTuple):
    """What some SQL does, and to which tables."""

    operations: list[str]
    tables: list[str]  # all that it names
    changes: list[str]  # those of them that it changes
    literals: list[Any]


@lru_cache(maxsize=512)
def classify(sql: str, dialect: str, schema: str, functions: frozenset[str]) -> ParsedSql:
    """`schema` is the default one, which names are given without."""
    if len(sql) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    explain = _EXPLAIN.match(sql)
    if explain is None:
        return _classify(sql, dialect, schema, functions)
    planned = _classify(sql[explain.end() :], dialect, schema, functions)
    if planned.operations != ["select"]:
        raise ValueError("EXPLAIN is a read only before a query that changes and locks nothing")
    return planned


def _classify(sql: str, dialect: str, schema: str, functions: frozenset[str]) -> ParsedSql:
    grammar = Dialect.get_or_raise(dialect)
    try:
        tokens = grammar.tokenize(sql)
        parser = grammar.parser(max_nodes=1000 + 10 * len(tokens))  # it backtracks, at worst exponentially
        roots = [r for r in parser.parse(tokens, sql) if r and not isinstance(r, exp.Semicolon)]
    except (SqlglotError, RecursionError) as error:
        raise ValueError(f"it cannot be parsed: {str(error).splitlines()[0]}") from None
    for root in roots:
        if not isinstance(root, (exp.Query, exp.Values, *_WRITES)):
            raise ValueError("it is neither a query nor a change of rows")
    nodes = [node for root in roots for node in root.walk()]
    _check_words(sql, tokens, nodes, HARMLESS | functions, dialect == "sqlite")

    def name(table: exp.Table) -> str:
        parts = [_folded(part, dialect) for part in table.parts][-2:]
        return ".".join(parts[1:] if parts[:-1] == [schema] else parts)

    operations = set()
    tables = set()
    changes = set()
    qualified = _qualified_columns(nodes)
    has_with = any(isinstance(node, exp.With) for node in nodes)
    for node in nodes:
        _check_node(node)
        operations.update(_operations(node))
        if _is_row_function(node):
            _check_row_function(node, sql, functions, qualified if dialect == "postgres" else {})
        elif isinstance(node, exp.Table) and not isinstance(node.parent, exp.Lock):
            holder = node.parent if isinstance(node.parent, exp.Schema) else node
            is_target = type(holder.parent) in _WRITES and holder.arg_key == "this"
            if is_target or not (has_with and _is_cte(node, dialect)):
                tables.add(name(node))
            if is_target:
                changes.add(name(node))
    literals = list(_literals(nodes, dialect)) if operations else []
    return ParsedSql(sorted(operations or ["select"]), sorted(tables), sorted(changes), literals)


def _check_words(sql: str, tokens: list[Token], nodes: list[Any], known: frozenset[str], lite: bool) -> None:
    """Functions are found by their spelling, since sqlglot renames them and knows other databases' too."""
    ends = [0, *(t.end + 1 for t in tokens)]
    starts = [*(t.start for t in tokens), len(sql)]
    if not all(_GAP.fullmatch(sql, end, start) for end, start in zip(ends, starts, strict=True)):
        raise ValueError("it has a comment or a space that parsers read differently")
    if lite and any(word[-1] == "(" for word in re.findall(r"[$@:#][\w$:\x80-\U0010ffff]*\(?", sql)):
        raise ValueError("it has a parameter with a parenthesis in its name")
    names = [node for node in nodes if isinstance(node, exp.Identifier)]
    named = {name.meta.get("start") for name in names if isinstance(name.parent, exp.Table | exp.TableAlias)}
    words = [sql[token.start : token.end + 1].lower() for token in tokens]
    for i, word in enumerate(words):
        if word.startswith(("e'", "u&")):
            raise ValueError("it has a string or name with escapes; pass a parameter")
        is_called = words[i + 1 : i + 2] == ["("] and tokens[i].start not in named
        if is_called and not re.fullmatch(r"[-+*/<>=~!%^&|@#?,;(\[]+", word):
            if tokens[i - 1].token_type is TokenType.DOT and words[i - 2] != "pg_catalog":
                word = f"{words[i - 2]}.{word}"
            if word.split()[-1] not in known and f"{words[i - 1]} {word}" not in _PHRASES:
                raise ValueError(
                    f"the function {word} may have side effects; if it has none, name it in `functions`"
                )


def _check_node(node: Any) -> None:
    if isinstance(node, exp.Command | exp.Into):
        raise ValueError("it has a clause such as SELECT INTO, whose effect is not known")
    # PostgreSQL reads `(value).f` as a call of f.
    if isinstance(node, exp.Dot) and not isinstance(node.expression, exp.Func):
        raise ValueError("it takes a field from a function or a value")
    if isinstance(node, exp.In) and node.args.get("field"):
        raise ValueError("it has a table after IN; write a subquery")


def _is_row_function(node: Any) -> bool:
    """Whether this is a function in the place of a table, such as `json_each(...)` in FROM."""
    if not isinstance(node, exp.Table | exp.Lateral | exp.Unnest):
        return False
    if isinstance(node.this, exp.Identifier | exp.Subquery):
        return False
    return node.arg_key == "this" or isinstance(node, exp.Table)


def _qualified_columns(nodes: list[Any]) -> dict[str, set[str]]:
    """For each `alias.column`, the columns by their alias in lower case."""
    columns: dict[str, set[str]] = {}
    for node in nodes:
        if isinstance(node, exp.Column) and node.table and isinstance(node.this, exp.Identifier):
            columns.setdefault(node.table.lower(), set()).add(_folded(node.this, "postgres"))
    return columns


def _check_row_function(
    node: Any, sql: str, functions: frozenset[str], qualified: dict[str, set[str]]
) -> None:
    """Only the user can vouch for such a function: in SQLite, even `log(...)` may be a full-text table."""
    function = node if isinstance(node, exp.Unnest) else node.this
    if isinstance(function, exp.Unnest):
        name = "unnest"
    elif isinstance(function, exp.Func) and "start" in function.meta:
        name = sql[function.meta["start"] : function.meta["end"] + 1].lower()
    else:
        raise ValueError("it takes rows from something that is neither a table nor a plain function")
    schema = node.text("db").lower()
    full_name = name if schema in ("", "pg_catalog") else f"{schema}.{name}"
    if full_name not in functions:
        raise ValueError(
            f"it takes rows from the function {full_name}; if that reads no table and has no side effects,"
            " name it in `functions`"
        )
    # PostgreSQL reads `alias.f` as a call of f with the function's result, unless f is one of its columns.
    alias = node.args.get("alias") or function.args.get("alias")
    label = alias.name.lower() if alias and alias.name else name
    columns = {"key", "value"}  # which the JSON functions give, and no built-in function is called
    for column in alias.columns if alias else ():
        columns.add(_folded(column.this if isinstance(column, exp.ColumnDef) else column, "postgres"))
    if unknown := qualified.get(label, set()) - columns:
        column = min(unknown)
        raise ValueError(f"{label}.{column} could call a function; list the columns, as in {label}({column})")


def _operations(node: Any) -> list[str]:
    if type(node) in _WRITES:
        replaces = str(node.args.get("alternative")).lower() == "replace"
        return _WRITES[type(node)] + ["delete"] * replaces
    if isinstance(node, exp.OnConflict) and node.expressions:
        return ["update"]
    if isinstance(node, exp.Anonymous) and node.name.lower() == "nextval":
        return ["nextval"]
    return ["lock"] * isinstance(node, exp.Lock)


def _folded(part: Any, dialect: str) -> str:
    """A name as the database compares it. Both fold only ASCII, and PostgreSQL cuts long names."""
    name: bytes = part.name.encode()
    if b"." in name or (dialect == "postgres" and len(name) > 63):
        raise ValueError(f"the name {part.name} could be taken for another")
    return (name if dialect == "postgres" and part.args.get("quoted") else name.lower()).decode()


def _is_cte(table: exp.Table, dialect: str) -> bool:
    """Whether a WITH hides this name here. Within a WITH only earlier entries count, unless it recurses."""
    name = _folded(table.this, dialect)
    node = table
    while not table.db and (parent := node.parent):
        visible: list[Any] = []
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: node.index or 0]
        elif node.arg_key != "with_" and (clause := parent.args.get("with_")):
            visible = clause.expressions
        if any(_folded(cte.args["alias"].this, dialect) == name for cte in visible):
            return True
        node = parent  # type: ignore[assignment]
    return False


@lru_cache(maxsize=512)
def secret_column(sql: str) -> str | None:
    """A column such as `password` that the statement sets or compares."""
    pattern = r"\w+" if re.search(r"(?i)\binsert\b", sql) else r"""\b\w++(?=["`]?\s*=)"""
    return next((name for name in re.findall(pattern, sql) if builtin.type_of_key(name) in SECRETS), None)


def _literals(nodes: list[Any], dialect: str) -> Iterator[Any]:
    for node in nodes:
        parent = node.parent
        if isinstance(parent, exp.Parameter | exp.DataTypeParam):
            continue
        if isinstance(node, exp.Literal) and node.is_number:
            yield Decimal("-" * isinstance(parent, exp.Neg) + node.name)
        elif isinstance(node, (*_STRINGS, exp.Boolean)):
            yield node.this
        elif dialect == "sqlite" and isinstance(node, exp.Column) and not node.table:
            # SQLite reads a quoted name as text if there is no such column.
            is_assigned = node.arg_key == "this" and isinstance(parent.parent, exp.Update | exp.OnConflict)
            if node.this.args.get("quoted") and not node.find_ancestor(exp.Returning):
                yield from [] if is_assigned and parent.arg_key == "expressions" else [node.name]
