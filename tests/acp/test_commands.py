"""`remoor acp` and `remoor serve --acp` as processes, with the SDK at both far ends."""

import asyncio
import os
import shlex
import sys
import tempfile
from pathlib import Path

import acp
import pytest
from acp import schema

from tests.acp.support import until

REMOOR = [sys.executable, "-m", "remoor"]


class Client:
    def __init__(self, answers):
        self.answers = answers
        self.text = ""
        self.asked = []

    async def session_update(self, session_id, update, **_):
        if isinstance(update, schema.AgentMessageChunk):
            self.text += update.content.text

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call.title)
        if not self.answers:
            await asyncio.Event().wait()
        outcome = schema.AllowedOutcome(outcome="selected", option_id=options[0].option_id)
        return acp.RequestPermissionResponse(outcome=outcome)


@pytest.fixture
async def env():
    """The environment of a user whose `remoor serve --acp` is running."""
    command = shlex.join([sys.executable, str(Path(__file__).with_name("sdk_agent.py"))])
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "REMOOR_HOME": home}
        server = await asyncio.create_subprocess_exec(
            *REMOOR, "serve", "--acp", command, "--workers", "1", env=env, stdout=-1
        )
        try:
            assert (await server.stdout.readline()).startswith(b"listening on")
            yield env
        finally:
            server.terminate()
            await server.wait()


async def test_a_killed_editor_finds_its_permission_request_again(env):
    first, second = Client(answers=False), Client(answers=True)
    async with acp.spawn_agent_process(first, *REMOOR, "acp", env=env) as (agent, process):
        await agent.initialize(protocol_version=1)
        go = schema.TextContentBlock(type="text", text="Go")
        key = (await agent.new_session(cwd="/", mcp_servers=[])).session_id
        prompt = asyncio.create_task(agent.prompt(session_id=key, prompt=[go]))
        await until(lambda: first.asked)
        process.kill()
        with pytest.raises(ConnectionError):
            await prompt

    patient = {"shutdown_timeout": 60}
    async with acp.spawn_agent_process(
        second, *REMOOR, "acp", env=env, transport_kwargs=patient
    ) as (agent, process):
        await agent.initialize(protocol_version=1)
        await agent.load_session(cwd="/", session_id=key, mcp_servers=[])
        await until(lambda: second.text == "May I? ok")
    assert second.asked == ["Go"]
    assert process.returncode == 0
