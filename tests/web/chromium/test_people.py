"""The browser client, with a grant that has a user and a prefix."""

import pytest

import remoor
from tests.grants.scene import serving, token_for

pytestmark = pytest.mark.asyncio(loop_scope="module")

SCRIPT = """async (token) => {
    const client = await (await import("/remoor.js")).connect(undefined, { token, timeout: 30 });
    const session = await client.open();
    const result = await (await session.submit("hello")).result();
    const [child, fork] = [await client.open(null, { parent: session.key }), await session.fork()];
    const users = [];
    for await (const e of session.events({ after: "start", follow: false })) users.push(e.user);
    return {
        me: [client.user, client.prefix, result],
        keys: [session.key, child.key, fork.key],
        users,
        outside: await client.open("bob/chat").catch((error) => error.code),
    };
}"""


async def test_a_page_knows_who_acted_and_makes_up_keys_inside_its_prefix(page):
    async with serving(None) as supervisor:
        await page.goto(f"{supervisor.addresses[-1]}/healthz")
        token = token_for(remoor.Grant("acme", user="ann", prefix="ann/"))
        seen = await page.evaluate(SCRIPT, token)
    session, child, fork = seen["keys"]
    assert session.startswith("ann/") and fork.startswith("ann/")
    assert child.startswith(f"{session}~")
    assert seen["me"] == ["ann", "ann/", "ann"]
    assert (seen["users"], seen["outside"]) == (["ann", None, None], "forbidden")
