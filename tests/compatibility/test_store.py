"""A store that the release wrote opens whole, however its supervisor ended."""

import asyncio
import contextlib
import shutil
import sqlite3

import psutil

from tests.compatibility.versions import PROGRAMS, version_of
from tests.support.checks import collect, data, first, history, raises, run
from tests.support.waiting import until

SAID = ["one", 2, b"\xff", {"日本": [None, 1.5]}]
KEPT = ("id", "parent", "children", "names", "config", "report")
"""The fields of `SessionInfo` that no restart changes."""


class Sessions:
    """Sessions that between them use every stored field. Their clients outlive the supervisor."""

    def __init__(self, machine):
        self.machine = machine
        self.release_file = machine.folder / "stop lingering"

    async def create(self):
        self.client = await self.machine.connect()
        await self._crash_agents()  # First, since a crash ends every agent in the worker.
        await self._finish_turns()
        await self._take_over()
        await self._leave_work_running()
        await self._lose_a_reply()
        self.infos = {info.key: info for info in await self.client.sessions()}
        viewers = {key: await self.client.open(key, role="viewer") for key in self.infos}
        self.logs = {key: await history(viewer) for key, viewer in viewers.items()}

    async def _crash_agents(self):
        for key in ("crashed once", "crashed twice", "crashed twice"):
            with raises("interrupted"):
                await run(await self.client.open(key), ["die"])

    async def _finish_turns(self):
        chat = await self.client.open("chat", config={"model": "small"}, on_disconnect="keep")
        await run(chat, ["say", *SAID], id="said")
        with raises("failed"):
            await run(chat, ["fail"], id="failed")
        await chat.reconfigure({"effort": 2}, merge=True)
        asked = await chat.submit(["ask", "proceed?"], id="asked")
        await chat.answer((await first(asked, "question")).data["id"], "yes")
        await asked.result()
        await chat.report(title="Plan")
        await self.client.bind("tab", "chat")
        self.by_name = await self.client.open(name="tab")
        await self.client.open("child", parent="chat")
        await self.client.open("grandchild", parent="child")
        self.closes_with_owner = await self.client.open("owned", on_disconnect="close")
        await (await self.client.open("closed")).close()
        other_tenant = await self.machine.connect(tenant="acme")
        await run(await other_tenant.open("chat"), ["say", "another tenant's"])

    async def _take_over(self):
        """The first owner is offline during the takeover, so only the store can tell it."""
        offline, self.offline_proxy = await self.machine.proxied()
        self.superseded = await offline.open("taken")
        self.offline_proxy.refusing = True
        self.offline_proxy.cut()
        self.successor = await self.client.open("taken", takeover=True)

    async def _leave_work_running(self):
        await self.client.open("parent")
        busy = await self.client.open("busy", parent="parent")
        events = busy.events()
        await busy.submit(["ask", "first?", "second?"], id="running", timeout=3000)
        await busy.answer((await first(events, "question")).data["id"], "first answer")
        self.open_question = (await first(events, "question")).data["id"]
        await busy.submit("a hint", id="taken steer", if_busy="steer")
        await first(events, "steered")
        await events.aclose()
        await busy.submit(["say", "a"], id="queued 1")
        await busy.submit(["say", "b"], id="queued 2")

        answered = await self.client.open("answered late")
        asking = await answered.submit(["ask", "now?"], id="asking")
        self.late_question = (await first(asking, "question")).data["id"]

        stopping = await self.client.open("stopping")
        lingering = await stopping.submit(["linger", str(self.release_file)], id="lingering")
        outputs = lingering.outputs()
        assert await anext(outputs) == "lingering"
        await stopping.submit(["say", "steered"], id="offered steer", if_busy="steer")
        slow = await self.client.open("cancelled")
        cancelled = await slow.submit(["linger", str(self.release_file)], id="cancelled")
        outputs = cancelled.outputs()
        await anext(outputs)
        self.cancelling = asyncio.create_task(cancelled.cancel())
        assert await anext(outputs) == "not yet"

    async def _lose_a_reply(self):
        """Acting on this bind a second time would be a `conflict`, since the name has moved."""
        await self.client.bind("moving", "chat")
        client, self.swallowing_proxy = await self.machine.proxied()
        self.swallowing_proxy.swallow_replies()
        self.swallowing_proxy.refusing = True
        self.unanswered_bind = asyncio.create_task(client.bind("moving", "child", expect="chat"))

        async def moved():
            return (await self.client.inspect("child")).names == ["moving"]

        await until(moved)

    @contextlib.asynccontextmanager
    async def unread_answer(self):
        """Within the block, the store holds an answer that the frozen worker has not read."""
        worker = psutil.Process(self.infos["answered late"].pid)
        worker.suspend()
        await (await self.client.open("answered late")).answer(self.late_question, "at last")
        yield
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()

    async def check_what_had_finished(self):
        client = await self.machine.connect()
        infos = {info.key: info for info in await client.sessions()}
        assert list(infos) == list(self.infos)
        for key, before in self.infos.items():
            assert [getattr(infos[key], f) for f in KEPT] == [getattr(before, f) for f in KEPT]
            assert infos[key].last_active >= before.last_active
            log = await history(await client.open(key, role="viewer"))
            assert _plain(log[: len(self.logs[key])]) == _plain(self.logs[key])
            assert [event.seq for event in log] == list(range(1, len(log) + 1))

        chat = await client.open(name="tab", create=False)
        assert await collect(chat.turn("said").outputs()) == SAID
        assert await run(chat, ["say", *SAID], id="said") == SAID, "a retry ran again"
        with raises("conflict"):
            await chat.submit(["say"], id="said")
        with raises("failed", match="the agent broke"):
            await chat.turn("failed").result()
        with raises("conflict"):
            await chat.answer(data(self.logs["chat"], "question")[0]["id"], "no")
        assert await run(self.by_name, ["say", "more"]) == [*SAID, "more"]
        other_tenant = await self.machine.connect(tenant="acme")
        assert await run(await other_tenant.open("chat"), ["say"]) == ["another tenant's"]

        self.swallowing_proxy.refusing = self.offline_proxy.refusing = False
        self.swallowing_proxy.cut()
        await self.unanswered_bind
        with raises("superseded"):
            await self.superseded.submit(["say"])
        assert version_of(await run(self.successor, ["where"])) == "new"

        await self.closes_with_owner.detach()
        await chat.close()

        async def all_closed():
            keys = {info.key for info in await client.sessions()}
            return keys.isdisjoint({"owned", "chat", "child", "grandchild"})

        await until(all_closed)

    async def check_that_running_turns_were_interrupted(self):
        busy = await self.client.open("busy")
        for turn in ("running", "taken steer"):
            with raises("interrupted"):
                await busy.turn(turn).result()
        await self._check_the_queues()
        settled = data(await history(busy), "question_settled")
        assert [question["how"] for question in settled] == ["answered", "withdrawn"]
        assert (await self.client.inspect("busy")).holds == []

    async def check_that_running_turns_go_on(self):
        for key in ("busy", "parent"):
            assert (await self.client.inspect(key)).questions == self.infos[key].questions != []
        info = await self.client.inspect("busy")
        assert (info.turn, info.holds) == ("running", ["an approval"])
        assert info.queued == ["queued 1", "queued 2"]
        await (await self.client.open("parent")).answer(self.open_question, "second answer")
        busy = await self.client.open("busy")
        assert await collect(busy.turn("running").outputs()) == ["first answer", "second answer"]
        assert await busy.turn("taken steer").result() == ["a hint"]
        self.release_file.touch()
        with raises("cancelled"):
            await (await self.client.open("cancelled")).turn("cancelled").result()
        await self._check_the_queues()

    async def _check_the_queues(self):
        await self.cancelling
        assert await (await self.client.open("busy")).turn("queued 2").result() == ["a", "b"]
        stopping = await self.client.open("stopping")
        assert await stopping.turn("offered steer").result() == ["steered"]

    async def check_the_restart_history(self):
        with raises("unavailable"):
            await (await self.client.open("crashed twice")).submit(["say"])
        crashed_once = await self.client.open("crashed once")
        with raises("interrupted"):
            await run(crashed_once, ["die"])
        with raises("unavailable"):
            await crashed_once.submit(["say"])


