"""A keeper runs one command and sees to it that nothing of the command's tree is left behind.

It is run by its path, as `python -I -S _keeper.py MODE NAME=VALUE... -- COMMAND...`, and imports
little, because every worker and every spawned command waits for it to start. It is one file because
a script run that way cannot import its neighbours. After an upgrade, the processes that are still
running start the new file, so its path and its arguments must stay as they are.

MODE is `worker` (`WorkerKeeper`) or `spawn` (`run_front`, and a `SpawnKeeper` behind it).

Orders come over the control socket, one a line: `kill`, `signal NUMBER`, `lease MONOTONIC_TIME`.
A worker's keeper answers with lines too: `o` and a line of output, and at last `x` and the reason.
"""

import os
import select
import signal
import sys
import time
from math import inf

MAX_LINE_BYTES = 8 * 1024
MAX_BACKLOG_BYTES = 256 * 1024
FAREWELL_SECONDS = 5
READ_BYTES = 64 * 1024

STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
FORWARDED = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH)
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

Options = dict[str, list[str]]


def command_line(mode: str, argv: list[str], **options: list[object]) -> list[str]:
    """How to run `argv` under a keeper."""
    pairs = [f"{name}={value}" for name, values in options.items() for value in values]
    return [sys.executable, "-I", "-S", __file__, mode, *pairs, "--", *argv]


def describe(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {known.value: known.name for known in signal.Signals}
    return f"killed by {names.get(-returncode, f'signal {-returncode}')}"


def prctl(option: int, value: int) -> bool:
    """False where there is no such call. The tree is then just the command's process group."""
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) == 0)
    except (ImportError, AttributeError):
        return False


def send_signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def read(fd: int) -> bytes:
    try:
        return os.read(fd, READ_BYTES)
    except OSError:
        return b""


def write(fd: int, data: bytes | bytearray) -> int:
    try:
        return os.write(fd, data)
    except OSError:
        return 0


def children() -> list[int]:
    me = os.getpid()
    try:
        with open(f"/proc/{me}/task/{me}/children", "rb") as listing:
            return [int(pid) for pid in listing.read().split()]
    except FileNotFoundError:  # Not every kernel is built with that file.
        return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and parent(pid) == me]


