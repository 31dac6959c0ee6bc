"""`View`: what a reading of a turn calls. `StreamingView`: the base of the views that stream."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from starlette.types import Receive, Scope, Send

from remoor.parts import ToolCall, ToolResult
from remoor.protocol.errors import RemoorError
from remoor.protocol.values import Packed
from remoor.web._calls import Call
from remoor.web._front_ends.outline import Question
from remoor.web._json import encode
from remoor.web._socket import LINGER_SECONDS
from remoor.web._stream_writer import BUFFER_BYTES, StreamWriter

Json = dict[str, Any]
Kind = Literal["text", "reasoning"]

CUT_SHORT = "the server ended this response early; the turn goes on, so resume or reload the chat"


@dataclass(frozen=True, slots=True)
class Asked:
    """A question as a page shows it."""

    question: Question
    value: Any
    call: ToolCall | None
    """The call that it asks the page to approve, if it does."""

    def describe(self) -> Json:
        """What a page is told of a question for other users."""
        return {"id": self.question.id, "value": self.value, "users": self.question.users}


class View(ABC):
    """Receives one turn's reply, in order. Text and reasoning are gathered here into paragraphs.

    A paragraph is the text, or the reasoning, between two other parts. Paragraphs are numbered, so
    each has the same id in every response and in the history.
    """

    muted = False
    """True while the reading passes through what the page has already."""

    def __init__(self, call: Call, turn_id: str) -> None:
        self._call = call
        self.turn_id = turn_id
        self.undrained = 0
        """About how many bytes have come since the last `drain`."""
        self._kind: Kind | None = None
        self._paragraphs: Counter[Kind] = Counter()
        self._pieces: list[str] = []

    def write(self, kind: Kind, text: str) -> None:
        """Add text or reasoning. This runs for every token, so it only takes note."""
        if kind != self._kind:
            self.end_paragraph()
            self._kind = kind
            self._paragraphs[kind] += 1
            self._on_start(kind, self._paragraph_id(kind))
        if not self._pieces:
            self._on_first_piece()
        self._pieces.append(text)
        self.undrained += len(text)

    def end_paragraph(self) -> None:
        if kind := self._kind:
            self._pass_on_pieces()
            self._on_end(kind, self._paragraph_id(kind))
            self._kind = None

    def take_back(self) -> None:
        """Remove the whole reply. What stands of it follows again."""
        self.end_paragraph()
        self._on_take_back()
        self._paragraphs.clear()

    async def drain(self) -> None:
        """Wait until there is room for more."""
        self.undrained = 0
        await self._call.wait_for_slice()

    def release(self, value: Packed) -> None:  # noqa: B027
        """The reading no longer holds this large value."""

    def running(self, call: ToolCall) -> None:  # noqa: B027
        """A call is taking a while. It is no part of the reply until `call` or `ask` gives it."""

    @abstractmethod
    def data(self, value: Any, seq: int) -> None: ...

    @abstractmethod
    def call(self, call: ToolCall) -> None: ...

    @abstractmethod
    def result(self, result: ToolResult) -> None:
        """The result of a call that `call` or `ask` has given."""

    @abstractmethod
    def ask(self, asked: Asked, has_result: bool) -> None:
        """A question, open or settled. `has_result` says that its call's result is sure to come."""

    def settled(self, asked: Asked) -> None:  # noqa: B027
        """A question that the page last saw open has been settled since."""

    def pause(self, open: list[Asked]) -> None:  # noqa: B027
        """The response ends, because these questions need answers."""

    def wait_for_others(self, open: list[Asked]) -> None:  # noqa: B027
        """The response ends, because these questions need answers from other users."""

    def end(self, status: str, error: str | None, value: Any = None) -> None:  # noqa: B027
        """The turn has ended or, if `status` is an error's code, it cannot be read further."""

    def _paragraph_id(self, kind: Kind, number: int | None = None) -> str:
        return f"{self.turn_id}~{kind}-{number or self._paragraphs[kind]}"

    def _pass_on_pieces(self) -> None:
        if self._pieces and self._kind:
            self._on_text(self._kind, self._paragraph_id(self._kind), "".join(self._pieces))
            self._pieces.clear()

    def _on_first_piece(self) -> None: ...  # noqa: B027

    def _on_start(self, kind: Kind, id: str) -> None: ...  # noqa: B027

    @abstractmethod
    def _on_text(self, kind: Kind, id: str, text: str) -> None:
        """More of a paragraph. A view that does not stream gets each paragraph whole."""

    def _on_end(self, kind: Kind, id: str) -> None: ...  # noqa: B027

    @abstractmethod
    def _on_take_back(self) -> None: ...


class StreamingView(View, StreamWriter):
    """A view that is also the HTTP response. `read` fills it once the response has begun."""

    read: Callable[[], Awaitable[None]]

    def __init__(self, call: Call, turn_id: str, headers: dict[str, str] | None = None) -> None:
        View.__init__(self, call, turn_id)
        StreamWriter.__init__(self, call, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except asyncio.CancelledError:
            if self._complete:
                raise
            # The stock clients take a stream that merely stops for a complete reply.
            body = b"\n\ndata: %b\n\n" % encode(self._error("unavailable", CUT_SHORT))
            with suppress(OSError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            raise

    async def drain(self) -> None:
        self._pass_on_pieces()
        self.undrained = 0
        if len(self._buffer) > 2 * BUFFER_BYTES:
            block = bytes(self._buffer)
            self._buffer.clear()
            self._memory.hold_own(self._holder, block)
            self._large = memoryview(block)
            await self._wait_until_written()
            self._memory.release(self._holder, block)
        elif self._buffer:
            await self._wait_until_written()
        else:
            await self._call.wait_for_slice()

    def release(self, value: Packed) -> None:
        self._memory.release(self._holder, value.data)

    @abstractmethod
    def _error(self, code: str, message: str) -> Json:
        """The event that ends a response with an error."""

    def _send(self, event: Json) -> None:
        # Only `running` can come while a large event is being written, and would land inside it.
        if not (self.muted or self._large):
            self._send_line(encode(event))

    def _send_line(self, data: bytes) -> None:
        self._buffer += b"data: %b\n\n" % data
        self.undrained += len(data)
        self._wake_writer()

    def _on_first_piece(self) -> None:
        # This runs once the reading waits, so all the tokens that are ready become one event.
        self._loop.call_soon(self._pass_on_pieces)

    async def _gather(self) -> None:
        try:
            await self.read()
        except RemoorError as exc:
            self.end_paragraph()
            self.muted = False
            self.end(exc.code, exc.message)
        finally:
            del self.read  # It refers to this view.
        await self.drain()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()
