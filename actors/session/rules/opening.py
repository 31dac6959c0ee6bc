"""How a session comes to be awake: it is loaded from the store, created, recreated or woken."""

import msgspec

from remoor.actors import messages as m
from remoor.actors import permissions
from remoor.actors.effects import Effect, Forward, Tell, no_session, store_failed
from remoor.actors.session import persistence
from remoor.actors.session.rules import attaching, forking, relatives
from remoor.actors.session.session import Session
from remoor.actors.session.step import Identity, Step
from remoor.actors.storage import Holder, Load, NameChange, Query, SetName, Stored
from remoor.protocol.client import Facts, Open, Resume, Source
from remoor.protocol.errors import RemoorError, TryAgain
from remoor.protocol.grant import Grant
from remoor.protocol.values import EMPTY

# Loading.


def load(session: Session, step: Step, first_message: object) -> None:
    request = first_message.request if isinstance(first_message, m.Call) else None
    parent = _parent_in(request) if isinstance(request, Open) else None
    me = session.identity
    session.lifecycle.begin_loading(step, leased_with=parent or me.key)
    query = Load(me.tenant, me.key, parent)
    if isinstance(first_message, m.Call) and _may_come_late(step, first_message):
        query.call = first_message.id
    failures = step.context.failures.get((me.tenant, me.key))
    pause = failures is not None and step.now < failures.pause_until
    session.deferred.ask(step, query, pause=pause)


def loaded(session: Session, step: Step, query: Load, stored: Stored) -> None:
    if stored.holder:
        _forward_to(session, step, stored.holder)
        return
    if stored.record is None:
        if query.call and stored.call_was_served:
            why = f"this open was served already, and session {query.key!r} has closed since"
            session.deferred.refuse_call(step, query.call, RemoorError("unavailable", why))
        session.lifecycle.found_absent(step, None if stored.call_was_served else query.call)
        return
    persistence.load(session, step, stored)
    if step.context.store_error:  # The session can only be read, so it takes up nothing.
        return
    me = session.identity
    if stored.orphaned and me.parent:
        session.deferred.add_first(m.ParentClosed(me.parent, me.lineage[-1], me.id))
    # A draining node leaves this to the next one, because each answer would load the session again.
    if not step.context.draining:
        failures = step.context.failures.get((me.tenant, me.key))
        session.family.check_on_children(step, also_idle=bool(failures and failures.missed_news))
        if failures:
            failures.missed_news = False
    if session.lifecycle.phase == "awake":
        _take_up_work(session, step)


def _take_up_work(session: Session, step: Step) -> None:
    """Go on from where the store says that an active session was."""
    step.note("session recovered")
    agent = session.agent
    if agent.id and agent.worker:
        agent.reclaim(step)
        session.turns.send_commands(step, session.attempts.number)
        if session.turns.running_id:
            session.questions.agent_ready(step, agent.id)
            session.sleeps.send_ends_again(step, agent.id)
    elif agent.id:  # It had not finished starting, so it has run no turn, and can be replaced.
        agent.discard(step)
        session.holds.release_agent()
    relatives.update_parent(session, step)


def _forward_to(session: Session, step: Step, holder: Holder) -> None:
    """Another node has the session. Its relatives are there too, so only requests must follow."""
    session.deferred.skip_in_listings(step)
    for message in session.deferred.take_all():
        if isinstance(message, m.Call):
            step.effects.append(Forward(holder, message))
        elif isinstance(message, m.Adopt):
            relatives.refuse_child(step, message, no_session(session.identity.key))
    if session.lifecycle.has_slot:
        session.lifecycle.report_slot(step, has_slot=False)


def load_timed_out(session: Session, step: Step) -> None:
    """Refuse the clients. If other messages wait, offering them again asks the store again."""
    why = RemoorError("unavailable", f"{session.identity.key!r} could not be loaded")
    session.deferred.forget_query()
    session.deferred.refuse_calls(step, why)
    session.deferred.skip_in_listings(step)


# Opening.


