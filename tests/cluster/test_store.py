"""Joining a database, and what its fence lets through."""

import asyncio
import contextlib
import logging
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest

import remoor
from remoor.actors import storage as q
from remoor.supervisor.cluster.shared_database import SharedDatabase
from remoor.supervisor.store import names, postgres, sessions
from tests.durability.agents import halves
from tests.support.agents import echo, script
from tests.support.checks import collect, raises, run
from tests.support.postgres import query
from tests.support.waiting import block_until, until

ROW = q.Write("tenant", "chat", "incarnation", q.Row(b"record", "chat", None))


@pytest.fixture
def new_store(url):
    """Makes a node's row, and gives that node's store. Nothing renews its lease."""
    postgres.prepare(url, 60)

    def new(number=None):
        insert = "INSERT INTO nodes VALUES (DEFAULT, '', '', '', 'infinity', FALSE, 2) RETURNING id"
        driver = postgres.Postgres(url, 60, number or query(url, insert)[0][0])
        stack.callback(driver.close)
        return SharedDatabase(driver)

    with contextlib.ExitStack() as stack:
        yield new


def waits_for_a_lock(url):
    sql = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type ="
    return query(url, f"{sql} 'Lock'")


def load(store, *where):
    _, (answer,) = store.run([], [q.Load(*where)], False)
    return answer.value


def at_once(*calls):
    barrier = threading.Barrier(len(calls))

    def together(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(together, calls))


def test_nodes_that_start_at_once_create_one_schema(url):
    found = at_once(*[lambda: postgres.prepare(url, 60)] * 6)
    assert len(set(found)) == 1


async def test_a_newer_format_is_refused_and_left_alone(url, cluster):
    postgres.prepare(url, 60)
    query(url, "UPDATE meta SET value = '99' WHERE name = 'format'")
    with raises("invalid", match="newer format 99.*upgrade remoor"):
        await cluster.add()
    assert query(url, "SELECT value FROM meta WHERE name = 'format'") == [("99",)]


async def test_a_schema_that_is_not_ours_is_refused(url, cluster):
    query(url, "CREATE SCHEMA remoor; CREATE TABLE remoor.invoices ()")
    with raises("invalid", match="tables that are not remoor's"):
        await cluster.add()


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("remoor:hunter2@127.0.0.1:{port}/postgres", "authentication failed"),
        ("remoor@127.0.0.1:{port}/postgres?password=hunter2", "authentication failed"),
        ("remoor:hunter2@127.0.0.1:{closed}/postgres", "refused"),
        ("remoor:hunter2%zz@127.0.0.1:{port}/postgres", "malformed"),
        ("remoor:hunter2%ff@127.0.0.1:{port}/postgres", "malformed"),
        ("remoor:hunter2@[::1/postgres", "malformed"),
        ("remoor:x@%2Fhunter2@127.0.0.1:{port}/postgres", "malformed"),
        ("127.0.0.1:hunter2/x@127.0.0.1:{port}/postgres", "malformed"),
        ("remoor:hunter2@127.0.0.1:{port}/postgres?hunter2", "malformed"),
    ],
)
async def test_an_error_names_its_cause_and_never_the_password(server, caplog, address, cause):
    caplog.set_level(logging.DEBUG, "remoor")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = "postgresql://" + address.format(port=server.port, closed=closed.getsockname()[1])
        with raises("invalid", "unavailable", match=cause) as caught:
            await remoor.Supervisor(echo, store=store).__aenter__()
    assert "hunter2" not in f"{caught.value!r} {caplog.text}"
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"handoff": True}, "to upgrade, start a new node and then stop the old one"),
        ({"policy": remoor.Policy(lease=None)}, "lease cannot be never"),
        ({"peer_address": "tcp://0.0.0.0:7000"}, "as other nodes reach it"),
        ({"peer_address": "ipc:///tmp/peer"}, "tcp://HOST:PORT"),
        ({"peer_address": "tcp://127.0.0.1:7000", "store": None}, "share a postgresql://"),
    ],
)
def test_options_that_cannot_work_say_what_to_do(options, advice):
    with raises("invalid", match=advice):
        remoor.Supervisor(echo, **{"store": "postgresql://127.0.0.1/unused"} | options)


