"""The migration of a file that the release wrote. `tests/compatibility` has the real upgrades."""

import contextlib
import shutil
import sqlite3

import msgspec
import pytest

from remoor.actors import storage as q
from remoor.protocol.policy import KIB, MIB
from remoor.protocol.values import pack, unpack
from remoor.supervisor.store import migrations
from remoor.supervisor.store.migrations import format_2
from tests.durability.sample import FORMATS
from tests.store.rig import Store


@pytest.fixture
def old(tmp_path):
    with contextlib.closing(Store(shutil.copy(FORMATS / "1.db", tmp_path / "old.db"))) as store:
        yield store


def advance(store):
    return migrations.Migration(store.database.driver).advance()


def migrate(store):
    while advance(store):
        pass


def contents(store):
    tables = store.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'meta'")
    return {table: sorted(store.sql(f"SELECT * FROM {table}")) for (table,) in tables}


def id_of(store, key):
    select = "SELECT id FROM sessions WHERE tenant = ? AND key = ?"
    return store.sql(select, b"default", key.encode())[0][0]


def turns_of(store, key):
    return store.ask(q.ReadTurns("default", id_of(store, key), 10**6, 100))[::-1]


def test_a_migrated_store_has_the_tables_and_indexes_of_a_new_one(old, sqlite):
    def shape(store):
        listed = "SELECT type, name, tbl_name FROM sqlite_master"
        return sorted(
            (table, kind, [row[1 if kind == "table" else 2] for row in columns])
            for kind, name, table in store.sql(listed)
            for columns in [store.sql(f"PRAGMA {kind}_info({name})")]
        )

    migrate(old)
    assert shape(old) == shape(sqlite)


def test_old_turns_get_rows_and_old_questions_are_in_the_inbox(old):
    migrate(old)
    assert [(t.number, t.id, unpack(t.input), t.submitted) for t in turns_of(old, "chat")] == [
        (1, "first", "one two three", None),
        (2, "second", "proceed?", None),
        (3, "steer", "and quickly", None),
    ]
    assert old.ask(q.Load("default", "busy")).inputs == {1: pack("really?"), 2: pack("later")}
    ((position, data),) = old.ask(q.Inbox("default", 10)).questions
    assert unpack(data) == {"id": position.question, "value": "really?", "session": "busy"}


def test_a_migration_that_fails_before_each_commit_once_ends_the_same(old, tmp_path, monkeypatch):
    def crash():
        raise sqlite3.OperationalError("the power is off")

    with contextlib.closing(Store(shutil.copy(FORMATS / "1.db", tmp_path / "other.db"))) as other:
        migrate(other)
        expected = contents(other)
    monkeypatch.setattr(format_2, "one_slice", lambda rows: rows[:1])
    slices = 0
    while migrations.Migration(old.database.driver).is_needed():
        old.database.driver.commit = crash
        with pytest.raises(sqlite3.OperationalError):
            advance(old)
        old.reopen()
        advance(old)
        assert old.database.driver.read_format() == 2
        slices += 1
    assert slices > 10 and contents(old) == expected


def test_large_turns_are_migrated_in_slices_and_a_trimmed_one_has_no_input(old):
    id, encode = id_of(old, "helper"), msgspec.msgpack.encode
    for n in range(100, 120):
        started = [n, 1, "turn_started", f"t{n}", encode({"input": f"{n}" * 100 * KIB})]
        if n > 100:
            old.sql("INSERT INTO events VALUES (?, ?, ?, 0, ?)", id, n, n, encode([started]))
        outcome = encode({"digest": b"digest", "first": n, "started": n, "last": n})
        old.sql("INSERT INTO memos VALUES (?, ?, ?, ?)", id, b"turn:t%d" % n, n, outcome)
    more = [True]
    while more[-1]:
        assert old.cost_of(lambda: more.append(advance(old))).written < 1.5 * MIB
    inputs = old.sql("SELECT number, data FROM inputs WHERE session = ? AND number > 1", id)
    assert inputs == [(n - 98, pack(f"{n}" * 100 * KIB)) for n in range(101, 120)]
    assert old.sql("SELECT count(*) FROM turns WHERE session = ?", id) == [(21,)]


def test_a_damaged_record_stops_no_migration(old):
    old.sql("UPDATE sessions SET record = x'c1' WHERE key = ?", b"helper")
    old.sql("UPDATE memos SET data = x'c1' WHERE name = ?", b"turn:first")
    migrate(old)
    assert old.ask(q.Load("default", "helper")).record == b"\xc1"
    assert [turn.id for turn in turns_of(old, "chat")] == ["second", "steer"]
