"""Running servers and programs of either version, in a folder of their own."""

import asyncio
import contextlib
import itertools
import os
import sys
from pathlib import Path

import psutil

import remoor
from tests.compatibility import release
from tests.support.processes import until_dead
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE

PROGRAMS = Path(__file__).with_name("programs")
SETTINGS = (
    "--workers 1 --grace 1h --drain 0 --kill-after 1h --question-timeout 1h"
    " --max-restarts 1 --restart-window 1h"
)
"""No timer fires during a test, and a second crash blocks a session's restarts."""


def version_of(module_file):
    """Which version a `remoor.__file__` belongs to: "released" or "new"."""
    if Path(module_file).is_relative_to(release.FOLDER):
        return "released"
    assert Path(module_file).samefile(remoor.__file__)
    return "new"


class Server:
    """A `remoor serve` that is ready."""

    def __init__(self, process, addresses):
        self.process = process
        self.addresses = addresses
        self._descendants = set()

    async def exit_status(self):
        return await asyncio.wait_for(self.process.wait(), PATIENCE)

    async def stop(self):
        self.process.terminate()
        assert await self.exit_status() == 0

    async def kill(self):
        """SIGKILL for the supervisor alone. Its workers wait for a successor."""
        self.remember_descendants()
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        await until_dead(self.process.pid)

    async def kill_with_workers(self):
        await self.kill()
        for process in self._descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()  # psutil refuses if the pid has been reused.
        await until_dead(*(process.pid for process in self._descendants))

    def remember_descendants(self):
        """Workers outlive their supervisor, and can then no longer be found through it."""
        if self.process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))


class Machine:
    """Starts servers and programs, and ends them all when it is left."""

    def __init__(self, folder):
        self.folder = folder
        self.address = f"ipc://{folder}/remoor.sock"
        self._servers = []
        self._numbers = itertools.count()
        self._processes = contextlib.AsyncExitStack()
        self._clients = contextlib.AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._clients.aclose()
        for server in self._servers:
            await server.kill_with_workers()
        await self._processes.aclose()
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()}")  # pytest shows it if the test failed.

    async def start(self, version, *arguments):
        """Start the Python of the version "released" or "new", with its output on a pipe."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("REMOOR_")}
        inherited.pop("NOTIFY_SOCKET", None)
        paths = [PROGRAMS] if version == "released" else [PROGRAMS, release.ROOT]
        own = {"REMOOR_HOME": f"{self.folder}/home", "PYTHONPATH": ":".join(map(str, paths))}
        with (self.folder / f"{next(self._numbers):02}-{version}.log").open("w") as log:
            process = await asyncio.create_subprocess_exec(
                release.python() if version == "released" else sys.executable,
                *map(str, arguments),
                cwd=self.folder,
                env=inherited | own,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        self._processes.push_async_callback(_end, process)
        return process

    async def run(self, version, *arguments, status=0):
        """Run a program to its end, and return what it printed."""
        process = await self.start(version, *arguments)
        output, _ = await asyncio.wait_for(process.communicate(), 3 * PATIENCE)
        assert process.returncode == status
        return output.decode().strip()

    def serve_command(self, store, *options, agent="agent:Agent"):
        places = ("--store", store, "--listen", self.address)
        return ("-m", "remoor", "serve", *agent.split(), *places, *SETTINGS.split(), *options)

    async def serve(self, version, store, *options, agent="agent:Agent"):
        """Serve the agent in `programs/` at `self.address`, and return once it listens."""
        for earlier in self._servers:
            earlier.remember_descendants()
        command = self.serve_command(store, *options, agent=agent)
        server = Server(await self.start(version, *command), [])
        self._servers.append(server)
        for _ in range(command.count("--listen")):
            line = await asyncio.wait_for(server.process.stdout.readline(), PATIENCE)
            assert line.startswith(b"listening on "), f"the {version} server did not start"
            server.addresses.append(line.split()[-1].decode())
        return server

    async def connect(self, address=None, **options):
        """A client of the new version, which waits for as long as a restart may take."""
        client = remoor.connect(address or self.address, timeout=2 * PATIENCE, **options)
        return await self._clients.enter_async_context(client)

    async def proxied(self):
        """A client, and the proxy that it connects through."""
        proxy = await self._clients.enter_async_context(Proxy(self.address, self.folder))
        return await self.connect(proxy.address), proxy


async def _end(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
