"""The browser client follows a durable turn through a crash."""

import asyncio

import pytest

import remoor.testing
from tests.web.chromium.test_client import holds, run, start
from tests.web.support import TOKEN

pytestmark = pytest.mark.asyncio(loop_scope="module")


@remoor.durable
async def drafts(turn):
    await turn.step("greet", turn.emit, "hello")
    await turn.emit(f"draft {turn.attempt}")
    if turn.attempt == 1:
        await asyncio.Event().wait()


async def test_withdrawn_outputs_are_taken_back_or_raise_or_are_skipped(page):
    options = {"listen": "http://127.0.0.1:0", "auth": {TOKEN: "default"}}
    async with remoor.testing.Supervisor(drafts, **options) as supervisor:
        await start(page, supervisor.addresses[0])
        await run(
            page,
            """window.turn = await session.submit(null);
            window.told = collect(turn.outputs({ onWithdraw: (places) => told.push(places) }));
            window.untold = collect(turn.outputs());""",
        )
        await holds(page, "told.length == 2 && untold.length == 2")
        await supervisor.crash_agent("chat")
        await supervisor.advance(1)
        told = await run(page, "await told.done; return [...told]")
        assert told == ["hello", "draft 1", [1], "draft 2"]
        assert await run(page, "return codeOf(untold.done)") == "withdrawn"
        late = "const late = collect(turn.outputs()); await late.done; return [...late]"
        assert await run(page, late) == ["hello", "draft 2"]
        rest = """const [first] = await Array.fromAsync(turn.events({ follow: false }));
            const later = await Array.fromAsync(turn.events({ after: first.cursor }));
            return [first.kind, later[0].data, client.agents]"""
        assert await run(page, rest) == ["turn_started", "hello", ["default"]]
