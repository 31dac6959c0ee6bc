"""A keeper is a small process that runs one command, and leaves none of its descendants behind.

The command and its descendants are the keeper's tree. On Linux the keeper is a subreaper, so it
inherits every orphan in the tree, even a daemon that has left its process group. It signals only
its own children and their groups, so it cannot hit an unrelated process.

It is run by its path, as `python -I -S _keeper.py MODE NAME=VALUE... -- COMMAND...`. It imports
little, because every worker and every spawned command waits for it to start, and it is one file
because a script that is run this way cannot import its neighbours. After an upgrade, old processes
that are still running start the new file, so its path and its arguments must not change.

MODE is `worker` (see `WorkerKeeper`) or `spawn` (see `run_proxy` and `SpawnKeeper`). The options:

    control   The descriptor of the control socket.
    share     A descriptor that is meant for the command alone. It may be repeated.
    door      worker: the descriptor of a socket on which to listen for the next supervisor.
    linger    worker: how many seconds to wait for the next supervisor.
    leftover  worker: a file to remove at the end. It may be repeated.
    program   spawn: the file to execute.
    report    spawn: a descriptor that gets 0 once the command runs, or else the errno.
    ctype     spawn: the command's LC_CTYPE.

The control socket carries one command a line: `kill`, `signal NUMBER` or `lease MONOTONIC_TIME`. A
worker's keeper writes lines back. Each line of output is prefixed with `o`, and the last line is
`x` and the cause of the exit.
"""

import os
import select
import signal
import sys
import time
from math import inf

MAX_LINE_BYTES = 8 * 1024
MAX_BUFFERED_BYTES = 256 * 1024
LAST_WRITE_SECONDS = 5
READ_BYTES = 64 * 1024

STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
FORWARDED = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH)
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

Options = dict[str, list[str]]


def command_line(mode: str, argv: list[str], **options: list[object]) -> list[str]:
    """Return the command that runs `argv` under a keeper."""
    pairs = [f"{name}={value}" for name, values in options.items() for value in values]
    return [sys.executable, "-I", "-S", __file__, mode, *pairs, "--", *argv]


def describe(returncode: int) -> str:
    """Put a return code, in the form that `subprocess` uses, into words."""
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {known.value: known.name for known in signal.Signals}
    return f"killed by {names.get(-returncode, f'signal {-returncode}')}"


def prctl(option: int, value: int) -> bool:
    """Call Linux's prctl. Elsewhere return False: the tree is then only a process group."""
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


