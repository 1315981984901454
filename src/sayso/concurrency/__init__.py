"""Threads, deadlines and event loops. Nothing here knows about grants or the ledger."""
