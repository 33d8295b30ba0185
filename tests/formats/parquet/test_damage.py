import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordfeed as rf

pytestmark = pytest.mark.filterwarnings("ignore::recordfeed.DataWarning")


def put(path, ids, **options):
    table = pa.table({"id": np.array(ids)})
    options = {"row_group_size": 10, "compression": "none", "use_dictionary": False, **options}
    pq.write_table(table, path, write_page_checksum=True, **options)
    return path


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def group_range(path, group):
    chunk = pq.read_metadata(path).row_group(group).column(0)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def ids(dataset):
    return [i for batch in dataset.batches(7) for i in batch["id"].to_pylist()]


@pytest.fixture
def flipped(tmp_path):
    path = put(tmp_path / "a.parquet", range(30))
    flip(path, group_range(path, 1)[1] - 1)
    return path


def test_a_flipped_bit_is_reported_after_the_good_records(flipped):
    seen = []
    with pytest.raises(rf.CorruptRecordError, match=r"row group 1.*checksum") as caught:
        for batch in rf.open(flipped).batches(7):
            seen += batch["id"].to_pylist()
    error = caught.value
    assert seen == list(range(10))
    assert (error.path, error.index) == (str(flipped), 10)
    assert (error.offset, error.end) == group_range(flipped, 1)


def test_skipping_costs_that_row_group_and_makes_one_note(flipped):
    dataset = rf.open(flipped, on_damage="skip")
    assert ids(dataset) == [*range(10), *range(20, 30)]
    assert [(note.start, note.end) for note in dataset.damage] == [group_range(flipped, 1)]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_feed_keeps_its_steps_and_marks_the_lost_rows(flipped, shuffle):
    batches = list(rf.open(flipped, on_damage="skip").feed(15, shuffle=shuffle))
    assert [len(batch["id"]) for batch in batches] == [15, 15]
    fed = np.concatenate([batch["id"][batch["_valid"]] for batch in batches])
    assert sorted(fed) == [*range(10), *range(20, 30)]


def test_checksums_can_be_turned_off(flipped):
    assert len(ids(rf.open(flipped, check_crc=False))) == 30


def test_what_we_write_has_page_checksums(tmp_path):
    rf.write(pa.table({"id": np.arange(1000)}), tmp_path / "a.parquet", compression="none")
    flip(tmp_path / "a.parquet", 500)
    with pytest.raises(rf.CorruptRecordError, match="checksum"):
        ids(rf.open(tmp_path))


def test_no_flip_in_the_pages_gives_a_wrong_value_or_an_untold_loss(tmp_path):
    path = put(tmp_path / "a.parquet", range(30))
    for position in range(*group_range(path, 1)):
        flip(path, position)
        dataset = rf.open(path, on_damage="skip")
        got = ids(dataset)
        assert got == ([*range(10), *range(20, 30)] if dataset.damage else list(range(30)))
        flip(path, position)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda good: good[:-9], "cut short"),
        (lambda good: good[:2], "cut short"),
        (lambda good: bytes(range(256)), "not Parquet"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda good: good[:-8] + b"\xff\xff\xff\x7fPAR1", "claims a footer"),
        (lambda good: good[:-200] + b"\xff" * 192 + good[-8:], "damaged footer"),
    ],
)
def test_a_bad_file_among_good_ones_is_one_note(tmp_path, content, cause):
    good = put(tmp_path / "a", range(5)).read_bytes()
    (tmp_path / "b").write_bytes(content(good))
    put(tmp_path / "c", range(5, 10))
    for read in (ids, len):
        with pytest.raises(rf.CorruptRecordError, match=f"/b: .*{cause}"):
            read(rf.open(tmp_path))
    dataset = rf.open(tmp_path, on_damage="skip")
    assert (ids(dataset), len(dataset), dataset[5]) == (list(range(10)), 10, {"id": 5})
    assert [(n.path, n.start, n.end) for n in dataset.damage] == [
        (str(tmp_path / "b"), 0, len(content(good)))
    ]


def test_a_file_replaced_after_opening_is_an_os_error_and_not_damage(tmp_path):
    dataset = rf.open(put(tmp_path / "a", range(5)), on_damage="skip")
    assert len(dataset) == 5
    put(tmp_path / "a", range(50))
    with pytest.raises(OSError, match="changed or replaced"):
        ids(dataset)
    assert not dataset.damage


def test_no_flip_in_the_footer_ends_the_process_or_escapes_as_another_error(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": [1, None], "s": [["a"], []]}), path, store_schema=False)
    data, noted = path.read_bytes(), 0
    for position in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data)):
        path.write_bytes(data[:position] + bytes([data[position] ^ 2]) + data[position + 1 :])
        try:
            rf.open(path, threads=1).to_arrow()
        except rf.Error:
            noted += 1
    assert noted > 100