def can_list_children() -> bool:
    """There may be no /proc, or that of another PID namespace, whose numbers are not ours."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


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


def set_identity(options: Options) -> None:
    """Apply `umask`, `groups`, `group` and `user`. The new user might not be allowed the others."""
    for umask in options.get("umask", ()):
        os.umask(int(umask))
    for groups in options.get("groups", ()):
        os.setgroups([int(group) for group in groups.split(",") if group])
    for group in options.get("group", ()):
        os.setregid(int(group), int(group))
    for user in options.get("user", ()):
        os.get_exec_path()  # This imports what `execvp` needs, while we can still read it.
        os.setreuid(int(user), int(user))


class Tree:
    """A command and all its descendants."""

    def __init__(self) -> None:
        self.subreaper = can_list_children() and prctl(PR_SET_CHILD_SUBREAPER, 1)
        self.pid = 0
        self.returncode: int | None = None

    def start(
        self,
        program: str,
        argv: list[str],
        *,
        own_group: bool,
        output: int = 0,
        identity: Options | None = None,
    ) -> int:
        """Start the command. Return 0, or the errno that kept it from running."""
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
                set_identity(identity or {})  # A change of user would undo the next line.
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
        """Collect the children that have exited, and return whether anything is left."""
        try:
            while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                if dead[0] == self.pid and self.returncode is None:
                    self.returncode = os.waitstatus_to_exitcode(dead[1])
        except ChildProcessError:
            return not self.subreaper and self.pid > 0 and send_signal(-self.pid, 0)
        return True

    def kill(self) -> None:
        """Kill our children, then the orphans that we inherit from them, until none is left.

        Only children are safe to signal, because a child's pid cannot be reused until we reap it.
        """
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
                return  # The remaining processes belong to another user, as under sudo.
            time.sleep(pause)
            pause = min(pause * 1.2, 0.1)


class Keeper:
    """What both modes share: waiting for signals, commands and deadlines."""

    def __init__(self) -> None:
        self.tree = Tree()
        self.kill_reason: str | None = None  # Setting this ends the keeper's main loop.
        self.lease = inf
        self.partial_commands: dict[int, bytes] = {}
        self.wakeup, wakeup_in = os.pipe()
        os.set_blocking(wakeup_in, False)
        signal.set_wakeup_fd(wakeup_in, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *FORWARDED):
            signal.signal(number, lambda *_: None)
        for number in STOPPING:
            signal.signal(number, self.on_stop_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def on_stop_signal(self, number: int, _frame: object) -> None:
        self.kill_reason = f"killed because its keeper got {signal.Signals(number).name}"

    def wait(self, readers: list[int | None], writer: int | None, until: float) -> set[int]:
        """Wait for an event or for the time `until`, and return the readers that are ready.

        This uses `poll`, because `select` cannot handle descriptors above 1023.
        """
        poll = select.poll()
        for fd in (self.wakeup, *readers):
            if fd is not None:
                poll.register(fd, select.POLLIN | (select.POLLOUT if fd == writer else 0))
        seconds = min(max(until - time.monotonic(), 0), 3600 if self.tree.subreaper else 1)
        ready = {fd for fd, events in poll.poll(seconds * 1000) if events != select.POLLOUT}
        if self.wakeup in ready:
            read(self.wakeup)
        return ready

    def read_commands(self, fd: int) -> bool:
        """Carry out the commands that are waiting on `fd`. Return False if it has closed."""
        data = read(fd)
        *commands, rest = (self.partial_commands.pop(fd, b"") + data).split(b"\n")
        for command in commands:
            match command.split():
                case [b"kill"]:
                    self.kill_reason = describe(-signal.SIGKILL)
                case [b"signal", number] if self.tree.returncode is None:
                    send_signal(self.tree.pid, int(number))
                case [b"lease", deadline]:
                    self.lease = float(deadline)
        if data:
            self.partial_commands[fd] = rest
        return bool(data)


class OutputBuffer:
    """Lines on their way to the supervisor.

    Lines that do not fit are counted and dropped, so that a worker never blocks on printing.
    """

    def __init__(self) -> None:
        self.data = bytearray()
        self.partial = b""
        self.dropped = 0
        self.mid_line = False  # Whether only a part of the first line has been sent.

    def add(self, output: bytes) -> None:
        *lines, self.partial = (self.partial + output).split(b"\n")
        while len(self.partial) > MAX_LINE_BYTES:
            lines.append(self.partial[:MAX_LINE_BYTES])
            self.partial = self.partial[MAX_LINE_BYTES:]
        if self.dropped or len(self.data) > MAX_BUFFERED_BYTES:
            self.dropped += len(lines)
            return
        for line in lines:
            for start in range(0, len(line) or 1, MAX_LINE_BYTES):
                self.data += b"o%s\n" % line[start : start + MAX_LINE_BYTES]

    def report_drops(self) -> None:
        if self.dropped:
            self.data += b"o[%d lines of output dropped]\n" % self.dropped
            self.dropped = 0

    def send(self, fd: int) -> int:
        if sent := write(fd, self.data):
            self.mid_line = self.data[sent - 1] != ord("\n")
            del self.data[:sent]
        if len(self.data) < MAX_BUFFERED_BYTES // 2:
            self.report_drops()
        return sent

    def skip_partly_sent_line(self) -> None:
        """Drop the rest of a line whose start went to the previous supervisor."""
        if self.mid_line:
            del self.data[: self.data.index(b"\n") + 1]
            self.mid_line = False


class WorkerKeeper(Keeper):
    """Runs a worker, and passes its output to the supervisor.

    It kills the tree when the worker exits, when it is told to, when the lease runs out, or when
    the supervisor has gone and no successor has connected in time.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.control: int | None = None
        self.output_buffer = OutputBuffer()
        self.abandoned_at = inf
        self.listener = int(options["door"][0]) if "door" in options else None
        self.successor_timeout = float(options["linger"][0]) if "door" in options else 0
        self.connect(int(options["control"][0]))
        if self.listener is not None:
            os.set_inheritable(self.listener, False)

    def connect(self, control: int | None) -> None:
        """Switch to a new supervisor's control socket or, given None, start waiting for one."""
        if self.control is not None:
            self.partial_commands.clear()
            os.close(self.control)
        self.control = control
        self.abandoned_at = time.monotonic() if control is None else inf
        self.output_buffer.skip_partly_sent_line()
        if control is not None:
            os.set_inheritable(control, False)
            os.set_blocking(control, False)

    def accept_successor(self, fd: int) -> None:
        import socket

        with socket.socket(fileno=os.dup(fd)) as listener:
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
            # The command stays in our process group. If we are killed, the supervisor can then
            # still kill most of the tree, by signalling that group.
            if errno := self.tree.start(argv[0], argv, own_group=False, output=output_in):
                self.kill_reason = f"could not run {argv[0]!r}: {os.strerror(errno)}"
            for fd in self.options.get("share", ()):
                os.close(int(fd))
            self.watch(output)
        finally:
            self.tree.kill()
            for path in self.options.get("leftover", ()):
                remove(path)
        self.report_exit(output)
        return self.tree.returncode

    def watch(self, output: int) -> None:
        while self.kill_reason is None and self.tree.reap() and self.tree.returncode is None:
            give_up = self.abandoned_at + self.successor_timeout
            writer = self.control if self.output_buffer.data else None
            ready = self.wait(
                [output, self.control, self.listener], writer, min(self.lease, give_up)
            )
            if output in ready:
                self.output_buffer.add(read(output))
            if self.control in ready and not self.read_commands(self.control):
                self.connect(None)
            if self.listener in ready:
                self.accept_successor(self.listener)
            elif time.monotonic() >= give_up:
                self.kill_reason = "killed because its supervisor has gone"
            if time.monotonic() >= self.lease:
                self.kill_reason = "killed because its lease ran out"
            if self.control is not None and self.output_buffer.data:
                self.output_buffer.send(self.control)

    def report_exit(self, output: int) -> None:
        """Send the remaining output, and then the cause of the exit."""
        if self.control is None:
            return
        self.output_buffer.add(read(output))
        if self.output_buffer.partial:
            self.output_buffer.add(b"\n")
        self.output_buffer.report_drops()
        reason = self.kill_reason or describe(self.tree.returncode or 0)
        self.output_buffer.data += b"x%s\n" % reason.encode(errors="replace")
        poll = select.poll()
        poll.register(self.control, select.POLLOUT)
        while self.output_buffer.data and poll.poll(LAST_WRITE_SECONDS * 1000):
            if not self.output_buffer.send(self.control):
                break


