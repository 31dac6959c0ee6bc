"""An agent's log records reach the host's logging whole."""

import asyncio
import logging
import os

import pytest

from remoor._log import Formatter
from tests.support.agents import script
from tests.support.checks import raises, run
from tests.support.waiting import until
from tests.worker.support import serving

in_a_worker = pytest.mark.parametrize("workers", [1])


def named(caplog, name):
    return [record for record in caplog.records if record.name == name]


@pytest.fixture
def records():
    """The records of the logger "chatty", which pytest does not get to see.

    pytest puts a test's log in its report. If that holds a lone surrogate, xdist cannot send the
    report, and ends the whole run.
    """
    records, logger = [], logging.getLogger("chatty")
    logger.addFilter(records.append)  # A filter that returns None keeps the record from handlers.
    yield records
    logger.removeFilter(records.append)


async def test_a_record_keeps_its_level_traceback_and_extras_and_names_its_turn(client, records):
    async def agent(turn):
        log = logging.getLogger("chatty")
        await asyncio.to_thread(log.debug, "looking for %d\udc80", 7, extra={"session": [1]})
        try:
            raise KeyError("the order")
        except KeyError:
            log.exception("not found")

    await run(await client.open("chat"), script(agent), id="first")
    debug, error = await until(lambda: records[1:] and records)
    assert (debug.levelname, debug.getMessage()) == ("DEBUG", "looking for 7\udc80")
    assert debug.session == [1]
    assert (error.levelname, error.funcName) == ("ERROR", "agent")
    assert "KeyError: 'the order'" in logging.Formatter().format(error)
    for record in (debug, error):
        assert (record.remoor_session, record.remoor_turn) == ("chat", "first")
        assert record.remoor_tenant == client.tenant


async def test_the_hosts_own_records_are_not_given_to_a_session(caplog):
    async def agent(turn):
        await turn.session.report(title="x")
        yield 1

    caplog.set_level("DEBUG", "remoor")
    async with serving(agent) as client:
        await run(await client.open(), None)
    assert caplog.records and not [r for r in caplog.records if hasattr(r, "remoor_session")]


async def test_an_agents_own_configuration_works_and_doubles_nothing(caplog, tmp_path):
    file = tmp_path / "own.log"

    def agent(turn):
        handlers = [logging.StreamHandler(), logging.FileHandler(file)]
        handlers[0].addFilter(lambda record: record.msg != "private")
        logging.basicConfig(level="INFO", format="%(message)s", handlers=handlers)
        for message in ("private", "public"):
            logging.getLogger("app").info(message)
        logging.getLogger("app").debug("too low")
        logging.getLogger("app").error("last words")
        os._exit(1)

    async with serving(agent, workers=1) as client:
        with raises("interrupted"):
            await run(await client.open(), None)
    assert file.read_text() == "private\npublic\nlast words\n"
    assert [record.message for record in named(caplog, "app")] == ["public", "last words"]
    assert "worker printed" not in caplog.text


@in_a_worker
async def test_a_flood_of_records_is_dropped_and_counted(client, caplog):
    async def agent(turn):
        for _ in range(20):
            logging.getLogger("chatty").info("x" * 2**20)

    await run(await client.open(), script(agent))
    notices = [int(text.split()[0]) for text in caplog.messages if "were dropped" in text]
    kept = len(named(caplog, "chatty"))
    caplog.clear()
    assert 0 < kept <= 8 and kept + sum(notices) == 20


def test_the_log_of_serve_keeps_an_agents_text_from_passing_for_another_record():
    record = logging.makeLogRecord(
        {"name": "app", "levelname": "INFO", "msg": "a\x1b[2J\n2030-01-01 ERROR forged"}
        | {"remoor_session": "chat", "remoor_tenant": "acme", "remoor_turn": "t"}
    )
    head, rest = Formatter().format(record).splitlines()
    assert head.endswith(r" INFO app: a\x1b[2J key='chat' tenant='acme' turn='t'")
    assert rest == "    2030-01-01 ERROR forged"


async def test_the_log_of_serve_names_the_session_and_turn_of_a_failure_once(client, caplog):
    async def agent(turn):
        turn.session.state["unsavable"] = object()
        raise KeyError("the order")

    with raises("failed"):
        await run(await client.open("chat"), script(agent), id="first")
    await until(lambda: "agent raised" in caplog.text and "state rolled back" in caplog.text)
    heads = [Formatter().format(record).splitlines()[0] for record in named(caplog, "remoor")]
    for event in ("agent raised", "state rolled back"):
        [head] = [head for head in heads if event in head]
        assert head.count(" key='chat'") == head.count(" turn='first'") == 1
