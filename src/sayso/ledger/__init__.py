"""One append-only Merkle log, and the state that changes with it.

An entry and the state that it explains are committed together, so verification can recompute all state.

- Writing: `ledger` is the way in. `entry` says what an entry is, and `accounts` how it moves counters.
- Storing: `store` is the interface, for `sqlite` and `postgres`. `durability` says what waits for the disk.
  `wal_file` is the file that SQLite commits to.
- Sealing: `sealer` hashes new entries into the `tree`, and signs its root as a `note`.
- Verifying: `audit` runs the steps. `sealed` checks the tree, and `history` that each entry was allowed.
- Showing others: `export`, `offline`, `receipts`, `timestamps` and `cosignatures`.
- Upkeep: `backup` and `copy`.
"""
