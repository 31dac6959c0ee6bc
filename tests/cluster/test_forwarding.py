"""Any node serves any session."""

import asyncio
import contextlib
from types import SimpleNamespace

import remoor
from remoor.supervisor.transport import frontend
from tests.durability.agents import flood, tally
from tests.support.agents import WHO, forever, script
from tests.support.checks import collect, data, history, logged, raises, run
from tests.support.postgres import query
from tests.support.waiting import until


async def test_the_first_node_asked_holds_a_session_and_all_serve_it(cluster):
    nodes = [await cluster.add() for _ in range(3)]
    sessions = [await (await cluster.connect(node)).open("chat") for node in nodes]
    assert [session.created for session in sessions] == [True, False, False]
    assert [await run(session, script(tally)) for session in sessions] == [1, 2, 3]
    assert cluster.leases() == {"chat": cluster.nodes()[0]}
    assert [sum(node.stats().sessions.values()) for node in nodes] == [1, 0, 0]

    large = await sessions[1].submit(script(flood(40, size=100_000)))
    assert [number for number, _ in await collect(large.outputs())] == list(range(40))
    assert await history(sessions[2]) == await history(sessions[0])


async def test_the_first_request_that_a_node_forwards_may_be_large(cluster):
    holder, other = await cluster.join(), await cluster.join()
    await holder.open("chat")
    assert not (await other.open("chat", config=bytes(100_000))).created


async def test_nodes_that_are_asked_at_once_make_one_session(cluster):
    clients = [await cluster.join() for _ in range(3)]
    for how in ({"key": "a"}, {"key": "b"}, {"name": "c"}, {"name": "d"}):
        sessions = await asyncio.gather(*(client.open(**how) for client in clients))
        assert sum(session.created for session in sessions) == 1
        agents = await asyncio.gather(*(run(session, WHO) for session in sessions))
        assert len({agent["instance"] for agent in agents}) == 1
    assert len(await clients[0].sessions()) == 4


async def test_a_name_moves_between_nodes(cluster):
    a, b, c = [await cluster.join() for _ in range(3)]
    await a.open("old")
    await b.open("new")
    await c.bind("tab", "old")
    handles = [await client.open(name="tab") for client in (a, b, c)]
    with raises("conflict"):
        await c.bind("tab", "new", expect="other")
    await c.bind("tab", "new", expect="old")
    for handle in handles:
        with raises("session_rebound"):
            await handle.submit("too late")
    assert [(info.key, info.names) for info in await c.sessions()] == [
        ("new", ["tab"]),
        ("old", []),
    ]

    moved = await a.open(name="tab")
    assert moved.key == "new"
    await c.unbind("tab")
    with raises("not_found"):
        await moved.submit("too late")


async def test_children_live_with_their_parent_and_their_questions_reach_it(cluster):
    async def ask(turn):
        return await turn.ask("may I?")

    a, b, c = [await cluster.join() for _ in range(3)]
    await a.open("parent")
    with raises("not_found"):
        await b.inspect("child")  # This takes the key's lease, which the family then needs.
    await c.open("child", parent="parent")
    grandchild = await b.open("grandchild", parent="child")
    assert set(cluster.leases().values()) == {cluster.nodes()[0]}

    turn = await grandchild.submit(script(ask))
    parent = await c.open("parent")
    await parent.answer((await logged(parent, "question")).data["id"], "yes")
    assert await turn.result() == "yes"

    ending = asyncio.create_task(logged(grandchild, "closed"))
    await history(grandchild)
    await parent.close()
    assert (await ending).data == {"reason": "parent"}
    await until(lambda: not cluster.leases())


async def test_an_agent_reaches_other_nodes_with_its_own_rights(cluster):
    async def delegate(turn):
        client = turn.session.client
        answer = await (await (await client.open("expert")).submit("hello")).result()
        return [answer, [info.key for info in await client.sessions()]]

    a, b = await cluster.add(), await cluster.add()
    await (await cluster.connect(a, "ann")).open("expert")
    await (await cluster.connect(a, "bob")).open("secret")
    chat = await (await cluster.connect(b, "ann")).open("chat")
    assert await run(chat, script(delegate)) == ["hello", ["chat", "expert"]]


async def test_every_node_lists_the_live_state_of_all_sessions(cluster):
    a, b, c = [await cluster.join(policy={"grace": 0}) for _ in range(3)]
    running = await a.open("running")
    turn = await running.submit(script(forever))
    await logged(running, "turn_started")
    await b.open("idle")
    await c.open("idle", role="viewer")
    await (await c.open("resting")).detach()
    await until(lambda: "resting" not in cluster.leases())
    for client in (a, b, c):
        assert [(i.key, i.state, i.owners, i.viewers, i.turn) for i in await client.sessions()] == [
            ("idle", "idle", 1, 1, None),
            ("resting", "hibernated", 0, 0, None),
            ("running", "running", 1, 0, turn.id),
        ]
        assert (await client.inspect("running")).turn == turn.id


