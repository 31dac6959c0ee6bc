"""What musl and macOS lack is taken away here, on Linux. Neither system is run."""

import os
import socket
import stat
import subprocess
import sys

import pytest
import zmq

import remoor
from remoor.protocol import address
from remoor.supervisor.workers import run_folder
from tests.deployment.namespaces import with_mounts
from tests.support.agents import Scripted
from tests.support.checks import raises, run
from tests.support.processes import alive, descendants
from tests.support.waiting import PATIENCE, block_until

NO_PROC = "mount -t tmpfs tmpfs /proc"


@pytest.mark.parametrize("peer", ["localhost", "", None])
async def test_ipc_works_where_libzmq_does_not_name_the_peers_user(
    socket_folder, monkeypatch, peer
):
    def get(frame, name, original=zmq.Frame.get):
        if name != "Peer-Address":
            return original(frame, name)
        asked.append(name)
        if peer is None:
            raise zmq.ZMQError(zmq.EINVAL)
        return peer

    asked, path = [], socket_folder / "s.sock"
    monkeypatch.setattr(zmq.Frame, "get", get)
    async with remoor.Supervisor(Scripted, listen=f"ipc://{path}"):
        async with remoor.connect(f"ipc://{path}") as client:
            assert await run(await client.open(), "hello") == "hello"
        assert len(asked) == 2
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        socket_folder.chmod(0o777)
        with raises("unsafe_socket"):
            await remoor.connect(f"ipc://{path}")


def test_without_proc_a_turn_outlives_a_handoff_on_a_long_path_and_nothing_is_left(user):
    options = {"before": with_mounts(NO_PROC), "env": {"REMOOR_HOME": f"{user.folder}/{'x' * 120}"}}
    address = f"ipc://{user.folder}/s.sock"
    old = user.serve("--workers", "1", "--listen", address, **options)
    command = "sleep 1000 & echo before; until [ -e go ]; do sleep 0.02; done; echo after"
    client = user.start("send", "a", command, "--connect", address)
    assert client.stdout.readline() == "before\n"
    processes = descendants(old.pid)

    new = user.serve("--workers", "1", "--listen", address, "--handoff", **options)
    assert old.wait(PATIENCE) == 0
    (user.folder / "go").touch()
    assert (client.stdout.read(), client.wait()) == ("after\n", 0)
    processes |= descendants(new.pid)
    new.terminate()
    assert new.wait(PATIENCE) == 0
    block_until(lambda: not any(map(alive, processes)))


def test_without_proc_a_memory_limit_is_refused_and_not_ignored(user):
    assert "/proc" in user.refused("serve", "--worker-memory", "1GiB", before=with_mounts(NO_PROC))


def test_beyond_linux_a_sockets_path_has_103_bytes():
    program = "import sys; from remoor.protocol import address; import importlib\n"
    program += "sys.platform = 'darwin'; importlib.reload(address).parse('ipc:///' + 'x' * 103)"
    refused = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "can have 103 bytes, and this has 104" in refused.stderr


@pytest.mark.parametrize("size", [103, 104, address.MAX_PATH_BYTES + 1])
def test_the_run_folder_keeps_within_that(socket_folder, monkeypatch, size):
    monkeypatch.setattr(run_folder, "MAX_PATH_BYTES", 103)
    name = "x" * (size - len(f"{socket_folder}/-run/handoff"))
    folder = run_folder.RunFolder(f"{socket_folder}/{name}")
    with folder.listen("handoff") as listener, folder.connect("handoff") as connected:
        assert len(os.fsencode(listener.getsockname())) <= 103
        assert connected.family == socket.AF_UNIX and os.path.exists(folder.file("handoff"))
