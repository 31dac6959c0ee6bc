"""One worker, as the supervisor sees it: a link, a tree of processes, and the agents on it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from remoor._link.channel import Channel
from remoor._link.link import Link
from remoor._link.tunnel import Tunnels
from remoor._log import handle_worker_record, log
from remoor.actors.messages import Blame, Evacuate, Lost
from remoor.actors.runtime import Actor
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.link import Ping
from remoor.supervisor.transport.frontend import Admission

PING_SECONDS = 1.0
"""How long a worker with a stuck agent has to show that its event loop still runs."""
EXIT_SECONDS = 1.0
"""How long a worker whose link has closed has to finish exiting, before it is killed."""
MAX_ABANDONED = 64
"""A worker is killed once this many of its agents were stuck, since each may still be running."""

Phase = Literal["importing", "running", "exiting", "dead"]
"""How far a worker's life has come. A new worker starts as importing, an adopted one as running.

importing  It is loading the agent's code. Agents that are placed on it wait.
running    It runs agents.
exiting    It takes no more messages, but its keeper has yet to report that its tree is dead.
dead       It is gone, or has been left to a successor.
"""

TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    ("importing", "imported"): "running",
    ("importing", "told to end"): "exiting",
    ("importing", "link closed"): "exiting",
    ("importing", "gone"): "dead",
    ("running", "told to end"): "exiting",
    ("running", "link closed"): "exiting",
    ("running", "gone"): "dead",
    ("exiting", "told to end"): "exiting",
    ("exiting", "gone"): "dead",
}
"""A worker's link and its keeper report independently, so an event can arrive after the phase in
which it meant something. An event that is not listed for the present phase is ignored."""

Role = Literal["pooled", "dedicated", "standby", "retiring", "outdated"]
"""What the pool uses a worker for.

pooled     It takes new agents.
dedicated  It belongs to one session.
standby    It is importing new code, and will replace a pooled worker if that succeeds.
retiring   An agent is stuck in it. It ends when its other agents have finished their turns.
outdated   It runs old code, and ends in the same way.
"""


class Tree(Protocol):
    """A worker's process and its descendants, which are controlled through their keeper."""

    pid: int | None
    """The keeper's, if it is known."""

    def kill(self) -> None: ...
    def lease(self, deadline: float) -> None: ...
    def release(self) -> None: ...


class Connect(Protocol):
    """Starts a worker, or reconnects to one that is running.

    A worker inside a supervisor's process has no tree, and so cannot be killed.
    """

    def __call__(
        self, name: str, *, on_output: Callable[[str], None], on_exit: Callable[[str], None]
    ) -> tuple[Channel, Tree | None]: ...


class Owner(Protocol):
    """What a worker needs of its pool."""

    agent_attempts: dict[str, int]
    recovering: bool

    def accept(self, channel: Channel, admission: Admission) -> None: ...
    def worker_changed(self, worker: "Worker") -> None: ...
    def agent_left(self, worker: "Worker", agent: str, placement: "Placement") -> None: ...


@dataclass(slots=True)
class Placement:
    """One agent on a worker. `actor` is its session."""

    actor: Actor
    tenant: str
    lineage: tuple[str, ...]
    """The incarnations of the session's ancestors, and last its own."""
    busy: bool = True
    """Whether it is starting or in a turn, which makes it a suspect if the worker dies."""
    reloading: bool = False
    """Whether it was told to stop so that its session can start a fresh agent."""
    unsent: tuple[w.Command, ...] = ()
    """The commands that wait for the worker to finish importing."""


