from functools import partial

import conformance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordfeed as rf
from recordfeed.formats.parquet import reader


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    for key, (start, stop, rows) in enumerate([(0, 200, 90), (200, 200, 1), (200, 300, 33)]):
        table = pa.table({"id": np.arange(start, stop)})
        (folder / f"key={key}").mkdir()
        pq.write_table(table, folder / f"key={key}" / "a.parquet", row_group_size=rows)
    return folder


@pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")
@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conformance(check, folder, monkeypatch):
    # The longer row groups then go through cursors, in several pieces, and the others do not.
    monkeypatch.setattr(reader, "_SHORT_BYTES", 1000)
    monkeypatch.setattr(reader, "_CURSOR_PIECE_BYTES", 400)
    reopen = partial(rf.open, folder)
    check(conformance.Subject(reopen(), ids=range(300), quick=True, reopen=reopen))
