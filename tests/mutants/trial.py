"""Runs tests in a copy of the source. This process must never import remoor: it forks for each."""

import atexit
import multiprocessing
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.mutants.mutant import ROOT

SOURCES = ("actors", "protocol", "supervisor", "remoor", "tests")
OPTIONS = ("-x", "-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp=scratch")
PLUGINS = ("pytest_asyncio.plugin", "pytest_timeout")
LIBRARIES = (*PLUGINS, "click", "msgspec", "psutil", "pykka", "structlog", "zmq")
"""Imported once, before the forks."""


class Outcome(NamedTuple):
    passed: list[str]
    failed: list[str]
    """Only tests that ran and failed. A mutant that cannot be imported has proved nothing."""
    clean: bool
    output: str


class Copy:
    def __init__(self, folder):
        self.folder = folder

    def test(self, catchers):
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        child = context.Process(target=self._test, args=(catchers, theirs))
        child.start()
        theirs.close()
        try:
            return Outcome(*ours.recv(), (self.folder / "output").read_text())
        finally:
            child.join()
            ours.close()

    def attempt(self, mutant):
        file = self.folder / mutant.path
        source = file.read_text()
        try:
            _write(file, mutant.apply(source))
            return self.test([mutant.catcher])
        finally:
            _write(file, source)

    def _test(self, catchers, pipe):
        os.chdir(self.folder)
        with open("output", "w") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # Not through the progress bar.
        for name in [name for name in sys.modules if name.partition(".")[0] in SOURCES]:
            del sys.modules[name]
        sys.path.insert(0, str(self.folder))
        sys.dont_write_bytecode = False  # Or each trial would compile all of it again.
        os.environ |= {"PYTHONPATH": str(self.folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        os.environ.pop("PYTEST_ADDOPTS", None)
        atexit._clear()
        seen = _Reports()
        status = pytest.main([*OPTIONS, *(f"-p{name}" for name in PLUGINS), *catchers], [seen])
        atexit._run_exitfuncs()  # A fork would skip them, and one stops the tests' PostgreSQL.
        if remoor := sys.modules.get("remoor"):
            assert Path(remoor.__file__).is_relative_to(self.folder), "the copy was not tested"
        sys.stdout.flush()
        pipe.send((seen.passed, seen.failed, status == pytest.ExitCode.OK))


class _Reports:
    def __init__(self):
        self.passed, self.failed = [], []

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and not report.skipped:
            (self.passed if report.passed else self.failed).append(report.nodeid)


@contextmanager
def copied():
    for name in LIBRARIES:
        __import__(name)
    with tempfile.TemporaryDirectory(prefix="remoor-mutants-") as name:
        folder = Path(name).resolve()
        for part in SOURCES:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / part, folder / part, symlinks=True, ignore=ignore)
        shutil.copy(ROOT / "pyproject.toml", folder)
        yield Copy(folder)


def _write(file, source):
    """Python would take the bytecode for fresh if the size and the second were the same."""
    file.write_text(source)
    Path(cache_from_source(file)).unlink(missing_ok=True)
