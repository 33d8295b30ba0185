"""The `recordfeed` command: parsing and printing only.

Each command imports its tool when it runs, so that a short one starts quickly.
"""
