"""A real supervisor in this process, watched for anything that bad input must never cause."""

import asyncio
import logging
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import remoor.testing

POLICY = remoor.Policy(
    grace=5,
    ttl=50,
    max_turn=20,
    question_timeout=10,
    client_timeout=None,
    max_tenant_sessions=4,
    max_queue=3,
    max_depth=2,
    replay_bytes=4096,
    log_bytes=8192,
    max_message_bytes=65536,
)
"""Small, so that the limits are reached."""


class Agent:
    def __init__(self, session):
        if session.config == "broken":
            raise ValueError("asked to be broken")

    async def turn(self, turn):
        await turn.emit(turn.input)
        if turn.input == "ask":
            return await turn.ask("well?")
        if turn.input == "wait":
            await asyncio.Event().wait()
        return turn.input


class Alarms(logging.Handler):
    """Collects every error in the log, such as `session crashed` and `directory failed`."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.raised = []

    def emit(self, record):
        # An agent may raise at a value that it cannot use. That fails its turn and nothing else.
        if not record.getMessage().startswith("agent raised"):
            self.raised.append(self.format(record))

    def check(self):
        assert not self.raised, self.raised[0]


@asynccontextmanager
async def watched(durable):
    """Gives the supervisor and its alarms. A bystander must come through untouched."""
    alarms, logs = Alarms(), [logging.getLogger(name) for name in ("remoor", "asyncio")]
    for log in logs:
        log.addHandler(alarms)
    try:
        with tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as folder:
            store = Path(folder, "store") if durable else None
            options = {"policy": POLICY, "store": store, "auth": {"token": "fuzz"}}
            async with remoor.testing.Supervisor(Agent, **options) as supervisor:
                async with _bystander(supervisor):
                    yield supervisor, alarms
                    alarms.check()
                await supervisor.advance(10 * POLICY.ttl)
                left = supervisor.stats().sessions
                assert not left, f"sessions outlive every limit: {left}"
        alarms.check()
    finally:
        for log in logs:
            log.removeHandler(alarms)


@asynccontextmanager
async def _bystander(supervisor):
    """Another tenant, with the same key as the fuzzer's."""
    async with supervisor.connect("bystander") as client:
        session = await client.open("a", config="mine")
        link = client._connection.link
        yield
        assert await (await session.submit("still there")).result() == "still there"
        assert [(info.key, info.config) for info in await client.sessions()] == [("a", "mine")]
        assert client._connection.link is link, "another connection was dropped"
