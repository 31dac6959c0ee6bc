"""A quick slice of the chaos run and of the soak."""

import pytest

from tests.chaos.rounds import Round
from tests.chaos.soak import leaks, soak
from tests.durability.rig import Launcher, Site
from tests.support.agents import script


@pytest.mark.parametrize("supervisor_only", [True, False])
async def test_the_promises_hold_while_processes_are_killed(socket_folder, supervisor_only):
    round = Round(
        1, 4, supervisor_only=supervisor_only, plans=False, workers=1, store="store.db", ttl=0.3
    )
    result = await round.play(socket_folder)
    assert not result.violations, "\n".join(map(str, result.violations))
    # With one worker, each kill leaves nobody unharmed, but all have to wait out the supervisor's.
    assert not result.coverage.shortfall(all_must_wait=True), result.coverage
    assert result.counts["SIGKILL of the supervisor"]
    assert result.counts["events read"]


async def test_the_soak_finds_what_an_agent_leaks(socket_folder):
    async def leak(turn):
        import os
        import threading

        vars(turn.session).setdefault("kept", []).append(os.urandom(2_000_000))
        os.pipe()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        await turn.session.spawn("sleep", "600")

    with Launcher() as launcher:
        site = Site(launcher, socket_folder)
        samples = await soak(site, lambda bursts: bursts < 4, 8, 0, workers=1, extra=script(leak))
    found = leaks(samples)
    gauges = [gauge for name, gauge in found if name == "worker 1"]
    assert gauges == ["memory (KiB)", "descriptors", "threads", "children"]
    assert ("supervisor", "threads") not in found