class SpawnKeeper(Keeper):
    """Runs a command for `session.spawn`, and stays for as long as its background jobs do.

    It kills the tree when it is told to, or when the control socket closes.
    """

    def run(self, argv: list[str], options: Options, proxy: int) -> None:
        control, report = int(options["control"][0]), int(options["report"][0])
        try:
            errno = self.tree.start(options["program"][0], argv, own_group=True, identity=options)
            release_streams(options)
            write(report, b"%d" % errno)
            os.close(report)
            sources: list[int | None] = [control, proxy]
            while self.kill_reason is None and self.tree.reap():
                if self.tree.returncode is not None and proxy in sources:
                    write(proxy, b"%d staying" % self.tree.returncode)
                    sources.remove(proxy)
                ready = self.wait(sources, None, inf) - {self.wakeup}
                if not all(self.read_commands(fd) for fd in ready):
                    break
        finally:
            self.tree.kill()
        if proxy in sources and self.tree.returncode is not None:
            write(proxy, b"%d" % self.tree.returncode)


def run_proxy(argv: list[str], options: Options) -> int | None:
    """Stand in for the command towards its caller: pass signals on, and exit as it does.

    The caller waits for this process. The keeper is a forked child, because it may have to stay for
    the command's background jobs after the caller has seen the exit.
    """
    from _socket import socketpair

    ours = [int(fd) for fd in options["control"] + options["report"]]
    kept = {0, 1, 2, *ours, *map(int, options.get("share", ()))}
    # uvloop's subprocesses inherit descriptors that `subprocess` would have closed.
    for fd in set(map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ())) - kept:
        os.closerange(fd, fd + 1)
    for fd in ours:
        os.set_inheritable(fd, False)
    # In the C locale Python sets this variable for itself, and the command must not inherit that.
    os.environ.pop("LC_CTYPE", None)
    if "ctype" in options:
        os.environ["LC_CTYPE"] = options["ctype"][0]
    if os.getpgrp() != os.getpid():
        os.setsid()

    tree = Tree()  # If the keeper is killed, we inherit its children and kill them below.
    to_keeper, to_proxy = (end.detach() for end in socketpair())
    for number in FORWARDED:
        signal.signal(number, lambda number, _: write(to_keeper, b"signal %d\n" % number))
    if (keeper := os.fork()) == 0:
        os.close(to_keeper)
        os.setsid()
        SpawnKeeper().run(argv, options, to_proxy)
        return 0
    os.close(to_proxy)
    os.close(ours[1])
    release_streams(options)
    returncode, _, staying = read(to_keeper).partition(b" ")
    if not staying:
        os.waitpid(keeper, 0)
        tree.kill()
    return int(returncode) if returncode else None


def release_streams(options: Options) -> None:
    """Close our copies of the command's streams, or neither end would see the other close."""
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
    """Exit with the command's status, or die of the same signal without a core dump."""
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
    exit_as(WorkerKeeper(options).run(argv) if mode == "worker" else run_proxy(argv, options))


if __name__ == "__main__":
    main(*sys.argv[1:])
