"""Running the real `remoor` command, in a home of its own."""

import contextlib
import itertools
import json
import os
import pty
import select
import signal
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

from tests.support.waiting import PATIENCE, block_until

ROOT = Path(__file__).parents[2]
REMOOR = [sys.executable, "-m", "remoor"]


class User:
    """Stops whatever it started, when it is left."""

    def __init__(self, folder):
        self.folder = Path(folder)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("REMOOR_")}
        inherited.pop("NOTIFY_SOCKET", None)
        self.env = inherited | {
            "REMOOR_HOME": str(self.folder / "home"),
            "PYTHONPATH": str(ROOT),
            "TERM": "xterm",
        }
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @classmethod
    def serving(cls, *arguments):
        with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as home, cls(home) as user:
            user.serve(*arguments)
            yield user

    def start(self, *arguments, env=(), before=(), **options):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        process = subprocess.Popen(
            [*before, *REMOOR, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | dict(env),
            text=True,
            **streams | options,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(_stop, process)
        return process

    def run(self, *arguments, status=0, input="", **options):
        process = self.start(*arguments, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(input, timeout=PATIENCE)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr and "remoor: unexpected" not in stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def refused(self, *arguments, status=1, **options):
        """The one line that says why."""
        [line] = self.run(*arguments, status=status, **options).stderr.splitlines()
        assert line.startswith("remoor: ")
        return line

    def json(self, *arguments, **options):
        lines = self.run(*arguments, "--json", **options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def serve(self, *arguments, **options):
        """Returns the process once it is ready, with its first `address` and its `log` file."""
        log = self.folder / f"serve-{next(self._numbers)}.log"
        with log.open("w") as stderr:
            server = self.start("serve", *arguments, stderr=stderr, **options)
        line = server.stdout.readline()
        assert line.startswith("listening on "), log.read_text()
        server.address, server.log = line.split()[-1], log
        return server

    def terminal(self, *arguments, before=()):
        ours, theirs = pty.openpty()
        self._cleanup.callback(os.close, ours)
        self._cleanup.callback(os.close, theirs)
        termios.tcsetwinsize(theirs, (24, 160))
        # Opening the terminal by name makes it the controlling one, so that Ctrl-C is a signal.
        attach = ["sh", "-c", 'exec "$@" <"$0" >"$0" 2>"$0"', os.ttyname(theirs), *before]
        return Terminal(self.start(*arguments, before=attach, start_new_session=True), ours)


class Terminal:
    def __init__(self, process, fd):
        self.process, self.fd = process, fd
        self.seen = b""
        self._matched = 0

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        """Wait for `text`, past whatever the last call matched."""
        try:
            block_until(lambda: text.encode() in self._read()[self._matched :])
        except AssertionError:
            raise AssertionError(f"no {text!r} in {self.seen[self._matched :]!r}") from None
        self._matched = self.seen.index(text.encode(), self._matched) + len(text.encode())

    def status(self):
        block_until(lambda: self._read() and self.process.poll() is not None)
        self._read()
        return self.process.returncode

    def _read(self):
        while select.select([self.fd], [], [], 0)[0]:
            self.seen += os.read(self.fd, 65536)
        return self.seen


def _stop(process):
    """SIGTERM first, twice, since a killed supervisor's workers would wait for a successor."""
    for number, seconds in ((signal.SIGTERM, 1), (signal.SIGTERM, PATIENCE), (signal.SIGKILL, 5)):
        process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
            return
