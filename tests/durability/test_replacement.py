"""A supervisor is replaced under its clients."""

import asyncio
import os
import socket

import pytest

import remoor
from tests.support.agents import WHO, forever, script
from tests.support.checks import collect, first, history, kinds, logged, raises, run
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until

BULKY = "x" * 20_000


def through(proxy):
    return remoor.connect(proxy.address, timeout=PATIENCE)


def keep_away(proxy):
    proxy.refusing = True
    proxy.cut()


def reuses_inodes(folder):
    inodes = set()
    for _ in range(10):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.bind(str(folder / "probe"))
            inodes.add(os.stat(folder / "probe").st_ino)
            os.unlink(folder / "probe")
    return len(inodes) < 10


async def test_fifty_of_fifty_replacements_bring_an_idle_session_back(here):
    await here.start()
    async with here.connect() as client:
        session = await client.open("tab")
        await session.report(state="idle", title="Quarterly figures")
        ids, same_inode = {session.id}, 0
        for number in range(50):
            inode = here.path.stat().st_ino
            await here.stop()
            await asyncio.sleep(number % 4 / 1000)
            await here.start()
            same_inode += here.path.stat().st_ino == inode
            info = await here.reaches("tab", owners=1)
            assert info.report == {"state": "idle", "title": "Quarterly figures"}
            ids.add(info.id)
        assert len(ids) == 51
        assert await run(session, "hello") == "hello"
        assert same_inode or not reuses_inodes(here.folder)


async def test_a_replacement_behind_the_very_same_inode_is_noticed(here):
    """Not every file system reuses inodes, so a proxy provides a socket that stays the same."""
    await here.start()
    async with Proxy(here.address, here.folder) as proxy, through(proxy) as client:
        session = await client.open("tab")
        await session.report(title="Still here")
        path = proxy.address.removeprefix("ipc://")
        before = os.stat(path)
        await here.replace()
        assert (await here.reaches("tab", owners=1)).report == {"title": "Still here"}
        after = os.stat(path)
        assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


async def test_a_client_that_connects_during_a_replacement_ends_up_on_the_new_supervisor(here):
    async def arrive(key):
        client = await here.connect()
        await (await client.open(key)).report(title=key)
        return client

    await here.start()
    for number in range(20):
        key = f"tab-{number}"
        arriving = asyncio.create_task(arrive(key))
        await asyncio.sleep(number / 4000)
        await here.replace()
        async with await arriving:
            await here.reaches(key, owners=1, report={"title": key})


async def test_an_open_that_meets_a_shutdown_waits_for_the_next_supervisor(socket_folder):
    async def asking(turn):
        await turn.ask("may I end?")

    address = f"ipc://{socket_folder}/s"
    old = await remoor.Supervisor(asking, listen=[address]).__aenter__()
    async with remoor.connect(address, timeout=60) as client:
        busy = await client.open("busy")
        await busy.submit(None)
        question = await anext(event async for event in busy.events() if event.kind == "question")
        stopping = asyncio.create_task(old.__aexit__())
        await until(lambda: not old.ready)
        opening = asyncio.create_task(client.open("late"))
        await asyncio.sleep(0)
        await busy.answer(question.data["id"], True)
        await stopping
        async with remoor.Supervisor(asking, listen=[address]):
            assert (await opening).created


async def test_an_owner_sends_its_config_and_report_again_only_to_a_new_epoch(here, file):
    await here.start(file)
    async with Proxy(here.address, here.folder) as proxy, through(proxy) as client:
        session = await client.open("tab", config=BULKY)
        id, sent = session.id, proxy.sent
        (here.folder / "another file").write_text("changed")
        await run(session, "same connection")
        assert proxy.accepted == 1
        proxy.cut()
        await run(session, "same epoch")
        assert proxy.accepted > 1
        assert proxy.sent - sent < len(BULKY)

        await here.replace(file)
        await run(session, "new epoch")
        assert proxy.sent - sent > len(BULKY)
        assert session.id == id


@pytest.mark.parametrize("stale_returns", ["first", "last"])
async def test_an_old_report_never_overwrites_a_newer_one(here, stale_returns):
    await here.start()
    async with (
        Proxy(here.address, here.folder) as stale_way,
        Proxy(here.address, here.folder) as fresh_way,
        through(stale_way) as stale,
        through(fresh_way) as fresh,
    ):
        await (await stale.open("tab")).report(title="old")
        keep_away(stale_way)
        await (await fresh.open("tab")).report(title="new")
        keep_away(fresh_way)
        await here.replace()
        ways = [stale_way, fresh_way] if stale_returns == "first" else [fresh_way, stale_way]
        for owners, way in enumerate(ways, 1):
            way.refusing = False
            info = await here.reaches("tab", owners=owners)
        assert info.report == {"title": "new"}


