"""`SubgraphNumbers`: sees to it that a tool call finds the checkpoints of its own subgraphs.

LangGraph numbers the subgraphs of a node's task as they start, and finds their checkpoints by those
numbers. Concurrent calls may start in another order when the node runs again. So we replace the
task's counter with one that gives each call the numbers that it had before.

A number cannot be derived from the call's id, because a subgraph with `checkpointer=True` finds the
state of earlier turns by it.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Container
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD

Subgraph = tuple[str, str, int]
"""The namespace of a task, the id of its call, and how many graphs that call had started before."""

_call: ContextVar[str] = ContextVar("call", default="")
_lock = threading.Lock()
"""Plain tools run on threads of their own."""


class SubgraphNumbers(BaseCallbackHandler):
    """Adds to `started`, which has the turn's subgraphs in the order of their first starts.

    `calls` has the ids of the calls that the model has made.
    """

    run_inline = True
    ignore_chat_model = ignore_llm = ignore_chain = True

    def __init__(self, started: list[Subgraph], calls: Container[str]) -> None:
        self._started = started
        self._calls = calls

    def on_tool_start(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> None:
        node = ensure_config()["configurable"]
        scratchpad = node.get(CONFIG_KEY_SCRATCHPAD)
        if not scratchpad or not tool_call_id or tool_call_id not in self._calls:
            return
        _call.set(tool_call_id)
        with _lock:
            if not isinstance(original := scratchpad.subgraph_counter, _Counter):
                counter = _Counter(self._started, node["checkpoint_ns"], first=original())
                object.__setattr__(scratchpad, "subgraph_counter", counter)  # It is frozen.


class _Counter:
    """Serves one run of a task. The numbers below `first` were taken before its first call."""

    def __init__(self, started: list[Subgraph], task: str, first: int) -> None:
        self._started = started
        self._task = task
        self._first = first
        self._counts: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)

    def __call__(self) -> int:
        with _lock:
            subgraph = self._task, _call.get(), next(self._counts[_call.get()])
            if subgraph not in self._started:
                self._started.append(subgraph)
            of_task = [each for each in self._started if each[0] == self._task]
            return self._first + of_task.index(subgraph)
