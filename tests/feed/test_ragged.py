import subprocess
import sys

import numpy as np
import pytest

import recordfeed as rf


def nested():
    """Lists of structs, each with a list of numbers and a text."""
    inner = rf.Ragged(np.array([0.5, 1.5, 2.5], "f4"), np.array([0, 1, 1, 3]))
    return rf.Ragged({"x": inner, "t": np.array(["a", "b", "c"], object)}, np.array([0, 2, 3]))


def test_numpy_values_move_to_a_torch_device():
    import torch

    assert nested().to("cpu", non_blocking=True).tolist() == nested().tolist()
    moved = nested().to(device="meta", dtype=torch.float16)
    inner = moved.values["x"]
    assert [(each.device.type, each.dtype) for each in (inner.values, inner.offsets)] == [
        ("meta", torch.float16),
        ("meta", torch.int64),
    ]
    assert (moved.offsets.device.type, moved.values["t"].dtype) == ("meta", object)


def test_numpy_values_move_to_a_jax_device():
    import jax

    (device, *_) = jax.devices()
    moved = nested().to(device)
    assert moved.offsets.devices() == moved.values["x"].values.devices() == {device}
    assert moved.tolist() == nested().tolist()


@pytest.mark.parametrize("start", ["import jax", "assert importlib.util.find_spec('jax')"])
def test_it_is_a_pytree_whichever_is_imported_first(start):
    code = f"""if True:
        import importlib.util
        {start}
        import numpy as np, recordfeed as rf
        ids = rf.Ragged(np.arange(3), np.array([0, 1, 3]))
        import jax
        print(jax.jit(lambda ids: rf.Ragged(ids.values * 2, ids.offsets))(ids).tolist())
        print(type(jax.tree_util.__loader__).__name__)
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120)
    assert printed == "[[0], [2, 4]]\nSourceFileLoader\n"
