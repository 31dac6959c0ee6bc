"""`SessionActor`: a mailbox around the session's state machine."""

import math
from types import TracebackType

from remoor._log import log
from remoor.actors.effects import Effect, NodeServices, Tell
from remoor.actors.messages import CanUnload, Continue, Due
from remoor.actors.reaper import Arm
from remoor.actors.runtime import Actor
from remoor.actors.session import machine, recovery
from remoor.actors.session.session import Session
from remoor.protocol.worker import Output


class SessionActor(Actor):
    """There is one for each key in use. It outlives an incarnation if more mail is waiting."""

    def __init__(self, node: NodeServices, tenant: str, key: str) -> None:
        super().__init__(node.dispatcher)
        self.tenant = tenant
        self.session = Session(node.context, tenant, key)
        self._node = node
        self._armed_for = math.inf
        self._handled = 0

    def on_receive(self, message: object) -> None:
        self._handled += 1
        now = self._node.clock.now()
        if type(message) is Output and self._handled < self.mailbox.total:
            machine.take_output(self.session, message, now)
            return
        if type(message) is Due:
            self._armed_for = math.inf
        self._perform(machine.step(self.session, message, now))

    def on_failure(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert error is not None
        me = self.session.identity
        log.error("session crashed", key=me.key, tenant=me.tenant, exc_info=error)
        now = self._node.clock.now()
        self._perform(recovery.recover(self.session, error, now))

    def retire(self) -> None:
        super().retire()
        self.session.dispose()
        if self._armed_for < math.inf:
            self._node.reaper.tell(Arm(self, math.inf))

    def _perform(self, effects: list[Effect]) -> None:
        session, node = self.session, self._node
        # A deadline that has moved later is not armed again. The early `Due` finds nothing to do,
        # and its step arms the next. So a stream of outputs, each of which puts off the stall
        # deadline, sends the reaper nothing.
        if session.due_at < self._armed_for and not node.context.store_error:
            self._armed_for = session.due_at
            node.reaper.tell(Arm(self, session.due_at))
        if session.deferred.unfinished:
            self.mailbox.put_first(Continue())
        if not session.attachments.bindings and session.can_unload:
            me = session.identity
            effects.append(Tell(CanUnload(me.tenant, me.key, self._handled, session.wake_at())))
        if effects:
            node.perform(self, effects)
