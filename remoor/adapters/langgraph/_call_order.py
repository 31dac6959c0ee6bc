"""`CallOrder`: sees to it that an answer reaches the tool call that asked for it.

A node that is resumed starts from its top, and LangGraph hands out the answers in the order in
which `interrupt` is called. A `ToolNode` runs its calls concurrently, so "yes" to one payment could
reach another. So the calls that have been answered now run first, one by one in the order in which
they asked, and the node's other calls wait for them.

Any other call that has finished before without asking does not wait. A node that makes its calls in
a loop would otherwise never get past it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Container, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

Call = tuple[str, str]
"""The checkpoint namespace of a node's task, and the id of a call that the node makes."""


class CallOrder(BaseCallbackHandler):
    """Watches one run of the graph. Plain tools call it on their own threads.

    `earlier` has the `summary` of each earlier run of the turn, and `calls` the ids of the calls
    that the model has made.
    """

    run_inline = True
    # For a handler that has no method for chat models, LangChain makes text of all the messages.
    ignore_chat_model = ignore_llm = True

    def __init__(self, earlier: list[dict[str, list[Call]]], calls: Container[str]) -> None:
        self._calls = calls
        self._never_asked = {call for summary in earlier for call in summary["finished"]}
        self._ordered: defaultdict[str, dict[str, Future[None]]] = defaultdict(dict)
        """For each task, the calls that run first, each with a future for the end of its run."""
        for summary in earlier:
            for task, id in summary["order"]:
                self._ordered[task][id] = Future()
        self._closed = False
        self._running: dict[UUID, Call] = {}
        self._finished: list[Call] = []
        self._asked: list[tuple[Interrupt, Call]] = []

    @property
    def ignore_chain(self) -> bool:
        """Chains matter only when calls have outlived the run."""
        return not (self._closed and self._running)

    def first_raised(self, interrupt: Interrupt) -> Interrupt:
        """A node's calls interrupt under one id. The next answer goes to the first of them."""
        return next((raised for raised, _ in self._asked if raised.id == interrupt.id), interrupt)

    def summary(self, interrupts: Iterable[Interrupt]) -> dict[str, list[Call]]:
        """Several calls of a node may interrupt, and the graph stops with only one's interrupt."""
        asked = [call for one in interrupts for raised, call in self._asked if raised is one]
        return {"order": asked, "finished": list(self._finished)}

    def close(self) -> None:
        """Stop the calls that are still waiting. A thread would otherwise wait for ever."""
        self._closed = True
        for calls in self._ordered.values():
            for ended in calls.values():
                with suppress(InvalidStateError):
                    ended.set_exception(asyncio.CancelledError())

    async def on_tool_start(
        self, *args: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        task, id = (metadata or {}).get("langgraph_checkpoint_ns"), kwargs.get("tool_call_id")
        if not task or not id or id not in self._calls:
            return
        self._running[run_id] = task, id
        ordered = self._ordered.get(task, {})
        if id in ordered or (task, id) not in self._never_asked:
            for other, ended in ordered.items():
                if other == id:
                    break
                await asyncio.shield(asyncio.wrap_future(ended))

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        """Stop a call that has outlived the run. The next run takes over its subgraphs."""
        raise asyncio.CancelledError

    def on_tool_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        if call := self._end(run_id):
            self._finished.append(call)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if call := self._end(run_id):
            if isinstance(error, GraphInterrupt):
                self._asked += [(raised, call) for raised in error.args[0]]
            elif isinstance(error, Exception):
                self._finished.append(call)

    def _end(self, run_id: UUID) -> Call | None:
        call = self._running.pop(run_id, None)
        if call and (ended := self._ordered.get(call[0], {}).get(call[1])):
            with suppress(InvalidStateError):
                ended.set_result(None)
        return call
