"""Binding a name to this session, and losing one.

The session itself asks the store to move the name, so that it cannot close between the check that
it exists and the bind. The session that had the name before is told with `NameMoved`.
"""

from remoor.actors import permissions
from remoor.actors.messages import Call, NameMoved, Renamed
from remoor.actors.session.session import Session
from remoor.actors.session.step import Step
from remoor.actors.storage import NameChange, SetName
from remoor.protocol.client import MAX_NAMES, Bind
from remoor.protocol.errors import RemoorError


def bind(session: Session, step: Step, call: Call, request: Bind) -> None:
    me, names = session.identity, session.settings.names
    if len(names) >= MAX_NAMES and request.name not in names:
        raise RemoorError("capacity", f"a session has at most {MAX_NAMES} names; unbind some")
    query = SetName(me.tenant, request.name, me.key, call.id, request.expect)
    query.prefix = call.peer.grant.prefix
    session.deferred.ask(step, query, call)


def bound(
    session: Session, step: Step, call: Call | None, query: SetName, result: NameChange
) -> None:
    """Take the store's answer. `call` is None if the session had given up waiting for it."""
    key = session.identity.key
    if not result.done:
        if call:
            step.refuse(call, why_not_moved(query, result))
        return
    if result.now and result.now.key == key and session.lifecycle.exists:
        session.settings.add_name(step, query.name, result.now.name_version)
    announce_move(step, call, query, result)


def announce_move(step: Step, call: Call | None, query: SetName, result: NameChange) -> None:
    """Tell the session that had the name, if that was another, and then answer `call`."""
    if result.before and result.before.key != step.identity.key:
        moved = NameMoved(query.name, result.before.name_version, "session_rebound")
        if call:
            step.tell_directory(Renamed(call, result.before.key, moved))
        else:
            step.tell_session(result.before.key, moved)
    elif call:
        step.done(call.peer, call.request)


def name_moved(session: Session, step: Step, news: NameMoved) -> None:
    """Detach the handles that were opened through the name, so that none acts on the wrong session.

    The handles of a closing session are left to get its last events.
    """
    serving = session.lifecycle.exists and session.lifecycle.phase != "closing"
    if serving:
        why = lost_name(news.name, news.code)
        session.attachments.dismiss_named(step, news.name, news.name_version, why)
    session.settings.remove_name(step, news.name, news.name_version, announce=serving)


def lost_name(name: str, code: str) -> RemoorError:
    what = "was unbound" if code == "not_found" else "points to another session now"
    return RemoorError(code, f"the name {name!r} {what}; open it again")


def why_not_moved(query: SetName, result: NameChange) -> RemoorError:
    if query.expect or not result.before or result.before.key.startswith(query.prefix):
        return permissions.unexpected_target(query.name, query.expect)
    return permissions.name_is_taken(query.name) if query.key else permissions.not_bound(query.name)
