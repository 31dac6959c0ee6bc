"""The cluster figures of docs/reference/performance.md.

Run `python -m tests.cluster.measure load`, or `failover`.
"""

import asyncio
import contextlib
import signal
import tempfile
import time

import click
import psutil
import psycopg

from tests.cluster.rig import Machines
from tests.durability.rig import Launcher
from tests.support import postgres
from tests.support.agents import forever, script
from tests.support.checks import collect, logged, run
from tests.support.waiting import until

TIMES = 200
SECONDS = 10
TOKENS_A_SECOND = 50
NEVER_REAP = {"grace": "never", "log_level": "warning"}

_COUNTERS = """
    SELECT sum(calls), pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
        pg_current_wal_insert_lsn() - '0/0'
    FROM pg_stat_statements WHERE query !~ 'pg_stat_statements|^BEGIN|^COMMIT'"""


class Meter:
    """What the whole server does. Only a transaction that writes takes an id, and a flush."""

    def __init__(self, connection):
        self._connection = connection
        connection.execute("CREATE EXTENSION pg_stat_statements")
        self._server = psutil.Process(connection.info.backend_pid).parent()
        print("| per | statements | writing transactions | WAL bytes | database CPU, ms |")

    @contextlib.contextmanager
    def per(self, unit, count):
        before = self._read()
        yield
        used = (f"{(b - a) / count:.1f}" for a, b in zip(before, self._read(), strict=True))
        print(f"| {unit} | {' | '.join(used)} |", flush=True)

    def _read(self):
        counters = self._connection.execute(_COUNTERS).fetchone()
        own = self._connection.info.backend_pid
        times = [p.cpu_times() for p in self._server.children() if p.pid != own]
        return [*(float(n or 0) for n in counters), 1000 * sum(t.user + t.system for t in times)]


def tokens(count):
    async def stream(turn):
        began = time.monotonic()
        for number in range(count):
            await asyncio.sleep(began + number / TOKENS_A_SECOND - time.monotonic())
            await turn.emit("token ")

    return script(stream)


async def load(machines):
    """All but the idle row include the renewals that fell within them."""
    with psycopg.connect(machines.url, autocommit=True) as connection:
        meter = Meter(connection)
        await machines.node("a", **NEVER_REAP)
        async with machines.client("a") as client:
            with meter.per("second of an idle node", SECONDS):
                await asyncio.sleep(SECONDS)
            with meter.per("open of a new session", TIMES):
                sessions = [await client.open(str(number)) for number in range(TIMES)]
            for session in sessions:
                await run(session, "start the agent")
            with meter.per("turn with one output", TIMES):
                for session in sessions:
                    await run(session, "hello")
            for width in (1, 100):
                with meter.per(f"second of {width} streams", SECONDS):
                    stream = tokens(SECONDS * TOKENS_A_SECOND)
                    turns = await asyncio.gather(*(s.submit(stream) for s in sessions[:width]))
                    await asyncio.gather(*(collect(turn.outputs()) for turn in turns))
            await machines.node("b", **NEVER_REAP)
            async with machines.client("b") as other:
                await other.sessions()
                with meter.per("open through another node", TIMES):
                    for session in sessions:
                        await other.open(session.key)


async def failover(machines):
    """From the signal until 50 sessions, each cut off mid-turn, have run their queued turn."""
    await machines.node("b")
    await machines.node("c")
    for number in (signal.SIGKILL, signal.SIGSTOP) * 3:
        victim = await machines.node("a")
        async with machines.client("a", "b", "c") as direct, machines.client("b") as forwarded:
            sessions = [await direct.open() for _ in range(50)]
            sessions[::2] = [await forwarded.open(session.key) for session in sessions[::2]]
            for session in sessions:
                await session.submit(script(forever))
                await logged(session, "turn_started")
            queued = [await session.submit("hello") for session in sessions]
            began = time.monotonic()
            victim.signal(number)
            assert await asyncio.gather(*(turn.result() for turn in queued)) == ["hello"] * 50
            print(f"{number.name}: {time.monotonic() - began:.1f} s", flush=True)
            await victim.kill()
            await asyncio.gather(*(session.close() for session in sessions))
        await until(lambda: not machines.leases())


@click.command()
@click.argument("what", type=click.Choice(["load", "failover"]))
def main(what):
    """Measure the database's load, or the time to fail over, under the default policy."""

    async def measure():
        async with Machines(launcher, folder, server.url()) as machines:
            await {"load": load, "failover": failover}[what](machines)

    with (
        postgres.Server(shared_preload_libraries="pg_stat_statements") as server,
        tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp") as folder,
        Launcher() as launcher,
    ):
        asyncio.run(measure())


if __name__ == "__main__":
    main()
