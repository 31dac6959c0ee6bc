"""Reaping, to the millisecond, on the simulator's clock."""

import asyncio

import pytest

from tests.races.explorer import Race, explore
from tests.simulation import probes

pytestmark = pytest.mark.parametrize("storage", ["none", "file"])

GRACE = 1
ENDS_AT = 2.5


def simulated(storage, case):
    with probes.installed():
        Race(storage, grace=GRACE, ttl=60, stall=60, max_turn=60).finish(case)


async def assert_reaped_at(race, user, when):
    async def awake():
        return [info.key for info in await user.look() if info.state != "hibernated"]

    await asyncio.sleep(when - 0.005 - race.loop.now)
    assert await awake() == ["a"]
    await asyncio.sleep(0.01)
    assert await awake() == []


def scripted(user, *script, token="r"):
    return user.own_input(token, list(script))


@pytest.mark.parametrize("status", ["completed", "failed", "cancelled", "timed_out", "interrupted"])
def test_a_turn_outlasts_the_grace_and_is_reaped_one_grace_after_it_ends(storage, status):
    async def case(race):
        owner, caller = await race.users(2)
        await owner.open(key="a")
        session = await caller.open(key="a", role="caller")
        script = {"completed": [["sleep", ENDS_AT]], "failed": [["sleep", ENDS_AT], ["fail"]]}
        timeout = ENDS_AT if status == "timed_out" else None
        input = scripted(caller, *script.get(status, [["sleep", 50]]))
        turn = await session.submit(input, timeout=timeout)
        await owner.leave()
        await asyncio.sleep(ENDS_AT - 0.001)
        assert (await turn.status())["status"] == "running"
        await asyncio.sleep(0.001)
        if status == "cancelled":
            await turn.cancel()
        elif status == "interrupted":
            for keeper in list(race.system.keepers.values()):
                race.history.fault("worker death", kills=[keeper.process.id])
                keeper.process.kill()
        await asyncio.sleep(0.002)
        assert (await turn.status())["status"] == status
        await assert_reaped_at(race, caller, ENDS_AT + GRACE)

    simulated(storage, case)


def test_a_reconnect_mid_turn_calls_the_reap_off(storage):
    async def case(race):
        (user,) = await race.users(1)
        await (await user.open(key="a")).submit(scripted(user, ["sleep", ENDS_AT]))
        await user.leave()
        await asyncio.sleep(2 * GRACE)
        await user.open(key="a")
        await assert_reaped_at(race, user, ENDS_AT + race.policy.ttl)

    simulated(storage, case)


def test_the_first_timer_does_not_cut_the_second_grace_short(storage):
    async def case(race):
        (user,) = await race.users(1)
        for pause in (0.6 * GRACE, 0):
            await user.open(key="a")
            await user.detach()
            await asyncio.sleep(pause)
        await assert_reaped_at(race, user, 1.6 * GRACE)

    simulated(storage, case)


def test_an_attach_whose_connection_dies_on_the_way_owns_nothing(storage):
    async def case(race):
        dying, other = await race.users(2)
        await other.open(key="a", role="caller")
        race.history.fault("it dies", disconnects=[dying.number])

        async def attach_and_die():
            opening = asyncio.create_task(dying.open(key="a"))
            for _ in range(5):
                await asyncio.sleep(0)
            await dying.leave()
            await opening

        assert await race.in_any_order(attach_and_die()) == ["unavailable"]
        (info,) = await other.look()
        assert info.owners == 0 and info.due_in <= GRACE
        return tuple(name for _, _, name in race.choices)

    orders = explore(case, storage, mailboxes=True)
    assert any(order[:2] == ("user 0", "user 0") for order in orders)  # Dead before it attached.
    assert any(order[:3] == ("user 0", "Directory", "SessionActor") for order in orders)


def test_a_crash_in_one_sessions_step_disturbs_no_other(storage):
    async def case(race):
        (user,) = await race.users(1)
        sessions = [await user.open(key=key) for key in "ab"]
        turns = [await s.submit(scripted(user, ["sleep", 1], token=s.key)) for s in sessions]
        events = sessions[0].events()
        await asyncio.sleep(0.5)
        race.history.fault("a step raises", erases=[("red", "a")])
        supervisor = race.system.supervisor
        actor = supervisor.node.directory.sessions.of("red")["a"]
        supervisor.process.later(0, actor.tell, probes.Poison())

        if storage == "none":
            ended, closed = [event.data async for event in events][-2:]
            assert (ended["status"], closed) == ("interrupted", {"reason": "crashed"})
        else:
            assert (await turns[0].result())["token"] == "a"
        assert (await turns[1].result())["token"] == "b"
        assert (await user.open(key="a")).created == (storage == "none")
        await user.submit([["emit", 1]])
        assert race.history.facts[-1].status == "completed"

    simulated(storage, case)