def _plain(events):
    return [(event.seq, event.cursor, event.kind, event.turn, event.data) for event in events]


async def filled(machine, store, *options):
    server = await machine.serve("released", store, *options)
    sessions = Sessions(machine)
    await sessions.create()
    return server, sessions


async def test_the_sessions_of_these_tests_use_every_stored_field(machine):
    store, copy = machine.folder / "store.db", machine.folder / "copy.db"
    server, sessions = await filled(machine, store)
    async with sessions.unread_answer():
        await server.kill_with_workers()
    for task in (sessions.unanswered_bind, sessions.cancelling):
        task.cancel()
    for suffix in ("", "-wal"):
        shutil.copy(f"{store}{suffix}", f"{copy}{suffix}")
    assert await machine.run("released", PROGRAMS / "unused_fields.py", copy) == ""
    with contextlib.closing(sqlite3.connect(copy)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            assert database.execute(f"SELECT * FROM {table}").fetchall(), table


async def test_a_store_opens_whole_after_an_orderly_stop(machine, store):
    server, sessions = await filled(machine, store, "--kill-after", "3")
    await server.stop()
    await machine.serve("new", store)
    await sessions.check_what_had_finished()
    await sessions.check_that_running_turns_were_interrupted()
    await sessions.check_the_restart_history()


async def test_a_store_opens_whole_after_every_process_was_killed_in_mid_turn(machine, store):
    server, sessions = await filled(machine, store)
    async with sessions.unread_answer():
        await server.kill_with_workers()
    await machine.serve("new", store)
    await sessions.check_what_had_finished()
    await sessions.check_that_running_turns_were_interrupted()
    await sessions.check_the_restart_history()


async def test_turns_go_on_in_the_workers_of_a_killed_supervisor(machine):
    store = machine.folder / "store.db"
    server, sessions = await filled(machine, store)
    async with sessions.unread_answer():
        await server.kill()
    await machine.serve("new", store)
    answered = await sessions.client.open("answered late")
    assert await collect(answered.turn("asking").outputs()) == ["at last"]
    await sessions.check_what_had_finished()
    await sessions.check_that_running_turns_go_on()
    await sessions.check_the_restart_history()


async def test_a_handoff_keeps_everything(machine):
    store = machine.folder / "store.db"
    server, sessions = await filled(machine, store)
    await machine.serve("new", store, "--handoff")
    assert await server.exit_status() == 0
    await sessions.check_what_had_finished()
    await sessions.check_that_running_turns_go_on()
    await sessions.check_the_restart_history()
