"""The views whose rows are some steps of an episode."""
