"""The gate that every client request passes before its handler runs.

The gate keeps a client's requests in order, checks the binding and the role, loads the outcome by
which a retry is recognised, and wakes the session if the request brings work. It knows what a
request needs from the request's `traits`.
"""

from remoor.actors import permissions
from remoor.actors.effects import no_session, store_failed
from remoor.actors.messages import Call, ForwardedAnswer, NameMoved
from remoor.actors.session import describe
from remoor.actors.session.handlers import HANDLERS
from remoor.actors.session.parts.attachments import Binding
from remoor.actors.session.rules import answering, naming, opening
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import LoadOutcome
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError


def receive(session: Session, step: Step, call: Call) -> None:
    """Handle a request, refuse it, or defer it."""
    request = call.request
    try:
        if isinstance(request, c.HandleRequest):
            handled = _through_handle(session, step, call, request)
        else:
            handled = _by_key(session, step, call)
        if not handled:
            session.deferred.add_call(step, call)
    except RemoorError as refusal:
        step.refuse(call, refusal)


def forwarded_answer(session: Session, step: Step, message: ForwardedAnswer) -> None:
    """The ancestor that the client is attached to has checked the binding."""
    call = message.call
    assert isinstance(call.request, c.Answer)
    if session.deferred.query or not _load_outcome(session, step, call):
        session.deferred.add(message)
        return
    try:
        answering.answer(session, step, call.peer, call.request)
    except RemoorError as refusal:
        step.refuse(call, refusal)


def _through_handle(session: Session, step: Step, call: Call, request: c.HandleRequest) -> bool:
    """Return False if the request must wait."""
    phase, deferred = session.lifecycle.phase, session.deferred
    # A binding ends with its incarnation, its name, its connection, and at a takeover. So this one
    # look-up refuses a request that any of those has made stale.
    binding = session.attachments.find(call.peer, request.handle)
    if binding is None:
        if phase == "loading":
            # The session is being loaded again after a failure. The client has been told to attach
            # again and will then repeat this request, so a refusal could be taken for its reply.
            return True
        raise no_session(session.identity.key)

    others_wait = deferred.query or (deferred.messages and phase != "closing")
    if others_wait and not _is_flow_control(session, call):
        return False
    if request.traits.writes:
        _check_may_write(session, step, binding, request)
    if request.traits.runs_agent and call.peer.grant.agents is not None:
        permissions.check_agent(call.peer.grant, step.agent_name)
    if not _load_outcome(session, step, call):
        return False
    if request.traits.once and session.outcomes.replay(step, call.peer, request):
        return True  # This is a retry, and it has got the same reply as the first attempt.
    if phase not in ("awake", "closing") and _brings_new_work(session, call):
        if phase == "hibernated":
            opening.wake(session, step, call)
        return False

    part, handler = HANDLERS[type(request)]
    handler(getattr(session, part) if part else session, step, binding, request)
    return True


def _by_key(session: Session, step: Step, call: Call) -> bool:
    """Return False if the request must wait."""
    request, lifecycle = call.request, session.lifecycle
    if lifecycle.phase in ("loading", "creating"):
        return False
    match request:
        case c.Open():
            # A newcomer does not join a closing session. It waits, and then creates a new one.
            if lifecycle.phase == "closing" and not request.resume:
                return False
            if session.deferred.query or not _load_outcome(session, step, call):
                return False
            if request.takeover or (request.on_disconnect and lifecycle.exists):
                _check_store(step)
            opening.open(session, step, call, request)
        case c.Unname(name=name, name_version=name_version, code=code):
            naming.name_moved(session, step, NameMoved(name, name_version, code))
            step.done(call.peer, request)
        case c.Inspect() if lifecycle.exists:
            step.send(call.peer, c.Infos(request.id, [describe.info(session, step.now)]))
        case c.Bind() if lifecycle.exists and lifecycle.phase != "closing":
            if session.deferred.query or lifecycle.phase == "waking":
                return False
            _check_store(step)
            naming.bind(session, step, call, request)
        case _:
            raise no_session(session.identity.key)
    return True


def _is_flow_control(session: Session, call: Call) -> bool:
    """A reader's credit never waits: a request that waits may be refused, and it would stall."""
    key = (call.peer.connection, call.request.id)
    return not call.request.traits.replies and key in session.readers.all


def _check_may_write(session: Session, step: Step, binding: Binding, request: c.Request) -> None:
    if binding.role == "viewer":
        raise RemoorError("forbidden", "a viewer only reads; open the session as an owner")
    if session.lifecycle.phase == "closing" and not isinstance(request, c.Close):
        raise no_session(session.identity.key)
    _check_store(step)


def _check_store(step: Step) -> None:
    if step.context.store_error:
        raise store_failed(step.context.store_error)


# Retries.


def _load_outcome(session: Session, step: Step, call: Call) -> bool:
    """Return whether the outcome that a request names is in memory, or is known not to exist.

    If not, this asks the store for it.
    """
    request = call.request
    if not step.context.durable:
        return True
    if request.traits.last_wins or (request.traits.once and not request.again):
        return True
    key = request.outcome_key(call.peer.client)
    if key is None or not session.outcomes.may_be_stored(step, key) or _is_pending(session, key):
        return True
    session.deferred.ask(step, LoadOutcome(session.identity.id, key))
    return False


def _is_pending(session: Session, outcome_key: str) -> bool:
    """Whether the key is that of a turn or a question that has no outcome yet."""
    kind, _, id = outcome_key.partition(":")
    if kind == "turn":
        return session.turns.find_unfinished(id) is not None
    return kind == "question" and id in session.questions.open


def _brings_new_work(session: Session, call: Call) -> bool:
    if not call.request.brings_work():
        return False
    key = call.request.outcome_key(call.peer.client)
    return key is None or not (session.outcomes.get(key) or _is_pending(session, key))
