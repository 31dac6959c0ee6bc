"""Pages of sessions and of questions: what is on them, and what they cost."""

import random

import pytest

from remoor.actors import storage as q
from remoor.protocol.policy import MIB
from remoor.supervisor.store import listing
from tests.store.rig import TENANT, Session


def add(store, keys, last_active=lambda number: number, **fields):
    store.commit(
        *(Session(k).row(last_active=last_active(n), **fields) for n, k in enumerate(keys))
    )


def numbered(prefix, count):
    return [f"{prefix}{number:05}" for number in range(count)]


def all_pages(store, limit, **options):
    pages, after = [], None
    while True:
        listed = store.ask(q.Page(TENANT, limit, after, **options))
        assert {position.key for position in listed.positions} == set(listed.sessions)
        pages.append([position.key for position in listed.positions])
        if not listed.more:
            return pages
        after = listed.positions[-1]


def ask(key, asked, users=(q.ANYONE,), id="question"):
    session = Session(key)
    parts, inbox = {q.QUESTION + id: f"{key} {id}".encode()}, {id: q.InboxEntry(asked, users)}
    return [session.row(), session.write(parts=parts, inbox=inbox)]


def test_pages_are_full_and_have_each_session_once_in_order(store, monkeypatch):
    monkeypatch.setattr(listing, "SLICE_ROWS", 8)
    chance = random.Random(1)
    keys = [
        "a",
        "a/",
        "a0",
        "a%",
        "é",
        "é\0",
        "\U0010ffff",
        *numbered("a/", 40),
        *numbered("b/", 20),
    ]
    times = {key: chance.randint(0, 30) + (100 if key[0] == "b" else 0) for key in keys}
    add(store, keys, lambda number: times[keys[number]])
    add(store, keys[::3], lambda number: times[keys[3 * number]], state="active")
    store.commit(Session("a/other", tenant="another").row())
    store.ask(q.SetName(TENANT, "name", "a/being created", "call", claim="version.0"))

    for prefix in ("", "a", "a/", "a%", "b/", "é", "\U0010ffff", "none"):
        for recent, state in ((False, None), (True, None), (False, "active"), (True, "active")):
            wanted = sorted(k for k in (keys[::3] if state else keys) if k.startswith(prefix))
            if recent:
                wanted.sort(key=lambda key: (times[key], key), reverse=True)
            pages = all_pages(store, 10, prefix=prefix, recent=recent, state=state)
            assert pages == [wanted[n : n + 10] for n in range(0, len(wanted) or 1, 10)]


@pytest.mark.parametrize("recent", [False, True])
def test_a_page_costs_the_same_however_many_sessions_lie_outside_it(sqlite, recent):
    def costs():
        pages = [q.Page(TENANT, 50, None, prefix, recent) for prefix in ("", "few/", "many/")]
        pages.append(q.Page(TENANT, 50, None, "", recent, "active"))
        return [sum(c.instructions for c in sqlite.costs_of_slices(page)) for page in pages]

    add(sqlite, numbered("few/", 50), state="active")
    add(sqlite, numbered("many/", 600), lambda number: 100 + number)
    before = costs()
    add(sqlite, numbered("many/", 6000), lambda number: 100 + number)
    assert costs() == pytest.approx(before, rel=0.1)


def test_an_old_prefix_behind_many_newer_sessions_is_found_in_bounded_slices(sqlite):
    def costs():
        return [c.instructions for c in sqlite.costs_of_slices(q.Page(TENANT, 50, None, "a", True))]

    add(sqlite, numbered("a", 1000))
    add(sqlite, numbered("b", 1500), lambda number: 5000 + number)
    before = costs()
    add(sqlite, numbered("c", 4000), lambda number: 10_000 + number)
    assert costs() == pytest.approx(before, rel=0.1)
    assert len(before) > 3 and max(before) < 40_000


def test_a_page_of_large_sessions_reads_only_those_that_it_returns(store):
    for key in "abcdef":
        store.commit(Session(key).row(), Session(key).write(parts={q.CONFIG: bytes(MIB)}))
    assert all_pages(store, 50) == [[key] for key in "abcdef"]
    assert store.database.sql.work < 1.2 * MIB


def test_the_inbox_has_what_a_user_may_answer_oldest_first(store, monkeypatch):
    def inbox(**options):
        found, more = [], True
        while more:
            page, more = store.ask(q.Inbox(TENANT, 2, found[-1][0] if found else None, **options))
            assert len(page) == 2 or not more
            found += page
        return [data.decode() for _, data in found]

    monkeypatch.setattr(listing, "SLICE_ROWS", 2)
    store.commit(*ask("a/1", 5), *ask("b/1", 1, ("ann", "bob")), *ask("a/2", 3, ("ann",)))
    store.commit(*ask("a/1", 5, id="second"), *ask("a/3", 9, ("bob",)), *ask("a/4", 0))
    store.commit(Session("a/4").write(inbox={"question": None}), *ask("a/5", 0))
    store.commit(Session("a/5").erase())
    assert inbox() == ["a/1 question", "a/1 second"]
    assert inbox(user="ann") == ["b/1 question", "a/2 question", *inbox()]
    assert inbox(user="bob", prefix="a/") == [*inbox(), "a/3 question"]
    assert inbox(user="ann", prefix="c") == []


def test_a_page_of_the_inbox_costs_the_same_however_many_other_questions_are_open(sqlite):
    def costs():
        pages = [("", "ann"), ("", "bob"), ("few/", "bob"), ("many/", "bob")]
        queries = [q.Inbox(TENANT, 50, None, *options) for options in pages]
        return [sum(c.instructions for c in sqlite.costs_of_slices(query)) for query in queries]

    def ask_all(keys, users, since):
        sqlite.commit(*(w for n, key in enumerate(keys) for w in ask(key, since + n, users)))

    ask_all(numbered("few/", 50), ("ann", "bob"), 10**6)
    ask_all(numbered("many/", 300), ("bob",), 0)
    before = costs()
    ask_all(numbered("many/more/", 3000), ("bob",), 1000)
    assert costs() == pytest.approx(before, rel=0.1)


def test_a_page_of_large_questions_reads_only_those_that_it_returns(store):
    for number, key in enumerate("abcd"):
        store.commit(*ask(key, number), Session(key).write(parts={"question:question": bytes(MIB)}))
    page, more = store.ask(q.Inbox(TENANT, 50))
    assert ([position.key for position, _ in page], more) == (["a"], True)
    assert store.database.sql.work < 1.2 * MIB


def test_sessions_are_found_by_their_wake_up_time_and_waiting_ones_are_not_active(store):
    for key, wake_at in (("late", 30), ("early", 10), ("never", None), ("next", 20)):
        store.commit(Session(key).row("waiting", wake_at=wake_at))
    first = store.ask(q.FindAlarms(None, 2))
    assert first == [(10, TENANT, "early"), (20, TENANT, "next")]
    assert store.ask(q.FindAlarms(first[-1], 2)) == [(30, TENANT, "late")]
    assert store.ask(q.FindActive()) == store.ask(q.FindInactive(10**10, 10)) == []
