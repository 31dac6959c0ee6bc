"""`remoor.connect`: a client for an address."""

import asyncio
import importlib
import itertools
import re
from collections.abc import Sequence

from remoor._client.checks import check_seconds
from remoor._client.client import Client
from remoor._client.connection import Connection
from remoor._home import default_address
from remoor._link.channel import Channel
from remoor.protocol.address import Address, parse
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text

MAX_TOKEN_CHARS = 4096
SECONDS_PER_ADDRESS = 2
"""With several addresses, how long one may take to answer before the next is tried."""


def connect(
    address: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tenant: str | None = None,
    user: str | None = None,
    server_key: str | None = None,
    timeout: float | None = 10,
    reconnect: float | None = None,
) -> Client:
    """Make a `Client` for a supervisor in another process. Use it with `async with`, or await it.

    Args:
        address: An `ipc://`, `tcp://`, `ws://` or `wss://` address. Several, in a list or with
            commas between, are tried in turn. By default, the socket of `remoor serve`.
        token: The token for the supervisor's `auth`. `ipc` needs none.
        tenant: Over `ipc`, the tenant to act as.
        user: Over `ipc`, who acts. With a token, the token's `Grant` says that.
        server_key: For an encrypted `tcp` address, the public half of the supervisor's key.
        timeout: Seconds for which connecting, or any later call, waits for a supervisor before
            it raises `unavailable`. It does not limit a call that is being served. None is no
            limit.
        reconnect: Seconds for which to keep trying after a lost connection. None is for ever.

    Raises:
        RemoorError: `invalid` for a bad argument. On connecting: `unavailable`, `unauthorized` if
            the token is refused, or `unsafe_socket` if the server cannot be trusted.
    """
    targets = _targets(default_address() if address is None else address)
    if tenant is not None:
        check_text("a tenant", tenant)
    if user is not None:
        check_text("a user", user)
    if token is not None and not (
        isinstance(token, str) and token.isprintable() and len(token) <= MAX_TOKEN_CHARS
    ):
        raise RemoorError("invalid", f"a token is at most {MAX_TOKEN_CHARS} printable characters")
    check_seconds("timeout", timeout)
    check_seconds("reconnect", reconnect)

    rotation = itertools.cycle(targets)

    async def dial() -> Channel:
        async with asyncio.timeout(SECONDS_PER_ADDRESS if len(targets) > 1 else None):
            return await _dial(next(rotation), token, server_key)

    return Client(
        Connection(
            dial, token=token, tenant=tenant, user=user, timeout=timeout, reconnect=reconnect
        )
    )


def _targets(address: str | Sequence[str]) -> list[Address]:
    texts = re.split(r",\s*(?=\w+://)", address) if isinstance(address, str) else address
    if not isinstance(texts, Sequence) or not texts:
        raise RemoorError("invalid", f"an address is a string or a list of them, not {texts!r:.80}")
    targets = [parse(text) for text in texts]
    for target in targets:
        if target.scheme == "http":
            raise RemoorError("invalid", f"to reach {target}, write ws:// in place of http://")
        if target.scheme in ("ws", "wss"):
            importlib.import_module("remoor._link.websocket")  # Fail at once without the extra.
    return targets


async def _dial(target: Address, token: str | None, server_key: str | None) -> Channel:
    """Make one attempt to connect. A transport's library is imported only when it is used."""
    if target.scheme in ("ws", "wss"):
        from remoor._link import websocket

        return await websocket.dial(target, token)
    from remoor._link import dialing

    return await dialing.dial(target, server_key)
