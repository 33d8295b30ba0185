from pathlib import Path

import pytest
from wire import example, frames


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def shards():
    """The payloads of data/train-0000N-of-00003: ids 0 to 29, ten a file, in frames of 49 bytes."""
    payloads = [example({"id": i, "word": b"even" if i % 2 == 0 else b"odd!"}) for i in range(30)]
    assert {len(frames(payload)) for payload in payloads} == {49}
    Path("data").mkdir()
    for n in range(3):
        Path(f"data/train-{n:05}-of-00003").write_bytes(frames(*payloads[10 * n : 10 * n + 10]))
    return payloads
