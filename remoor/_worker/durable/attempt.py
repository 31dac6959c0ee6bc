"""`Attempt`: the `turn` that a durable agent gets."""

import asyncio
import functools
from hashlib import blake2b
from typing import Any

from remoor._worker import state_encoding
from remoor._worker.durable import outcomes
from remoor._worker.durable.records import Records
from remoor._worker.durable.steers import RecordedSteers
from remoor._worker.step_scope import Scope
from remoor._worker.turn import AgentTurn
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import pack, unpack

_CHECKPOINT = "checkpoint"
"""The key of the record that has the number and the value of the last checkpoint."""

_BEGUN = b""
"""The record of a question or a sleep that is not over."""


class Attempt(AgentTurn):
    """One attempt at a durable turn. It records what it finishes, and replays what was recorded.

    It also tells the session two things that only the worker can know: which scope each output
    comes from, and whether the turn is doing nothing but wait.
    """

    _steers: RecordedSteers

    def resume(self, records: list[w.StepRecord]) -> None:
        """Take up the records of the earlier attempts. Call this before the agent gets the turn."""
        self.attempt = self._run.attempt
        self._records = Records(records)
        self._checkpoints = 0
        self._emitting: str | None = None
        """The key of the scope to which the session ascribes outputs."""
        self._working_steps = 0
        """How many steps are running code of their own, and not just waiting for something."""
        self._waiting = False
        self._settled_early: dict[str, w.Settle] = {}
        """Answers and wake-ups that came before this attempt had got as far as waiting for them."""
        self._replayed: set[str] = set()
        """The questions and sleeps whose ends this attempt has read from their records."""
        self._resumed = True
        """This attempt has not called `checkpoint` yet."""
        self._steers = RecordedSteers(
            self._outbox, self._callbacks, self._records, self._scope, self._record
        )
        if checkpoint := self._records.get(_CHECKPOINT):
            self._checkpoints, value = unpack(checkpoint)
            self.resumed_from = state_encoding.decode(value)
        self._top = self._new_top_scope(self._checkpoints)
        self.session._before_output = functools.partial(self._ascribe_outputs_to, None)

    # Steps.

    async def _step_async(self, name: str, call: functools.partial[Any]) -> Any:
        scope, outcome = self._begin_step(name, asyncio.current_task())
        raised = None
        if outcome is None:
            try:
                with scope.entered():
                    result = await self._call_from_async(call)
                outcome = outcomes.of_result(result, name, self._limit)
            except Exception as exc:
                outcome, raised = outcomes.of_exception(exc), exc
            finally:
                await self._end_step(scope, outcome)
        return outcomes.replay(outcome, call, raised)

    def _step_plain(self, name: str, call: functools.partial[Any]) -> Any:
        async def begin() -> tuple[Scope, bytes | None]:
            return self._begin_step(name, None)

        scope, outcome = self._bridge.call(begin())
        raised = None
        if outcome is None:
            try:
                with scope.entered():
                    result = self._call_from_plain(call)
                outcome = outcomes.of_result(result, name, self._limit)
            except Exception as exc:
                outcome, raised = outcomes.of_exception(exc), exc
            finally:
                self._bridge.call(self._end_step(scope, outcome))
        return outcomes.replay(outcome, call, raised)

    def _begin_step(self, name: str, task: asyncio.Task[Any] | None) -> tuple[Scope, bytes | None]:
        """Return the step's scope, and its outcome if it is recorded and must not run."""
        self._check_not_over()
        parent = self._scope()
        parent.claim_name(name, task)
        scope = parent.child(name)
        outcome = self._records.reach(scope.key)
        if outcome is None:
            self._records.check_room()
            parent.running_names.add(name)
            self._working_steps += 1
            self._count_under_way(parent, +1)
        return scope, outcome

    async def _end_step(self, scope: Scope, outcome: bytes | None) -> None:
        """Record a step, and wait for the commit. One that was cancelled has no outcome."""
        assert scope.parent is not None
        try:
            if outcome is not None:
                self._check_not_over()
                await self.session._committed(self._record(scope.key, outcome))
                self._check_not_over()
        finally:
            self._working_steps -= not scope.under_way
            scope.finished = True
            scope.parent.running_names.discard(scope.name)
            self._count_under_way(scope.parent, -1)

    async def _checkpoint(self, value: Any) -> None:
        self._check_not_over()
        if self._questions or self._working_steps:
            why = "checkpoint() cannot be called while a step, ask or sleep is under way"
            raise RemoorError("invalid", why)
        encoded = outcomes.encode_value(value, "value", self._limit)
        state = self.session._saver.encode(self.session.state)
        # A loop that begins each round with a checkpoint comes to its last one again. The records
        # were made after that one, and dropping them would repeat their steps.
        repeated = self._records.get(_CHECKPOINT) == pack([self._checkpoints, encoded])
        nothing_done = self._scope().is_unused and not self._steers.callback_count
        if repeated and self._resumed and nothing_done:
            self._resumed = False
            return
        self._resumed, data = False, pack([self._checkpoints + 1, encoded])
        self.session._saved = state
        self._checkpoints += 1
        self._records, self._top = Records(), self._new_top_scope(self._checkpoints)
        self._settled_early.clear()
        self._replayed.clear()
        self._steers.start_over(self._records)
        record = w.StepRecord(_CHECKPOINT, data)
        await self.session._committed(self._outbox.signal(w.Checkpointed, self.id, record, state))

    def _record(self, key: str, data: bytes, steers: list[str] | None = None) -> int:
        self._records.add(key, data)
        return self._outbox.signal(w.Recorded, self.id, w.StepRecord(key, data), steers or [])

    # Questions and sleeps.

    def _question_id(self, question: list[Any]) -> str:
        # This encoding sorts sets, so the key is the same in every process.
        data, _ = state_encoding.encode(question, "value", self._limit)
        return self._scope().next_key("ask", blake2b(data, digest_size=16).hexdigest())

    def _sleep_id(self, seconds: float) -> str:
        if (limit := self._run.max_wait) is not None and seconds > limit:
            why = f"a sleep of {seconds} s is longer than max_wait ({limit} s)"
            raise RemoorError("invalid", why)
        return self._scope().next_key("sleep")

    async def _wait(self, kind: type[w.Asked | w.Sleeping], key: str, *fields: Any) -> w.Settle:
        """The session keeps the answer until the `Unasked`, and the record is sent before that.

        After a crash between the two, the session sends the answer again. It may come before or
        after the replay of its record, and would count as discarded if it got no `Unasked`.
        """
        scope, recorded = self._scope(), self._records.reach(key)
        id = scope.digest(key)
        if recorded:
            self._replayed.add(id)
            if id in self._settled_early:
                self._outbox.signal(w.Unasked, id)
            return w.Settle(self._run.agent, id, *unpack(recorded))
        if recorded is None:
            self._records.check_room()
            self._record(key, _BEGUN)
        self._count_under_way(scope, +1)
        try:
            with self._awaiting(kind, id, *fields) as settled:
                if id in self._settled_early:
                    settled.set_result(self._settled_early.pop(id))
                self._set_waiting(not self._working_steps)
                end = await settled
                self._check_not_over()
                self._record(key, pack([end.answer, end.user, end.time]))
                return end
        finally:
            self._set_waiting(False)  # Whatever else still waits, `suspend_after` starts again.
            self._count_under_way(scope, -1)

    def _settle(self, m: w.Settle) -> None:
        if m.question in self._questions:
            super()._settle(m)
        elif m.question in self._replayed and not self._ended:
            self._outbox.signal(w.Unasked, m.question)
        else:
            self._settled_early[m.question] = m

    def _count_under_way(self, scope: Scope, change: int) -> None:
        """A step is working unless something is under way inside it, which then counts instead."""
        if scope.parent and not scope.finished:
            self._working_steps += (scope.under_way + change == 0) - (scope.under_way == 0)
        scope.under_way += change
        self._set_waiting(bool(self._questions) and not self._working_steps)

    def _set_waiting(self, waiting: bool) -> None:
        if waiting != self._waiting:
            self._waiting = waiting
            self._tell_session(w.Waiting, waiting)

    # Suspension.

    def _suspend(self, m: w.Suspend) -> None:
        if self.cancelled or self._ended:
            return
        answered = any(settled.done() for settled in self._questions.values())
        pinned = self.session._holds or self.session._subprocesses.any_alive
        if m.force or (self._waiting and not (answered or pinned or self._steers.in_callback)):
            self._tell_session(w.Suspended, list(self._questions), self._steers.ignored)
            self._fence(m.reason)
        else:
            self._tell_session(w.Waiting, self._waiting)

    def _fence(self, reason: str) -> None:
        """The turn goes on in another attempt, so this one must not clean up as if it had ended."""
        self._on_cancel.clear()
        self._superseded = self.session._frozen = True
        super()._fence(reason)

    def _add_on_cancel(self, callback: Any) -> None:
        if not self._superseded:
            super()._add_on_cancel(callback)

    def _end(self) -> None:
        super()._end()
        self.session._before_output = None

    def _check_not_over(self) -> None:
        if self._ended:
            raise asyncio.CancelledError

    def _tell_session(self, kind: type[w.Waiting | w.Suspended], *fields: Any) -> None:
        if not self._ended:
            self._outbox.signal(kind, self.id, *fields)

    # Outputs.

    def _add_output(self, data: bytes) -> bool:
        if self._ended:
            raise asyncio.CancelledError
        scope = self._scope().key
        if self._records.is_replaying(scope):
            return False
        if scope != self._emitting:
            self._ascribe_outputs_to(scope)
        return self._outbox.add(self.id, data)

    def _post_output(self, data: bytes) -> bool:
        """A thread's outputs go through the loop one by one, because the loop has the records."""
        self._bridge.soon(self._add_unless_over, data)
        return self._outbox.room <= 0

    def _add_unless_over(self, data: bytes) -> None:
        if not self._ended:
            self._add_output(data)

    def _ascribe_outputs_to(self, scope: str | None) -> None:
        if scope != self._emitting:
            self._emitting = scope
            self._outbox.signal(w.Emitting, self.id, scope)
