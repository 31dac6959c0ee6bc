"""A hand-written gateway: a dict, locks, and a thread for each turn and each detached session."""

import contextlib
import functools
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from websockets.sync.server import ServerConnection, serve

from bench.agent import Job, text_of
from bench.systems import Connect, announce
from bench.systems.websockets import connect, decode, encode
from bench.trial import Trial

GRACE = 3600


@dataclass
class Session:
    key: str
    socket: ServerConnection | None = None
    timer: threading.Timer | None = None
    turn_lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, kind: str, body: object = None) -> None:
        if socket := self.socket:
            socket.send(encode((kind, self.key, body)))

    def run_turn(self, job: Job) -> None:
        """The agent's flood as a thread would write it: the same events, with no loop to serve."""
        with self.turn_lock:
            number, text = job["id"], text_of(job)
            for n in range(job["events"]):
                self.send("event", {"job": number, "n": n, "text": text})
            self.send("done")


class Gateway:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sessions: dict[str, Session] = {}

    def handle(self, socket: ServerConnection) -> None:
        try:
            for frame in socket:
                kind, key, job = decode(frame)  # type: ignore[arg-type]
                if kind == "open":
                    self.attach(key, socket).send("done")
                    continue
                with self.lock:
                    session = self.sessions[key]
                threading.Thread(target=session.run_turn, args=[job], daemon=True).start()
        finally:
            self.orphan(socket)

    def attach(self, key: str, socket: ServerConnection) -> Session:
        with self.lock:
            session = self.sessions.setdefault(key, Session(key))
            if session.timer:
                session.timer.cancel()
            session.socket, session.timer = socket, None
            return session

    def orphan(self, socket: ServerConnection) -> None:
        with self.lock:
            for session in self.sessions.values():
                if session.socket is socket:
                    session.socket = None
                    session.timer = threading.Timer(GRACE, self.reap, [session])
                    session.timer.daemon = True
                    session.timer.start()

    def reap(self, session: Session) -> None:
        with self.lock:
            if session.socket is None:
                self.sessions.pop(session.key, None)


@contextlib.asynccontextmanager
async def start(trial: Trial) -> AsyncIterator[Connect]:
    async with trial.server("server", __name__) as process:
        yield functools.partial(connect, process.address)


if __name__ == "__main__":
    with serve(Gateway().handle, "127.0.0.1", 0, compression=None) as listener:
        announce(f"ws://127.0.0.1:{listener.socket.getsockname()[1]}")
        listener.serve_forever()
