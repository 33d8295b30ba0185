"""sftp://, against a read-only server on loopback."""

import os
import socket
import threading
from contextlib import suppress

import paramiko
import pytest

import recordfeed as rf
from recordfeed.core.options import ReadOptions
from recordfeed.storage.stores import stat

LOGIN = {"password": "sesame77", "look_for_keys": False, "allow_agent": False}


class Files(paramiko.SFTPServerInterface):
    def stat(self, path):
        if not os.path.exists(path):
            return paramiko.SFTP_NO_SUCH_FILE
        return paramiko.SFTPAttributes.from_stat(os.stat(path))

    def list_folder(self, path):
        if not os.path.isdir(path):
            return paramiko.SFTP_NO_SUCH_FILE
        describe = paramiko.SFTPAttributes.from_stat
        return [describe(os.lstat(f"{path}/{name}"), name) for name in os.listdir(path)]

    def open(self, path, flags, attr):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = open(path, "rb")  # noqa: SIM115 (the handle closes it)
        return handle


class Server(paramiko.ServerInterface):
    def __init__(self, listener, folder):
        self.url = f"sftp://me@127.0.0.1:{listener.getsockname()[1]}{folder}"
        self.sessions = []
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == "sesame77" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def hang_up(self):
        for session in self.sessions:
            session.close()

    def _serve(self, listener):
        key = paramiko.ECDSAKey.generate()
        with suppress(OSError):
            while True:
                self.sessions.append(session := paramiko.Transport(listener.accept()[0]))
                session.add_server_key(key)
                session.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                session.start_server(threading.Event(), self)


@pytest.fixture
def server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield (server := Server(listener, tmp_path))
    server.hang_up()


def test_folder_is_read_through_links_and_across_a_lost_connection(server, tmp_path):
    rf.write({"id": [1, 2]}, tmp_path / "set/day=1/a.tfrecord")
    rf.write({"id": [3]}, tmp_path / "elsewhere.tfrecord")
    (tmp_path / "set/link.tfrecord").symlink_to(tmp_path / "elsewhere.tfrecord")
    dataset = rf.open(f"{server.url}/set", storage_options=LOGIN, retry_seconds=20)
    assert dataset.to_arrow()["id"].to_pylist() == [1, 2, 3]
    server.hang_up()
    assert dataset.to_arrow()["id"].to_pylist() == [1, 2, 3]


def test_wrong_password_is_tried_once(server):
    with pytest.raises(PermissionError, match="Check the credentials"):
        stat(f"{server.url}/a", ReadOptions(storage_options=LOGIN | {"password": "wrong"}))
    assert len(server.sessions) == 1
