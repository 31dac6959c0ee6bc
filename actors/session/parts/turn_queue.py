"""`TurnQueue`: the turns that have been accepted and have not ended. Each ends exactly once."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from remoor.actors.effects import TurnEnded, TurnStarted
from remoor.actors.messages import Peer
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.deadline import Deadline, after
from remoor.actors.session.parts.event_log import EventLog
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.parts.turn import Phase, Turn
from remoor.actors.session.parts.waiters import Waiters
from remoor.actors.session.record import Record, StoredTurn
from remoor.actors.session.step import Step
from remoor.actors.storage import Replaced, TurnRow
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy, bound
from remoor.protocol.traits import turn_key
from remoor.protocol.values import NONE, pack, splice, unpack

MAX_TAKEN = 1024
"""How many steers one turn may take. Later ones wait, and run as turns of their own."""
MAX_WITHDRAWN = 100_000
"""How many ranges of withdrawn outputs a turn remembers, for readers that come later."""
WITHDRAWN_PART = "withdrawn"


class TurnQueue(Struct, gc=False):
    log: EventLog
    outcomes: Outcomes
    count: int = 0
    """How many turns the session has ever accepted."""
    current: Turn | None = None
    """The turn that is starting, running, waiting or stopping."""
    agent: str | None = None
    """The agent that the current turn was given to."""
    counting_since: float | None = None
    """Since when the current turn's time counts toward `max_turn`, if it does."""
    last_sign_of_life: float = 0
    first_output_seq: float = 0
    """The seq of the current turn's first output, which is infinite until that has come."""
    taken: tuple[Turn, ...] = ()
    """The steers that the current turn has taken. They end with it."""
    queue: list[Turn] = []
    """Interrupts, then steers, then other turns, each in their order of arrival."""
    ending: Sequence[Turn] = ()
    """The turns that are being ended in this step, for `end_after_failure`."""
    waiters: Waiters | None = None
    """This is dropped when a turn's end leaves it empty, so that an idle session has none."""

    @property
    def in_use(self) -> bool:
        return bool(self.current or self.queue)

    @property
    def running_id(self) -> str | None:
        """The id of the current turn, once an agent has it."""
        return self.current.id if self.current and self.agent else None

    @property
    def started_id(self) -> str | None:
        """The id of the current turn, once its `turn_started` is logged."""
        return self.current.id if self.current and self.current.started_seq else None

    @property
    def is_waiting(self) -> bool:
        return self.current is not None and self.current.phase == "waiting"

    @property
    def is_busy(self) -> bool:
        """The current turn has an agent, or is about to get one."""
        return self.current is not None and self.current.phase != "waiting"

    @property
    def can_be_stopped(self) -> bool:
        return self.current is not None and self.current.phase != "stopping"

    @property
    def unfinished(self) -> list[Turn]:
        return [self.current, *self.taken, *self.queue] if self.current else [*self.queue]

    @property
    def oldest_number(self) -> int | None:
        """The lowest number of a turn that has not ended."""
        return min([turn.number for turn in self.unfinished], default=None)

    def find_unfinished(self, id: str) -> Turn | None:
        if self.current and self.current.id == id:
            return self.current
        for turn in (*self.taken, *self.queue):
            if turn.id == id:
                return turn
        return None

    def find(self, id: str) -> Turn | None:
        """Find any turn, also one that has ended, provided that its outcome is in memory."""
        if turn := self.find_unfinished(id):
            return turn
        if ended := self.outcomes.turn(id):
            turn = Turn(id, ended.number, ended.digest, phase="ended", first_seq=ended.first_seq)
            turn.started_seq, turn.last_seq = ended.started_seq, ended.last_seq
            turn.withdrawn = ended.withdrawn
        return turn

    def get(self, step: Step, id: str) -> Turn:
        if turn := self.find(id):
            return turn
        raise RemoorError("not_found", f"session {step.identity.key!r} has no turn {id!r}")

    # Accepting a turn, and giving it to the agent.

    def accept(
        self, step: Step, peer: Peer, request: c.Submit, digest: bytes, reloading: bool
    ) -> Turn:
        busy = self.in_use
        if request.target and self.current and self.current.id != request.target:
            why = f"turn {self.current.id!r} is running, and not the target {request.target!r}"
            raise RemoorError("conflict", why)
        if busy and request.if_busy == "reject":
            why = f"session {step.identity.key!r} is running a turn; wait, or queue this one"
            raise RemoorError("busy", why)
        if busy and len(self.queue) >= bound(step.policy.max_queue):
            why = f"{len(self.queue)} turns are waiting (max_queue); try later"
            raise RemoorError("capacity", why)

        self.count += 1
        turn = Turn(request.turn, self.count, digest, request.input, request.timeout)
        turn.since, turn.submitted = step.now, step.context.unix()
        turn.replaces, turn.user, turn.meta = request.replaces, peer.user, request.meta
        turn.had_context = request.meta is not None and request.meta.context is not None
        turn.from_agent = bool(peer.lineage) and peer.lineage[-1] != step.identity.id
        if step.context.durable:
            step.write().inputs[turn.number] = turn.input
        if busy or reloading:
            self.log.event(step, "turn_queued", turn.id, turn.user, input=turn.input)
            turn.first_seq = self.log.head
        if request.if_busy == "interrupt":
            turn.interrupts = True
            self.queue.insert(sum(queued.interrupts for queued in self.queue), turn)
        elif request.if_busy == "steer" and self.current and len(self.taken) < MAX_TAKEN:
            ahead = sum(queued.interrupts or queued.phase == "offered" for queued in self.queue)
            self.queue.insert(ahead, turn)
            turn.move("steer")
            self._offer(step, turn, turn.input)
        else:
            self.queue.append(turn)
        return turn

    def take_next(self) -> None:
        self.current = self.queue.pop(0)
        self.current.move("next in line")

    def put_back(self) -> None:
        """Leave the current turn, which no agent has had, for the next supervisor."""
        assert self.current is not None
        self.current.move("shutdown")
        self._withdraw_offers()
        self.queue.insert(0, self.current)
        self.current = None

    def run(self, step: Step, agent: str, attempt: int = 0) -> None:
        """Give the current turn to an agent that is ready. `attempt` is 0 unless it is durable."""
        turn = self.current
        assert turn is not None
        turn.move("agent is ready")
        if attempt <= 1:
            replacing = {"replaces": turn.replaces} if turn.replaces else {}
            self.log.event(step, "turn_started", turn.id, turn.user, input=turn.input, **replacing)
            waited = step.now - turn.since
            step.effects.append(TurnStarted(waited))
            step.note("turn started", routine=True, turn=turn.id, waited=round(waited, 3))
            turn.started_seq, turn.first_seq = self.log.head, turn.first_seq or self.log.head
            turn.started_at = self.log.head_time
        turn.since = self.last_sign_of_life = self.counting_since = step.now
        self.agent, self.first_output_seq = agent, math.inf
        self.send_commands(step, attempt)

    def send_commands(self, step: Step, attempt: int) -> None:
        """Tell the agent all that it should know of its turn. A worker ignores what it knows."""
        turn = self.current
        if turn is None or self.agent is None:
            return
        run = w.Run(self.agent, turn.id, turn.started_seq, turn.input, attempt)
        run.max_wait, run.user, run.meta = step.policy.max_wait, turn.user, turn.meta
        run.had_context = turn.had_context
        step.effects.append(run)
        for queued in self.queue:
            self._offer(step, queued, queued.input)
        if turn.phase == "stopping":
            step.effects.append(w.Interrupt(self.agent, turn.id, turn.cancel_reason or "cancel"))

    def replace_context(self, context: bytes) -> None:
        """Keep an answer's context for later attempts. A running one gets it with the answer."""
        if self.current:
            self.current.set_context(context)

    def drop_contexts(self) -> None:
        for turn in self.unfinished:
            if turn.had_context:
                turn.set_context(None)

    # What the agent says.

    def output(self, step: Step, output: w.Output) -> None:
        """Log an output, unless its turn has ended. One from `session.emit` has no turn."""
        if output.turn is None:
            self.log.append(step, "output", None, output.data, output.count)
        elif self.current and self.current.id == output.turn:
            if self.first_output_seq == math.inf:
                self.first_output_seq = self.log.head + 1
            self.log.append(step, "output", self.current.id, output.data, output.count)
        else:
            return
        self.last_sign_of_life = step.now

    def sign_of_life(self, step: Step) -> None:
        self.last_sign_of_life = step.now

    def steer_taken(self, step: Step, id: str) -> None:
        steer = self.find_unfinished(id)
        if steer and steer.phase == "offered":
            steer.move("agent takes it")
            self.queue.remove(steer)
            self.taken += (steer,)
            self.log.event(step, "steered", self.running_id, steer.user, input=steer.input)
            steer.started_at = self.log.head_time

    # Durable turns.

    def take_timeout(self) -> float | None:
        """Hand over the current turn's timeout, which `Attempts` keeps on the wall clock."""
        assert self.current is not None
        timeout, self.current.timeout = self.current.timeout, None
        return timeout

    def count_time(self, step: Step, counts: bool) -> None:
        """Start or stop counting the running turn's time toward `max_turn`."""
        if self.current and self.counting_since is not None and not counts:
            self.current.ran += step.now - self.counting_since
            self.counting_since = None
        elif self.agent and self.counting_since is None and counts:
            self.counting_since = step.now

    def end_attempt(self, step: Step) -> None:
        assert self.current is not None
        self.count_time(step, False)
        self.current.move("attempt ends")
        self.agent = None

    def begin_attempt(self, withdrawn: list[tuple[int, int]]) -> Turn:
        turn = self.current
        assert turn is not None
        turn.move("next attempt")
        if withdrawn:
            earlier = unpack(turn.withdrawn) if turn.withdrawn else []
            turn.withdrawn = pack([*earlier, *withdrawn][-MAX_WITHDRAWN:])
        return turn

    # Stopping and ending.

    def note_stopped_by(self, user: str | None) -> None:
        """Name who is about to stop the current turn. Its `turn_ended` will have that user."""
        assert self.current is not None
        self.current.stopped_by = user

    def ask_to_stop(self, step: Step, reason: w.CancelReason, status: str, error: str) -> None:
        """Interrupt the running turn. However the agent then ends it, it gets this status."""
        turn = self.current
        assert turn is not None and self.agent is not None
        turn.move("stop")
        turn.stop_status, turn.stop_reason, turn.since = status, error, step.now
        turn.cancel_reason = reason
        step.effects.append(w.Interrupt(self.agent, turn.id, reason))

    def end_current(self, step: Step, status: str, value: bytes, error: str | None) -> None:
        turn = self.current
        assert turn is not None
        if turn.stop_status:
            status, value, error = turn.stop_status, NONE, turn.stop_reason
        self.ending, by = [turn, *self.taken], turn.stopped_by if status == "cancelled" else None
        self.current, self.agent, self.taken, self.first_output_seq = None, None, (), 0
        self.counting_since, self.last_sign_of_life = None, 0
        if self.queue:
            self._withdraw_offers()
        for turn in self.ending:
            self._end(step, turn, status, value, error, by)
        self.ending = ()

    def end_queued(
        self, step: Step, status: str, reason: str, only: Turn | None = None, by: str | None = None
    ) -> None:
        self.ending = [only] if only else self.queue
        self.queue = [turn for turn in self.queue if turn is not only] if only else []
        for turn in self.ending:
            self._offer(step, turn, None)
            self._end(step, turn, status, NONE, reason, by)
        self.ending = ()

    def end_after_failure(self, step: Step, reason: str) -> None:
        """End the turns that a failed step took out of the queue, and did not log the end of."""
        for turn in self.ending:
            if turn.last_seq == math.inf:
                turn.phase = "queued"
                self._end(step, turn, "interrupted", NONE, reason, None)

    def start_from(self, step: Step, count: int, ended: list[TurnRow]) -> None:
        """Begin a fork, after `count` turns. `ended` has those that are not in the store."""
        self.count = count
        self.outcomes.start_from(step, count, ended)

    def mark_replaced(self, step: Step, seq: int, oldest_number: int) -> None:
        """Mark the turns that have ended since the event `seq`, from `oldest_number` on."""
        for turn in self.outcomes.turns():
            if turn.last_seq >= seq and turn.number >= oldest_number and turn.replaced_at is None:
                turn.replaced_at = self.log.head
        if step.context.durable:
            step.write().replaced += (Replaced(seq, self.log.head, oldest_number),)

    # Results.

    def send_result(self, step: Step, binding: Binding, id: int, turn: Turn) -> None:
        """Answer an `Await` with the turn's result or, if it has not ended, with its status."""
        reply: c.Reply
        if turn.phase != "ended":
            reply = c.Outcome(id, splice(status=turn.unfinished_status, value=None, error=None))
        elif (outcome := self.outcomes.turn(turn.id)) and outcome.data:
            reply = c.Outcome(id, outcome.data, turn.id)
        else:
            reply = c.Refused(
                id, "gap", f"the result of {turn.id!r} is no longer kept; use a store"
            )
        step.send(binding.peer, reply)

    def add_waiter(self, binding: Binding, id: int, turn: Turn) -> None:
        self.waiters = self.waiters or Waiters()
        self.waiters.add(binding, id, turn)

    def remove_waiter(self, binding: Binding, id: int) -> None:
        if self.waiters:
            self.waiters.remove(binding, id)

    def release(self, binding: Binding) -> None:
        if self.waiters:
            self.waiters.release(binding)

    def deadlines(self, policy: Policy, may_be_silent: bool) -> Iterator[Deadline]:
        turn = self.current
        if turn is None or self.agent is None:
            return
        if turn.phase == "stopping":
            yield after(turn.since, policy.kill_after), "kill_after", None
            return
        if self.counting_since is not None:
            yield after(self.counting_since - turn.ran, policy.max_turn), "max_turn", None
        if turn.timeout is not None:
            yield turn.since + turn.timeout, "timeout", None
        if not may_be_silent:
            yield after(self.last_sign_of_life, policy.stall), "stall", None

    # The stored form. The inputs are not in it, because `accept` has written them.

    def save(self, record: Record) -> None:
        record.turn_count = self.count
        if self.current:
            record.turn = self._stored(self.current)
            record.turn.taken = [self._stored(turn) for turn in self.taken]
            if self.is_waiting or (self.current.started_seq and self.agent is None):
                record.turn.phase = "waiting" if self.is_waiting else "starting"
            if self.current.withdrawn:
                record.large[WITHDRAWN_PART] = self.current.withdrawn
        if self.queue:
            record.queue = [turn.stored or self._stored_in_queue(turn) for turn in self.queue]

    def load(self, step: Step, record: Record, inputs: Mapping[int, bytes]) -> None:
        def restored(stored: StoredTurn, phase: Phase) -> Turn:
            turn = Turn(stored.id, stored.number, stored.digest, inputs[stored.number])
            turn.timeout, turn.interrupts = stored.timeout, stored.interrupts
            turn.phase, turn.since, turn.user = phase, step.now, stored.user
            turn.submitted, turn.started_at = stored.submitted, stored.started_at
            turn.first_seq, turn.started_seq = stored.first_seq, stored.started_seq
            turn.stop_status, turn.stop_reason = stored.stop_status, stored.stop_reason
            turn.cancel_reason, turn.stopped_by = stored.cancel_reason, stored.stopped_by
            turn.from_agent, turn.ran = stored.from_agent, stored.ran
            turn.replaces, turn.had_context = stored.replaces, stored.had_context
            turn.meta = c.Metadata(stored.trace) if stored.trace else None
            return turn

        if stored := record.turn:
            if stored.started_seq and not stored.phase:
                self.current = restored(stored, "stopping" if stored.stop_status else "running")
                self.agent = record.agent.id if record.agent else None
                self.counting_since = step.now
            else:
                self.current = restored(stored, stored.phase or "starting")
            self.current.withdrawn = record.large.get(WITHDRAWN_PART)
            self.taken = tuple(restored(turn, "taken") for turn in stored.taken)
        self.queue = [restored(t, "offered" if t.offered_to else "queued") for t in record.queue]
        self.count, self.last_sign_of_life = record.turn_count, step.now

    def _stored_in_queue(self, turn: Turn) -> StoredTurn:
        """The record is built after every message, which would otherwise cost more in a crowd."""
        turn.stored = self._stored(turn)
        return turn.stored

    def _stored(self, turn: Turn) -> StoredTurn:
        is_steer = turn.phase in ("offered", "taken")
        return StoredTurn(
            turn.id,
            turn.number,
            turn.digest,
            turn.timeout,
            turn.user,
            turn.submitted,
            turn.started_at,
            first_seq=turn.first_seq,
            started_seq=turn.started_seq,
            offered_to=self.current.id if self.current and is_steer else None,
            stop_status=turn.stop_status,
            stop_reason=turn.stop_reason,
            interrupts=turn.interrupts,
            cancel_reason=turn.cancel_reason,
            from_agent=turn.from_agent,
            replaces=turn.replaces,
            ran=turn.ran,
            stopped_by=turn.stopped_by,
            trace=turn.meta.trace if turn.meta else None,
            had_context=turn.had_context,
        )

    def _withdraw_offers(self) -> None:
        for queued in self.queue:
            if queued.phase == "offered":
                queued.move("current turn ends")

    def _offer(self, step: Step, steer: Turn, input: bytes | None) -> None:
        """Offer a steer to the agent or, with no input, take the offer back."""
        if steer.phase == "offered" and self.current and self.agent:
            step.effects.append(w.Steer(self.agent, self.current.id, steer.id, input))

    def _end(
        self, step: Step, turn: Turn, status: str, value: bytes, error: str | None, by: str | None
    ) -> None:
        turn.move("end")
        data = splice(status=status, value=value, error=error)
        self.log.append(step, "turn_ended", turn.id, data, 1, by)
        head = turn.last_seq = self.log.head
        self.log.notify(step)
        turn.first_seq = turn.first_seq or head
        row, turn.input, turn.meta = turn.row(), b"", None
        row.data, row.last_seq, row.ended = data, head, self.log.head_time
        self.outcomes.record(step, turn_key(turn.id), row)
        step.effects.append(TurnEnded(status))
        if error is None:
            step.note("turn ended", routine=status == "completed", turn=turn.id, status=status)
        else:  # A client that may not see the error is referred to this line.
            step.note("turn ended", turn=turn.id, status=status, error=error)
        if self.waiters:
            self.waiters.answer(step, turn, data)
        self.waiters = self.waiters or None
