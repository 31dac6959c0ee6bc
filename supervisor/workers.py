"""One worker, as the supervisor sees it: a link, a process tree, and the agents on it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor._link.tunnel import Tunnels
from remoor._log import log
from remoor.actors.messages import Blame, Evacuate, Lost
from remoor.actors.runtime import Actor
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import Ping
from remoor.supervisor.frontend import Admission

PROBE_TIMEOUT = 1.0
"""For a worker with a wedged agent to show that its loop still runs."""


class Tree(Protocol):
    """A worker's processes, through their keeper."""

    def kill(self) -> None: ...
    def lease(self, deadline: float) -> None: ...
    def release(self) -> None: ...


class Connect(Protocol):
    """Starts a worker, or reaches one that runs. Without a tree it cannot be killed."""

    def __call__(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, Tree | None]: ...


class Owner(Protocol):
    """The pool."""

    def accept(self, channel: Channel, admission: Admission) -> None: ...
    def worker_changed(self, worker: "Worker") -> None: ...
    def agent_left(self, worker: "Worker", agent: str, seat: "Seat") -> None: ...


@dataclass(slots=True)
class Seat:
    actor: Actor
    tenant: str
    lineage: tuple[str, ...]
    busy: bool = True
    """Starting, or in a turn: a suspect if the worker dies."""
    reloading: bool = False


class Worker:
    def __init__(self, pool: Owner, name: str, connect: Connect) -> None:
        self.name = name
        self.seats: dict[str, Seat] = {}
        self.pid: int | None = None
        self.ready = False
        self.open = True
        """It takes new agents. One that does not is killed when its last agent leaves."""
        self.spoiled = False
        """It runs old code, or has a wedged agent."""
        self.death: str | None = None
        """Why it is dead or being killed."""
        self.dead = False
        self._pool = pool
        self._wedged: list[str] = []
        self._probe: asyncio.TimerHandle | None = None
        self._farewell: tuple[Actor, w.Stopped] | None = None
        channel, self.tree = connect(name, on_output=self._printed, on_exit=self._exited)
        self.link = Link(channel, w.FROM_WORKER, self._receive, self._link_lost)
        self.link.on_ack = self._responded
        self._tunnels = Tunnels(self.link, self._tunnel_opened)

    def send(self, command: w.Command) -> None:
        if type(command) is w.Run:
            self.seats[command.agent].busy = True
        elif type(command) is w.Stop:
            self.seats[command.agent].reloading = command.reason == "reload"
        self.link.send(command)

    def kill_agent(self, agent: str) -> None:
        """Kill the worker with it, unless the worker responds and has others to finish."""
        self._wedged.append(agent)
        if self.tree is None:
            self._responded()
        elif len(self.seats) == len(self._wedged):
            self.kill("its worker was killed, because an agent would not stop")
        elif not self._probe:
            self.open, self.spoiled = False, True
            self.link.send(Ping())
            why = "its worker was killed, because an agent blocked it"
            self._probe = asyncio.get_running_loop().call_later(PROBE_TIMEOUT, self.kill, why)
            self._pool.worker_changed(self)

    def abandon(self, agent: str, why: str) -> None:
        """Fence one agent off. It counts as gone, though its code may still run."""
        if seat := self.seats.get(agent):
            self.link.send(w.Abandon(agent))
            self._leave(agent)
            seat.actor.tell(Lost(agent, why, "certain"))

    def kill(self, why: str) -> None:
        if self.death:
            return
        self.death, self.open = why, False
        self.link.close(RemoorError(w.RETIRED, why))
        if self.tree:
            self.tree.kill()
            self._pool.worker_changed(self)
        else:
            self._exited(why)

    def release(self) -> None:
        """Leave it running, for a successor."""
        self.forget_agents()
        self.link.close()
        if self.tree:
            self.tree.release()

    def forget_agents(self) -> None:
        self.seats.clear()
        self._wedged.clear()
        self._tunnels.close_all()
        self._end_probe()

    def _receive(self, message: Any) -> None:
        kind = type(message)
        if kind is w.Ready:
            self._booted(message)
        elif kind is w.Tunnel:
            self._tunnels.receive(message)
        elif kind is w.Raised:
            fields = {"key": message.key, "tenant": message.tenant}
            log.error("agent raised", **fields, exception=message.traceback)
        elif not (seat := self.seats.get(getattr(message, "agent", ""))):
            return
        elif kind is w.Absent:
            self._leave(message.agent)
            seat.actor.tell(Lost(message.agent, "its agent did not outlive the supervisor", "none"))
        elif kind is w.Stopped and message.agent not in self._wedged:
            self._leave(message.agent)
            if self.death and not self.dead:  # It has stopped only once its process has gone too.
                self._farewell = seat.actor, message
            else:
                seat.actor.tell(message)
        else:
            if kind is w.Ended:
                seat.busy = False
            elif kind is w.Started:
                seat.busy, message.worker = False, self.name
            seat.actor.tell(message)

    def _booted(self, ready: w.Ready) -> None:
        self.pid = ready.pid
        if ready.error:
            self.kill(ready.error)
        else:
            self.ready = True
            self._pool.worker_changed(self)

    def _responded(self) -> None:
        if not self._wedged:
            return
        self._end_probe()
        wedged, self._wedged = self._wedged, []
        for agent in wedged:
            self.abandon(agent, "the agent would not stop")
        if self.spoiled:
            for agent, seat in self.seats.items():
                seat.actor.tell(Evacuate(agent))

    def _leave(self, agent: str) -> None:
        self._tunnels.close_all(agent)
        self._pool.agent_left(self, agent, self.seats.pop(agent))

    def _link_lost(self, why: RemoorError) -> None:
        if self.tree is None:
            self._exited("lost with its supervisor")
        else:  # Its keeper is about to say how it died, or else must see to that.
            self.open = False
            self.tree.kill()

    def _exited(self, how: str) -> None:
        if self.dead:
            return
        if self.death is None:
            log.warning("worker died", pid=self.pid, reason=how)
        self.death, self.dead, self.open = self.death or f"its worker died ({how})", True, False
        self.link.close()
        self._end_probe()
        busy = [agent for agent, seat in self.seats.items() if seat.busy or agent in self._wedged]
        for agent, seat in list(self.seats.items()):
            self._leave(agent)
            seat.actor.tell(Lost(agent, self.death, self._blame(agent, busy)))
        if self._farewell:
            self._farewell[0].tell(self._farewell[1])
        self._pool.worker_changed(self)

    def _blame(self, agent: str, busy: list[str]) -> Blame:
        if agent not in (self._wedged or busy):
            return "none"
        return "certain" if len(busy) == 1 or not self.ready else "suspect"

    def _end_probe(self) -> None:
        if self._probe:
            self._probe.cancel()
            self._probe = None

    def _tunnel_opened(self, agent: str, channel: Channel) -> None:
        if seat := self.seats.get(agent):
            self._pool.accept(channel, Admission(Grant(seat.tenant), lineage=seat.lineage))
        else:
            channel.close()

    def _printed(self, line: str) -> None:
        log.warning("worker printed", pid=self.pid, text=line)
