"""The rows of turns, and the copy of a session's history from which a fork starts."""

import random

from remoor.actors import storage as q
from remoor.protocol.policy import KIB, MIB
from remoor.protocol.values import unpack
from remoor.supervisor.store import copying, turns
from tests.store.rig import TENANT, Session


def with_turns(store, inputs, state=lambda number: None):
    session = Session("chat")
    store.commit(session.row())
    store.commit(*(w for n, x in enumerate(inputs) for w in session.turn(x, state=state(n))))
    return session


def read(store, id, before=2**62, limit=20):
    return store.ask(q.ReadTurns(TENANT, id, before, limit))


def copy_of(session, seq, log_bytes=16 * MIB):
    return q.CopyHistory(TENANT, session.id, seq, "fork", log_bytes)


def test_turns_are_read_newest_first_a_slice_at_a_time(store):
    session = with_turns(store, ["a", "b", "c" * MIB, "d", "e"])
    assert [unpack(turn.input) for turn in read(store, session.id, limit=1)] == ["e"]
    pages = [read(store, session.id, before) for before in (6, 4, 3, 1)]
    assert [[turn.number for turn in page] for page in pages] == [[5, 4], [3], [2, 1], []]


def test_the_last_turns_cost_the_same_however_many_came_before(sqlite):
    session = with_turns(sqlite, range(100))
    last = q.ReadTurns(TENANT, session.id, 2**62, 20)
    (before,) = sqlite.costs_of_slices(last)
    sqlite.commit(*(write for number in range(2000) for write in session.turn(number)))
    assert sqlite.costs_of_slices(last)[0].instructions < 1.1 * before.instructions


def test_only_the_newest_turns_and_outcomes_are_kept_and_a_waiting_input_stays(store, monkeypatch):
    monkeypatch.setattr(turns, "MAX_KEPT", 3)
    session = Session("chat")
    session.turn_count = 1
    store.commit(session.row(oldest_open_turn=1), session.write(inputs={1: b"still queued"}))
    for n in range(1, 7):
        store.commit(*session.turn(n), session.write(outcomes={f"call:{n}": (n, q.Outcome())}))
    assert [turn.number for turn in read(store, session.id)] == [7, 6, 5]
    assert (store.count("inputs"), store.count("outcomes")) == (4, 3)
    assert store.load("chat").inputs == {1: b"still queued"}


def test_a_copy_is_the_history_as_it_was_and_outlives_its_original(store):
    states = [random.Random(1).randbytes(20_000 * (n + 1)) for n in range(4)]
    session = with_turns(store, "abcd", states.__getitem__)
    store.commit(session.write(replaced=(q.Replaced(1, 2, 0), q.Replaced(3, 8, 0))))
    copied = store.ask(copy_of(session, seq=6))
    size = sum(128 + len(entry.data) for entry in session.log[:6])
    assert copied == q.Copied(size, 3, states[2], (1, 3, 5), store.load("chat").record, None)

    store.commit(Session("fork", "fork").row(), session.erase())
    store.sql("UPDATE erasures SET due = 0")
    store.ask(q.Tidy(""))
    assert store.log_of("fork") == session.log[:6]
    assert (store.load("fork").head, store.load("fork").size) == (6, size)
    assert store.ask(q.LoadState(TENANT, "fork", 3)) == states[0]
    listed = [(unpack(turn.input), turn.replaced_at) for turn in read(store, "fork")]
    assert listed == [("c", None), ("b", None), ("a", 2)]


def test_only_the_newest_part_of_a_long_log_is_copied_and_in_slices(sqlite):
    session = Session("chat")
    sqlite.commit(session.row())
    for _ in range(40):
        sqlite.commit(*session.turn("x" * 200 * KIB))
    costs = sqlite.costs_of_slices(copy_of(session, session.head, log_bytes=4 * MIB))
    assert max(cost.written for cost in costs) < 1.5 * MIB
    assert sqlite.log_of("fork") == session.log[-41:]
    assert sqlite.sql("SELECT min(number) FROM turns WHERE session = 'fork'") == [(20,)]


def test_a_copy_fails_if_its_state_is_dropped_or_its_original_erased_meanwhile(store):
    session = with_turns(store, "ab", lambda number: bytes([number]) * 20_000)
    for to, change in (("a", session.save(9, b"new", drop=[1, 3])), ("b", session.erase())):
        slices = store.slices(q.CopyHistory(TENANT, session.id, 4, to, MIB))
        assert next(slices) is None
        store.commit(change)
        assert list(slices)[-1].value is None


def test_a_copy_that_never_becomes_a_session_is_erased(store, monkeypatch):
    session = with_turns(store, "ab")
    store.ask(copy_of(session, 4))
    store.ask(q.Tidy(""))
    assert store.log_of("fork") == session.log
    monkeypatch.setattr(copying, "UNCLAIMED_SECONDS", -1)
    store.ask(q.CopyHistory(TENANT, session.id, 4, "abandoned", MIB))
    store.ask(q.Tidy(""))
    assert store.log_of("abandoned") == read(store, "abandoned") == []


def test_a_copy_does_without_an_older_state_that_is_dropped_meanwhile(store):
    states = [random.Random(number).randbytes(20_000) for number in range(2)]
    session = with_turns(store, "ab", states.__getitem__)
    slices = store.slices(copy_of(session, 4))
    next(slices)
    store.commit(session.write(states={1: None}))
    copied = list(slices)[-1].value
    assert (copied.state, copied.state_versions) == (states[1], (3,))
    chunks = "SELECT number FROM chunks WHERE session = ? ORDER BY number"
    assert store.sql(chunks, "fork") == store.sql(chunks, session.id)


def test_a_copy_that_is_erased_while_it_is_being_made_leaves_nothing(store):
    session = with_turns(store, "ab", lambda number: b"state")
    slices = store.slices(copy_of(session, 4))
    next(slices)
    store.commit(Session("fork", "fork").erase())
    store.ask(q.Tidy(""))
    assert list(slices)[-1].value is None
    store.ask(q.Tidy(""))
    assert store.log_of("fork") == read(store, "fork") == []
