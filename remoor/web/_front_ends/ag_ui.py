"""The route for AG-UI's `HttpAgent`. CopilotKit's runs are served by the same code."""

import mimetypes
from collections.abc import Collection
from contextlib import suppress
from posixpath import splitext
from typing import Any, Literal

import msgspec
from starlette.responses import Response

from remoor import TurnInfo
from remoor.protocol.errors import RemoorError, TurnError
from remoor.web._calls import Call, read_query
from remoor.web._front_ends import chats
from remoor.web._front_ends.ag_ui_views import RunStream
from remoor.web._front_ends.bodies import Id, parse_request, read_chat_body, read_member, skipped
from remoor.web._front_ends.chats import AgentChoice, Chat, Message
from remoor.web._front_ends.outline import Outline, Question
from remoor.web._front_ends.reading import Reading
from remoor.web._front_ends.view import Json
from remoor.web._json import decode

EXAMPLE = (
    '{"threadId": "chat-1", "runId": "run-1",'
    ' "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}'
)
_CONTENT_WANTED = 'A user message needs "content": text, or parts like {"type": "text", "text": ""}'
_MEDIA = ("image", "audio", "video")
_ANY_MEDIA_TYPE = "application/octet-stream"


class ThreadMessage(msgspec.Struct, gc=False):
    """A message as AG-UI keeps it."""

    id: str
    role: str
    content: msgspec.Raw = skipped()


class ResumeEntry(msgspec.Struct, rename="camel"):
    """The answer to an interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"] = "resolved"
    payload: Any = None


class RunRequest(msgspec.Struct, rename="camel"):
    """AG-UI's `RunAgentInput`. Other fields are allowed, and reach the agent in `turn.context`."""

    thread_id: Id
    run_id: Id
    messages: list[ThreadMessage] = []
    resume: list[ResumeEntry] | None = None


class _Verbatim(msgspec.Struct):
    messages: list[msgspec.Raw] = []


