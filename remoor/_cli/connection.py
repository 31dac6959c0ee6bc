"""What the client commands share: their options, and the connection made from them."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable
from typing import Any

import click

import remoor
from remoor._cli import config, units


def _duration(_context: click.Context, option: click.Parameter, text: str) -> float | None:
    try:
        return units.parse_duration(text)
    except ValueError as wanted:
        raise click.UsageError(f"{option.opts[0]} must be {wanted}, not {text!r}") from None


def _option(flag: str, metavar: str, doc: str, **more: Any) -> click.Option:
    return click.Option([flag], metavar=metavar, help=doc, show_envvar=True, **more)


_OPTIONS = (
    _option("--connect", "ADDRESS", "ipc://, tcp://, ws:// or wss://.", envvar="REMOOR_ADDRESS"),
    _option("--token", "TOKEN", "The token to present.  [env var: REMOOR_TOKEN]"),
    _option("--token-file", "FILE", "Read it from a file.  [env var: REMOOR_TOKEN_FILE]"),
    _option("--tenant", "NAME", "The tenant to act as, over ipc.", envvar="REMOOR_TENANT"),
    _option("--user", "NAME", "The person to act as, over ipc.", envvar="REMOOR_USER"),
    _option("--server-key", "KEY", "The server's public key, for tcp.", envvar="REMOOR_SERVER_KEY"),
    _option(
        "--timeout",
        "DURATION",
        "How long to wait for a supervisor. Default: 5s.",
        default="5s",
        callback=_duration,
    ),
    _option(
        "--reconnect",
        "DURATION",
        "How long to wait for a lost one to return. Default: 1m.",
        default="1m",
        callback=_duration,
    ),
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def client_command(function: Callable[..., Awaitable[int | None]]) -> click.Command:
    """Make a command of `async def function(client, ...)`, which returns its exit status."""

    @functools.wraps(function)
    def run(
        connect: str | None,
        token: str | None,
        token_file: str | None,
        tenant: str | None,
        user: str | None,
        server_key: str | None,
        timeout: float | None,
        reconnect: float | None,
        **arguments: Any,
    ) -> int | None:
        from remoor._tracing import trace_headers

        async def connected() -> int | None:
            async with remoor.connect(
                connect,
                token=_token(token, token_file),
                tenant=tenant,
                user=user,
                server_key=server_key,
                timeout=timeout,
                reconnect=reconnect,
            ) as client:
                variables = {name.lower(): value for name, value in os.environ.items()}
                client._connection.trace = trace_headers(variables)
                return await function(client, **arguments)

        return asyncio.run(connected())

    command = click.command()(run)
    command.params.extend(_OPTIONS)
    return command


def _token(token: str | None, file: str | None) -> str | None:
    if token is None and file is None:
        token, file = os.environ.get("REMOOR_TOKEN"), os.environ.get("REMOOR_TOKEN_FILE")
    return token or (config.read_secrets(file)[0] if file else None)
