"""Serves an editor as an ACP agent, from a supervisor. An ACP session's id is a session's key."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, get_args

from acp import PROTOCOL_VERSION, RequestError, schema, stdio_streams
from acp.core import Connection
from pydantic import TypeAdapter, ValidationError

from remoor import RemoorError
from remoor.acp import _content as content
from remoor.acp import _probe
from remoor.acp._changes import Changes
from remoor.acp._content import field
from remoor.acp._conversation import OPTIONAL_PARAMS
from remoor.acp._feed import DELIVERED, Feed, describe
from remoor.acp._lines import Json, LineTransport, implementation
from remoor.acp._program import AUTH_REQUIRED

if TYPE_CHECKING:
    from remoor import Client, Session, SessionInfo

PAGE_SESSIONS = 200
TITLE_CHARS = 80

_TRACE_KEYS = ("traceparent", "tracestate", "baggage")
_INVALID_PARAMS, _INTERNAL = -32602, -32603
_CODES = {"invalid": _INVALID_PARAMS, "too_large": _INVALID_PARAMS, "not_found": -32002}


async def serve_stdio(client: "Client", *, agent: str | None = None) -> None:
    """Serve an editor as an ACP agent on stdin and stdout, until stdin ends. See `serve`.

    Raises:
        RemoorError: `invalid` if stdin or stdout is not a pipe, a socket or a terminal.
    """
    for fd, name in enumerate(["stdin", "stdout"]):
        mode = os.fstat(fd).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd)):
            raise RemoorError("invalid", f"{name} must be a pipe; let an ACP client start this")
    await serve(client, *await stdio_streams(), agent=agent)


async def serve(
    client: "Client",
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    *,
    agent: str | None = None,
) -> None:
    """Serve an editor as an ACP agent on a pair of streams, until the editor disconnects.

    Each ACP session is a remoor session, and each prompt a turn. Running turns go on after this
    returns, and the next editor that loads the session sees them.

    Args:
        client: A connected client, whose tenant's sessions the editor sees.
        reader: The stream of the editor's messages.
        writer: The stream for ours. It is closed at the end.
        agent: Which of the supervisor's agents new sessions get. By default, the first.
    """
    await AcpServer(client, EditorTransport(reader, writer), agent).run()


class Reply(dict[str, Any]):
    """A result, and a function to call once it has been written. An editor drops the updates of a
    session that come before the result which opens it, so they must start only then."""

    def __init__(self, result: Json, then: Callable[[], None]) -> None:
        super().__init__(result)
        self.then = then


class EditorTransport(LineTransport):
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


class AcpServer:
    def __init__(self, client: "Client", editor: EditorTransport, agent: str | None) -> None:
        self._client = client
        self._agent = agent
        self._editor = Connection(self._handle, editor, listening=False)
        self._feeds: dict[str, Feed] = {}
        self._changes: dict[Feed, Changes] = {}
        self._login_methods: list[str] = []
        self._login: str | None = None
        self._methods: dict[str, tuple[Any, Callable[[Json], Awaitable[Any]]]] = {
            "initialize": (schema.InitializeRequest, self._initialize),
            "authenticate": (schema.AuthenticateRequest, self._authenticate),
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
                schema.SetSessionConfigOptionSelectRequest
                | schema.SetSessionConfigOptionBooleanRequest,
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
            # The model only validates. Handlers take the raw JSON, so unknown fields pass through.
            TypeAdapter(model).validate_python(params or {}, by_name=False)
            return await handler(params or {})
        except ValidationError as exc:
            first = exc.errors()[0]
            where = ".".join(map(str, first["loc"])) or "params"
            error = RequestError(_INVALID_PARAMS, f"{method}: {where}: {first['msg']}")
        except RemoorError as exc:
            error = RequestError(_CODES.get(exc.code, _INTERNAL), str(exc), {"code": exc.code})
        except RequestError as exc:
            error = exc
        if content.LOG_IN in str(error):
            error = RequestError(AUTH_REQUIRED, str(error), error.data)
        if not is_notification:
            raise error
        return None

    async def _initialize(self, params: Json) -> Json:
        offer = await _probe.introduce(self._client, self._agent)
        self._login_methods = [method["id"] for method in offer["authMethods"]]
        return {"protocolVersion": PROTOCOL_VERSION, "agentInfo": implementation(), **offer}

    async def _authenticate(self, params: Json) -> Json:
        if params["methodId"] not in self._login_methods:
            raise RequestError(_INVALID_PARAMS, "methodId is not one that initialize offered")
        reply = await _probe.authenticate(self._client, self._agent, params)
        self._login = params["methodId"]
        return reply

    # Sessions.

    async def _new(self, params: Json) -> Reply:
        session = await self._client.open(config=self._config(params), agent=self._agent)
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
        """Send no history, except the turns that no editor has yet seen to their end."""
        feed, info = await self._reopen(params)
        feed.cursor = info.report.get(DELIVERED, "start")
        return Reply(_settings(info), feed.follow)

    async def _reopen(self, params: Json) -> tuple[Feed, "SessionInfo"]:
        # The lists are complete, so one that the editor leaves out becomes empty.
        wanted = {"additionalDirectories": [], **self._config(params)}
        session = await self._client.open(params["sessionId"], create=False)
        feed, info = await self._attach(session)
        changed = {k: v for k, v in wanted.items() if v != (field(info.config, k) or type(v)())}
        # The config of an ordinary session that no editor made is not ours to change.
        if changed and (feed.hosted or field(info.config, "mcpServers") is not None):
            self._changes[feed].configure(changed)
        return feed, info

    def _config(self, params: Json) -> Json:
        """Return the parameters of a request that opens a session, as that session's config."""
        if not all(
            map(os.path.isabs, [params["cwd"], *(params.get("additionalDirectories") or [])])
        ):
            raise RequestError(_INVALID_PARAMS, "cwd and other folders must be absolute paths")
        if params.get("configOptions"):
            raise RequestError(_INVALID_PARAMS, "give configOptions by session/set_config_option")
        # A trace belongs to one request. In the config it would restart the agent at every load.
        meta = {k: v for k, v in (params.get("_meta") or {}).items() if k not in _TRACE_KEYS}
        optional = {name: params.get(name) for name in OPTIONAL_PARAMS}
        optional |= {"_meta": meta, "authMethod": self._login}
        config = {"cwd": params["cwd"], "mcpServers": params.get("mcpServers") or []}
        return config | {name: value for name, value in optional.items() if value}

    async def _attach(self, session: "Session") -> tuple[Feed, "SessionInfo"]:
        info = await self._client.inspect(session.key)
        feed = Feed(session, info, self._editor, self._client.user)
        earlier, self._feeds[session.key] = self._feeds.get(session.key), feed
        self._changes[feed] = Changes(feed)
        if earlier:
            await self._drop(earlier, RemoorError("superseded", "the session was loaded again"))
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
                "additionalDirectories": field(info.config, "additionalDirectories") or [],
                "title": str(info.report.get("title") or info.key),
                "updatedAt": datetime.fromtimestamp(info.last_active, UTC).isoformat(),
            }
            for info in page
        ]
        more = {"nextCursor": rank(page[-1])} if len(infos) > len(page) else {}
        return {"sessions": sessions, **more}

    async def _close(self, params: Json) -> Json:
        """In ACP a closed session can be loaded again, so this detaches and erases nothing."""
        feed = self._feed(params)
        changes = self._changes[feed]
        await feed.cancel()
        await changes.wait_for_settings()
        await self._release(params["sessionId"])
        return {}

    async def _delete(self, params: Json) -> Json:
        await self._leave(params["sessionId"], RemoorError("cancelled", "the session was deleted"))
        try:
            session = await self._client.open(params["sessionId"], role="caller", create=False)
            failure = await self._delete_in_program(session)
            await session.close()
        except RemoorError as exc:
            if exc.code != "not_found":
                raise
            return {}
        if failure:
            why = f"the session is erased, but the agent may still have its own copy: {failure}"
            raise RequestError(_INTERNAL, why)
        return {}

    async def _delete_in_program(self, session: "Session") -> RemoorError | None:
        """Have a hosted program erase its own copy of the conversation, and return any failure."""
        if "acp" in (await self._client.inspect(session.key)).report:
            try:
                await session.cancel()
                await (await session.submit({"method": "session/delete", "params": {}})).result()
            except RemoorError as exc:
                return exc
        return None

    async def _release(self, key: str) -> None:
        if feed := await self._leave(
            key, RemoorError("cancelled", "the editor closed the session")
        ):
            await feed.session.detach()

    async def _leave(self, key: str, why: RemoorError) -> Feed | None:
        if feed := self._feeds.pop(key, None):
            await self._drop(feed, why)
        return feed

    async def _drop(self, feed: Feed, why: RemoorError) -> None:
        self._changes.pop(feed).abandon()
        await feed.leave(why)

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
        await self._changes[feed].wait_for_all()
        await self._give_title(feed, blocks)
        if feed.cancels != cancels:
            return {"stopReason": "cancelled"}
        end = await feed.run(input)
        if end["status"] == "cancelled":
            return {"stopReason": "cancelled"}
        value = _value(end)
        if field(value, "stopReason") in get_args(schema.StopReason):
            return dict(value)
        return {"stopReason": "end_turn"}

    async def _give_title(self, feed: Feed, blocks: list[Json]) -> None:
        if not feed.titled:
            feed.titled = True
            words = " ".join(block.get("text", "") for block in blocks).split()
            await feed.session.report(title=" ".join(words)[:TITLE_CHARS])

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
        return await self._changes[feed].set(method, params)


def _settings(info: "SessionInfo") -> Json:
    settings = info.report.get("acp")
    return settings if isinstance(settings, dict) else {}


def _value(end: Json) -> Any:
    if end["status"] != "completed":
        raise RequestError(_INTERNAL, describe(end), {"code": end["status"]})
    return end["value"]
