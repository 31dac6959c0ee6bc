"""`Outline`: what a turn's log says about its questions and withdrawn outputs, up to the present.

A page cannot be told later that a question was settled long ago, or that some text did not stand.
So a reading looks ahead, and keeps only these few facts of what it sees there.
"""

import math
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

from remoor import Event, Turn, parts
from remoor.protocol.values import Packed
from remoor.web._calls import Call
from remoor.web._front_ends.large import unpacked


@dataclass(eq=False, slots=True)
class Question:
    id: str
    seq: int
    choices: list[Any] | None
    call_id: str | None
    """If the question asks for approval, the id that the agent gave the tool call."""
    users: list[str] | None
    is_for_others: bool
    """Its `users` leave out the page's user, so the page must not offer to answer it."""
    how: str | None = None
    """None while it is open, and then "answered", "timed_out" or "withdrawn"."""
    answer: Any = None
    result_seq: float = math.inf
    """Where the result of its tool call is."""

    @property
    def is_open(self) -> bool:
        return self.how is None

    @property
    def is_approved(self) -> bool:
        return self.how == "answered" and bool(self.answer)


class Withdrawal(NamedTuple):
    """The outputs from `first` to `last` were withdrawn by the event `seq`."""

    first: int
    last: int
    seq: int


class Outline:
    def __init__(self, call: Call, turn: Turn) -> None:
        self.turn = turn
        self.questions: dict[str, Question] = {}
        self.open: dict[str, Question] = {}
        self.missed: dict[str, Any] = {}
        """The values of the open questions whose own events are no longer kept."""
        self.withdrawals: list[Withdrawal] = []
        self._call = call
        self._awaiting_result: dict[str, Question] = {}
        self._seq = -1
        self._cursor: str | None = None

    async def update(self, release: Callable[[Packed], None] = lambda _: None) -> None:
        """Read on to the present. `release` is told of each large value that has been passed."""
        async with aclosing(self.turn.events(self._cursor, follow=False)) as events:
            async for event in events:
                data = event.data
                matters = event.kind != "output" or self._awaiting_result
                self.add(event, await unpacked(self._call, data) if matters else None)
                if type(data) is Packed:
                    release(data)

    def add(self, event: Event, data: Any) -> None:
        """Take in an event with its unpacked data, unless it has been seen already."""
        if event.seq <= self._seq:
            return
        self._seq, self._cursor = event.seq, event.cursor
        match event.kind:
            case "output" if type(data) is dict and self._awaiting_result:
                part = parts.read(data)
                if isinstance(part, parts.ToolResult) and part.id in self._awaiting_result:
                    self._awaiting_result.pop(part.id).result_seq = event.seq
            case "question":
                self.missed.pop(data["id"], None)
                self._add_question(event.seq, data)
            case "question_settled":
                self.settle(data["id"], data["how"], data["answer"])
            case "turn_resumed":
                self.withdrawals += (Withdrawal(a, b, event.seq) for a, b in data["withdrawn"])
            case "gap" if isinstance(data["questions"], list):
                for asked in data["questions"]:
                    if asked["id"] not in self.questions:
                        self.missed[asked["id"]] = asked["value"]
                        self._add_question(event.seq, asked)
            case "turn_ended":
                # What is still open belongs to a child or, after a gap, to a later turn.
                for id in list(self.open):
                    self.settle(id, "withdrawn", None)
                self.missed.clear()

    def settle(self, id: str, how: str, answer: Any) -> None:
        if question := self.open.pop(id, None):
            question.how, question.answer = how, answer

    def _add_question(self, seq: int, data: dict[str, Any]) -> None:
        part = parts.read(data["value"])
        call_id = part.id if isinstance(part, parts.ToolCall) else None
        users = data.get("users")
        is_for_others = users is not None and self._call.grant.user not in users
        question = Question(data["id"], seq, data.get("choices"), call_id, users, is_for_others)
        self.questions[question.id] = self.open[question.id] = question
        if call_id is not None:
            self._awaiting_result[call_id] = question
