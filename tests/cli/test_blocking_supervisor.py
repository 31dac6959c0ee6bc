"""`remoor.blocking.Supervisor`, before its `with` and after it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import remoor.blocking
from tests.support.checks import raises
from tests.support.waiting import PATIENCE, block_until


def echo(turn):
    return turn.input


def test_a_thread_that_is_reading_when_the_supervisor_stops_gets_unavailable():
    seen = []

    def read(events):
        for event in events:
            seen.append(event.kind)

    with ThreadPoolExecutor(1) as pool:
        with remoor.blocking.Supervisor(echo) as supervisor:
            session = supervisor.connect().open()
            reading = pool.submit(read, session.events())
            session.submit(1)
            block_until(lambda: "turn_ended" in seen)
        with raises("unavailable"):
            reading.result(PATIENCE)


def test_using_it_too_soon_or_entering_it_twice_is_refused_and_costs_nothing():
    supervisor = remoor.blocking.Supervisor(echo)
    for call in (supervisor.connect, supervisor.stats, supervisor.wait):
        with raises("unavailable", match="not running"):
            call()
    with supervisor:
        with raises("invalid", match="runs once"), supervisor:
            pass
        assert supervisor.connect().open().submit(1).result() == 1
    assert not supervisor.ready


def test_threads_that_keep_calling_through_a_stop_are_all_refused():
    stopped, codes = threading.Event(), []

    def call(client):
        while True:
            try:
                client.sessions()
            except remoor.RemoorError as error:
                if stopped.is_set():
                    return codes.append(error.code)

    with remoor.blocking.Supervisor(echo) as supervisor:
        client = supervisor.connect()
        for _ in range(4):
            threading.Thread(target=call, args=[client], daemon=True).start()
    stopped.set()
    block_until(lambda: codes == ["unavailable"] * 4)
