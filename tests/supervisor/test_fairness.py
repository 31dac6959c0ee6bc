"""One tenant's load is spread over passes of the loop, and other tenants are served in between."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest

import remoor
from remoor._fair_queue import FairQueue
from remoor._link.channel import MemoryChannel
from remoor._link.link import Link
from remoor.actors import runtime, storage
from remoor.actors.messages import Disconnected
from remoor.actors.session.actor import SessionActor
from remoor.protocol import client as c
from remoor.protocol import values
from remoor.protocol.link import VERSION, Codec
from remoor.protocol.policy import MIB
from remoor.supervisor.store.query_queue import QueryQueue
from remoor.supervisor.transport import backlog, frontend
from tests.support.checks import raises, run
from tests.support.waiting import until
from tests.support.work import per_pass


async def echo(turn):
    return turn.input


def supervise(store=None, **policy):
    return remoor.Supervisor(echo, store=store, policy=remoor.Policy(drain=0, **policy))


def test_a_fair_queue_keeps_each_owners_order_and_takes_owners_in_turn():
    queue = FairQueue()
    for item in ["a1", "a2", "a3", "b1", "c1", "b2"]:
        queue.add(item[0], item)
    assert [queue.pop() for _ in range(6)] == ["a1", "b1", "c1", "a2", "b2", "a3"]
    assert not queue and not list(queue)


def test_a_slice_and_a_pass_end_when_their_time_is_up():
    class Slow(runtime.Actor):
        def on_receive(self, message):
            handled.append(message)

    handled = []
    dispatcher = runtime.Dispatcher(Mock(), lambda: len(handled) * runtime.SLICE_SECONDS)
    for name in "abc":
        actor = Slow(dispatcher)
        for _ in range(10):
            actor.tell(name)
    dispatcher.run()
    assert handled == ["a", "b"]


class Timed:
    """A dispatcher whose loop and time the test moves. A message is the seconds that it takes."""

    def __init__(self):
        self.now, self.handled, self.timers, self._soon = 0, [], [], []
        self.dispatcher = runtime.Dispatcher(self, lambda: self.now)

    def call_soon(self, callback):
        self._soon.append(callback)

    def call_later(self, delay, callback):
        self.timers.append((delay, callback))

    def send(self, tenant, *costs):
        actor = runtime.Actor(self.dispatcher)
        actor.tenant, actor.on_receive = tenant, lambda cost: self._handle(tenant, cost)
        for cost in costs:
            actor.tell(cost)

    def _handle(self, tenant, cost):
        self.now += cost
        self.handled.append(tenant)

    def settle(self):
        while self._soon:
            self._soon.pop(0)()


def test_a_flood_rests_while_a_lighter_tenant_is_active():
    timed, cost = Timed(), runtime.PASS_SECONDS
    timed.send("quiet", 1e-5)
    timed.send("loud", cost, cost)
    timed.settle()
    timed.send("loud", 0)
    timed.send("quiet", 1e-5)
    timed.settle()
    assert timed.handled == ["quiet", "loud", "quiet"]
    assert timed.timers[0][0] == pytest.approx(cost * runtime.REST_FACTOR)
    while timed.timers:
        timed.timers.pop()[1]()
        timed.settle()
    assert timed.handled.count("loud") == 3 and not timed.dispatcher.has_resting_tenants


@pytest.mark.parametrize("tenants", [["one"], ["one", "another"], ["one", None]])
def test_nobody_rests_without_a_lighter_tenant(tenants):
    timed = Timed()
    for tenant in tenants:
        timed.send(tenant, *[runtime.PASS_SECONDS] * 10)
    timed.settle()
    assert len(timed.handled) == 10 * len(tenants) and not timed.timers


def test_a_long_stall_is_followed_by_a_rest_even_beside_a_busier_tenant():
    timed = Timed()
    timed.dispatcher.charge("busy", 10 * runtime.STALL_SECONDS)
    timed.dispatcher.charge("stalling", runtime.STALL_SECONDS)
    timed.send("stalling", 0)
    timed.send("busy", 0)
    timed.settle()
    assert timed.handled == ["busy"]


def test_a_load_does_not_wait_for_another_tenants_but_does_for_a_release():
    queue, directory = QueryQueue(), SimpleNamespace(tenant=None)
    for number in range(1000):
        queue.add(SimpleNamespace(tenant="loud"), storage.Load("loud", str(number)))
    for _ in range(3):
        queue.add(directory, storage.Release([("quiet", "mine")]))
    queue.add(SimpleNamespace(tenant="quiet"), mine := storage.Load("quiet", "mine"))
    kinds = [type(query) if query is not mine else "mine" for _, query in queue.take()]
    assert kinds[:5] == [storage.Release] * 3 + [storage.Load, "mine"]


async def test_an_open_does_not_wait_for_another_tenants_flood_of_opens():
    async with (
        supervise() as supervisor,
        supervisor.connect("loud") as loud,
        supervisor.connect("quiet") as quiet,
    ):
        flood = [asyncio.create_task(loud.open(f"s{number}")) for number in range(2000)]
        await asyncio.sleep(0)
        await quiet.open("mine")
        assert sum(task.done() for task in flood) < len(flood) / 4
        await asyncio.gather(*flood)


async def test_requests_and_lost_handles_are_handled_a_bounded_number_at_a_time(monkeypatch):
    monkeypatch.setattr(runtime, "PASS_BUDGET", 4)
    most = 4 * runtime.MAILBOX_BUDGET
    async with supervise() as supervisor, supervisor.connect() as watcher:
        client = await supervisor.connect()
        async with per_pass(monkeypatch, frontend.Connection, "_request") as routed:
            await asyncio.gather(*(client.open("chat") for _ in range(1000)))
        assert routed.total() == 1000 and max(routed.values()) <= most

        async def ownerless():
            return (await watcher.inspect("chat")).owners == 0

        def is_loss(actor, message):
            return isinstance(message, Disconnected)

        async with per_pass(monkeypatch, SessionActor, "tell", is_loss) as told:
            await client.aclose()
            await until(ownerless)
        assert told.total() == 1000 and max(told.values()) <= most


async def test_a_large_value_is_encoded_for_its_readers_over_many_passes(monkeypatch):
    def size(link, message):
        return len(message.data) if isinstance(message, c.Outcome) else 0

    async def gated(turn):
        await gate.wait()
        return bytes(MIB)

    gate = asyncio.Event()
    monkeypatch.setattr(runtime, "PASS_SECONDS", 1e-9)
    monkeypatch.setattr(runtime, "SLICE_SECONDS", 0)
    async with remoor.Supervisor(gated) as supervisor, AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(supervisor.connect()) for _ in range(4)]
        sessions = [await client.open("chat") for client in clients]
        await sessions[0].submit(None, id="t")
        results = asyncio.gather(*(session.turn("t").result() for session in sessions * 5))
        [state] = supervisor._server.node.sessions()
        await until(lambda: len(state.turns.waiters or ()) == 20)
        async with per_pass(monkeypatch, Link, "send", size) as encoded:
            gate.set()
            assert await results == [bytes(MIB)] * 20
        assert encoded.total() > 20 * MIB and max(encoded.values()) < 3 * backlog.PASS_BYTES


async def test_a_long_frame_is_decoded_a_little_at_a_time_and_in_order(monkeypatch):
    monkeypatch.setattr(runtime, "PASS_BUDGET", 2)
    unknown = [["from the future", id, "x" * 200] for id in range(2000)]
    async with supervise() as supervisor:
        ours, theirs = MemoryChannel.pair()
        supervisor._accept(theirs, remoor.Grant("default"))
        replies, losses = [], []
        Link(ours, c.TO_CLIENT, replies.append, losses.append).send(c.Hello(VERSION, "client"))
        await until(lambda: replies)
        async with per_pass(monkeypatch, Codec, "_decode_or_unknown") as decoded:
            ours.write(msgspec.msgpack.encode([*unknown, ["ping"]]))
            ours.write(msgspec.msgpack.encode([["from the future", 2000]]))
            await until(lambda: len(replies) == 2002)
        assert [reply.id for reply in replies[1:]] == list(range(2001))
        assert max(decoded.values()) <= 2 * runtime.MAILBOX_BUDGET
        ours.write(msgspec.msgpack.encode([*unknown, ["submit", "malformed"]]))
        await until(lambda: losses)
        assert losses[0].code == "invalid"


def test_a_report_of_too_many_fields_is_refused_by_its_header():
    start = msgspec.msgpack.encode([c.Report(1, False, 1, {})])[:-1]
    with pytest.raises(msgspec.ValidationError, match="length"):
        msgspec.msgpack.decode(start + b"\xde\xff\xff", type=list[c.Report])


def test_a_merge_of_too_many_keys_is_refused():
    with raises("invalid", match=str(values.MAX_MERGED_KEYS)):
        values.merge(values.pack(dict.fromkeys(range(values.MAX_MERGED_KEYS + 1))), values.EMPTY)


def test_items_are_counted_for_every_kind_of_header():
    sizes = (0, 1, 2, 4, 8, 16, 31, 32, 256, 65536)
    numbers = [sign * 2**bits for sign in (1, -1) for bits in (0, 7, 8, 16, 32, 63)]
    scalars = [None, True, 1.5, *numbers, *("x" * n for n in sizes), *(bytes(n) for n in sizes)]
    scalars += [msgspec.msgpack.Ext(1, bytes(n)) for n in sizes]
    for scalar in scalars:
        assert values.count_items(msgspec.msgpack.encode([scalar, 0, 0]), 10**6) == 4
    for n in (0, 16, 65536):
        packed = msgspec.msgpack.encode([[0] * n, dict.fromkeys(range(n))])
        assert values.count_items(packed, 10**6) == 3 + 3 * n
    assert values.count_items(packed, 100) == 100


async def test_a_client_that_is_too_far_ahead_is_dropped(monkeypatch, caplog):
    monkeypatch.setattr(frontend, "MAX_BACKLOG", 100)
    async with supervise() as supervisor, supervisor.connect() as client:
        session = await client.open("chat")
        for _ in range(101):
            client._connection.send(c.Unread(0, False, 0))
        await until(lambda: "sends too fast" in caplog.text)
        assert await run(session, "again") == "again"


async def keep(client, key, on_disconnect="keep"):
    async with await client.open(key, on_disconnect=on_disconnect) as session:
        await run(session, key)


async def states(client):
    return {info.key: info.state for info in await client.sessions()}


async def test_with_a_store_the_longest_idle_kept_session_hibernates_for_another_tenant(tmp_path):
    async with (
        supervise(tmp_path / "s.db", max_sessions=4, grace=None) as supervisor,
        supervisor.connect("full") as full,
        supervisor.connect("new") as new,
    ):
        await full.open("owned", on_disconnect="keep")
        await keep(full, "in its grace", "detach")
        await keep(full, "older")
        await keep(full, "newer")
        await keep(new, "first")
        expected = {"owned": "idle", "in its grace": "idle", "older": "hibernated", "newer": "idle"}
        assert await states(full) == expected
        await new.open("second")
        assert await states(new) == {"first": "hibernated", "second": "idle"}
        assert await states(full) == expected
        await new.open("third")
        with raises("capacity", match="this tenant has no idle"):
            await new.open("fourth")
        assert await run(await full.open("older"), "back") == "back"


async def test_an_eviction_for_another_tenant_does_not_wait_while_its_own_rests(tmp_path):
    async with (
        supervise(tmp_path / "s.db", max_sessions=1) as supervisor,
        supervisor.connect("full") as full,
        supervisor.connect("new") as new,
    ):
        await keep(full, "kept")
        ready = supervisor._server.node.dispatcher.ready
        ready.pause("full")
        assert await run(await new.open("first"), "served") == "served"
        ready.resume("full")
        assert await states(full) == {"kept": "hibernated"}


@pytest.mark.parametrize("limit", ["max_sessions", "max_tenant_sessions"])
async def test_no_session_is_closed_for_another_tenant_or_hibernates_for_its_quota(tmp_path, limit):
    store = tmp_path / "s.db" if limit == "max_tenant_sessions" else None
    async with (
        supervise(store, **{limit: 2}) as supervisor,
        supervisor.connect("full") as full,
        supervisor.connect("new") as new,
    ):
        await keep(full, "kept")
        with raises("capacity", match=limit):
            for key in "abc":
                await new.open(key)
        assert await states(full) == {"kept": "idle"}
