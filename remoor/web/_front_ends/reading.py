"""`Reading`: reads a turn's events as one reply, made of parts, and gives those to a view.

The stock pages are strict about order, and these rules keep all of them working:

- A tool call is held back until it has a result or a question. Otherwise a response that ends on a
  question could show a call with neither, and the AI SDK would never send the user's answer.
- A response ends just after the last open question. Later events wait for the next response.
- A question for other users ends a response too, but is not offered. Its call stays held.
- Outputs that are known to be withdrawn are skipped. If some were shown already, the view takes
  back the whole reply, and the turn is read again.
"""

import asyncio
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection
from contextlib import aclosing
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from remoor import Event, parts
from remoor.parts import ToolCall, ToolResult
from remoor.protocol.values import Packed
from remoor.web._calls import Call
from remoor.web._front_ends.large import unpacked
from remoor.web._front_ends.outline import Outline, Withdrawal
from remoor.web._front_ends.view import Asked, View
from remoor.web._stream_writer import BUFFER_BYTES

QUESTION_SECONDS = 0.05
"""How long a new question waits for others that are being asked along with it."""
QUESTION_ROUNDS = 10
"""How often that wait is repeated, while questions keep coming or a held call may yet get one."""
RUNNING_SECONDS = 0.5
"""A call that is held for this long is announced as running."""
MAX_HELD_CALLS = 128
"""Beyond this many, the oldest held call is shown."""


@dataclass(slots=True)
class _HeldCall:
    call: ToolCall
    seq: int
    announced: bool = False


