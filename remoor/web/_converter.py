"""`Converter`: turns large bodies and values between JSON and MessagePack without a stall.

The cost of a conversion follows the number of items, not of bytes. Long texts are converted on the
loop, in a slice of their own. A value with many items goes to a child process.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec

from remoor._fair_queue import FairQueue
from remoor.protocol.encoding import MAX_NESTING
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import LARGE_VALUE, Packed, count_items, unpack
from remoor.web import _convert, _json
from remoor.web._scheduler import Scheduler

T = TypeVar("T")

MAX_ITEMS_ON_LOOP = 16_384
SMALL_FIELD = 4096
"""A field of a large body is unpacked if it is shorter than this, as all but values are."""


class Converter:
    """Converts values on the loop or, if they have many items, in a child process.

    Only one child runs at a time, which bounds the memory, and tenants get it in rotation.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._jobs: FairQueue[tuple[asyncio.Future[bytes], Callable[[], bytes]]] = FairQueue()
        self._running = False

    async def parse(self, tenant: str, body: bytearray, shape: type[T]) -> T:
        """Decode a body. A field of type `Any` may be left `Packed`, which clients accept."""
        if len(body) <= LARGE_VALUE or not await self._may_have_many_items(tenant, body):
            return _json.decode(body, shape)
        packed = unpack(await self._in_child(tenant, "json", body))
        fields = {k: unpack(v) if len(v) < SMALL_FIELD else Packed(v) for k, v in packed.items()}
        try:
            return msgspec.convert(fields, shape)
        except msgspec.ValidationError as exc:
            raise RemoorError("invalid", f"the body is not as expected: {exc!s:.200}") from None

    async def encode(self, tenant: str, value: object) -> bytes:
        """Write as JSON a value in which a client has left the large members `Packed`."""
        converted: dict[Packed, Any] = {}
        text = _json.encode_with(value, lambda packed: converted.setdefault(packed, None))
        for packed in converted:
            converted[packed] = msgspec.Raw(await self._to_json(tenant, packed.data))
        return _json.encode_with(value, converted.get) if converted else text

    async def _to_json(self, tenant: str, data: bytes) -> bytes:
        await self._scheduler.wait_for_slice(tenant)
        if count_items(data, MAX_ITEMS_ON_LOOP + 1) > MAX_ITEMS_ON_LOOP:
            return await self._in_child(tenant, "msgpack", data)
        return _convert.packed_to_json(data)

    async def _may_have_many_items(self, tenant: str, body: bytearray) -> bool:
        """This also counts the punctuation in texts, which only costs such a body some time."""
        items, step = 0, 4 * LARGE_VALUE
        for start in range(0, len(body), step):
            await self._scheduler.wait_for_slice(tenant)
            items += sum(body.count(mark, start, start + step) for mark in b",[{")
            if items > MAX_ITEMS_ON_LOOP:
                return True
        return False

    async def _in_child(
        self, tenant: str, source: Literal["json", "msgpack"], data: bytes | bytearray
    ) -> bytes:
        result: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._jobs.add(tenant, (result, lambda: _run_child(source, data)))
        self._start_next()
        return await result

    def _start_next(self) -> None:
        while self._jobs and not self._running:
            result, job = self._jobs.pop()
            if not result.cancelled():
                self._running = True
                running = asyncio.get_running_loop().run_in_executor(None, job)
                running.add_done_callback(partial(self._finished, result))

    def _finished(self, result: asyncio.Future[bytes], running: asyncio.Future[bytes]) -> None:
        self._running = False
        error = running.exception()
        if error and not result.cancelled():
            result.set_exception(error)
        elif not result.cancelled():
            result.set_result(running.result())
        self._start_next()


def _run_child(source: str, data: bytes | bytearray) -> bytes:
    """This runs on a thread. The child reads all its input before it writes, so neither blocks."""
    command = [sys.executable, "-P", _convert.__file__, source, str(len(data)), str(MAX_NESTING)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    with (
        suppress(OSError),
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, process_group=0
        ) as child,
    ):
        assert child.stdin is not None and child.stdout is not None
        child.stdin.write(data)
        child.stdin.close()
        code, result = child.stdout.readline().strip().decode(), child.stdout.read()
        if child.wait() == 0 and code == "ok":
            return result
        if child.returncode == 0 and code:
            raise RemoorError(code, result.decode())
    raise RemoorError("unavailable", "the process that converts large values failed; try again")
