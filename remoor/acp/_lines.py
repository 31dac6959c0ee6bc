"""JSON-RPC messages, one to a line: the transport under the SDK's `Connection`.

The SDK's own reads lines of any length, and as fast as they come. Ours has a limit, and its
subclasses can act on a message before the next is read, which keeps order and back-pressure.
"""

import asyncio
import contextlib
import json
import re
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import msgspec
from acp import RequestError

from remoor import RemoorError

Json = dict[str, Any]

MAX_LINE_BYTES = 64 * 1024 * 1024

_LONG_NUMBER = re.compile(rb"\d{19}")


def implementation() -> Json:
    """The name and version that remoor gives in `initialize`."""
    try:
        return {"name": "remoor", "version": version("remoor")}
    except PackageNotFoundError:
        return {"name": "remoor", "version": "unknown"}


class LineTransport:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def write(self, message: Json) -> None:
        if self._writer.is_closing():
            raise ConnectionError("the peer has gone")
        self._writer.write(msgspec.json.encode(message) + b"\n")

    async def send(self, message: Json) -> None:
        self.write(message)
        await self._writer.drain()

    async def receive(self) -> Json | None:
        """The next message, or None at the end."""
        while line := await self._line():
            if line.isspace():
                continue
            try:
                message = _decode(line)
            except (ValueError, RecursionError):
                await self.malformed(RequestError.parse_error())
                continue
            if isinstance(message, dict) and (
                isinstance(message["method"], str) if "method" in message else "id" in message
            ):
                return message
            await self.malformed(RequestError.invalid_request())
        return None

    async def malformed(self, error: RequestError) -> None:
        await self.send({"jsonrpc": "2.0", "id": None, "error": error.to_error_obj()})

    async def close(self) -> None:
        self._writer.close()

    async def _line(self) -> bytes:
        """Read in pieces, so that the reader's own buffer can stay small."""
        line = bytearray()
        while len(line) <= MAX_LINE_BYTES:
            try:
                return bytes(line + await self._reader.readuntil())
            except asyncio.LimitOverrunError as overrun:
                line += await self._reader.readexactly(overrun.consumed)
            except asyncio.IncompleteReadError as end:
                return bytes(line + end.partial)
            except ConnectionError:
                return b""
        raise RemoorError("too_large", f"an ACP message is longer than {MAX_LINE_BYTES} bytes")


def _decode(line: bytes) -> Any:
    if not _LONG_NUMBER.search(line):
        with contextlib.suppress(ValueError):
            return msgspec.json.decode(line)
    # JavaScript peers cut strings between the halves of a surrogate pair. Mend the text, rather
    # than lose the message.
    message = json.loads(line.decode(errors="replace"), parse_int=_integer)
    text = json.dumps(message, ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _integer(digits: str) -> int | str:
    """A value cannot hold an integer beyond 64 bits, so such a one becomes its digits as text."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits
