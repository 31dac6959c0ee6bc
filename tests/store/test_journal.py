"""What the journal gives the store next. The test plays the store, at its own pace."""

import asyncio
import itertools
import time

import pytest

from remoor import Policy
from remoor.actors import storage as q
from remoor.actors.context import NodeContext
from remoor.actors.runtime import SLICE_SECONDS
from remoor.protocol.policy import MIB
from remoor.supervisor.store import journal
from remoor.supervisor.store.query_queue import Paused
from tests.store.rig import Session
from tests.support.waiting import until


class Actor(Session):
    def __init__(self, key, tenant="acme"):
        super().__init__(key)
        self.tenant = tenant
        self.answers = []
        self.tell = self.answers.append


class Rig:
    def __init__(self):
        self.released, self.charged, self._running = [], {}, None
        context = NodeContext(Policy(), "store", True, float)
        self.journal = journal.Journal(self, context, self._release, pytest.fail, self)

    def run(self, writes, queries, probe, done):
        self._running = writes, queries, done

    def _release(self, actor, effects):
        self.released.append(effects[-1])

    def timer(self):
        return time.perf_counter()

    def charge(self, tenant, seconds):
        self.charged[tenant] = seconds

    def step(self, actor, write, name=None, may_wait=False):
        write.may_wait = may_wait
        assert self.journal.hold(actor, [write, name])

    async def finish(self, answer=lambda query: q.Found(query, None)):
        """Commit what the store was given, answer its first query, and return both."""
        await asyncio.sleep(0)
        if not self._running:
            return None
        (writes, queries, done), self._running = self._running, None
        done(None, [answer(query) for query in queries[:1]])
        return [write.key for write in writes], queries[:1]


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(journal, "GATHER_SECONDS", 3600)
    monkeypatch.setattr(journal, "MIN_REST_SECONDS", 3600)
    rig = Rig()
    yield rig
    rig.journal.stop()


async def test_outputs_in_mid_turn_wait_for_company_and_nothing_else_does(rig):
    a, b = Actor("a"), Actor("b")
    rig.step(a, a.emit("after a pause"), may_wait=True)
    assert await rig.finish() == (["a"], [])
    rig.step(a, a.emit("soon after"), may_wait=True)
    assert await rig.finish() is None and not rig.journal.idle
    rig.step(b, b.emit("a first output"))
    assert await rig.finish() == (["a", "b"], [])

    rig.step(a, a.emit("soon after"), may_wait=True)
    rig.journal.hold(a, ["a reply"])
    assert await rig.finish() == (["a"], [])
    rig.step(a, a.emit("x" * journal.SMALL_BYTES), may_wait=True)
    assert await rig.finish() == (["a"], [])


async def test_waiting_outputs_are_committed_when_their_time_is_up(rig, monkeypatch):
    monkeypatch.setattr(journal, "GATHER_SECONDS", 0.001)
    a = Actor("a")
    for name in ("first", "second"):
        rig.step(a, a.emit(name), name, may_wait=True)
        while not await rig.finish():
            pass
    assert rig.released == ["first", "second"]


async def test_small_writes_pass_a_crowd_of_large_ones_but_not_their_own_sessions(rig):
    large, quiet = [Actor(key) for key in "abcde"], Actor("quiet")
    for actor in large:
        rig.step(actor, actor.emit("x" * MIB), actor.key)
    rig.step(large[-1], large[-1].row(), "e again")
    rig.step(quiet, quiet.row(), "quiet")
    assert await rig.finish() == (["a", "b", "quiet"], [])
    rig.journal.hold(large[-1], ["e's reply"])
    while await rig.finish():
        pass
    assert rig.released == ["a", "b", "quiet", "c", "d", "e", "e again", "e's reply"]
    assert not rig.journal.held


async def test_no_tenants_long_queries_keep_anothers_waiting(rig):
    def answer(asked):
        query = asked.query if isinstance(asked, Paused) else asked
        return Paused(query, None) if query.tenant == "noisy" else q.Found(query, None)

    noisy, quiet = Actor("noisy"), Actor("quiet")
    for _ in range(1000):
        rig.journal.ask(noisy, q.Page("noisy", 50))
    wanted = [q.Load("quiet", "first"), q.Load("quiet", "second"), q.Page("quiet", 50)]
    for query in wanted:
        rig.journal.ask(quiet, query)
    for _ in range(4):
        await rig.finish(answer)
    assert [found.query for found in quiet.answers] == wanted


async def test_a_long_commit_is_charged_to_the_tenant_that_filled_it(rig, monkeypatch):
    monkeypatch.setattr(journal, "MIN_REST_SECONDS", 0)
    loud, quiet = Actor("a", "loud"), Actor("b", "quiet")
    rig.step(loud, loud.emit("x" * MIB))
    rig.step(quiet, quiet.emit("x"))
    await rig.finish()
    assert rig.charged["loud"] > 10 * rig.charged["quiet"] > 0


async def test_a_small_commit_that_was_held_up_costs_its_tenant_little(rig, monkeypatch):
    monkeypatch.setattr(journal, "MIN_REST_SECONDS", 0)
    monkeypatch.setattr(rig, "timer", itertools.count(step=60).__next__)
    quiet = Actor("quiet", "quiet")
    rig.step(quiet, quiet.row())
    await rig.finish()
    assert 0 < rig.charged["quiet"] < SLICE_SECONDS


@pytest.mark.parametrize(("writer", "rests"), [("quiet", True), ("loud", False)])
async def test_bulk_work_rests_after_it_has_delayed_another_tenant(rig, monkeypatch, writer, rests):
    monkeypatch.setattr(journal, "MIN_REST_SECONDS", 0)
    actor, page = Actor("a", writer), q.Page("loud", 1)
    for _ in range(2):
        rig.journal.ask(Actor("directory", None), page)
    rig.step(actor, actor.emit("first"))
    assert await rig.finish() == (["a"], [page])
    assert (rig._running is None) == rests and not rig.journal.idle
    await until(lambda: rig._running)
    assert await rig.finish() == ([], [page])
