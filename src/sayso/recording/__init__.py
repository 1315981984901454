"""Writing to the ledger. `Recorder` is the only code that builds an entry."""
