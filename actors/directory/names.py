"""`Names`: opening a session by name, and unbinding a name. A session binds names itself."""

from collections.abc import Callable

import msgspec

from remoor.actors import permissions
from remoor.actors.context import NodeContext
from remoor.actors.directory.queries import Queries
from remoor.actors.directory.table import SessionTable
from remoor.actors.effects import Effect, Send, refuse
from remoor.actors.messages import Call, NameMoved, Renamed
from remoor.actors.session.rules.naming import lost_name, why_not_moved
from remoor.actors.storage import NameChange, NameTarget, Resolve, SetName
from remoor.protocol.client import Done, Open, Unbind, Unname
from remoor.protocol.grant import made_up_key


class Names:
    def __init__(
        self,
        context: NodeContext,
        sessions: SessionTable,
        queries: Queries,
        route: Callable[[Call], None],
        perform: Callable[[Effect], None],
    ) -> None:
        self._context = context
        self._sessions = sessions
        self._queries = queries
        self._route = route
        self._perform = perform

    def open(self, call: Call, request: Open, name: str) -> None:
        query = Resolve(call.peer.grant.tenant, name)
        self._queries.ask(query, lambda target: self._resolved(call, request, name, target), call)

    def unbind(self, call: Call, request: Unbind) -> None:
        query = SetName(call.peer.grant.tenant, request.name, None, call.id, request.expect)
        query.prefix = call.peer.grant.prefix
        self._queries.ask(query, lambda result: self._unbound(call, query, result), call)

    def renamed(self, renamed: Renamed) -> None:
        """Tell a name's old session before replying, so that no later request finds it there."""
        peer, id, moved = renamed.call.peer, renamed.call.request.id, renamed.moved
        if self._context.shared:  # That session may be on any node, so it is the one to reply.
            unname = Unname(id, False, renamed.old_key, moved.name, moved.name_version, moved.code)
            self._route(Call(peer, unname))
            return
        if actor := self._sessions.of(peer.grant.tenant).get(renamed.old_key):
            actor.tell(moved)
        self._perform(Send(peer, Done(id)))

    def _resolved(self, call: Call, request: Open, name: str, target: NameTarget | None) -> None:
        grant = call.peer.grant
        if request.resume:  # The handle's session has said that it no longer has the name.
            moved = target and _name_id(target.name_version) == _name_id(request.name_version or "")
            why = lost_name(name, "session_rebound" if moved else "not_found")
            self._perform(refuse(call, why))
        elif target and permissions.reaches(grant, target.key):
            self._open_key(call, *target)
        elif not request.may_create():
            self._perform(refuse(call, permissions.not_bound(name)))
        elif target:
            self._perform(refuse(call, permissions.name_is_taken(name)))
        else:
            self._open_key(call, made_up_key(self._context.new_id(), grant.prefix, request.parent))

    def _open_key(self, call: Call, key: str, name_version: str | None = None) -> None:
        by_key = msgspec.structs.replace(call.request, key=key, name_version=name_version)
        self._route(Call(call.peer, by_key))

    def _unbound(self, call: Call, query: SetName, result: NameChange) -> None:
        if not result.done:
            self._perform(refuse(call, why_not_moved(query, result)))
        elif result.before is None:
            self._perform(refuse(call, permissions.not_bound(query.name)))
        else:
            moved = NameMoved(query.name, result.before.name_version, "not_found")
            self.renamed(Renamed(call, result.before.key, moved))


def _name_id(name_version: str) -> str:
    """The part of a version that stays the same from a name's first bind to its unbind."""
    return name_version.rpartition(".")[0]
