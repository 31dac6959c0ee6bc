"""Counts for metrics. Their labels come from fixed sets, never from users."""

from collections import Counter
from dataclasses import dataclass, field

from remoor.actors.effects import Note


@dataclass
class Stats:
    """Counters since the supervisor started, then gauges."""

    reaps: Counter[str] = field(default_factory=Counter)
    turns: Counter[str] = field(default_factory=Counter)
    turns_started: int = 0
    queue_seconds: float = 0
    agent_restarts: int = 0
    worker_restarts: int = 0

    sessions: Counter[str] = field(default_factory=Counter)
    connections: int = 0
    queued_turns: int = 0
    mailbox_depth: int = 0
    loop_delay: float = 0

    def count(self, note: Note) -> None:
        match note.event:
            case "turn started":
                self.turns_started += 1
                self.queue_seconds += note.fields["waited"]
            case "turn ended":
                self.turns[note.fields["status"]] += 1
            case "session reaped":
                self.reaps[note.fields["reason"]] += 1
            case "agent lost":
                self.agent_restarts += 1
