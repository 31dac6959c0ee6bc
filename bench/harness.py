"""Runs the trials, interleaved, and leaves no process behind."""

import contextlib
import datetime
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from bench import processes
from bench.catalog import SCENARIOS, SYSTEMS
from bench.results import Order, Result, Run, Sample

ROOT = Path(__file__).resolve().parent.parent
TRIAL_TIMEOUT = 300
LOG_LINES = 25


class TrialFailed(Exception):
    """A trial gave no result. The message is one line, because its logs have been printed."""


@dataclass(frozen=True)
class Settings:
    only: Sequence[str]
    repeats: int | None
    scale: float
    workers: int
    postgres: str | None
    ray: bool


def new_run(command: str, scale: float) -> Run:
    versions = [f"Python {platform.python_version()}"]
    for package in "pyzmq", "uvloop", "websockets", "python-socketio", "starlette", "ray", "dbos":
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    hardware = (
        f"{_cpu_model()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}"
    )
    return Run(command, datetime.date.today().isoformat(), hardware, ", ".join(versions), scale)


def run_scenario(name: str, settings: Settings) -> dict[str, Result]:
    """Alternate the systems' trials, so that a drift in the machine's speed affects all alike."""
    scenario = SCENARIOS[name]
    results = {
        system: Result(skipped=_why_not(system, settings))
        for system in scenario.systems
        if not settings.only or system in settings.only
    }
    repeats = settings.repeats or scenario.repeats
    for repeat in range(repeats):
        for system, result in results.items():
            if result.skipped or result.failed:
                continue
            start = time.monotonic()
            order = Order(name, system, settings.scale, settings.workers, settings.postgres)
            try:
                result.add(run_trial(order))
            except TrialFailed as failure:
                result.fail(str(failure))
            took = time.monotonic() - start
            print(f"{name} {system} {repeat + 1}/{repeats}: {took:.1f} s", file=sys.stderr)
    return results


def run_trial(order: Order) -> Sample:
    processes.adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        (folder / "order.json").write_bytes(msgspec.json.encode(order))
        try:
            finished = _execute(order, folder)
        finally:
            processes.end_descendants()
        if (answer := folder / "sample.json").exists():
            return msgspec.json.decode(answer.read_bytes(), type=Sample)
        for log in sorted(folder.glob("*.log")):
            if lines := log.read_text(errors="replace").splitlines()[-LOG_LINES:]:
                print(f"--- the end of {log.name}", *lines, sep="\n", file=sys.stderr)
        if (error := folder / "error.txt").exists():
            raise TrialFailed(error.read_text().splitlines()[0])
        raise TrialFailed("the client died" if finished else "it ran out of time")


def _execute(order: Order, folder: Path) -> bool:
    """Run the trial's client. False if it ran out of time."""
    command = [sys.executable, "-m", "bench.trial", str(folder)]
    if SYSTEMS[order.system].needs == "ray":
        command[:0] = processes.UNSHARE
    # The user's own settings must neither shape the measurement nor be touched by it.
    settings = ("REMOOR_", "RAY_", "DBOS")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(settings)}
    with (folder / "client.log").open("wb") as log:
        client = psutil.Popen(
            command,
            cwd=ROOT,
            env=environment | {"REMOOR_HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline = time.monotonic() + TRIAL_TIMEOUT * max(1, order.scale)
    while time.monotonic() < deadline:
        # Waiting for any child also reaps the orphans that we adopt, as init would.
        pid, _ = os.waitpid(-1, os.WNOHANG)
        if pid == client.pid:
            return True
        if not pid:
            time.sleep(0.05)
    return False


def _why_not(system: str, settings: Settings) -> str | None:
    needs = SYSTEMS[system].needs
    if needs == "postgres" and not settings.postgres:
        return "give --postgres URL, or set REMOOR_TEST_POSTGRES"
    if needs == "redis" and not shutil.which("redis-server"):
        return "install redis-server"
    if needs == "dbos" and not importlib.util.find_spec("dbos"):
        return "run pip install dbos"
    if needs == "ray":
        if not settings.ray and system not in settings.only:
            return "give --ray"
        if not importlib.util.find_spec("ray"):
            return "run pip install ray"
        if not _can_unshare():
            return "Ray runs only in a network namespace, and unshare cannot make one here"
    return None


def _can_unshare() -> bool:
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*processes.UNSHARE, "true"], capture_output=True).returncode == 0


def _cpu_model() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())
