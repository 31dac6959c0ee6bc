"""A private nginx on loopback, with the configuration that docs/containers.md gives."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import PATIENCE, block_until, until

PAGE = Path(__file__).parents[2] / "docs/containers.md"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx:
    """`with Nginx(folder, urls) as nginx`. `folder` has key.pem and certificate.pem."""

    def __init__(self, folder, upstream_urls):
        self._program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if not self._program:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")
        self._folder = folder
        self._first_urls = upstream_urls

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Bound but not listening, it keeps the port ours until nginx has it.
            reserved = stack.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            self.port = reserved.getsockname()[1]
            self._configure(self._first_urls)
            self._process = subprocess.Popen(self._command())
            stack.callback(self._process.wait, PATIENCE)
            stack.callback(self._process.terminate)
            block_until(lambda: self._process.poll() is not None or self._accepting_workers())
            assert self._process.poll() is None, self.errors
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def errors(self):
        lines = (self._folder / "error.log").read_text().splitlines()
        return [line for line in lines if "[notice]" not in line]

    async def reload(self, upstream_urls):
        """Returns once the workers that have the old list accept no more connections."""
        old = self._accepting_workers()
        self._configure(upstream_urls)
        subprocess.run([*self._command(), "-s", "reload"], check=True)
        await until(lambda: not old & self._accepting_workers())

    def _command(self):
        return [self._program, "-p", self._folder, "-c", "nginx.conf", "-e", "error.log"]

    def _accepting_workers(self):
        found = set()
        for worker in psutil.Process(self._process.pid).children():
            with contextlib.suppress(psutil.Error):
                if " ".join(worker.cmdline()).strip() == "nginx: worker process":
                    found.add(worker.pid)
        return found

    def _configure(self, upstream_urls):
        """Only the addresses and the certificate's folder differ from the page."""
        [site] = re.findall(r"```nginx\n(.*?)```", PAGE.read_text(), re.DOTALL)
        for example, url in zip(re.findall(r"10\.0\.0\.\d:8000", site), upstream_urls, strict=True):
            site = site.replace(example, url.removeprefix("http://"))
        site = site.replace("listen 443", f"listen 127.0.0.1:{self.port}")
        site = site.replace("/etc/nginx/tls", str(self._folder))
        temporary = "".join(f"{name}_temp_path {name};\n" for name in TEMPORARY)
        user = "" if os.geteuid() else "user root;"  # Its workers must be able to enter the folder.
        (self._folder / "nginx.conf").write_text(
            f"{user} daemon off; pid nginx.pid; error_log error.log error; events {{}}\n"
            f"http {{ access_log off;\n{temporary}{site}}}\n"
        )
