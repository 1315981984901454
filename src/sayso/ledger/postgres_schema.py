"""The ledger's tables and function in PostgreSQL, and the privileges that a role needs on them."""

from sayso.ledger.store import TABLES, Tables

# Advisory locks: "sayso" and a number.
_APPEND_LOCK = 0x736179736F01
TRANSACTION_LOCK = 0x736179736F02

_TYPES = {"key": 'TEXT COLLATE "C"', "bytes": "BYTEA", "integer": "BIGINT", "amount": "NUMERIC"}

# Applies a `Change`. All checks come before any write, so a conflict has nothing to undo.
_APPEND = f"""
CREATE FUNCTION append_1(
    new_leaf bytea, new_salt bytea, new_body bytea, moment bigint, change jsonb,
    OUT place bigint, OUT full_key text, OUT full_at numeric
) LANGUAGE plpgsql AS $$
DECLARE item jsonb; newest bigint;
BEGIN
    PERFORM pg_advisory_xact_lock({_APPEND_LOCK});  -- held until the commit: a sequence would leave gaps
    IF change IS NOT NULL THEN
        FOR item IN SELECT jsonb_array_elements(change->'postings') LOOP
            CONTINUE WHEN item->>2 IS NULL;
            full_key := item->>0;
            full_at := coalesce((SELECT value FROM counters WHERE key = full_key), 0);
            IF full_at + (item->>1)::numeric > (item->>2)::numeric THEN RETURN; END IF;
        END LOOP;
        FOR item IN SELECT jsonb_array_elements(change->'ticks') WHERE (change->'ticks_bind')::boolean LOOP
            full_key := item->>0;
            newest := (SELECT max(n) FROM ticks WHERE key = full_key);
            full_at := (SELECT until FROM ticks WHERE key = full_key AND n = newest + 1 - (item->>1)::bigint);
            IF full_at > moment THEN RETURN; END IF;
        END LOOP;
    END IF;
    INSERT INTO entries SELECT coalesce(max(idx) + 1, 0), new_leaf, new_salt, new_body FROM entries
        RETURNING idx INTO place;
    IF change IS NULL THEN RETURN; END IF;
    INSERT INTO counters SELECT posting->>0, (posting->>1)::numeric
        FROM jsonb_array_elements(change->'postings') AS posting WHERE (posting->>1)::numeric <> 0
        ON CONFLICT (key) DO UPDATE SET value = counters.value + excluded.value;
    FOR item IN SELECT jsonb_array_elements(change->'ticks') LOOP
        newest := (SELECT coalesce(max(n), 0) + 1 FROM ticks WHERE key = item->>0);
        DELETE FROM ticks WHERE key = item->>0 AND n = newest - (item->>1)::bigint;
        INSERT INTO ticks VALUES (item->>0, newest, moment + (item->>2)::bigint);
    END LOOP;
    IF change->>'facts' IS NOT NULL THEN
        INSERT INTO facts SELECT key, decode(value, 'base64'), place FROM jsonb_each_text(change->'facts')
            ON CONFLICT (key) DO UPDATE SET value = excluded.value, entry = excluded.entry;
    END IF;
    FOR item IN SELECT jsonb_array_elements(change->'erase') LOOP
        UPDATE entries SET salt = NULL, body = NULL
            WHERE idx BETWEEN (item->>0)::bigint AND (item->>1)::bigint;
    END LOOP;
END $$
"""
_MISSING_PRIVILEGES = """
SELECT 'USAGE ON SCHEMA sayso' FROM pg_namespace
    WHERE nspname = 'sayso' AND NOT has_schema_privilege(oid, 'USAGE')
UNION ALL
SELECT string_agg(DISTINCT privilege, ', ') || ' ON ALL TABLES IN SCHEMA sayso'
    FROM pg_class, pg_namespace, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
    WHERE relnamespace = pg_namespace.oid AND nspname = 'sayso' AND relkind = 'r'
        AND NOT has_table_privilege(pg_class.oid, privilege)
UNION ALL
SELECT 'CREATE ON SCHEMA sayso' FROM pg_namespace
    WHERE nspname = 'sayso' AND NOT has_schema_privilege(oid, 'CREATE')
        AND NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'sayso')
UNION ALL
SELECT 'CREATE ON DATABASE ' || quote_ident(current_database())
    WHERE NOT has_database_privilege(current_database(), 'CREATE')
        AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'sayso')
"""


def exists(tables: Tables) -> bool:
    """Whether the schema has any tables."""
    return bool(tables.query("SELECT 1 FROM pg_tables WHERE schemaname = 'sayso'"))


def create(tables: Tables) -> None:
    """Create the schema's content, in the caller's transaction, unless another host gets there first."""
    tables.query("SELECT pg_advisory_xact_lock(?)", [TRANSACTION_LOCK])
    if exists(tables):
        return
    if not tables.query("SELECT 1 FROM pg_namespace WHERE nspname = 'sayso'"):  # an administrator may make it
        tables.query("CREATE SCHEMA sayso")
    for name, columns in TABLES.items():
        tables.query(f"CREATE TABLE sayso.{name} ({columns.format_map(_TYPES)})")
    tables.query("CREATE INDEX facts_by_entry ON facts (entry)")
    for table, column in (("entries", "salt"), ("entries", "body"), ("facts", "value")):
        tables.query(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")  # samples would outlive erasure
    tables.query(_APPEND)


def missing_grants(tables: Tables) -> list[str]:
    """Return the GRANT statements that the current role still needs."""
    [(role,)] = tables.query("SELECT quote_ident(current_user)")
    return [f"GRANT {what} TO {role}" for (what,) in tables.query(_MISSING_PRIVILEGES) if what]
