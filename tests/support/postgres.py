"""A private PostgreSQL on loopback, for tests and benchmarks.

`python -m tests.support.postgres COMMAND...` runs a command with `REMOOR_TEST_POSTGRES` set to the
URL of such a server.
"""

import atexit
import contextlib
import functools
import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.waiting import block_until

VARIABLE = "REMOOR_TEST_POSTGRES"
MISSING = "PostgreSQL is not installed (no initdb on PATH or in /usr/lib/postgresql)"

# The end of its input stops the server, so that it dies with us even if we are killed.
_WATCHED = '"$@" & read signal; kill -s "${signal:-QUIT}" $!; wait'


def programs():
    """The folder that has PostgreSQL's server programs, or None."""
    packaged = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(packaged, key=lambda p: float(p.parts[-3]), default=None)
    return Path(found).resolve().parent if found else None


class Server:
    """`with Server(**settings) as server`. The settings are those of postgresql.conf."""

    def __init__(self, **settings):
        self.password = secrets.token_hex(12)
        self._settings = settings
        self._numbers = itertools.count()
        self._process = None

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(_private_folder()))
            # Bound but not listening, it keeps the port ours while the server restarts.
            reserved = stack.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            self.port = reserved.getsockname()[1]
            self._initialise()
            stack.callback(self.stop, crash=True)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def url(self, database="postgres"):
        return f"postgresql://remoor:{self.password}@127.0.0.1:{self.port}/{database}"

    @contextlib.contextmanager
    def database(self, options=""):
        """Gives the URL of an empty database, and drops it afterwards."""
        name = f"test_{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            self.start()
            query(self.url(), f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        """Returns when it takes connections."""
        if self._process:
            return
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 500,
        } | self._settings
        server = [programs() / "postgres", "-D", "data"]
        server += [f"--{name}={value}" for name, value in settings.items()]
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                ["sh", "-c", _WATCHED, "sh", *server],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **_as_owner(self._folder),
            )
        try:
            block_until(self._answers)
        except AssertionError:
            raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()[-2000:]}") from None

    def stop(self, crash=False):
        """After a `crash`, the next start has to recover from the write-ahead log."""
        process, self._process = self._process, None
        if process:
            process.communicate(b"QUIT\n" if crash else b"INT\n")

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def _initialise(self):
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)
        options = "-D data -U remoor --pwfile=password -A md5 -E UTF8 --no-locale --no-sync"
        done = subprocess.run(
            [programs() / "initdb", *options.split()],
            capture_output=True,
            **_as_owner(self._folder),
        )
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr.decode()}")

    def _answers(self):
        import psycopg

        with contextlib.suppress(psycopg.OperationalError):
            return query(self.url(), "SELECT 1")


@contextlib.contextmanager
def pooled(url):
    """Gives a URL that reaches the same database through PgBouncer, in transaction mode.

    It has one connection to the server for each client that is in a transaction at the moment.
    """
    if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")
    real = urlsplit(url)
    with _private_folder() as folder, socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        Path(folder, "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={real.port} user=remoor password={real.password}"
            f"\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        process = subprocess.Popen(
            ["sh", "-c", _WATCHED.replace("QUIT", "KILL"), "sh", program, "--quiet", "pool.ini"],
            stdin=subprocess.PIPE,
            **_as_owner(folder),
        )
        try:
            block_until(lambda: _listens(port))
            yield f"postgresql://remoor@127.0.0.1:{port}{real.path}"
        finally:
            process.communicate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _as_owner(folder):
    owner = _owner()
    ids = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []} if owner else {}
    return {"cwd": folder, **ids}


def query(url, sql, *values):
    """Run one statement on a connection of its own, with remoor's tables in reach."""
    import psycopg

    with psycopg.connect(url, autocommit=True, options="-c search_path=remoor,public") as link:
        cursor = link.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else []


def require():
    """Skip the calling test if there is no PostgreSQL. In CI, fail it."""
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(MISSING)


@functools.cache
def shared():
    """This process's server, started on first use. Each pytest-xdist worker has its own."""
    require()
    server = Server(fsync="off").__enter__()
    atexit.register(server.__exit__)
    return server


def _owner():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _private_folder():
    folder = tempfile.TemporaryDirectory(prefix="remoor-postgres-", dir="/tmp")
    if owner := _owner():
        os.chown(folder.name, owner.pw_uid, owner.pw_gid)
    return folder


def main(command):
    if not command or not programs():
        return MISSING if command else "usage: python -m tests.support.postgres COMMAND..."
    with Server() as server:
        return subprocess.call(command, env=os.environ | {VARIABLE: server.url()})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
