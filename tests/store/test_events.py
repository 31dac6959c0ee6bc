"""The logs: what a commit of outputs costs, and that the tail loses nothing."""

import random
import sqlite3

import pytest

from remoor.actors import storage as q
from remoor.protocol.policy import KIB, MIB
from remoor.supervisor.store import events, sql
from tests.store.rig import PAGE, TENANT, Session


def opened(store, count):
    sessions = [Session(f"chat {number}") for number in range(count)]
    store.commit(*(session.row() for session in sessions))
    return sessions


def test_outputs_of_many_sessions_share_their_pages(sqlite):
    sessions = opened(sqlite, 200)
    sqlite.commit(*(session.emit("x" * 5000) for session in sessions))
    cost = sqlite.cost_of(lambda: sqlite.commit(*(session.emit("word") for session in sessions)))
    assert cost.written < 8 * PAGE


@pytest.mark.parametrize("seed", range(3))
def test_logs_are_whole_through_laps_of_the_ring_crashes_failed_commits_and_scrubs(sqlite, seed):
    chance, sessions = random.Random(seed), opened(sqlite, 12)
    scrub = iter(())

    def fail():
        raise sqlite3.OperationalError("the disk is full")

    for number in range(250):
        sqlite.database.events._blocks = 4
        sizes = [10, 10, 10, 300, 1500, 5000]
        writes = [s.emit("x" * chance.choice(sizes)) for s in chance.sample(sessions, 4)]
        if chance.random() < 0.1:
            with pytest.MonkeyPatch.context() as patch, pytest.raises(sqlite3.OperationalError):
                patch.setattr(sqlite.database.driver, "commit", fail)
                sqlite.commit(*writes)
        sqlite.commit(*writes)
        next(scrub, None)
        event = chance.random()
        if event < 0.05:
            sqlite.reopen()
            scrub = iter(())
        elif event < 0.1:
            scrub = sqlite.slices(q.Tidy("", last_chance=True))
        elif event < 0.15:
            old = sessions.pop(0)
            sessions.append(Session(old.key, f"incarnation {number}"))
            sqlite.commit(old.erase(), sessions[-1].row())
        session = chance.choice(sessions)
        stored = sqlite.load(session.key)
        assert (stored.head, stored.size) == (session.head, session.size)
        assert stored.last_signal_seq == session.head
    sqlite.reopen()
    assert [sqlite.log_of(session.id) for session in sessions] == [s.log for s in sessions]
    assert sqlite.count("tail") <= 4


def test_the_tail_does_not_bring_back_the_events_of_an_erased_session(sqlite):
    (session,) = opened(sqlite, 1)
    sqlite.commit(session.emit("secret"))
    sqlite.commit(session.erase())
    sqlite.reopen()
    assert sqlite.log_of(session.id) == []
    sqlite.ask(q.Tidy(""))
    assert sqlite.used_tables() == set()


def test_a_log_that_is_far_over_its_limit_is_trimmed_a_little_with_each_commit(store):
    (session,) = opened(store, 1)
    for _ in range(16):
        store.commit(session.emit("x" * 512 * KIB))
    left = []
    for _ in range(5):
        write = session.emit("word")
        write.trim = session.size - KIB
        store.commit(write)
        left.append(sum(len(entry.data) for entry in store.log_of(session.id)))
    assert left[0] >= 8 * MIB - events.MAX_TRIM_BYTES and left[-1] < MIB
    assert store.log_of(session.id)[-1] == session.log[-1]


def test_no_row_and_no_statement_grows_with_the_size_of_a_commit(store, monkeypatch):
    def execute(statement, values=()):
        sizes.append(sum(len(value) for value in values if isinstance(value, bytes)))
        return original(statement, values)

    (session,) = opened(store, 1)
    sizes, original = [], store.database.driver.execute
    monkeypatch.setattr(store.database.driver, "execute", execute)
    monkeypatch.setattr(sql, "MAX_STATEMENT_BYTES", MIB)
    store.commit(session.emit(*["x" * 600 * KIB] * 12))
    assert max(sizes) < 3 * MIB
    assert store.log_of(session.id) == session.log
    assert (store.load(session.key).head, store.load(session.key).size) == (12, session.size)


def test_one_batch_of_queries_reads_about_one_slice(store):
    (session,) = opened(store, 1)
    store.commit(session.emit("x" * 2 * MIB))
    reads = [q.ReadLog(TENANT, session.id, 1, MIB) for _ in range(64)]
    assert len(store.database.answer(reads)) == 1
