"""`fork()`: a new session with an old one's history."""

import asyncio

from remoor.protocol.client import Open, Source
from tests.contract.rig import agentless, only
from tests.support.agents import WHO, script
from tests.support.chat import say, say_all, saying, shown
from tests.support.checks import collect, history, kinds, logged, raises, run

one_mode = only(workers=(0,), transport=("in-process", "ws"))


def contents(events):
    return [(event.seq, event.kind, event.turn, event.data, event.time) for event in events]


async def test_a_fork_has_the_history_and_the_config_and_goes_its_own_way(rig):
    chat = await rig.open(config={"model": "old"}, parent=await rig.open("parent"))
    await rig.open("child", parent=chat)
    await rig.client.bind("tab", "chat")
    await say_all(chat, "a b")
    log = await history(chat)
    await say(chat, "c")
    await chat.reconfigure({"model": "new"})

    fork = await chat.fork("fork", at="b")

    info = await rig.info("fork")
    assert (fork.key, fork.created, info.owners, info.config) == ("fork", True, 1, {"model": "new"})
    assert (info.parent, info.children, info.names) == (None, [], [])
    assert contents(await history(fork)) == contents(log)
    assert (await say(fork, "c", id="c"), await say(chat, "d")) == ("a b c", "a b c d")
    await chat.close()
    assert await say(fork, "e") == "a b c e"
    assert [(turn.number, turn.id) for turn in await fork.turns()] == [*enumerate("abce", 1)]
    assert await collect(fork.turn("a").outputs()) == ["a"]
    assert await say(fork, "a") == "a"  # A turn that was copied does not run again.
    assert (await run(fork, WHO))["config"] == {"model": "new"}


@one_mode
async def test_a_fork_can_be_forked_and_edited_as_far_back_as_its_original(rig):
    chat = await rig.open()
    await say_all(chat, "a b c d e f g h i j k l")
    with raises("gap", match="rewind is 10"):
        await chat.fork(at="b")
    assert await say(await chat.fork(at="c"), "x") == "a b c x"
    first = await chat.fork(at="f")
    await say(first, "x")
    second = await first.fork()
    third = await second.fork(at="d")
    await asyncio.gather(chat.close(), first.close())
    assert await say(second, "y") == "a b c d e f x y"
    assert await say(second, "E", replaces="e") == "a b c d E"
    with raises("gap"):
        await say(third, "B", replaces="b")
    assert await say(third, "C", replaces="c") == "a b C"
    assert await shown(third) == "a b (c) (d) C"


@one_mode
async def test_a_fork_shows_turns_as_replaced_only_if_they_were_by_then(rig):
    chat = await rig.open()
    await say_all(chat, "a b c")
    await say(chat, "B", replaces="b")
    before, after = await chat.fork(at="c"), await chat.fork()
    assert (await shown(before), await shown(after)) == ("a b c", "a (b) (c) B")
    assert (await say(before, "x"), await say(after, "x")) == ("a b c x", "a B x")
    assert await say(after, "B2", replaces="b") == "a B2"
    assert await shown(chat) == "a (b) (c) B"


@one_mode
async def test_a_fork_during_a_turn_has_nothing_of_that_turn_or_the_queue(rig):
    async def half_done(turn):
        turn.session.state.setdefault("words", []).append("half")
        await turn.session.save()
        await turn.ask("go on?")

    chat = await rig.open()
    await say(chat, "a")
    await chat.submit(script(half_done), id="running")
    question = await logged(chat, "question")
    await (await chat.submit(saying("dropped"), id="dropped")).cancel()
    queued = await chat.submit(saying("b"), id="b")
    with raises("busy"):
        await chat.fork(at="running")
    with raises("conflict", match="never ran"):
        await chat.fork(at="dropped")

    fork = await chat.fork()

    info = await rig.info(fork.key)
    assert (info.state, info.queued, info.questions) == ("idle", [], [])
    assert kinds(await history(fork)) == ["turn_started", "output", "turn_ended"]
    assert await say(fork, "x") == "a x"
    await chat.answer(question.data["id"], True)
    assert await queued.result() == "a half b"


@one_mode
async def test_forks_of_a_session_that_never_rests_are_each_whole(rig):
    async def grow(turn):
        state = turn.session.state
        state["count"] = state.get("count", 0) + 1
        state["ballast"] = str(state["count"]) * 20_000  # A store keeps this in chunks.
        return state["count"]

    async def keep_busy():
        for _ in range(100):
            await run(chat, script(grow))

    chat = await rig.open()
    busy = asyncio.create_task(keep_busy())
    while not busy.done():
        fork = await chat.fork()
        copied = [turn.value for turn in await fork.turns(last=100)]
        assert [*copied, await run(fork, script(grow))] == list(range(1, len(copied) + 2))
        await fork.close()
    await busy


@agentless
async def test_a_refused_fork_creates_nothing(rig):
    chat = await rig.open(config={"model": "a"})
    await rig.open("taken")
    for key in ("taken", "chat"):
        with raises("conflict", match="exists"):
            await chat.fork(key)
    with raises("not_found", match="no turn"):
        await chat.fork(at="x")
    for arguments in ({"key": ""}, {"key": 1}, {"at": 1}):
        with raises("invalid"):
            await chat.fork(**arguments)
    with raises("forbidden"):
        await (await rig.open(role="viewer")).fork()
    assert await rig.keys() == ["chat", "taken"]

    limited = await (await rig.connect(configure=False)).open("chat", role="caller")
    empty = await limited.fork()
    info = await rig.info(empty.key)
    assert (info.config, info.owners, await empty.turns()) == ({"model": "a"}, 0, [])


@agentless
async def test_a_client_cannot_name_another_tenants_session_or_a_place_in_mid_turn(rig):
    """These requests are made by hand, since `fork()` sends only what the supervisor told it."""

    async def fork_at(client, seq):
        number = client._connection.next_id()
        source = Source("chat", f"{chat.id}.{seq}")
        return await client._open(Open(number, False, number, "fork", fork=source))

    chat = await rig.open()
    await say(chat, "a")
    stranger = await rig.connect(f"{rig.tenant}-2")
    await stranger.open("chat")
    for client, seq in ((stranger, 3), (rig.client, 2), (rig.client, 4)):
        with raises("not_found"):
            await fork_at(client, seq)
    assert await shown(await fork_at(rig.client, 3)) == "a"
