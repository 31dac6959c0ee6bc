"""An ACP agent written on the SDK's typed interface, which checks all that remoor sends it."""

import asyncio

import acp
from acp import schema


def chunk(text):
    content = schema.TextContentBlock(type="text", text=text)
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return acp.NewSessionResponse(session_id="only")

    async def prompt(self, session_id, prompt, **_):
        await self.client.session_update(session_id, chunk("May I? "))
        reply = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="1", title=prompt[0].text),
            options=[schema.PermissionOption(option_id="ok", name="OK", kind="allow_once")],
        )
        said = chunk(reply.outcome.option_id)
        await self.client.session_update(session_id, said)
        return acp.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Agent()))
