"""LeRobot folders."""

import shutil
from functools import partial

import conformance
import numpy as np
import pyarrow as pa
import pytest
from commands import EVERY_COMMAND, ok, run
from hugging_face_data import lerobot, pixels
from stores import s3  # noqa: F401

import recordfeed as rf

pytestmark = pytest.mark.filterwarnings("error::recordfeed.DataWarning")

LENGTHS = [30, 1, 24, 17, 28]
ACTIONS = [[episode, frame] for episode, length in enumerate(LENGTHS) for frame in range(length)]
BOTH = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {v: lerobot(tmp_path_factory.mktemp("robot"), v, LENGTHS) for v in (2, 3)}


@pytest.fixture
def folder(folders, version, tmp_path):
    return shutil.copytree(folders[version], tmp_path / "robot")


def actions(dataset):
    return dataset.to_arrow()["action"].to_pylist()


@BOTH
def test_the_frames_come_alone_and_in_order_however_the_folder_is_named(folder):
    for source in folder, f"{folder}/", folder.parent, folder / "**/*.parquet", folder / "data":
        assert actions(rf.open(source)) == ACTIONS
    assert actions(rf.open(folder, format="lerobot", split="train")) == ACTIONS


def test_a_table_of_metadata_can_be_opened_by_its_name(folders):
    episodes = rf.open(folders[3] / "meta/episodes")
    assert episodes.to_arrow()["length"].to_pylist() == LENGTHS


@BOTH
def test_windows_stay_in_their_episode_and_have_their_images(folder):
    windows = rf.open(folder, decode="auto").steps(3, episode="episode_index")
    [batch] = windows.feed(1000)
    firsts = [n for n, (episode, frame) in enumerate(ACTIONS) if frame + 3 <= LENGTHS[episode]]
    assert batch["action"].tolist() == [ACTIONS[n : n + 3] for n in firsts]
    images = [[pixels(n + step) for step in range(3)] for n in firsts]
    assert np.array_equal(batch["observation.image"], images)


@BOTH
def test_a_state_is_that_of_the_same_files_as_plain_parquet(folder):
    whole, plain = (rf.open(p).feed(4, shuffle=True) for p in (folder, folder / "data"))
    assert whole.state_dict() == plain.state_dict()


@pytest.mark.parametrize("shape", [[3, 8, 8], None, [8, 8], ["8", 8, 3]])
def test_images_stack_if_their_shape_is_declared_either_way(tmp_path, shape):
    features = {"observation.image": {"dtype": "image", "shape": shape}}
    [batch] = rf.open(lerobot(tmp_path, 2, [2], features=features), decode="auto").feed(2)
    assert batch["observation.image"].shape == ((2, 8, 8, 3) if shape == [3, 8, 8] else (2,))
    assert np.array_equal(batch["observation.image"][1], pixels(1))


@BOTH
def test_videos_are_not_read_and_a_warning_says_so(tmp_path, version):
    folder = lerobot(tmp_path / "robot", version, [2, 1], camera="video")
    with pytest.warns(rf.DataWarning, match=r"keeps observation\.image as video, which is not"):
        assert actions(rf.open(folder, decode="auto")) == [[0, 0], [0, 1], [1, 0]]
    with pytest.warns(rf.DataWarning, match=r"file-000\.mp4 is left out: LeRobot's videos"):
        assert len(rf.open(tmp_path)) == 3


def test_files_are_in_the_order_of_their_numbers(tmp_path):
    data = lerobot(tmp_path, 3, [1, 1, 1]) / "data/chunk-000"
    shutil.rmtree(tmp_path / "meta/episodes")
    (data / "file-000.parquet").rename(data / "file-999.parquet")
    (data / "file-001.parquet").rename(data / "file-1000.parquet")
    assert actions(rf.open(tmp_path)) == [[0, 0], [1, 0], [2, 0]]


@pytest.mark.parametrize(
    ("version", "name"), [(2, "chunk-001/episode_000003"), (3, "chunk-000/file-001")]
)
def test_a_file_that_is_missing_short_or_copied_is_reported(folder, name):
    path = folder / f"data/{name}.parquet"
    copy = shutil.copy(path, folder / f"data/{name} (1).parquet")
    with pytest.warns(rf.DataWarning, match=r" \(1\)\.parquet is left out"):
        assert actions(rf.open(folder)) == ACTIONS
    rf.write(rf.open(copy)[:-1], path)
    copy.unlink()
    result = run("verify", folder)
    assert (result.status, "LeRobot's metadata lists" in result.out) == (1, True)
    path.unlink()
    with pytest.warns(rf.DataWarning, match=f"is incomplete: it lacks {path}"):
        rf.open(folder)
    result = run("verify", folder)
    assert (result.status, f"{name}.parquet" in result.out) == (1, True)