@pytest.mark.parametrize("old, new", [(True, True), (True, False), (False, True), (False, False)])
async def test_an_idle_owner_recreates_config_report_names_and_children(here, new_store, old, new):
    await here.start(new_store() if old else None)
    async with here.connect() as client:
        parent = await client.open("parent", config={"model": "small"})
        child = await client.open("child", parent="parent", config={"role": "helper"})
        named = await client.open(name="tab")
        await parent.reconfigure({"model": "large"})
        await parent.report(title="Plan")
        await client.bind("channel", "parent")
        await client.bind("dropped", "parent")
        await client.unbind("dropped")
        await run(parent, "so that the unbind has been handled")
        ids = {parent.id, child.id, named.id}

        await here.replace(new_store() if new else None)
        info = await here.reaches("parent", owners=1, children=["child"])
        assert (info.config, info.report) == ({"model": "large"}, {"title": "Plan"})
        assert info.names == ["channel"]
        await here.reaches("child", owners=1, parent="parent", config={"role": "helper"})
        await here.reaches(named.key, owners=1, names=["tab"])
        assert (await run(parent, WHO))["config"] == {"model": "large"}
        assert await run(child, 1) == await run(named, 1) == 1
        assert not ids & {parent.id, child.id, named.id}

        await parent.close()
        assert await here.info("child") is None


async def test_on_another_store_readers_get_a_gap_and_unfinished_turns_are_interrupted(site):
    server = await site.serve(store="none", workers=0)
    async with site.connect() as client:
        session = await client.open("tab")
        events = session.events()
        running, queued = await session.submit(script(forever)), await session.submit("queued")
        await logged(session, "turn_started")
        await server.kill()
        await site.serve(store="none", workers=0)

        for turn in (running, queued):
            with raises("interrupted"):
                await turn.result()
            assert (await collect(turn))[-1].data["status"] == "interrupted"
        await first(events, "gap")
        await run(session, "afterwards")
        output = await first(events, "output")
        assert (output.data, output.seq) == ("afterwards", 2)


async def test_a_submit_that_may_have_reached_another_store_is_not_sent_again(here, journal):
    async def note(turn):
        journal.write("ran")

    await here.start()
    async with Proxy(here.address, here.folder) as proxy, through(proxy) as client:
        session = await client.open("tab")
        proxy.swallow_replies()
        submitting = asyncio.create_task(session.submit(script(note)))
        await until(journal.read)
        await here.replace()
        proxy.cut()
        with raises("interrupted"):
            await (await submitting).result()
        await run(session, "next")
        assert journal.read() == ["ran"]


async def test_a_viewer_waits_for_an_owner_to_recreate_the_session(here):
    await here.start()
    async with (
        Proxy(here.address, here.folder) as proxy,
        through(proxy) as owner,
        here.connect() as viewer,
    ):
        session = await owner.open("tab")
        watched = await viewer.open("tab", role="viewer")
        events = watched.events()
        keep_away(proxy)
        await here.replace()
        assert await viewer.sessions() == []  # It is back, and has created nothing.

        proxy.refusing = False
        await run(session, "again")
        await first(events, "gap")
        assert (await first(events, "output")).data == "again"
        assert watched.id == session.id


async def test_a_closed_or_detached_session_is_not_recreated(here):
    await here.start()
    async with here.connect() as client, here.connect() as other:
        await (await client.open("closed")).close()
        await (await client.open("detached")).detach()
        events = (await client.open("closed by another")).events()
        await (await other.open("closed by another")).close()
        assert kinds(await collect(events)) == ["closed"]
        await client.open("kept")
        await here.replace()
        await here.reaches("kept", owners=1)
        assert [info.key for info in await client.sessions()] == ["kept"]


async def test_a_session_that_closed_while_its_owner_was_away_stays_closed(here, store):
    await here.start(store)
    async with Proxy(here.address, here.folder) as proxy, through(proxy) as away:
        session = await away.open("tab")
        keep_away(proxy)
        async with here.connect() as other:
            await (await other.open("tab")).close()
        await here.replace(store)
        proxy.refusing = False
        with raises("not_found"):
            await session.submit("hello")
        assert await away.sessions() == []


async def test_a_late_owner_does_not_recreate_what_another_has_recreated_and_closed(here):
    await here.start()
    async with (
        Proxy(here.address, here.folder) as proxy,
        through(proxy) as late,
        here.connect() as prompt,
    ):
        stale, session = await late.open("tab"), await prompt.open("tab")
        keep_away(proxy)
        await here.replace()
        await here.reaches("tab", owners=1)
        await session.close()
        proxy.refusing = False
        with raises("not_found"):
            await stale.submit("hello")
        assert await late.sessions() == []


async def test_a_returning_owner_leaves_a_namesake_alone(here):
    await here.start()
    async with Proxy(here.address, here.folder) as proxy, through(proxy) as late:
        stale = await late.open("tab", config="mine")
        keep_away(proxy)
        await here.replace()
        async with here.connect() as newcomer:
            namesake = await newcomer.open("tab", config="theirs")
            proxy.refusing = False
            with raises("not_found"):
                await stale.submit("hello")
            assert await history(namesake) == []
            await here.reaches("tab", owners=1, config="theirs")


async def test_an_id_that_is_taken_is_refused_even_if_the_reply_and_the_handle_are_lost(here):
    await here.start()
    async with Proxy(here.address, here.folder) as proxy, through(proxy) as client:
        session = await client.open("tab")
        await run(session, "first", id="turn")
        proxy.swallow_replies()
        sent, submitting = proxy.sent, asyncio.create_task(session.submit("second", id="turn"))
        await until(lambda: proxy.sent > sent)
        async with here.connect() as other:
            await other.open("tab", takeover=True)
            proxy.cut()
            with raises("superseded"):
                await submitting
