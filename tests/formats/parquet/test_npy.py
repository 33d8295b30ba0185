import io

import numpy as np
import pyarrow as pa
import pytest

from recordfeed.decoders.npy import NpyArray, load_array

ARRAYS = [
    np.arange(6, dtype="float32").reshape(2, 3),
    np.asfortranarray(np.arange(6).reshape(2, 3)),
    np.zeros((0, 3), "uint16"),
    np.array(5),
    np.array(["é", "abc"]),
    np.array(["2020-01-01"], "datetime64[D]"),
    np.arange(3, dtype=">i4"),
]


def saved(*arrays, save=np.save):
    out = io.BytesIO()
    save(out, *arrays)
    return out.getvalue()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", ARRAYS)
def test_cells_read_as_numpy_wrote_them(array, save):
    got = load_array(saved(array, save=save))
    np.testing.assert_array_equal(got, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert got.flags.writeable


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_object_arrays_are_refused(save):
    with pytest.raises(ValueError, match="pickle"):
        load_array(saved(np.array([{}]), save=save))


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_large_arrays_are_refused(save):
    with pytest.raises(ValueError, match="max_bytes"):
        NpyArray(max_bytes=1000)(saved(np.zeros(100_000), save=save))


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_every_cut_is_a_value_error(save):
    data = saved(ARRAYS[0], save=save)
    for size in range(len(data)):
        with pytest.raises(ValueError):
            load_array(data[:size])


def test_whole_columns_decode_at_once_only_if_their_headers_agree():
    cells = [saved(ARRAYS[0] + i) for i in range(3)]
    np.testing.assert_array_equal(
        NpyArray().view(pa.array(cells)[1:]), np.stack([ARRAYS[0] + 1, ARRAYS[0] + 2]), strict=True
    )
    assert NpyArray().view(pa.array([*cells, saved(ARRAYS[0].astype("int32"))])) is None
