"""Encoded images as arrays of pixels."""
