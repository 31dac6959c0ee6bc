"""`Recorder`: runs a graph, and records its progress as a series of steps.

Each step waits until a node has ended, and returns what the checkpointer has been given since the
last step. An attempt takes the recorded steps first, and starts the graph at the first that is not.

A checkpoint is recorded only with the next node's writes, and loses nothing by that, because the
graph can make it again. Were it recorded alone, an attempt that went on from it would pass a
breakpoint there without asking.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from remoor.adapters.langgraph._outputs import NodeOutput, Outputs
from remoor.adapters.langgraph._packing import Packer
from remoor.adapters.langgraph._saver import Saver
from remoor.adapters.langgraph._subgraphs import Subgraph

if TYPE_CHECKING:
    from remoor import AgentTurn

Stop = dict[str, Any]
"""How a run of the graph ended."""


class Recorder(Saver):
    def __init__(
        self, packer: Packer, serde: SerializerProtocol, turn: "AgentTurn", outputs: Outputs
    ) -> None:
        super().__init__(packer, serde)
        self._turn = turn
        self._outputs = outputs
        self.subgraphs: list[Subgraph] = []
        """These are recorded with the checkpoints, which cannot be told apart without them."""
        self._subgraphs_recorded = 0
        self._ended_nodes: list[NodeOutput] = []
        self._record_due = asyncio.Event()
        self._all_recorded = asyncio.Event()
        self._all_recorded.set()
        self._recording = False

    async def record(self, run_graph: Callable[[], Awaitable[Stop]]) -> Stop:
        """Return what `run_graph` returns. It is not called if an earlier attempt got that far."""
        graph: asyncio.Task[Stop] | None = None
        nodes: list[NodeOutput] = []
        outside_steps = contextvars.copy_context()

        async def run() -> Stop:
            try:
                return await run_graph()
            finally:
                self._record_due.set()

        async def next_record() -> dict[str, Any]:
            nonlocal graph, nodes
            graph = graph or asyncio.create_task(run(), context=outside_steps)
            await self._record_due.wait()
            self._record_due.clear()
            stop = graph.result() if graph.done() else None
            nodes = self._ended_nodes + (self._outputs.end_all() if stop else [])
            self._ended_nodes.clear()
            outputs = [[node.task, node.parts] for node in nodes]
            return {
                "changes": list(self.take_changes()),
                "subgraphs": [list(each) for each in self.subgraphs[self._subgraphs_recorded :]],
                "outputs": outputs,
                "stop": stop,
            }

        self._recording = True
        emitter = asyncio.create_task(self._outputs.emit_all())
        try:
            while True:
                record = await self._turn.step("graph", next_record)
                self._subgraphs_recorded += len(record["subgraphs"])
                if not graph:
                    self.subgraphs += map(tuple, record["subgraphs"])
                    self.restore(*record["changes"])
                    nodes = [self._outputs.replay(*output) for output in record["outputs"]]
                for node in nodes:
                    self._outputs.recorded(node)
                if not self._record_due.is_set():
                    self._all_recorded.set()
                if stop := record["stop"]:
                    return dict(stop)
        finally:
            await self._wind_up(graph, emitter)

    async def _wind_up(self, graph: asyncio.Task[Stop] | None, emitter: asyncio.Task[None]) -> None:
        self._recording = False
        self._all_recorded.set()
        try:
            if graph:
                graph.cancel()
                await asyncio.gather(graph, return_exceptions=True)
            if not self._turn.cancelled:
                self._outputs.stop()
                await emitter
        finally:
            emitter.cancel()
            self._record_due.clear()
            self._outputs.emit_rest()

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await super().aput_writes(config, writes, task_id, task_path)
        if self._recording:
            self._ended_nodes += self._outputs.end_node(task_id, writes)
            self._all_recorded.clear()
            self._record_due.set()

    async def aput(
        self, config: RunnableConfig, checkpoint: Checkpoint, *args: Any, **kwargs: Any
    ) -> RunnableConfig:
        """The graph waits for this, so its next nodes start once the last ones are recorded."""
        await self._all_recorded.wait()
        self._outputs.note(checkpoint["channel_values"].get("messages"))
        saved = await super().aput(config, checkpoint, *args, **kwargs)
        if not self._recording:  # The cancellation might not reach a subgraph before its next node.
            raise asyncio.CancelledError
        return saved

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if found := await super().aget_tuple(config):
            self._outputs.note(found.checkpoint["channel_values"].get("messages"))
        return found

    def with_allowlist(self, extra_allowlist: Any) -> "Recorder":
        """LangGraph would go on with a copy, and our counters would not see its changes."""
        self.serde = super().with_allowlist(extra_allowlist).serde
        return self
