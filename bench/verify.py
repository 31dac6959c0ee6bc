"""Checks that each event of a turn arrives once, in order and intact."""

import itertools
import time

from bench.agent import Event, Job, text_of

ENDLESS = 2**40
"""A number of events that no turn reaches: it is cancelled first."""

_job_ids = itertools.count()


class WrongResult(Exception):
    """A system did not deliver what it was asked for, so its speed means nothing."""


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise WrongResult(otherwise)


class Check:
    """One turn's job, and the judge of its events.

    `see` only notes a fault, because some peers swallow what a handler raises. `finish` raises it.
    """

    def __init__(self, events: int, size: int = 5, interval: float = 0) -> None:
        self.id = next(_job_ids)
        self.job = Job(id=self.id, events=events, size=size, interval=interval)
        self.text = text_of(self.job)
        self.seen = 0
        self.fault: str | None = None

    def see(self, event: Event) -> None:
        if event["n"] != self.seen or event["job"] != self.id or event["text"] != self.text:
            self.fault = self.fault or self._explain(event)
        self.seen += 1

    def finish(self, *, cut_short: bool = False) -> None:
        """Call it when the turn has ended. One that was cut short need only be right so far."""
        require(self.fault is None, f"job {self.id}: {self.fault}")
        wanted = self.job["events"]
        require(cut_short or self.seen == wanted, f"job {self.id}: {self.seen} of {wanted} events")

    def _explain(self, event: Event) -> str:
        if event["job"] != self.id:
            return f"got an event of job {event['job']}"
        if event["n"] < self.seen:
            return f"event {event['n']} came twice"
        if event["n"] > self.seen:
            return f"event {self.seen} was lost or overtaken by event {event['n']}"
        return f"event {self.seen} has the wrong text"


class PacedCheck(Check):
    """Also notes how long after it was due each event arrived. All processes share the clock."""

    def __init__(self, events: int, interval: float) -> None:
        super().__init__(events, interval=interval)
        self.delays: list[float] = []

    def see(self, event: Event) -> None:
        self.delays.append(time.monotonic() - event["at"])
        super().see(event)
