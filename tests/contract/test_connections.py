"""Lost connections: against a resume, without a FIN, and as the client sees them."""

import asyncio
import collections
import itertools
import random
import time

import remoor
from tests.contract.rig import KEY, agentless, only, remote, serving, storeless
from tests.support.agents import forever, script
from tests.support.checks import collect, data, history, raises, run
from tests.support.waiting import until

ACTIVITIES = ("idle", "submitted", "queued")


async def busy_with(session, activity):
    """Bring a new owner to one of the three states in which a teardown may find it."""
    turns = {"idle": 0, "submitted": 1, "queued": 2}[activity]
    return [(await session.submit(script(forever))).id for _ in range(turns)]


async def assert_owned(rig, session, turns):
    info = await rig.info(session.key)
    assert (info.id, info.owners) == (session.id, 1)
    assert [turn for turn in (info.turn, *info.queued) if turn] == turns
    if not turns:
        assert info.due_in > rig.policy.grace, "a grace has started"


@remote
async def test_a_late_teardown_leaves_the_owner_that_resumed_attached(rig):
    dropped, proxy = await rig.proxied()
    cases = list(itertools.product(("close", "detach"), ACTIVITIES))
    for mode, activity in cases:
        await dropped.open(f"{mode}-{activity}", on_disconnect=mode)
    await dropped.open("sentinel", on_disconnect="close")
    proxy.refusing = True
    proxy.stall()
    resumed = []
    for mode, activity in cases:
        session = await rig.open(f"{mode}-{activity}")
        assert not session.created
        resumed.append((session, await busy_with(session, activity)))
    proxy.cut()
    await rig.until_gone("sentinel")
    for session, turns in resumed:
        await assert_owned(rig, session, turns)


async def test_after_a_teardown_a_resume_finds_a_detached_session_or_a_new_one(rig):
    dropped = await rig.connect()
    kept, thrown = await dropped.open("kept"), await dropped.open("thrown", on_disconnect="close")
    await dropped.aclose()
    await rig.until_info(lambda info: info.owners == 0, "kept")
    again, anew = await rig.open("kept"), await rig.open("thrown")
    assert (again.id, again.created) == (kept.id, False)
    assert (anew.id != thrown.id, anew.created) == (True, True)
    await assert_owned(rig, again, [])
    await assert_owned(rig, anew, [])


@remote
@storeless
@only(workers=(0,))
async def test_disconnect_races_resume_a_thousand_times(rig, request):
    everywhere = request.config.getoption("full_matrix")
    rounds = 1000 if everywhere or rig.transport == "ipc" else 100
    dice, outcomes = random.Random(1), collections.Counter()

    async def after(passes, action):
        for _ in range(passes):
            await asyncio.sleep(0)
        return await action()

    async def race(key, proxy):
        proxy.refusing = False
        leaver = await rig.connect(via=proxy)
        mode, activity = dice.choice(("close", "detach")), dice.choice(ACTIVITIES)
        old = await leaver.open(key, on_disconnect=mode)
        await leaver.open(f"{key}-sentinel", on_disconnect="close")
        if dice.random() < 0.3:
            await run(old, "start the agent, so that closing takes a while")

        async def drop():
            proxy.refusing = True
            if dice.random() < 0.5:
                proxy.cut()
            await leaver.aclose()
            await rig.until_gone(f"{key}-sentinel")

        async def resume():
            session = await rig.open(key)
            return session, await busy_with(session, activity)

        dropping = asyncio.create_task(after(dice.randrange(4), drop))
        if dice.random() < 0.05:
            await dropping
        session, turns = await after(dice.randrange(24), resume)
        await dropping
        await assert_owned(rig, session, turns)
        assert session.created == (session.id != old.id)
        outcomes[mode, session.created] += 1
        await session.close()

    async def open_and_close(keys):
        proxy = await rig.proxy()
        for key in keys:
            await race(key, proxy)

    keys = (f"race-{number}" for number in range(rounds))
    await asyncio.gather(*(open_and_close(keys) for _ in range(8)))
    assert outcomes.total() == rounds
    assert set(outcomes) == {("close", False), ("close", True), ("detach", False)}


@remote
async def test_an_attach_whose_connection_dies_on_the_way_leaves_no_dead_owner(rig):
    await rig.open(role="caller")
    client, proxy = await rig.proxied()
    await client.open("sentinel", on_disconnect="close")
    proxy.refusing = True
    proxy.stall()
    sent = proxy.sent
    opening = [asyncio.create_task(client.open(key)) for key in (KEY, "new")]
    await until(lambda: proxy.sent > sent)
    await client.aclose()
    for outcome in await asyncio.gather(*opening, return_exceptions=True):
        assert isinstance(outcome, remoor.RemoorError)
    proxy.resume()
    await rig.until_gone("sentinel")
    assert {info.owners for info in await rig.client.sessions()} == {0}


