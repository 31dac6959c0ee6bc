"""A slice of each command of this package."""

import asyncio

import pytest

import remoor
from tests.resumption.real import Round, Setting
from tests.resumption.simulated import (
    CRASHES,
    LIMITS,
    CrashingRun,
    DurableRun,
    crash_everywhere,
    one_message_to_a_frame,
    simulate,
)
from tests.resumption.user import Errand
from tests.simulation import probes
from tests.simulation.faults import FAULTS
from tests.simulation.scenario import Fault, Scenario
from tests.support import postgres


@pytest.fixture
def simulator():
    with probes.installed():
        yield


@pytest.mark.parametrize("every", [61, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("crash", CRASHES)
@pytest.mark.timeout(1800)
def test_a_crash_between_any_two_messages_changes_nothing(simulator, crash, every):
    runs = 0
    for run in crash_everywhere(crash, every):
        assert not run.violations, str(run)
        runs += any(fact.kind == "fault" for fact in run.history.facts)
    assert runs >= 300 // every


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.long)])
@pytest.mark.timeout(1800)
def test_random_turns_complete_under_random_faults(simulator, count):
    for seed in range(count):
        run = simulate(seed)
        assert not run.violations, str(run)


def test_a_shutdown_does_not_fail_the_step_that_is_opening_a_child(simulator):
    with one_message_to_a_frame():
        calm = CrashingRun("shutdown", None).finish()
        for at in range(calm.messages_before_child - 24, calm.messages_before_child, 4):
            run = CrashingRun("shutdown", at).finish()
            assert not run.violations, str(run)


def test_a_steer_that_crosses_a_suspension_starts_the_next_attempt(simulator):
    """The supervisor that gets the steer is not the one that asked for the suspension."""

    async def agent(turn):
        sleep = asyncio.create_task(turn.sleep(1000))
        turn.on_steer(lambda input: sleep.cancel())
        await asyncio.wait([sleep])
        return turn.attempt

    async def drive(run):
        async with run.system.connect(0, "tenant") as client:
            session = await client.open("s")
            turn = await session.submit(None)
            await asyncio.sleep(LIMITS["suspend_after"] - 0.1)
            pause = asyncio.create_task(FAULTS["worker_pause"](run.system, 0, 2))
            await asyncio.sleep(0.2)
            await FAULTS["supervisor_death"](run.system, 0, 0)
            await session.submit("wake up", if_busy="steer")
            assert not pause.done()
            assert await turn.result() == 2
            assert run.loop.now < 10
            await session.close()

    run = DurableRun(Scenario(0, "file", 1, LIMITS, 0.001, False, [], []))
    run.system.agent = remoor.durable(agent)
    assert not run.finish(drive).violations, str(run)


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "setting",
    [
        Setting("sqlite", 1, "async"),
        Setting("sqlite", 0, "plain"),
        Setting("sqlite", "per-session", "plain"),
        Setting("postgres", 2, "async"),
    ],
    ids=lambda setting: "-".join(map(str, setting)),
)
async def test_every_turn_completes_while_real_processes_are_killed(socket_folder, setting):
    if setting.store == "postgres":
        postgres.require()
    round = Round(0, 5, setting)
    violations = await round.play(socket_folder)
    assert not violations, "\n".join(map(str, violations))
    assert round.counts["attempts after the first"]


def completes_whichever_handler_keeps_raising(errand, workers, latency):
    for target in range(24):
        faults = [Fault(0, "handler_keeps_raising", target, 1)]
        scenario = Scenario(0, "file", workers, LIMITS, latency, False, [errand], faults)
        run = DurableRun(scenario).finish()
        assert not run.violations, str(run)


def test_a_session_that_gives_up_while_it_is_being_loaded_again_is_not_forgotten(simulator):
    """The agent's signals arrive together, so all but the first failure meet a loading session."""
    errand = Errand([["together", [[["emit"], ["work", 0.1]]] * 6]], absent=True)
    completes_whichever_handler_keeps_raising(errand, workers=1, latency=0)


def test_a_parent_that_gave_up_learns_of_its_childs_question(simulator):
    errand = Errand([["step", [["child", [["work", 0.05], ["ask"]], True]]]])
    completes_whichever_handler_keeps_raising(errand, workers=2, latency=0.01)
