"""`Reloads`: the requests to replace the agent, with a new config or with the same one.

They are carried out one at a time, between turns and ahead of queued turns. They are not stored:
a client whose reload is cut short by a restart sends it again.
"""

from msgspec import Struct

from remoor.actors.messages import Call, Peer
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.step import Step
from remoor.protocol.client import Reconfigure
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check, merge

MAX_RELOADS = 64


class Reload(Struct):
    peer: Peer
    request: Reconfigure
    config: bytes | None = None
    """The config for the new agent. It is None until the reload begins."""
    agent: str | None = None
    """The new agent, once it has been launched."""


class Reloads(Struct):
    outcomes: Outcomes
    queue: list[Reload] = []

    @property
    def in_use(self) -> bool:
        return bool(self.queue)

    @property
    def under_way(self) -> Reload | None:
        return self.queue[0] if self.queue and self.queue[0].config is not None else None

    def add(self, step: Step, peer: Peer, request: Reconfigure, has_turn: bool) -> None:
        for reload in self.queue:
            if (reload.peer.client, reload.request.id) == (peer.client, request.id):
                reload.peer, reload.request = peer, request  # The reply goes to the retry.
                return
        if has_turn and request.if_busy == "reject":
            why = f"session {step.identity.key!r} is running a turn; pass if_busy='queue'"
            raise RemoorError("busy", why)
        if len(self.queue) >= MAX_RELOADS:
            raise RemoorError("capacity", f"{MAX_RELOADS} reloads are waiting; try again later")
        step.context.check_takes_work(peer, step.now)
        self.queue.append(Reload(peer, request))

    def begin(self, step: Step, config: bytes) -> None:
        """Work out the first reload's config from the present one. Raises if there is none."""
        request = self.queue[0].request
        if request.config is not None:
            config = merge(config, request.config) if request.merge else request.config
            if request.merge:
                check(config, step.policy.value_bytes)
        self.queue[0].config = config

    def launched(self, agent: str) -> None:
        self.queue[0].agent = agent

    def complete(self, step: Step, error: str | None = None) -> None:
        reload = self.queue.pop(0)
        self.outcomes.complete(step, reload.peer, reload.request, error)

    def refuse_first(self, step: Step, error: RemoorError) -> None:
        reload = self.queue.pop(0)
        step.refuse(Call(reload.peer, reload.request), error)

    def release(self, binding: Binding) -> None:
        """Drop the reloads that a handle asked for and that have not begun."""
        handle = (binding.peer.client, binding.handle)
        self.queue = [
            reload
            for reload in self.queue
            if reload.config is not None or (reload.peer.client, reload.request.handle) != handle
        ]
