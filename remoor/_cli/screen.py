"""`remoor top`: the live table of sessions, and the keys that act on one."""

import asyncio
import os
import re
import signal
import sys
import termios
import tty
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

import remoor
from remoor._cli import table
from remoor._cli.answers import question_text
from remoor._cli.values import as_text
from remoor._text import printable

REFRESH_SECONDS = 1
# In the order of the table: what needs attention comes first.
STYLES = {
    "asking": "magenta",
    "running": "green",
    "waiting": "cyan",
    "reloading": "yellow",
    "closing": "red",
    "idle": "",
    "hibernated": "dim",
}
MOVES = {"j": 1, "k": -1, "\x1b[B": 1, "\x1b[A": -1, "\x1b[6~": 20, "\x1b[5~": -20}
ACTIONS = {"c": "cancel", "r": "reload", "x": "close"}
HELP = "up/down select   c cancel   r reload   x close   q quit"
_KEY = re.compile(r"\x1b\[[0-9;]*.|.", re.DOTALL)
_LINES_AROUND_TABLE = 7


class Screen:
    def __init__(self, client: remoor.Client) -> None:
        self._client = client
        self._console = Console()
        self._live = Live(console=self._console, screen=True, auto_refresh=False)
        self._sessions: list[remoor.SessionInfo] = []
        self._selected = 0
        self._unconfirmed: tuple[str, remoor.SessionInfo] | None = None
        self._message = ""
        self._refresh_error = ""
        self._quit = asyncio.Event()
        self._stale = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        with _single_keys(), self._live:
            async with asyncio.TaskGroup() as self._group:
                self._tasks = {self._group.create_task(self._refresh())}
                loop.add_signal_handler(signal.SIGWINCH, self._draw)
                loop.add_signal_handler(signal.SIGTERM, self._quit.set)
                loop.add_reader(sys.stdin, self._read_keys)
                try:
                    await self._quit.wait()
                finally:
                    loop.remove_reader(sys.stdin)
                    loop.remove_signal_handler(signal.SIGWINCH)
                    for task in self._tasks:
                        task.cancel()

    async def _refresh(self) -> None:
        while True:
            self._stale.clear()
            try:
                self._update(await self._client.sessions())
                self._refresh_error = ""
            except remoor.RemoorError as error:
                self._refresh_error = str(error)
            self._draw()
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS):
                    await self._stale.wait()

    def _update(self, sessions: list[remoor.SessionInfo]) -> None:
        """The selection stays with its session when the order changes."""
        chosen = self._sessions[self._selected].key if self._sessions else None
        rank = {state: place for place, state in enumerate(STYLES)}
        sessions.sort(key=lambda info: (rank.get(table.state(info), 0), info.key))
        places = (place for place, info in enumerate(sessions) if info.key == chosen)
        self._sessions = sessions
        self._select(next(places, self._selected))

    def _select(self, place: int) -> None:
        self._selected = max(0, min(place, len(self._sessions) - 1))

    def _read_keys(self) -> None:
        keys = "q"  # Quit if the terminal has gone.
        with suppress(OSError):
            keys = os.read(sys.stdin.fileno(), 256).decode(errors="replace") or keys
        for key in _KEY.findall(keys):
            self._press(key)
        self._draw()

    def _press(self, key: str) -> None:
        unconfirmed, self._unconfirmed, self._message = self._unconfirmed, None, ""
        if key == "q":
            self._quit.set()
        elif key == "y" and unconfirmed is not None:
            task = self._group.create_task(self._act(*unconfirmed))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif key in MOVES:
            self._select(self._selected + MOVES[key])
        elif key in ACTIONS and self._sessions:
            self._unconfirmed = (ACTIONS[key], self._sessions[self._selected])
            self._message = f"{ACTIONS[key]} {self._sessions[self._selected].key}? y/n"

    async def _act(self, action: str, info: remoor.SessionInfo) -> None:
        try:
            async with await self._client.open(info.key, role="caller", create=False) as session:
                if session.id != info.id:
                    raise remoor.RemoorError("not_found", "that session has ended")
                await getattr(session, action)()
            self._message = f"{action} {info.key}: done"
        except remoor.RemoorError as error:
            self._message = str(error)
        self._stale.set()

    def _draw(self) -> None:
        room = max(self._console.height - _LINES_AROUND_TABLE, 1)
        first = self._selected // room * room
        page = self._sessions[first : first + room]
        headings, *rows = table.lines(page)
        lines = [
            _line(self._summary(), "bold"),
            _line(self._refresh_error, "red"),
            _line(headings, "u"),
        ]
        for place, (info, row) in enumerate(zip(page, rows, strict=True), first):
            style = STYLES.get(table.state(info), "")
            lines.append(_line(row, f"{style} reverse" if place == self._selected else style))
        lines += [_line("")] * (room - len(page) + 1)
        lines += [*map(_line, self._details()), _line(self._message or HELP, "bold")]
        self._live.update(Group(*lines), refresh=True)

    def _summary(self) -> str:
        counts = Counter(map(table.state, self._sessions))
        states = "".join(f"   {count} {state}" for state, count in counts.items())
        return f"remoor   sessions: {len(self._sessions)}{states}"

    def _details(self) -> tuple[str, str]:
        if not self._sessions:
            return "No sessions yet. Try: remoor send demo hello", ""
        info = self._sessions[self._selected]
        if info.questions:
            return info.why, question_text(info.questions[0])
        return info.why, "   ".join(f"{name}: {as_text(it)}" for name, it in info.report.items())


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text[:1000]), style, no_wrap=True, overflow="ellipsis")


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have gone.
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
