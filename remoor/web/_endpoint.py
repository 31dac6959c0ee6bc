"""Serves one route: authenticate, parse, and answer through a client that ends with the request."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.web._access import Access
from remoor.web._calls import Call, read_body, read_query
from remoor.web._routes import Route
from remoor.web._socket import LINGER_SECONDS

if TYPE_CHECKING:
    from remoor import Supervisor


@dataclass(frozen=True)
class Endpoint:
    """A write runs to its end. A read may last for ever, so it is a task in `reads`, which is
    cancelled when its sender leaves or the server stops."""

    supervisor: "Supervisor"
    access: Access
    route: Route
    reads: set["asyncio.Task[None]"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, takes = Request(scope, receive), self.route.takes
        grant = await self.access.grant(request)
        if self.route.method == "GET":
            await self._read(request, grant, takes and read_query(request, takes), send)
            return
        with suppress(ClientDisconnect):
            body = takes and await read_body(request, takes, self.supervisor.policy)
            await self._answer(request, grant, body, send)

    async def _answer(self, request: Request, grant: Grant, arguments: object, send: Send) -> None:
        async with self.supervisor.connect(grant) as client:
            call = Call(request, grant, client, self.supervisor.policy)
            response = await self.route.handler(call, arguments) or Response(status_code=204)
            await response(request.scope, request.receive, send)

    async def _read(self, request: Request, grant: Grant, query: object, send: Send) -> None:
        started = finished = False

        async def tracked(message: Message) -> None:
            nonlocal started, finished
            await send(message)
            started = True
            finished = message["type"] == "http.response.body" and not message.get("more_body")

        answering = asyncio.create_task(self._answer(request, grant, query, tracked))
        leaving = asyncio.create_task(_departure(request.receive))
        self.reads.add(answering)
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.reads.discard(answering)
            leaving.cancel()
            if not finished:  # A server also reports a departure once the response is complete.
                answering.cancel()
            await asyncio.wait([answering, leaving])
        if not answering.cancelled():
            answering.result()
        elif not started:
            raise RemoorError("unavailable", "the server is stopping; try again")
        elif not finished:
            with suppress(OSError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await send({"type": "http.response.body", "body": b""})


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