def open(session: Session, step: Step, call: m.Call, request: Open) -> None:
    lifecycle, names = session.lifecycle, session.settings.names
    absent, name = lifecycle.phase == "absent", request.name
    if request.agent and (absent or request.agent != session.identity.agent_name):
        _check_served(step, call.peer.grant, request.agent)
    if absent and step.context.shared and not _was_loaded_for(session, step, call, request):
        lifecycle.move(step, "must ask the cluster")
        session.deferred.add_first(call)
        load(session, step, call)
    elif absent and request.resume:
        _recreate(session, step, call, request.resume)
    elif (
        name and name in names and not request.name_version and session.identity.creator == call.id
    ):
        # This request created the session, and the name with it.
        request = msgspec.structs.replace(request, name_version=names[name])
        attaching.attach(session, step, call, request)
    elif (
        name
        and (request.name_version or not absent)
        and names.get(name, "") != request.name_version
    ):
        _resolve_name_again(step, call)  # The name has moved since the directory looked it up.
    elif request.fork and not absent and session.identity.creator != call.id:
        raise RemoorError("conflict", f"session {session.identity.key!r} exists; choose a new key")
    elif not absent:
        attaching.attach(session, step, call, request)
    elif request.create and request.role != "viewer":
        new_names = {name: f"{step.context.new_id()}.0"} if name else {}
        on_disconnect = request.on_disconnect or "detach"
        facts = Facts(0, request.config or EMPTY, {}, new_names, on_disconnect, request.parent)
        facts.agent = request.agent
        _create(session, step, call, facts)
    else:
        raise no_session(session.identity.key)


def _check_served(step: Step, grant: Grant, agent_name: str) -> None:
    if agent_name not in (served := step.context.agent_names):
        choices = ", ".join(repr(name) for name in served if permissions.may_use(grant, name))
        raise RemoorError("invalid", f"there is no agent {agent_name!r}; choose from {choices}")


def _was_loaded_for(session: Session, step: Step, call: m.Call, request: Open) -> bool:
    """Whether the load took the lease of this request's family, and checked that it is not late."""
    lifecycle = session.lifecycle
    has_lease = lifecycle.leased_with == (_parent_in(request) or session.identity.key)
    return has_lease and (lifecycle.loaded_for == call.id or not _may_come_late(step, call))


def _may_come_late(step: Step, call: m.Call) -> bool:
    """An open can linger on its way through one node while its retry goes through another.

    If the session has closed by the time that it arrives, it must not create the session again.
    """
    request = call.request
    is_first_open = isinstance(request, Open) and request.create and not request.resume
    return step.context.shared and is_first_open


def _parent_in(request: Open) -> str | None:
    facts = request.resume and request.resume.facts
    return facts.parent if facts else request.parent


def _resolve_name_again(step: Step, call: m.Call) -> None:
    assert isinstance(call.request, Open)
    step.tell_directory(m.Call(call.peer, msgspec.structs.replace(call.request, key=None)))


# Creating. The names, the parent, a fork's copy and the slot are asked for one after another, while
# the `Open` waits at the head of the deferred messages. Then it attaches like any other.


def _recreate(session: Session, step: Step, call: m.Call, resume: Resume) -> None:
    """Only another store can have forgotten a session. If this one has none, it was closed."""
    key = session.identity.key
    if resume.store == step.context.store or resume.origin in step.context.closed_origins:
        raise no_session(key)
    if resume.facts is None:
        raise RemoorError("unavailable", f"session {key!r} waits for an owner to recreate it")
    _create(session, step, call, resume.facts, resume.origin)
    session.attachments.inherit_takeovers(resume.takeover_count)


def _create(
    session: Session, step: Step, call: m.Call, facts: Facts, origin: str | None = None
) -> None:
    if step.context.draining and not call.peer.is_local_agent:
        # A client can wait for the next supervisor, whereas an agent ends with this one.
        raise TryAgain("unavailable", step.context.shutting_down().message)
    _check_serving(step, call)
    tenant, key, id = session.identity.tenant, session.identity.key, step.context.new_id()
    source = _source_in(call)
    needs: list[Effect] = [forking.request_for_copy(step, source, id)] if source else []
    # A child that names no agent gets its parent's, when the parent adopts it.
    agent_name = facts.agent or ("" if facts.parent else step.context.agent_names[0])
    if agent_name and not source:
        permissions.check_agent(call.peer.grant, step.context.agent_for(agent_name))
    me = Identity(tenant, key, id, origin or id, call.id, facts.parent, key, (), agent_name)
    session.set_identity(step, me)
    session.settings.create(step, facts)
    needs += [
        SetName(tenant, name, key, f"{id}.{name}", claim=name_version)
        for name, name_version in facts.names.items()
    ]
    if facts.parent:
        needs.append(Tell(m.Relay(tenant, facts.parent, m.Adopt(key, id))))
    session.deferred.add_first(call)
    session.lifecycle.begin_opening(step, call, needs)
    _ask_next(session, step)


def _ask_next(session: Session, step: Step) -> None:
    need = session.lifecycle.next_need(step)
    if isinstance(need, Query):
        session.deferred.ask(step, need)
    elif need:
        step.effects.append(need)


