"""`remoor.connect`: a client for an address."""

import asyncio
import importlib
import itertools
import re
from collections.abc import Sequence

from remoor._client.client import Client
from remoor._client.connection import Connection
from remoor._client.session import check_seconds
from remoor._home import default_address
from remoor._link.channel import Channel
from remoor.protocol.address import Address, parse
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text

MAX_TOKEN_CHARS = 4096
DIAL_EACH = 2
"""With several addresses: seconds for one to answer, before the next is tried."""


def connect(
    address: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tenant: str | None = None,
    server_key: str | None = None,
    timeout: float | None = 10,
    reconnect: float | None = None,
) -> Client:
    """Connect to `ipc://`, `tcp://`, `ws://` or `wss://`; by default, to `remoor serve`.

    Several addresses, as a list or with commas between, are tried in turn. A lost connection
    is made again for `reconnect` seconds (None: for ever). A call that finds no supervisor
    for `timeout` seconds raises `unavailable`.
    """
    targets = _targets(default_address() if address is None else address)
    if tenant is not None:
        check_text("a tenant", tenant)
    if token is not None and not (
        isinstance(token, str) and token.isprintable() and len(token) <= MAX_TOKEN_CHARS
    ):
        raise RemoorError("invalid", f"a token is at most {MAX_TOKEN_CHARS} printable characters")
    check_seconds("timeout", timeout)
    check_seconds("reconnect", reconnect)

    rotation = itertools.cycle(targets)

    async def dial() -> Channel:
        async with asyncio.timeout(DIAL_EACH if len(targets) > 1 else None):
            return await _dial(next(rotation), token, server_key)

    return Client(
        Connection(dial, token=token, tenant=tenant, timeout=timeout, reconnect=reconnect)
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
    """Each transport's library is imported only by those who use it."""
    if target.scheme in ("ws", "wss"):
        from remoor._link import websocket

        return await websocket.dial(target, token)
    from remoor._link import dialing

    return await dialing.dial(target, server_key)
