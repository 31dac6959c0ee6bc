"""The session's agent: starting it, hearing it, pacing it, stopping it, and losing it."""

from remoor.actors.effects import Kill, Launch, Reclaim
from remoor.actors.messages import Blame, Evacuate, Lost
from remoor.actors.session import log, memos, readers, turns
from remoor.actors.session.phases import AGENT
from remoor.actors.session.record import STATE
from remoor.actors.session.state import Agent, Memo, Session
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import KIB, bound
from remoor.protocol.values import NONE
from remoor.protocol.worker import (
    Allow,
    Beat,
    Ended,
    Output,
    Saved,
    Settle,
    Start,
    Started,
    Stop,
    Stopped,
    Stored,
)

MAX_WINDOW = 256 * KIB
SHARED_CRASHES = 2
"""After this many deaths of workers that it shared, an agent gets a worker to itself."""


def launch(s: Session, config: bytes) -> Agent:
    phase = AGENT[None, "launch"]
    assert phase is not None and s.agent is None
    s.generation += 1
    s.dirty = True
    agent = s.agent = Agent(f"{s.id}.{s.generation}", phase, s.now, _window(s))
    start = Start(agent.id, s.key, s.tenant, config, s.state, agent.window)
    s.effects.append(Launch(start, (*s.lineage, s.id), alone=s.suspicion >= SHARED_CRASHES))
    return agent


def reclaim(s: Session) -> None:
    """Go on with the agent of a stored session, from the last signal that was committed."""
    agent = s.agent
    if agent is None:
        return
    if not agent.worker:  # It never got as far as a turn. The pool abandons what nobody claims.
        s.agent, s.dirty = None, True
        s.agent_holds.clear()
        return
    agent.since, agent.owed, agent.retiring = s.now, 0, True
    s.effects.append(Reclaim(agent.id, agent.worker, s.tenant, (*s.lineage, s.id)))
    if agent.phase == "killed":
        s.effects.append(Kill(agent.id))
        return
    s.effects.append(Allow(agent.id, agent.heard, agent.window, resend=True))
    if s.turn and s.turn.started:
        turns.remind(s, agent, s.turn)
    s.effects.extend(Settle(agent.id, id, answer) for id, answer in s.answers.items())
    if agent.phase == "stopping":
        s.effects.append(Stop(agent.id, agent.stop_reason))


def stop(s: Session, reason: str) -> None:
    """Ask an agent that runs no turn to close."""
    if (agent := s.agent) and (agent.phase, "stop") in AGENT:
        _move(s, "stop")
        agent.stop_reason = reason
        s.effects.append(Stop(agent.id, reason))


def kill(s: Session) -> None:
    assert s.agent is not None
    _move(s, "kill")
    s.note("agent killed", reason="it did not stop within kill_after")
    s.effects.append(Kill(s.agent.id))


def started(s: Session, m: Started) -> None:
    assert s.agent is not None
    s.agent.pid, s.agent.worker = m.pid, m.worker
    if s.agent.phase == "starting":
        _move(s, "started")
        s.note("agent started", pid=m.pid)


def output(s: Session, m: Output) -> None:
    if m.turn is None or (s.turn and s.turn.id == m.turn):
        turn = s.turn.id if s.turn and m.turn else None  # The log keeps one copy of the id.
        log.append(s, "output", turn, m.data, m.count)
        s.last_sign = s.now
    else:
        s.dirty = True  # Nothing is logged, so the record must say that this was heard.


def beat(s: Session, m: Beat) -> None:
    s.last_sign = s.now


def saved(s: Session, m: Saved) -> None:
    _set_state(s, m.state)
    s.effects.append(Stored(m.agent, m.n))


def ended(s: Session, m: Ended) -> None:
    if s.turn and s.turn.id == m.turn:
        if m.state is not None:
            _set_state(s, m.state)
        turns.end(s, "completed" if m.error is None else "failed", m.value, m.error)


def stopped(s: Session, m: Stopped) -> None:
    assert s.agent is not None
    if s.agent.phase == "starting":
        failed_to_start(s, m.error or "it stopped by itself")
    s.note("agent stopped", reason=s.agent.stop_reason or "it could not start")
    _forget(s)


def failed_to_start(s: Session, why: str, blame: Blame = "certain") -> None:
    assert s.agent is not None
    error = f"the agent could not start: {why}"
    if (switch := s.switching) and switch.agent == s.agent.id:
        del s.switches[0]
        error += "; the config is unchanged"
        memos.remember(s, memos.of_call(switch.call), Memo(error.encode()))
        s.refuse(switch.asker, RemoorError("failed", error))
        return
    _charge(s, blame)
    if s.turn:
        turns.end(s, "failed", NONE, error)


def evacuate(s: Session, m: Evacuate) -> None:
    assert s.agent is not None
    s.agent.retiring = True


def lost(s: Session, m: Lost) -> None:
    assert s.agent is not None
    s.note("agent lost", reason=m.reason, blame=m.blame)
    if s.agent.phase == "starting":
        # No turn has run, so a bystander simply starts again.
        if m.blame == "certain" or (m.blame == "suspect" and s.suspicion >= SHARED_CRASHES):
            failed_to_start(s, m.reason, m.blame)
        else:
            _charge(s, m.blame)
    elif s.turn and s.turn.started:
        _charge(s, m.blame)
        turns.end(s, "interrupted", NONE, m.reason)
    _forget(s)


def pace(s: Session) -> None:
    """Let the agent go on, unless a reader is behind. One that must stop is never held up."""
    agent = s.agent
    if agent is None or agent.owed * 2 < agent.window:
        s.paced = False
        return
    ending = agent.phase != "ready" or (s.turn and s.turn.stopping)
    s.paced = not ending and readers.behind(s)
    if not s.paced:
        agent.owed, agent.window = 0, _window(s)
        s.effects.append(Allow(agent.id, agent.heard, agent.window))


def pardon(s: Session) -> None:
    s.crashes, s.suspicion, s.barred_until = [], 0, s.now


def _charge(s: Session, blame: Blame) -> None:
    """A suspect's crashes count, but bar it only once one of them is certainly its own."""
    if blame == "none":
        return
    policy = s.world.policy
    window, allowed = bound(policy.restart_window), bound(policy.max_restarts)
    s.crashes = [at for at in s.crashes[-1024:] if at + window > s.now]
    s.suspicion = (s.suspicion if s.crashes else 0) + (blame == "suspect")
    s.crashes.append(s.now)
    if blame == "certain" and len(s.crashes) > allowed:
        s.barred_until = s.crashes[-int(allowed) - 1] + window
        s.note("agent barred", reason="max_restarts")


def _window(s: Session) -> int:
    return int(min(MAX_WINDOW, s.world.log_share / 4)) + 1


def _set_state(s: Session, state: bytes) -> None:
    s.state = state
    s.keep(STATE, state)


def _move(s: Session, cause: str) -> None:
    assert s.agent is not None
    s.dirty = True
    if phase := AGENT[s.agent.phase, cause]:
        s.agent.phase, s.agent.since = phase, s.now
    else:
        s.agent = None


def _forget(s: Session) -> None:
    _move(s, "gone")
    s.agent_holds.clear()
