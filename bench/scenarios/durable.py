"""Durable steps, and what waiting turns and schedules cost while they wait and when they wake."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import remoor
from bench.agent import chat as ordinary_chat
from bench.results import Sample, sample
from bench.scenarios import in_ms, keys, timed
from bench.systems.remoor import client_of, serve
from bench.trial import Server, Trial, background, each, until
from bench.verify import require
from remoor.supervisor.store.schema import CONTENTS

AT_ONCE = 20
RECORDS = 100
WEEK = 7 * 86400
BATCHES = 10
"""One batch of the stored sessions is really made, and the others are copies of its rows."""

chat = remoor.durable(ordinary_chat)


async def double(number: int) -> int:
    return 2 * number


@remoor.durable
async def agent(turn: remoor.AgentTurn) -> Any:
    """Does what the input has of these, in this order: `steps`, `ask`, `note` and `emit`."""
    job = turn.input
    total = sum([await turn.step("double", double, n) for n in range(job.get("steps", 0))])
    if "ask" in job:
        await turn.ask(job["ask"])
    if "note" in job:
        with open(job["note"], "a") as file:
            file.write(f"{turn.session.key} {time.time()}\n")
    if "emit" in job:
        await turn.emit(turn.attempt)
    return total


@contextlib.asynccontextmanager
async def _serving(
    trial: Trial, *flags: str, store: str = "store", **options: str
) -> AsyncIterator[tuple[Server, remoor.Client]]:
    path = str(trial.folder / f"{store}.db")
    async with (
        serve(trial, *flags, agent=f"{__name__}:agent", store=path, **options) as server,
        client_of(server.address) as client,
    ):
        yield server, client


# Steps.


async def steps(trial: Trial) -> Sample:
    if trial.order.system == "dbos":
        from bench.systems.dbos import steps as start
    else:
        start = _remoor_steps
    async with start(trial, AT_ONCE) as run:

        async def per_second(turns: int, count: int) -> float:
            began = time.perf_counter()
            totals = await asyncio.gather(*(run(number, count) for number in range(turns)))
            require(totals == [count * (count - 1)] * turns, "a step gave a wrong result")
            return turns * count / (time.perf_counter() - began)

        await per_second(AT_ONCE, 2)
        with trial.measure() as usage:
            one = await per_second(1, trial.size(1000))
            twenty = await per_second(AT_ONCE, trial.size(100))
    return sample(usage, one_per_s=one, twenty_per_s=twenty)


@contextlib.asynccontextmanager
async def _remoor_steps(
    trial: Trial, at_once: int
) -> AsyncIterator[Callable[[int, int], Awaitable[int]]]:
    async with _serving(trial, "--fsync") as (_, client):
        sessions = [await client.open(key) for key in keys(at_once)]

        async def run(number: int, count: int) -> Any:
            return await (await sessions[number].submit({"steps": count})).result()

        yield run


# Waiting.


async def _suspend(session: remoor.Session, **job: Any) -> str:
    """Start the turn "t", and return its question's id once it is suspended."""
    question = ""
    async for event in await session.submit({"ask": "go on?", **job}, id="t"):
        if event.kind == "question":
            question = event.data["id"]
        elif event.kind == "turn_suspended":
            break
    return question


async def stored_turns(trial: Trial) -> Sample:
    return await _stored(trial, _suspend, lambda info: info.state == "waiting")


async def stored_schedules(trial: Trial) -> Sample:
    return await _stored(
        trial, lambda session: session.schedule({}, every=WEEK), lambda info: bool(info.schedules)
    )


