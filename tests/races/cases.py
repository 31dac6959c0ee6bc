"""The races. Each asserts what must hold in every order, and names which way it went."""

import asyncio
from functools import partial

from tests.checker import ALL

QUICK = [["emit", 1]]


async def disconnect_against_resume(race, on_disconnect, then):
    old, new = await race.users(2)
    first = await old.open(key="a", on_disconnect=on_disconnect)

    async def resume():
        session = await new.open(key="a")
        turns = [await session.submit(new.own_input(f"r{n}", QUICK)) for n in range(then)]
        return session, turns

    _, (session, turns) = await race.in_any_order(old.leave(), resume())
    for turn in turns:
        await turn.result()
    await asyncio.sleep(race.policy.grace * 2)
    (info,) = await new.look()
    assert (info.id, info.owners, info.state) == (session.id, 1, "idle")
    assert session.created == (session.id != first.id)
    return "a new session" if session.created else "resumed"


async def reload_against_reconfigure(race):
    one, other = await race.users(2)
    for user in (one, other):
        await user.open(key="a")
    await one.submit(QUICK)
    assert await race.in_any_order(one.reload("reject"), other.reconfigure({})) == [None, None]
    (info,) = await one.look()
    first, *_, last = _facts(race, "born")
    await one.submit(QUICK)
    assert last.config == info.config != first.config
    assert _facts(race, "ran")[-1].agent == last.agent
    return "reload first" if _facts(race, "born")[1].config == first.config else "reconfigure first"


async def reload_against_rebind(race):
    holder, mover = await race.users(2)
    await holder.open(name="x")
    await holder.submit(QUICK)
    await mover.open(key="b")
    await mover.submit(QUICK)
    reloaded, bound = await race.in_any_order(holder.reload("reject"), mover.bind("x", "b"))
    assert bound is None
    await mover.submit(QUICK)
    assert len(_facts(race, "born", key="b")) == 1 and not _facts(race, "stopped", key="b")
    touched = "after" if _facts(race, "stopped") else "before"
    return f"{reloaded} {touched} the teardown" if reloaded else "reloaded"


async def reload_against_recreate(race):
    holder, other = await race.users(2)
    await holder.open(key="a")
    await other.open(key="a")
    await holder.submit(QUICK)

    async def recreate():
        await other.close()
        return await other.open(key="a")

    reloaded, newcomer = await race.in_any_order(holder.reload("reject"), recreate())
    assert newcomer.created
    assert [event async for event in newcomer.events("start", follow=False)] == []
    await other.submit(QUICK)
    config = (await other.look())[0].config
    assert [born.config for born in _facts(race, "born")].count(config) == 1
    return reloaded or "reloaded"


async def replacement_during_connect(race):
    """An idle owner has just lost its connection, and is making another."""
    system = race.system
    (owner,) = await race.users(1)
    session = await owner.open(key="a", on_disconnect="close" if system.disk else "detach")
    await session.report(title="kept")
    before = session.id

    def the_supervisor_dies():
        harms = dict.fromkeys(("disconnects", "suspends", "restarts"), ALL)
        race.history.fault("replaced", 0.05, **harms, erases=[] if system.disk else ALL)
        system.supervisor.process.kill()

    def the_client_retries():
        race.skip(0.05)

    the_supervisor_dies()
    system.start()
    replacing, retrying = [the_supervisor_dies, system.start], [the_client_retries]
    await race.in_any_order(moves=[replacing, retrying], except_from="a worker")  # They are idle.
    await asyncio.sleep(0.5)
    (info,) = await owner.look()
    assert (info.id, info.owners, info.report) == (session.id, 1, {"title": "kept"})
    assert (info.id == before) == bool(system.disk)
    return "back"


async def timer_against_end_and_reconnect(race):
    """The turn's own limit and the grace both run out as the turn ends and an owner returns."""
    old, new = await race.users(2)
    grace = race.policy.grace
    session = await old.open(key="a")
    await session.submit(old.own_input("r", [["sleep", grace - 0.01]]), id="r", timeout=grace)
    await old.leave()
    await asyncio.sleep(grace - 0.02)

    def the_turn_returns():
        race.skip(0.01)

    def its_timeout_comes():
        race.skip(0.02)

    race.history.fault("its end may be late", 0.03, slows=[("red", "a")])
    moves = [[the_turn_returns, its_timeout_comes]]
    (again,) = await race.in_any_order(new.open(key="a"), moves=moves)
    assert again.id == session.id
    status = (await again.turn("r").status())["status"]
    await asyncio.sleep(grace * 1.5)
    assert not _facts(race, "stopped")
    await new.leave()
    left = race.loop.now
    await asyncio.sleep(grace * 2)
    (stopped,) = _facts(race, "stopped")
    assert abs(stopped.at - left - grace) < 0.01
    return status


async def grace_against_reconnect_and_submit(race):
    old, new = await race.users(2)
    session = await old.open(key="a")
    await old.submit(QUICK)
    await old.leave()
    await asyncio.sleep(race.policy.grace - 0.01)

    async def come_back():
        again = await new.open(key="a")
        return again, await again.submit(new.own_input("r", []))

    def the_grace_ends():
        race.skip(0.02)

    ((again, turn),) = await race.in_any_order(come_back(), moves=[[the_grace_ends]])
    count = (await turn.result())["version"]
    assert count == (2 if again.id == session.id else 1)
    return "reaped first" if _facts(race, "stopped") else "back in time"


def _facts(race, kind, **fields):
    facts = (fact for fact in race.history.facts if fact.kind == kind)
    return [fact for fact in facts if fields.items() <= vars(fact).items()]


CASES = {
    **{
        f"disconnect against resume: {mode}, {words}": (
            partial(disconnect_against_resume, on_disconnect=mode, then=then),
            {"resumed", "a new session"} if mode == "close" else {"resumed"},
        )
        for mode in ("detach", "close")
        for then, words in enumerate(("idle", "submitted", "queued"))
    },
    "reload against reconfigure": (
        reload_against_reconfigure,
        {"reload first", "reconfigure first"},
    ),
    "reload against rebind": (
        reload_against_rebind,
        {"reloaded", "session_rebound before the teardown", "session_rebound after the teardown"},
    ),
    "reload against recreate": (reload_against_recreate, {"reloaded", "not_found"}),
    "replacement during connect": (replacement_during_connect, {"back"}),
    "timer against a turn's end and a reconnect": (
        timer_against_end_and_reconnect,
        {"completed", "timed_out"},
    ),
    "grace against a reconnect and a submit": (
        grace_against_reconnect_and_submit,
        {"reaped first", "back in time"},
    ),
}
"""Each race, and the ways that it must be seen to go."""
