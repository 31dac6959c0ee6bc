"""An ACP agent that forwards to a supervisor. An ACP session's id is a session's key."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, get_args

from acp import PROTOCOL_VERSION, RequestError, schema, stdio_streams
from acp.core import Connection
from pydantic import BaseModel, ValidationError

from remoor import RemoorError
from remoor._log import log
from remoor.acp import _content as content
from remoor.acp._content import field
from remoor.acp._feed import DELIVERED, Feed, describe
from remoor.acp._lines import Json, Lines, implementation

if TYPE_CHECKING:
    from remoor import Client, Session, SessionInfo

PAGE_SESSIONS = 200
TITLE_CHARS = 80

CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
}

_INVALID_PARAMS, _INTERNAL = -32602, -32603
_CODES = {"invalid": _INVALID_PARAMS, "too_large": _INVALID_PARAMS, "not_found": -32002}


async def serve_stdio(client: "Client") -> None:
    """Be an ACP agent on stdin and stdout, until stdin ends."""
    for fd, name in enumerate(["stdin", "stdout"]):
        mode = os.fstat(fd).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd)):
            raise RemoorError("invalid", f"{name} must be a pipe; let an ACP client start this")
    await serve(client, *await stdio_streams())


async def serve(
    client: "Client", reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Be an ACP agent on a pair of streams, until the reader ends."""
    await Front(client, Editor(reader, writer)).run()


class Reply(dict[str, Any]):
    """A result, and what to do once it is written: an editor drops updates that precede it."""

    def __init__(self, result: Json, then: Callable[[], None]) -> None:
        super().__init__(result)
        self.then = then


class Editor(Lines):
    def write(self, message: Json) -> None:
        super().write(message)
        if isinstance(result := message.get("result"), Reply):
            result.then()

    async def receive(self) -> Json | None:
        message = await super().receive()
        if message is None:
            # Give the requests that came just before the end a moment to be answered.
            await asyncio.sleep(0.05)
        return message


