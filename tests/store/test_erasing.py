"""Closing deletes a session's contents in slices, and a purge leaves no trace of them."""

import random

import pytest

from remoor.actors import storage as q
from remoor.protocol.policy import KIB, MIB
from tests.store.rig import TENANT, Session


def filled(session, text):
    """Writes that put `text` in every table of a session."""
    data = text.encode()
    question = {"parts": {q.QUESTION + "q": data}, "inbox": {"q": q.InboxEntry(0)}}
    return [
        session.row(),
        *session.turn(text, text, state=data * 1000),
        session.write(**question, outcomes={"call": (1, q.Outcome(data))}, steps=[(1, data)]),
    ]


def test_an_erased_session_vanishes_at_once_and_its_neighbour_keeps_everything(store):
    gone, kept = Session("gone"), Session("kept")
    store.commit(*filled(gone, "some words"), *filled(kept, "other words"))
    before, tables = store.load("kept"), store.used_tables() - {"tail"}
    store.commit(gone.erase())
    assert store.load("gone").record is None
    store.ask(q.Tidy(""))
    assert (store.load("kept"), store.log_of(kept.id)) == (before, kept.log)
    assert store.used_tables() >= tables
    store.commit(kept.erase())
    store.ask(q.Tidy("", last_chance=True))
    assert store.used_tables() == set()


@pytest.mark.parametrize(("count", "size"), [(32, 256 * KIB), (3000, 1)])
def test_no_commit_of_a_close_grows_with_the_session(sqlite, count, size):
    session = Session("chat")
    sqlite.commit(session.row(), *(w for _ in range(count) for w in session.turn("x" * size)))
    costs = [sqlite.cost_of(lambda: sqlite.commit(session.erase()))]
    costs += sqlite.costs_of_slices(q.Tidy(""))
    assert max(cost.written for cost in costs) < 1.5 * MIB
    assert max(cost.instructions for cost in costs) < 50_000
    assert sqlite.used_tables() == set()


def test_erasing_goes_on_after_a_crash(store):
    session = Session("chat")
    store.commit(*filled(session, "some words"))
    store.commit(session.erase())
    assert next(store.slices(q.Tidy(""))) is None
    store.reopen()
    store.ask(q.Tidy(""))
    assert store.used_tables() == set()


def test_many_steps_are_dropped_in_slices_and_later_ones_stay(store):
    session = Session("chat")
    store.commit(session.row(), session.write(steps=[(n, b"%d" % n) for n in range(1, 1001)]))
    store.commit(session.write(drop_steps_before=999))
    assert store.count("steps") > 500
    store.ask(q.Tidy(""))
    assert store.ask(q.ReadSteps(TENANT, session.id, 0)) == [(999, b"999"), (1000, b"1000")]
    assert store.count("erasures") == 0


def test_a_session_that_closes_while_its_steps_are_being_dropped_is_still_erased(store):
    session = Session("chat")
    store.commit(session.row(), session.write(steps=[(n, b"step") for n in range(1, 1001)]))
    store.commit(session.write(drop_steps_before=999))
    tidying = store.slices(q.Tidy(""))
    next(tidying)
    store.commit(session.erase())
    list(tidying)
    store.ask(q.Tidy(""))
    assert store.used_tables() == set()


@pytest.mark.parametrize("small", [True, False], ids=["a small store", "a large store"])
def test_a_purge_removes_the_text_from_the_files(sqlite, monkeypatch, small):
    if not small:
        monkeypatch.setattr("remoor.supervisor.store.sqlite.MAX_REBUILT_BYTES", 0)
    chance = random.Random(2)
    secret = [Session(f"SECRET/{chance.random()}", f"s{n}") for n in range(30)]
    others = [Session(f"{chance.choice('AZ')}/{n}", f"s{n}+") for n in range(30)]
    text = dict.fromkeys(secret, "SECRET ") | dict.fromkeys(others, "public ")
    for session in chance.sample(list(text), len(text)):
        sqlite.commit(*filled(session, text[session]))
        sqlite.ask(q.SetName(TENANT, f"name of {session.key}", session.key, session.id))
    for session in chance.choices(list(text), k=300):
        words = text[session] * chance.choice([1, 30, 300, 2000])
        sqlite.commit(*session.turn(words, words, state=session.state + words.encode()))
    outbox = [(s.id, 1, TENANT.encode(), s.key.encode(), 0, 0, text[s].encode()) for s in text]
    sqlite.database.sql.insert("outbox", outbox)

    sqlite.commit(*(session.erase() for session in secret))
    assert sqlite.bytes_on_disk().count(b"SECRET") > 500_000
    sqlite.ask(q.Purge(TENANT, "SECRET/"))
    # A store that is not rebuilt can keep a few fragments in the unused space of its pages.
    assert sqlite.bytes_on_disk().count(b"SECRET") <= (0 if small else 100)
    assert [sqlite.log_of(session.id) for session in others] == [s.log for s in others]
    assert (sqlite.count("outbox"), sqlite.count("calls")) == (30, 30)


def test_a_purge_that_a_reader_prevents_fails_and_can_be_repeated(sqlite):
    session = Session("chat")
    sqlite.commit(*filled(session, "SECRET"))
    with sqlite.being_read():
        sqlite.commit(session.erase())
        *_, answer = sqlite.slices(q.Purge(TENANT, ""))
        assert "another program is reading" in answer.reason
    sqlite.ask(q.Purge(TENANT, ""))
    assert b"SECRET" not in sqlite.bytes_on_disk()
