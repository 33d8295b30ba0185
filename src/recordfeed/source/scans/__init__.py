"""Passes over the data that must come before its first batch, and where their results are kept."""
