"""Giving up on a wait loses no event, and frees what the wait held."""

import asyncio
import contextlib
import signal
import threading

import pytest

import remoor.blocking
from remoor._client.client import Client
from remoor._client.connection import Connection
from remoor._link.channel import MemoryChannel
from remoor._link.link import Link
from remoor.protocol import client as c
from tests.support.agents import Scripted, forever, script
from tests.support.checks import collect, kinds, raises, run
from tests.support.waiting import block_until, until


def pausing(gate):
    async def agent(turn):
        await turn.emit("first")
        await gate.wait()
        await turn.emit("second")

    return script(agent)


async def give_up_on(awaitable):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(awaitable, 0.001)


async def test_outputs_go_on_after_a_wait_timed_out(client, gate):
    outputs = (await (await client.open()).submit(pausing(gate))).outputs()
    assert await anext(outputs) == "first"
    for _ in range(3):
        await give_up_on(anext(outputs))
    gate.open()
    assert await collect(outputs) == ["second"]


async def test_the_events_of_a_session_and_of_a_turn_go_on_after_a_wait_timed_out(client, gate):
    session = await client.open()
    of_session = session.events()
    await give_up_on(anext(of_session))
    of_turn = aiter(await session.submit(pausing(gate)))
    assert kinds([await anext(of_turn), await anext(of_turn)]) == ["turn_started", "output"]
    await give_up_on(anext(of_turn))
    gate.open()
    assert kinds(await collect(of_turn)) == ["output", "turn_ended"]
    await session.close()
    assert [event.seq for event in await collect(of_session)] == [1, 2, 3, 4, 5]


async def test_no_event_is_lost_whichever_pass_of_the_loop_a_wait_is_cancelled_in(client):
    session = await client.open()
    events, seen, cancelled = session.events(), [], []
    for passes in range(40):
        waiting = asyncio.ensure_future(anext(events))
        running = asyncio.create_task(run(session, "hello"))
        for _ in range(passes):
            await asyncio.sleep(0)
        cancelled.append(waiting.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            seen.append(await waiting)
        await running
        while len(seen) < 3 * (passes + 1):
            seen.append(await anext(events))
    assert [event.seq for event in seen] == list(range(1, 121))
    assert cancelled[2] and not cancelled[-1], "the passes did not span the event's arrival"


async def test_a_cancelled_task_that_was_iterating_does_not_slow_the_agent(client):
    async def flood(turn):
        for _ in range(100):
            await turn.emit(bytes(32 * 1024))

    async def follow():
        async for _ in session.events():
            started.set()

    session, started = await client.open(), asyncio.Event()
    following = asyncio.create_task(follow())
    await run(session, script(flood))
    assert started.is_set()
    following.cancel()
    await asyncio.wait([following])  # The task is kept, and so is its traceback.
    assert await run(session, script(flood)) is None


async def test_an_iterator_ends_after_an_error_or_a_close_and_serves_one_task_at_a_time(client):
    session = await client.open()
    turn = await session.submit(script(forever))
    outputs, closed = turn.outputs(), turn.outputs()
    waiting = asyncio.ensure_future(anext(closed, "end"))
    await asyncio.sleep(0)
    with pytest.raises(RuntimeError, match="another task"):
        await anext(closed)
    await closed.aclose()
    assert await waiting == "end"

    await turn.cancel()
    with raises("cancelled"):
        await anext(outputs)
    assert await collect(outputs) == []
    events = aiter(turn)
    assert (await events.asend(None)).turn == turn.id
    with pytest.raises(KeyError):
        await events.athrow(KeyError)
    assert await collect(events) == []


def test_blocking_outputs_go_on_after_a_signal_interrupted_the_wait(gate):
    def interrupt(*_):
        raise TimeoutError

    def interrupt_the_wait():
        block_until(lambda: outputs._pending)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    with remoor.blocking.Supervisor(Scripted) as server, server.connect() as client:
        outputs = client.open().submit(pausing(gate)).outputs()
        assert next(outputs) == "first"
        previous = signal.signal(signal.SIGUSR1, interrupt)
        try:
            threading.Thread(target=interrupt_the_wait).start()
            with pytest.raises(TimeoutError):
                next(outputs)
        finally:
            signal.signal(signal.SIGUSR1, previous)
        gate.open()
        assert list(outputs) == ["second"]


@pytest.fixture
async def unanswered():
    """A session on a supervisor that answers no request about it, and the requests that it got."""
    requests = []
    ours, theirs = MemoryChannel.pair()

    def serve(message):
        if isinstance(message, c.Hello):
            link.send(c.Welcome(1, "epoch", "store", "default", 1000, None, None))
        elif isinstance(message, c.Open):
            id = "0" * 16
            link.send(c.Opened(message.id, message.handle, "key", id, id, True, 0, 0, None, None))
        else:
            requests.append(message)

    async def dial():
        return theirs

    link = Link(ours, c.FROM_CLIENT, serve, lambda why: None)
    async with Client(Connection(dial)) as client:
        yield await client.open(), requests


@pytest.mark.parametrize("call", ["result", "status", "submit"])
async def test_a_cancelled_call_is_withdrawn_under_its_own_id(unanswered, call):
    session, requests = unanswered
    turn = session.turn("long")
    calls = {"result": turn.result, "status": turn.status, "submit": lambda: session.submit(1)}
    calling = asyncio.create_task(calls[call]())
    [request] = await until(lambda: requests)
    calling.cancel()
    assert await until(lambda: requests[1:]) == [c.Unread(request.id, False, request.handle)]
    assert not session._handle.pending and not session._connection.replies


async def test_a_shared_wait_for_a_result_is_withdrawn_when_the_last_waiter_leaves(unanswered):
    session, requests = unanswered
    turn = session.turn("long")
    first, last = (asyncio.create_task(turn.result()) for _ in range(2))
    await until(lambda: requests)
    first.cancel()
    await asyncio.wait([first])
    marker = asyncio.create_task(session.cancel())
    await until(lambda: requests[1:])
    last.cancel()
    await until(lambda: requests[2:])
    assert [type(request) for request in requests] == [c.Await, c.Cancel, c.Unread]
    marker.cancel()


async def test_more_abandoned_waits_than_a_session_has_room_for_leave_room(client):
    session = await client.open()
    running = await session.submit(script(forever))
    for _ in range(5):
        waits = [asyncio.create_task(session.turn(running.id).result()) for _ in range(1000)]
        await asyncio.sleep(0)
        await running.status()  # Its reply comes after the session has taken those requests.
        assert all(wait.cancel() for wait in waits), "a wait was refused"
        await asyncio.wait(waits)
        await running.status()
    await session.cancel()
    with raises("cancelled"):
        await session.turn(running.id).result()
