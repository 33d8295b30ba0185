"""The view whose rows are consecutive steps of records that are episodes."""