async def _stored(
    trial: Trial,
    prepare: Callable[[remoor.Session], Awaitable[object]],
    waits: Callable[[remoor.SessionInfo], bool],
) -> Sample:
    """With a worker for each session, every agent that ran would be one more process."""
    names = keys(trial.size(100_000 // BATCHES), "batch0-")
    async with _serving(trial, store="full", grace="0", suspend_after="0") as (_, client):

        async def add(key: str) -> None:
            async with await client.open(key) as session:
                await prepare(session)

        await each(names, add)
    _copy_sessions(trial.folder / "full.db")
    seconds: dict[str, list[float]] = {"empty": [], "full": []}
    usages, last_copy = {}, f"batch{BATCHES - 1}-{len(names) - 1}"
    for store in ("empty", "full") * 5:
        began = time.perf_counter()
        async with _serving(trial, store=store, workers="per-session") as (_, client):
            await client.sessions(limit=1)
            seconds[store].append(time.perf_counter() - began)
            with trial.measure() as usages[store]:
                await asyncio.sleep(trial.seconds(1))
            for key in (names[0], last_copy) if store == "full" else ():
                require(waits(await client.inspect(key)), "a stored session no longer waits")
    empty, full = usages["empty"], usages["full"]
    return sample(
        full,
        more_processes=len(full.processes) - len(empty.processes),
        more_mib=full.of("server").rss_mib - empty.of("server").rss_mib,
        start_growth=statistics.median(seconds["full"]) / statistics.median(seconds["empty"]),
    )


def _copy_sessions(store: Path) -> None:
    """A copy's key and id are as long as its original's, so they can be replaced in any value."""
    tables = {"sessions": "id", **dict.fromkeys(["inbox", *CONTENTS], "session")}
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        for (id,) in database.execute("SELECT id FROM sessions").fetchall():
            new_ids = {f"batch{number}": os.urandom(8).hex() for number in range(1, BATCHES)}
            for table, column in tables.items():
                rows = database.execute(f"SELECT * FROM {table} WHERE {column} = ?", [id])
                for row, (batch, new_id) in itertools.product(rows, new_ids.items()):
                    copy = [_replace(_replace(v, id, new_id), "batch0", batch) for v in row]
                    database.execute(
                        f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", copy
                    )


def _replace(value: object, old: str, new: str) -> object:
    if isinstance(value, bytes):
        return value.replace(old.encode(), new.encode())
    return new if value == old else value


# Waking.


async def resume(trial: Trial) -> Sample:
    """Both times include the `open`, which for the suspended turn loads its session."""
    questions, resumes, firsts = {}, [], []
    async with _serving(trial, suspend_after="0") as (_, client):
        for key in keys(trial.size(100)):
            async with await client.open(key) as session:
                questions[key] = await _suspend(session, steps=RECORDS, emit=True)

    async def answer(key: str) -> None:
        session = await client.open(key)
        await session.answer(questions[key], True)
        output = await anext(e.data async for e in session.events() if e.kind == "output")
        require(output == 2, "the turn was not resumed in a second attempt")

    async def first_turn(key: str) -> None:
        await (await (await client.open(key)).submit({"emit": True})).result()

    async with _serving(trial) as (_, client):
        with trial.measure() as usage:
            for key in questions:
                for work, times in ((answer(key), resumes), (first_turn(f"new {key}"), firsts)):
                    times.append(await timed(work))
                    await asyncio.sleep(0.01)
    ratio = statistics.median(resumes) / statistics.median(firsts)
    return sample(usage, of_first_turn=ratio, **in_ms(resumes))


async def due(trial: Trial) -> Sample:
    names, notes, delays = keys(trial.size(10_000)), trial.folder / "fired", []
    notes.touch()
    async with _serving(trial, grace="0") as (_, client):
        sessions = {}

        async def open_(key: str) -> None:
            sessions[key] = await client.open(key)

        async def schedule(number: int) -> None:
            async with sessions.pop(names[number]) as session:
                await session.schedule({"note": str(notes)}, at=start + number / len(names))

        # The time that the opens take says how far ahead the schedules must be.
        start = 2.5 * await timed(each(names, open_)) + 4 + time.time()
        await each(range(len(names)), schedule)

    async def run_quiet_turns() -> None:
        while True:
            began = time.perf_counter()
            await (await quiet.submit({})).result()
            delays.append(time.perf_counter() - began)
            await asyncio.sleep(0.01)

    async def all_have_fired() -> bool:
        await asyncio.sleep(0.2)
        return notes.read_bytes().count(b"\n") >= len(names)

    async with _serving(trial) as (_, client):
        quiet = await client.open("quiet")
        await (await quiet.submit({})).result()
        require(time.time() < start, "the schedules were due before the supervisor was ready")
        await asyncio.sleep(start - time.time())
        with trial.measure() as usage:
            async with background(run_quiet_turns()):
                await until(all_have_fired)
        require(not any(info.schedules for info in await client.sessions()), "a schedule is left")
    fired = [line.split() for line in notes.read_text().splitlines()]
    require(sorted(key for key, _ in fired) == sorted(names), "a schedule did not fire once")
    last = max(float(at) for _, at in fired) - start
    return sample(usage, last_s=last, max_ms=max(delays) * 1e3, **in_ms(delays))