def test_a_broken_list_of_episodes_costs_no_frame(tmp_path):
    (lerobot(tmp_path, 2, [2]) / "meta/episodes.jsonl").write_text('{"episode_in')
    with pytest.warns(rf.DataWarning, match="list of episodes .* cannot be read"):
        assert len(rf.open(tmp_path)) == 2


def test_metadata_without_frames_is_an_error(tmp_path):
    shutil.rmtree(lerobot(tmp_path, 3, [2]) / "data")
    with pytest.raises(rf.FormatError, match="no file of frames"):
        rf.open(tmp_path)


def test_another_program_s_info_is_no_mark(tmp_path):
    rf.write({"id": [1]}, tmp_path / "a.parquet")
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text('{"author": "me"}')
    assert len(rf.open(tmp_path)) == 1
    with pytest.raises(rf.FormatError, match="not as LeRobot v2 or v3 writes it"):
        rf.open(tmp_path, format="lerobot")


def test_splits_are_ranges_of_episodes(tmp_path):
    lerobot(tmp_path, 3, [2, 1, 1], splits={"train": "0:1", "val": "1:3"})
    with pytest.warns(rf.DataWarning, match='splits train, val.* split="train"'):
        assert len(rf.open(tmp_path)) == 4
    val = rf.open(tmp_path, split="val", decode="auto")
    assert actions(val) == [[1, 0], [2, 0]]
    assert np.array_equal(val[0]["observation.image"], pixels(2))
    assert len(rf.open(tmp_path, split="train+val")) == 4
    with pytest.raises(ValueError, match="The splits are: train, val"):
        rf.open(tmp_path, split="test")


def test_steps_never_cuts_along_the_joints_in_silence(folders, corpus):
    with pytest.raises(rf.SchemaError, match="episode="):
        rf.open(folders[3]).steps(2)
    real = rf.open(corpus / "croissant/pollen-robotics")
    alone = real.select(["action"])
    hidden = alone.rename({"action": "a"}), alone.cast({"action": pa.list_(pa.float64())})
    for view in real, alone, real[3:4], *hidden:
        with pytest.warns(rf.DataWarning, match="Pass episode='episode_index'"):
            view.steps(2)
    assert len(real.steps(2, episode="episode_index")) == 9


@pytest.mark.filterwarnings("default::recordfeed.DataWarning")
@pytest.mark.parametrize("check", conformance.CHECKS)
def test_feed(check, folders):
    reopen = partial(rf.open, folders[3])
    check(conformance.Subject(reopen(), range(100), id_of="index", reopen=reopen, quick=True))


@pytest.mark.parametrize("command", sorted(EVERY_COMMAND.keys() - {"index"}))
def test_every_command(folders, tmp_path, command):
    out = tmp_path / "out.parquet"
    result = run(command, *EVERY_COMMAND[command]([folders[3]], out))
    assert result.status == 0, result
    if command in ("convert", "repair"):
        assert actions(rf.open(out)) == ACTIONS
    if command == "view":
        assert "data:image/png" in out.read_text()
    if command == "verify":
        assert ok(command, folders[3], "--json").json["records"] == 100


def test_remote(folders, s3):  # noqa: F811
    for path in filter(lambda path: path.is_file(), folders[3].rglob("*")):
        url = s3.put(f"robot/{path.relative_to(folders[3])}", path.read_bytes())
    dataset = rf.open(url[: url.rindex("robot/") + 5], decode="auto", storage_options=s3.options)
    assert actions(dataset) == ACTIONS
    assert next(iter(dataset.feed(4)))["observation.image"].shape == (4, 8, 8, 3)


def test_what_prepare_saves_serves_as_the_index(folders, tmp_path):
    def windows(**options):
        return rf.open(folders[3], split="train", **options).steps(2, episode="episode_index")

    windows().prepare(save=tmp_path / "saved")
    assert actions(windows(index=tmp_path / "saved")) == actions(windows())
    with pytest.raises(rf.FormatError, match=r"prepare\(save="):
        windows(index=folders[3] / "meta/info.json")
