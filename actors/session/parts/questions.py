"""`Questions`: what the agent has asked, and what the agents of its descendants have asked.

A question is open in the session that asked and in all of that session's ancestors, and a client
of any of them may answer it. Only the session that asked settles it, so it is settled once. Its
ancestors pass an answer down, and hear afterwards how the question was settled. It is also the
only one that enters the question in the inbox.

A durable turn's question stays open from one attempt to the next. Each attempt asks it under the
same *key*, and clients know it by the id that it got when it was first asked.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from remoor.actors.messages import Call, ChildAsked, ChildSettled, ForwardedAnswer, Peer
from remoor.actors.permissions import reaches
from remoor.actors.session.parts.deadline import Deadline, after
from remoor.actors.session.parts.event_log import EventLog
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.record import Record, StoredQuestion
from remoor.actors.session.step import Step
from remoor.actors.storage import ANSWER, ANYONE, QUESTION, InboxEntry, Outcome
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy
from remoor.protocol.traits import question_key
from remoor.protocol.values import NONE, check_answer, splice, unpack

_decode_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class Question(Struct, gc=False):
    id: str
    data: bytes
    """The question as clients see it: the data of its event."""
    session: str
    """The key of the session that asked."""
    via: str | None
    """The child through which the question came, or None if this session asked."""
    turn: str | None
    """The turn that was running here when the question came, for as long as that runs."""
    since: float
    asked: float
    """The same as a Unix time, which a load does not change."""
    timeout: float | None = None
    key: str | None = None
    """If a durable turn of this session asked: what its agent calls the question."""

    @property
    def choices(self) -> bytes | None:
        choices = _decode_fields(self.data).get("choices")
        return None if choices is None else bytes(choices)

    @property
    def users(self) -> list[str] | None:
        users = _decode_fields(self.data).get("users")
        return None if users is None else unpack(bytes(users))


class Ending(NamedTuple):
    """How a question has ended, as `Settle` tells its agent. With no `answer`, it timed out."""

    answer: bytes | None
    user: str | None
    time: float


class Questions(Struct):
    log: EventLog
    outcomes: Outcomes
    open: dict[str, Question] = {}
    undelivered: dict[str, Ending] = {}
    """The answers and timeouts that the agent has not confirmed, by key or else id."""
    agent: str | None = None
    """The agent that waits for the answers to this session's own questions."""

    @property
    def in_use(self) -> bool:
        return bool(self.open or self.undelivered)

    # Asking.

    def asked(self, step: Step, signal: w.Asked, turn: str | None, durable: bool) -> None:
        self.agent = signal.agent
        key = signal.question if durable else None
        if key and (key in self.undelivered or self._find(key)):
            return  # An earlier attempt has asked this.
        id, me = f"{signal.agent}.{signal.n}" if durable else signal.question, step.identity.key
        limits = {"choices": signal.choices, "users": signal.users}
        given = {name: limit for name, limit in limits.items() if limit is not None}
        data = splice(id=id, value=signal.value, session=me, **given)
        question = self._add(step, id, data, me, None, turn)
        question.timeout, question.key = signal.timeout, key
        _enter_in_inbox(step, question, signal.users)

    def child_asked(self, step: Step, news: ChildAsked, turn: str | None) -> None:
        if news.question not in self.open:
            self._add(step, news.question, news.data, news.session, news.key, turn)

    def tell_parent_again(self, step: Step) -> None:
        for question in self.open.values():
            step.tell_parent(ChildAsked, question.id, question.data, question.session)

    # Settling.

    def answer(self, step: Step, peer: Peer, request: c.Answer) -> bool:
        """Return whether this has settled one of the session's own questions."""
        id, call = request.question, Call(peer, request)
        question = self.open.get(id)
        if question and not reaches(peer.grant, question.session):
            question = None
        if question and question.via:
            step.tell_session(question.via, ForwardedAnswer(call))
        elif question:
            if (users := question.users) and peer.user not in users:
                raise RemoorError("forbidden", _not_among_users(id, peer.user))
            if choices := question.choices:
                check_answer(request.value, choices)
            self.settle(step, id, "answered", request.value, call.id, peer.user, request.meta)
            step.done(peer, request)
            return True
        elif not (outcome := self.outcomes.get(question_key(id))):
            raise RemoorError("not_found", f"this session has no question {id!r}")
        elif outcome.data == call.id.encode():  # This is a retry of the answer that won.
            step.done(peer, request)
        else:
            raise RemoorError("conflict", _too_late(id, outcome))
        return False

    def settle(
        self,
        step: Step,
        id: str,
        how: str,
        answer: bytes = NONE,
        by: str = "",
        user: str | None = None,
        meta: c.Metadata | None = None,
    ) -> None:
        """`how` is "answered", "timed_out" or "withdrawn". `by` is the call that answered."""
        question = self.open.pop(id)
        self.log.event(step, "question_settled", question.turn, user, id=id, how=how, answer=answer)
        self.outcomes.record(step, question_key(id), Outcome(by.encode(), how=how))
        if question.via is None:
            _remove_from_inbox(step, id)
        if question.via is None and how != "withdrawn":
            key, time = question.key or id, self.log.head_time or step.unix
            self.undelivered[key] = Ending(answer if how == "answered" else None, user, time)
            if self.agent:
                step.effects.append(w.Settle(self.agent, key, *self.undelivered[key], meta))
        step.tell_parent(ChildSettled, id, how, answer, by, user)

    def child_settled(self, step: Step, news: ChildSettled) -> None:
        if news.question in self.open:
            self.settle(step, news.question, news.how, news.answer, news.by, news.user)

    def no_longer_asked(self, step: Step, key: str) -> None:
        """The agent has got its answer, or has stopped waiting for one."""
        if question := self._find(key):
            self.settle(step, question.id, "withdrawn")
        self.undelivered.pop(key, None)

    def keep_only(self, step: Step, keys: Container[str]) -> bool:
        """Withdraw a durable turn's other questions. Return whether that discards an answer."""
        for question in list(self.open.values()):
            if question.key and question.key not in keys:
                self.settle(step, question.id, "withdrawn")
        before = len(self.undelivered)
        self.undelivered = {key: end for key, end in self.undelivered.items() if key in keys}
        return len(self.undelivered) < before

    def withdraw(self, step: Step, via: str | None) -> None:
        """Withdraw the questions that came through one child or, with None, the session's own."""
        for question in list(self.open.values()):
            if question.via == via:
                self.settle(step, question.id, "withdrawn")

    def turn_ending(self, step: Step) -> None:
        """The children's questions stay open, but no later event may name the turn."""
        self.withdraw(step, None)
        self.undelivered.clear()
        for question in self.open.values():
            question.turn = None

    def agent_ready(self, step: Step, agent: str) -> None:
        """Send this agent the answers that have not been confirmed, and all later ones."""
        self.agent = agent
        step.effects += [w.Settle(agent, key, *end) for key, end in self.undelivered.items()]

    def agent_left(self) -> None:
        self.agent = None

    def deadlines(self, policy: Policy) -> Iterator[Deadline]:
        for id, question in self.open.items():
            if question.via is None and not question.key:
                yield after(question.since, policy.question_timeout), "question", id
                yield after(question.since, question.timeout), "question", id

    def unix_deadlines(self, policy: Policy) -> Iterator[Deadline]:
        for id, question in self.open.items():
            if question.key:
                yield after(question.asked, policy.max_wait), "question", id
                yield after(question.asked, question.timeout), "question", id

    def save(self, record: Record) -> None:
        for id, q in self.open.items():
            stored = StoredQuestion(q.session, q.via, q.turn, q.asked, q.timeout, q.key)
            record.questions[id] = stored
            record.large[QUESTION + id] = q.data
        for key, end in self.undelivered.items():
            record.large[ANSWER + key] = end.answer or b""
            record.answered[key] = end.user, end.time

    def load(self, step: Step, record: Record, started_turn: str | None) -> None:
        for id, q in record.questions.items():
            data, turn = record.large[QUESTION + id], q.turn if q.turn == started_turn else None
            self.open[id] = Question(
                id, data, q.session, q.via, turn, step.now, q.asked, q.timeout, q.key
            )
        for name, answer in record.large.items():
            if name.startswith(ANSWER):
                key = name.removeprefix(ANSWER)
                user, time = record.answered.get(key, (None, step.unix))  # Format 1 had neither.
                self.undelivered[key] = Ending(answer or None, user, time)

    def _find(self, key: str) -> Question | None:
        return self.open.get(key) or next((q for q in self.open.values() if q.key == key), None)

    def _add(
        self, step: Step, id: str, data: bytes, session: str, via: str | None, turn: str | None
    ) -> Question:
        question = Question(id, data, session, via, turn, step.now, step.context.unix())
        self.open[id] = question
        self.log.append(step, "question", turn, data)
        if via is None:
            self.log.notify(step)
        step.tell_parent(ChildAsked, id, data, session)
        return question


def _enter_in_inbox(step: Step, question: Question, users: list[str] | None) -> None:
    context, me = step.context, step.identity
    entry = InboxEntry(context.time_in_inbox(), tuple(users or [ANYONE]))
    if context.durable:
        step.write().inbox[question.id] = entry
    else:
        context.inbox.add(me.tenant, me.key, question.id, entry, question.data)


def _remove_from_inbox(step: Step, id: str) -> None:
    if step.context.durable:
        step.write().inbox[id] = None
    else:
        step.context.inbox.remove(step.identity.tenant, step.identity.key, id)


def _not_among_users(id: str, user: str | None) -> str:
    who = "this client has no user" if user is None else f"{user!r} is not one of them"
    return f"only the users that question {id!r} names may answer it, and {who}"


def _too_late(id: str, outcome: Outcome) -> str:
    if outcome.data:
        what = "another answer came first"
    elif outcome.how == "timed_out":
        what = "it timed out before this answer came"
    elif outcome.how == "withdrawn":
        what = "it was withdrawn, because its turn ended or the agent stopped waiting"
    else:
        what = "it timed out or was withdrawn"
    return f"question {id!r} is settled already: {what}"
