"""A column that Petastorm left out does not stop a program that was written without it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from recordfeed import DataWarning
from recordfeed.compat.petastorm import TransformSpec, make_batch_reader, make_reader
from recordfeed.compat.petastorm.pytorch import (
    BatchedDataLoader,
    DataLoader,
    InMemBatchedDataLoader,
)
from recordfeed.compat.petastorm.tf_utils import make_petastorm_dataset, tf_tensors

pytestmark = pytest.mark.filterwarnings("ignore:This is plain Parquet")
readers = pytest.mark.parametrize("make", [make_reader, make_batch_reader])
EXTRA = {
    "struct": pa.array([None, {"a": 1}]),
    "map": pa.array([None, [("a", 1)]], pa.map_(pa.string(), pa.int8())),
    "list of structs": pa.array([None, [{"a": 1}]]),
}


@pytest.fixture(params=EXTRA)
def path(request, tmp_path):
    columns = {"meta": EXTRA[request.param], "id": [1, 2], "size": pa.array([3, 4], pa.uint32())}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    return tmp_path


@readers
def test_tensorflow_gets_the_other_fields(path, make):
    with pytest.warns(DataWarning, match=r"\['meta'\] are not in the tensors"):
        dataset = make_petastorm_dataset(make(path))
    [batch] = dataset if make is make_batch_reader else dataset.batch(2)
    assert {k: v.numpy().tolist() for k, v in batch._asdict().items()} == {
        "id": [1, 2],
        "size": [3, 4],
    }
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, pytest.warns(DataWarning):
        assert session.run(tf_tensors(make(path))).size.min() == 3


@readers
@pytest.mark.parametrize("loader", [DataLoader, BatchedDataLoader, InMemBatchedDataLoader])
def test_pytorch_gets_the_other_fields(path, make, loader):
    with pytest.warns(DataWarning, match=r"\['meta'\] are not in the batches"):
        [batch] = loader(make(path), 2)
    assert {k: v.tolist() for k, v in batch.items()} == {"id": [1, 2], "size": [3, 4]}


def test_a_transform_need_not_return_them(path):
    with pytest.warns(DataWarning, match=r"\['meta', 'size'\] are None"):
        [batch] = make_batch_reader(path, transform_spec=TransformSpec(lambda f: f[["id"]]))
    assert [column.tolist() for column in batch] == [[None, None], [1, 2], [None, None]]
    with pytest.warns(DataWarning, match="are None"):
        rows = list(make_reader(path, transform_spec=TransformSpec(lambda r: {"id": r["id"]})))
    assert rows == [(None, 1, None), (None, 2, None)]
    with pytest.raises(ValueError, match=r"lacks \['id'\]"):
        next(make_batch_reader(path, transform_spec=TransformSpec(lambda f: f[["size"]])))


def test_the_remedy_ends_the_warning(path, recwarn):
    [batch] = BatchedDataLoader(make_batch_reader(path, ["id", "size"]), 2)
    assert (list(batch), recwarn.list) == (["id", "size"], [])
