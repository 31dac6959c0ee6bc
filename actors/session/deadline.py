"""When something is next due in a session, and why. No handler arms a timer: all are here."""

import math
from collections.abc import Iterator
from typing import Any

from remoor.actors.session.state import Agent, Session, Turn
from remoor.protocol.policy import Policy

Deadline = tuple[float, str, Any]
"""When, why, and about which question, hold, child or reader."""

NEVER: Deadline = (math.inf, "never", None)

ERRAND_TIMEOUT = 120
"""For the store, the parent or the directory to let a session in."""
KILL_TIMEOUT = 15
"""For a killed agent to be reported dead. After that it counts as dead."""
FIRST_READ_TIMEOUT = 1
"""For a client that asked for events ahead of time to begin iterating."""


def deadline(s: Session, policy: Policy) -> Deadline:
    first = NEVER
    for due in deadlines(s, policy):
        first = due if due[0] < first[0] else first
    return first


def deadlines(s: Session, policy: Policy) -> Iterator[Deadline]:
    if s.phase in ("creating", "waking") or (s.phase == "loading" and s.asking):
        yield s.since + ERRAND_TIMEOUT, "errand", None
    if s.phase in ("hibernating", "closing") and s.asking:
        yield s.since + ERRAND_TIMEOUT, "query", None
    if s.agent and s.agent.phase != "ready":
        yield _agent(s.agent, policy)
    elif s.turn and s.turn.started:
        yield from _turn(s, s.turn, policy)
    if s.turn and not s.turn.stopping and s.world.drain_until is not None:
        yield s.world.drain_until, "drain", None

    for id, question in s.questions.items():
        if question.via is None:
            yield _after(question.since, policy.question_timeout), "question", id
            yield _after(question.since, question.timeout), "question", id
    for number, hold in s.agent_holds.items():
        yield _after(hold.since, policy.max_turn), "agent hold", number
    for name, hold in s.client_holds.items():
        yield _after(hold.since, policy.max_turn), "client hold", name
    for key, child in s.children.items():
        if child.since is not None:
            yield _after(child.since, policy.max_turn), "child", key
    for reader in s.readers.values():
        if reader.credit <= 0 and reader.paces:
            patience = policy.reader_timeout if reader.iterated else FIRST_READ_TIMEOUT
            yield _after(reader.since, patience), "reader", reader

    if s.phase == "closing":
        if s.children:
            yield _after(s.since + 2 * KILL_TIMEOUT, policy.kill_after, 2), "children", None
        if s.farewell == "asked":
            yield s.since + ERRAND_TIMEOUT, "parent", None
    elif s.owners_returning:
        yield _after(s.ownerless_since, policy.grace), "owners", None
    if s.phase == "awake" and not s.working:
        yield _after(s.idle_since, policy.ttl), "ttl", None
        if not s.owned and s.on_disconnect != "keep":
            yield _after(max(s.idle_since, s.ownerless_since), policy.grace), "grace", None


def _agent(agent: Agent, policy: Policy) -> Deadline:
    if agent.phase == "starting":
        return _after(agent.since, policy.start_timeout), "start_timeout", None
    if agent.phase == "stopping":
        return _after(agent.since, policy.kill_after), "kill_after", None
    return agent.since + KILL_TIMEOUT, "killed", None


def _turn(s: Session, turn: Turn, policy: Policy) -> Iterator[Deadline]:
    if turn.stopping:
        yield _after(turn.since, policy.kill_after), "kill_after", None
        return
    yield _after(turn.since, policy.max_turn), "max_turn", None
    if turn.timeout is not None:
        yield turn.since + turn.timeout, "timeout", None
    if not s.excused:
        yield _after(s.last_sign, policy.stall), "stall", None


def _after(since: float, limit: float | None, times: int = 1) -> float:
    return math.inf if limit is None else since + limit * times