class _Source(msgspec.Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class _Metadata(msgspec.Struct):
    filename: str | None = None


class _Part(msgspec.Struct):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: msgspec.Raw = skipped()


async def ag_ui_run(call: Call, _: None) -> Response:
    """Run the newest user message, or take the answers in `resume`, and stream AG-UI events."""
    agent = read_query(call.request, AgentChoice).agent
    return await run(call, agent, await read_chat_body(call))


async def run(call: Call, agent: str | None, body: bytearray) -> Response:
    request, context = await parse_request(call, body, RunRequest, EXAMPLE)
    users = [index for index, message in enumerate(request.messages) if message.role == "user"]
    if not (users or request.resume):
        why = f'the request has no user message and no "resume". Send a body like {EXAMPLE}'
        raise RemoorError("invalid", why)
    count = users[-1] + 1 if users else 0
    earlier, later = decode(body, _Verbatim).messages[:count], request.messages[count:]
    message = _newest_message(call, request, users) if users else None
    resume = request.resume or []

    def stream(outline: Outline, seen: Collection[str] = ()) -> RunStream:
        view = RunStream(call, outline.turn.id, request.thread_id, request.run_id, earlier)
        if later and not seen:  # The reply is sent from its start, and the page has some of it.
            view.begin_with_snapshot([m.id for m in later if m.role == "reasoning"])
        view.read = Reading(call, outline, view, seen).run
        return view

    # A client must send a `resume` for its open interrupts even with a new or an edited message.
    # The turn that asked is then cancelled, so its questions are not answered first.
    only_resumes = bool(resume and (later or not message))
    chat = await Chat.open(call, request.thread_id, agent, create=not only_resumes)
    known = await chat.newest_version(message) if message else None
    if resume and (outline := await _resumed_turn(chat, resume, message, known, only_resumes)):
        is_repeat = not await _answer(chat, outline, resume, context)
        seen = [entry.interrupt_id for entry in resume]
        return stream(outline, () if is_repeat and message and later else seen)
    if only_resumes or not message:
        raise RemoorError("not_found", "this thread has no such turn to resume; send a new message")
    outline, _ = await chat.submit(message, known, context, regenerate=not later)
    return stream(outline)


async def _resumed_turn(
    chat: Chat,
    resume: list[ResumeEntry],
    message: Message | None,
    known: TurnInfo | None,
    only_resumes: bool,
) -> Outline | None:
    """The turn that a request with a `resume` goes on with, or None if it starts another."""
    if message is None:
        turn_id = await chat.current_turn_id()
        return await chat.outline(turn_id) if turn_id else None
    if not (known and (only_resumes or chats.is_unchanged(message, known))):
        return None
    outline = await chat.outline(known.id)
    asked_here = any(entry.interrupt_id in outline.questions for entry in resume)
    # A retry of a new message still has the `resume` for the turn that it cancelled.
    return outline if asked_here or only_resumes or not await chat.is_retry(message) else None


async def _answer(chat: Chat, outline: Outline, resume: list[ResumeEntry], context: Json) -> bool:
    """Return whether any entry was new."""
    answers: dict[str, Any] = {}
    for entry in resume:
        question = outline.questions.get(entry.interrupt_id)
        if entry.status == "resolved" or question is None:
            answers[entry.interrupt_id] = _answer_in(entry.payload, question)
        elif question.is_open and _can_be_refused(question):
            answers[question.id] = False
        elif question.is_open:
            await outline.turn.cancel()
            with suppress(TurnError):
                await outline.turn.result()
            await outline.update()
            return True
    return await chat.answer(outline, answers, context)


def _answer_in(payload: Any, question: Question | None) -> Any:
    """An approval may come as `{"approved": False}`, which an agent would take for a yes."""
    match payload:
        case {"approved": bool(approved)} if question and question.call_id is not None:
            return approved
    return payload


def _can_be_refused(question: Question) -> bool:
    return question.choices is None or any(choice is False for choice in question.choices)


def _newest_message(call: Call, request: RunRequest, users: list[int]) -> Message:
    newest = request.messages[users[-1]]
    content = read_member(newest.content, str | list[_Part], _CONTENT_WANTED)
    parts = [_Part("text", content)] if isinstance(content, str) else content
    texts = [part.text for part in parts if part.type == "text" and part.text]
    files = [_file(part) for part in parts if part.type != "text"]
    if not (texts or files):
        raise RemoorError("invalid", f"the user message is empty. {_CONTENT_WANTED}")
    previous_id = request.messages[users[-2]].id if len(users) > 1 else None
    input = chats.checked_input(call, chats.make_input(texts, files))
    return Message(newest.id, input, previous_id, request.run_id)


def _file(part: _Part) -> Json:
    if part.source is None:
        why = f'a part of the type {part.type!r:.40} needs a "source", with a URL or data'
        raise RemoorError("invalid", why)
    url, media_type = (
        part.source.value,
        part.source.mime_type or _guess_type(part.type, part.source.value),
    )
    if part.source.type == "data":
        url = f"data:{media_type};base64,{url}"
    name = None
    with suppress(RemoorError):  # The metadata may be anything.
        name = decode(part.metadata, _Metadata).filename
    return {"url": url, "media_type": media_type, "name": name}


def _guess_type(kind: str, url: str) -> str:
    """A link needs no `mimeType`, and an agent must still be able to tell that it is an image."""
    guess = mimetypes.types_map.get(splitext(url.partition("?")[0])[1].lower())
    return guess or (f"{kind}/*" if kind in _MEDIA else _ANY_MEDIA_TYPE)


async def user_message(call: Call, turn: TurnInfo) -> Json:
    text, files = await chats.split_input(call, turn.input)
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    parts += map(_file_part, files)
    return {"id": chats.message_id(turn.id), "role": "user", "content": parts if files else text}


def _file_part(file: Json) -> Json:
    url, media_type = file["url"], file["media_type"]
    data = url.removeprefix(f"data:{media_type};base64,")
    source = {"type": "url" if data == url else "data", "value": data, "mimeType": media_type}
    kind = media_type.partition("/")[0]
    metadata = {"metadata": {"filename": file["name"]}} if file.get("name") else {}
    return {"type": kind if kind in _MEDIA else "document", "source": source, **metadata}