class Reading:
    """`seen` has the ids of the questions that the page has. It has everything before them too.

    `outline` must be up to date if the turn is not new. Without `follow`, the reading ends at the
    present.
    """

    def __init__(
        self,
        call: Call,
        outline: Outline,
        view: View,
        seen: Collection[str] = (),
        *,
        follow: bool = True,
    ) -> None:
        self._call = call
        self._outline = outline
        self._view = view
        self._follow = follow
        self._timer: asyncio.TimerHandle | None = None
        self._large: list[Packed] = []
        self._begin({id for id in seen if id in outline.questions})

    async def run(self) -> None:
        try:
            while not await self._read():
                self._view.take_back()
                await self._outline.update(self._view.release)
                self._begin(set())
            self._view.end_paragraph()
        finally:
            self._stop_timer()

    def _begin(self, seen: set[str]) -> None:
        self._to_pass = seen
        self._view.muted = bool(seen)
        # The page has the outputs before its last question, also those withdrawn after that. They
        # are read like any others, so that the event that withdraws them takes them back.
        end = max((self._outline.questions[id].seq for id in seen), default=0)
        self._skipped = sorted(w for w in self._outline.withdrawals if not w.first < end < w.seq)
        self._held: dict[str, _HeldCall] = {}
        self._unfinished: dict[str, Asked | ToolCall] = {}
        """The calls that are shown and have no result, by the id that the agent gave them."""
        self._uses: Counter[str] = Counter()
        self._unsettled: dict[str, Asked] = {}
        """The questions that have been shown, and whose settling has not been passed."""
        self._started = self._has_text = self._has_gap = self._finished = False

    async def _read(self) -> bool:
        """Read from the turn's start. Return False if what was shown must be taken back."""
        view, skipped = self._view, self._skipped
        async with aclosing(self._outline.turn.events(follow=self._follow)) as events:
            async for event in events:
                if skipped and event.kind == "output" and _covers(skipped, event.seq):
                    if type(event.data) is Packed:
                        view.release(event.data)
                elif type(event.data) is str and event.data:
                    self._has_text = True
                    view.write("text", event.data)
                elif not await self._take(event):
                    return False
                elif self._finished:
                    break
                del event  # A quiet stream would keep its last event, which may be large.
                if view.undrained >= BUFFER_BYTES:
                    await view.drain()
                if self._large and not (self._held or self._unsettled):
                    while self._large:
                        view.release(self._large.pop())
        return True

    async def _take(self, event: Event) -> bool:
        if type(data := event.data) is Packed:
            self._large.append(data)
            data = await unpacked(self._call, data)
        is_news = event.kind == "question" and data["id"] not in self._outline.questions
        self._outline.add(event, data)
        match event.kind:
            case "output":
                self._output(parts.read(data), event.seq)
            case "turn_started":
                self._started = True
            case "question":
                if is_news:
                    await self._gather_questions()
                if data["id"] in self._outline.questions:  # Or the outline met a gap in its place.
                    self._ask(data["id"], data["value"])
            case "question_settled":
                self._unsettled.pop(data["id"], None)
            case "turn_resumed":
                return self._withdraw(data["withdrawn"])
            case "gap":
                self._started = self._has_gap = True
                await self._outline.update(self._view.release)
                for id, value in self._outline.missed.items():
                    self._ask(id, value)
            case "turn_ended":
                self._end(data["status"], data["error"], data["value"], event.seq)
        return True

    # Outputs.

    def _output(self, part: parts.Part, seq: int) -> None:
        view = self._view
        match part:
            case parts.Text("") | parts.Reasoning(""):
                pass
            case parts.Text(text):
                self._has_text = True
                view.write("text", text)
            case parts.Reasoning(text):
                view.write("reasoning", text)
            case ToolCall(id=id):
                if id not in self._unfinished:  # Its question may have come first.
                    self._hold(part, seq)
            case ToolResult(id=id) if id in self._held or id in self._unfinished:
                self._show_result(part)
            case ToolResult(id, output, error):  # A page would fail on a result without its call.
                ending = {"output": output} if error is None else {"error": error}
                self._output(parts.Data({"type": "tool_result", "id": id, **ending}), seq)
            case parts.Data(value):
                view.end_paragraph()
                view.data(value, seq)

    def _hold(self, call: ToolCall, seq: int) -> None:
        self._held[call.id] = _HeldCall(call, seq)
        if len(self._held) > MAX_HELD_CALLS:
            self._show_call(next(iter(self._held)))
        if self._follow and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(RUNNING_SECONDS, self._announce)

    def _announce(self) -> None:
        self._timer = None
        for held in self._held.values():
            if not held.announced:
                held.announced = True
                # Nothing waits here for the page to read, so a large input is left out.
                self._view.running(replace(held.call, input=None) if self._large else held.call)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _show_call(self, id: str) -> None:
        call = self._unfinished[id] = self._with_unique_id(self._held.pop(id).call)
        self._view.end_paragraph()
        self._view.call(call)

    def _show_result(self, result: ToolResult) -> None:
        if result.id in self._held:
            self._show_call(result.id)
        if not self._held:
            self._stop_timer()
        self._view.end_paragraph()
        self._view.result(replace(result, id=_call_of(self._unfinished.pop(result.id)).id))

    def _with_unique_id(self, call: ToolCall) -> ToolCall:
        """Some models give every call the same id, and a page would draw one over the other."""
        uses = self._uses[call.id] = self._uses[call.id] + 1
        return call if uses == 1 else replace(call, id=f"{call.id}~{uses}")

    def _withdraw(self, ranges: list[list[int]]) -> bool:
        """Forget the held calls in these ranges. Return False if anything else there was read."""
        new = sorted(Withdrawal(a, b, 0) for a, b in ranges if not _covers(self._skipped, a))
        held = [id for id, call in self._held.items() if _covers(new, call.seq)]
        for id in held:
            del self._held[id]
        return len(held) == sum(last - first + 1 for first, last, _ in new)

    # Questions.

    async def _gather_questions(self) -> None:
        """Find out which questions are open, and give those that belong together time to come."""
        outline = self._outline
        self._stop_timer()
        for _ in range(QUESTION_ROUNDS):
            count = len(outline.questions)
            if self._follow:
                await asyncio.sleep(QUESTION_SECONDS)
            await outline.update(self._view.release)
            asked_about = {question.call_id for question in outline.open.values()}
            more_may_come = len(outline.questions) > count or self._held.keys() - asked_about
            if not (self._follow and outline.open and more_may_come):
                return

    def _ask(self, id: str, value: Any) -> None:
        view, outline = self._view, self._outline
        question, call = outline.questions[id], parts.read(value)
        if question.is_for_others:
            asked = Asked(question, value, None)
            if isinstance(call, ToolCall) and call.id not in self._unfinished:
                self._held.setdefault(call.id, _HeldCall(call, question.seq))
        elif isinstance(call, ToolCall):
            # The user approves what the question says, even if the emitted call said otherwise.
            self._held.pop(call.id, None)
            shown = self._unfinished.get(call.id)
            unique = replace(call, id=_call_of(shown).id) if shown else self._with_unique_id(call)
            asked = self._unfinished[call.id] = Asked(question, value, unique)
        else:
            asked = Asked(question, value, None)
        self._unsettled[id] = asked
        end = max((open.seq for open in outline.open.values()), default=math.inf)
        view.end_paragraph()
        if not question.is_for_others:
            view.ask(asked, has_result=question.result_seq < end)

        self._to_pass.discard(id)
        if self._to_pass:
            return
        if view.muted:
            view.muted = False
            for asked in self._unsettled.values():
                if not (asked.question.is_open or asked.question.is_for_others):
                    view.settled(asked)
        if outline.open and outline.open.keys() <= self._unsettled.keys():
            self._pause([self._unsettled[id] for id in outline.open])

    def _pause(self, open: list[Asked]) -> None:
        if offered := [asked for asked in open if not asked.question.is_for_others]:
            self._view.pause(offered)
        else:
            self._view.wait_for_others(open)
        self._finished = True

    # The end.

    def _end(self, status: str, error: str | None, value: Any, seq: int) -> None:
        view, completed = self._view, status == "completed"
        view.end_paragraph()
        view.muted = False
        for id in list(self._held):
            self._show_call(id)
        # A page would show these calls as running for ever, or send their approvals in a loop.
        for id, shown in list(self._unfinished.items()):
            if isinstance(shown, Asked) and not shown.question.is_approved:
                self._show_result(ToolResult(id, error="the call was not approved"))
            elif not completed:
                self._show_result(ToolResult(id, error="the turn ended before this call did"))
            elif isinstance(shown, Asked):
                self._show_result(ToolResult(id))
        # A steer that another turn took ends with that turn's value, and has no reply of its own.
        has_result = value is not None and self._started
        # A result that is text has usually been streamed. Any other would be lost without this.
        if has_result and not (self._has_text and isinstance(value, str)):
            self._output(parts.Text(value) if isinstance(value, str) else parts.Data(value), seq)
        if self._has_gap and completed and (self._has_text or not has_result):
            status, error = "gap", "some of this reply is no longer kept"
        view.end_paragraph()
        view.end(status, error, value)
        self._finished = True


def _call_of(shown: Asked | ToolCall) -> ToolCall:
    call = shown.call if isinstance(shown, Asked) else shown
    assert call is not None
    return call


def _covers(ranges: list[Withdrawal], seq: int) -> bool:
    index = bisect_right(ranges, seq, key=attrgetter("first"))
    return index > 0 and seq <= ranges[index - 1].last
