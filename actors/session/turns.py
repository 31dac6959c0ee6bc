"""Turns: accepted, queued, given to the agent, asked to stop, and ended exactly once."""

from remoor.actors.messages import From
from remoor.actors.session import log, memos, questions, readers
from remoor.actors.session.record import input_part
from remoor.actors.session.state import Agent, Binding, Memo, Session, Turn, call_of
from remoor.protocol import values
from remoor.protocol.client import Await, Cancel, Outcome, Refused, Submit
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import bound
from remoor.protocol.values import NONE, splice
from remoor.protocol.worker import Interrupt, Run, Steer, Took

MAX_TAKEN = 1024
"""Steers that one turn may take. Later ones wait, and run as turns of their own."""


def submit(s: Session, binding: Binding, asker: From, m: Submit) -> None:
    digest = values.digest(m.input)
    known = readers.find_turn(s, m.turn)
    if known and known.digest != digest:
        raise _another_input(m.turn)
    if m.window:
        readers.check_room(s)
    turn = known or _accept(s, m, digest)
    s.done(asker)
    if m.window:
        readers.add(s, binding, m.id, m.window, m.turn, turn)


def _another_input(turn: str) -> RemoorError:
    return RemoorError("conflict", f"turn {turn!r} exists with another input; use a new id")


def _accept(s: Session, m: Submit, digest: bytes) -> Turn:
    policy = s.world.policy
    busy = bool(s.turn or s.queue)
    if s.world.drain_until is not None:
        raise s.world.shutting_down()
    if s.now < s.barred_until:
        raise crash_loop(s)
    if busy and m.if_busy == "reject":
        raise RemoorError("busy", f"session {s.key!r} is running a turn; wait, or queue this one")
    if busy and len(s.queue) >= bound(policy.max_queue):
        raise RemoorError("capacity", f"{len(s.queue)} turns are waiting (max_queue); try later")

    turn = Turn(m.turn, digest, m.timeout, s.now)
    s.inputs[turn.id] = m.input
    s.keep(input_part(turn), m.input)
    s.dirty = True
    if busy or s.switches:
        log.event(s, "turn_queued", turn.id, input=m.input)
        turn.first = s.head
    if s.turn and m.if_busy == "interrupt":
        s.queue.insert(0, turn)
        stop(s, "cancelled", "a later submit interrupted it")
    elif s.turn and m.if_busy == "steer" and len(s.turn.taken) < MAX_TAKEN:
        turn.steers = s.turn.id
        s.queue.insert(sum(queued.steers is not None for queued in s.queue), turn)
        _offer(s, turn, m.input)
    else:
        s.queue.append(turn)
    return turn


def crash_loop(s: Session) -> RemoorError:
    return RemoorError(
        "unavailable",
        f"the agent of {s.key!r} keeps crashing (max_restarts); fix it and reload the session,"
        " or wait for restart_window to pass",
    )


def dispatch(s: Session, agent: Agent, turn: Turn) -> None:
    log.event(s, "turn_started", turn.id, input=s.inputs[turn.id])
    s.note("turn started", turn=turn.id, waited=round(s.now - turn.since, 3))
    turn.started, turn.first = s.head, turn.first or s.head
    turn.since = s.last_sign = s.now
    remind(s, agent, turn)


def remind(s: Session, agent: Agent, turn: Turn) -> None:
    """Say all that the agent should know of its turn. A worker ignores what it has heard."""
    s.effects.append(Run(agent.id, turn.id, turn.started, s.inputs[turn.id]))
    for queued in s.queue:
        if queued.steers == turn.id:
            _offer(s, queued, s.inputs[queued.id])
    if turn.stopping:
        s.effects.append(Interrupt(agent.id, turn.id))


def _offer(s: Session, steer: Turn, input: bytes | None) -> None:
    if s.agent and s.turn and s.turn.started and steer.steers == s.turn.id:
        s.effects.append(Steer(s.agent.id, s.turn.id, steer.id, input))


