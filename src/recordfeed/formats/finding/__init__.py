"""Which files are the data. `rule.py` is the way in."""
