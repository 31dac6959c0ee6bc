"""`Attempts`: how often the current turn has been started, if it is durable, and when it is next.

An attempt ends without ending its turn if its agent is lost, or if it is suspended. The turn's
phase is then `waiting`, until the next attempt is `due` and can be started.
"""

import math
from collections.abc import Iterator

from msgspec import Struct

from remoor.actors.session.parts.deadline import REPLY_TIMEOUT, Deadline, after
from remoor.actors.session.record import Record, StoredAttempts
from remoor.actors.session.step import Step
from remoor.protocol import worker as w
from remoor.protocol.policy import Policy, backoff

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 60
MIN_ASK_AGAIN = 1
"""The least seconds before a turn that could not be suspended is asked again."""

STATE_PART = "state before attempt"


class Attempts(Struct):
    number: int = 0
    """The present or the last attempt, from 1. It is 0 unless the current turn is durable."""
    limit: int = 0
    failures: int = 0
    """How many attempts in a row have failed with nothing new recorded."""
    failures_at_start: int = 0
    expires_at: float | None = None
    """The Unix time at which the submit's `timeout` is reached."""
    state_before: bytes | None = None
    """The state with which the next attempt starts, if the agent has saved another since."""

    # While an attempt runs.
    waiting_since: float | None = None
    """Since when the attempt has done nothing but wait for questions and sleeps."""
    asked_to_suspend: bool = False
    ask_again_at: float = 0
    forced_since: float | None = None
    """Since when it has been told to give up, whatever it is doing."""

    # Between attempts.
    suspended: bool = False
    """The last attempt was suspended, and did not fail."""
    next_at: float | None = None
    """The Unix time for the next attempt, or None if that waits for an answer or a wake-up."""
    due: bool = False
    reading_since: float | None = None
    """Since when the records for the next attempt are being read."""

    @property
    def in_use(self) -> bool:
        return self.number > 0

    # Beginning.

    def begin_turn(self, step: Step, limit: int, timeout: float | None) -> None:
        self.number, self.limit = 1, limit
        self.expires_at = None if timeout is None else step.unix + timeout

    def make_due(self, step: Step) -> None:
        self.due, self.next_at = True, min(self.next_at or math.inf, step.unix)

    def steered(self, step: Step) -> None:
        if self.suspended:
            self.make_due(step)

    def put_off(self, step: Step, seconds: float) -> None:
        self.due, self.next_at, self.reading_since = False, step.unix + seconds, None

    def set_reading(self, step: Step, reading: bool) -> None:
        self.reading_since = step.now if reading else None

    def begin_next(self, has_started: bool) -> bytes | None:
        """Count a new attempt. Return the state to go back to, if that is not the present one.

        Until some agent has been given the turn, it stays in its first attempt.
        """
        self.number += has_started
        self.failures_at_start = self.failures
        self.suspended = self.due = False
        self.next_at = self.reading_since = None
        state, self.state_before = self.state_before, None
        return state

    def set_limit(self, limit: int) -> None:
        self.limit = limit

    # While an attempt runs.

    def made_progress(self) -> None:
        self.failures = 0

    def remember_state(self, state: bytes) -> None:
        """Call this with the present state, before the agent's `save` replaces it."""
        if self.number and self.state_before is None:
            self.state_before = state

    def forget_state(self) -> None:
        self.state_before = None

    def set_waiting(self, step: Step, waiting: bool) -> None:
        """An attempt that says again that it is waiting has declined to be suspended."""
        if not waiting:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since, self.ask_again_at = step.now, 0
        else:
            pause = min(step.policy.suspend_after or 0, MAX_BACKOFF)
            self.ask_again_at = step.now + max(pause, MIN_ASK_AGAIN)
        self.asked_to_suspend = False

    def ask_to_suspend(self, step: Step, agent: str, turn: str, reason: str, force: bool) -> None:
        self.asked_to_suspend = True
        if force:
            self.forced_since = step.now
        step.effects.append(w.Suspend(agent, turn, reason, force))

    # Ending.

    def suspend(self, step: Step, discarded_an_answer: bool) -> None:
        """An attempt that ignores an answer counts as failed, even if it recorded something.

        Otherwise a question that differs each time, such as one with the time of day in it, would
        be asked, answered and asked again for ever.
        """
        was_working = self.waiting_since is None
        self._end_attempt()
        self.suspended = True
        if discarded_an_answer:
            self.failures = self.failures_at_start + 1
        if was_working:
            self.make_due(step)

    def fail(self, step: Step, counts: bool) -> None:
        self._end_attempt()
        self.failures += counts
        self.put_off(step, backoff(FIRST_BACKOFF, MAX_BACKOFF, max(self.failures - 1, 0)))

    @property
    def exhausted(self) -> bool:
        return self.failures >= self.limit

    def end_turn(self) -> None:
        self.forget_state()
        self._end_attempt()
        self.number = self.failures = self.failures_at_start = 0
        self.suspended = self.due = False
        self.expires_at = self.next_at = self.reading_since = None

    def _end_attempt(self) -> None:
        self.waiting_since = self.forced_since = None
        self.asked_to_suspend = False

    # Deadlines.

    def deadlines(self, policy: Policy, may_suspend: bool, hurry: bool) -> Iterator[Deadline]:
        """With `hurry`, the agent's process is going away, so `suspend_after` is not waited for."""
        if self.reading_since is not None:
            yield self.reading_since + REPLY_TIMEOUT, "records", None
        if self.waiting_since is not None and may_suspend and not self.asked_to_suspend:
            at = after(self.waiting_since, 0 if hurry else policy.suspend_after)
            yield max(at, self.ask_again_at), "suspend_after", None

    def unix_deadlines(self, may_time_out: bool) -> Iterator[Deadline]:
        if self.expires_at is not None and may_time_out:
            yield self.expires_at, "timeout", None
        if self.next_at is not None and not self.due:
            yield self.next_at, "attempt", None

    def save(self, record: Record) -> None:
        if self.state_before is not None:
            record.large[STATE_PART] = self.state_before
        if self.number:
            record.attempts = StoredAttempts(
                number=self.number,
                limit=self.limit,
                failures=self.failures,
                failures_at_start=self.failures_at_start,
                expires_at=self.expires_at,
                waiting=self.waiting_since is not None,
                suspended=self.suspended,
                next_at=self.next_at,
                due=self.due,
            )

    def load(self, step: Step, record: Record) -> None:
        if stored := record.attempts:
            self.number, self.limit = stored.number, stored.limit
            self.expires_at = stored.expires_at
            self.failures, self.failures_at_start = stored.failures, stored.failures_at_start
            self.waiting_since = step.now if stored.waiting else None
            self.suspended, self.next_at, self.due = stored.suspended, stored.next_at, stored.due
            self.state_before = record.large.get(STATE_PART)
