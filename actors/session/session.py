"""`Session`: the parts of one session, put together."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from remoor.actors.context import NodeContext
from remoor.actors.session.parts.agent_slot import AgentSlot
from remoor.actors.session.parts.attachments import Attachments, Binding
from remoor.actors.session.parts.attempts import Attempts
from remoor.actors.session.parts.deadline import NEVER, Deadline, after
from remoor.actors.session.parts.deferred import Deferred
from remoor.actors.session.parts.event_log import EventLog
from remoor.actors.session.parts.family import Family
from remoor.actors.session.parts.holds import Holds
from remoor.actors.session.parts.lifecycle import Lifecycle, Phase
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.parts.questions import Questions
from remoor.actors.session.parts.readers import Readers
from remoor.actors.session.parts.reloads import Reloads
from remoor.actors.session.parts.saved_state import SavedState
from remoor.actors.session.parts.schedules import Schedules
from remoor.actors.session.parts.settings import Settings
from remoor.actors.session.parts.sleeps import Sleeps
from remoor.actors.session.parts.steps import Steps
from remoor.actors.session.parts.turn_listings import TurnListings
from remoor.actors.session.parts.turn_queue import TurnQueue
from remoor.actors.session.record import Record
from remoor.actors.session.step import Identity, Step

Part = TypeVar("Part")

_NO_PARTS: dict[str, Any] = {}


class OptionalPart(Generic[Part]):
    """Declares a part that most sessions never need, and that takes no memory until one does.

    The part is made when it is first used, and may be dropped after a step that leaves it empty.
    So no other part may keep a reference to it.
    """

    def __init__(self, make: Callable[["Session"], Part]) -> None:
        self._make = make
        self._name = make.__name__

    def __get__(self, session: "Session", owner: type) -> Part:
        part: Part | None = session.optional_parts.get(self._name)
        if part is None:
            part = self._make(session)
            session.optional_parts = {**session.optional_parts, self._name: part}
        return part


class Session:
    """All that is known about one key. A key has no session while the phase is `absent`."""

    __slots__ = (
        "agent", "attachments", "context", "deferred", "due_at", "identity", "lifecycle", "log",
        "optional_parts", "outcomes", "readers_if_any", "settings", "state", "step", "stored",
        "turns",
    )  # fmt: skip

    def __init__(self, context: NodeContext, tenant: str, key: str) -> None:
        self.context = context
        self.deferred = Deferred()
        self.step: Step | None = None
        """The step that is under way."""
        self.due_at = math.inf
        """No deadline is earlier than this."""
        self._new_parts(Identity(tenant, key), "loading" if context.durable else "absent")

    def _new_parts(self, identity: Identity, phase: Phase) -> None:
        self.identity = identity
        self.lifecycle = Lifecycle(phase)
        self.attachments = Attachments(on_end=self._release)
        self.log = EventLog()
        self.outcomes = Outcomes()
        self.settings = Settings(self.attachments, self.outcomes)
        self.agent = AgentSlot()
        self.state = SavedState()
        self.turns = TurnQueue(self.log, self.outcomes)
        self.readers_if_any: Readers | None = None
        self.optional_parts = _NO_PARTS
        """The optional parts that have been made, by name. The dict is replaced, never changed."""
        self.stored: Record | None = None
        """The record as the store has it, or None if it has none."""

    @property
    def readers(self) -> Readers:
        """This part comes and goes like the optional ones, but nearly every turn has a reader.

        It is kept apart from them, so that such a turn need not look at them after each message.
        """
        if self.readers_if_any is None:
            self.readers_if_any = Readers(self.log, self.outcomes, self.open_questions)
        return self.readers_if_any

    @OptionalPart
    def reloads(self) -> Reloads:
        return Reloads(self.outcomes)

    @OptionalPart
    def questions(self) -> Questions:
        return Questions(self.log, self.outcomes)

    @OptionalPart
    def holds(self) -> Holds:
        return Holds()

    @OptionalPart
    def family(self) -> Family:
        return Family()

    @OptionalPart
    def sleeps(self) -> Sleeps:
        return Sleeps()

    @OptionalPart
    def attempts(self) -> Attempts:
        return Attempts()

    @OptionalPart
    def steps(self) -> Steps:
        return Steps(self.log)

    @OptionalPart
    def turn_listings(self) -> TurnListings:
        return TurnListings()

    @OptionalPart
    def schedules(self) -> Schedules:
        return Schedules()

    def drop_unused_parts(self) -> None:
        if self.readers_if_any and not self.readers_if_any.in_use:
            self.readers_if_any = None
        if self.agent.attempts and self.turns.running_id:
            return  # Each step of a durable turn looks at nearly all of them.
        if parts := self.optional_parts:
            in_use = {name: part for name, part in parts.items() if part.in_use}
            self.optional_parts = in_use or _NO_PARTS

    def set_identity(self, step: Step, identity: Identity) -> None:
        self.identity = step.identity = identity

    def start_over(self, step: Step, phase: Phase) -> None:
        """Forget the incarnation. The deferred messages stay, for whatever has the key next."""
        self._free_memory()
        self.context.inbox.remove_session(self.identity.tenant, self.identity.key)
        self.deferred.forget_query()
        step.identity = Identity(self.identity.tenant, self.identity.key)
        self._new_parts(step.identity, phase)

    def dispose(self) -> None:
        """Free the session's memory now. Some parts refer back to it, which would delay that."""
        self._free_memory()
        del self.attachments, self.settings, self.readers_if_any

    def _free_memory(self) -> None:
        self.log.free_memory(self.context)
        self.state.free_memory(self.context, self.identity.id)

    # What follows from several parts. Much of this runs after every message, so it does not make
    # the optional parts only to find them empty.

    @property
    def is_reloading(self) -> bool:
        return bool(self.optional_parts) and self.reloads.in_use

    @property
    def has_work(self) -> bool:
        """Nothing is reaped while this is true."""
        if self.turns.in_use or self.is_reloading:
            return True
        return bool(self.optional_parts) and (self.holds.in_use or self.family.child_working)

    @property
    def is_active(self) -> bool:
        """Whether the next supervisor must load the session unasked, unless it is dormant."""
        return self.agent.id is not None or self.has_work or self.closes_if_left

    @property
    def is_kept_for_a_schedule(self) -> bool:
        """Without a store, reaping closes a session and its children, with their schedules."""
        if self.context.durable or not self.optional_parts:
            return False
        return self.schedules.in_use or self.family.child_scheduled

    @property
    def closes_if_left(self) -> bool:
        return self.attachments.owned and self.settings.on_disconnect == "close"

    @property
    def agent_waits(self) -> bool:
        """The agent waits for a reader, an answer, a time or a child, so it has not stalled."""
        if self.agent.held_back:
            return True
        if not self.optional_parts:
            return False
        return bool(self.questions.open or self.sleeps.until or self.family.child_working)

    @property
    def only_waits(self) -> bool:
        """A durable turn is waiting, here or in a descendant, which may go on for days."""
        if not self.optional_parts:
            return False
        here = self.turns.is_waiting or self.attempts.waiting_since is not None
        return here or self.family.child_waiting

    @property
    def is_dormant(self) -> bool:
        """All its work is a suspended turn that is not due, so it needs no slot and no memory."""
        if not self.turns.is_waiting or self.agent.id or self.is_reloading:
            return False
        other_work = self.holds.in_use or self.family.child_working
        return self.attempts.suspended and not self.attempts.due and not other_work

    @property
    def can_unload(self) -> bool:
        """Whether the actor can be dropped, and be made again when the key is next used."""
        if self.attachments.bindings or self.deferred.messages or self.deferred.query:
            return False
        if self.lifecycle.phase != "hibernated":
            return self.lifecycle.phase in ("absent", "loading")
        at_rest = self.is_dormant or not self.lifecycle.working
        if self.attachments.expecting_owners or self.wake_at() <= self.context.unix():
            at_rest = False
        if self.optional_parts and (self.family.children or self.family.search):
            at_rest = False
        return self.context.handing_over or (self.context.durable and at_rest)

    def open_questions(self) -> list[bytes]:
        return [question.data for question in self.questions.open.values()]

    def _release(self, binding: Binding, for_good: bool) -> None:
        """Free what a binding held. A client that attaches again asks for it again."""
        self.readers.release(binding)
        self.turns.release(binding)
        self.holds.release(binding)
        if for_good:
            self.reloads.release(binding)

    # Deadlines.

    def deadline(self) -> Deadline:
        first = NEVER
        for due in self.deadlines():
            if due[0] < first[0]:
                first = due
        return first

    def deadlines(self) -> Iterator[Deadline]:
        policy, lifecycle, attachments = self.context.policy, self.lifecycle, self.attachments
        kept = attachments.owned or self.settings.on_disconnect == "keep"
        ownerless_since = None if kept else attachments.ownerless_since

        if lifecycle.phase != "awake" or not self.is_kept_for_a_schedule:
            yield from lifecycle.deadlines(policy, self.deferred.query is not None, ownerless_since)
        if self.agent.phase == "ready":
            yield from self.turns.deadlines(policy, self.agent_waits)
        else:
            yield from self.agent.deadlines(policy)
        if self.context.drain_until is not None:
            yield from self._drain_deadlines(self.context.drain_until)
        if lifecycle.phase != "closing" and attachments.expecting_owners:
            yield attachments.return_deadline(policy)
        if self.readers_if_any:
            yield from self.readers.deadlines(policy)
        if self.optional_parts:
            yield from self.questions.deadlines(policy)
            yield from self.holds.deadlines(policy)
            yield from self.family.deadlines(policy)
            hurry = self.agent.retiring or (self.context.draining and self.context.durable)
            may_suspend = self.turns.can_be_stopped and not self.holds.in_use
            yield from self.attempts.deadlines(policy, may_suspend, hurry)
            # A supervisor that is shutting down leaves the firings to the next one.
            may_fire = lifecycle.phase != "closing" and not self.context.draining
            for unix, cause, subject in self._unix_deadlines(may_fire):
                yield self.context.clock_time(unix), cause, subject

    def wake_at(self, with_schedules: bool = True) -> float:
        """The Unix time of the earliest deadline that holds even if the session is not loaded."""
        if not self.optional_parts:
            return math.inf
        return min((due[0] for due in self._unix_deadlines(with_schedules)), default=math.inf)

    def _unix_deadlines(self, with_schedules: bool = True) -> Iterator[Deadline]:
        yield from self.questions.unix_deadlines(self.context.policy)
        yield from self.sleeps.unix_deadlines()
        yield from self.attempts.unix_deadlines(may_time_out=self.turns.can_be_stopped)
        if with_schedules:
            yield from self.schedules.unix_deadlines()

    def _drain_deadlines(self, drain_until: float) -> Iterator[Deadline]:
        idle = self.lifecycle.phase == "awake" and not (self.turns.is_busy or self.is_reloading)
        if (since := self.attempts.forced_since) is not None:
            if self.agent.phase == "ready":
                yield after(since, self.context.policy.kill_after), "kill_after", None
        elif self.turns.is_busy and self.turns.can_be_stopped:
            yield drain_until, "drain", None
        elif idle and not self.context.store_error:
            yield drain_until, "idle in drain", None