def parent(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


class Tree:
    """A command and all that descends from it. As subreaper, we inherit each of its orphans."""

    def __init__(self) -> None:
        self.subreaper = prctl(PR_SET_CHILD_SUBREAPER, 1)
        self.pid = 0
        self.returncode: int | None = None

    def start(self, program: str, argv: list[str], *, own_group: bool, output: int = 0) -> int:
        """Returns 0, or the errno that kept the command from running."""
        failure, failure_in = os.pipe()
        keeper = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                if own_group or not self.subreaper:
                    os.setsid()
                if output:
                    os.dup2(output, 1)
                    os.dup2(output, 2)
                for number in (*STOPPING, signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(number, signal.SIG_DFL)
                prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
                if os.getppid() == keeper:
                    os.execvp(program, argv)
            except OSError as error:
                write(failure_in, b"%d" % (error.errno or 0))
            finally:
                os._exit(127)
        os.close(failure_in)
        errno = int(read(failure) or 0)
        os.close(failure)
        return errno

    def reap(self) -> bool:
        """Collect the dead, and say whether anything is left."""
        try:
            while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                if dead[0] == self.pid and self.returncode is None:
                    self.returncode = os.waitstatus_to_exitcode(dead[1])
        except ChildProcessError:
            return not self.subreaper and self.pid > 0 and send_signal(-self.pid, 0)
        return True

    def kill(self) -> None:
        """Kill generation by generation: a child's pid cannot be reused until we reap it."""
        pause = 0.0005
        while self.reap():
            if not self.subreaper:
                if self.pid and send_signal(-self.pid, signal.SIGKILL) and self.returncode is None:
                    self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
                return
            pids = children()
            for pid in pids:
                send_signal(-pid, signal.SIGKILL)
            if pids and not sum(send_signal(pid, signal.SIGKILL) for pid in pids):
                return  # What remains has become another user's, as under sudo.
            time.sleep(pause)
            pause = min(pause * 1.2, 0.1)


class Keeper:
    """What both modes share: wait for signals, orders and deadlines."""

    def __init__(self) -> None:
        self.tree = Tree()
        self.verdict: str | None = None  # Why the tree must die, once it must.
        self.lease = inf
        self.partial_orders: dict[int, bytes] = {}
        self.alarm, alarm_in = os.pipe()
        os.set_blocking(alarm_in, False)
        signal.set_wakeup_fd(alarm_in, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *FORWARDED):
            signal.signal(number, lambda *_: None)
        for number in STOPPING:
            signal.signal(number, self.on_stop_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def on_stop_signal(self, number: int, _frame: object) -> None:
        self.verdict = f"killed because its keeper got {signal.Signals(number).name}"

    def wait(self, readers: list[int | None], writer: int | None, until: float) -> set[int]:
        """The readers that are ready. Not `select`: our descriptors may be numbered past 1023."""
        poll = select.poll()
        for fd in (self.alarm, *readers):
            if fd is not None:
                poll.register(fd, select.POLLIN | (select.POLLOUT if fd == writer else 0))
        seconds = min(max(until - time.monotonic(), 0), 3600 if self.tree.subreaper else 1)
        ready = {fd for fd, events in poll.poll(seconds * 1000) if events != select.POLLOUT}
        if self.alarm in ready:
            read(self.alarm)
        return ready

    def obey(self, fd: int) -> bool:
        """Carry out the orders waiting on `fd`. False once it has closed."""
        data = read(fd)
        *orders, rest = (self.partial_orders.pop(fd, b"") + data).split(b"\n")
        for order in orders:
            match order.split():
                case [b"kill"]:
                    self.verdict = describe(-signal.SIGKILL)
                case [b"signal", number] if self.tree.returncode is None:
                    send_signal(self.tree.pid, int(number))
                case [b"lease", deadline]:
                    self.lease = float(deadline)
        if data:
            self.partial_orders[fd] = rest
        return bool(data)


class Backlog:
    """Lines on their way to the supervisor. What does not fit is counted and dropped."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.partial = b""
        self.dropped = 0
        self.mid_line = False

    def add(self, output: bytes) -> None:
        *lines, self.partial = (self.partial + output).split(b"\n")
        while len(self.partial) > MAX_LINE_BYTES:
            lines.append(self.partial[:MAX_LINE_BYTES])
            self.partial = self.partial[MAX_LINE_BYTES:]
        if self.dropped or len(self.data) > MAX_BACKLOG_BYTES:
            self.dropped += len(lines)
            return
        for line in lines:
            for start in range(0, len(line) or 1, MAX_LINE_BYTES):
                self.data += b"o%s\n" % line[start : start + MAX_LINE_BYTES]

    def admit_drops(self) -> None:
        if self.dropped:
            self.data += b"o[%d lines of output dropped]\n" % self.dropped
            self.dropped = 0

    def send(self, fd: int) -> int:
        if sent := write(fd, self.data):
            self.mid_line = self.data[sent - 1] != ord("\n")
            del self.data[:sent]
        if len(self.data) < MAX_BACKLOG_BYTES // 2:
            self.admit_drops()
        return sent

    def skip_torn_line(self) -> None:
        if self.mid_line:
            del self.data[: self.data.index(b"\n") + 1]
            self.mid_line = False


class WorkerKeeper(Keeper):
    """The tree lives as long as the command does, and a supervisor is there or may yet come."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.control: int | None = None
        self.backlog = Backlog()
        self.abandoned_at = inf
        self.door = int(options["door"][0]) if "door" in options else None
        self.linger = float(options["linger"][0]) if "door" in options else 0
        self.connect(int(options["control"][0]))
        if self.door is not None:
            os.set_inheritable(self.door, False)

    def connect(self, control: int | None) -> None:
        if self.control is not None:
            self.partial_orders.clear()
            os.close(self.control)
        self.control = control
        self.abandoned_at = time.monotonic() if control is None else inf
        self.backlog.skip_torn_line()
        if control is not None:
            os.set_inheritable(control, False)
            os.set_blocking(control, False)

    def admit(self, door: int) -> None:
        import socket

        with socket.socket(fileno=os.dup(door)) as listener:
            listener.setblocking(False)
            try:
                successor = listener.accept()[0]
            except OSError:
                return
        self.connect(successor.detach())

    def run(self, argv: list[str]) -> int | None:
        output, output_in = os.pipe()
        os.set_blocking(output, False)
        try:
            # In our process group, the supervisor can still find most of the tree if we are killed.
            if errno := self.tree.start(argv[0], argv, own_group=False, output=output_in):
                self.verdict = f"could not run {argv[0]!r}: {os.strerror(errno)}"
            for fd in self.options.get("share", ()):
                os.close(int(fd))
            self.watch(output)
        finally:
            self.tree.kill()
            for path in self.options.get("leftover", ()):
                remove(path)
        self.say_farewell(output)
        return self.tree.returncode

    def watch(self, output: int) -> None:
        while self.verdict is None and self.tree.reap() and self.tree.returncode is None:
            give_up = self.abandoned_at + self.linger
            writer = self.control if self.backlog.data else None
            ready = self.wait([output, self.control, self.door], writer, min(self.lease, give_up))
            if output in ready:
                self.backlog.add(read(output))
            if self.control in ready and not self.obey(self.control):
                self.connect(None)
            if self.door in ready:
                self.admit(self.door)
            elif time.monotonic() >= give_up:
                self.verdict = "killed because its supervisor has gone"
            if time.monotonic() >= self.lease:
                self.verdict = "killed because its lease ran out"
            if self.control is not None and self.backlog.data:
                self.backlog.send(self.control)

    def say_farewell(self, output: int) -> None:
        if self.control is None:
            return
        self.backlog.add(read(output))
        if self.backlog.partial:
            self.backlog.add(b"\n")
        self.backlog.admit_drops()
        reason = self.verdict or describe(self.tree.returncode or 0)
        self.backlog.data += b"x%s\n" % reason.encode(errors="replace")
        poll = select.poll()
        poll.register(self.control, select.POLLOUT)
        while self.backlog.data and poll.poll(FAREWELL_SECONDS * 1000):
            if not self.backlog.send(self.control):
                break


class SpawnKeeper(Keeper):
    """The tree outlives the command, until it is empty or the control socket closes."""

    def run(self, argv: list[str], options: Options, front: int) -> None:
        control, report = int(options["control"][0]), int(options["report"][0])
        try:
            errno = self.tree.start(options["program"][0], argv, own_group=True)
            let_go(options)
            write(report, b"%d" % errno)
            os.close(report)
            sources: list[int | None] = [control, front]
            while self.verdict is None and self.tree.reap():
                if self.tree.returncode is not None and front in sources:
                    write(front, b"%d staying" % self.tree.returncode)
                    sources.remove(front)
                ready = self.wait(sources, None, inf) - {self.alarm}
                if not all(self.obey(fd) for fd in ready):
                    break
        finally:
            self.tree.kill()
        if front in sources and self.tree.returncode is not None:
            write(front, b"%d" % self.tree.returncode)


def run_front(argv: list[str], options: Options) -> int | None:
    """Stand in for the command before its caller: pass signals on, and end as the command does.

    The keeper is forked behind us because it may have to stay for the command's background jobs.
    """
    from _socket import socketpair

    ours = [int(fd) for fd in options["control"] + options["report"]]
    kept = {0, 1, 2, *ours, *map(int, options.get("share", ()))}
    for fd in set(map(int, os.listdir("/dev/fd"))) - kept:  # uvloop closes none for us.
        os.closerange(fd, fd + 1)
    for fd in ours:
        os.set_inheritable(fd, False)
    os.environ.pop("LC_CTYPE", None)  # Python sets it for itself in the C locale.
    if "ctype" in options:
        os.environ["LC_CTYPE"] = options["ctype"][0]
    if os.getpgrp() != os.getpid():
        os.setsid()

    tree = Tree()  # Should the keeper be killed, its orphans become ours.
    to_keeper, to_front = (end.detach() for end in socketpair())
    for number in FORWARDED:
        signal.signal(number, lambda number, _: write(to_keeper, b"signal %d\n" % number))
    if (keeper := os.fork()) == 0:
        os.close(to_keeper)
        os.setsid()
        SpawnKeeper().run(argv, options, to_front)
        return 0
    os.close(to_front)
    os.close(ours[1])
    let_go(options)
    returncode, _, staying = read(to_keeper).partition(b" ")
    if not staying:
        os.waitpid(keeper, 0)
        tree.kill()
    return int(returncode) if returncode else None


def let_go(options: Options) -> None:
    """Leave the command's streams to the command, so that both ends see when they close."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2, *map(int, options.get("share", ()))):
        os.dup2(null, fd)
    os.chdir("/")


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        return


def exit_as(returncode: int | None) -> None:
    number = signal.SIGKILL if returncode is None else -returncode
    if number > 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(returncode or 0)


def main(mode: str, *arguments: str) -> None:
    split = arguments.index("--")
    argv = list(arguments[split + 1 :])
    options: Options = {}
    for name, _, value in (pair.partition("=") for pair in arguments[:split]):
        options.setdefault(name, []).append(value)
    exit_as(WorkerKeeper(options).run(argv) if mode == "worker" else run_front(argv, options))


if __name__ == "__main__":
    main(*sys.argv[1:])
