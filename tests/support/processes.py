"""Looking at processes. Nothing here sends a signal."""

import contextlib
import os
from pathlib import Path

import psutil

from tests.support.waiting import until


def environment():
    """Variables for a child Python that must import this checkout from another folder."""
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def alive(pid):
    """A zombie counts as dead: in a container, nobody may ever reap an orphan."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(pid=None):
    """The pids of the live processes below `pid`, or below this process."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return {p.pid for p in psutil.Process(pid).children(recursive=True) if alive(p.pid)}
    return set()


def thread_count(pid=None):
    """As the kernel counts them, so threads started from C are included."""
    return psutil.Process(pid).num_threads()


async def until_dead(*pids):
    await until(lambda: not any(map(alive, pids)))
