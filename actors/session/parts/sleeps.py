"""`Sleeps`: the calls of `turn.sleep` that the current turn is in."""

from collections.abc import Container, Iterator

from msgspec import Struct

from remoor.actors.session.parts.deadline import Deadline
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.protocol import worker as w


class Sleeps(Struct):
    until: dict[str, float | None] = {}
    """For each sleep, the Unix time at which it ends. That is None once it has ended, until the
    agent has said that it knows."""

    @property
    def in_use(self) -> bool:
        return bool(self.until)

    @property
    def any_over(self) -> bool:
        return None in self.until.values()

    def begin(self, step: Step, signal: w.Sleeping) -> None:
        """A sleep that an earlier attempt began keeps its time."""
        self.until.setdefault(signal.id, step.unix + signal.seconds)

    def end(self, step: Step, id: str, agent: str | None) -> None:
        self.until[id] = None
        if agent:
            step.effects.append(w.Settle(agent, id, None))

    def send_ends_again(self, step: Step, agent: str) -> None:
        step.effects += [w.Settle(agent, id, None) for id, at in self.until.items() if at is None]

    def forget(self, id: str) -> None:
        self.until.pop(id, None)

    def keep_only(self, ids: Container[str]) -> None:
        self.until = {id: at for id, at in self.until.items() if id in ids}

    def unix_deadlines(self) -> Iterator[Deadline]:
        for id, at in self.until.items():
            if at is not None:
                yield at, "sleep", id

    def save(self, record: Record) -> None:
        record.sleeps.update(self.until)

    def load(self, record: Record) -> None:
        self.until = dict(record.sleeps)
