"""The example unit. systemd checks its text, and its reload command is run as systemd would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cli.running import ROOT
from tests.cli.test_serve import systemd  # noqa: F401
from tests.support.processes import alive
from tests.support.waiting import PATIENCE, block_until

UNIT = ROOT / "examples/remoor.service"


@pytest.fixture
def home(user):
    """A home folder with the command where the unit expects it."""
    (command := user.folder / ".local/bin/remoor").parent.mkdir(parents=True)
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m remoor "$@"\n')
    command.chmod(0o755)
    return user.folder


def test_systemd_finds_no_fault_in_the_unit(home):
    if not shutil.which("systemd-analyze"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("systemd is not installed")
    verified = subprocess.run(
        ["systemd-analyze", "--user", "--man=no", "verify", shutil.copy(UNIT, home)],
        env={"PATH": os.environ["PATH"], "HOME": str(home), "XDG_RUNTIME_DIR": str(home)},
        capture_output=True,
        text=True,
    )
    assert verified.returncode == 0 and "remoor.service" not in verified.stderr, verified.stderr


def test_the_unit_has_the_lines_that_the_docs_call_for():
    section = (ROOT / "docs/operations.md").read_text().partition("## systemd")[2]
    lines = re.findall(r"^\| `(\w+=\w+)` \|", section, re.MULTILINE)
    assert "OOMPolicy=continue" in lines and set(lines) <= set(UNIT.read_text().splitlines())


def test_a_reload_waits_for_the_handoff_and_says_whether_it_worked(user, home, systemd):  # noqa: F811
    [line] = re.findall(r"^ExecReload=(.*)", UNIT.read_text().replace("\\\n", " "), re.MULTILINE)
    command = shlex.split(line.replace("%h", str(home)).replace("$$", "$"))
    old = user.serve("--workers", "1")
    systemd.recv(99)

    def reload(**variables):
        env = user.env | {"MAINPID": str(old.pid), "REMOOR_WORKERS": "1"} | variables
        with Path(home, "reload.log").open("a") as log:
            reloading = subprocess.Popen(command, env=env, cwd=home, stdout=log, stderr=log)
        block_until(lambda: [old.poll(), reloading.poll()][1] is not None)
        return reloading.returncode

    assert reload(REMOOR_AGENT="no.such:agent") == 1
    assert old.poll() is None and "no.such" in Path(home, "reload.log").read_text()

    status = reload()
    new = psutil.Process(int(systemd.recv(99).removeprefix(b"MAINPID=")))
    try:
        assert (status, old.wait(PATIENCE)) == (0, 0)
        assert user.run("send", "a", "echo hello").stdout == "hello\n"
    finally:
        new.terminate()
        block_until(lambda: not alive(new.pid))
