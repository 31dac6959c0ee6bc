"""A step's outcome is recorded, and a later attempt gets it without the call."""

import asyncio
import dataclasses
import datetime
import decimal
import threading

import msgspec
import pydantic
import pytest

import remoor
from remoor._worker.durable import records
from tests.support.checks import raises, run


async def test_a_finished_step_does_not_run_again_and_one_under_way_does(rig):
    async def agent(turn):
        async def second():
            rig.call("second")
            await rig.crash_point(turn)
            return 2

        first = await turn.step("first", rig.call, "first", result=1)
        return [first, await turn.step("second", second), turn.attempt]

    turn = await rig.submit(agent)
    await rig.crash()
    assert await turn.result() == [1, 2, 2]
    assert rig.calls == ["first", "second", "second"]
    assert await rig.events("turn_resumed") == [{"attempt": 2, "withdrawn": []}]
    assert len(await rig.events("turn_started")) == 1


async def test_a_plain_class_runs_its_steps_on_its_own_thread_and_is_made_afresh(rig):
    async def on_the_loop():
        return rig.call("async step", "from the loop")

    class Agent:
        def __init__(self, session):
            self.thread = rig.call("made", threading.get_ident())

        def turn(self, turn):
            same = turn.step(
                "plain", lambda: rig.call("plain", threading.get_ident() == self.thread)
            )
            other = turn.step("async", on_the_loop)
            rig.plain_crash_point(turn)
            return [same, other]

    turn = await rig.submit(Agent)
    await rig.crash()
    assert await turn.result() == [True, "from the loop"]
    assert rig.calls == ["made", "plain", "async step", "made"]


async def test_steps_are_matched_by_name_and_count_so_new_code_may_add_some(rig):
    async def agent(turn):
        if turn.attempt > 1:
            await turn.step("new", rig.call, "new")
        names = "abab" if turn.attempt == 1 else "bbaa"
        got = [await turn.step(name, rig.call, name, len(rig.calls)) for name in names]
        await rig.crash_point(turn)
        return got

    turn = await rig.submit(agent)
    await rig.crash()
    assert await turn.result() == [1, 3, 0, 2]
    assert rig.calls == [*"abab", "new"]


async def test_nested_and_concurrent_steps_keep_their_own_records(rig):
    async def agent(turn):
        async def branch(name):
            inner = await turn.step("inner", rig.call, name, name.upper())
            if name == "b":
                await asyncio.shield(finished_a)
                await rig.crash_point(turn)
            return inner

        finished_a = asyncio.ensure_future(turn.step("a", branch, "a"))
        return await asyncio.gather(finished_a, turn.step("b", branch, "b"))

    turn = await rig.submit(agent)
    await rig.crash()
    assert await turn.result() == ["A", "B"]
    assert sorted(rig.calls) == ["a", "b"]


async def test_one_name_in_two_overlapping_tasks_is_refused_with_advice(rig):
    async def agent(turn):
        async def early():
            await turn.step("fetch", rig.call, "early")
            fetched.set()
            await refused.wait()

        fetched, refused = asyncio.Event(), asyncio.Event()
        task = asyncio.create_task(early())
        await fetched.wait()
        with raises("invalid", match="put the item in the name"):
            await turn.step("fetch", rig.call, "late")
        refused.set()
        await task
        await asyncio.gather(*(turn.step("get", asyncio.sleep, 0) for _ in range(2)))

    with raises("failed", match="step name 'get' at once"):
        await (await rig.submit(agent)).result()
    assert rig.calls == ["early"]


async def test_one_name_may_pass_from_task_to_task_and_from_thread_to_thread(rig):
    async def agent(turn):
        await turn.step("x", rig.call, 0)
        await asyncio.wait_for(asyncio.create_task(turn.step("x", rig.call, 1)), 30)
        await asyncio.to_thread(turn.step, "x", rig.call, 2)
        await turn.step("x", rig.call, 3)
        await rig.crash_point(turn)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    assert rig.calls == [0, 1, 2, 3]


