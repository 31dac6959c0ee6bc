import asyncio
import inspect
import json
import shlex
import socket
import sys
from pathlib import Path

import psutil
from acp import schema
from acp.core import Connection

import remoor.acp

PATIENCE = 60


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.005)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def text(updates, kind="agent_message_chunk"):
    return "".join(u["content"]["text"] for u in updates if u["sessionUpdate"] == kind)


async def say(session, input):
    turn = await session.submit(input)
    return text([update async for update in turn.outputs()])


async def first(turn, kind):
    async for event in turn:
        if event.kind == kind:
            return event.data
    raise AssertionError(f"the turn had no {kind}")


class Scripted:
    """The test's side of scripted.py."""

    def __init__(self, folder):
        self.folder = folder

    def command(self, *flags):
        script = Path(__file__).with_name("scripted.py")
        return shlex.join([sys.executable, "-IS", str(script), str(self.folder), *flags])

    def agent(self, *flags):
        return remoor.acp.agent(self.command(*flags))

    def received(self, method):
        messages = map(json.loads, (self.folder / "received").read_text().splitlines())
        return [message["params"] for message in messages if message.get("method") == method]

    def order(self, name, words):
        (self.folder / name).write_text(words)

    def go(self):
        (self.folder / "go").touch()


class Editor:
    """An ACP client on a real socket, which checks all that it gets against the SDK's schema."""

    RESPONSES = (
        ("initialize", schema.InitializeResponse),
        ("session/new", schema.NewSessionResponse),
        ("session/load", schema.LoadSessionResponse),
        ("session/resume", schema.ResumeSessionResponse),
        ("session/list", schema.ListSessionsResponse),
        ("session/prompt", schema.PromptResponse),
        ("session/set_config_option", schema.SetSessionConfigOptionResponse),
    )

    async def start(self, client, **options):
        ours, theirs = socket.socketpair()
        reader, self.writer = await asyncio.open_connection(sock=ours)
        self.client = client
        self.serving = asyncio.create_task(
            remoor.acp.serve(client, *await asyncio.open_connection(sock=theirs), **options)
        )
        self.wire = []
        self.asked = asyncio.Queue()
        self.connection = Connection(self._handle, self.writer, reader, observers=[self._observe])
        self.hello = await self.request("initialize", protocolVersion=1)
        return self

    async def quit(self):
        self.writer.close()
        await self.connection.close()
        await self.serving
        await self.client.aclose()
        for message in self.wire:
            if message.get("method") == "session/update":
                schema.SessionNotification.model_validate(message["params"], by_name=False)
            elif message.get("method") == "session/request_permission":
                schema.RequestPermissionRequest.model_validate(message["params"], by_name=False)

    @property
    def updates(self):
        return [m["params"]["update"] for m in self.wire if m.get("method") == "session/update"]

    @property
    def text(self):
        return text(self.updates)

    async def request(self, method, **params):
        result = await self.connection.send_request(method, params)
        if model := dict(self.RESPONSES).get(method):
            model.model_validate(result, by_name=False)
        return result

    async def new(self, cwd="/project", servers=(), **more):
        self.opened = await self.request("session/new", cwd=cwd, mcpServers=list(servers), **more)
        self.key = self.opened["sessionId"]
        return self.key

    async def load(self, key, method="session/load", servers=(), cwd="/project"):
        self.key = key
        return await self.request(method, sessionId=key, cwd=cwd, mcpServers=list(servers))

    def prompt(self, *blocks):
        prompt = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        task = asyncio.create_task(
            self.request("session/prompt", sessionId=self.key, prompt=prompt)
        )
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    def set_mode(self, mode):
        request = self.request("session/set_mode", sessionId=self.key, modeId=mode)
        return asyncio.create_task(request)

    async def cancel(self):
        await self.connection.send_notification("session/cancel", {"sessionId": self.key})

    async def choose(self, option):
        """Answer the next permission request, and return it."""
        request, reply = await self.asked.get()
        reply.set_result({"outcome": {"outcome": "selected", "optionId": option}})
        return request

    def _observe(self, event):
        if event.direction == "incoming":
            self.wire.append(event.message)

    async def _handle(self, method, params, is_notification):
        if is_notification:
            return None
        reply = asyncio.get_running_loop().create_future()
        self.asked.put_nowait((params, reply))
        return await reply
