"""Bagz: records end to end, then the offset at which each ends. It has no checksum."""
