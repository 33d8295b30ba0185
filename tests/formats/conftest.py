import os

import pytest


@pytest.fixture
def put(tmp_path):
    """Writes some bytes to a new TFRecord file, and gives its path."""

    def put(data):
        path = tmp_path / f"{len(os.listdir(tmp_path))}.tfrecord"
        path.write_bytes(data)
        return path

    return put
