"""`Holds`: work that is not a turn, and that keeps a session from being reaped."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, field

from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.deadline import Deadline, after
from remoor.actors.session.parts.groups import Groups
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy

MAX_CLIENT_HOLDS = 1024
"""The worker bounds the agent's own holds."""


class Hold(Struct, gc=False):
    reason: str
    since: float


class Holds(Struct):
    """Both tables have the oldest hold first, which is the first to expire."""

    of_agent: dict[int, Hold] = {}
    of_clients: dict[tuple[Binding, int], Hold] = {}
    """These are not stored, because a client takes its holds again when it attaches again."""
    by_binding: Groups[Binding, int] = field(default_factory=Groups)

    @property
    def in_use(self) -> bool:
        return bool(self.of_agent or self.of_clients)

    @property
    def reasons(self) -> list[str]:
        return [hold.reason for hold in (*self.of_agent.values(), *self.of_clients.values())]

    @handles(c.Hold, "holds")
    def client_hold(self, step: Step, binding: Binding, request: c.Hold) -> None:
        if request.reason is None:
            self._end(binding, request.hold)
        elif len(self.of_clients) >= MAX_CLIENT_HOLDS:
            why = f"a session has at most {MAX_CLIENT_HOLDS} holds; release some"
            raise RemoorError("capacity", why)
        else:
            self.of_clients.setdefault((binding, request.hold), Hold(request.reason, step.now))
            self.by_binding.add(binding, request.hold)
        step.done(binding.peer, request)

    def agent_hold(self, step: Step, signal: w.Held) -> None:
        self.of_agent.pop(signal.hold, None)
        if signal.reason is not None:
            self.of_agent[signal.hold] = Hold(signal.reason, step.now)

    def release(self, binding: Binding) -> None:
        for number in self.by_binding.members(binding):
            self._end(binding, number)

    def release_agent(self) -> None:
        self.of_agent.clear()

    def expire(self, step: Step, key: int | tuple[Binding, int]) -> None:
        step.note("hold dropped", reason="max_turn")
        if isinstance(key, int):
            del self.of_agent[key]
        else:
            self._end(*key)

    def deadlines(self, policy: Policy) -> Iterator[Deadline]:
        for number, hold in islice(self.of_agent.items(), 1):
            yield after(hold.since, policy.max_turn), "agent hold", number
        for key, hold in islice(self.of_clients.items(), 1):
            yield after(hold.since, policy.max_turn), "client hold", key

    def save(self, record: Record) -> None:
        for number, hold in self.of_agent.items():
            record.agent_holds[number] = hold.reason

    def load(self, step: Step, record: Record) -> None:
        for number, reason in record.agent_holds.items():
            self.of_agent[number] = Hold(reason, step.now)

    def _end(self, binding: Binding, number: int) -> None:
        self.of_clients.pop((binding, number), None)
        self.by_binding.discard(binding, number)
