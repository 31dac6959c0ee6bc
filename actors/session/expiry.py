"""What happens at each kind of deadline, in code and in words."""

from collections.abc import Callable
from typing import Any, NamedTuple

from remoor.actors.effects import store_failed
from remoor.actors.messages import Due, Lost, MayLeave
from remoor.actors.session import agent, arrival, departure, family, questions, turns
from remoor.actors.session.deadline import deadline
from remoor.actors.session.state import Reader, Session
from remoor.protocol.errors import RemoorError


class Expiry(NamedTuple):
    act: Callable[[Session, Any], object]
    words: str


def due(s: Session, m: Due) -> None:
    """A `Due` may be early or stale, so the state is asked again."""
    when, cause, subject = deadline(s, s.world.policy)
    if when <= s.now:
        EXPIRIES[cause].act(s, subject)


def _errand(s: Session, _: None) -> None:
    if s.phase == "loading":
        departure.crash(s)  # If relatives wait for it, the load is then tried again.
    else:
        arrival.give_up(s, RemoorError("unavailable", "the session could not be opened in time"))


def _query(s: Session, _: None) -> None:
    s.asking = None
    s.refuse_waiting(store_failed("it does not answer"))


def _start_timeout(s: Session, _: None) -> None:
    agent.failed_to_start(s, "it ran past start_timeout")
    agent.stop(s, "reload")


def _killed(s: Session, _: None) -> None:
    assert s.agent is not None
    agent.lost(s, Lost(s.agent.id, "the agent was killed", "suspect"))


def _time_out(why: str) -> Callable[[Session, None], None]:
    return lambda s, _: turns.stop(s, "timed_out", why)


def _agent_hold(s: Session, number: int) -> None:
    s.note("hold dropped", reason="max_turn")
    del s.agent_holds[number]
    s.dirty = True


def _client_hold(s: Session, name: tuple[str, int, int]) -> None:
    s.note("hold dropped", reason="max_turn")
    del s.client_holds[name]


def _child(s: Session, key: str) -> None:
    s.children[key].since = None
    s.dirty = True


def _reader(s: Session, reader: Reader) -> None:
    reader.paces = False


EXPIRIES: dict[str, Expiry] = {
    "errand": Expiry(_errand, "the request that waits for it is refused"),
    "query": Expiry(_query, "it stops waiting for the store"),
    "start_timeout": Expiry(_start_timeout, "the agent fails unless it has started"),
    "kill_after": Expiry(lambda s, _: agent.kill(s), "the agent is killed unless it has stopped"),
    "killed": Expiry(_killed, "the killed agent counts as dead"),
    "max_turn": Expiry(_time_out("it ran past max_turn"), "the turn times out (max_turn)"),
    "timeout": Expiry(_time_out("it ran past its timeout"), "the turn times out (its timeout)"),
    "stall": Expiry(
        _time_out("it gave no output or heartbeat within stall"),
        "the turn times out unless it shows life (stall)",
    ),
    "drain": Expiry(
        lambda s, _: turns.stop(s, "interrupted", "the supervisor shut down"),
        "the turn is interrupted, as the supervisor is shutting down",
    ),
    "question": Expiry(lambda s, id: questions.settle(s, id, "timed_out"), "a question times out"),
    "agent hold": Expiry(_agent_hold, "a hold is dropped (max_turn)"),
    "client hold": Expiry(_client_hold, "a hold is dropped (max_turn)"),
    "child": Expiry(_child, "a child's work stops counting (max_turn)"),
    "reader": Expiry(_reader, "a stalled reader stops slowing the agent"),
    "children": Expiry(lambda s, _: s.children.clear(), "it closes without its children"),
    "parent": Expiry(
        lambda s, _: family.let_go(s, MayLeave(s.id)), "it closes without a word from its parent"
    ),
    "owners": Expiry(
        lambda s, _: departure.close(s, "disconnected"), "it closes unless an owner returns (grace)"
    ),
    "ttl": Expiry(lambda s, _: departure.reap(s, "ttl"), "it is reaped (ttl)"),
    "grace": Expiry(lambda s, _: departure.reap(s, "grace"), "it is reaped (grace)"),
}
