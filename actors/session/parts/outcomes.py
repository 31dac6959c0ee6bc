"""`Outcomes`: how turns, questions and calls ended. This is how a retry is recognised.

A client sends a request again if it loses its connection before the reply. Each request names the
outcome that would show that it has been acted on (`Request.outcome_key`). The gate makes sure that
this outcome is in memory, if there is one, before the request's handler runs.
"""

from collections.abc import Iterator

from msgspec import Struct

from remoor.actors.messages import Call, Peer
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.actors.storage import Outcome, TurnRow
from remoor.protocol.client import Request
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import MIB
from remoor.protocol.traits import call_key, turn_key

MAX_OUTCOMES = 10_000
"""How many outcomes a session keeps if there is no store."""
MAX_CACHED = 64
"""How many outcomes it keeps in memory if the store has all of them."""
MAX_BYTES = 16 * MIB
"""How much of its outcomes' data it keeps in memory, and how much of its old turns' inputs."""
MAX_CLIENTS = 256
"""For how many clients it keeps the id of the newest `last_wins` request."""


class Outcomes(Struct, gc=False):
    in_memory: dict[str, Outcome] = {}
    """By key, with the oldest first."""
    size: int = 0
    """The bytes of data in `in_memory`."""
    input_size: int = 0
    """The bytes of the turns' inputs there. With a store there are none, since it has them all."""
    count: int = 0
    """How many outcomes the session has ever recorded."""
    not_stored: str | None = None
    """The key that the store was just found not to have."""
    newest_requests: dict[str, int] | None = None
    """For each client, the id of its newest `last_wins` request. It is replaced, never changed."""

    def get(self, key: str) -> Outcome | None:
        return self.in_memory.get(key)

    def turn(self, id: str) -> TurnRow | None:
        found = self.in_memory.get(turn_key(id))
        return found if isinstance(found, TurnRow) else None

    def turns(self) -> Iterator[TurnRow]:
        """The ended turns that are in memory. Without a store, these are all that are kept."""
        return (found for found in self.in_memory.values() if isinstance(found, TurnRow))

    def record(self, step: Step, key: str, outcome: Outcome) -> None:
        self.count += 1
        self.not_stored = None
        if step.context.durable and isinstance(outcome, TurnRow):
            outcome.input = None  # That was written when the turn was accepted.
            step.write().turns.append(outcome)
        elif step.context.durable:
            step.write().outcomes[key] = (self.count, outcome)
        self._keep(step, key, outcome)

    def start_from(self, step: Step, count: int, turns: list[TurnRow]) -> None:
        """Begin a fork, which has at most `count` turns, here or in the store."""
        self.count = count
        for turn in turns:
            self._keep(step, turn_key(turn.id), turn)

    # The outcomes of calls.

    def complete(self, step: Step, peer: Peer, request: Request, error: str | None = None) -> None:
        """Reply to a request that acts once, and record the reply for a retry."""
        outcome = Outcome(error.encode() if error else b"")
        if request.traits.last_wins:
            others = [
                item for item in (self.newest_requests or {}).items() if item[0] != peer.client
            ]
            self.newest_requests = dict([*others, (peer.client, request.id)][-MAX_CLIENTS:])
        else:
            self.record(step, call_key(request.call_id(peer.client)), outcome)
        _reply(step, peer, request, outcome)

    def replay(self, step: Step, peer: Peer, request: Request) -> bool:
        """If `complete` has replied to this request before, reply the same way and return True."""
        if request.traits.last_wins:
            done = request.id <= (self.newest_requests or {}).get(peer.client, -1)
            outcome = Outcome() if done else None
        else:
            outcome = self.get(call_key(request.call_id(peer.client)))
        if outcome:
            _reply(step, peer, request, outcome)
        return outcome is not None

    # The store.

    def may_be_stored(self, step: Step, key: str) -> bool:
        """Whether the store must be asked before `get` can be believed."""
        if not step.context.durable or self.count == len(self.in_memory):
            return False
        return key not in self.in_memory and key != self.not_stored

    def loaded(self, step: Step, key: str, outcome: Outcome | None) -> None:
        if key in self.in_memory:
            return
        if outcome is None:
            self.not_stored = key
        else:
            self._keep(step, key, outcome)

    def free_memory(self) -> None:
        self.in_memory, self.size = {}, 0

    def save(self, record: Record) -> None:
        record.outcome_count = self.count
        if self.newest_requests:
            record.newest_requests = self.newest_requests

    def load(self, record: Record) -> None:
        self.count, self.newest_requests = record.outcome_count, record.newest_requests or None

    def _keep(self, step: Step, key: str, outcome: Outcome) -> None:
        kept = self.in_memory
        kept[key] = outcome
        self.size += len(outcome.data)
        if step.context.durable:
            while len(kept) > MAX_CACHED or (self.size > MAX_BYTES and len(kept) > 1):
                self._drop_oldest()
            return
        self.input_size += _input_size(outcome)
        if self.input_size > MAX_BYTES:
            self._drop_old_inputs(outcome)
        if len(kept) > MAX_OUTCOMES:
            self._drop_oldest()
        if self.size > MAX_BYTES:
            self._drop_old_results(outcome)

    def _drop_oldest(self) -> None:
        oldest = self.in_memory.pop(next(iter(self.in_memory)))
        self.size -= len(oldest.data)
        self.input_size -= _input_size(oldest)

    def _drop_old_results(self, newest: Outcome) -> None:
        """Free the results of old turns but keep their ids, so that no turn can run twice."""
        for turn in self.turns():
            if turn is newest or self.size <= MAX_BYTES // 2:
                break
            self.size -= len(turn.data)
            turn.data = b""

    def _drop_old_inputs(self, newest: Outcome) -> None:
        for turn in self.turns():
            if turn is newest or self.input_size <= MAX_BYTES // 2:
                break
            self.input_size -= _input_size(turn)
            turn.input = None


def _input_size(outcome: Outcome) -> int:
    return len(outcome.input or b"") if isinstance(outcome, TurnRow) else 0


def _reply(step: Step, peer: Peer, request: Request, outcome: Outcome) -> None:
    if outcome.data:
        step.refuse(Call(peer, request), RemoorError("failed", outcome.data.decode()))
    else:
        step.done(peer, request)
