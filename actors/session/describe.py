"""A session as `inspect`, `sessions` and `remoor why` show it."""

import math
from collections import defaultdict

import msgspec

from remoor.actors.context import NodeContext
from remoor.actors.messages import Describe, Described
from remoor.actors.session import persistence
from remoor.actors.session.expiry import EXPIRIES
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import Stored
from remoor.protocol import cursor
from remoor.protocol.client import Info


def describe(session: Session, step: Step, request: Describe) -> None:
    me = session.identity
    found = info(session, step.now) if session.lifecycle.exists else None
    step.tell_directory(Described(request.listing, me.tenant, me.key, found))


def stored_info(context: NodeContext, tenant: str, key: str, stored: Stored) -> Info:
    """Describe a session that is not loaded. Raises `DecodeError` if its record is damaged."""
    session = Session(context, tenant, key)
    # A page of a listing comes without the inputs and the state, which it does not show.
    without_inputs = msgspec.structs.replace(stored, inputs=defaultdict(bytes))
    try:
        persistence.load(session, Step(context, session.identity, now=0), without_inputs)
        return info(session, now=0)
    finally:
        session.dispose()


def info(session: Session, now: float) -> Info:
    me, lifecycle, turns = session.identity, session.lifecycle, session.turns
    due_in, what = _next_event(session, now)
    coming = "nothing is due" if due_in is None else f"in {_duration(due_in)} {what}"
    return Info(
        key=me.key,
        id=me.id,
        state=state(session),
        owners=session.attachments.owners,
        viewers=session.attachments.viewers,
        turn=turns.current.id if turns.current else None,
        queued=[turn.id for turn in turns.queue],
        names=sorted(session.settings.names),
        holds=session.holds.reasons,
        children=session.family.listed_keys,
        questions=session.open_questions(),
        cursor=cursor.write(me.id, session.log.head),
        last_active=session.context.unix() if lifecycle.working else lifecycle.last_active,
        parent=me.parent,
        config=session.settings.config,
        report=dict(session.settings.report),
        pid=session.agent.pid,
        due_in=due_in,
        why=f"{_why_alive(session)}; {coming}.{_after_the_work(session)}",
        agent=session.context.agent_for(me.agent_name),
        schedules=session.schedules.listed(),
        steps=list(session.steps.listed),
    )


def state(session: Session) -> str:
    """`SessionInfo.state`, which is coarser than the phase."""
    lifecycle = session.lifecycle
    if session.turns.is_waiting and session.attempts.suspended:
        return "waiting"
    if lifecycle.phase != "awake":
        return "hibernated" if lifecycle.phase in ("hibernated", "waking") else "closing"
    if not lifecycle.working:
        return "idle"
    if session.reloads.under_way:
        return "reloading"
    return "running" if session.turns.current else "idle"


def _next_event(session: Session, now: float) -> tuple[float | None, str]:
    when, cause, _ = session.deadline()
    if when < math.inf:
        return max(when - now, 0), EXPIRIES[cause].words
    since, retention = session.lifecycle.inactive_since, session.context.policy.retention
    if session.lifecycle.phase == "hibernated" and since and retention is not None:
        return max(since + retention - session.context.unix(), 0), "it is deleted (retention)"
    return None, ""


def _why_alive(session: Session) -> str:
    phase, context = session.lifecycle.phase, session.context
    if phase == "closing":
        return f"It is closing ({session.lifecycle.close_reason})"
    if session.turns.is_waiting:
        return _why_waiting(session)
    if phase == "hibernating":
        return "Its agent is stopping, so that it can hibernate"
    if phase != "awake" and not context.serves(session.identity.agent_name):
        return "It is hibernated, and its agent is no longer served"
    if phase != "awake":
        return "It is hibernated, and the next submit wakes it"
    if session.reloads.under_way:
        return "A reload keeps it alive"
    if session.turns.current:
        waits = " that waits for an answer" if session.questions.open else ""
        attempt = f" (attempt {n})" if (n := session.attempts.number) > 1 else ""
        return f"A running turn{attempt}{waits} keeps it alive"
    if session.turns.queue:
        return "A queued turn keeps it alive"
    if reasons := session.holds.reasons:
        return f"A hold ({reasons[0]!r}) keeps it alive"
    if session.family.child_working:
        return "A working child keeps it alive"
    if session.is_kept_for_a_schedule:
        return "A schedule keeps it alive"
    if session.attachments.owners:
        return "It is idle, and an owner keeps it alive"
    return "It is idle and has no owner"


def _why_waiting(session: Session) -> str:
    attempts = session.attempts
    if not session.context.serves(session.identity.agent_name):
        return "Its turn waits, because its agent is no longer served"
    if attempts.due:
        return f"Its turn is about to begin attempt {attempts.number + 1}"
    if not attempts.suspended:
        return f"Attempt {attempts.number} at its turn has failed"
    asks = any(question.key for question in session.questions.open.values())
    return f"Its turn is suspended, and {'waits for an answer' if asks else 'sleeps'}"


def _after_the_work(session: Session) -> str:
    if session.lifecycle.phase != "awake" or not session.lifecycle.working:
        return ""
    if session.is_kept_for_a_schedule:
        return ""
    policy = session.context.policy
    limits = [(policy.ttl, "ttl")]
    if not session.attachments.owners and session.settings.on_disconnect != "keep":
        limits.append((policy.grace, "grace"))
    if not (finite := [(limit, name) for limit, name in limits if limit is not None]):
        return ""
    limit, name = min(finite)
    return f" It is reaped {_duration(limit)} after its work ends ({name})."


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes // 60, "h"), (minutes % 60, "m"), (rest if minutes < 60 else 0, "s"))
    return " ".join(f"{count}{unit}" for count, unit in parts if count)
