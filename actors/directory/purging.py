"""`Purges`: the last stage of `purge()`, which removes what closed sessions left in the store.

The client has closed the sessions by then, one by one. A close already finds its session on any
node, and survives a lost connection or a restart, and this stage can simply be repeated. So no node
has to remember a purge that is under way.
"""

from collections import Counter
from collections.abc import Callable

from remoor.actors import storage
from remoor.actors.context import NodeContext
from remoor.actors.directory.queries import Queries
from remoor.actors.effects import Effect, Purged, Send, refuse
from remoor.actors.messages import Call
from remoor.protocol.client import Done, Purge
from remoor.protocol.errors import RemoorError

MAX_PURGES = 64
"""How many purges the store may be working on, for each tenant."""


class Purges:
    def __init__(
        self, context: NodeContext, queries: Queries, perform: Callable[[Effect], None]
    ) -> None:
        self._under_way: Counter[str] = Counter()
        self._context = context
        self._queries = queries
        self._perform = perform

    def purge(self, call: Call, request: Purge) -> None:
        tenant, done = call.peer.grant.tenant, Send(call.peer, Done(request.id))

        def finish(reply: Send) -> None:
            self._under_way -= Counter([tenant])
            self._perform(Purged(tenant, request.prefix))
            self._perform(reply)

        def failed(reason: str) -> None:
            why = f"the sessions are closed, but the store may still have their text ({reason})"
            finish(refuse(call, RemoorError("unavailable", f"{why}; purge again")))

        if not self._context.durable:
            finish(done)
        elif self._under_way[tenant] >= MAX_PURGES:
            why = f"{MAX_PURGES} purges are under way; try again later"
            self._perform(refuse(call, RemoorError("capacity", why)))
        else:
            self._under_way[tenant] += 1
            query = storage.Purge(tenant, request.prefix)
            self._queries.ask(query, lambda _: finish(done), or_else=failed)
