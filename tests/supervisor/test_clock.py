"""The deadlines' clock forgives a suspended process, and not a busy one."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import remoor
from remoor.supervisor import clock
from tests.support.checks import raises
from tests.support.processes import environment
from tests.support.waiting import block_until


class Machine:
    """Sources of time that move only when the test says so."""

    def __init__(self):
        self.monotonic, self.cpu = 1000.0, 0.0
        self.clock = clock.RunningClock(lambda: self.monotonic, lambda: self.cpu)

    def after(self, seconds, *, cpu=0):
        self.monotonic += seconds
        self.cpu += cpu
        return self.clock.now()


@pytest.mark.parametrize(
    ("seconds", "cpu", "counted"),
    [(0.9, 0, 0.9), (3600, 0, clock.TICK_SECONDS), (30, 30, 30), (30, 60, 30), (3630, 30, 30)],
    ids=["a short gap", "suspended", "holding the GIL", "on two cores", "busy and then suspended"],
)
async def test_of_a_long_gap_between_ticks_only_the_cpu_time_counts(seconds, cpu, counted):
    machine = Machine()
    assert machine.after(seconds, cpu=cpu) == pytest.approx(counted)
    machine.clock.stop()


async def test_the_clock_never_goes_back_when_a_gap_turns_out_to_be_a_suspension():
    machine = Machine()
    before = machine.after(0.9)
    assert machine.after(3600) == before
    assert machine.after(0.9) > before
    machine.clock.stop()


async def test_a_turn_that_keeps_blocking_the_supervisors_loop_is_timed_out_on_time():
    blocked_for = 1.2 * clock.MAX_GAP_SECONDS

    async def hog(turn):
        for number in range(20):
            time.sleep(blocked_for)
            await turn.emit(number)
            await turn.session.save()

    async with remoor.Supervisor(hog) as supervisor, supervisor.connect() as client:
        turn = await (await client.open()).submit(None, timeout=1.5 * blocked_for)
        with raises("timed_out"):
            await turn.result()
        outputs = [event async for event in turn if event.kind == "output"]
    assert len(outputs) <= 3


def test_the_time_for_which_a_process_was_stopped_does_not_count():
    program = """if True:
        import asyncio, os, signal, time
        from remoor.supervisor.clock import ProcessClock

        async def main():
            began, clock = time.monotonic(), ProcessClock()
            os.kill(os.getpid(), signal.SIGSTOP)
            print(-clock.now() + time.monotonic() - began)

        asyncio.run(main())
    """
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as child:
        block_until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(1.5 * clock.MAX_GAP_SECONDS)  # This is the suspension, and waits for nothing.
        os.kill(child.pid, signal.SIGCONT)
        uncounted = float(child.stdout.read())
    assert uncounted >= clock.MAX_GAP_SECONDS