async def test_tenants_and_grants_hold_through_a_forwarding_node(cluster):
    holder, other = await cluster.add(), await cluster.add()
    ann = await cluster.connect(holder, "ann")
    await run(await ann.open("chat"), "private")
    await ann.bind("tab", "chat")

    bob = await cluster.connect(other, "bob")
    assert await bob.sessions() == []
    for how in ({"key": "chat"}, {"name": "tab"}):
        with raises("not_found"):
            await bob.open(**how, create=False)

    reader = await cluster.connect(other, remoor.Grant("ann", readonly=True))
    view = await reader.open("chat", role="viewer")
    assert data(await history(view), "output") == ["private"]
    for call in (view.submit("x"), view.close(), reader.bind("n", "chat"), reader.unbind("tab")):
        with raises("forbidden"):
            await call

    limited = await cluster.connect(other, remoor.Grant("ann", configure=False))
    with raises("forbidden"):
        await (await limited.open("chat")).reconfigure({"model": "large"})


async def test_a_forwarded_owner_counts_as_gone_when_it_leaves_but_not_when_its_node_does(
    cluster, socket_folder
):
    addresses = [f"ipc://{socket_folder}/{name}" for name in "bc"]
    holder = await cluster.join()
    first, _ = [await cluster.add(listen=address) for address in addresses]
    await holder.open("chat", role="caller", on_disconnect="close")
    client = await cluster.dial(",".join(addresses))
    session = await client.open("chat")
    await cluster.stop(first)
    assert await run(session, "still here") == "still here"

    await client.aclose()
    await until(lambda: not cluster.leases())
    assert await holder.sessions() == []


async def test_a_client_passes_over_addresses_that_do_not_answer(cluster, socket_folder):
    node = await cluster.add(listen=f"ipc://{socket_folder}/up")
    client = await cluster.dial([f"ipc://{socket_folder}/down", *node.addresses])
    assert await run(await client.open("chat"), "hello") == "hello"


async def test_a_stream_survives_cuts_of_the_link_between_nodes(cluster):
    holder = await cluster.join()
    ((address,),) = query(cluster.url, "SELECT address FROM nodes")
    proxy = await cluster.proxy(address)
    query(cluster.url, "UPDATE nodes SET address = %s", proxy.address)
    other = await cluster.join()
    await holder.open("chat", role="caller")
    turn = await (await other.open("chat")).submit(script(flood(400, size=20_000)))
    seen = []
    async for number, _ in turn.outputs():
        seen.append(number)
        if number % 100 == 0:
            proxy.cut()
    assert seen == list(range(400))
    assert proxy.accepted > 1


async def test_a_holder_that_cannot_be_reached_is_named_in_the_log(cluster, socket_folder, caplog):
    holder = await cluster.join()
    await holder.open("chat")
    ((address,),) = query(cluster.url, "SELECT address FROM nodes")
    proxy = await cluster.proxy(address)
    proxy.refusing = True
    query(cluster.url, "UPDATE nodes SET address = %s", proxy.address)
    other = await cluster.add(listen=f"ipc://{socket_folder}/other")
    client = await cluster.dial(other.addresses)
    opening = asyncio.create_task(client.open("chat"))
    await until(lambda: proxy.accepted > 2)
    (warning,) = (line for line in caplog.messages if "node unreachable" in line)
    assert proxy.address in warning
    assert [info.key for info in await client.sessions()] == ["chat"]
    proxy.refusing = False
    assert not (await opening).created


async def test_an_attach_that_was_delayed_on_another_node_does_not_displace_its_retry(
    cluster, socket_folder
):
    holder, wire = await cluster.join(), await cluster.wire()
    slow = await cluster.add(store=wire.url, listen=f"ipc://{socket_folder}/slow")
    quick = await cluster.add(listen=f"ipc://{socket_folder}/quick")
    await holder.open("chat", role="caller")
    client = await cluster.dial([*slow.addresses, *quick.addresses])
    await client.sessions()

    wire.stall()
    sent = wire.sent
    opening = asyncio.create_task(client.open("chat"))
    await until(lambda: wire.sent > sent)
    link = client._connection.link  # The client drops this link without telling the node.
    link.on_message = lambda _: None
    with contextlib.closing(link):
        link.on_lost(remoor.RemoorError("unavailable", "it was silent"))
        session = await opening
        late = asyncio.Event()
        link.on_message = lambda _: late.set()
        wire.resume()
        await late.wait()
    assert await run(session, "hello") == "hello"


async def test_a_request_is_not_forwarded_to_a_holder_that_would_ignore_part_of_it(
    cluster, monkeypatch
):
    holder, other = await cluster.join(), await cluster.join()
    await holder.open("chat")
    # The clients have been welcomed, so only the holder's welcome to the other node changes.
    monkeypatch.setattr(frontend, "c", SimpleNamespace(**vars(frontend.c) | {"FEATURES": ()}))
    with raises("version", match="the node that holds this session is too old for 'agents'"):
        await other.open("chat", agent="default")
    assert await run(await other.open("chat"), script(tally)) == 1
