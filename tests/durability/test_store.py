"""What every store keeps from one supervisor to the next."""

import asyncio

import pytest

import remoor
from tests.durability.agents import flood, halves, tally
from tests.support.agents import WHO, forever, script
from tests.support.checks import collect, data, first, history, kinds, logged, raises, run
from tests.support.waiting import until

ODD_TEXT = "Robert'); DROP TABLE sessions;-- \0 %s ? 日本語 🙂"


async def test_a_session_comes_back_whole(here, store):
    await here.start(store)
    async with here.connect() as client:
        session = await client.open("chat", config={"model": "small"})
        await session.reconfigure({"effort": 2}, merge=True)
        await session.report(title="Plan")
        await client.open("helper", parent="chat")
        await client.bind("tab", "chat")
        assert await run(session, script(tally)) == 1
        await run(session, [b"\xff", None, 1.5])
        before = await history(session)

    await here.replace(store)
    async with here.connect() as client:
        again = await client.open(name="tab", create=False)
        assert (again.key, again.id, again.created) == ("chat", session.id, False)
        assert await history(again) == before
        info = await client.inspect("chat")
        assert (info.report, info.children) == ({"title": "Plan"}, ["helper"])
        assert info.cursor == before[-1].cursor
        assert (await run(again, WHO))["config"] == {"model": "small", "effort": 2}
        assert await run(again, script(tally)) == 2


async def test_any_text_is_a_key_a_name_a_turn_id_and_a_tenant(here, store):
    await here.start(store)
    async with here.supervisor.connect(ODD_TEXT) as client:
        await run(await client.open(ODD_TEXT), "hello", id=ODD_TEXT)
        await client.bind(ODD_TEXT, ODD_TEXT)
    await here.replace(store)
    async with here.supervisor.connect(ODD_TEXT) as client:
        assert [(info.key, info.names) for info in await client.sessions()] == [
            (ODD_TEXT, [ODD_TEXT])
        ]
        assert await (await client.open(name=ODD_TEXT)).turn(ODD_TEXT).result() == "hello"


async def test_tenants_do_not_meet_in_the_store(here, store):
    await here.start(store)
    for tenant in ("ann", "bob"):
        async with here.supervisor.connect(tenant) as client:
            await run(await client.open("chat"), tenant, id="turn")
            await client.bind("tab", "chat")
    await here.replace(store)
    async with here.supervisor.connect("ann") as ann, here.supervisor.connect("bob") as bob:
        await (await ann.open(name="tab")).close()
        assert await ann.sessions() == []
        assert data(await history(await bob.open(name="tab")), "output") == ["bob"]


async def test_a_turn_id_is_remembered_across_supervisors(here, store):
    await here.start(store)
    async with here.connect() as client:
        session = await client.open("chat")
        for number in range(1, 81):  # More than a session keeps in memory.
            assert await run(session, script(tally), id=f"turn-{number}") == number
        assert await run(session, script(tally), id="turn-1") == 1
        await here.replace(store)
        assert await run(session, script(tally), id="turn-2") == 2
        with raises("conflict"):
            await session.submit("another input", id="turn-3")
        with raises("not_found"):
            await session.turn("never submitted").result()
        assert await run(session, script(tally)) == 81


async def test_a_shutdown_finishes_the_running_turn_and_keeps_the_queue(here, store, gate):
    await here.start(store, drain=60)
    # On PostgreSQL a late submit waits for another node, for as long as its client's timeout.
    async with here.connect() as client, remoor.connect(here.address, timeout=2) as hasty:
        session, late = await client.open("chat"), await hasty.open("chat")
        events = session.events()
        running = await session.submit(script(halves(gate)))
        queued = [await session.submit(script(tally)) for _ in range(3)]
        await gate.reached()
        supervisor, stopping = here.supervisor, asyncio.create_task(here.stop())
        await until(lambda: not supervisor.ready)
        with raises("unavailable"):
            await late.submit("too late")
        gate.open()
        await stopping

        await here.start(store)
        assert await collect(running.outputs()) == list(range(20))
        assert [await turn.result() for turn in queued] == [1, 2, 3]
        await session.close()
        seen = await collect(events)
        assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
        assert kinds(seen).count("closed") == 1


