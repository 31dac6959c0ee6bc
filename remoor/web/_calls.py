"""`Call`: one authenticated HTTP request, and the way from it to a session."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

import msgspec
from starlette.requests import Request

from remoor.protocol.client import FRAME_SLACK, OnDisconnect, Role
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.web import _json

if TYPE_CHECKING:
    from remoor import Client, Session

T = TypeVar("T")


def max_body(policy: Policy) -> int:
    return policy.value_bytes + FRAME_SLACK


@dataclass(frozen=True, slots=True)
class Call:
    """`client` lives as long as the request, so its handles end with it."""

    request: Request
    grant: Grant
    client: "Client"
    policy: Policy

    @property
    def key(self) -> str:
        return self.segment("key")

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
    ) -> "Session":
        if "if-match" in self.request.headers:
            create = False
            if role == "owner" or on_disconnect:  # These touch the session: look first.
                self.check_incarnation((await self.client.inspect(self.key)).id)
        session = await self.client.open(
            self.key, role=role, create=create, config=config, on_disconnect=on_disconnect
        )
        self.check_incarnation(session.id)
        return session

    def check_incarnation(self, incarnation: str) -> None:
        tags = self.request.headers.get("if-match", "*").split(",")
        if not {"*", incarnation} & {tag.strip().removeprefix("W/").strip('"') for tag in tags}:
            raise RemoorError("not_found", "the session that If-Match names has ended")


async def read_body(request: Request, shape: type[T], policy: Policy) -> T:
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
    return _json.decode(bytes(body), shape)


def read_query(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except msgspec.ValidationError as exc:
        raise RemoorError("invalid", f"the query is not as expected: {exc!s:.200}") from None
