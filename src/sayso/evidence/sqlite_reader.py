"""A program that answers one read-only SQLite query.

It has a process to itself because closing a database file drops every lock that the process holds on it,
and so can make an application that has the file open through another SQLite library lose commits.
"""

import json
import os
import sys
from itertools import islice

import apsw


def main() -> None:
    """Answer the query in `SAYSO_QUERY`, and print its column names and rows as JSON."""
    path, query, params, limit = json.loads(os.environ["SAYSO_QUERY"])
    connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY)
    connection.set_busy_timeout(3_600_000)  # the parent holds the time limit
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO would write other files
    connection.pragma("hard_heap_limit", 256 << 20)
    connection.pragma("query_only", True)
    names: list[str] = []

    def admit(cursor: apsw.Cursor, statement: str, bindings: object) -> bool:
        if not cursor.has_vdbe:  # a comment
            return True
        if names or not cursor.is_readonly or not cursor.get_description():
            sys.exit("only one statement may run, and it must only read")
        names.extend(name for name, _ in cursor.get_description())
        return True

    connection.exec_trace = admit
    rows = list(islice(connection.execute(query, params), limit))
    json.dump([names, rows], sys.stdout, default=lambda blob: {"hex": blob.hex()})


if __name__ == "__main__":
    main()
