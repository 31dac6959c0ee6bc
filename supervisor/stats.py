"""Counts for metrics. Their labels come from fixed sets, never from users."""

from collections import Counter
from dataclasses import dataclass, field

from remoor.actors.effects import AgentLost, Metric, SessionReaped, TurnEnded, TurnStarted


@dataclass
class Stats:
    """Counters since the supervisor started, then gauges."""

    reaps: Counter[str] = field(default_factory=Counter)
    turns: Counter[str] = field(default_factory=Counter)
    turns_started: int = 0
    queue_seconds: float = 0
    agent_restarts: int = 0
    worker_restarts: int = 0
    notifications_dropped: int = 0

    sessions: Counter[str] = field(default_factory=Counter)
    connections: int = 0
    queued_turns: int = 0
    mailbox_depth: int = 0
    loop_delay: float = 0

    def count(self, metric: Metric) -> None:
        match metric:
            case TurnStarted(queued_seconds=seconds):
                self.turns_started += 1
                self.queue_seconds += seconds
            case TurnEnded(status=status):
                self.turns[status] += 1
            case SessionReaped(reason=reason):
                self.reaps[reason] += 1
            case AgentLost():
                self.agent_restarts += 1
