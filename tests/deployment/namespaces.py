"""Commands that run another in namespaces of its own, as a container does. They need no root."""

import subprocess

import psutil
import pytest

UNSHARE = ["unshare", "--user", "--map-root-user"]


def as_pid_1():
    """The process that this starts has PID 1 as its only child, and takes it along when it dies."""
    return _if_allowed([*UNSHARE, "--pid", "--fork", "--mount-proc", "--kill-child"])


def pid_1(process):
    """The init of a process that was started with `as_pid_1`."""
    [init] = psutil.Process(process.pid).children()
    return init


def with_mounts(script):
    """`script` changes the mounts, which only the command sees."""
    return _if_allowed([*UNSHARE, "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh"])


def _if_allowed(prefix):
    tried = subprocess.run(["env", *prefix, "true"], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"this machine allows no such namespace: {tried.stderr}")
    return prefix
