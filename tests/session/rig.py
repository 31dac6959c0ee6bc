"""One session's state machine, stepped by hand. The test plays everything around it."""

import itertools
import math
from collections import deque

from remoor import Grant, Policy
from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.context import NodeContext
from remoor.actors.effects import Send, Tell
from remoor.actors.session import machine
from remoor.actors.session.session import Session
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import EMPTY, NONE, pack, unpack
from remoor.supervisor.store.names import move_name

POLICY = Policy(
    kill_after=7,
    reader_timeout=13,
    grace=20,
    start_timeout=50,
    question_timeout=300,
    stall=600,
    max_turn=4000,
    ttl=9000,
)
"""No two are alike, so a deadline that takes the wrong limit shows."""


def peer(client="ann", connection=1):
    return m.Peer(connection, client, Grant("default"))


ANN, ANN_AGAIN, BOB = peer(), peer(connection=2), peer("bob", 3)


class Rig:
    """Slots, names and loads are granted at once, except for the kinds in `unanswered`."""

    def __init__(self, policy=POLICY, *, durable=False):
        self.now = 0.0
        self.effects = []
        self.unanswered = ()
        self._numbers = itertools.count(1)
        self.context = NodeContext(policy, "store", durable, lambda: 1e9 + self.now, self._new_id)
        self.context.unix_offset = 1e9
        self.session = Session(self.context, "default", "key")

    def tell(self, message):
        """Returns the effects of the message, and of the answers to them."""
        mail, effects = deque([message]), []
        while mail:
            for effect in machine.step(self.session, mail.popleft(), self.now):
                effects.append(effect)
                mail.extend(self._answers(effect))
            if self.session.deferred.unfinished:
                mail.appendleft(m.Continue())
        self.effects += effects
        return effects

    def _answers(self, effect):
        asked = effect.message if isinstance(effect, Tell) else effect
        if isinstance(asked, self.unanswered):
            return
        if isinstance(asked, m.RequestSlot):
            yield m.SlotReply(None)
        elif isinstance(asked, storage.Load):
            yield storage.Found(asked, storage.Stored(None, {}))
        elif isinstance(asked, storage.SetName):
            yield storage.Found(asked, move_name(asked, None))

    def _new_id(self):
        return f"{next(self._numbers):016x}"

    def restart(self):
        """A new supervisor loads what the last one wrote, but for the log and the outcomes."""
        writes = self.made(storage.Write)
        row = next(write.row for write in reversed(writes) if write.row)
        parts = {name: data for write in writes for name, data in write.parts.items()}
        stored = storage.Stored(row.record, {}, {k: v for k, v in parts.items() if v is not None})
        stored.inputs = {number: data for write in writes for number, data in write.inputs.items()}
        self.session, self.unanswered = Session(self.context, "default", "key"), (storage.Load,)
        self.tell(m.Describe(0))
        self.tell(storage.Found(self.session.deferred.query, stored))

    # Time.

    def deadlines(self):
        """The earliest of each cause."""
        found = sorted((when, why) for when, why, _ in self.session.deadlines())
        return {why: when for when, why in reversed(found) if when < math.inf}

    def run_until(self, time):
        while (when := self.session.deadline()[0]) <= time:
            self.now = max(self.now, when)
            self.tell(m.Due())
            assert next(self._numbers) < 10_000, "a deadline passes, and nothing is done about it"
        self.now = time

    # Clients.

    def request(self, kind, *fields, by=ANN, id=None, **named):
        """Returns the reply, if there is one yet. A request with a given `id` is marked `again`."""
        request = kind(id or 1000 + next(self._numbers), id is not None, *fields, **named)
        self.tell(m.Call(by, request))
        replies = [r for r in self.sent(c.Reply, by) if r.id == request.id]
        return replies[-1] if replies else None

    def call(self, kind, *fields, **named):
        return self.request(kind, 1, *fields, **named)

    def open(self, **options):
        return self.request(c.Open, 1, "key", **options)

    def resume(self, opened, *, store="store", facts=None, by=ANN_AGAIN, **options):
        resume = c.Resume(store, opened.incarnation, opened.origin, opened.takeover_count, facts)
        return self.open(resume=resume, by=by, **options)

    def disconnect(self, who=ANN):
        self.tell(m.Disconnected(who, 1))

    def submit(self, turn, input="input", **options):
        return self.call(c.Submit, turn, pack(input), **options)

    # The agent.

    def signal(self, kind, *fields):
        return self.tell(
            kind(self.session.agent.id, self.session.agent.last_signal_seq + 1, *fields)
        )

    def start(self):
        self.signal(w.Started, 42, "worker")

    def run(self, turn="t", **options):
        self.submit(turn, **options)
        if self.session.agent.phase == "starting":
            self.start()

    def emit(self, value="word"):
        self.signal(w.Output, self.session.turns.current.id, 1, pack(value))

    def end(self):
        self.signal(w.Ended, self.session.turns.current.id, NONE, None, None)

    def reload(self, config=None, **options):
        self.call(c.Reconfigure, None if config is None else pack(config), **options)
        if self.session.agent.phase == "stopping":
            self.signal(w.Stopped, None)
        self.start()

    # What came of it.

    def made(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    def sent(self, kind, to=ANN):
        sends = [send for send in self.made(Send) if send.peer == to]
        return [send.message for send in sends if isinstance(send.message, kind)]

    def logged(self, kind):
        return [unpack(entry.data) for entry in self.session.log.entries if entry.kind == kind]

    def statuses(self):
        return [ended["status"] for ended in self.logged("turn_ended")]


def opened(policy=POLICY, *, durable=False, **options):
    """A rig whose session Ann owns. `first` is the reply that she got."""
    rig = Rig(policy, durable=durable)
    rig.first = rig.open(**options)
    assert isinstance(rig.first, c.Opened), rig.first
    return rig


def facts(version, title):
    return c.Facts(version, EMPTY, {"title": pack(title)}, {}, "detach", None)


def code(reply):
    return reply.code if isinstance(reply, c.Refused) else type(reply).__name__
