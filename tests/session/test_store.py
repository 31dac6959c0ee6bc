"""The stores' fences, on a real SQLite file and a real PostgreSQL."""

from contextlib import closing

import pytest

from remoor.actors import storage as q
from remoor.supervisor.store import sqlite
from remoor.supervisor.store.database import Database
from remoor.supervisor.store.memory import NoStore
from remoor.supervisor.store.postgres import Postgres, prepare
from tests.support import postgres


def saving(id, key="key"):
    return q.Write("tenant", key, id, q.Row(id.encode(), key, None))


def stored(database):
    return database.load(q.Load("tenant", "key")).record


@pytest.fixture
def connect(tmp_path):
    databases = []

    def connect():
        databases.append(sqlite.connect(str(tmp_path / "store"), fsync=False)[1])
        return databases[-1]

    yield connect
    for database in databases:
        database.driver.close()


@pytest.fixture(params=["none", "sqlite"])
def point(request, connect):
    """Points the name "tab" at the session "a" or "b", and returns the outcome."""
    database, memory = connect(), NoStore("id")
    database.commit([saving(key, key) for key in "ab"])

    def point(*fields, after=(), **named):
        batch, answers = (after, [q.SetName("tenant", "tab", *fields, **named)], False), []
        if request.param == "sqlite":
            return database.run(*batch)[1][0].value
        memory.run(*batch, lambda error, found: answers.extend(found))
        return answers[0].value

    return point


def test_a_writer_that_was_replaced_cannot_commit_to_sqlite(connect):
    old = connect()
    old.commit([saving("first")])
    new = connect()
    new.commit([saving("second")])
    error, _ = old.run([saving("stale")], [], probe=False)
    assert stored(new) == b"second" and "another supervisor" in error


def test_a_node_whose_lease_has_run_out_cannot_commit_to_postgresql():
    join = "INSERT INTO nodes VALUES (DEFAULT, '', '', '', %s, FALSE, 2)"
    with postgres.shared().database() as url:
        prepare(url, 60)
        for expires, taken in (("-infinity", 0), ("infinity", 1)):
            ((node,),) = postgres.query(url, f"{join} RETURNING id", expires)
            with closing(Postgres(url, 60, node)) as driver:
                Database(driver).run([saving("id")], [], probe=False)
            assert len(postgres.query(url, "SELECT id FROM sessions")) == taken


def test_erasing_an_incarnation_spares_its_namesake(connect):
    database = connect()
    database.commit([saving("new")])
    database.commit([q.Write("tenant", "key", "old", erase=True)])
    assert stored(database) == b"new"


def test_a_name_that_leaves_and_comes_back_has_a_new_version(point):
    stamps = [point(key, call).now.name_version for key, call in zip("aba", "123", strict=True)]
    assert len(set(stamps)) == 3


def test_a_name_moves_only_from_where_it_is_expected(point):
    point("a", "1")
    assert point("b", "2", expect="c").now.key == "a"
    assert point("b", "3", expect="a").now.key == "b"


def test_a_bind_that_its_own_sessions_erasure_overtook_moves_no_name(point):
    point("a", "1")
    assert not point("b", "2", after=[q.Write("tenant", "b", "b", erase=True)]).done
    assert point(None, "3").before.key == "a"


def test_only_the_first_of_two_new_sessions_gets_a_name(point):
    assert [point(key, key, claim=f"{key}.0").now.key for key in "ab"] == ["a", "a"]


def test_a_retried_bind_does_not_undo_a_later_one(point):
    point("a", "1")
    point("b", "2")
    assert point("a", "1").now.key == "b"
