"""What an editor asks of the agent before it has a session: its capabilities, and a login.

Only a running agent can answer, so each of these opens a session of its own and closes it again.
A hosted program is started for that, but begins no conversation.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

from remoor import Client, RemoorError, Session
from remoor._log import log
from remoor.acp._content import NO_CONVERSATION, field
from remoor.acp._conversation import OPTIONAL_PARAMS
from remoor.acp._lines import Json

PROBE_SECONDS = 30.0

_UNKNOWN = {"agentCapabilities": {"promptCapabilities": {"image": True}}}
"""A token that may not set a config cannot ask. Its prompts may still have images."""


async def introduce(client: Client, agent: str | None) -> Json:
    """Return the `agentCapabilities` and `authMethods` to give an editor."""
    try:
        async with asyncio.timeout(PROBE_SECONDS), _scratch_session(client, agent) as session:
            await session.reload()
            hello = (await client.inspect(session.key)).report.get("acp_agent")
    except (RemoorError, TimeoutError) as exc:  # `session/new` will give the editor the cause.
        log.info("the agent's capabilities are unknown", cause=str(exc) or "it is slow to start")
        hello = _UNKNOWN
    hosted, logins = field(hello, "agentCapabilities"), field(hello, "authMethods")

    def offered(group: str, *names: str) -> dict[str, bool]:
        return {name: field(hosted, group, name) is True for name in names}

    optional = (n for n in OPTIONAL_PARAMS if field(hosted, "sessionCapabilities", n) is not None)
    capabilities = {
        "loadSession": True,
        # An embedded file becomes text for an agent that does not take it as it is.
        "promptCapabilities": offered("promptCapabilities", "image", "audio")
        | {"embeddedContext": True},
        "mcpCapabilities": offered("mcpCapabilities", "http", "sse"),
        "sessionCapabilities": {
            name: {} for name in ("list", "resume", "close", "delete", *optional)
        },
    }
    # For a login in a terminal the editor would run `remoor acp`, which is the wrong program.
    methods = [m for m in logins or [] if field(m, "id") and field(m, "type") in (None, "agent")]
    return {"agentCapabilities": capabilities, "authMethods": methods}


async def authenticate(client: Client, agent: str | None, params: Json) -> Json:
    async with _scratch_session(client, agent) as session:
        turn = await session.submit({"method": "authenticate", "params": params})
        return dict(await turn.result())


@contextlib.asynccontextmanager
async def _scratch_session(client: Client, agent: str | None) -> AsyncIterator[Session]:
    config = {"cwd": os.getcwd(), "mcpServers": [], NO_CONVERSATION: True}
    session = await client.open(config=config, on_disconnect="close", agent=agent)
    try:
        yield session
    finally:
        with contextlib.suppress(RemoorError):
            await session.close()
