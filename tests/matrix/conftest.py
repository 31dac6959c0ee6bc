import os
import signal
import tempfile
import uuid

import pytest

import remoor
from tests.cli.running import User
from tests.frameworks.script import AGENTS, Probe
from tests.support.processes import descendants, until_dead
from tests.support.waiting import until
from tests.web.support import TOKEN


class Server:
    """A `remoor serve` of an unmodified agent, with one worker and its default store."""

    def __init__(self, user, agent, *options):
        self.user = user
        self.address = f"ipc://{user.folder}/socket"
        listen = ("--listen", "http://127.0.0.1:0", "--listen", self.address)
        self._process = user.serve(agent, *listen, "--token", TOKEN, "--workers", "1", *options)
        self.url = self._process.address

    async def until(self, chat, condition):
        """Wait for a `SessionInfo` of the chat that meets the condition, and return it."""
        async with remoor.connect(self.address) as client:

            async def met():
                return condition(info := await client.inspect(chat)) and info

            return await until(met)

    async def kill_worker(self, pid):
        assert pid in descendants(self._process.pid)
        os.kill(pid, signal.SIGKILL)
        await until_dead(pid)


@pytest.fixture(scope="package", params=AGENTS)
def server(request):
    with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as home, User(home) as user:
        yield Server(user, AGENTS[request.param], "--drain", "0")


@pytest.fixture
def chat():
    return uuid.uuid4().hex


@pytest.fixture
def probe(socket_folder):
    probe = Probe(socket_folder)
    yield probe
    probe.open()
