"""A turn is crashed at each of its records in turn, and must come out as it does with no crash."""

import asyncio
import itertools
from collections import Counter

import pytest

import remoor.testing
from tests.frameworks.chat import Chat
from tests.frameworks.script import AGENTS, Probe
from tests.support.waiting import until

pytestmark = pytest.mark.long


class CrashAtRecord:
    """Like what `crash_at_step` plans, but for the record with this number, whatever its name."""

    def __init__(self, number, recorded):
        self.left = number
        self.recorded = recorded
        self.happened = asyncio.get_running_loop().create_future()

    def is_at(self, start, signal):
        self.left -= 1
        return self.left < 0


async def converse(supervisor, client, probe, prompt, crash=None):
    """Return what was shown, what was called, and what the model reads in the next turn."""
    chat = Chat(client, await client.open())
    await chat.say("say hello")
    supervisor._planned_crashes[:] = [crash] if crash else []
    turn = await chat.submit(probe.prompt(prompt))
    shown = asyncio.ensure_future(chat.shown(turn))

    async def ended():
        if crash and crash.happened.done() and not (await chat.info()).pid:
            await supervisor.advance(0.2)
        for question in (await chat.info()).questions:
            await chat.session.answer(question["id"], question["value"]["input"]["amount"] == 5)
        return shown.done()

    await until(ended)
    supervisor._planned_crashes.clear()
    history = await chat.say("recall"), await chat.say("results")
    await chat.session.close()
    return Counter(map(repr, shown.result())), Counter(probe.calls()), history


@pytest.mark.parametrize("prompt", ["add", "pay twice", "handoff", "fail"])
@pytest.mark.parametrize("framework", AGENTS)
async def test_a_crash_at_any_record_doubles_and_loses_nothing(framework, prompt, tmp_path_factory):
    async with (
        remoor.testing.Supervisor(AGENTS[framework], patience=0) as supervisor,
        supervisor.connect() as client,
    ):

        def run(crash=None):
            probe = Probe(tmp_path_factory.mktemp("probe"))
            return converse(supervisor, client, probe, prompt, crash)

        shown, calls, history = await run()
        # pydantic-ai hands off in an output function, and runs all of that again.
        unit = 3 if (framework, prompt) == ("pydantic_ai", "handoff") else 1
        for number, recorded in ((n // 2, bool(n % 2)) for n in itertools.count()):
            crash = CrashAtRecord(number, recorded)
            shown_now, calls_now, history_now = await run(crash)
            if crash.left >= 0:
                break
            assert (shown_now, history_now) == (shown, history), (number, recorded)
            assert calls <= calls_now
            assert (calls_now - calls).total() <= unit, (number, recorded)
        assert number > 0
