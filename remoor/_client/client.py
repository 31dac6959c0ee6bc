"""`Client`: a connection to a supervisor, as one tenant."""

import asyncio
from collections.abc import Generator
from typing import Any, Self

from remoor._client.connection import Connection
from remoor._client.data import SessionInfo, session_info
from remoor._client.handle import Opening
from remoor._client.pending import Call
from remoor._client.session import Session, check_choice
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text, pack


class Client:
    """Use it with `async with`, or await it and call `aclose`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._connection.connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Disconnect. Calls and readers that are still waiting raise `unavailable`."""
        await self._connection.close()

    @property
    def tenant(self) -> str:
        welcome = self._connection.welcome
        return welcome.tenant if welcome else self._connection.hello.tenant or "default"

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
    ) -> Session:
        """Attach to a session, creating it if need be. `config` applies only on creation."""
        connection = self._connection
        if key is not None and name is not None:
            raise RemoorError("invalid", "give a key or a name, not both")
        if key is None and name is None:
            key = f"{connection.chance.getrandbits(64):016x}"
        parent = parent.key if isinstance(parent, Session) else parent
        _check_texts(key=key, name=name, parent=parent)
        check_choice("role", role, c.Role)
        if on_disconnect is not None:
            check_choice("on_disconnect", on_disconnect, c.OnDisconnect)
        data = None if config is None else pack(config, connection.limit)
        number = connection.next_id()
        options = (role, bool(create), bool(takeover), data, on_disconnect, parent)
        call = Opening(c.Open(number, False, number, key, name, *options), size=len(data or b""))
        try:
            opened = await connection.call(call)
        except asyncio.CancelledError:
            if call.handle:
                connection.send(c.Detach(connection.next_id(), False, number))
                call.handle.end(RemoorError("not_found", "the open was cancelled"))
            raise
        assert call.handle is not None
        return Session(call.handle, created=opened.created, head=opened.head)

    async def sessions(self) -> list[SessionInfo]:
        """This tenant's sessions, hibernated ones too, in order of key."""
        infos: list[SessionInfo] = []
        while True:
            page = await self._call(c.List, infos[-1].key if infos else "")
            infos += map(session_info, page.infos)
            if not page.more:
                return infos

    async def inspect(self, key: str) -> SessionInfo:
        check_text("a key", key)
        return session_info((await self._call(c.Inspect, key)).infos[0])

    async def bind(self, name: str, key: str, *, expect: str | None = None) -> None:
        """Point a name at a session. With `expect`, `conflict` unless it now points to that key."""
        check_text("a name", name)
        check_text("a key", key)
        _check_texts(expect=expect)
        await self._call(c.Bind, name, key, expect)

    async def unbind(self, name: str, *, expect: str | None = None) -> None:
        check_text("a name", name)
        _check_texts(expect=expect)
        await self._call(c.Unbind, name, expect)

    async def _call(self, kind: type[c.Request], *fields: Any) -> Any:
        return await self._connection.call(Call(kind(self._connection.next_id(), False, *fields)))


def _check_texts(**texts: str | None) -> None:
    for what, text in texts.items():
        if text is not None:
            check_text(f"the {what}", text)
