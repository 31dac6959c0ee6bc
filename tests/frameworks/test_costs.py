"""The work of a turn does not grow with its conversation. `bench` has the times and the bytes."""

from collections import Counter

import pytest

import remoor.testing
from remoor.adapters._messages import MessageCache
from tests.frameworks.chat import chatting
from tests.frameworks.script import AGENTS

pytestmark = pytest.mark.long


class Work(Counter):
    """It is planned as a crash that never comes, so that it is shown every record."""

    def is_at(self, start, signal):
        self["recorded bytes"] += len(signal.record.data)
        return False

    def counting(self, convert):
        def counted(message):
            self["conversions"] += 1
            return convert(message)

        return counted


@pytest.mark.parametrize("framework", AGENTS)
async def test_a_late_turn_records_and_converts_no_more_than_an_early_one(framework, monkeypatch):
    work, make_cache = Work(), MessageCache.__init__

    def make_counting_cache(cache, encode, decode, **options):
        make_cache(cache, work.counting(encode), work.counting(decode), **options)

    monkeypatch.setattr(MessageCache, "__init__", make_counting_cache)
    async with chatting(AGENTS[framework], supervisor=remoor.testing.Supervisor) as chat:
        chat.supervisor._planned_crashes.append(work)
        turns = []
        for _ in range(15):
            work.clear()
            await chat.say("add")
            turns.append(dict(work))
    early, late = Counter(turns[2]), Counter(turns[-1])
    assert 0 < late["recorded bytes"] < 1.2 * early["recorded bytes"]
    assert late["conversions"] <= early["conversions"]
