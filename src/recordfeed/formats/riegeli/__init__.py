"""Riegeli, a run of hashed chunks of records, and ArrayRecord, which adds a table of them."""
