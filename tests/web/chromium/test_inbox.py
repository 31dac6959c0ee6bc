"""The inbox and `context` in the browser client."""

import pytest

import remoor
from tests.support.waiting import until
from tests.web.chromium.test_client import run, start
from tests.web.support import TOKEN
from tests.web.test_inbox import asks_bob

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.long]


async def test_a_page_lists_the_inbox_and_answers_with_a_new_context(page):
    options = {"listen": "http://127.0.0.1:0", "auth": {TOKEN: remoor.Grant("acme", user="bob")}}
    async with remoor.Supervisor(asks_bob, **options) as supervisor:
        await start(page, supervisor.addresses[0])
        await run(page, "window.turn = await session.submit('first', { context: { token: 1 } })")
        await until(lambda: run(page, "return (await client.questions()).length == 1"))
        await run(page, "await (await client.open('other')).submit('second')")
        await until(lambda: run(page, "return (await client.questions()).length == 2"))
        assert await run(
            page,
            """const first = await client.questions({ limit: 1 });
            const last = await client.questions({ limit: 1, after: first.next });
            const refusal = await codeOf(session.answer(first[0].id, true, { context: "text" }));
            await session.answer(first[0].id, true, { context: { token: 2 } });
            await (await client.open("other")).cancel();
            return [first[0].users, last[0].value, last.next, refusal, await turn.result()];""",
        ) == [["bob"], "second", None, "invalid", [{"token": 1}, {"token": 2}]]
