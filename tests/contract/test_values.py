"""Values: what travels, how it is copied, and what is refused."""

import dataclasses
import math

import msgspec

from tests.contract.rig import SMALL_MESSAGE, remote, tight_limits
from tests.support.agents import WHO, script
from tests.support.checks import collect, history, raises, run

VALUES = [
    *(None, True, False, 0, -(2**63), 2**64 - 1, 1.5, math.inf),
    *("", "naïve \x00 🦉", b"", b"\xff\xfe", [], {}, {"a": [1, {"b": None}]}, {1: "int key"}),
]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


async def test_every_kind_of_value_arrives_as_it_left(rig):
    session = await rig.open(config=VALUES)
    for value in [*VALUES, nested(128)]:
        turn = await session.submit(value)
        assert repr(await collect(turn.outputs())) == repr([value])
        assert repr(await turn.result()) == repr(value)
    assert (await run(session, WHO))["config"] == (await rig.info()).config == VALUES


async def test_dataclasses_and_structs_arrive_as_dicts(rig):
    @dataclasses.dataclass
    class Point:
        x: int

    class Size(msgspec.Struct):
        width: int

    assert await run(await rig.open(), [Point(1), Size(2)]) == [{"x": 1}, {"width": 2}]


async def test_values_are_copied_and_never_shared(rig):
    async def agent(turn):
        growing = [1]
        await turn.emit(growing)
        growing.append(2)
        turn.emit_nowait(growing)
        growing.append(3)
        turn.session.config["tools"].append("by the agent")

    config = {"tools": []}
    session = await rig.open(config=config)
    config["tools"].append("by the client")
    turn = await session.submit(script(agent))
    outputs = await collect(turn.outputs())
    assert outputs == [[1], [1, 2]]
    outputs[0].append("by a reader")
    assert await collect(session.turn(turn.id).outputs()) == [[1], [1, 2]]
    assert (await rig.info()).config == {"tools": []}


async def test_an_output_that_cannot_be_encoded_fails_its_turn_and_names_the_type(rig):
    async def emits(turn):
        await turn.emit("fine")
        await turn.emit({"deep": [complex(1, 2)]})

    async def emits_nowait(turn):
        turn.emit_nowait(complex(1, 2))

    async def returns(_turn):
        return complex(1, 2)

    session = await rig.open()
    for function in (emits, emits_nowait, returns):
        with raises("failed", match="complex"):
            await run(session, script(function))
    assert await run(session, "still here") == "still here"


async def test_an_input_that_cannot_be_encoded_is_refused_and_nothing_happens(rig):
    loop = []
    loop.append(loop)
    session = await rig.open()
    for value in (object(), 2**64, "\udc80"):
        with raises("invalid"):
            await session.submit(value)
    for value in (nested(129), nested(100_000), loop):
        with raises("too_large"):
            await session.submit(value)
    assert await history(session) == []


@tight_limits
async def test_a_value_over_the_limit_is_refused_wherever_it_is_given(rig):
    huge = bytes(SMALL_MESSAGE + 1)
    session = await rig.open()
    for call in (
        lambda: session.submit(huge),
        lambda: session.reconfigure(huge),
        lambda: session.report(title=huge),
        lambda: session.answer("q", huge),
        lambda: rig.open("other", config=huge),
    ):
        with raises("too_large"):
            await call()
    assert await rig.keys() == [session.key]

    async def emits(turn):
        await turn.emit(bytes(SMALL_MESSAGE + 1))

    with raises("failed", match="max_message_bytes"):
        await run(session, script(emits))
    assert await run(session, huge[:-16]) == huge[:-16]


@remote
@tight_limits
async def test_a_message_that_is_too_large_is_not_sent_again_after_a_reconnect(rig):
    client, proxy = await rig.proxied()
    session = await client.open()
    with raises("too_large"):
        await session.submit(bytes(2 * SMALL_MESSAGE))
    assert proxy.accepted == 1
    sent = proxy.sent
    for _ in range(2):
        proxy.cut()
        assert await history(session) == []
    assert proxy.sent - sent < SMALL_MESSAGE
