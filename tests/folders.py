"""Folders of small files, and what opening them reads and warns of."""

import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from wire import example, frames

import recordfeed as rf


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(*ids):
    return frames(*(example({"id": i}) for i in ids))


def put(name, content):
    """Bytes as they are, and a number as a row with that id, in the format that the name has."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int) and ".parquet" in str(name):
        pq.write_table(pa.table({"id": [content]}), name)
    else:
        Path(name).write_bytes(records(content) if isinstance(content, int) else content)
    return name


def read(source, **options):
    """The ids, and the warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as seen:
        ids = rf.open(source, **options).to_arrow()["id"].to_pylist()
    return ids, "\n".join(str(w.message) for w in seen if issubclass(w.category, rf.DataWarning))
