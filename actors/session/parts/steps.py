"""`Steps`: what a durable turn has recorded, and which of its outputs a record has made final.

Both go into one list that is only appended to: the *history* of the turn since its last checkpoint.
With a store it is not kept in memory, because it is needed only to begin another attempt.

An output *stands* once a later record is made in its scope or in a scope inside that, or once a
step around it has finished. The others are withdrawn when the next attempt begins. So the history
also has *spans*, which say that a range of events were outputs of one scope. The newest span stays
open and is not written, so a stream of outputs adds nothing to the history.
"""

import msgspec
from msgspec import Struct

from remoor.actors.messages import Erased
from remoor.actors.session.parts.event_log import EventLog
from remoor.actors.session.record import Record, StoredSteps
from remoor.actors.session.step import Step
from remoor.actors.storage import ReadSteps
from remoor.protocol.worker import StepRecord

MAX_SPANS = 100_000
"""How many spans a history may have. Only steps that emit concurrently make many."""
MAX_LISTED = 10
MAX_LISTED_CHARS = 80
"""`SessionInfo.steps` has this many names, each cut to this length."""


# These three are a stored format.


class _Finished(Struct, array_like=True, tag="record"):
    key: str
    data: bytes


class _Span(Struct, array_like=True, tag="span"):
    scope: str
    first_seq: int
    last_seq: int


class _NewAttempt(Struct, array_like=True, tag="attempt"):
    """The spans before this that did not stand have been withdrawn."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Finished | _Span | _NewAttempt).decode


class Replay(Struct):
    """What the next attempt needs from the history. It is built up as the history is read."""

    records: list[StepRecord] = []
    unsettled: dict[str, list[tuple[int, int]]] = {}
    """For each scope, the ranges of its outputs that do not stand."""

    def read(self, data: bytes) -> None:
        match _decode(data):
            case _Finished(key=key, data=data):
                self.records.append(StepRecord(key, data))
                for scope in [scope for scope in self.unsettled if _stands_by(scope, key)]:
                    del self.unsettled[scope]
            case _Span(scope=scope, first_seq=first, last_seq=last):
                self.unsettled.setdefault(scope, []).append((first, last))
            case _NewAttempt():
                self.unsettled.clear()

    def withdrawn(self) -> list[tuple[int, int]]:
        """The first and last seq of each range of outputs to withdraw, in order."""
        ranges: list[tuple[int, int]] = []
        for first, last in sorted(span for spans in self.unsettled.values() for span in spans):
            if ranges and ranges[-1][1] + 1 == first:
                first = ranges.pop()[0]
            ranges.append((first, last))
        return ranges


class Steps(Struct):
    log: EventLog
    first: int = 0
    end: int = 0
    """The history's entries have the numbers from `first` to before `end`. None is used twice."""
    span_count: int = 0
    in_memory: list[bytes] = []
    """The history, if there is no store."""
    listed: tuple[str, ...] = ()
    """The names of the turn's last finished steps. A checkpoint does not drop them."""

    scope: str | None = None
    """The scope that the agent's outputs come from."""
    span_first: int = 0
    span_last: int = 0
    """The open span. It is empty if `span_last` is below `span_first`."""

    query: ReadSteps | None = None
    replay: Replay | None = None
    """What has been read of the history. It is whole if there is no `query`."""

    @property
    def in_use(self) -> bool:
        return self.end > 0 or self.scope is not None or self.replay is not None

    # Writing the history.

    def record(self, step: Step, record: StepRecord) -> None:
        if self.scope is not None and _stands_by(self.scope, record.key):
            self._open_span()
        else:
            self.set_scope(step, self.scope)
        self._append(step, _Finished(record.key, record.data))
        if (name := record.step_name) is not None:
            self.listed = (*self.listed, name[:MAX_LISTED_CHARS])[-MAX_LISTED:]

    def set_scope(self, step: Step, scope: str | None) -> None:
        """Write the open span, if it has any outputs, and open one for this scope."""
        if self.scope is not None and self.span_last >= self.span_first:
            self.span_count += 1
            self._append(step, _Span(self.scope, self.span_first, self.span_last))
        self.scope = scope
        self._open_span()

    def output_logged(self) -> None:
        self.span_last = self.log.head

    def skip_other_events(self, step: Step) -> None:
        """End the open span if the log has gained an event that was not an output.

        So at every commit the open span reaches to the log's head, and its end need not be stored.
        """
        if self.scope is not None and self.span_last != self.log.head:
            self.set_scope(step, self.scope)

    def clear(self, step: Step) -> None:
        """Drop the history, as at a checkpoint. All outputs so far stand."""
        if self.end > self.first and step.context.durable:
            step.write().drop_steps_before = self.end
            step.tell_directory(Erased())
        self.first, self.span_count, self.in_memory = self.end, 0, []
        self.query = self.replay = None
        self._open_span()

    def end_turn(self, step: Step) -> None:
        self.scope, self.listed = None, ()
        self.clear(step)

    # Reading it for the next attempt.

    def begin_reading(self, step: Step) -> None:
        self.replay = Replay()
        for data in self.in_memory:
            self.replay.read(data)
        self._read_from(step, self.first if step.context.durable else self.end)

    def fetched(self, step: Step, query: ReadSteps, entries: list[tuple[int, bytes]]) -> None:
        if query is self.query and self.replay:
            for _, data in entries:
                self.replay.read(data)
            self._read_from(step, entries[-1][0] + 1 if entries else self.end)

    def stop_reading(self) -> None:
        self.query = self.replay = None

    def take_replay(self, step: Step) -> Replay | None:
        """If the whole history has been read, note that an attempt begins, and return it."""
        replay = None if self.query else self.replay
        if replay:
            self.replay = None
            if replay.unsettled:
                self._append(step, _NewAttempt())
        return replay

    def save(self, record: Record) -> None:
        if self.end or self.scope is not None:
            span_first = 0 if self.scope is None else self.span_first
            record.steps = StoredSteps(
                self.first, self.end, self.span_count, self.scope, span_first, self.listed
            )

    def load(self, record: Record) -> None:
        if stored := record.steps:
            self.first, self.end, self.span_count = stored.first, stored.end, stored.span_count
            self.scope, self.span_first = stored.scope, stored.span_first
            self.span_last, self.listed = self.log.head, stored.listed

    def _open_span(self) -> None:
        self.span_first, self.span_last = self.log.head + 1, self.log.head

    def _append(self, step: Step, entry: _Finished | _Span | _NewAttempt) -> None:
        if step.context.durable:
            step.write().steps.append((self.end, _encode(entry)))
        else:
            self.in_memory.append(_encode(entry))
        self.end += 1

    def _read_from(self, step: Step, first: int) -> None:
        me = step.identity
        self.query = ReadSteps(me.tenant, me.id, first, self.end) if first < self.end else None
        if self.query:
            step.effects.append(self.query)


def _stands_by(scope: str, key: str) -> bool:
    """Whether a record with this key makes the earlier outputs of a scope stand."""
    return key.startswith(f"{scope}/") or f"{scope}/".startswith(f"{key}/")
