"""What `remoor serve` must do differently in a container: be its init, and follow its CPU quota."""

import math
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NoReturn

from remoor._keeper import FORWARDED

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
SENT_BY_KERNEL = 0x80
"""The `si_code` of a terminal's signals, such as that of Ctrl-C."""


def split_off_init() -> None:
    """Fork, and return only in the child. The parent stays, as the init of its PID namespace.

    PID 1 inherits every orphan, and must collect their statuses or they stay as zombies. The
    supervisor cannot do that itself: it would also take the statuses for which agents are waiting.
    """
    awaited = {signal.SIGCHLD, *FORWARDED}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if child := os.fork():
        _be_init(child, awaited)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _be_init(child: int, awaited: set[signal.Signals]) -> NoReturn:
    """Pass signals on to `child`, collect every process that ends, and exit as `child` does."""
    while True:
        received = signal.sigwaitinfo(awaited)
        # A terminal signals the child too, and a second Ctrl-C would skip the drain.
        if received.si_signo != signal.SIGCHLD and received.si_code != SENT_BY_KERNEL:
            os.kill(child, received.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                os._exit(status if status >= 0 else 128 - status)


def usable_cores() -> int:
    """Return how many cores this process may run on or, if less, its CPU quota rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, _cpu_quotas())])


def _cpu_quotas() -> Iterator[float]:
    """Yield the quota, in cores, of this process's cgroup and of each one above it.

    In a container, the cgroup's path may be the host's while only the cgroup itself is mounted. It
    is then found as the last of the parents, which is the root.
    """
    with suppress(OSError):
        for line in os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:  # This is version 2, which has one hierarchy.
                root, files = CGROUP_ROOT, ["cpu.max"]
            elif "cpu" in controllers.split(","):
                root, files = CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            cgroup = PurePosixPath(path.lstrip("/"))
            for folder in (cgroup, *cgroup.parents):
                with suppress(OSError, ValueError):  # With no limit, the quota is "max" or -1.
                    text = " ".join((root / folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield quota / period
