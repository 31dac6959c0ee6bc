"""`Waiters`: the `Await` requests that wait for a turn to end."""

from msgspec import Struct, field

from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.groups import Groups
from remoor.actors.session.parts.turn import Turn
from remoor.actors.session.step import Step
from remoor.protocol import client as c

Key = tuple[int, int]
"""A request's connection and id."""


class Waiters(Struct):
    all: dict[Key, tuple[Binding, Turn]] = {}
    keys_of: Groups[Binding | Turn, Key] = field(default_factory=Groups)

    def __len__(self) -> int:
        return len(self.all)

    def add(self, binding: Binding, id: int, turn: Turn) -> None:
        key = binding.peer.connection, id
        self._end(key)
        self.all[key] = binding, turn
        self.keys_of.add(binding, key)
        self.keys_of.add(turn, key)

    def remove(self, binding: Binding, id: int) -> None:
        self._end((binding.peer.connection, id))

    def release(self, binding: Binding) -> None:
        for key in self.keys_of.members(binding):
            self._end(key)

    def answer(self, step: Step, turn: Turn, result: bytes) -> None:
        for key in self.keys_of.members(turn):
            step.send(self.all[key][0].peer, c.Outcome(key[1], result, turn.id))
            self._end(key)

    def _end(self, key: Key) -> None:
        for group in self.all.pop(key, ()):
            self.keys_of.discard(group, key)
