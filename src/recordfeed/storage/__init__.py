"""Bytes: finding, reading, caching and publishing files, local or remote."""
