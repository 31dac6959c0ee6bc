"""PostgreSQL as it is found in the field: behind a pooler, or with unusual settings."""

import asyncio
import contextlib

import psycopg
import pytest

import remoor
from remoor.supervisor.store import postgres as driver
from tests.durability.agents import tally
from tests.support import postgres
from tests.support.agents import Scripted, echo, script
from tests.support.checks import raises, run
from tests.support.waiting import until

SETTINGS = ("search_path", "statement_timeout", "idle_in_transaction_session_timeout")
LEFT_BEHIND = f"""
    SELECT {", ".join(f"current_setting('{name}')" for name in SETTINGS)},
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


async def use_two_nodes(url):
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for _ in range(2):
            node = await stack.enter_async_context(remoor.Supervisor(Scripted, store=url))
            clients.append(await stack.enter_async_context(node.connect("日本")))
        for count in range(1, 9):
            sessions = [await clients[count % 2].open(name=f"é {n}") for n in range(3)]
            assert await asyncio.gather(*(run(s, script(tally)) for s in sessions)) == [count] * 3
        await sessions[0].close()
        assert sorted(info.names for info in await clients[1].sessions()) == [["é 1"], ["é 2"]]


@pytest.mark.long
async def test_nodes_work_through_a_pooler_in_transaction_mode_and_leave_nothing_on_it(url):
    def each_server_connection(pool):
        with contextlib.ExitStack() as stack:  # Each open transaction takes another one.
            links = [stack.enter_context(psycopg.connect(pool)) for _ in range(8)]
            return {link.execute(LEFT_BEHIND).fetchone() for link in links}

    with postgres.pooled(url) as pool:
        before = each_server_connection(pool)
        await use_two_nodes(pool)
        assert each_server_connection(pool) == before


@pytest.mark.long
async def test_a_database_with_no_encoding_and_a_strict_isolation_level_works(server):
    with server.database("ENCODING 'SQL_ASCII' TEMPLATE template0") as url:
        name = url.rpartition("/")[2]
        setting = "default_transaction_isolation = 'serializable'"
        with psycopg.connect(url, autocommit=True) as link:
            link.execute(f"ALTER DATABASE {name} SET {setting}")
        await use_two_nodes(url)


@pytest.mark.parametrize(
    ("parameter", "cause"), [("sslmod=off", "parameter 'sslmod'"), ("sslmode=no", "sslmode")]
)
async def test_a_bad_parameter_in_the_url_is_named(server, parameter, cause):
    with raises("invalid", "unavailable", match=cause):
        await remoor.Supervisor(echo, store=f"{server.url()}?{parameter}").__aenter__()


async def test_a_server_that_is_too_old_is_refused(url, monkeypatch):
    monkeypatch.setattr(driver, "OLDEST_POSTGRES", 999)
    with raises("invalid", match="999 or later is needed"):
        await remoor.Supervisor(echo, store=url).__aenter__()


@pytest.mark.parametrize("how", [{"key": "chat"}, {"name": "tab"}])
async def test_an_open_that_arrives_after_its_own_retry_and_a_close_creates_nothing(
    cluster, socket_folder, how
):
    slow, fast = (f"ipc://{socket_folder}/{name}.sock" for name in ("slow", "fast"))
    slow_node = await cluster.add(listen=slow)
    await cluster.add(listen=fast)
    client = await cluster.dial([slow, fast])

    # The first node has received the open, but gets round to it only after the client has left.
    directory, lingering = slow_node._server.node.directory, []
    directory.tell = lingering.append
    opening = asyncio.create_task(client.open(**how))
    await until(lambda: lingering)
    await slow_node._server.listeners.close()
    await (await opening).close()

    await until(lambda: not cluster.leases())
    del directory.tell
    for message in lingering:
        directory.tell(message)
    await until(lambda: not directory.backlog and not list(directory.sessions))
    await until(lambda: not directory.queries.pending and not list(directory.sessions))
    assert await client.sessions() == []
