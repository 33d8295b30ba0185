"""Splits of plain files go by name."""

import re

import pytest
from commands import ok, run
from folders import in_an_empty_folder, put, read  # noqa: F401

import recordfeed as rf


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train.tfrecord", "test.tfrecord"),
        ("data/train-00000-of-00001-0123abcd.parquet", "data/test-00000-of-00001-4567abcd.parquet"),
        ("train/0.parquet", "test/0.parquet"),
        ("Split-train/data-00000-of-00001", "Split-eval/data-00000-of-00001"),
        ("Training/test_1", "Testing/train_1"),
        ("dev_set_train0", "dev_set_test0"),
        ("split=train/0.parquet", "split=test/0.parquet"),
        ("env=dev/train.parquet", "env=prod/test.parquet"),
    ],
)
def test_joined_splits_are_warned_of_and_the_remedies_work(train, test):
    put(f"test_run/{train}", 1), put(f"test_run/{test}", 2)
    both = [1, 2] if train < test else [2, 1]
    ids, told = read("test_run")
    assert ids == both and "are being read as one" in told
    assert [read("test_run", split=s) for s in re.findall('split="(.*?)"', told)] == [
        ([1], ""),
        (both, ""),
    ]
    named = [f"test_run/{train}", f"test_run/{test}"]
    assert read(named) == ([1, 2], "")
    for source in ("test_run", "test_run/**", named):
        assert read(source, split="test") == ([2], "")
        assert read(source, split="train+test")[0] == [1, 2]


@pytest.mark.parametrize(
    "names", [("pretrain", "latest"), ("env=dev/a", "env=test/a"), ("a_test", "b_testing")]
)
def test_other_names_are_not_splits(names):
    put(f"set/{names[0]}", 1), put(f"set/{names[1]}", 1)
    assert read("set") == ([1, 1], "")


def test_a_lone_split_can_be_asked_for_but_a_folder_above_is_no_split():
    put("test/set/val/a", 1)
    assert read("test/set", split="validation") == read("test/set/val", split="val") == ([1], "")
    with pytest.raises(ValueError, match=r"no split 'test'\. The splits are: val\."):
        rf.open("test/set", split="test")


def test_shards_beside_a_known_split_name_their_own():
    for number, split in enumerate(["train_sft", "train_gen", "unsupervised"]):
        put(f"set/{split}-00000-of-00001", number)
    put("set/test-00000-of-00002", 9)
    assert read("set", split="unsupervised+train_sft") == ([2, 0], "")
    with pytest.raises(ValueError, match="are: test, train_gen, train_sft, unsupervised"):
        rf.open("set", split="train")


def test_a_file_of_no_split_is_not_dropped_in_silence():
    put("set/train", 1), put("set/extra", 2)
    ids, told = read("set", split="train")
    assert ids == [1] and "set/extra is left out: named after no split" in told
    with pytest.raises(ValueError, match="only a TFDS folder's splits can be sliced"):
        rf.open("set", split="train[:50%]")
    with pytest.raises(rf.FormatError, match="Leave split= out"):
        rf.open("set/extra", split="train")


def test_commands_take_a_split():
    put("set/train", 1), put("set/test", 2)
    assert 'Choose with --split "train", or pass --split "all"' in run("size", "set").err
    assert ok("size", "set", "--split", "train")[1:] == ("1\n", "")
    assert ok("verify", "set").err == ""
    assert "Left out set/test: of the split test." in ok("verify", "set", "--split", "train").out
