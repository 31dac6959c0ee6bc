"""One trial: one scenario on one system, with this process as the client.

Every trial gets new processes, so that none inherits another's heap.
"""

import asyncio
import contextlib
import pkgutil
import signal
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
import uvloop

from bench import meter, processes
from bench.catalog import SCENARIOS, SYSTEMS
from bench.results import Order, Sample

if TYPE_CHECKING:
    from bench.systems import Connect

T = TypeVar("T")

START_TIMEOUT = 60
STOP_TIMEOUT = 5
IN_FLIGHT = 200


class Server:
    """A process that has printed `listening on ADDRESS`. Unless `may_exit`, its exit is a fault."""

    def __init__(self, process: asyncio.subprocess.Process, address: str) -> None:
        self.process = process
        self.address = address
        self.may_exit = False


class Trial:
    """What a scenario works with."""

    def __init__(self, order: Order, folder: Path) -> None:
        self.order = order
        self.folder = folder
        self._names: dict[int, str] = {}

    def size(self, full: int, least: int = 2) -> int:
        return max(least, round(full * self.order.scale))

    def seconds(self, full: float) -> float:
        return full * self.order.scale

    def measure(self) -> contextlib.AbstractContextManager[meter.Usage]:
        return meter.measure(self._names)

    def system(self) -> "contextlib.AbstractAsyncContextManager[Connect]":
        """Start the system under test."""
        start = pkgutil.resolve_name(f"bench.systems.{SYSTEMS[self.order.system].start}")
        return start(self)  # type: ignore[no-any-return]

    @contextlib.asynccontextmanager
    async def server(self, name: str, module: str, *arguments: str) -> AsyncIterator[Server]:
        """Run `python -m module` for the length of the block."""
        with (self.folder / f"{name}.log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", module, *arguments),
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                preexec_fn=processes.die_with_parent,
            )
        self._names[process.pid] = name
        try:
            assert process.stdout
            line = (await asyncio.wait_for(process.stdout.readline(), START_TIMEOUT)).decode()
            if not line.startswith("listening on "):
                raise RuntimeError(f"{name} did not start")
            server = Server(process, line.removeprefix("listening on ").strip())
            async with background(_watch(name, server)):
                yield server
        finally:
            await _stop(process)


async def _watch(name: str, server: Server) -> None:
    status = await server.process.wait()
    if not server.may_exit:
        raise RuntimeError(f"{name} exited with status {status}")


async def _stop(process: asyncio.subprocess.Process) -> None:
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            process.send_signal(number)
            await asyncio.wait_for(process.wait(), STOP_TIMEOUT)


@contextlib.asynccontextmanager
async def background(work: Awaitable[None]) -> AsyncIterator[None]:
    """Run `work` beside the block. If it fails, so does the block."""

    async def run() -> None:
        await work

    async with asyncio.TaskGroup() as group:
        task = group.create_task(run())
        await asyncio.sleep(0)
        yield
        task.cancel()


async def each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    """Act on every item, with the same number in flight however many there are."""
    remaining = iter(items)

    async def run_share() -> None:
        for item in remaining:
            await act(item)

    await asyncio.gather(*(run_share() for _ in range(IN_FLIGHT)))


async def until(condition: Callable[[], Awaitable[bool] | bool]) -> None:
    """Poll. The trial's own time limit is the bound."""
    while True:
        answer = condition()
        if answer if isinstance(answer, bool) else await answer:
            return
        await asyncio.sleep(0.01)


def main(folder: Path) -> None:
    processes.die_with_parent()
    processes.allow_many_files()
    order = msgspec.json.decode((folder / "order.json").read_bytes(), type=Order)
    scenario = pkgutil.resolve_name(f"bench.scenarios.{SCENARIOS[order.scenario].run}")
    try:
        sample: Sample = uvloop.run(scenario(Trial(order, folder)))
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        traceback.print_exception(error)
        (folder / "error.txt").write_text(f"{type(error).__name__}: {error}")
    else:
        (folder / "sample.json").write_bytes(msgspec.json.encode(sample))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
