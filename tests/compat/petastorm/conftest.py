import pytest
from petastorm_data import write_small, write_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Ids 0 to 39 in row groups of five."""
    return write_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Every type and codec, in three partitions of two row groups, with indexes."""
    return write_small(tmp_path_factory.mktemp("small"))