async def test_a_queue_runs_after_a_restart_with_no_client_there(here, store, journal):
    async def note(turn):
        journal.write("ran")

    await here.start(store, drain=0)
    async with here.connect() as client:
        session = await client.open("chat")
        await session.submit(script(forever), id="cut short")
        await session.submit(script(note))
        await logged(session, "turn_started")
    await here.stop()
    assert journal.read() == []
    await here.start(store)
    assert await until(journal.read) == ["ran"]
    async with here.connect() as client:
        with raises("interrupted"):
            await (await client.open("chat")).turn("cut short").result()


async def test_a_restart_is_not_the_loss_of_an_owner(here, store):
    await here.start(store)
    async with here.connect() as client:
        session = await client.open("throwaway", on_disconnect="close")
        await run(session, script(tally))
        await here.replace(store)
        assert await run(session, script(tally)) == 2
    await here.until_gone("throwaway")


async def test_a_throwaway_session_closes_if_no_owner_returns_within_the_grace(here, store):
    await here.start(store)
    async with here.connect() as client:
        await client.open("throwaway", on_disconnect="close")
        await here.stop()
    await here.start(store, grace=0.1)
    await here.until_gone("throwaway")


async def test_closing_erases_a_session_its_names_and_its_children(here, store):
    await here.start(store)
    async with here.connect() as client:
        await run(await client.open("chat"), script(tally), id="turn")
        await client.open("helper", parent="chat")
        await client.bind("tab", "chat")
    await here.replace(store)
    async with here.connect() as client:
        await (await client.open("chat")).close()
    await here.replace(store)
    async with here.connect() as client:
        assert await client.sessions() == []
        with raises("not_found"):
            await client.open(name="tab", create=False)
        fresh = await client.open("chat")
        assert fresh.created
        assert await history(fresh) == []
        assert await run(fresh, script(tally), id="turn") == 1


async def test_what_has_left_memory_is_read_from_the_store(here, store):
    await here.start(store, replay_bytes=4096)
    async with here.connect() as client:
        session = await client.open("chat")
        turn = await session.submit(script(flood(400)))
        await turn.result()
        events = await history(session)
        assert [number for number, _ in data(events, "output")] == list(range(400))
        assert [number for number, _ in await collect(turn.outputs())] == list(range(400))
        for place in (0, 201, len(events) - 1):
            rest = await collect(session.events(events[place].cursor, follow=False))
            assert rest == events[place + 1 :]


async def test_log_bytes_drops_the_oldest_events_and_says_so(here, store):
    limits = {"log_bytes": 100_000, "replay_bytes": 4096}
    await here.start(store, **limits)
    async with here.connect() as client:
        session = await client.open("chat")
        await run(session, "early", id="early")
        early = (await history(session))[0]
        await run(session, script(flood(300)))
        await here.replace(store, **limits)

        gap, *rest = await collect(session.events(early.cursor, follow=False))
        assert gap.kind == "gap"
        assert gap.data["missed"] == rest[0].seq - early.seq - 1
        kept = [number for number, _ in data(rest, "output")]
        assert kept == list(range(kept[0], 300))
        assert 80 <= len(kept) <= 130

        assert await run(session, "early", id="early") == "early"
        with raises("gap"):
            await collect(session.turn("early").outputs())
        assert (await client.inspect("chat")).cursor == rest[-1].cursor


@pytest.mark.parametrize("source", ["another incarnation", "another store", "the future"])
async def test_a_cursor_that_the_log_does_not_know_gives_a_gap_and_goes_on(here, new_store, source):
    await here.start(new_store())
    async with here.connect() as client:
        session = await client.open("chat")
        await run(session, "old")
        cursor = (await history(session))[1].cursor
        if source == "the future":
            cursor += "000"
        else:
            await session.close()
    if source == "another store":
        await here.replace(new_store())
    async with here.connect() as client:
        session = await client.open("chat")
        await run(session, "new")
        events, log = session.events(cursor), await history(session)
        assert (await anext(events)).kind == "gap"
        assert [await anext(events) for _ in log] == log
        await run(session, "live")
        assert (await first(events, "output")).data == "live"


async def test_a_malformed_cursor_is_invalid(here, store):
    await here.start(store)
    async with here.connect() as client:
        session = await client.open("chat")
        for cursor in ("", "7", "abc.1", f"{session.id}.-1", f"{session.id}.{'9' * 30}", 7):
            with raises("invalid"):
                await collect(session.events(cursor, follow=False))
        assert await run(session, "unharmed") == "unharmed"
