"""The messages between a supervisor and a worker. They are stable: a successor adopts old workers.

A `Command` goes from a session to its agent, and a `Signal` comes back. The worker keeps each
signal until an `Allow` acknowledges it, so that it can send it again to a successor. The other
messages are sent only once.

`agent` names one agent instance, as `<incarnation>.<generation>`. `agent_name` says which of the
supervisor's agents it is an instance of. A `bytes` field holds one packed value unless it says
otherwise.
"""

from typing import Literal
from urllib.parse import unquote

from msgspec import field

from remoor.protocol.client import DEFAULT_AGENT, ENTRY_WEIGHT, Metadata, Part
from remoor.protocol.link import Codec, Message

RETIRED = "retired"
"""The code of the `Bye` after which a worker waits for no successor."""

GATHER_SECONDS = 0.009
"""For how long an output from the middle of a turn may be kept waiting for others. It waits only
once: for the next commit or, if an agent floods, for its worker's next frame."""

CancelReason = Literal["cancel", "interrupt", "timeout", "close", "shutdown"]


class StepRecord(Part):
    """Something that a durable turn has finished. Only the worker reads `data`.

    A `key` that starts with a slash is a path: the key of a scope, a slash, and a call in it.
    """

    key: str
    data: bytes

    @property
    def step_name(self) -> str | None:
        """The step's name, or None if this is the record of a question, a sleep or the like."""
        kind, _, name_and_count = self.key.rpartition("/")[2].partition(":")
        return unquote(name_and_count.rpartition(":")[0]) if kind == "step" else None


class Setup(Message):
    """The first message to a new worker. It says what code to load.

    A worker in the supervisor's process has its code already. Another gets each of the `agents` as
    a "module:name" to import or, for None, as the next object in `pickle`. If `lifespan_pickled` is
    set, the lifespan is the last object there. `path` is the supervisor's `sys.path`.
    """

    name: str | None
    """In place of `agents`, from an older supervisor that was upgraded on disk while it ran."""
    pickle: bytes | None
    path: list[str]
    max_message_bytes: int
    durable: bool
    lifespan_name: str | None = None
    lifespan_pickled: bool = False
    kill_after: float | None = None
    log_levels: dict[str, int] = field(default_factory=dict)
    """The levels that the supervisor's process has set on its loggers, by name."""
    agents: dict[str, str | None] = field(default_factory=dict)
    argv: list[bytes] = field(default_factory=list)
    """The `sys.argv` of the supervisor's process. Like a file's name, it need not be UTF-8."""
    encoded_path: list[bytes] = field(default_factory=list)
    """In place of `path`, which could not hold a name that is not UTF-8."""
    folder: bytes = b""
    """Where the supervisor's current folder was when it started."""


class Ready(Message):
    """The worker has loaded its code, and can start agents.

    With an `error`, the import or the lifespan has failed, and the supervisor ends the worker.
    """

    pid: int
    error: str | None = None
    failed_imports: dict[str, str] = field(default_factory=dict)
    """Of several agents, those that could not be loaded, each with the reason."""
    attempts: dict[str, int] = field(default_factory=dict)
    """The `attempts` of each agent that was loaded, which is 0 unless it is durable."""


class Exit(Message):
    """Leave the lifespan and exit. Unlike a `Bye`, this keeps the link open for log records."""


class Log(Message):
    """A `logging` record of the worker's process: its attributes, as a JSON object."""

    record: str


class Keep(Message):
    """A successor claims these agents. The worker abandons all others."""

    agents: list[str]


class Tunnel(Message):
    """One frame on a connection of an agent's own client, which `number` tells from its others.

    An empty frame opens the connection, and None ends it.
    """

    agent: str
    number: int
    frame: bytes | None


class Command(Message):
    """What a session tells its agent."""

    agent: str


class Start(Command):
    """Create the agent. It may have `window` bytes of unacknowledged signals: see `weight`."""

    key: str
    tenant: str
    config: bytes
    state: bytes
    window: int
    agent_name: str = DEFAULT_AGENT
    records: list[StepRecord] = field(default_factory=list)
    """If the agent is to go on with a durable turn: what the earlier attempts recorded."""


class Run(Command):
    """Run a turn. `seq` is that of the turn's `turn_started` event.

    A successor may repeat the command, so a worker ignores a `seq` that it has seen.
    """

    turn: str
    seq: int
    input: bytes
    attempt: int = 0
    """For a durable turn, the attempt's number from 1."""
    max_wait: float | None = None
    user: str | None = None
    """Who submitted the turn."""
    meta: Metadata | None = None
    had_context: bool = False
    """If this is set and `meta` has no context, then the turn's context has been dropped."""


class Interrupt(Command):
    """Ask the running turn to stop."""

    turn: str
    reason: str = "cancel"
    """A `CancelReason`. It is decoded as any text, since a successor may know more of them."""


class Suspend(Command):
    """Asks a durable turn to give up its attempt, if it still only waits or, with `force`, anyway.

    The worker answers with `Suspended`, or else with `Waiting`.
    """

    turn: str
    reason: str
    force: bool


class Steer(Command):
    """Offers the queued turn `steer` to the running one; with no `input`, takes the offer back."""

    turn: str
    steer: str
    input: bytes | None