@dataclasses.dataclass
class Order:
    total: decimal.Decimal
    items: tuple[str, ...]


class Point(msgspec.Struct):
    x: int


class Receipt(pydantic.BaseModel):
    paid_at: datetime.datetime = pydantic.Field(alias="paidAt")


NOON = datetime.datetime(2030, 1, 1, 12)


def order() -> Order:
    return Order(decimal.Decimal("1.10"), ("tea",))


async def points() -> "list[Point] | None":
    return [Point(1)]


def receipt() -> Receipt:
    return Receipt(paidAt=NOON)


def kept_types():
    return {"set": {1}, "tuple": (1, 2), "when": NOON}


async def test_a_result_has_the_same_type_in_every_attempt(rig):
    async def agent(turn):
        functions = (order, points, receipt, kept_types)
        rig.calls.append([await turn.step(fn.__name__, fn) for fn in functions])
        await rig.crash_point(turn)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    assert rig.calls == [[order(), [Point(1)], receipt(), kept_types()]] * 2


class Declined(Exception):
    def __init__(self, *, status, response):
        super().__init__()
        self.status, self.response = status, response

    def __str__(self):
        return f"{self.status} from {self.response.name}"


def declined():
    raise Declined(status=402, response=threading.current_thread())


async def in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.to_thread(int, "x"))


def not_an_order():
    return Receipt.model_validate({})


@pytest.mark.parametrize(
    ("fn", "kind", "attributes"),
    [
        (declined, Declined, {"status": 402}),
        (lambda: open("/no/such"), FileNotFoundError, {"errno": 2, "filename": "/no/such"}),  # noqa: SIM115
        (lambda: {}["key"], KeyError, {"args": ("key",)}),
        (in_a_group, ExceptionGroup, {}),
        (
            not_an_order,
            remoor.StepError,
            {"type_name": "pydantic_core._pydantic_core.ValidationError"},
        ),
        (object, remoor.RemoorError, {"code": "invalid"}),
    ],
    ids=["custom", "OSError", "KeyError", "group", "cannot be copied", "cannot be stored"],
)
async def test_an_exception_is_recorded_and_is_the_same_in_every_attempt(rig, fn, kind, attributes):
    caught = []

    async def agent(turn):
        try:
            await turn.step("fails", lambda: rig.call("ran") or fn())
        except Exception as exc:
            caught.append(exc)
        await rig.crash_point(turn)

    turn = await rig.submit(agent)
    await rig.crash()
    await turn.result()
    first, later = caught
    assert rig.calls == ["ran"]
    assert isinstance(first, kind) and isinstance(later, kind)
    assert str(first) == str(later) != ""
    for name, value in attributes.items():
        assert getattr(first, name) == getattr(later, name) == value
    if kind is ExceptionGroup:
        assert [type(member) for member in later.exceptions] == [ValueError]


async def test_a_step_key_is_the_same_in_every_attempt_and_differs_everywhere_else(rig):
    async def agent(turn):
        async def note_key(crash):
            rig.calls.append(turn.step_key)
            if crash:
                await rig.crash_point(turn)

        assert turn.step_key is None
        if not turn.resumed_from:
            await turn.step("x", note_key, False)
            await turn.step("x", note_key, False)
            await turn.checkpoint(True)
        await turn.step("x", note_key, turn.input)

    turn = await rig.submit(agent, True)
    await rig.crash()
    await turn.result()
    assert rig.calls[2] == rig.calls[3]
    await run(rig.session, False)
    await rig.session.close()
    await run(await rig.client.open("s"), False, id="t")
    assert len(set(rig.calls)) == len(rig.calls) - 1 == 9


async def test_a_step_that_runs_again_finds_the_same_child_and_turn(rig):
    async def agent(turn):
        if turn.input == "child":
            return rig.call("child ran", 42)

        async def delegate():
            child = await turn.session.client.open(parent=turn.session.key)
            result = await (await child.submit("child")).result()
            await rig.crash_point(turn)
            return result

        return await turn.step("delegate", delegate)

    turn = await rig.submit(agent, "parent")
    await rig.crash()
    assert await turn.result() == 42
    assert rig.calls == ["child ran"]
    assert len((await rig.info()).children) == 1


