"""`Call`: what a route's handler gets for one authenticated HTTP request."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

import msgspec
from starlette.requests import Request

from remoor.protocol.client import FRAME_SLACK, OnDisconnect, Role
from remoor.protocol.errors import RemoorError, TurnError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.web._converter import Converter
from remoor.web._scheduler import Scheduler
from remoor.web._stream_memory import StreamMemory

if TYPE_CHECKING:
    from remoor import Client, Session

T = TypeVar("T")

SLICES_PER_PASS = 2
"""In one slice a request begins, or converts or writes one piece. That takes up to 1 ms."""


def max_body(policy: Policy) -> int:
    return policy.value_bytes + FRAME_SLACK


class Shared:
    """What all the requests to one app share."""

    def __init__(self) -> None:
        self.scheduler = Scheduler(SLICES_PER_PASS, rests=True)
        self.converter = Converter(self.scheduler)
        self.stream_memory = StreamMemory()
        self.reads: set[asyncio.Task[None]] = set()
        self.endless_streams: set[asyncio.Task[Any]] = set()
        """The event streams that go on until their client leaves, and which it can resume."""
        self.waits: set[asyncio.Task[Any]] = set()
        """The waits of requests with a `wait` parameter, which answer if these are cancelled."""
        self.leaving = False
        """Set during and after a handoff. An endless stream belongs on the successor then."""

    def leave(self) -> None:
        self.leaving = True
        for task in self.endless_streams:
            task.cancel()

    def end_waits(self) -> None:
        for task in self.waits:
            task.cancel()


@dataclass(frozen=True, slots=True)
class Call:
    """One authenticated request, with a client that has its grant.

    `client` is closed at the end of the request, which detaches the handles that it opened.
    """

    request: Request
    grant: Grant
    client: "Client"
    policy: Policy
    shared: Shared

    @property
    def key(self) -> str:
        return self.segment("key")

    async def wait_for_slice(self) -> None:
        """Let other tenants' requests, and the rest of the loop, go on between two pieces."""
        await self.shared.scheduler.wait_for_slice(self.grant.tenant)

    async def wait_for(self, result: Coroutine[Any, Any, object], seconds: float) -> None:
        """Wait for a turn's `result`, but no longer than `seconds` or than this server stays."""
        self.shared.waits.add(waiting := asyncio.create_task(result))
        try:
            await asyncio.wait([waiting], timeout=seconds)
        finally:
            self.shared.waits.discard(waiting)
            waiting.cancel()
        if waiting.done() and not waiting.cancelled():
            with suppress(TurnError):
                waiting.result()

    async def encode(self, value: object) -> bytes:
        """Write as JSON what `client` has returned. It leaves large values packed."""
        return await self.shared.converter.encode(self.grant.tenant, value)

    def segment(self, name: str) -> str:
        try:
            return unquote(self.request.path_params[name], errors="strict")
        except UnicodeDecodeError:
            raise RemoorError("invalid", f"the {name} is not percent-encoded UTF-8") from None

    async def open(
        self,
        role: Role = "caller",
        *,
        create: bool = False,
        config: object = None,
        on_disconnect: OnDisconnect | None = None,
        agent: str | None = None,
    ) -> "Session":
        """Open the session in the request's path. With `If-Match`, only that incarnation of it."""
        if "if-match" in self.request.headers:
            create = False
            # Such an open changes the session, so it must not reach another incarnation at all.
            if role == "owner" or on_disconnect:
                self.check_incarnation((await self.client.inspect(self.key)).id)
        session = await self.client.open(
            self.key,
            role=role,
            create=create,
            config=config,
            on_disconnect=on_disconnect,
            agent=agent,
        )
        self.check_incarnation(session.id)
        return session

    def check_incarnation(self, incarnation: str) -> None:
        tags = self.request.headers.get("if-match", "*").split(",")
        if not {"*", incarnation} & {tag.strip().removeprefix("W/").strip('"') for tag in tags}:
            raise RemoorError("not_found", "the session that If-Match names has ended")


async def read_body(request: Request, policy: Policy) -> bytearray:
    limit, body = max_body(policy), bytearray()
    too_large = RemoorError("too_large", f"the body is over {limit} bytes; split it")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks), policy.client_timeout):
            body += chunk
            if len(body) > limit:
                raise too_large
    except TimeoutError:
        raise RemoorError("invalid", "the body stopped short for client_timeout") from None
    return body


def read_query(request: Request, shape: type[T]) -> T:
    """Of a parameter that is repeated, the last value counts, but each must be valid."""
    query = dict(request.query_params)
    try:
        for name, value in request.query_params.multi_items():
            if value != query[name]:
                msgspec.convert({name: value}, shape, strict=False)
        return msgspec.convert(query, shape, strict=False)
    except msgspec.ValidationError as exc:
        raise RemoorError("invalid", f"the query is not as expected: {exc!s:.200}") from None