class Front:
    def __init__(self, client: "Client", editor: Editor) -> None:
        self._client = client
        self._editor = Connection(self._handle, editor, listening=False)
        self._feeds: dict[str, Feed] = {}
        self._methods: dict[str, tuple[type[BaseModel], Callable[[Json], Awaitable[Any]]]] = {
            "initialize": (schema.InitializeRequest, self._initialize),
            "session/new": (schema.NewSessionRequest, self._new),
            "session/load": (schema.LoadSessionRequest, self._load),
            "session/resume": (schema.ResumeSessionRequest, self._resume),
            "session/list": (schema.ListSessionsRequest, self._list),
            "session/close": (schema.CloseSessionRequest, self._close),
            "session/delete": (schema.DeleteSessionRequest, self._delete),
            "session/prompt": (schema.PromptRequest, self._prompt),
            "session/cancel": (schema.CancelNotification, self._cancel),
            "session/set_mode": (schema.SetSessionModeRequest, self._set_mode),
            "session/set_config_option": (
                schema.SetSessionConfigOptionSelectRequest,
                self._set_config_option,
            ),
        }

    async def run(self) -> None:
        try:
            await self._editor.main_loop()
        finally:
            for key in list(self._feeds):
                await self._leave(key, RemoorError("unavailable", "the editor has gone"))
            await self._editor.close()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        try:
            if method not in self._methods:
                raise RequestError.method_not_found(method)
            model, handler = self._methods[method]
            # The models check, but the handlers take the JSON: what they don't know passes through.
            model.model_validate(params or {}, by_name=False)
            return await handler(params or {})
        except ValidationError as exc:
            first = exc.errors()[0]
            where = ".".join(map(str, first["loc"])) or "params"
            error = RequestError(_INVALID_PARAMS, f"{method}: {where}: {first['msg']}")
        except RemoorError as exc:
            error = RequestError(_CODES.get(exc.code, _INTERNAL), str(exc), {"code": exc.code})
        except RequestError as exc:
            error = exc
        if not is_notification:
            raise error
        return None

    async def _initialize(self, params: Json) -> Json:
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentCapabilities": CAPABILITIES,
            "agentInfo": implementation(),
            "authMethods": [],
        }

    # Sessions.

    async def _new(self, params: Json) -> Reply:
        if not os.path.isabs(params["cwd"]):
            raise RequestError(_INVALID_PARAMS, "cwd must be an absolute path")
        config = {"cwd": params["cwd"], "mcpServers": params["mcpServers"]}
        session = await self._client.open(config=config)
        try:
            # Start the agent now: the editor wants its modes, or to hear that it cannot start.
            await session.reload()
            feed, info = await self._attach(session)
        except BaseException:
            with contextlib.suppress(RemoorError):
                await session.close()
            raise
        return Reply({**_settings(info), "sessionId": session.key}, feed.follow)

    async def _load(self, params: Json) -> Reply:
        feed, info = await self._reopen(params)
        try:
            await feed.replay()
        except BaseException:
            await self._release(info.key)
            raise
        return Reply(_settings(info), feed.follow)

    async def _resume(self, params: Json) -> Reply:
        """No history; but after the response come the turns that no editor saw to their end."""
        feed, info = await self._reopen(params)
        feed.cursor = info.report.get(DELIVERED, "start")
        return Reply(_settings(info), feed.follow)

    async def _reopen(self, params: Json) -> tuple[Feed, "SessionInfo"]:
        session = await self._client.open(params["sessionId"], create=False)
        feed, info = await self._attach(session)
        servers = params.get("mcpServers") or []
        if feed.hosted and servers != (field(info.config, "mcpServers") or []):
            feed.mcp_servers = servers
        return feed, info

    async def _attach(self, session: "Session") -> tuple[Feed, "SessionInfo"]:
        info = await self._client.inspect(session.key)
        feed = Feed(session, info, self._editor)
        earlier, self._feeds[session.key] = self._feeds.get(session.key), feed
        if earlier:
            await earlier.leave(RemoorError("superseded", "the session was loaded again"))
            await earlier.session.detach()
        return feed, info

    async def _list(self, params: Json) -> Json:
        def rank(info: "SessionInfo") -> str:
            return f"{info.last_active:020.6f} {info.key}"

        def cwd(info: "SessionInfo") -> str:
            # A session that no editor made belongs to no folder, so it shows in all of them.
            own = field(info.config, "cwd")
            return own if isinstance(own, str) else params.get("cwd") or os.getcwd()

        cursor = params.get("cursor")
        if cursor and not cursor.partition(".")[0].isdecimal():
            raise RequestError(_INVALID_PARAMS, "the cursor is not one that session/list gave")
        infos = [
            info
            for info in sorted(await self._client.sessions(), key=rank, reverse=True)
            if params.get("cwd") in (None, cwd(info)) and (not cursor or rank(info) < cursor)
        ]
        page = infos[:PAGE_SESSIONS]
        sessions = [
            {
                "sessionId": info.key,
                "cwd": cwd(info),
                "title": str(info.report.get("title") or info.key),
                "updatedAt": datetime.fromtimestamp(info.last_active, UTC).isoformat(),
            }
            for info in page
        ]
        more = {"nextCursor": rank(page[-1])} if len(infos) > len(page) else {}
        return {"sessions": sessions, **more}

    async def _close(self, params: Json) -> Json:
        """In ACP, closing frees a session but keeps it loadable. That is our detach."""
        await self._feed(params).cancel()
        await self._release(params["sessionId"])
        return {}

    async def _delete(self, params: Json) -> Json:
        await self._leave(params["sessionId"], RemoorError("cancelled", "the session was deleted"))
        try:
            session = await self._client.open(params["sessionId"], role="caller", create=False)
            await session.close()
        except RemoorError as exc:
            if exc.code != "not_found":
                raise
        return {}

    async def _release(self, key: str) -> None:
        if feed := await self._leave(
            key, RemoorError("cancelled", "the editor closed the session")
        ):
            await feed.session.detach()

    async def _leave(self, key: str, why: RemoorError) -> Feed | None:
        if feed := self._feeds.pop(key, None):
            await feed.leave(why)
        return feed

    def _feed(self, params: Json) -> Feed:
        if params["sessionId"] not in self._feeds:
            raise RemoorError("not_found", "this session is not open here; load it first")
        return self._feeds[params["sessionId"]]

    # Turns.

    async def _prompt(self, params: Json) -> Json:
        feed, blocks = self._feed(params), params["prompt"]
        plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
        input = blocks if feed.hosted and not plain else content.flatten(blocks)
        cancels = feed.cancels
        await self._prepare(feed, blocks)
        if feed.cancels != cancels:
            return {"stopReason": "cancelled"}
        end = await feed.run(input)
        if end["status"] == "cancelled":
            return {"stopReason": "cancelled"}
        value = _value(end)
        if field(value, "stopReason") in get_args(schema.StopReason):
            return dict(value)
        return {"stopReason": "end_turn"}

    async def _prepare(self, feed: Feed, blocks: list[Json]) -> None:
        if not feed.titled:
            feed.titled = True
            words = " ".join(block.get("text", "") for block in blocks).split()
            await feed.session.report(title=" ".join(words)[:TITLE_CHARS])
        # New MCP servers need a new process, so they wait for a prompt that finds the session idle.
        if feed.mcp_servers is not None:
            try:
                await feed.session.reconfigure({"mcpServers": feed.mcp_servers}, merge=True)
                feed.mcp_servers = None
            except RemoorError as exc:
                log.info(
                    "the MCP servers stay as they were", session=feed.session.key, why=exc.code
                )
                if not exc.retryable:
                    feed.mcp_servers = None

    async def _cancel(self, params: Json) -> None:
        await self._feed(params).cancel()

    async def _set_mode(self, params: Json) -> Any:
        return await self._set("session/set_mode", params)

    async def _set_config_option(self, params: Json) -> Any:
        return await self._set("session/set_config_option", params)

    async def _set(self, method: str, params: Json) -> Any:
        feed = self._feed(params)
        if not feed.hosted:
            raise RequestError.method_not_found(method)
        params = {name: value for name, value in params.items() if name != "sessionId"}
        return _value(await feed.run({"method": method, "params": params}))


def _settings(info: "SessionInfo") -> Json:
    settings = info.report.get("acp")
    return settings if isinstance(settings, dict) else {}


def _value(end: Json) -> Any:
    if end["status"] != "completed":
        raise RequestError(_INTERNAL, describe(end), {"code": end["status"]})
    return end["value"]
