"""Decoders: what turns a stored value, such as a JPEG, into an array."""
