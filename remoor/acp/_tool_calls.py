"""The tool calls that an editor has been shown."""

from collections import Counter
from typing import Any

from remoor import parts

MAX_OPEN_CALLS = 1000
MAX_IDS = 100_000
"""Beyond these, calls are still shown, but are not ended with their turn, or not renamed."""


class ToolCalls:
    """ACP needs a call's id to be unique in its session, but some models use one id for all."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._open: dict[str, int] = {}
        """The seq of each call that has no result yet, under the id that the agent gave it."""

    def note(self, output: Any, seq: int) -> Any:
        """Take note of an output, and return it with the id that the editor should see."""
        match parts.read(output):
            case parts.ToolCall(id) if id not in self._open:
                if id in self._uses or len(self._uses) < MAX_IDS:
                    self._uses[id] += 1
                if len(self._open) < MAX_OPEN_CALLS:
                    self._open[id] = seq
            case parts.ToolResult(id):
                self._open.pop(id, None)
        return self.renamed(output)

    def renamed(self, value: Any) -> Any:
        """Return a call or a result with the id that the editor sees, and all else as it is."""
        if isinstance(part := parts.read(value), parts.ToolCall | parts.ToolResult):
            return {**value, "id": self._shown_id(part.id)}
        return value

    def abandon(self, ranges: list[list[int]] | None = None) -> list[str]:
        """Forget the open calls, or those in these ranges of seqs, and return their shown ids."""
        ids = [
            id
            for id, seq in self._open.items()
            if ranges is None or any(first <= seq <= last for first, last in ranges)
        ]
        for id in ids:
            del self._open[id]
        return [self._shown_id(id) for id in ids]

    def _shown_id(self, id: str) -> str:
        return id if self._uses[id] <= 1 else f"{id}~{self._uses[id]}"
