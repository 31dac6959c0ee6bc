"""`AgentSlot`: the one agent that a session may have, and what lasts from one agent to the next.

An agent numbers its signals, and its worker keeps each until the session acknowledges it with
`Allow`. That gives flow control, because an agent waits once a window of signals is unacknowledged.
It also gives recovery, because a session that was loaded again asks for the signals after the last
one that it stored.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from remoor.actors.effects import AgentLost, Discard, Kill, Launch, Reclaim
from remoor.actors.messages import Blame
from remoor.actors.session.parts.deadline import KILL_TIMEOUT, Deadline, after
from remoor.actors.session.parts.restart_budget import FULL_BUDGET, RestartBudget
from remoor.actors.session.record import Record, StoredAgent
from remoor.actors.session.step import Step
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import KIB, Policy

Phase = Literal["none", "starting", "ready", "stopping", "killed"]

TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    ("none", "launch"): "starting",
    ("starting", "started"): "ready",
    ("starting", "stop"): "stopping",
    ("starting", "gone"): "none",
    ("ready", "stop"): "stopping",
    ("ready", "kill"): "killed",
    ("ready", "gone"): "none",
    ("stopping", "kill"): "killed",
    ("stopping", "gone"): "none",
    ("killed", "gone"): "none",
}

MAX_WINDOW = 256 * KIB


class AgentSlot(Struct, gc=False):
    generation: int = 0
    """How many agents the session has had."""
    restarts: RestartBudget = FULL_BUDGET

    phase: Phase = "none"
    since: float = 0
    id: str | None = None
    """`<incarnation>.<generation>`, or None if there is no agent."""
    pid: int | None = None
    worker: str = ""
    attempts: int = 0
    """If the agent is durable, how many failed attempts in a row end one of its turns."""
    stop_reason: str = ""
    retiring: bool = False
    """The agent is to be replaced as soon as it is idle, because its worker is going."""
    outdated: bool = False
    """The session has been rewound, and what this agent saves while it stops would undo that."""

    last_signal_seq: int = 0
    window: int = 0
    unacked_bytes: int = 0
    held_back: bool = False
    """The agent's window is being withheld, because a reader is behind."""

    # Starting.

    def launch(
        self, step: Step, config: bytes, state: bytes, records: Sequence[w.StepRecord] = ()
    ) -> str:
        self._move(step, "launch")
        me = step.identity
        self.generation += 1
        self.id, self.window = f"{me.id}.{self.generation}", _window(step)
        start = w.Start(self.id, me.key, me.tenant, config, state, self.window, step.agent_name)
        start.records = list(records)
        step.effects.append(Launch(start, (*me.lineage, me.id), self.restarts.needs_own_worker))
        return self.id

    def started(self, step: Step, signal: w.Started) -> None:
        self.pid, self.worker, self.attempts = signal.pid, signal.worker, signal.attempts
        if self.phase == "starting":
            self._move(step, "started")
            step.note("agent started", pid=signal.pid)

    def reclaim(self, step: Step) -> None:
        """Go on with the agent of a session that was loaded, from the last stored signal."""
        assert self.id is not None
        me = step.identity
        self.retiring = True  # Its worker may run the code of an earlier supervisor.
        step.effects.append(Reclaim(self.id, self.worker, me.tenant, (*me.lineage, me.id)))
        if self.phase == "killed":
            step.effects.append(Kill(self.id))
            return
        step.effects.append(w.Allow(self.id, self.last_signal_seq, self.window, resend=True))
        if self.phase == "stopping":
            step.effects.append(w.Stop(self.id, self.stop_reason))

    # Signals.

    def accept(self, signal: w.Signal) -> bool:
        """Count a signal if it is the next one of the present agent. Any other must be ignored."""
        if signal.agent != self.id or self.phase == "killed":
            return False
        if signal.n != self.last_signal_seq + 1:
            return False
        self.last_signal_seq = signal.n
        self.unacked_bytes += w.weight(signal)
        return True

    def has_missed_signals_before(self, signal: w.Signal) -> bool:
        """Whether earlier signals are missing, as they can be just after a failed step."""
        is_listening = signal.agent == self.id and self.phase != "killed" and bool(self.worker)
        return is_listening and signal.n > self.last_signal_seq + 1

    def acknowledge(self, step: Step, hold_back: bool) -> None:
        """Give the agent its window back. An agent that is on its way out is never held back."""
        assert self.id is not None
        self.held_back = hold_back and self.phase == "ready"
        if not self.held_back:
            self.unacked_bytes, self.window = 0, _window(step)
            step.effects.append(w.Allow(self.id, self.last_signal_seq, self.window))

    @property
    def needs_acknowledgement(self) -> bool:
        return 0 < self.window <= 2 * self.unacked_bytes

    # Stopping.

    def retire(self) -> None:
        self.retiring = True

    def stop(self, step: Step, reason: str) -> None:
        """Ask the agent to close, unless it has been asked. It must not be running a turn."""
        if self.id and self.phase in ("starting", "ready"):
            self._move(step, "stop")
            self.stop_reason = reason
            step.effects.append(w.Stop(self.id, reason))

    def dismiss(self, step: Step) -> None:
        """Stop the agent, if there is one, and keep nothing that it saves from now on."""
        self.outdated = self.id is not None
        self.stop(step, "reload")

    def kill(self, step: Step) -> None:
        assert self.id is not None
        self._move(step, "kill")
        step.note("agent killed", reason="it did not stop within kill_after")
        step.effects.append(Kill(self.id))

    def stopped(self, step: Step) -> None:
        step.note("agent stopped", reason=self.stop_reason or "it could not start")
        self._clear(step)

    def lost(self, step: Step, reason: str, blame: Blame) -> None:
        step.effects.append(AgentLost())
        step.note("agent lost", reason=reason, blame=blame)
        self._clear(step)

    def discard(self, step: Step) -> None:
        assert self.id is not None
        step.effects.append(Discard(self.id))
        self._clear(step)

    # Restarts.

    def count_crash(self, step: Step, blame: Blame) -> None:
        self.restarts = self.restarts.after_crash(step, blame)

    def reset_restarts(self) -> None:
        self.restarts = FULL_BUDGET

    def not_served(self, step: Step) -> RemoorError | None:
        if step.context.serves(step.identity.agent_name):
            return None
        return RemoorError(
            "unavailable",
            f"session {step.identity.key!r} belongs to the agent {step.agent_name!r}, which is no"
            " longer served; it can only be read or closed until that agent is back",
        )

    def launch_refusal(self, step: Step) -> RemoorError | None:
        """Why no agent can be started for a turn now, if that is so."""
        if refusal := self.not_served(step):
            return refusal
        if step.now >= self.restarts.blocked_until:
            return None
        return RemoorError(
            "unavailable",
            f"the agent of {step.identity.key!r} keeps crashing (max_restarts); fix it and reload"
            " the session, or wait for restart_window to pass",
        )

    def deadlines(self, policy: Policy) -> Iterator[Deadline]:
        if self.phase == "starting":
            yield after(self.since, policy.start_timeout), "start_timeout", None
        elif self.phase == "stopping":
            yield after(self.since, policy.kill_after), "kill_after", None
        elif self.phase == "killed":
            yield self.since + KILL_TIMEOUT, "killed", None

    def save(self, record: Record) -> None:
        record.generation = self.generation
        self.restarts.save(record)
        if self.id and self.phase != "none":
            record.agent = StoredAgent(
                id=self.id,
                phase=self.phase,
                window=self.window,
                pid=self.pid,
                worker=self.worker,
                stop_reason=self.stop_reason,
                last_signal_seq=self.last_signal_seq,
                outdated=self.outdated,
                attempts=self.attempts,
            )

    def load(self, step: Step, record: Record) -> None:
        self.generation = record.generation
        self.restarts = RestartBudget.load(step, record)
        if agent := record.agent:
            self.id, self.phase, self.since = agent.id, agent.phase, step.now
            self.pid, self.worker, self.stop_reason = agent.pid, agent.worker, agent.stop_reason
            self.last_signal_seq, self.window = agent.last_signal_seq, agent.window
            self.outdated = agent.outdated
            self.attempts = agent.attempts

    def _move(self, step: Step, cause: str) -> None:
        self.phase, self.since = TRANSITIONS[self.phase, cause], step.now

    def _clear(self, step: Step) -> None:
        self._move(step, "gone")
        self.id = self.pid = None
        self.worker = self.stop_reason = ""
        self.last_signal_seq = self.window = self.unacked_bytes = self.attempts = 0
        self.retiring = self.held_back = self.outdated = False


def _window(step: Step) -> int:
    return max(int(min(MAX_WINDOW, step.context.log_share / 4)), 1)
