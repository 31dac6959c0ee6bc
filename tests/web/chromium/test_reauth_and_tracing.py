"""The browser client when its token is checked again, and its part in a trace."""

import pytest

import remoor
from tests.support.waiting import until
from tests.tracing.traced import TRACEPARENT
from tests.web.agents import talk
from tests.web.chromium.test_client import run, start
from tests.web.support import TOKEN, supervise

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_page_outlasts_a_changed_grant_but_not_a_revoked_token(page):
    tokens, policy = {TOKEN: "acme"}, remoor.Policy(reauth=0.05, drain=0)
    options = {"listen": "http://127.0.0.1:0", "auth": tokens, "policy": policy}
    async with remoor.Supervisor(talk, **options) as supervisor:
        await start(page, supervisor.addresses[0])
        tokens[TOKEN] = remoor.Grant("acme", user="ann")
        await until(lambda: run(page, "return client.user === 'ann'"))
        await run(page, "window.turn = await session.submit('wait')")
        tokens.clear()
        assert await run(page, "return codeOf(turn.result())") == "unauthorized"


async def test_a_traceparent_reaches_the_worker(page):
    async with supervise(lambda turn: turn._run.meta.trace) as supervisor:
        await start(page, supervisor.addresses[0])
        submit = "return (await session.submit(1, { traceparent: it })).result()"
        assert await run(page, submit, TRACEPARENT) == {"traceparent": TRACEPARENT}
