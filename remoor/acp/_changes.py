"""An editor's changes to a session: its mode, its options, its folder and its MCP servers.

Each can narrow what the agent may do. So none may be lost, and no later prompt may overtake one.
"""

import asyncio
import uuid
from typing import Any

from acp import RequestError

from remoor import RemoorError
from remoor.acp._content import field
from remoor.acp._feed import Feed, describe
from remoor.acp._lines import Json

SETTER_ATTEMPTS = 10


class Changes:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._setting: asyncio.Task[Any] | None = None
        """The newest change of mode or option. Each waits for the one before it."""
        self._config: Json = {}
        """What the editor wants in the config, until it is there."""
        self._configuring: asyncio.Task[RemoorError | None] | None = None

    async def set(self, method: str, params: Json) -> Any:
        """Change the mode or an option, also while a prompt runs, and return the agent's reply."""
        self._setting = asyncio.create_task(self._set(method, params, self._setting))
        return await asyncio.shield(self._setting)

    def configure(self, fields: Json) -> None:
        """Restart the agent with these fields in its config, as soon as no turn is running."""
        self._config = fields
        self._configuring = asyncio.create_task(self._configure())

    async def wait_for_settings(self) -> None:
        while self._setting and not self._setting.done():
            await asyncio.wait([self._setting])

    async def wait_for_all(self) -> None:
        """Raises `RemoorError` if the config cannot be changed. The next call tries again."""
        if self._config and self._configuring:
            if self._configuring.done():
                self.configure(self._config)
            if failure := await asyncio.shield(self._configuring):
                raise failure
        await self.wait_for_settings()

    def abandon(self) -> None:
        for task in filter(None, [self._setting, self._configuring]):
            task.cancel()

    async def _set(self, method: str, params: Json, earlier: asyncio.Task[Any] | None) -> Any:
        if earlier:
            await asyncio.wait([earlier])
        for _ in range(SETTER_ATTEMPTS):
            # A cancel ends every waiting turn, and this may be one of them. Then it is sent again.
            id = uuid.uuid4().hex
            end = await self._feed.run({"method": method, "params": params, "id": id}, steer=id)
            # A steer that got no answer of its own ends with the result of the prompt.
            if end["status"] == "completed" and not field(end["value"], "stopReason"):
                return end["value"]
            if end["status"] not in ("completed", "cancelled", "interrupted"):
                break
        raise RequestError(-32603, describe(end), {"code": end["status"]})

    async def _configure(self) -> RemoorError | None:
        try:
            await self._feed.session.reconfigure(self._config, merge=True, if_busy="queue")
        except RemoorError as exc:
            if exc.code != "forbidden":
                return exc
            await self._feed.tell("this token may not change the session's folder or MCP servers")
        self._config = {}
        return None
