"""Questions: asked by an agent, shown in its session and all that one's ancestors, settled once."""

from remoor.actors.messages import ChildAsked, ChildSettled, From, PassedOn
from remoor.actors.session import log, memos
from remoor.actors.session.readers import question_data
from remoor.actors.session.state import Binding, Memo, Question, Session, call_of
from remoor.protocol.client import Answer
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import NONE
from remoor.protocol.worker import Asked, Settle, Unasked


def asked(s: Session, m: Asked) -> None:
    _open(s, m.question, Question(m.value, s.key, None, _running(s), s.now, m.timeout))


def unasked(s: Session, m: Unasked) -> None:
    if m.question in s.questions:
        settle(s, m.question, "withdrawn")
    s.answers.pop(m.question, None)


def answer(s: Session, binding: Binding | None, asker: From, m: Answer) -> None:
    if question := s.questions.get(m.question):
        if question.via is None:
            settle(s, m.question, "answered", m.value, call_of(asker))
            s.done(asker)
        else:
            s.relay(question.via, PassedOn(asker))
    elif not (memo := s.memos.get(memos.of_question(m.question))):
        raise RemoorError("not_found", f"session {s.key!r} has no question {m.question!r}")
    elif memo.data == call_of(asker).encode():
        s.done(asker)
    else:
        raise RemoorError("conflict", f"question {m.question!r} is settled already")


def settle(s: Session, id: str, how: str, value: bytes = NONE, by: str = "") -> None:
    question = s.questions.pop(id)
    turn = question.turn if question.turn == _running(s) else None
    log.event(s, "question_settled", turn, id=id, how=how, answer=value)
    memos.remember(s, memos.of_question(id), Memo(by.encode()))
    if question.via is None and how != "withdrawn" and s.agent:
        s.answers[id] = value if how == "answered" else None
        s.effects.append(Settle(s.agent.id, id, s.answers[id]))
    if s.parent:
        s.relay(s.parent, ChildSettled(s.lineage[-1], s.key, s.id, id, how, value, by))


def withdraw(s: Session, via: str | None) -> None:
    """Withdraw the session's own questions, or those that came through one child."""
    for id, question in list(s.questions.items()):
        if question.via == via:
            settle(s, id, "withdrawn")


def child_asked(s: Session, m: ChildAsked) -> None:
    if m.question not in s.questions:
        _open(s, m.question, Question(m.value, m.session, m.key, _running(s), s.now))


def child_settled(s: Session, m: ChildSettled) -> None:
    if m.question in s.questions:
        settle(s, m.question, m.how, m.answer, m.by)


def pass_up(s: Session, id: str, question: Question) -> None:
    if s.parent:
        asked = ChildAsked(s.lineage[-1], s.key, s.id, id, question.value, question.session)
        s.relay(s.parent, asked)


def _open(s: Session, id: str, question: Question) -> None:
    s.questions[id] = question
    s.dirty = True
    log.append(s, "question", question.turn, question_data(id, question))
    pass_up(s, id, question)


def _running(s: Session) -> str | None:
    return s.turn.id if s.turn and s.turn.started else None
