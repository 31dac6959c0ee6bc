"""`Lifecycle`: the phase of a session, its capacity slot, and when it is reaped."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from remoor.actors.effects import Effect
from remoor.actors.messages import Call, RequestSlot, SlotStatus
from remoor.actors.session.parts.deadline import REPLY_TIMEOUT, Deadline, after
from remoor.actors.session.parts.deferred import MAX_DEFERRED
from remoor.actors.session.record import Record
from remoor.actors.session.step import Step
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy, backoff

Phase = Literal[
    "loading", "absent", "creating", "awake", "hibernating", "hibernated", "waking", "closing"
]

TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    ("loading", "not stored"): "absent",
    ("loading", "stored as inactive"): "hibernated",
    ("loading", "stored as active"): "awake",
    ("absent", "must ask the cluster"): "loading",
    ("absent", "open"): "creating",
    ("creating", "refused"): "absent",
    ("creating", "slot granted"): "awake",
    ("awake", "hibernate"): "hibernating",
    ("awake", "close"): "closing",
    ("hibernating", "agent stopped"): "hibernated",
    ("hibernating", "close"): "closing",
    ("hibernated", "work"): "waking",
    ("hibernated", "close"): "closing",
    ("waking", "slot granted"): "awake",
    ("waking", "refused"): "hibernated",
    ("waking", "close"): "closing",
    ("closing", "all stopped"): "absent",
}

FIRST_WAKE_RETRY = 0.25
MAX_WAKE_RETRY = 10


class Opening(Struct):
    """A creation or a wake-up that is under way."""

    call: Call | None
    """The request that caused it, which is refused if it fails. None if a turn is due."""
    remaining: list[Effect]
    """What must still be asked for, one at a time, before the slot."""
    slot_requested: bool = False


class Lifecycle(Struct, gc=False):
    phase: Phase
    since: float = 0
    """When the phase began, or the load was asked for."""
    opening: Opening | None = None
    close_reason: str | None = None
    close_calls: tuple[Call, ...] = ()
    """The `Close` requests that are answered when the session has closed."""
    leased_with: str | None = None
    """In a cluster: the key whose family's lease the session joined when it was loaded."""
    loaded_in_drain: bool = False
    """In a cluster, this means that the session cannot go to another node: there is none, or its
    family is still here. A draining node sends every other key away when it is asked to load it."""
    loaded_for: str | None = None
    """In a cluster: the `Open` that the load found not to have been served before."""

    has_slot: bool = False
    evictable: bool = False
    kept: bool = False
    """These three are what the directory was last told."""

    wake_refusals: int = 0
    wake_again_at: float | None = None
    """When to ask again, after there was no slot for a turn that is due."""

    working: bool = False
    waiting: bool = False
    """Its work is a durable turn that waits, as its parent has been told."""
    idle_since: float = 0
    last_active: float = 0
    """A Unix time, for `SessionInfo`."""
    inactive_since: float | None = None
    """The Unix time from which `retention` counts, or None while the session is active."""

    @property
    def exists(self) -> bool:
        return self.phase not in ("loading", "absent", "creating")

    def move(self, step: Step, cause: str) -> None:
        self.phase, self.since = TRANSITIONS[self.phase, cause], step.now
        self.opening = None

    # Loading, creating and waking.

    def begin_loading(self, step: Step, leased_with: str) -> None:
        self.since, self.leased_with = step.now, leased_with
        self.loaded_in_drain = step.context.draining

    def found_absent(self, step: Step, unserved_call: str | None) -> None:
        self.move(step, "not stored")
        self.loaded_for = unserved_call

    def begin_opening(self, step: Step, call: Call | None, needs: list[Effect]) -> None:
        self.move(step, "open" if self.phase == "absent" else "work")
        self.opening = Opening(call, needs)

    def next_need(self, step: Step) -> Effect | None:
        """Return what the opening must ask for next. If nothing else is left, ask for the slot."""
        assert self.opening is not None
        if self.opening.remaining:
            return self.opening.remaining.pop(0)
        self.opening.slot_requested = True
        step.tell_directory(RequestSlot(step.identity.tenant, step.identity.key))
        return None

    @property
    def waits_for_slot(self) -> bool:
        return self.opening is not None and self.opening.slot_requested

    def slot_granted(self, step: Step) -> None:
        if self.phase == "creating":
            self.last_active = step.context.unix()
        self.move(step, "slot granted")
        self.has_slot, self.idle_since = True, step.now
        self.wake_refusals, self.wake_again_at = 0, None

    def wake_refused(self, step: Step) -> None:
        pause = backoff(FIRST_WAKE_RETRY, MAX_WAKE_RETRY, self.wake_refusals)
        self.wake_again_at, self.wake_refusals = step.now + pause, self.wake_refusals + 1

    def may_wake_again(self) -> None:
        self.wake_again_at = None

    # Closing.

    def begin_closing(self, step: Step, reason: str) -> None:
        self.move(step, "close")
        self.close_reason = reason

    def reply_when_closed(self, call: Call) -> None:
        if len(self.close_calls) >= MAX_DEFERRED:
            raise RemoorError("capacity", "the session is closing, and too many wait for that")
        self.close_calls += (call,)

    # The slot.

    def update_slot(self, step: Step, needed: bool, keep: bool) -> None:
        """Tell the directory if the session has given up its slot, or would now give it up."""
        if self.phase == "awake":
            has_slot, evictable = True, not needed and not self.working
        else:  # A session keeps its slot until its agent has stopped.
            has_slot, evictable = self.has_slot and self.phase in ("hibernating", "closing"), False
        kept = evictable and keep and step.context.durable
        if has_slot != self.has_slot or evictable != self.evictable or kept != self.kept:
            self.report_slot(step, has_slot, evictable, kept)

    def report_slot(
        self, step: Step, has_slot: bool, evictable: bool = False, kept: bool = False
    ) -> None:
        self.has_slot, self.evictable, self.kept = has_slot, evictable, kept
        me = step.identity
        step.tell_directory(SlotStatus(me.tenant, me.key, has_slot, evictable, kept))

    # Work and idleness.

    def set_working(self, step: Step, working: bool) -> None:
        self.working, self.idle_since = working, step.now
        self.record_activity(step)

    def restart_idle_time(self, step: Step) -> None:
        self.idle_since = step.now

    def set_waiting(self, waiting: bool) -> None:
        self.waiting = waiting

    def record_activity(self, step: Step) -> None:
        self.last_active = step.context.unix()

    def restart_retention(self, step: Step, active: bool = False) -> None:
        self.inactive_since = None if active else step.context.unix()

    def deadlines(
        self, policy: Policy, waits_for_store: bool, ownerless_since: float | None
    ) -> Iterator[Deadline]:
        """`ownerless_since` is None if the session has an owner, or is to be kept without one."""
        if self.opening or (self.phase == "loading" and waits_for_store):
            yield self.since + REPLY_TIMEOUT, "opening", None
        elif self.phase in ("hibernating", "closing") and waits_for_store:
            yield self.since + REPLY_TIMEOUT, "query", None
        elif self.phase == "hibernated" and self.wake_again_at is not None:
            yield self.wake_again_at, "wake again", None
        elif self.phase == "awake" and not self.working:
            yield after(self.idle_since, policy.ttl), "ttl", None
            if ownerless_since is not None:
                yield after(max(self.idle_since, ownerless_since), policy.grace), "grace", None

    def save(self, record: Record) -> None:
        record.last_active, record.inactive_since = self.last_active, self.inactive_since

    def load(self, step: Step, record: Record, has_work: bool) -> None:
        active = record.inactive_since is None and not record.dormant
        self.move(step, "stored as active" if active else "stored as inactive")
        self.last_active, self.inactive_since = record.last_active, record.inactive_since
        self.working, self.idle_since = has_work, step.now
