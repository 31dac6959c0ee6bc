"""What an awake session does next: a reload or reconfigure if one waits, else the next turn."""

from remoor.actors.messages import From
from remoor.actors.session import agent, facts, family, log, memos, turns
from remoor.actors.session.state import Binding, Memo, Session, Switch, call_of
from remoor.protocol.client import Reconfigure
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE, check, merge

MAX_SWITCHES = 64


def reconfigure(s: Session, binding: Binding, asker: From, m: Reconfigure) -> None:
    call = call_of(asker)
    if memo := s.memos.get(memos.of_call(call)):
        if memo.data:
            raise RemoorError("failed", memo.data.decode())
        s.done(asker)
    elif retried := next((switch for switch in s.switches if switch.call == call), None):
        retried.asker = asker
    elif s.turn and m.if_busy == "reject":
        raise RemoorError("busy", f"session {s.key!r} is running a turn; pass if_busy='queue'")
    elif len(s.switches) >= MAX_SWITCHES:
        raise RemoorError("capacity", f"{MAX_SWITCHES} reloads are waiting; try again later")
    elif s.world.drain_until is not None:
        raise s.world.shutting_down()
    else:
        s.switches.append(Switch(asker, call))


def advance(s: Session) -> None:
    while s.switches and not s.turn:
        if not _switch(s, s.switches[0]):
            return
    if not s.turn and s.queue and s.world.drain_until is None:
        s.turn = s.queue.pop(0)
        s.dirty = True
    if s.turn and s.turn.started:
        return
    if s.agent and s.agent.retiring and not s.agent_holds:
        agent.stop(s, "reload")
    if not s.turn:
        return
    if s.agent is None and s.now < s.barred_until:
        why = turns.crash_loop(s).message
        turns.end(s, "failed", NONE, why)
        turns.end_queued(s, "failed", why)
        advance(s)
    elif s.agent is None:
        agent.launch(s, s.config)
    elif s.agent.phase == "ready":
        turns.dispatch(s, s.agent, s.turn)
        family.tell_working(s)  # Its parent waits for up to max_turn from here.


def _switch(s: Session, switch: Switch) -> bool:
    """Take a switch as far as it can go now, and say whether it is over."""
    if switch.config is None:
        try:
            switch.config = _next_config(s, switch)
        except RemoorError as refusal:
            s.refuse(s.switches.pop(0).asker, refusal)
            return True
    if s.agent is None:
        switch.agent = agent.launch(s, switch.config).id
    elif s.agent.id != switch.agent:
        agent.stop(s, "reload")
    elif s.agent.phase == "ready":
        _commit(s, s.switches.pop(0), switch.config)
        return True
    return False


def _next_config(s: Session, switch: Switch) -> bytes:
    m = switch.asker.request
    assert isinstance(m, Reconfigure)
    if s.child_working:
        raise RemoorError("children_attached", f"a child of {s.key!r} has work; wait or close it")
    if m.config is None:
        return s.config
    if not m.merge:
        return m.config
    config = merge(s.config, m.config)
    check(config, s.world.policy.value_bytes)
    return config


def _commit(s: Session, switch: Switch, config: bytes) -> None:
    """The config changes in the step in which its agent has started, and in no other."""
    s.config = config
    agent.pardon(s)
    log.event(s, "reloaded", None, config=config)
    memos.remember(s, memos.of_call(switch.call), Memo())
    facts.changed(s)
    s.note("session reloaded")
    s.done(switch.asker)