class Settle(Command):
    """Ends a question or a sleep. With no `answer`, the question timed out or the sleep is over."""

    question: str
    answer: bytes | None
    user: str | None = None
    time: float = 0
    """Who answered, and at what Unix time."""
    meta: Metadata | None = None
    """What came with the answer. It is left out if the command is repeated."""


class Allow(Command):
    """Acknowledges the signals up to number `n`, which makes room for more in the agent's window.

    With `resend`, the worker sends the later signals again, because the session has lost them.
    """

    n: int
    window: int
    resend: bool = False


class Stored(Command):
    """The signals up to number `n` are committed, so `save()` or a step may return.

    An `Allow` says that too, but a slow reader can hold it back.
    """

    n: int


class Stop(Command):
    """Close the agent, which finds `reason` in `session.stop_reason`, and answer with `Stopped`."""

    reason: str


class Abandon(Command):
    """Give up on an agent: kill its subprocesses, and drop whatever it sends from now on."""


class Beat(Message):
    """The agent has called `turn.heartbeat()`."""

    agent: str


class Absent(Message):
    """The answer to a command for an agent that the worker does not have."""

    agent: str


class Raised(Message):
    """Agent code has raised an exception. This carries the traceback to the supervisor's log."""

    key: str
    tenant: str
    traceback: str
    turn: str | None = None


class Signal(Message):
    """What an agent tells its session. `n` counts each agent's signals from 1."""

    agent: str
    n: int


class Started(Signal):
    """The agent is ready for turns.

    The pool fills in `worker`, which is the name under which a successor finds the agent's worker.
    """

    pid: int
    worker: str = ""
    attempts: int = 0
    """If the agent is durable, how many crashes in a row end one of its turns."""


class Output(Signal):
    """`count` outputs, packed one after another. Those of `session.emit` have no `turn`."""

    turn: str | None
    count: int
    data: bytes
    waited: bool = False
    """The outputs have waited in the worker, so their commit must not wait too."""


class Asked(Signal):
    """The agent has called `turn.ask`. A later attempt may ask again under the same `question`."""

    question: str
    value: bytes
    timeout: float | None
    choices: bytes | None = None
    """The permitted answers, as a packed list."""
    users: list[str] | None = None
    """Who may answer, each once."""


class Sleeping(Signal):
    """The agent waits for a `Settle` of this `id`. A later attempt may send the same again."""

    id: str
    seconds: float


class Unasked(Signal):
    """The agent no longer waits on this question or sleep."""

    question: str


class Took(Signal):
    """The running turn has taken the steer that was offered, so that must not run as a turn."""

    steer: str


class Held(Signal):
    """The agent has taken the hold numbered `hold` or, with no `reason`, has released it."""

    hold: int
    reason: str | None


class Saved(Signal):
    """The agent has called `session.save()`."""

    state: bytes


class AttemptSignal(Signal):
    """A signal that only a durable turn sends."""

    turn: str


class Recorded(AttemptSignal):
    """The turn has finished something that a later attempt must not repeat.

    `steers` count as taken in the same commit, because the record holds their inputs.
    """

    record: StepRecord
    steers: list[str]


class Checkpointed(AttemptSignal):
    """`record` replaces all the records so far, and later attempts start from `state`."""

    record: StepRecord
    state: bytes


class Emitting(AttemptSignal):
    """The outputs that follow come from this scope of a durable turn or, with None, from none."""

    scope: str | None


class Waiting(AttemptSignal):
    """Whether a durable turn is doing nothing but wait for questions and sleeps."""

    waiting: bool


class Suspended(AttemptSignal):
    """The attempt is over. `waits` are the questions and sleeps that it was waiting for."""

    waits: list[str]
    steers: list[str] = field(default_factory=list)
    """The steers that it was offered and has left for later. Any other starts the next attempt."""


class Ended(Signal):
    """The turn has returned `value`, or failed with `error`. An unchanged `state` is None."""

    turn: str
    value: bytes
    error: str | None
    state: bytes | None


class Stopped(Signal):
    """The agent has closed or, with an `error`, could not start."""

    error: str | None


def weight(signal: Signal) -> int:
    """How many bytes a signal counts for in its agent's window. Both ends must agree on this."""
    if type(signal) is Output:
        return ENTRY_WEIGHT + len(signal.data)
    if type(signal) is Ended:
        return ENTRY_WEIGHT + len(signal.value) + len(signal.state or b"")
    if type(signal) is Asked:
        return ENTRY_WEIGHT + len(signal.value)
    if type(signal) is Recorded:
        return ENTRY_WEIGHT + len(signal.record.data)
    if type(signal) is Checkpointed:
        return ENTRY_WEIGHT + len(signal.record.data) + len(signal.state)
    return ENTRY_WEIGHT + (len(signal.state) if type(signal) is Saved else 0)


TO_WORKER = Codec(
    (
        *(Setup, Keep, Tunnel, Start, Run, Interrupt, Steer, Settle, Allow, Stored, Stop),
        *(Abandon, Exit, Suspend),
    )
)
FROM_WORKER = Codec(
    (
        *(Ready, Tunnel, Beat, Absent, Raised, Started, Output, Asked, Unasked, Took, Held),
        *(Saved, Ended, Stopped, Log, Sleeping, Recorded, Checkpointed, Emitting),
        *(Waiting, Suspended),
    )
)
