"""The actor around a session's state: step, perform the effects, and arm the next deadline."""

import math
from types import TracebackType

from remoor._log import log
from remoor.actors.effects import Effect, Stage, Tell
from remoor.actors.messages import Due, Quiet
from remoor.actors.reaper import Arm
from remoor.actors.runtime import Actor
from remoor.actors.session import machine, record
from remoor.actors.session.deadline import deadline
from remoor.actors.session.folding import MAX_UNFOLDED, fold, unfold
from remoor.protocol.worker import Output


class SessionActor(Actor):
    """There is one per key in use. It outlives an incarnation if mail for the key is waiting."""

    def __init__(self, stage: Stage, tenant: str, key: str) -> None:
        super().__init__(stage.dispatcher)
        self.state = record.blank(stage.world, tenant, key)
        self._stage = stage
        self._armed = math.inf
        self._handled = 0
        self._folded = False

    def on_receive(self, message: object) -> None:
        self._handled += 1
        if self._folded:
            self._folded = False
            unfold(self.state)
        now = self._stage.clock.now()
        if type(message) is Output and self._handled < self.mailbox.total:
            machine.hear(self.state, message, now)  # The next message's step shows it.
            return
        if type(message) is Due:
            self._armed = math.inf
        self._conclude(machine.step(self.state, message, now))

    def on_failure(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        s = self.state
        log.error("session crashed", key=s.key, tenant=s.tenant, exc_info=error)
        try:
            effects = machine.crash(s, self._stage.clock.now())
        except Exception:
            log.exception("session could not be ended cleanly", key=s.key, tenant=s.tenant)
            effects, self.state = s.effects, record.blank(s.world, s.tenant, s.key)
        self._conclude(effects)

    def retire(self) -> None:
        super().retire()
        self._stage.lately_idle.pop(self, None)
        record.reset(self.state)
        if self._armed < math.inf:
            self._stage.reaper.tell(Arm(self, math.inf))

    def _conclude(self, effects: list[Effect]) -> None:
        s, stage = self.state, self._stage
        # A deadline that moves later is left armed: its early Due finds nothing, and arms the next.
        when = deadline(s, stage.world.policy)[0]
        if when < self._armed and not stage.world.store_error:
            self._armed = when
            stage.reaper.tell(Arm(self, when))
        if not s.bindings and machine.is_quiet(s):
            effects.append(Tell(Quiet(s.tenant, s.key, self._handled)))
        if effects:
            stage.perform(self, effects)
        if not s.working:
            stage.lately_idle[self] = None
            if len(stage.lately_idle) > MAX_UNFOLDED:
                stage.lately_idle.popitem(last=False)[0]._fold()

    def _fold(self) -> None:
        if not self.state.working:
            self._folded = True
            fold(self.state)
