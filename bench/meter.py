"""CPU time, memory and threads of this process and all its descendants."""

import contextlib
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from bench.processes import cpu_seconds

MIB = 1024 * 1024


class Process(msgspec.Struct):
    """One process over a measured span. `pss_mib` counts a shared page once across processes."""

    name: str
    pid: int | None
    cpu_s: float
    pss_mib: float = 0
    rss_mib: float = 0
    peak_rss_mib: float = 0
    rss_before_mib: float = 0
    threads: int = 0


@dataclass
class Usage:
    """What a span cost. It is filled in when the span ends."""

    seconds: float = 0
    processes: list[Process] = field(default_factory=list)

    @property
    def cpu_s(self) -> float:
        return sum(process.cpu_s for process in self.processes)

    def of(self, name: str) -> Process:
        return next(process for process in self.processes if process.name == name)


@contextlib.contextmanager
def measure(names: Mapping[int, str]) -> Iterator[Usage]:
    """Measure the block. The CPU clocks are read closest to it, to leave our own probing out."""
    usage = Usage()
    rss_before = {}
    for process in _family():
        with contextlib.suppress(psutil.Error):
            rss_before[process.pid] = process.memory_info().rss
            # Restarts the kernel's record of the peak. Where it cannot, the peak reads too high.
            with contextlib.suppress(OSError):
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    reaped_before = _reaped_cpu()
    cpu_before = _cpu(rss_before)
    start = time.perf_counter()
    yield usage
    usage.seconds = time.perf_counter() - start
    cpu_after = _cpu(rss_before)
    # A child that ends hands its whole life's CPU time to its parent, not only this span's.
    earlier = sum(seconds for pid, seconds in cpu_before.items() if pid not in cpu_after)
    if (exited := _reaped_cpu() - reaped_before - earlier) > 0:
        usage.processes.append(Process("(exited)", pid=None, cpu_s=exited))
    for process in _family():
        pid = process.pid
        with contextlib.suppress(psutil.Error, OSError):
            memory = process.memory_full_info()
            cpu = cpu_after[pid] - cpu_before[pid] if pid in cpu_after else cpu_seconds(pid)
            usage.processes.append(
                Process(
                    name=names.get(pid) or _describe(process),
                    pid=pid,
                    cpu_s=cpu,
                    pss_mib=memory.pss / MIB,
                    rss_mib=memory.rss / MIB,
                    peak_rss_mib=max(memory.rss, _peak_rss(pid)) / MIB,
                    rss_before_mib=rss_before.get(pid, 0) / MIB,
                    threads=process.num_threads(),
                )
            )


def percentile(samples: Iterable[float], percent: float) -> float:
    """Return the percentile by nearest rank, so it is always one of the values."""
    ordered = sorted(samples)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]


def _family() -> list[psutil.Process]:
    me = psutil.Process()
    return [me, *me.children(recursive=True)]


def _cpu(pids: Iterable[int]) -> dict[int, float]:
    times = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            times[pid] = cpu_seconds(pid)
    return times


def _reaped_cpu() -> float:
    total = 0.0
    for process in _family():
        with contextlib.suppress(psutil.Error):
            times = process.cpu_times()
            total += times.children_user + times.children_system
    return total


def _peak_rss(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")), 0)


def _describe(process: psutil.Process) -> str:
    """The script or module that a Python process runs, or else the program's name."""
    if process.pid == os.getpid():
        return "client"
    program, *arguments = process.cmdline() or [process.name()]
    if Path(program).name.startswith("python"):
        program = next((word for word in arguments if not word.startswith("-")), program)
    return Path(program).name
