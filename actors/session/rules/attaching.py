"""Attaching a handle to a session that exists, and losing one."""

from remoor.actors.effects import no_session
from remoor.actors.messages import Call, Disconnected, Peer
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import Outcome
from remoor.protocol.client import Open, Opened, Resume
from remoor.protocol.errors import RemoorError
from remoor.protocol.traits import call_key


def attach(session: Session, step: Step, call: Call, request: Open) -> None:
    leaving = session.lifecycle.phase == "hibernated" and step.context.handing_over
    if leaving and _can_follow(session, call.peer):
        raise step.context.shutting_down()
    session.attachments.check_attach(step, call, request)
    me = session.identity
    created = me.creator == call.id
    if request.resume:
        takeover_count = _resume(session, step, call.peer, request, request.resume)
    else:
        takeover_count = 0 if created else _join(session, step, call, request)
    session.attachments.attach(step, call, request, takeover_count)
    if request.again and step.context.shared and not (request.resume or step.context.store_error):
        step.write().calls += (call.id,)  # An earlier attempt may still be on its way.
    opened = Opened(
        request.id,
        request.handle,
        me.key,
        me.id,
        me.origin,
        created,
        session.log.head,
        takeover_count,
        request.name_version,
        session.settings.facts(step) if request.role == "owner" else None,
        step.agent_name,
    )
    step.send(call.peer, opened)


def _join(session: Session, step: Step, call: Call, request: Open) -> int:
    """Do what a handle's first `Open` asks for, once. Return the takeover count after that."""
    me, attachments = session.identity, session.attachments
    if request.parent not in (None, me.parent):
        why = f"session {me.key!r} exists, but not as {request.parent!r}'s child"
        raise RemoorError("conflict", why)
    if request.agent not in (None, me.agent_name, step.agent_name):
        why = f"session {me.key!r} exists with the agent {step.agent_name!r}, not {request.agent!r}"
        raise RemoorError("conflict", why)
    if not request.takeover and request.on_disconnect is None:
        return attachments.takeover_count
    if earlier := session.outcomes.get(call_key(call.id)):
        return earlier.first_seq
    if request.takeover:
        attachments.take_over(step, attachments.takeover_count + 1)
    if request.on_disconnect:
        session.settings.set_on_disconnect(step, request.on_disconnect)
    session.outcomes.record(step, call_key(call.id), Outcome(first_seq=attachments.takeover_count))
    return attachments.takeover_count


def _resume(session: Session, step: Step, peer: Peer, request: Open, resume: Resume) -> int:
    """Check that a returning handle belongs here, and take what an owner knows better."""
    me, attachments = session.identity, session.attachments
    if resume.store == step.context.store:
        same_session = resume.incarnation == me.id
    else:  # Another owner has recreated the session here, as a new incarnation.
        same_session = resume.origin == me.origin
    if not same_session:
        raise no_session(me.key)
    if request.role == "owner" and resume.takeover_count >= attachments.takeover_count:
        if resume.facts:
            # An agent keeps the config with which it was started. A grant that may not set a
            # config gets this far with an empty one, which must not clear the session's.
            with_config = session.agent.id is None and peer.grant.configure
            session.settings.merge_from_owner(step, resume.facts, with_config)
        if resume.takeover_count > attachments.takeover_count:
            # This owner took the session over under an earlier supervisor.
            attachments.take_over(step, resume.takeover_count)
    return resume.takeover_count


def disconnected(session: Session, step: Step, news: Disconnected) -> None:
    if binding := session.attachments.find(news.peer, news.handle):
        session.attachments.remove(step, binding)
        if news.returning:
            _expect_owners(session, step)


def redirect_clients(session: Session, step: Step) -> None:
    for binding in list(session.attachments.bindings.values()):
        if _can_follow(session, binding.peer):
            session.attachments.redirect(step, binding)
            _expect_owners(session, step)


def _can_follow(session: Session, peer: Peer) -> bool:
    """Whether a client can wait for the session to leave this draining node.

    An agent that runs here cannot, if the session leaves only when that agent has finished.
    """
    return not (peer.is_local_agent and session.lifecycle.loaded_in_drain)


def _expect_owners(session: Session, step: Step) -> None:
    """Keep a session that would close with its last owner, since that owner did not leave."""
    if session.settings.on_disconnect == "close":
        session.attachments.expect_owners(step)
