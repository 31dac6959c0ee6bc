"""`Policy`: every limit a supervisor enforces. Flags, TOML keys and variables derive from it."""

import inspect
import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from remoor.protocol.errors import RemoorError
from remoor.protocol.values import MAX_VALUE_BYTES

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

Unit = Literal["seconds", "count", "bytes", "switch"]


def _limit(default: float | None, unit: Unit, doc: str, *, least: float = 0) -> Any:
    return field(default=default, metadata={"unit": unit, "doc": doc, "least": least})


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    """The limits that a supervisor enforces.

        remoor.Supervisor(agent, policy=remoor.Policy(grace=60, max_turn=None))

    Times are in seconds, and sizes in bytes. None means never, or no limit. A value that is out of
    range raises `RemoorError` (`invalid`), which is then also a `ValueError`.

    Attributes:
    """

    grace: float | None = _limit(20, "seconds", "Reap a session with no owner and no work.")
    ttl: float | None = _limit(21600, "seconds", "Reap a session with no work, attached or not.")
    stall: float | None = _limit(600, "seconds", "Time out a turn with no output or heartbeat.")
    max_turn: float | None = _limit(14400, "seconds", "Time out a turn, or drop a hold.")
    kill_after: float | None = _limit(10, "seconds", "Kill an agent that was asked to stop.")
    start_timeout: float | None = _limit(120, "seconds", "Fail an agent that has not started.")
    question_timeout: float | None = _limit(300, "seconds", "Time out an unanswered question.")
    suspend_after: float | None = _limit(30, "seconds", "Suspend a durable turn that only waits.")
    max_wait: float | None = _limit(2592000, "seconds", "Bound a durable turn's ask or sleep.")
    client_timeout: float | None = _limit(
        30, "seconds", "Count a silent connection as lost.", least=0.01
    )
    reader_timeout: float | None = _limit(
        30, "seconds", "Stop letting a stalled owner slow its agent.", least=0.01
    )
    reauth: float | None = _limit(
        300, "seconds", "Check the token of an open connection or stream again.", least=0.01
    )
    reauth_functions: bool = _limit(False, "switch", "At each reauth, ask an auth function too.")
    http_keep_alive: float | None = _limit(
        620, "seconds", "Close an idle HTTP connection. Keep it above a load balancer's."
    )
    drain: float | None = _limit(10, "seconds", "Stop waiting for turns at shutdown.")
    successor_timeout: float | None = _limit(
        60, "seconds", "Kill the workers of a dead supervisor."
    )
    lease: float | None = _limit(
        5, "seconds", "On PostgreSQL, pass the sessions of a silent node on.", least=0.5
    )
    retention: float | None = _limit(None, "seconds", "Delete a hibernated session.")
    max_sessions: int | None = _limit(10000, "count", "Sessions awake at once.", least=1)
    max_tenant_sessions: int | None = _limit(
        None, "count", "Sessions awake at once, per tenant.", least=1
    )
    max_queue: int | None = _limit(64, "count", "Waiting turns in a session.")
    max_children: int | None = _limit(256, "count", "Loaded children of one session.")
    max_depth: int | None = _limit(8, "count", "Generations of children below a session.")
    max_restarts: int | None = _limit(3, "count", "Restarts of a session's agent, per window.")
    restart_window: float | None = _limit(300, "seconds", "Forget an agent's crash.")
    rewind: int | None = _limit(10, "count", "Turns whose earlier states are kept, per session.")
    replay_bytes: int | None = _limit(4 * MIB, "bytes", "Log kept in memory per session.", least=1)
    total_replay_bytes: int | None = _limit(
        256 * MIB, "bytes", "Log kept in memory for all sessions together.", least=1
    )
    log_bytes: int | None = _limit(GIB, "bytes", "Log kept in the store per session.", least=1)
    max_message_bytes: int | None = _limit(16 * MIB, "bytes", "Size of one value.", least=1)
    worker_memory: int | None = _limit(
        None, "bytes", "Kill a worker that uses more, with its subprocesses.", least=1
    )
    fsync: bool = _limit(False, "switch", "Make each SQLite commit survive a power cut.")

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if wanted := _unmet(value, spec.metadata["unit"], spec.metadata["least"]):
                raise PolicyError("invalid", f"{spec.name} must be {wanted}, not {value!r}")

    @property
    def value_bytes(self) -> int:
        """`max_message_bytes`, within what a frame can carry."""
        return min(self.max_message_bytes or MAX_VALUE_BYTES, MAX_VALUE_BYTES)


# `help(Policy)` gets the sentences that `remoor serve --help` shows.
Policy.__doc__ = inspect.cleandoc(Policy.__doc__ or "") + "".join(
    f"\n    {spec.name}: {spec.metadata['doc']}" for spec in fields(Policy)
)


class PolicyError(RemoorError, ValueError):
    """A `Policy` field is out of range."""


def _unmet(value: object, unit: Unit, least: float) -> str | None:
    if unit == "switch":
        return None if isinstance(value, bool) else "true or false"
    if value is None:
        return None
    kinds = (int, float) if unit == "seconds" else (int,)
    if isinstance(value, kinds) and not isinstance(value, bool) and least <= value < 2**63:
        return None
    noun = "a number of seconds" if unit == "seconds" else "a whole number"
    return f"{noun}, {least} or more (or None for never)"


def bound(limit: float | None) -> float:
    """A limit as a number that can be added and compared: None is infinity."""
    return math.inf if limit is None else limit


def backoff(first: float, longest: float, doublings: int) -> float:
    """Return a pause that began as `first` seconds, and has doubled so often, up to `longest`."""
    return min(first * 2.0 ** min(doublings, 16), longest)
