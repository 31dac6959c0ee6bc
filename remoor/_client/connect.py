"""`remoor.connect`: a client for an address."""

from remoor._client.client import Client
from remoor._client.connection import Connection
from remoor._client.session import check_seconds
from remoor._home import default_address
from remoor._link.channel import Channel
from remoor.protocol.address import parse
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text

MAX_TOKEN_CHARS = 4096


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tenant: str | None = None,
    server_key: str | None = None,
    timeout: float | None = 10,
    reconnect: float | None = None,
) -> Client:
    """Connect to `ipc://`, `tcp://`, `ws://` or `wss://`; by default, to `remoor serve`.

    A lost connection is made again for `reconnect` seconds (None: for ever). A call that finds no
    supervisor for `timeout` seconds raises `unavailable`.
    """
    target = parse(default_address() if address is None else address)
    if target.scheme == "http":
        raise RemoorError("invalid", f"to reach {target}, write ws:// in place of http://")
    if tenant is not None:
        check_text("a tenant", tenant)
    if token is not None and not (
        isinstance(token, str) and token.isprintable() and len(token) <= MAX_TOKEN_CHARS
    ):
        raise RemoorError("invalid", f"a token is at most {MAX_TOKEN_CHARS} printable characters")
    check_seconds("timeout", timeout)
    check_seconds("reconnect", reconnect)

    async def dial() -> Channel:
        # Each transport's library is imported only by those who use it.
        if target.scheme in ("ws", "wss"):
            from remoor._link import websocket

            return await websocket.dial(target, token)
        from remoor._link import dialing

        return await dialing.dial(target, server_key)

    return Client(
        Connection(dial, token=token, tenant=tenant, timeout=timeout, reconnect=reconnect)
    )
