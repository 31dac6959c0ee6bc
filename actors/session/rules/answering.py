"""An answer settles its question, and may give the turn that asked a new context."""

from remoor.actors.messages import Peer
from remoor.actors.session.handlers import handles
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.protocol.client import Answer


@handles(Answer)
def answer_here(session: Session, step: Step, binding: Binding, request: Answer) -> None:
    answer(session, step, binding.peer, request)


def answer(session: Session, step: Step, peer: Peer, request: Answer) -> None:
    settled = session.questions.answer(step, peer, request)
    if settled and request.meta and request.meta.context is not None:
        session.turns.replace_context(request.meta.context)
