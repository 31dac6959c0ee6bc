"""Mistakes that break what durable turns and schedules promise. `tests/resumption` catches each.

Unlike those in `bugs.py`, these were chosen by someone who knew the checks.
"""

from tests.mutants.mutant import Mutant

DURABLE_BUGS = [
    Mutant(
        "durable steps",
        "a step returns before its record is committed",
        "remoor/_worker/durable/attempt.py",
        "await self.session._committed(self._record(scope.key, outcome))",
        "self._record(scope.key, outcome)",
    ),
    Mutant(
        "durable steps",
        "a session that is loaded skips the first entry of its history",
        "actors/session/parts/steps.py",
        "= stored.first, stored.end, stored.span_count",
        "= min(stored.first + 1, stored.end), stored.end, stored.span_count",
    ),
    Mutant(
        "durable steps",
        "a step's key changes with the agent",
        "remoor/_worker/turn.py",
        'self._run.agent.partition(".")[0]',
        "self._run.agent if checkpoints else self._run.agent.partition('.')[0]",
    ),
    Mutant(
        "durable outputs",
        "outputs that were withdrawn are withdrawn again",
        "actors/session/parts/steps.py",
        "self._append(step, _NewAttempt())",
        "pass",
    ),
    Mutant(
        "durable outputs",
        "a record in a step does not count for the scopes around it",
        "remoor/_worker/durable/records.py",
        'while key.startswith("/"):',
        'if key.startswith("/"):',
    ),
    Mutant(
        "durable outputs",
        "a session that is loaded forgets its newest outputs",
        "actors/session/parts/steps.py",
        "self.span_last, self.listed = self.log.head,",
        "self.span_last, self.listed = 0,",
    ),
    Mutant(
        "durable answers",
        "a question is matched by its count alone",
        "remoor/_worker/durable/attempt.py",
        'next_key("ask", blake2b(data, digest_size=16).hexdigest())',
        'next_key("ask")',
    ),
    Mutant(
        "durable answers",
        "a question that was answered between two attempts is put again",
        "actors/session/parts/questions.py",
        "key in self.undelivered or self._find(key)",
        "self._find(key)",
    ),
    Mutant(
        "durable waits",
        "the index of wake-ups is not told of a new time",
        "actors/session/persistence.py",
        "wake_at=record.wake_at",
        "wake_at=before.wake_at",
    ),
    Mutant(
        "durable waits",
        "the directory forgets a wake-up that is not yet due",
        "actors/directory/waking.py",
        "alarms[len(due)].wake_at if len(due) < len(alarms) else math.inf",
        "math.inf",
    ),
    Mutant(
        "firings",
        "a schedule that has moved on is not written",
        "actors/session/parts/schedules.py",
        "record.large[TABLE_PART] = dict(self.by_id)",
        "record.large[TABLE_PART] = self.by_id",
    ),
    Mutant(
        "firings",
        "a firing that finds the session busy is skipped",
        "actors/session/rules/scheduling.py",
        'due.if_busy == "reject" and session.turns.in_use',
        "session.turns.in_use",
    ),
]
