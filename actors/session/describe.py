"""A session as `inspect` and `remoor why` show it."""

import math

from remoor.actors.messages import Describe, Described, From
from remoor.actors.session.deadline import deadline
from remoor.actors.session.expiry import EXPIRIES
from remoor.actors.session.readers import question_data
from remoor.actors.session.state import Session
from remoor.protocol import cursor
from remoor.protocol.client import Info, Infos, Inspect


def inspect(s: Session, asker: From, m: Inspect) -> None:
    s.send(asker.peer, Infos(m.id, [info(s)]))


def describe(s: Session, m: Describe) -> None:
    s.tell(Described(m.listing, info(s) if s.exists else None))


def info(s: Session) -> Info:
    when, cause, _ = deadline(s, s.world.policy)
    due_in = max(when - s.now, 0) if when < math.inf else None
    coming = EXPIRIES[cause].words if due_in is not None else ""
    retention = s.world.policy.retention
    if due_in is None and s.phase == "hibernated" and s.rested and retention is not None:
        due_in = max(s.rested + retention - s.world.unix(), 0)
        coming = "it is deleted (retention)"
    next_step = "nothing is due" if due_in is None else f"in {_span(due_in)} {coming}"
    return Info(
        key=s.key,
        id=s.id,
        state=state(s),
        owners=s.owners,
        viewers=sum(binding.role == "viewer" for binding in s.bindings.values()),
        turn=s.turn.id if s.turn else None,
        queued=[turn.id for turn in s.queue],
        names=sorted(s.names),
        holds=_holds(s),
        children=list(s.children),
        questions=[question_data(*item) for item in s.questions.items()],
        cursor=cursor.write(s.id, s.head),
        last_active=s.world.unix() if s.working else s.last_active,
        parent=s.parent,
        config=s.config,
        report=dict(s.report),
        pid=s.agent.pid if s.agent else None,
        due_in=due_in,
        why=f"{_keeper(s)}; {next_step}.{_afterwards(s)}",
    )


def state(s: Session) -> str:
    if s.phase == "awake":
        return "reloading" if s.switching else "running" if s.turn else "idle"
    return "hibernated" if s.phase in ("hibernated", "waking") else "closing"


def _holds(s: Session) -> list[str]:
    return [hold.reason for hold in (*s.agent_holds.values(), *s.client_holds.values())]


def _keeper(s: Session) -> str:
    if s.phase == "closing":
        return f"It is closing ({s.close_reason})"
    if s.phase == "hibernating":
        return "Its agent is stopping, so that it can hibernate"
    if s.phase != "awake":
        return "It is hibernated, and the next submit wakes it"
    if s.switching:
        return "A reload keeps it alive"
    if s.turn:
        waits = " that waits for an answer" if s.questions else ""
        return f"A running turn{waits} keeps it alive"
    if s.queue:
        return "A queued turn keeps it alive"
    if holds := _holds(s):
        return f"A hold ({holds[0]!r}) keeps it alive"
    if s.child_working:
        return "A working child keeps it alive"
    if s.owners:
        return "It is idle, and an owner keeps it alive"
    return "It is idle and has no owner"


def _afterwards(s: Session) -> str:
    if s.phase != "awake" or not s.working:
        return ""
    policy = s.world.policy
    limits = [(policy.ttl, "ttl")]
    if not s.owners and s.on_disconnect != "keep":
        limits.append((policy.grace, "grace"))
    if not (finite := [(limit, name) for limit, name in limits if limit is not None]):
        return ""
    limit, name = min(finite)
    return f" It is reaped {_span(limit)} after its work ends ({name})."


def _span(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes // 60, "h"), (minutes % 60, "m"), (rest if minutes < 60 else 0, "s"))
    return " ".join(f"{count}{unit}" for count, unit in parts if count)