def took(s: Session, m: Took) -> None:
    steer = next((queued for queued in s.queue if queued.id == m.steer), None)
    if s.turn and steer and steer.steers == s.turn.id:
        s.queue.remove(steer)
        s.turn.taken.append(steer)
        log.event(s, "steered", s.turn.id, input=s.inputs[steer.id])


def cancel(s: Session, binding: Binding, asker: From, m: Cancel) -> None:
    if m.turn is None:
        call = memos.of_call(call_of(asker))
        if call not in s.memos:
            memos.remember(s, call, Memo())
            end_queued(s, "cancelled", "a client cancelled it")
            stop(s, "cancelled", "a client cancelled it")
    elif s.turn and s.turn.id == m.turn:
        stop(s, "cancelled", "a client cancelled it")
    elif turn := next((queued for queued in s.queue if queued.id == m.turn), None):
        s.queue.remove(turn)
        _offer(s, turn, None)
        _conclude(s, turn, "cancelled", NONE, "a client cancelled it")
    s.done(asker)


def stop(s: Session, status: str, why: str) -> None:
    """Ask the current turn to stop. However it then ends, it ends with this status."""
    turn = s.turn
    if turn is None or turn.stopping:
        return
    if turn.started and s.agent:
        turn.stopping, turn.why, turn.since = status, why, s.now
        s.dirty = True
        s.effects.append(Interrupt(s.agent.id, turn.id))
    else:
        end(s, status, NONE, why)


def end(s: Session, status: str, value: bytes, error: str | None) -> None:
    """End the current turn."""
    turn = s.turn
    assert turn is not None
    if turn.stopping:
        status, value, error = turn.stopping, NONE, turn.why
    questions.withdraw(s, None)
    s.turn = None
    s.answers.clear()
    for queued in s.queue:
        queued.steers = None
    for ended in (turn, *turn.taken):
        _conclude(s, ended, status, value, error)


def end_queued(s: Session, status: str, why: str) -> None:
    queue, s.queue = s.queue, []
    for turn in queue:
        _offer(s, turn, None)
        _conclude(s, turn, status, NONE, why)


def _conclude(s: Session, turn: Turn, status: str, value: bytes, error: str | None) -> None:
    data = splice(status=status, value=value, error=error)
    log.append(s, "turn_ended", turn.id, data)
    memo = Memo(data, turn.digest, turn.first or s.head, turn.started, s.head)
    memos.remember(s, memos.of_turn(turn.id), memo)
    del s.inputs[turn.id]
    s.keep(input_part(turn), None)
    s.last_active = s.world.unix()
    s.note("turn ended", turn=turn.id, status=status)
    for reader in s.readers.values():
        if reader.turn == turn.id:
            reader.until = min(reader.until, s.head)
    if s.awaits:
        for binding, id, awaited in s.awaits:
            if awaited == turn.id:
                s.send(binding.peer, Outcome(id, data))
        s.awaits = [waiter for waiter in s.awaits if waiter[2] != turn.id]


def outcome(s: Session, binding: Binding, asker: From, m: Await) -> None:
    turn = readers.known_turn(s, m.turn)
    if m.digest not in (None, turn.digest):
        raise _another_input(m.turn)
    if isinstance(turn, Memo):
        gone = Refused(m.id, "gap", f"the result of {m.turn!r} is no longer kept; use a store")
        s.send(asker.peer, Outcome(m.id, turn.data) if turn.data else gone)
    elif m.wait:
        readers.check_room(s)
        s.awaits.append((binding, m.id, m.turn))
        for reader in s.readers.values():
            # Whoever waits for the result alone is not about to iterate.
            if reader.binding is binding and reader.turn == m.turn and not reader.iterated:
                reader.paces = False
    else:
        status = "queued" if turn in s.queue else "running"
        s.send(asker.peer, Outcome(m.id, splice(status=status, value=None, error=None)))
