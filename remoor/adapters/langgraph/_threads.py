"""`SaverForThreads`: gives an async checkpointer the plain methods too.

The adapter runs a graph with `astream`. But a plain node or tool runs on a thread, and a graph that
it calls there with `invoke` inherits the checkpointer and uses its plain methods.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from remoor import RemoorError

T = TypeVar("T")


class SaverForThreads(BaseCheckpointSaver[int]):
    """Each plain method runs its async twin on the event loop on which this was made."""

    def __init__(self, serde: SerializerProtocol) -> None:
        super().__init__(serde=serde)
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.current_thread()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._on_loop(lambda: self.aget_tuple(config))

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self._on_loop(lambda: self.aput(*args, **kwargs))

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        self._on_loop(lambda: self.aput_writes(*args, **kwargs))

    def list(self, *args: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        async def gather() -> Iterator[CheckpointTuple]:
            return iter([found async for found in self.alist(*args, **kwargs)])

        return self._on_loop(gather)

    def _on_loop(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if threading.current_thread() is self._loop_thread:
            why = "an async node or tool called a graph's invoke(), which blocks the event loop"
            raise RemoorError("invalid", f"{why}; await its ainvoke(), or use a plain function")
        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()
