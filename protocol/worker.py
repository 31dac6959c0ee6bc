"""The messages between a supervisor and a worker. They are stable: a successor adopts old workers.

`agent` names one agent instance, as `<incarnation>.<generation>`.
"""

from remoor.protocol.client import ENTRY_WEIGHT
from remoor.protocol.link import Codec, Message

RETIRED = "retired"
"""The code of the `Bye` after which a worker waits for no successor."""


class Setup(Message):
    """The agent comes as `"module:name"` or as a pickle; as neither, if the worker has it."""

    name: str | None
    pickle: bytes | None
    path: list[str]
    max_message_bytes: int
    durable: bool


class Ready(Message):
    pid: int
    error: str | None = None


class Keep(Message):
    """A successor claims these agents. The worker abandons all others."""

    agents: list[str]


class Tunnel(Message):
    """One frame of an agent's own client. An empty one opens the connection; None ends it."""

    agent: str
    number: int
    frame: bytes | None


class Command(Message):
    agent: str


class Start(Command):
    key: str
    tenant: str
    config: bytes
    state: bytes
    window: int


class Run(Command):
    """`seq` is that of the turn's `turn_started`. A worker ignores one that it has seen."""

    turn: str
    seq: int
    input: bytes


class Interrupt(Command):
    turn: str


class Steer(Command):
    """Offers the queued turn `steer` to the running one; with no `input`, takes the offer back."""

    turn: str
    steer: str
    input: bytes | None


class Settle(Command):
    """With no `answer`, the question timed out."""

    question: str
    answer: bytes | None


class Allow(Command):
    """Signals up to `n` are committed and consumed. With `resend`, send the later ones again."""

    n: int
    window: int
    resend: bool = False


class Stored(Command):
    """The `Saved` numbered `n` is committed."""

    n: int


class Stop(Command):
    reason: str


class Abandon(Command):
    """Kill the agent's subprocesses, and let nothing more of it out."""


class Beat(Message):
    agent: str


class Absent(Message):
    """The worker has no such agent."""

    agent: str


class Raised(Message):
    """A traceback for the log."""

    key: str
    tenant: str
    traceback: str


class Signal(Message):
    """Numbered 1, 2, 3... per agent, and kept by the worker until allowed."""

    agent: str
    n: int


class Started(Signal):
    """The pool fills in `worker`, the name under which a successor finds it."""

    pid: int
    worker: str = ""


class Output(Signal):
    turn: str | None
    count: int
    data: bytes


class Asked(Signal):
    question: str
    value: bytes
    timeout: float | None


class Unasked(Signal):
    """The agent no longer waits on this question."""

    question: str


class Took(Signal):
    steer: str


class Held(Signal):
    """With no `reason`, the hold is released."""

    hold: int
    reason: str | None


class Saved(Signal):
    state: bytes


class Ended(Signal):
    """`state` is None when it has not changed."""

    turn: str
    value: bytes
    error: str | None
    state: bytes | None


class Stopped(Signal):
    """The agent has closed or, with an `error`, could not start."""

    error: str | None


def weight(signal: Signal) -> int:
    """What a signal takes of its agent's window. Both ends must agree on this."""
    if type(signal) is Output:
        return ENTRY_WEIGHT + len(signal.data)
    if type(signal) is Ended:
        return ENTRY_WEIGHT + len(signal.value) + len(signal.state or b"")
    if type(signal) is Asked:
        return ENTRY_WEIGHT + len(signal.value)
    return ENTRY_WEIGHT + (len(signal.state) if type(signal) is Saved else 0)


TO_WORKER = Codec(
    (Setup, Keep, Tunnel, Start, Run, Interrupt, Steer, Settle, Allow, Stored, Stop, Abandon)
)
FROM_WORKER = Codec(
    (
        *(Ready, Tunnel, Beat, Absent, Raised, Started, Output, Asked, Unasked, Took, Held),
        *(Saved, Ended, Stopped),
    )
)
