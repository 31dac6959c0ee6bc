"""Listing, forking and purging, when the sessions are on several nodes."""

from tests.support.agents import forever, script
from tests.support.chat import say, say_all, shown
from tests.support.checks import logged, raises, run
from tests.support.postgres import query


async def test_a_page_and_a_purge_reach_the_sessions_of_every_node(cluster):
    first, second = await cluster.join(), await cluster.join()
    for client, key in ((first, "ann/1"), (second, "ann/2"), (first, "ann/3"), (second, "bob/1")):
        await run(await client.open(key), key)
    busy = await second.open("ann/2")
    await busy.submit(script(forever), id="endless")
    await logged(busy, "turn_started")
    await run(await first.open("helper", parent="ann/2"), "helping")
    assert len(set(cluster.leases().values())) == 2

    page = await first.sessions(prefix="ann/", limit=2)
    assert [(info.key, info.turn) for info in page] == [("ann/1", None), ("ann/2", "endless")]
    assert await first.purge("ann/") == 3

    (left,) = await second.sessions()
    for table in ("events", "turns", "inputs"):
        assert query(cluster.url, f"SELECT DISTINCT session FROM {table}") == [(left.id,)]


async def test_a_session_on_one_node_is_edited_and_forked_through_another(cluster):
    first, second = await cluster.join(), await cluster.join()
    await say_all(await first.open("chat"), "a b c")
    await first.open("taken")
    chat = await second.open("chat")
    assert await say(chat, "B", replaces="b") == "a B"
    assert await shown(chat) == "a (b) (c) B"
    with raises("conflict"):
        await chat.fork("taken")

    fork = await chat.fork("fork", at="c")

    leases = cluster.leases()
    assert leases["fork"] != leases["chat"]
    assert await say(fork, "d") == "a b c d"
    assert await say(await first.open("fork"), "C", replaces="c") == "a b C"
