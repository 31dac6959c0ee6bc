"""Values and state in running sessions, with a real worker process and a real store."""

import collections
import dataclasses
import json
import threading
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import httpx
import pytest

import remoor
import remoor.blocking
from tests.cli.running import User
from tests.support.checks import collect, first, raises, run
from tests.support.waiting import until


@dataclasses.dataclass
class Point:
    x: object


class Notebook:
    """Runs each input as a statement, and keeps references to parts of its state."""

    def __init__(self, session):
        self.session = session
        self.notes = session.state.setdefault("notes", [])
        self.tags = session.state.setdefault("index", {}).setdefault("tags", set())

    async def turn(self, turn):
        exec(turn.input, globals(), {"self": self, "state": self.session.state})
        return repr(self.session.state)


def state_of(text):
    return eval(text, {"Decimal": Decimal})


@pytest.fixture
async def client():
    policy = remoor.Policy(max_message_bytes=2**16)
    async with remoor.Supervisor(Notebook, policy=policy) as host, host.connect() as client:
        yield client


async def test_state_keeps_its_types_through_a_restart(tmp_path):
    results = []
    for statement in ("self.tags.add((1, Decimal('1.10')))", "pass"):
        host = remoor.Supervisor(Notebook, workers=1, store=tmp_path / "store.db")
        async with host, host.connect() as client:
            results.append(await run(await client.open("a"), statement))
    assert results == ["{'notes': [], 'index': {'tags': {(1, Decimal('1.10'))}}}"] * 2


async def test_types_that_change_are_named_in_one_warning_also_from_a_worker(caplog):
    def warnings():
        return [r.getMessage() for r in caplog.records if "will change" in r.getMessage()]

    async with remoor.Supervisor(Notebook, workers=1) as host, host.connect() as client:
        session = await client.open()
        for _ in range(3):
            await run(session, "self.notes.append(Point(1)); state['home'] = Path('/')")
        await run(session, "state['last'] = Point(2)")
        await until(lambda: any("last" in line for line in warnings()))
    one, other = warnings()
    assert all(word in one for word in ("notes", "Point", "home", "PosixPath"))
    assert "notes" not in other


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("state['db'] = threading.Lock()", r"state\['db'\] is of type _thread.lock"),
        ("self.notes.append({'n': 2**64})", r"state\['notes'\]\[2\]\['n'\] is an int"),
        ("self.tags.add(object())", r"state\['index'\]\['tags'\]\[\d\] is of type object"),
        ("state['log'] = 'x' * 2**16", r"max_message_bytes.*largest member.*state\['log'\]"),
        ("state['me'] = state", r"state\['me'\] contains itself"),
        ("self.session.state = []", "must stay a dict"),
        ("state['db'] = object(); 1 / 0", r"ZeroDivisionError.*state\['db'\]"),
    ],
)
async def test_a_bad_state_fails_one_turn_and_the_next_has_the_last_good_one(
    client, statement, error
):
    session = await client.open()
    await run(session, "self.notes.append('good')")
    with raises("failed", match=error):
        await run(session, f"self.notes.append('lost'); self.tags.add('lost'); {statement}")
    await run(session, "self.notes.append('later'); self.tags.add('later')")
    await session.reload()
    expected = {"notes": ["good", "later"], "index": {"tags": {"later"}}}
    assert state_of(await run(session, "pass")) == expected


async def test_a_rollback_of_the_first_turn_keeps_what_the_constructor_set_up(client):
    session = await client.open()
    with raises("failed"):
        await run(session, "state['db'] = object()")
    assert state_of(await run(session, "self.notes.append(1)"))["notes"] == [1]


async def test_a_rollback_leaves_the_agent_its_own_types(client):
    session = await client.open()
    await run(session, "state.update(at=Point(1), counts=collections.Counter(a=1))")
    with raises("failed"):
        await run(session, "state['counts']['a'] += 1; state['db'] = object()")
    result = await run(session, "state['counts']['b'] += 1")
    assert result.endswith("'at': Point(x=1), 'counts': Counter({'a': 1, 'b': 1})}")


SHARED = ["used by every session"]


async def test_a_rollback_does_not_change_an_object_that_the_failed_turn_brought_in(client):
    with raises("failed"):
        await run(await client.open(), "state.update(notes=SHARED, db=object())")
    assert SHARED == ["used by every session"]


async def test_a_save_that_fails_raises_in_the_agent_and_a_good_one_is_rolled_back_to():
    async def agent(turn):
        state = turn.session.state
        if turn.input == "spoil":
            state["saved"] = (1,)
            await turn.session.save()
            state.update(unsaved=2, db=threading.Lock())
            with raises("invalid", match=r"state\['db'\]"):
                await turn.session.save()
            await turn.emit("went on")
        return repr(state)

    async with remoor.Supervisor(agent) as host, host.connect() as client:
        session = await client.open()
        turn = await session.submit("spoil")
        assert (await first(turn, "output")).data == "went on"
        with raises("failed", match="db"):
            await turn.result()
        assert await run(session, None) == "{'saved': (1,)}"


async def test_objects_are_accepted_wherever_a_value_is():
    async def agent(turn):
        yield Path("output")
        answer = await turn.ask(Path("question"))
        yield collections.deque([turn.session.config, turn.input, answer])

    async with remoor.Supervisor(agent) as host, host.connect() as client:
        session = await client.open(config=Point(Path("config")))
        turn = await session.submit(Path("input"))
        question = (await first(turn, "question")).data
        assert question["value"] == "question"
        await session.answer(question["id"], Path("answer"))
        outputs = await collect(session.turn(turn.id).outputs())
        assert outputs == ["output", [{"x": "config"}, "input", "answer"]]


async def returns_objects(turn):
    at = datetime(2024, 5, 6, tzinfo=UTC)
    return {"at": at, at: Point(Path("a")), (1, 2): {Decimal("1.10")}, "data": bytearray(b"hi")}


AS_JSON = {
    "at": "2024-05-06T00:00:00Z",
    "2024-05-06T00:00:00Z": {"x": "a"},
    "[1,2]": ["1.10"],
    "data": "aGk=",
}


async def test_objects_arrive_as_json_over_http():
    host = remoor.Supervisor(returns_objects, listen="http://127.0.0.1:0", auth={"t": "default"})
    async with host, host.connect() as client:
        turn = await (await client.open("a")).submit(None)
        async with httpx.AsyncClient(headers={"authorization": "Bearer t"}) as http:
            reply = await http.get(f"{host.addresses[0]}/v1/sessions/a/turns/{turn.id}?wait=30")
    assert reply.json()["value"] == AS_JSON


def test_objects_arrive_as_json_on_the_command_line(socket_folder):
    with User(socket_folder) as user:
        address = f"ipc://{socket_folder}/s.sock"
        user.env["REMOOR_ADDRESS"] = address
        with remoor.blocking.Supervisor(returns_objects, listen=address):
            printed = user.run("send", "a", "hello").stdout
    assert json.loads(printed.replace("[1, 2]", "[1,2]")) == AS_JSON
