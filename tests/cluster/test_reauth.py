"""A token that is revoked on a node which forwards to the holder."""

from tests.support.checks import raises, run
from tests.support.waiting import until


async def test_the_holder_keeps_the_session_of_a_revoked_owner_for_a_grace(cluster):
    tokens = {"token": "default"}
    holder = await cluster.join(policy={"grace": None})
    await holder.open("chat", role="caller", on_disconnect="close")
    edge = await cluster.add(listen="tcp://127.0.0.1:0", auth=tokens, policy={"reauth": 0.05})
    owner = await (await cluster.dial(edge.addresses[0], token="token")).open("chat")
    events = owner.events()
    tokens.clear()
    with raises("unauthorized"):
        await anext(events)

    async def ownerless():
        return (await holder.inspect("chat")).owners == 0

    await until(ownerless)
    assert await run(await holder.open("chat", create=False), "still here") == "still here"
