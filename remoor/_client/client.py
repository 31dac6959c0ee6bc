"""`Client`: a connection to a supervisor, as one tenant."""

import asyncio
from collections.abc import AsyncIterator, Generator
from typing import Any, Self

from remoor._client.checks import check_choice, check_page, check_prefix, check_texts
from remoor._client.connection import Connection
from remoor._client.data import Page, SessionInfo, session_info, unpack_or_bytes
from remoor._client.handle import OpenCall
from remoor._client.pending import Call, RequestQueue
from remoor._client.session import Session, new_key
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text, pack

CLOSED_AT_ONCE = 128
"""How many sessions a purge closes at a time."""


class Client:
    """A connection to a supervisor, as one tenant. `remoor.connect` and `Supervisor.connect`
    give one.

        async with remoor.connect() as client:
            async with await client.open("chat") as session:
                ...

    Or `await` it to connect, and call `aclose` later. After a lost connection it reconnects,
    attaches its handles again, resumes its readers and retries its calls, and none of them acts
    twice. A call that finds no supervisor within `timeout` raises `RemoorError` with the code
    `unavailable`. Use a client on one event loop; `remoor.blocking` is for threads.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._requests = RequestQueue(connection)
        connection.observers.append(self._requests)
        if connection.link:
            self._requests.resume()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._connection.connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Disconnect, which detaches every handle. Closing twice is harmless.

        Calls and iterators that are still waiting raise `unavailable`.
        """
        await self._connection.close()

    @property
    def tenant(self) -> str:
        """The tenant whose sessions this client sees."""
        welcome = self._connection.welcome
        return welcome.tenant if welcome else self._connection.hello.tenant or "default"

    @property
    def user(self) -> str | None:
        """Who this client acts as: the `user` of its grant."""
        welcome = self._connection.welcome
        return welcome.user if welcome else self._connection.hello.user

    @property
    def prefix(self) -> str:
        """What the keys and names that this client reaches start with, once it is connected."""
        return self._connection.welcome.prefix if self._connection.welcome else ""

    @property
    def agents(self) -> list[str]:
        """The names of the served agents that this client may use, in the supervisor's order.

        It is empty before the client has connected, and if the supervisor is too old to say.
        """
        welcome = self._connection.welcome
        return list(welcome.agents) if welcome else []

    async def open(
        self,
        key: str | None = None,
        *,
        name: str | None = None,
        config: Any = None,
        on_disconnect: c.OnDisconnect | None = None,
        role: c.Role = "owner",
        create: bool = True,
        takeover: bool = False,
        parent: str | Session | None = None,
        agent: str | None = None,
    ) -> Session:
        """Attach to a session, creating it if need be, and return a handle on it.

        Use the handle as a context manager, so that it is detached when you are done.

        Args:
            key: The session's key, of 1 to 256 characters. By default one is made up, which starts
                with the parent's key, or else with the grant's prefix.
            name: In place of `key`: open the session that this name points to. A name that is
                not bound gets a new session. If the name moves later, the handle's calls raise
                `session_rebound`.
            config: The agent's `session.config`. It applies only if this call creates the session.
            on_disconnect: What losing the last owner does. `"detach"`, the default for a new
                session, reaps it once it has been idle for `Policy.grace`. `"close"` closes it at
                once, even in mid-turn. `"keep"` leaves it until `Policy.ttl`. None changes nothing.
            role: An `"owner"` keeps the session alive. A `"caller"` may create and write, but its
                coming and going changes nothing. A `"viewer"` only reads.
            create: If false, raise `not_found` rather than create the session.
            takeover: Detach the other owners, whose calls then raise `superseded`.
            parent: A session, or its key, of which a new session becomes a child. A child's work
                keeps its parent alive, and it closes with its parent.
            agent: Which of the supervisor's agents a new session gets. By default a child gets its
                parent's, and any other session the first.

        Raises:
            RemoorError: `not_found`; `conflict` if the session exists with another parent or
                agent; `capacity` at a limit on sessions or children; `forbidden` if the client's
                grant does not allow the role, a config, the agent or a new session with this key;
                `invalid` for an unknown agent or another bad argument;
                `version` if the supervisor is too old to have named agents.
        """
        connection = self._connection
        if key is not None and name is not None:
            raise RemoorError("invalid", "give a key or a name, not both")
        parent = parent.key if isinstance(parent, Session) else parent
        check_texts(key=key, name=name, parent=parent, agent=agent)
        if key is None and name is None:
            key = new_key(connection, parent)
        check_choice("role", role, c.Role)
        if on_disconnect is not None:
            check_choice("on_disconnect", on_disconnect, c.OnDisconnect)
        data = None if config is None else pack(config, connection.limit)
        number = connection.next_id()
        options = (role, bool(create), bool(takeover), data, on_disconnect, parent)
        return await self._open(c.Open(number, False, number, key, name, *options, agent=agent))

    async def _open(self, request: c.Open) -> Session:
        connection, call = self._connection, OpenCall(request, size=len(request.config or b""))
        try:
            opened = await self._send(call)
        except asyncio.CancelledError:
            if call.handle:  # The reply came in the same pass of the loop as the cancellation.
                connection.send(c.Detach(connection.next_id(), False, request.handle))
                call.handle.end(RemoorError("not_found", "the open was cancelled"))
            raise
        assert call.handle is not None
        inspect = None if request.name is None else self.inspect
        return Session(
            call.handle, open=self._open, inspect=inspect, created=opened.created, head=opened.head
        )

    async def sessions(
        self,
        *,
        limit: int | None = None,
        after: str | None = None,
        prefix: str = "",
        state: c.SessionState | None = None,
        order: c.Order = "key",
    ) -> Page[SessionInfo]:
        """Describe this tenant's sessions, hibernated ones too, without waking any.

            page = await client.sessions(prefix="alice/", order="recent", limit=50)
            if page.next:
                page = await client.sessions(prefix="alice/", order="recent", after=page.next)

        Args:
            limit: How many to return. Only the last page has fewer. By default, all.
            after: The `next` of the page before, which must have had the same `order`.
            prefix: Only the sessions whose keys start with this.
            state: Only the sessions that have this `SessionInfo.state`.
            order: `"key"`, or `"recent"` for the last active first. A session that becomes active
                moves to the front, so the pages that follow no longer have it.
        """
        check_page(limit, after)
        if state is not None:
            check_choice("state", state, c.SessionState)
        check_choice("order", order, c.Order)
        check_prefix(prefix)
        page = Page[SessionInfo]()
        async for infos, next in self._list(after or "", limit, prefix, state, order):
            page += map(self._session_info, infos)
            page.next = next
        return page

    async def _list(
        self, after: str, limit: int | None, *selection: object
    ) -> AsyncIterator[tuple[list[c.Info], str | None]]:
        """Yield the supervisor's replies, which are small, each with the place that follows it."""
        while limit != 0:
            reply: c.Infos = await self._call(c.List, after, limit, *selection)
            if not reply.more:
                yield reply.infos, None
                return
            after = reply.next or reply.infos[-1].key  # The first release sends no `next`.
            yield reply.infos, after
            limit = limit and limit - len(reply.infos)

    async def questions(
        self, *, limit: int | None = None, after: str | None = None
    ) -> Page[dict[str, Any]]:
        """The inbox: the open questions that this client may answer, the oldest first.

            for question in await client.questions(limit=50):
                async with await client.open(question["session"], role="caller") as session:
                    await session.answer(question["id"], True)

        Each is the data of its `question` event: `id`, `value`, the key of the `session` that
        asked, and `choices` and `users` if it has them. This wakes no session. A grant that is
        read-only, or may not answer, has an empty inbox.

        Args:
            limit: How many to return. Only the last page has fewer. By default, all.
            after: The `next` of the page before.
        """
        check_page(limit, after)
        page, keep_packed = Page[dict[str, Any]](), self._connection.keeps_packed
        while True:
            reply: c.Questions = await self._call(c.Inbox, after or "", limit and limit - len(page))
            page += (unpack_or_bytes(question, keep_packed) for question in reply.questions)
            after = page.next = reply.next
            if after is None or len(page) == limit:
                return page

    async def inspect(self, key: str) -> SessionInfo:
        """Describe one session, without attaching to it or waking it.

        Raises:
            RemoorError: `not_found` if this tenant has no session with this key.
        """
        check_text("a key", key)
        return self._session_info((await self._call(c.Inspect, key)).infos[0])

    async def bind(self, name: str, key: str, *, expect: str | None = None) -> None:
        """Point a name, such as a tab or a channel, at the session with this key.

        If the name pointed elsewhere, handles that were opened by it raise `session_rebound` from
        now on. Turns that they had submitted go on.

        Args:
            name: Any text of 1 to 256 characters.
            key: The key of a session that exists.
            expect: Bind only if the name now points to the session with this key.

        Raises:
            RemoorError: `not_found` if there is no such session; `conflict` if `expect` is not met.
        """
        check_text("a name", name)
        check_text("a key", key)
        check_texts(expect=expect)
        await self._call(c.Bind, name, key, expect)

    async def unbind(self, name: str, *, expect: str | None = None) -> None:
        """Remove a name. Its session stays, and handles opened by the name raise `not_found`.

        Args:
            name: The name to remove.
            expect: Remove it only if it now points to the session with this key.

        Raises:
            RemoorError: `conflict` if `expect` is not met.
        """
        check_text("a name", name)
        check_texts(expect=expect)
        await self._call(c.Unbind, name, expect)

    async def purge(self, prefix: str) -> int:
        """Close and erase every session whose key starts with `prefix`, and return their number.

        Their names and children go with them, and their running turns are cancelled. Unlike
        `Session.close`, this returns only when their text is in none of a SQLite store's files.
        Forks with other keys, and backups, remain. So may a session that is created meanwhile.

        If this raises or is cancelled, some sessions may have gone. Call it again to finish.

        Args:
            prefix: The start of the keys. `""` is the whole tenant.

        Raises:
            RemoorError: `unavailable` if another program is reading the SQLite file, which keeps
                its write-ahead log from being emptied; `forbidden` if the grant is read-only.
        """
        check_prefix(prefix)
        # All are listed first, or a child that closes with its parent might not be counted. With
        # a limit, a supervisor that is too old to finish the purge refuses before anything closes.
        pages = self._list("", 2**53, prefix)
        keys = [info.key async for infos, _ in pages for info in infos]
        for start in range(0, len(keys), CLOSED_AT_ONCE):
            closing = map(self._close, keys[start : start + CLOSED_AT_ONCE])
            for failure in await asyncio.gather(*closing, return_exceptions=True):
                if failure:
                    raise failure
        await self._call(c.Purge, prefix)
        return len(keys)

    async def _close(self, key: str) -> None:
        try:
            async with await self.open(key, role="caller", create=False) as session:
                await session.close()
        except RemoorError as exc:
            if exc.code != "not_found":
                raise

    def _session_info(self, info: c.Info) -> SessionInfo:
        return session_info(info, self._connection.keeps_packed)

    async def _call(self, kind: type[c.Request], *fields: Any) -> Any:
        return await self._send(Call(kind(self._connection.next_id(), False, *fields)))

    async def _send(self, call: Call) -> Any:
        self._connection.start()  # An agent's own client connects on first use.
        return await self._requests.call(call)
