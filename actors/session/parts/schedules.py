"""`Schedules`: the inputs that the session is to submit to itself later, once or repeatedly."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from remoor.actors.session.parts.deadline import Deadline
from remoor.actors.session.record import Record, StoredSchedule
from remoor.actors.session.step import Step
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import backoff
from remoor.protocol.timing import first_firing

MAX_SCHEDULES = 64
FIRST_RETRY, MAX_RETRY = 0.25, 60
"""The pause after a firing was refused doubles from the first of these to the second."""

TABLE_PART, INPUT_PART = "schedules", "schedule:"
"""The second is followed by the schedule's id."""

_decode_table = msgspec.msgpack.Decoder(dict[str, StoredSchedule]).decode


class Schedules(Struct):
    by_id: dict[str, StoredSchedule] = {}
    inputs: dict[str, bytes] = {}

    @property
    def in_use(self) -> bool:
        return bool(self.by_id)

    def add(self, step: Step, request: c.Schedule, user: str | None) -> None:
        """Add a schedule, or replace the one that has its id."""
        id, timing = request.schedule, request.timing
        first = first_firing(timing, step.unix)
        other_sizes = [len(input) for other, input in self.inputs.items() if other != id]
        if len(other_sizes) >= MAX_SCHEDULES:
            why = f"a session has at most {MAX_SCHEDULES} schedules; unschedule some"
            raise RemoorError("capacity", why)
        if sum(other_sizes) + len(request.input) > step.policy.value_bytes:
            why = "the inputs of a session's schedules are over max_message_bytes together"
            raise RemoorError("capacity", f"{why}; unschedule some")
        # One that fires only once must not be skipped for a turn of the schedule that it replaces.
        repeats = timing.every is not None or timing.cron is not None
        last_turn = self.by_id[id].last_turn if repeats and id in self.by_id else None
        self.by_id[id] = StoredSchedule(timing, first, request.if_busy, user, last_turn)
        self.inputs[id] = request.input

    def remove(self, id: str) -> None:
        self.by_id.pop(id, None)
        self.inputs.pop(id, None)

    def move_on(self, id: str, next: float | None, last_turn: str | None) -> None:
        """A firing has been submitted or skipped. With no `next`, it was the last."""
        if next is None:
            self.remove(id)
        else:
            schedule = replace(self.by_id[id], retry_at=None, refusals=0)
            self.by_id[id] = replace(schedule, next=next, last_turn=last_turn)

    def retry_later(self, step: Step, id: str) -> None:
        schedule = self.by_id[id]
        pause = backoff(FIRST_RETRY, MAX_RETRY, schedule.refusals)
        self.by_id[id] = replace(
            schedule, retry_at=step.unix + pause, refusals=schedule.refusals + 1
        )

    def listed(self) -> list[c.ScheduleInfo]:
        """The schedules as clients see them, with the earliest first."""
        in_order = sorted(self.by_id.items(), key=lambda item: item[1].next)
        return [{"id": id, "next": each.next, "user": each.user} for id, each in in_order]

    def unix_deadlines(self) -> Iterator[Deadline]:
        for id, schedule in self.by_id.items():
            if schedule.retry_at is None:
                yield schedule.next, "schedule", id
            else:
                yield schedule.retry_at, "schedule again", id

    def save(self, record: Record) -> None:
        if self.by_id:
            record.scheduled = True
            record.large[TABLE_PART] = dict(self.by_id)
            record.large.update({INPUT_PART + id: input for id, input in self.inputs.items()})

    def load(self, record: Record) -> None:
        if record.scheduled:
            self.by_id = _decode_table(record.large[TABLE_PART])
            self.inputs = {id: record.large[INPUT_PART + id] for id in self.by_id}
