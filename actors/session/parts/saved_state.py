"""`SavedState`: what the agent last saved, and the earlier versions to which a rewind can return.

The starts and ends of turns divide the log into stretches, and each stretch has at most one version
of the state: the last that was saved in it. A version is named by the seq at which its stretch
begins. So the state as it was before some event is the newest version below that event's seq:

- Before a turn, that event is its `turn_started`.
- After a turn, it is its `turn_ended`.

The versions that the last `Policy.rewind` turns need are kept: in the store if there is one, and
otherwise in the node's `OldStates`, for as long as there is room.
"""

from bisect import bisect_left

from msgspec import Struct

from remoor.actors.context import NodeContext
from remoor.actors.session.record import Record, StateHistory
from remoor.actors.session.step import Step
from remoor.protocol.policy import bound
from remoor.protocol.values import EMPTY

MAX_REWIND = 1000
"""`Policy.rewind` counts as this if it is more, because the record lists those turns."""


class SavedState(Struct, gc=False):
    data: bytes = EMPTY
    """The newest version, with which the next agent starts."""
    history: StateHistory = StateHistory()
    rewound_to: tuple[int, ...] = ()
    """The starts of the replaced turns that can be replaced again: nothing before them has been."""
    ended_at: int = 0
    """The seq at which the last turn ended, or 0 if none has since the store was migrated."""

    def update(self, step: Step, data: bytes) -> None:
        if data == self.data:
            return
        h = self.history
        if h.next_version not in h.versions[-1:]:
            self.history = StateHistory(
                (*h.versions, h.next_version), h.next_version, h.reach, h.turns
            )
            if h.versions and not step.context.durable:
                step.context.old_states.add(step.identity.id, h.versions[-1], self.data)
        if step.context.durable:
            write = step.write()
            write.previous_state = write.previous_state or self.data
            write.states[h.next_version] = data
        self.data = data

    def turn_started(self, seq: int, oldest_open_turn: int) -> None:
        h = self.history
        self.history = StateHistory(h.versions, seq, h.reach, (*h.turns, (seq, oldest_open_turn)))

    def turn_ended(self, step: Step, seq: int) -> None:
        """Drop the versions that are now out of reach."""
        h, rewind = self.history, int(min(bound(step.policy.rewind), MAX_REWIND))
        turns, reach = h.turns, h.reach
        if len(turns) >= rewind:
            turns = turns[len(turns) - rewind :]
            reach = max(reach, turns[0][0] if turns else seq)
        first_kept = max(bisect_left(h.versions, reach) - 1, 0)
        self.history = StateHistory(h.versions[first_kept:], seq, reach, turns)
        self.ended_at = seq
        for version in h.versions[:first_kept]:
            if step.context.durable:
                step.write().states[version] = None
            else:
                step.context.old_states.drop(step.identity.id, version)

    # Going back.

    @property
    def last_turn_end(self) -> int | None:
        """The seq at which the last turn ended, or 0. None if the state from then is not kept."""
        # A migration puts `reach` at that end or, if a turn was running, into that turn.
        seq = max(self.ended_at, self.history.reach)
        return seq if seq <= self.history.next_version else None

    def start_from(
        self, original: Record, seq: int, versions: tuple[int, ...], data: bytes
    ) -> None:
        """Begin a fork, with what its original had up to the event `seq`."""
        turns = tuple(turn for turn in original.states.turns if turn[0] < seq)
        self.history = StateHistory(versions, seq, original.states.reach, turns)
        self.rewound_to = tuple(start for start in original.rewound_to if start < seq)
        self.data, self.ended_at = data, seq

    def rewind(self, step: Step, seq: int, data: bytes) -> None:
        """Take `data`, which is the state before the turn that starts at `seq`, as the newest."""
        earlier = (start for start in self.rewound_to if self.history.reach <= start < seq)
        self.rewound_to = (*earlier, seq)[-MAX_REWIND:]
        self.update(step, data)

    def reaches(self, step: Step, seq: int) -> bool:
        """Whether the state can be rebuilt as it was before the event `seq`."""
        if seq < self.history.reach:
            return False
        return step.context.durable or self.in_memory(step, seq) is not None

    def in_memory(self, step: Step, seq: int) -> bytes | None:
        """The state before an event that is within reach, or None if it takes a `LoadState`."""
        versions = self.history.versions
        count = bisect_left(versions, seq)
        if count == len(versions):
            return self.data
        return (
            step.context.old_states.get(step.identity.id, versions[count - 1]) if count else EMPTY
        )

    def oldest_turn_open_at(self, seq: int) -> int:
        """No turn with a lower number has ended since the event `seq`."""
        return max((number for start, number in self.history.turns if start <= seq), default=0)

    def start_of_turn_after(self, number: int) -> int | None:
        """The first start, within reach, at which the turns up to this number had all ended."""
        return next((start for start, oldest in self.history.turns if oldest > number), None)

    def free_memory(self, context: NodeContext, session: str) -> None:
        for version in self.history.versions:
            context.old_states.drop(session, version)

    def save(self, record: Record) -> None:
        record.states, record.rewound_to = self.history, self.rewound_to
        record.last_turn_end = self.ended_at

    def load(self, record: Record, data: bytes | None) -> None:
        self.history, self.data = record.states, data or EMPTY
        self.rewound_to, self.ended_at = record.rewound_to, record.last_turn_end