class Worker:
    """Passes messages between a worker and its agents' sessions, and tells them if it dies."""

    def __init__(self, pool: Owner, name: str, connect: Connect, role: Role, phase: Phase) -> None:
        self.name = name
        self.role = role
        self.phase = phase
        self.placements: dict[str, Placement] = {}
        self.pid: int | None = None
        self.imported = phase == "running"
        """Whether it got through its import. Unlike the phase, this still shows once it is dead."""
        self.failed_imports: dict[str, str] = {}
        """Of several agents, those that it could not load, by name, each with the reason."""
        self.exit_reason: str | None = None
        """Why it was killed or died, in the words that its turns' errors will have."""
        self.stuck_count = 0
        """How many of its agents have ever failed to stop when they were asked to."""
        self._pool = pool
        self._loop = asyncio.get_running_loop()
        self._stuck: list[str] = []
        """The stuck agents that wait for the answer to a ping."""
        self._kill_timer: asyncio.TimerHandle | None = None
        self._last_stopped: tuple[Actor, w.Stopped] | None = None
        channel, self.tree = connect(name, on_output=self._printed, on_exit=self._exited)
        self.link = Link(channel, w.FROM_WORKER, self._receive, self._link_lost)
        self.link.on_ack = self._abandon_stuck_agents
        self._tunnels = Tunnels(self.link, self._tunnel_opened)

    @property
    def alive(self) -> bool:
        return self.phase in ("importing", "running")

    @property
    def open(self) -> bool:
        """Whether new agents may be placed on it."""
        return self.alive and self.role == "pooled"

    def set_up(self, setup: w.Setup, timeout: float | None) -> None:
        """Have a new worker import the agent, and kill it if that takes over `timeout` seconds."""
        self.link.send(setup)
        if timeout is not None:
            self._kill_in(timeout, "the agent was not loaded within start_timeout")

    def send(self, command: w.Command) -> None:
        placement = self.placements[command.agent]
        if type(command) is w.Run:
            placement.busy = True
        elif type(command) is w.Stop:
            placement.reloading = command.reason == "reload"
        if self.imported:
            self.link.send(command)
        elif type(command) is w.Stop:
            # The worker has not heard of this agent, and could not answer before its import ends.
            # If the session had to wait for that, it would have the worker killed as stuck.
            self._agent_stopped(w.Stopped(command.agent, 1, None))
        else:
            placement.unsent += (command,)

    def kill_agent(self, agent: str) -> None:
        """Get rid of an agent that was asked to stop, and has not.

        That takes killing the whole worker. But if the worker has other agents and still answers
        a ping, the stuck agent is only abandoned for now, so that the others can finish.
        """
        if not self.imported:
            self._lose(agent, "its worker was still importing the agent", "none")
            return
        if agent in self._stuck:  # Counted twice, it could get the worker's other agents killed.
            return
        self._stuck.append(agent)
        if self.tree is None:
            self._abandon_stuck_agents()
            return
        self.stuck_count += 1
        has_no_others = len(self._stuck) == len(self.placements) and not self._pool.recovering
        if has_no_others or self.stuck_count >= MAX_ABANDONED:
            self.kill("its worker was killed, because an agent would not stop")
        elif self.alive and not self._kill_timer:
            self.link.send(Ping())
            self._kill_in(PING_SECONDS, "its worker was killed, because an agent blocked it")
            self._pool.worker_changed(self)

    def abandon(self, agent: str, why: str) -> None:
        """Fence one agent off. It counts as gone, although its code may still be running."""
        if agent in self.placements:
            self.link.send(w.Abandon(agent))
            self._lose(agent, why, "certain")

    def evacuate(self) -> None:
        """Ask each session to stop its agent here as soon as that agent is idle."""
        # While a ping is unanswered the worker may be blocked, and agents that were asked to stop
        # would be taken for stuck ones. The answer brings us here again.
        if not self._stuck:
            for agent, placement in self.placements.items():
                placement.actor.tell(Evacuate(agent))

    def kill(self, why: str) -> None:
        """Kill the worker and all its descendants. Its sessions are told `why` once it is dead."""
        if self.exit_reason or not self._move("told to end"):
            return
        self.exit_reason = why
        self.link.close(RemoorError(w.RETIRED, why))
        if self.tree:
            self.tree.kill()
            self._pool.worker_changed(self)
        else:
            self._exited(why)

    def ask_to_exit(self, why: str, timeout: float | None) -> None:
        """Let the worker leave its lifespan and run its exit handlers, for at most `timeout`."""
        if self.tree is None or self.placements:
            self.kill(why)
        elif self.alive and self._move("told to end"):
            self.exit_reason = why
            if self.imported and self.pid is None:  # It was adopted, so it may not know `Exit`.
                self.link.close(RemoorError(w.RETIRED, why))
            else:
                self.link.send(w.Exit())
            self._cancel_kill_timer()
            if timeout is not None:
                self._kill_timer = self._loop.call_later(timeout, self._exit_overdue)
            self._pool.worker_changed(self)

    def release(self) -> None:
        """Leave the worker running, for a successor."""
        self._move("gone")
        self.forget_agents()
        self._cancel_kill_timer()
        self.link.close()
        if self.tree:
            self.tree.release()

    def forget_agents(self) -> None:
        """Drop all that refers to the sessions of an epoch that has ended."""
        if self._stuck and self.alive:
            self._cancel_kill_timer()
        self.placements.clear()
        self._stuck.clear()
        self._tunnels.close_all()

    def _move(self, event: str) -> bool:
        """Change the phase as `TRANSITIONS` says. Return False if the event is to be ignored."""
        phase = TRANSITIONS.get((self.phase, event))
        self.phase = phase or self.phase
        return phase is not None

    def _receive(self, message: Any) -> None:
        kind = type(message)
        if kind is w.Ready:
            self._import_ended(message)
        elif kind is w.Tunnel:
            self._tunnels.receive(message)
        elif kind is w.Log:
            handle_worker_record(message.record)
        elif kind is w.Raised:
            fields = {"key": message.key, "tenant": message.tenant, "turn": message.turn}
            log.error("agent raised", **fields, exception=message.traceback)
        elif not (placement := self.placements.get(getattr(message, "agent", ""))):
            return
        elif kind is w.Absent:
            self._lose(message.agent, "its agent did not outlive the supervisor", "unknown")
        elif kind is w.Stopped and message.agent not in self._stuck:
            self._agent_stopped(message)
        else:
            if kind is w.Ended:
                placement.busy = False
            elif kind is w.Started:
                placement.busy, message.worker = False, self.name
                message.pid = self.pid or message.pid  # Its sessions then share one object.
            placement.actor.tell(message)

    def _import_ended(self, ready: w.Ready) -> None:
        self.pid = ready.pid
        if ready.error:
            self.kill(ready.error)
        elif self._move("imported"):
            self.imported, self.failed_imports = True, ready.failed_imports
            self._pool.agent_attempts.update(ready.attempts)
            for name, why in ready.failed_imports.items():
                log.warning("worker lacks an agent", pid=self.pid, agent=name, reason=why)
            self._cancel_kill_timer()
            for placement in self.placements.values():
                for command in placement.unsent:
                    self.link.send(command)
                placement.unsent = ()
            self._pool.worker_changed(self)

    def _agent_stopped(self, stopped: w.Stopped) -> None:
        was_alive = self.alive
        actor = self._remove(stopped.agent).actor
        if was_alive and self.phase == "exiting" and self.role == "dedicated":
            # The pool has just ended this worker, because it was this session's own. The session is
            # told only once the process has gone, so that no process outlives a closed session.
            self._last_stopped = actor, stopped
        else:
            actor.tell(stopped)

    def _abandon_stuck_agents(self) -> None:
        if not (self._stuck and self.alive):
            return
        self._cancel_kill_timer()
        stuck, self._stuck = self._stuck, []
        for agent in stuck:
            self.abandon(agent, "the agent would not stop")
        if self.role in ("retiring", "outdated"):
            self.evacuate()

    def _lose(self, agent: str, why: str, blame: Blame) -> None:
        self._remove(agent).actor.tell(Lost(agent, why, blame))

    def _remove(self, agent: str) -> Placement:
        self._tunnels.close_all(agent)
        placement = self.placements.pop(agent)
        self._pool.agent_left(self, agent, placement)
        return placement

    def _link_lost(self, why: RemoorError) -> None:
        if self.tree is None:
            self._exited("lost with its supervisor")
        elif self._move("link closed"):
            # A dying process closes its link before its keeper can read its exit status. Killing
            # it now would often replace the real cause of its death with our own SIGKILL.
            self._kill_in(EXIT_SECONDS, "its worker was killed, because its link had closed")
            self._pool.worker_changed(self)

    def _exited(self, how: str) -> None:
        if not self._move("gone"):
            return
        if self.exit_reason is None:
            log.warning("worker died", pid=self.pid, reason=how)
            self.exit_reason = f"its worker died ({how})"
        self.link.close()
        self._cancel_kill_timer()
        for agent, blame in self._blames().items():
            self._lose(agent, self.exit_reason, blame)
        if self._last_stopped:
            actor, stopped = self._last_stopped
            actor.tell(stopped)
        self._pool.worker_changed(self)

    def _blames(self) -> dict[str, Blame]:
        """Say of each agent whether it caused the worker's death.

        If some agents were stuck, it was one of those, and otherwise one of the busy ones. We are
        certain only if no other agent was running. A failed import is reported as certain to all
        who waited for it, because their sessions would otherwise try again for ever.
        """
        busy = {agent for agent, placement in self.placements.items() if placement.busy}
        certain = len(busy.union(self._stuck)) == 1 or not self.imported
        blame: Blame = "certain" if certain else "suspect"
        return {
            agent: blame if agent in (self._stuck or busy) else "none" for agent in self.placements
        }

    def _exit_overdue(self) -> None:
        assert self.tree is not None
        log.warning("worker killed", pid=self.pid, reason="it did not exit within kill_after")
        self.tree.kill()

    def _kill_in(self, seconds: float, why: str) -> None:
        self._cancel_kill_timer()
        self._kill_timer = self._loop.call_later(seconds, self.kill, why)

    def _cancel_kill_timer(self) -> None:
        if self._kill_timer:
            self._kill_timer.cancel()
            self._kill_timer = None

    def _tunnel_opened(self, agent: str, channel: Channel) -> None:
        """Serve an agent's own client, which acts for its session's tenant."""
        if placement := self.placements.get(agent):
            self._pool.accept(
                channel, Admission(Grant(placement.tenant), lineage=placement.lineage)
            )
        else:
            channel.close()

    def _printed(self, line: str) -> None:
        log.warning("worker printed", pid=self.pid, text=line)