def test_nodes_that_claim_the_same_keys_in_any_order_agree_on_one_holder_for_each(new_store):
    stores, chance = [new_store() for _ in range(4)], random.Random(1)
    for tenant in "abcd":
        loads = [q.Load(tenant, f"key-{n}", f"key-{n % 5}" if n >= 5 else None) for n in range(30)]
        claims = [partial(store.run, [], chance.sample(loads, 15), False) for store in stores]
        found = {
            (
                answer.query.key,
                answer.value.holder.node if answer.value.holder else store.driver.node,
            )
            for store, (_, answers) in zip(stores, at_once(*claims), strict=True)
            for answer in answers
        }
        families = {(int(key.removeprefix("key-")) % 5, node) for key, node in found}
        assert len(families) == len(dict(families))


async def test_many_loads_at_once_take_few_transactions_and_let_commits_through(cluster):
    client = await cluster.join()
    sql = "SELECT count(DISTINCT xmin::text), max(xmin::text::int) FROM leases"
    await asyncio.gather(*(client.open(f"chat-{number}") for number in range(200)))
    ((claims, last_claim),) = query(cluster.url, sql)
    ((first_commit,),) = query(cluster.url, "SELECT min(xmin::text::int) FROM sessions")
    assert claims < 10 and first_commit < last_claim


def test_a_family_has_one_holder_even_before_it_is_stored(new_store):
    one, other = new_store(), new_store()
    assert not load(one, "tenant", "parent").holder
    assert not load(one, "tenant", "child", "parent").holder
    assert load(other, "tenant", "grandchild", "child").holder.node == one.driver.node
    assert not load(other, "another tenant", "child", "parent").holder


@pytest.mark.parametrize("fate", ["UPDATE nodes SET expires = now()", "DELETE FROM nodes"])
def test_a_node_without_its_lease_can_change_nothing(url, new_store, fate):
    store = new_store()
    query(url, fate)
    changes = [q.Load("tenant", "chat"), q.SetName("tenant", "tab", "chat", "call")]
    error, answers = store.run([ROW], changes, False)
    assert [error, *(answer.reason for answer in answers)] == ["this node's lease has run out"] * 3
    for table in ("sessions", "leases", "names"):
        assert query(url, f"SELECT * FROM {table}") == []


def test_a_new_connection_waits_for_a_commit_that_the_old_one_left_in_doubt(url, new_store):
    old = new_store()
    new = new_store(old.driver.node)
    with ThreadPoolExecutor(1) as thread:
        with old.sql.transaction():
            sessions.write(old.sql, [ROW])
            loading = thread.submit(load, new, "tenant", "chat")
            block_until(lambda: loading.done() or waits_for_a_lock(url))
        assert loading.result().record == b"record"


def test_a_refused_bind_does_not_revive_a_name_that_is_being_erased(url, new_store):
    holder, other = new_store(), new_store()
    holder.commit([q.Write("tenant", key, key, q.Row(b"x", key, None)) for key in ("chat", "new")])
    assert names.set_name(holder.sql, q.SetName("tenant", "tab", "chat", "first"), 0).done
    with ThreadPoolExecutor(1) as thread:
        with holder.sql.transaction():
            holder.sql.execute("DELETE FROM names WHERE key = 'chat'")
            binding = thread.submit(
                names.set_name, other.sql, q.SetName("tenant", "tab", "new", "second", "wrong"), 0
            )
            block_until(lambda: binding.done() or waits_for_a_lock(url))
        assert not binding.result().done
    assert query(url, "SELECT * FROM names") == []


async def test_a_node_that_stalls_in_a_transaction_cannot_keep_its_sessions(cluster, new_store):
    stalled = new_store()
    load(stalled, "default", "chat")
    stalled.driver.begin()
    query(cluster.url, "UPDATE nodes SET expires = now()")
    client = await cluster.join(policy={"lease": 2})
    await until(lambda: stalled.driver.node not in cluster.nodes(), timeout=10)
    assert await run(await client.open("chat"), "hello") == "hello"
    with pytest.raises(psycopg.OperationalError):
        stalled.driver.commit()


async def test_a_turn_runs_on_through_a_database_restart(server, cluster, gate):
    holder, other = await cluster.join(), await cluster.join()
    await holder.open("chat")
    turn = await (await other.open("chat")).submit(script(halves(gate)))
    await gate.reached()
    before = cluster.nodes()
    await asyncio.to_thread(server.restart)
    assert [info.key for info in await other.sessions()] == ["chat"]
    gate.open()
    assert await collect(turn.outputs()) == list(range(20))
    assert cluster.nodes() == before