def name_claimed(session: Session, step: Step, query: SetName, result: NameChange) -> None:
    if result.now and result.now.key == session.identity.key:
        session.settings.claim_name(query.name, result.now.name_version)
    elif not session.identity.recreated:
        # Another client opened the same new name first, so this one joins that session.
        if call := _abandon_opening(session, step):
            _resolve_name_again(step, call)
        return
    _ask_next(session, step)


def copied(session: Session, step: Step, news: m.CopyMade) -> None:
    opening = session.lifecycle.opening
    if not (opening and (source := _source_in(opening.call)) and news.to == session.identity.id):
        return  # The session has given up waiting for this.
    try:
        forking.start_from(session, step, source, news.copy)
    except RemoorError as refusal:
        fail(session, step, refusal)
    else:
        _inherited_agent(session, step)


def _inherited_agent(session: Session, step: Step) -> None:
    """A fork or a child now knows its agent. Go on if the client may create a session of it."""
    opening = session.lifecycle.opening
    assert opening and opening.call
    try:
        permissions.check_agent(opening.call.peer.grant, step.agent_name)
    except RemoorError as refusal:
        fail(session, step, refusal)
    else:
        _ask_next(session, step)


def _source_in(call: m.Call | None) -> Source | None:
    return call.request.fork if call and isinstance(call.request, Open) else None


def adopted(session: Session, step: Step, reply: m.Adopted) -> None:
    me = session.identity
    if session.lifecycle.phase != "creating" or reply.child != me.id:
        relatives.decline_adoption(step, reply)
    elif reply.refusal is None:
        lineage, agent_name = tuple(reply.lineage), me.agent_name or reply.agent_name
        joined = msgspec.structs.replace(
            me, lineage=lineage, root=reply.root, agent_name=agent_name
        )
        session.set_identity(step, joined)
        _inherited_agent(session, step)
    elif me.recreated:
        fail(session, step, RemoorError("unavailable", f"the parent {me.parent!r} is not back yet"))
    else:
        fail(session, step, reply.refusal)


# Waking, and the end of both creating and waking.


def wake(session: Session, step: Step, call: m.Call) -> None:
    _check_serving(step, call)
    session.lifecycle.begin_opening(step, call, [])
    _ask_next(session, step)


def wake_if_a_turn_is_due(session: Session, step: Step) -> None:
    """No client waits for this, so it is tried again until there is a slot."""
    due = session.attempts.due if session.turns.is_waiting else session.turns.in_use
    if due and session.lifecycle.wake_again_at is None and not step.context.draining:
        session.lifecycle.begin_opening(step, None, [])
        _ask_next(session, step)


def slot_reply(session: Session, step: Step, reply: m.SlotReply) -> None:
    lifecycle, me = session.lifecycle, session.identity
    if not lifecycle.waits_for_slot:
        if reply.refusal is None and not lifecycle.has_slot:  # It has given up waiting for this.
            lifecycle.report_slot(step, has_slot=False)
    elif reply.refusal:
        fail(session, step, reply.refusal)
    else:
        if lifecycle.phase == "creating":
            step.note("session recreated" if me.recreated else "session created", id=me.id)
        else:
            step.note("session woke")
        relatives.tell_parent_of_work(session, step)
        lifecycle.slot_granted(step)


def fail(session: Session, step: Step, why: RemoorError) -> None:
    """Refuse the request for which the session was being created or woken."""
    if call := _abandon_opening(session, step):
        step.refuse(call, why)


def _abandon_opening(session: Session, step: Step) -> m.Call | None:
    """Undo the opening, and return its request unless that has been refused already."""
    opening = session.lifecycle.opening
    assert opening is not None
    session.lifecycle.move(step, "refused")
    if not session.lifecycle.exists:
        undo_creation(session, step, has_copy=_source_in(opening.call) is not None)
        session.start_over(step, "absent")
    if opening.call is None:
        session.lifecycle.wake_refused(step)
        return None
    return opening.call if session.deferred.remove(opening.call) else None


def undo_creation(session: Session, step: Step, has_copy: bool = False) -> None:
    """Give back the names, the parent and the copy of a session that was never stored."""
    step.undone_creation = step.identity
    step.tell_parent(m.ChildGone)
    claiming = session.deferred.query is not None
    if session.settings.names or claiming or has_copy:
        step.write().erase = True
        step.tell_directory(m.Erased())
    if claiming and step.context.durable:
        # The claim may reach the store after the erasure. Loading the key removes what it left.
        step.effects.append(Load(session.identity.tenant, session.identity.key))


def _check_serving(step: Step, call: m.Call) -> None:
    step.context.check_takes_work(call.peer, step.now)
    if step.context.store_error:
        raise store_failed(step.context.store_error)
