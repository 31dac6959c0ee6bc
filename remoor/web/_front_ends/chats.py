"""What a page's request does to a session: submit, edit, regenerate or answer.

A page keeps a message's id when it edits or regenerates, and each of those is a new turn. So a
turn's id is its message's id and, after a tilde, a *version* in hexadecimal digits. A turn that
another client submitted has no version, and is shown as a message with the turn's own id.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import msgspec

from remoor import Session, Turn, TurnInfo
from remoor.protocol.client import Text
from remoor.protocol.errors import RemoorError, TurnError
from remoor.protocol.policy import MIB
from remoor.protocol.values import Packed, pack
from remoor.web._calls import Call
from remoor.web._front_ends.large import unpacked
from remoor.web._front_ends.outline import Outline
from remoor.web._front_ends.view import Json, as_text

MAX_MESSAGE_ID_CHARS = 200
PAGES = (2, 16, 256)
"""How many turns a search asks for at a time. Nearly all searches end at the newest turn."""
REPLACE_TRIES = 20
RELOAD_SECONDS = 0.1
HISTORY_TURNS = 1000
HISTORY_BYTES = 64 * MIB
"""A history ends with the turn that takes it to either of these. A search ends at the first."""

_VERSION = re.compile(r"(.+)~([0-9a-f]+)", re.DOTALL)


class AgentChoice(msgspec.Struct):
    agent: Text | None = None


@dataclass(frozen=True)
class Message:
    """The newest user message of a request."""

    id: str
    input: Any
    previous_id: str | None
    """That of the user message before it, if the request has one."""
    run_id: str | None = None
    """AG-UI's id of the request. It alone tells a retry from a regeneration."""

    def __post_init__(self) -> None:
        if not 0 < len(self.id) <= MAX_MESSAGE_ID_CHARS:
            why = f"a user message needs an id of 1 to {MAX_MESSAGE_ID_CHARS} characters"
            raise RemoorError("invalid", why)


def make_input(texts: list[str], files: list[Json]) -> Any:
    text = "\n\n".join(texts)
    return {"text": text, "files": files} if files else text


async def split_input(call: Call, input: Any) -> tuple[str, list[Json]]:
    """Undo `make_input`. Any other input, which another client has submitted, is shown as JSON."""
    match input := await unpacked(call, input):
        case {"text": str(text), "files": list(files)} if all(map(_is_file, files)):
            return text, files
    return "" if input is None else as_text(input), []


def message_id(turn_id: str) -> str:
    return match[1] if (match := _VERSION.fullmatch(turn_id)) else turn_id


