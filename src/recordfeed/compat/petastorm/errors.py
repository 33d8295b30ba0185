"""The errors that Petastorm programs catch by name."""

from recordfeed.core.errors import Error

__all__ = ["NoDataAvailableError"]


class NoDataAvailableError(Error):
    """A reader has nothing to give: there are more shards than row groups, or no row matches."""


class ArgumentTypeError(TypeError, ValueError):
    """An argument has the wrong type, for which Petastorm raises `ValueError`."""
