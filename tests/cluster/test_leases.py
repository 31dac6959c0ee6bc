"""When leases are taken and released, as sessions hibernate and nodes drain or fail."""

import asyncio

from tests.cluster.rig import SHORT_LEASE
from tests.durability.agents import halves, tally
from tests.support.agents import WHO, forever, script
from tests.support.checks import collect, data, history, logged, raises, run
from tests.support.postgres import query
from tests.support.waiting import until


async def test_an_inactive_session_has_no_lease_and_wakes_on_any_node(cluster):
    a, b = [await cluster.join(policy={"grace": 0}) for _ in range(2)]
    session = await a.open("chat")
    assert await run(session, script(tally)) == 1
    await session.detach()
    with raises("not_found"):
        await a.open("absent", create=False)
    await until(lambda: not cluster.leases())

    session = await b.open("chat")
    assert await run(session, script(tally)) == 2
    assert cluster.leases() == {"chat": cluster.nodes()[1]}
    await session.close()
    await until(lambda: not cluster.leases())


async def test_a_lease_that_could_not_be_released_is_released_later(cluster):
    wire = await cluster.wire()
    client = await cluster.join(store=wire.url, policy={"lease": 5})
    await (await client.open("chat")).close()
    wire.refusing, accepted = True, wire.accepted
    wire.cut()
    await until(lambda: wire.accepted > accepted + 1)
    wire.refusing = False
    await until(lambda: not cluster.leases(), timeout=10)


async def test_a_failed_search_for_unheld_sessions_is_repeated(cluster, gate):
    leaving = await cluster.add()
    session = await (await cluster.connect(leaving)).open("chat")
    await session.submit(script(forever))
    await session.submit(script(gate.wait))
    await cluster.stop(leaving)

    # A sequence counts the attempts, because it is not rolled back.
    query(
        cluster.url,
        "CREATE SEQUENCE attempts;"
        " ALTER TABLE leases ADD CONSTRAINT flaky CHECK (nextval('remoor.attempts') > 2)",
    )
    await cluster.add(policy={"lease": SHORT_LEASE})
    await gate.reached()


async def test_a_draining_node_finishes_its_turns_and_hands_the_rest_on(
    cluster, socket_folder, gate
):
    addresses = [f"ipc://{socket_folder}/{name}" for name in ("old", "new")]
    old = await cluster.add(listen=addresses[0], policy={"drain": 60})
    client = await cluster.dial(addresses)
    busy, idle = await client.open("busy"), await client.open("idle", on_disconnect="close")
    assert await run(idle, script(tally)) == 1
    running, queued = await busy.submit(script(halves(gate))), await busy.submit(script(tally))
    await gate.reached()

    new = await cluster.add(listen=addresses[1])
    leaving = asyncio.create_task(cluster.stop(old))
    await until(lambda: not old.ready)
    late = asyncio.create_task(run(busy, script(tally)))
    assert await run(idle, script(tally)) == 2
    assert await run(await client.open("fresh"), "hello") == "hello"
    first, second = cluster.nodes()
    assert cluster.leases() == {"busy": first, "idle": second, "fresh": second}

    gate.open()
    assert await collect(running.outputs()) == list(range(20))
    assert [await queued.result(), await late] == [1, 2]
    await leaving
    assert cluster.nodes() == [second]
    assert new.stats().turns == {"completed": 4}


async def test_a_draining_node_does_not_send_clients_to_a_dead_one(cluster, gate):
    old = await cluster.add(policy={"drain": 60})
    client = await cluster.connect(old)
    await (await client.open("busy")).submit(script(gate.wait))
    await gate.reached()
    query(cluster.url, "INSERT INTO nodes VALUES (DEFAULT, 'dead', '', '', now(), FALSE, 2)")
    leaving = asyncio.create_task(cluster.stop(old))
    await until(lambda: not old.ready)
    with raises("not_found"):
        await client.inspect("absent")
    gate.open()
    await leaving
    query(cluster.url, "DELETE FROM nodes WHERE address = 'dead'")


async def test_a_node_that_is_cut_off_stops_its_agents_and_later_joins_afresh(
    cluster, server, caplog
):
    caplog.set_level("DEBUG", "remoor")
    wire = await cluster.wire()
    node = await cluster.add(store=wire.url, policy={"lease": SHORT_LEASE})
    session = await (await cluster.connect(node)).open("chat")
    before, (number,) = await run(session, WHO), cluster.nodes()
    turn = await session.submit(script(forever))
    await until(lambda: query(cluster.url, "SELECT 1 FROM events OFFSET 1"))

    wire.sever()
    await until(lambda: not node.ready and "cannot rejoin" in caplog.text)
    wire.mend()
    with raises("interrupted"):
        await turn.result()
    assert (await run(session, WHO))["instance"] != before["instance"]
    assert cluster.nodes()[0] > number
    assert [end["status"] for end in data(await history(session), "turn_ended")] == [
        "completed",
        "interrupted",
        "completed",
    ]
    assert server.password not in caplog.text


async def test_a_node_that_is_cut_off_while_it_drains_stops_with_its_lease(cluster):
    wire = await cluster.wire()
    node = await cluster.add(store=wire.url, policy={"lease": SHORT_LEASE, "drain": 600})
    session = await (await cluster.connect(node)).open("chat")
    await session.submit(script(forever))
    await logged(session, "turn_started")
    wire.sever()
    await asyncio.wait_for(cluster.stop(node), 15)
    wire.mend()
    await cluster.add(policy={"lease": SHORT_LEASE})
    await until(lambda: len(cluster.nodes()) == 1)


async def test_owners_recreate_their_sessions_in_a_database_that_was_emptied(cluster):
    client = await cluster.join(policy={"lease": SHORT_LEASE})
    session = await client.open("chat", config={"model": "small"})
    before = session.id
    query(cluster.url, "DROP SCHEMA remoor CASCADE")
    await until(lambda: session.id != before, timeout=10)
    assert (await run(session, WHO))["config"] == {"model": "small"}


async def test_a_node_stops_rather_than_rejoin_a_database_of_a_newer_format(cluster):
    node = await cluster.add(policy={"lease": SHORT_LEASE})
    query(cluster.url, "UPDATE meta SET value = '99' WHERE name = 'format'; DELETE FROM nodes")
    with raises("invalid", match="newer format"):
        await node.wait()