class Chat:
    """A session, for the length of one request."""

    def __init__(self, call: Call, session: Session) -> None:
        self._call = call
        self._session = session

    @classmethod
    async def find(cls, call: Call, id: str) -> "Chat | None":
        role: Any = "viewer" if call.grant.readonly else "caller"
        try:
            return cls(
                call, await call.client.open(call.grant.prefix + id, role=role, create=False)
            )
        except RemoorError as exc:
            if exc.code != "not_found":
                raise
            return None

    @classmethod
    async def open(cls, call: Call, id: str, agent: str | None, *, create: bool) -> "Chat":
        key = call.grant.prefix + id
        return cls(call, await call.client.open(key, role="caller", create=create, agent=agent))

    # Reading.

    async def outline(self, turn_id: str) -> Outline:
        outline = Outline(self._call, self._session.turn(turn_id))
        await outline.update()
        return outline

    async def current_turn_id(self) -> str | None:
        """The turn that is running or waiting, or else the next one, or else the newest."""
        if unfinished := await self._unfinished_turns():
            return unfinished[0]
        return next((turn.id for turn in await self._session.turns(last=1)), None)

    async def history(
        self,
        render: Callable[[TurnInfo, Outline], Awaitable[list[bytes]]],
        up_to: str | None = None,
    ) -> list[bytes]:
        """The messages that `render` makes of the turns that stand, with the oldest first.

        `up_to` leaves out the turns after the one with that id.
        """
        turns: list[list[bytes]] = []
        size = 0
        async for turn in self._newest_first():
            if turn.id == up_to:
                up_to = None
            if not (turn.replaced or up_to):
                turns.append(await render(turn, Outline(self._call, self._session.turn(turn.id))))
                size += sum(map(len, turns[-1]))
                if len(turns) >= HISTORY_TURNS or size >= HISTORY_BYTES:
                    break
        return [message for messages in reversed(turns) for message in messages]

    async def newest_version(self, message: Message) -> TurnInfo | None:
        """Find the last turn that was submitted for a message, if the message is known.

        Every version of a message comes after the message before it, so the search ends there. A
        request without that one is looked up by the id of its first version.
        """
        if self._session.created:
            return None
        searched = 0
        async for turn in self._newest_first():
            if (id := message_id(turn.id)) == message.id:
                return turn
            if id == message.previous_id:
                break
            if (searched := searched + 1) == HISTORY_TURNS:
                break
            is_due = searched == sum(PAGES[:2]) and message.run_id is None
            if is_due and not await self._has_turn(_turn_id(message, None)):
                break
        return None

    async def is_retry(self, message: Message) -> bool:
        """Whether this very request has been submitted before."""
        return message.run_id is not None and await self._has_turn(_turn_id(message, None))

    # Writing.

    async def submit(
        self, message: Message, known: TurnInfo | None, context: Json, *, regenerate: bool
    ) -> tuple[Outline, bool]:
        """Run a message, unless it is a repeat. Return its turn's outline, and whether it ran.

        `known` is what `newest_version` gave.
        """
        id = _turn_id(message, known)
        if known is None:
            turn = await self._session.submit(
                message.input, id=id, if_busy="interrupt", context=context
            )
        elif await self.is_retry(message):
            return await self.outline(id), False
        elif not regenerate and is_unchanged(message, known):
            return await self.outline(known.id), False
        else:
            turn = await self._replace(known, id, message.input, context)
        return Outline(self._call, turn), True

    async def answer(self, outline: Outline, answers: dict[str, Any], context: Json) -> bool:
        """Answer questions of a turn, and return whether any of the answers was new.

        A page sends all its answers again and again. So one that came too late is refused only if
        none of the others counts, or it would block those for ever.
        """
        for id in answers.keys() - outline.questions.keys():
            why = f"this reply has no question {id!r:.80}; reload the chat to see the open ones"
            raise RemoorError("not_found", why)
        too_late, any_new = [], False
        for id, value in answers.items():
            try:
                await self._session.answer(id, value, context=context)
                outline.settle(id, "answered", value)
                any_new = True
            except RemoorError as exc:
                if exc.code != "conflict":
                    raise
                await outline.update()
                question = outline.questions[id]
                if question.how != "answered" or pack(question.answer) != pack(value):
                    too_late.append(exc)
        if too_late and len(too_late) == len(answers):
            raise too_late[0]
        return any_new

    async def stop(self, run_id: str | None) -> None:
        """Cancel the chat's turns. A stop for a run that is over spares the turns after it."""
        if run_id is not None:
            for turn in await self._session.turns(last=PAGES[1]):
                if (match := _VERSION.fullmatch(turn.id)) and match[2].startswith(_hash(run_id)):
                    return await self._session.turn(turn.id).cancel()
        return await self._session.cancel()

    async def _replace(self, known: TurnInfo, id: str, input: Any, context: Json) -> Turn:
        if known.replaced and not await self._has_turn(id):
            why = "an earlier message was edited, so this one is gone from the chat; reload it"
            raise RemoorError("conflict", why)
        for _ in range(REPLACE_TRIES):
            try:
                return await self._session.submit(input, id=id, replaces=known.id, context=context)
            except RemoorError as exc:
                if exc.code != "busy":
                    raise
            # A retry of this request may have got in by now, and its turn must not be cancelled.
            turns = [self._session.turn(t) for t in await self._unfinished_turns() if t != id]
            for turn in reversed(turns):
                await turn.cancel()
            with suppress(TurnError):
                await (turns[0].result() if turns else asyncio.sleep(RELOAD_SECONDS))
        raise RemoorError("busy", "the chat keeps getting other work; try again")

    async def _unfinished_turns(self) -> list[str]:
        info = await self._call.client.inspect(self._session.key)
        return [info.turn, *info.queued] if info.turn else info.queued

    async def _newest_first(self) -> AsyncIterator[TurnInfo]:
        before, sizes = None, iter(PAGES)
        while page := await self._session.turns(last=next(sizes, PAGES[-1]), before=before):
            for turn in reversed(page):
                yield turn
            if page[0].number == 1:
                return
            before = page[0].id

    async def _has_turn(self, id: str) -> bool:
        try:
            await self._session.turn(id).status()
        except RemoorError as exc:
            if exc.code not in ("not_found", "gap"):
                raise
            return exc.code == "gap"
        return True


def is_unchanged(message: Message, known: TurnInfo) -> bool:
    return pack(message.input) == pack(known.input)


def checked_input(call: Call, input: Any) -> Packed:
    """Pack an input now, which refuses a bad one before a session is made for it."""
    return Packed(pack(input, call.policy.value_bytes))


def _turn_id(message: Message, known: TurnInfo | None) -> str:
    """Two copies of one request get the same id, so they run once even if they race."""
    if message.run_id is not None:
        return f"{message.id}~{_hash(message.run_id)}{_hash(message.input)}"
    if known:
        return f"{message.id}~{known.number}"
    return f"{message.id}~0" if _VERSION.fullmatch(message.id) else message.id


def _hash(value: Any) -> str:
    return blake2b(pack(value), digest_size=5).hexdigest()


def _is_file(file: Any) -> bool:
    return isinstance(file, dict) and all(type(file.get(k)) is str for k in ("url", "media_type"))