async def test_an_open_that_its_caller_gave_up_on_leaves_no_owner(rig):
    opening = asyncio.create_task(rig.open())
    await asyncio.sleep(0)
    opening.cancel()
    await rig.open(role="caller")
    await rig.until_info(lambda info: info.owners == 0)


@remote
@agentless
@serving(client_timeout=0.4)
async def test_a_peer_that_vanishes_without_a_fin_is_found_by_both_ends(rig):
    client, proxy = await rig.proxied()
    session = await client.open(KEY)
    proxy.refusing = True
    proxy.stall()
    await rig.until_info(lambda info: info.owners == 0)
    await until(lambda: proxy.accepted > 1)
    proxy.refusing = False
    await rig.until_info(lambda info: info.owners == 1)
    await session.report(title="back")


@remote
async def test_a_client_reattaches_every_handle_unasked_and_its_turn_goes_on(rig, gate):
    client, proxy = await rig.proxied()
    session = await client.open(KEY)
    await client.open(KEY, role="viewer")
    turn = await session.submit(script(gate.wait))
    result = asyncio.create_task(turn.result())
    proxy.refusing = True
    proxy.cut()
    await rig.until_info(lambda info: (info.owners, info.viewers) == (0, 0))
    gate.open()
    await run(await rig.open(role="caller"), "meanwhile")
    proxy.refusing = False
    await rig.until_info(lambda info: (info.owners, info.viewers) == (1, 1))
    assert await result is None
    assert data(await collect(session.events(follow=False)), "output") == ["meanwhile"]


@remote
async def test_what_happened_while_a_client_was_away_is_not_undone_by_its_return(rig):
    client, proxy = await rig.proxied()
    keys = ("closed", "reused", "taken")
    closed, reused, taken = [await client.open(key) for key in keys]
    proxy.refusing = True
    proxy.cut()
    for key in keys[:2]:
        await (await rig.open(key)).close()
    await rig.open("reused")
    await rig.open("taken", takeover=True)
    proxy.refusing = False
    for session, code in ((closed, "not_found"), (reused, "not_found"), (taken, "superseded")):
        with raises(code):
            await session.submit("stale")
    owners = {info.key: info.owners for info in await rig.client.sessions()}
    assert owners == {"reused": 1, "taken": 1}


@remote
async def test_a_call_that_finds_no_server_in_time_is_unavailable_and_is_not_sent_later(rig):
    client, proxy = await rig.proxied(timeout=1)
    session = await client.open(KEY)
    proxy.refusing = True
    proxy.cut()
    await until(lambda: proxy.accepted > 1)
    with raises("unavailable") as caught:
        await session.submit("given up on")
    assert caught.value.retryable
    proxy.refusing = False
    await rig.until_info(lambda info: info.owners == 1)
    assert await history(session) == []


@remote
async def test_readers_and_waiters_are_told_when_reconnecting_is_given_up(rig):
    client, proxy = await rig.proxied(reconnect=0.1)
    session = await client.open(KEY)
    reading = asyncio.create_task(collect(session.events()))
    await session.report(title="connected")
    proxy.refusing = True
    proxy.cut()
    for call in (lambda: reading, client.sessions):
        with raises("unavailable"):
            await call()


async def test_closing_a_client_ends_its_waiting_calls_and_refuses_new_ones(rig):
    client = await rig.connect()
    session = await client.open(KEY)
    turn = await session.submit(script(forever))
    waiting = [asyncio.create_task(c) for c in (turn.result(), collect(session.events()))]
    await client.sessions()
    await client.aclose()
    for call in (*waiting, session.submit("late"), client.sessions()):
        with raises("unavailable"):
            await call
    assert (await rig.until_info(lambda info: info.owners == 0)).turn == turn.id


async def test_a_client_can_be_awaited_and_closed_by_hand(socket_folder):
    address = f"ipc://{socket_folder}/s"
    async with remoor.Supervisor(forever, listen=[address]) as server, server.connect() as local:
        client = await remoor.connect(address)
        await client.open(KEY, on_disconnect="close")
        assert (client.tenant, (await local.inspect(KEY)).owners) == ("default", 1)
        await client.aclose()

        async def closed():
            return not await local.sessions()

        await until(closed)


async def test_connecting_waits_for_a_server_that_is_still_starting(socket_folder):
    address = f"ipc://{socket_folder}/s"
    began = time.monotonic()
    with raises("unavailable", match=str(socket_folder)):
        await remoor.connect(address, timeout=0.1)
    assert time.monotonic() - began >= 0.1
    connecting = asyncio.ensure_future(remoor.connect(address, timeout=30))
    await asyncio.sleep(0.05)
    async with remoor.Supervisor(forever, listen=[address]), await connecting as client:
        assert await client.sessions() == []


async def test_a_bad_address_is_invalid():
    for address in (7, "nowhere", "udp://127.0.0.1:9", "tcp://127.0.0.1", "ipc://"):
        with raises("invalid"):
            await remoor.connect(address, timeout=0.1)
