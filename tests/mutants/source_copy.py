"""A copy of the source that can be mutated, and a way to run code against it.

Each run is a fork, which imports remoor from the copy. So nothing here may import remoor.
"""

import atexit
import multiprocessing
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import cache_from_source
from pathlib import Path

from tests.mutants.mutant import ROOT

SOURCES = ("actors", "protocol", "supervisor", "remoor", "tests")
LIBRARIES = ("click", "msgspec", "psutil", "pykka", "structlog", "zmq")
"""Imported once, before the forks."""


class Crashed(Exception):
    """A fork ended without a result."""


class Copy:
    def __init__(self, folder):
        self.folder = folder

    @property
    def output(self):
        """What the last fork printed."""
        return (self.folder / "output").read_text()

    @contextmanager
    def edited(self, path, edit):
        """Replace a file's text with `edit(text)`, for as long as the block runs."""
        file = self.folder / path
        source = file.read_text()
        try:
            _write(file, edit(source))
            yield
        finally:
            _write(file, source)

    def run(self, function, *args):
        """Return `function(*args)`, as called in a fork. The result must be of built-in types."""
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        child = context.Process(target=self._in_fork, args=(theirs, function, args))
        child.start()
        theirs.close()
        try:
            return ours.recv()
        except EOFError:
            raise Crashed(self.output) from None
        finally:
            child.join()
            ours.close()

    def _in_fork(self, pipe, function, args):
        os.chdir(self.folder)
        with open("output", "w") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # Not through the progress bar.
        for name in [name for name in sys.modules if name.partition(".")[0] in SOURCES]:
            del sys.modules[name]
        sys.path.insert(0, str(self.folder))
        sys.dont_write_bytecode = False  # Or each fork would compile all of it again.
        os.environ["PYTHONPATH"] = str(self.folder)
        atexit._clear()
        result = function(*args)
        atexit._run_exitfuncs()  # A fork would skip them, and one stops the tests' PostgreSQL.
        if remoor := sys.modules.get("remoor"):
            assert Path(remoor.__file__).is_relative_to(self.folder), "the copy was not used"
        sys.stdout.flush()
        pipe.send(result)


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