async def test_each_attempt_starts_from_the_state_of_the_turns_start_or_last_checkpoint(rig):
    async def agent(turn):
        state = turn.session.state
        rig.calls.append((turn.resumed_from, state.get("n", 0)))
        state["n"] = state.get("n", 0) + 1
        await turn.session.save()
        await rig.crash_point(turn, 1)
        if turn.attempt == 2:
            await turn.checkpoint({"at": (1, 2)})
        state["n"] += 10
        await turn.session.save()
        await rig.crash_point(turn, 2)
        return state["n"]

    turn = await rig.submit(agent)
    await rig.crash()
    await rig.crash()
    assert await turn.result() == 12
    assert rig.calls == [(None, 0), (None, 0), ({"at": (1, 2)}, 1)]


async def test_a_checkpoint_is_refused_while_a_step_is_under_way(rig):
    async def agent(turn):
        await turn.step("outer", turn.checkpoint, 1)

    with raises("failed", match="invalid: checkpoint"):
        await (await rig.submit(agent)).result()


async def test_beyond_the_limit_of_records_a_step_is_not_called_until_a_checkpoint(
    rig, monkeypatch
):
    monkeypatch.setattr(records, "MAX_RECORDS", 3)

    async def agent(turn):
        with raises("capacity", match="checkpoint"):
            for n in range(4):
                await turn.step("x", rig.call, n)
        await turn.checkpoint(None)
        await turn.step("x", rig.call, "after")

    await (await rig.submit(agent)).result()
    assert rig.calls == [0, 1, 2, "after"]


async def test_a_long_history_is_read_back_whole(rig):
    async def agent(turn):
        async def large(n):
            return rig.call(n, bytes([n]) * 300_000)

        blobs = await asyncio.gather(*(turn.step(f"blob {n}", large, n) for n in range(40)))
        await rig.crash_point(turn)
        return [blob[-1] for blob in blobs]

    turn = await rig.submit(agent)
    await rig.crash()
    assert await turn.result() == rig.calls == list(range(40))


async def test_a_cancelled_turn_may_run_a_step_to_clean_up(rig):
    async def agent(turn):
        try:
            await turn.ask("?")
        finally:
            await turn.step("undo", rig.call, "undo")

    turn = await rig.submit(agent)
    await rig.question()
    await turn.cancel()
    with raises("cancelled"):
        await turn.result()
    assert rig.calls == ["undo"]


async def test_in_an_ordinary_turn_a_step_only_calls_and_a_checkpoint_only_saves(rig):
    async def agent(turn):
        if turn.input == "read":
            return turn.session.state
        marker = object()
        assert await turn.step("x", lambda: marker) is marker
        turn.session.state["saved"] = True
        await turn.checkpoint(marker)
        return await rig.crash_point(turn)

    await rig.start(agent)
    turn = await rig.session.submit("write")
    await rig.crash()
    with raises("interrupted"):
        await turn.result()
    assert await run(rig.session, "read") == {"saved": True}


async def test_marking_an_agent_leaves_the_original_ordinary(rig):
    async def agent(turn):
        await rig.crash_point(turn)

    await rig.start({"plain": agent, "marked": remoor.durable(attempts=2)(agent)})
    turn = await rig.session.submit(None)
    await rig.crash()
    with raises("interrupted"):
        await turn.result()
    turn = await (await rig.client.open("m", agent="marked")).submit(None)
    await rig.crash("m")
    assert await turn.result() is None


@pytest.mark.parametrize("arguments", [{"agent": 3}, {"attempts": 0}, {"attempts": True}])
def test_durable_refuses_what_it_cannot_use(arguments):
    with raises("invalid"):
        remoor.durable(**arguments)
