import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from recordfeed.core.errors import DataWarning
from recordfeed.core.options import ReadOptions
from recordfeed.formats.finding.rule import find_files
from recordfeed.storage.output import Output
from recordfeed.storage.patterns import list_files
from recordfeed.storage.stores import stat

KILL = "os.kill(os.getpid(), 9)"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        with Output(name) as output:
            output.write(b"old")


def paths(source):
    return [file.path for file in list_files(source)]


def run(code):
    start = "import os, sys\nfrom recordfeed.storage import output, patterns\n"
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)


def test_folders_and_wildcards_leave_out_side_files():
    make("d/b", "d/a", "d/a.idx", "d/_SUCCESS", "d/.crc", "d/x/c", "d/_tmp/e")
    assert paths("d") == paths("d/*") == paths("d/**") == ["d/a", "d/b", "d/x/c"]
    assert paths(["d/*.idx", "d/_S*", "d/**/c"]) == ["d/a.idx", "d/_SUCCESS", "d/x/c"]
    assert paths("d/{b,a}") == ["d/a", "d/b"]
    with pytest.raises(FileNotFoundError, match="No file matches"):
        paths("d/z*")


def test_existing_name_is_not_a_pattern():
    make("a[1]", "a1")
    assert paths("a[1]") == ["a[1]"]


def test_gap_in_shards_is_named():
    make("t-00000-of-00002.x")
    with pytest.warns(DataWarning, match="t-00001-of-00002"):
        find_files("t-*", ReadOptions())
    with pytest.raises(FileNotFoundError, match="t-00001-of-00002"):
        paths("t@2.x")


def test_file_survives_chdir_and_chmod_but_not_replacement(tmp_path):
    make("a")
    file = stat("a")
    os.chmod("a", 0o600)
    os.chdir("/")
    stream = file.stream()
    assert stream.readinto(bytearray(1)) == 1
    (tmp_path / "a").write_bytes(b"newer")
    with pytest.raises(OSError, match="replaced"):
        stream.readinto(bytearray(1))


@pytest.mark.parametrize("how", [os.replace, shutil.copy2], ids=["renamed", "in place"])
def test_replacement_with_the_same_size_and_mtime_is_noticed(how):
    for name in "ab":
        Path(name).write_bytes(name.encode() * 9)
        os.utime(name, (1, 1))
    file = stat("a")
    assert file.read(0, 4) == b"aaaa"
    time.sleep(0.02)  # for a clock that ticks slowly
    os.link("a", "link")
    assert file.read(4, 6) == b"aa"
    time.sleep(0.02)
    how("b", "a")
    with pytest.raises(OSError, match="replaced"):
        file.read(6, 9)


def test_pipe_is_refused():
    os.mkfifo("p")
    with pytest.raises(OSError, match="p is a pipe"):
        paths("p")


def test_local_files_do_not_load_fsspec():
    make("a")
    assert run("patterns.list_files('*'); print('fsspec' in sys.modules)").stdout == "False\n"


def test_killed_writer_leaves_the_old_file():
    make("a")
    result = run(f"o = output.Output('a'); o.write(bytes(10**6)); {KILL}")
    assert (result.returncode, paths("*")) == (-signal.SIGKILL, ["a"])
    assert stat("a").read(0, 9) == b"old"


def test_full_disk_leaves_the_old_file():
    make("a")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
    result = run(limit + "with output.Output('a') as o: o.write(bytes(10**6))")
    assert "File too large: 'a'" in result.stderr
    assert (os.listdir(), stat("a").read(0, 9)) == (["a"], b"old")


def test_output_goes_through_links_and_to_stdout():
    os.symlink("real", "link")
    make("link")
    assert os.path.islink("link") and stat("real").size == 3
    assert run("with output.Output('/dev/stdout') as o: o.write(b'hi')").stdout == "hi"
