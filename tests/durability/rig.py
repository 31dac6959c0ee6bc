"""Supervisors that tests can stop, kill and replace, as `remoor serve` or in this process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

import remoor
from tests.support.agents import Scripted
from tests.support.processes import descendants, environment
from tests.support.waiting import PATIENCE, until

SCRIPTED = "tests.support.agents:Scripted"


def serving_environment():
    """The environment, less the variables that configure `remoor serve` or name systemd."""
    ours = ("REMOOR_", "NOTIFY_SOCKET")
    return {name: value for name, value in environment().items() if not name.startswith(ours)}


class Launcher:
    """Our end of `launcher.py`. `prefix` is a command to run it under."""

    def __init__(self, prefix=(), **extra_variables):
        self._process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "tests.durability.launcher"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=serving_environment() | extra_variables,
            start_new_session=True,
        )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.__exit__(*exception)

    def ask(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class Server:
    """One run of `remoor serve`."""

    def __init__(self, launcher, arguments, folder, name, prelude):
        self._launcher = launcher
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        self._out.touch()
        self._err.touch()
        self.pid = launcher.ask(
            "start", arguments, *map(str, (folder, self._out, self._err)), prelude
        )

    @property
    def status(self):
        """The exit status, or None while it runs."""
        return self._launcher.ask("status", self.pid)

    @property
    def log(self):
        return self._err.read_text()

    @property
    def addresses(self):
        return [line.removeprefix("listening on ") for line in self._out.read_text().splitlines()]

    async def ready(self):
        await until(lambda: self.addresses or self.status is not None)
        assert self.addresses, self.log
        return self

    async def exited(self):
        await until(lambda: self.status is not None)
        return self.status

    def signal(self, number):
        if self.status is None:  # It has not been reaped, so its pid cannot have been reused.
            os.kill(self.pid, number)

    async def kill(self):
        self.signal(signal.SIGKILL)
        await self.exited()

    async def stop(self):
        self.signal(signal.SIGTERM)
        assert await self.exited() == 0, self.log


class Site:
    """One socket and one store, and the supervisors that come and go there."""

    def __init__(self, launcher, folder, store=None):
        self.launcher = launcher
        self.folder = Path(folder)
        self.store = str(store or self.folder / "store.db")
        self.address = f"ipc://{folder}/remoor.sock"
        self.servers = []

    def launch(self, agent=SCRIPTED, prelude="", **options):
        """Start `remoor serve`, after the code `prelude`, and do not wait. Options become flags."""
        arguments = ["serve", *agent.split()]
        defaults = {"listen": self.address, "store": self.store, "workers": 1}
        for name, values in (defaults | options).items():
            for value in values if isinstance(values, list) else [values]:
                flag = "--" + name.replace("_", "-")
                arguments += [flag] if value is True else [flag, str(value)]
        name = f"serve-{len(self.servers)}"
        self.servers.append(Server(self.launcher, arguments, self.folder, name, prelude))
        return self.servers[-1]

    async def serve(self, agent=SCRIPTED, **options):
        return await self.launch(agent, **options).ready()

    def connect(self, **options):
        return remoor.connect(self.address, timeout=PATIENCE, **options)

    def processes(self):
        """The pids of all supervisors, keepers, workers and their children."""
        return descendants(self.launcher.pid)

    def workers(self):
        found = []
        for pid in sorted(self.processes()):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if "remoor._worker" in (words := process.cmdline()) and "--" not in words:
                    found.append(process)
        return found


class Embedded:
    """One socket, and a supervisor in this process that can be replaced."""

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "remoor.sock"
        self.address = f"ipc://{self.path}"
        self.supervisor = None

    async def start(self, store=None, **policy):
        supervisor = remoor.Supervisor(
            Scripted, listen=self.address, store=store, policy=remoor.Policy(**policy)
        )
        self.supervisor = await supervisor.__aenter__()

    async def stop(self):
        supervisor, self.supervisor = self.supervisor, None
        if supervisor:
            await supervisor.__aexit__(None, None, None)

    async def replace(self, store=None, **policy):
        await self.stop()
        await self.start(store, **policy)

    def connect(self, **options):
        return remoor.connect(self.address, timeout=PATIENCE, **options)

    async def info(self, key):
        """What the present supervisor says of a session, or None."""
        async with self.supervisor.connect() as client:
            return next((info for info in await client.sessions() if info.key == key), None)

    async def reaches(self, key, **fields):
        """Wait until the session's info has these values, and return it."""

        async def matching():
            info = await self.info(key)
            return info if info and all(getattr(info, k) == v for k, v in fields.items()) else None

        return await until(matching)

    async def until_gone(self, key):
        async def gone():
            return await self.info(key) is None

        await until(gone)
