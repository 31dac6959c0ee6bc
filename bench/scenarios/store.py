"""What the SQLite store costs: pages of a listing, bytes written, and a migration."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil
from msgspec.msgpack import decode, encode

import remoor
from bench.meter import MIB
from bench.results import Sample, sample
from bench.scenarios import growth, in_ms, keys
from bench.systems.remoor import client_of, run, serve
from bench.trial import Server, Trial, each
from bench.verify import Check, PacedCheck, require

PAGE = 50
RELEASED_STORE = Path(__file__).parents[2] / "tests/durability/formats/1.db"


# Reading.


async def pages(trial: Trial) -> Sample:
    """Two servers run side by side, and are asked in turn, so that a drift touches both alike."""
    stores = [trial.folder / "small.db", trial.folder / "large.db"]
    await _fill(trial, stores[0], sessions=1000, turns=100)
    await _fill(trial, stores[1], trial.size(100_000, 1000), trial.size(10_000, 100))
    figures = {}
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for store in stores:
            server = await stack.enter_async_context(
                serve(trial, name=store.stem, store=str(store))
            )
            clients.append(await stack.enter_async_context(client_of(server.address)))
        with trial.measure() as usage:
            for order in ("key", "recent"):
                for prefix in ("", "few/", "many/"):
                    name = f"{order}_{prefix.strip('/') or 'all'}"
                    figures |= await growth(name, [_page_of(x, prefix, order) for x in clients])
            sessions = [await client.open("long", role="viewer") for client in clients]
            figures |= await growth("turns", list(map(_last_turns_of, sessions)))
    return sample(usage, **figures)


async def _fill(trial: Trial, store: Path, sessions: int, turns: int) -> None:
    """The sessions under `few/` are the oldest, so a search by recency finds them last."""
    async with (
        serve(trial, store=str(store), grace="0") as server,
        client_of(server.address) as client,
    ):

        async def create(key: str) -> None:
            await (await client.open(key, config={"model": "small"})).detach()

        await each(keys(PAGE, "few/"), create)
        await each(keys(sessions - PAGE - 1, "many/"), create)
        async with await client.open("long") as session:
            for _ in range(turns):
                await run(session, Check(1))


def _page_of(client: remoor.Client, prefix: str, order: str) -> Callable[[], Awaitable[None]]:
    async def page() -> None:
        infos = await client.sessions(limit=PAGE, prefix=prefix, order=order)
        require(sum(info.key.startswith(prefix) for info in infos) == PAGE, "a page was not full")

    return page


def _last_turns_of(session: remoor.Session) -> Callable[[], Awaitable[None]]:
    async def read() -> None:
        require(len(await session.turns(last=20)) == 20, "turns were missing")

    return read


# Writing.


async def chat(turn: remoor.AgentTurn) -> int:
    """Adds some messages of 1 KiB to the history in its state, and returns how many it has."""
    history = turn.session.state.setdefault("history", [])
    history += [{"role": "user", "content": os.urandom(512).hex()} for _ in range(turn.input)]
    await turn.emit("done")
    return len(history)


async def history(trial: Trial) -> Sample:
    turns, store = trial.size(300), f"--store={trial.folder}/store.db"
    command = (
        "serve",
        f"{__name__}:chat",
        store,
        f"--listen=ipc://{trial.folder}/s",
        "--workers=1",
    )
    async with (
        trial.server("server", "remoor", *command) as server,
        client_of(server.address) as client,
    ):
        session = await client.open(config=os.urandom(MIB))
        await (await session.submit(1024)).result()
        with trial.measure() as usage:
            before = written_to_store(server)
            for count in range(1025, 1025 + turns):
                require(await (await session.submit(1)).result() == count, "the state was lost")
            written = written_to_store(server) - before
    return sample(
        usage, kib_per_turn=written / turns / 1024, ms_per_turn=usage.seconds / turns * 1e3
    )


async def tokens(trial: Trial) -> Sample:
    names, interval = keys(200), 1 / 30
    checks = [PacedCheck(trial.size(60 * 30), interval) for _ in names]
    async with (
        serve(trial, store=str(trial.folder / "store.db")) as server,
        client_of(server.address) as client,
    ):
        sessions = [await client.open(key) for key in names]
        await asyncio.gather(*(run(session, Check(5)) for session in sessions))

        async def talk(index: int) -> None:
            # Stagger the sessions. Outputs that all came at once would be too easy to batch.
            await asyncio.sleep(7 * interval * index / len(names))
            await run(sessions[index], checks[index])

        with trial.measure() as usage:
            before = written_to_store(server)
            await asyncio.gather(*map(talk, range(len(names))))
            written = written_to_store(server) - before
    delays = [delay for check in checks for delay in check.delays]
    return sample(usage, bytes_per_output=written / len(delays), **in_ms(delays))


def written_to_store(server: Server) -> int:
    """All that the supervisor has written on other threads than its event loop's.

    The store's thread writes the log and does the checkpoints, and the loop writes to the sockets.
    """
    pid = server.process.pid
    threads = (
        Path(f"/proc/{pid}/task/{t.id}/io") for t in psutil.Process(pid).threads() if t.id != pid
    )
    return sum(int(io.read_text().partition("wchar:")[2].split()[0]) for io in threads)


# Migrating.

TURNS, RUNS, RUN_BYTES = 4, 4, 620
"""Each old session has this many turns, each with this many stored runs of outputs of this size."""


async def migration(trial: Trial) -> Sample:
    """A store with a tenth of the sessions is migrated first, to show how time and memory grow."""
    full, seconds, peaks = trial.size(100_000, 20), [], []
    for count in (full // 10, full):
        store = trial.folder / f"{count}.db"
        log_bytes = _write_old_store(store, count)
        with trial.measure() as usage:
            start = time.monotonic()
            async with serve(trial, name=store.stem, store=str(store), workers="0") as server:
                seconds.append(time.monotonic() - start)
                status = Path(f"/proc/{server.process.pid}/status").read_text()
                peaks.append(int(status.partition("VmHWM:")[2].split()[0]) / 1024)
                await _check_migrated(server, store, count)
    start = time.monotonic()
    async with serve(trial, store=str(store), workers="0"):
        plain_start = time.monotonic() - start
    small, large = (total - plain_start for total in seconds)
    progress = (trial.folder / f"{full}.log").read_text().count("migrating the store")
    return sample(
        usage,
        migration_s=large,
        growth=large / small / 10,
        peak_mib=peaks[1],
        peak_growth=peaks[1] / peaks[0],
        log_mib=log_bytes / MIB,
        progress_lines=progress,
    )


def _write_old_store(path: Path, count: int) -> int:
    """Add copies of a session to a store that the release wrote. Returns their logs' size."""
    path.write_bytes(RELEASED_STORE.read_bytes())
    runs, outcomes, seq = [], [], 0
    for number in range(1, TURNS + 1):
        turn, first, ended = f"turn {number}", seq + 1, encode({"status": "completed", "value": 1})
        events = [("turn_started", encode({"input": "hello"}))]
        for kind, data in (
            *events,
            *[("output", encode("x" * RUN_BYTES))] * RUNS,
            ("turn_ended", ended),
        ):
            seq += 1
            runs.append((seq, seq * 700, encode([[seq, 1, kind, turn, data]])))
        outcome = {
            "data": ended,
            "digest": bytes(16),
            "first": first,
            "started": first,
            "last": seq,
        }
        outcomes.append((f"turn:{turn}".encode(), number, encode(outcome)))

    with contextlib.closing(sqlite3.connect(path)) as store, store:
        ((data,),) = store.execute("SELECT record FROM sessions WHERE tenant = ?", (b"acme",))
        record = decode(data) | {"tenant": "old", "head": seq, "remembered": TURNS}
        for key in keys(count):
            id, row = os.urandom(8).hex(), (b"old", key.encode())
            data = encode(record | {"key": key, "root": key, "id": id, "origin": id})
            store.execute(
                "INSERT INTO sessions VALUES (?, ?, ?, ?, 1, ?)", (*row, id, row[1], data)
            )
            store.execute("INSERT INTO parts VALUES (?, ?, ?)", (id, b"state", encode({"n": 1})))
            store.executemany(f"INSERT INTO events VALUES ('{id}', ?, ?, 0, ?)", runs)
            store.executemany(f"INSERT INTO memos VALUES ('{id}', ?, ?, ?)", outcomes)
    return count * sum(len(entries) for _, _, entries in runs)


async def _check_migrated(server: Server, store: Path, count: int) -> None:
    async with client_of(server.address, tenant="old") as client:
        session = await client.open(f"s{count - 1}", create=False)
        outputs = [output async for output in session.turn(f"turn {TURNS}").outputs()]
        require(outputs == ["x" * RUN_BYTES] * RUNS, "an old turn's outputs were lost")
    with contextlib.closing(sqlite3.connect(store)) as reader:
        for table, each_has in (("sessions", 1), ("turns", TURNS), ("inputs", TURNS)):
            ((rows,),) = reader.execute(f"SELECT count(*) FROM {table}")
            require(rows >= count * each_has, f"{table} were lost")
