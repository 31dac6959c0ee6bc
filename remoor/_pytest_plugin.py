"""The `remoor_supervisor` fixture. pytest loads this wherever remoor is installed."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

try:
    from pytest_asyncio import fixture
except ImportError:  # AnyIO's plugin runs async fixtures that are declared the plain way.
    from pytest import fixture  # type: ignore[no-redef]

if TYPE_CHECKING:
    from remoor.testing import Supervisor


@fixture
async def remoor_supervisor() -> AsyncIterator[Callable[..., Awaitable["Supervisor"]]]:
    """`await remoor_supervisor(agent, ...)` starts a `remoor.testing.Supervisor` for one test."""
    from remoor.testing import Supervisor

    async with AsyncExitStack() as running:
        yield lambda agent, **options: running.enter_async_context(Supervisor(agent, **options))
