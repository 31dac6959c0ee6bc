"""A grant with a prefix: the arguments, relatives and listings that the matrix does not reach."""

import pytest

import remoor
from remoor._client.reader import WINDOW
from remoor.protocol.client import Open, Source
from tests.contract.rig import address_of
from tests.grants.scene import AGENTS, KEY, NAME, OUTSIDE, POLICY, authenticate, token_for
from tests.support.agents import Scripted, script
from tests.support.checks import history, kinds, logged, raises, run
from tests.support.waiting import until

PARENT = f"{OUTSIDE}-parent"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prefix": "ann"}, "ends in a letter or a digit"),
        ({"prefix": "user/7"}, "ends in a letter or a digit"),
        ({"prefix": "zoë"}, "ends in a letter or a digit"),
        ({"prefix": "/" * 201}, "at most 200"),
        ({"prefix": None}, "must be text"),
        ({"user": ""}, "a user must be text"),
        ({"user": 7}, "a user must be text"),
        ({"agents": "chat"}, "must be a list"),
        ({"agents": [None]}, "an agent's name"),
        ({"answer": "false"}, "True or False"),
        ({"errors": None}, "True or False"),
    ],
)
def test_a_grant_with_a_bad_field_is_refused(fields, cause):
    with raises("invalid", match=cause):
        remoor.Grant("acme", **fields)


async def test_a_key_outside_the_prefix_is_missing_as_an_argument_too(scene):
    before = await (await scene.set_up()).snapshot()
    ann = await scene.connect(prefix="ann/")
    session = await ann.open(KEY)
    for code, call in (
        ("not_found", ann.open("ann/child", parent=PARENT)),
        ("not_found", ann.open(KEY, parent=PARENT)),
        ("not_found", ann.open(name=f"{OUTSIDE}-tab", create=False)),
        ("not_found", ann.bind("ann/spy", PARENT)),
        ("forbidden", ann.bind("bob/tab", KEY)),
        ("forbidden", ann.open("bob/child", parent=KEY)),
        ("forbidden", ann.open("anna/chat")),
        ("forbidden", session.fork("bob/copy")),
        ("forbidden", session.fork(PARENT)),
    ):
        with raises(code):
            await call
    assert await scene.snapshot() == before


async def test_a_fork_cannot_name_a_source_outside_the_prefix(scene):
    await scene.set_up()
    bob = await scene.connect(prefix="bob/")
    await bob.open("bob/own")
    for source in (KEY, "bob/own"):  # The second hides behind a key of its own.
        fork = Source(source, f"{scene.session.id}.0")
        with raises("not_found"):
            await bob._open(Open(99, False, 99, "bob/copy", fork=fork))


async def test_a_name_inside_the_prefix_that_points_outside_leads_nowhere_and_stays(scene):
    await scene.set_up()
    await scene.admin.bind("ann/shared", PARENT)
    before, ann = await scene.snapshot(), await scene.connect(prefix="ann/")
    for code, call in (
        ("not_found", ann.open(name="ann/shared", create=False)),
        ("not_found", ann.open(name="ann/shared", role="viewer")),
        ("forbidden", ann.open(name="ann/shared")),
        ("not_found", ann.unbind("ann/shared")),
        ("forbidden", ann.bind("ann/shared", KEY)),
    ):
        with raises(code) as caught:
            await call
        assert OUTSIDE not in caught.value.message
    for guess in (PARENT, "wrong"):
        with raises("conflict"):
            await ann.unbind("ann/shared", expect=guess)
    assert await scene.snapshot() == before


async def test_relatives_and_names_outside_the_prefix_are_left_out(scene):
    await scene.set_up(asking=True)
    ann = await scene.connect(prefix="ann/")
    session = await ann.open(KEY)
    child = await ann.open(parent=session)
    info = await ann.inspect(KEY)
    assert (info.parent, info.children, info.names) == (None, [child.key], [NAME])
    assert [question["id"] for question in info.questions] == [scene.question]

    seen, whole = await history(session), await history(scene.session)
    assert [event.seq for event in seen] == [event.seq for event in whole]
    assert [(event.kind, event.data) for event in seen if event not in whole] == [("hidden", {})]
    with raises("not_found"):
        await session.answer(scene.childs_question, True)
    await scene.session.answer(scene.childs_question, True)

    await scene.admin.bind(f"{OUTSIDE}-later", KEY)
    await session.report(title="Refund")
    assert list(session._handle._facts.names) == [NAME]


async def test_a_chat_page_reads_past_the_answer_to_a_question_that_was_hidden(scene):
    await scene.set_up(asking=True)
    await scene.session.answer(scene.childs_question, True)
    await logged(scene.session, "question_settled")
    await scene.session.answer(scene.question, "refunded")
    await scene.session.turn("asking").result()
    http = await scene.http(prefix="ann/")
    for route in ("messages", "stream"):
        response = await http.get(f"/v1/ai-sdk/chat/chat/{route}")
        assert "refunded" in response.text and scene.childs_question not in response.text


async def test_made_up_keys_are_inside_the_prefix(scene):
    ann = await scene.connect(prefix="ann/")
    session = await ann.open()
    others = [await ann.open(name="ann/tab"), await session.fork()]
    children = [await ann.open(parent=session), await ann.open(name="ann/kid", parent=session)]
    assert all(child.key.startswith(session.key) for child in children)
    keys = sorted(each.key for each in (session, *others, *children))
    assert [info.key for info in await ann.sessions()] == keys


async def test_a_made_up_child_is_reached_by_exactly_the_grants_that_reach_its_parent(scene):
    await scene.admin.open(parent=await scene.admin.open("ann"))
    for separator in "/:.-_":
        assert await (await scene.connect(prefix=f"ann{separator}")).sessions() == []
    prefix = "x" * 199 + "/"
    client = await scene.connect(prefix=prefix)
    child = await client.open(parent=await client.open(prefix + "y" * 56))
    assert len(child.key) == 256 and child.key.startswith(prefix)


@pytest.mark.parametrize("order", ["key", "recent"])
async def test_pages_and_purges_stay_inside_the_prefix(scene, order):
    for key in ("amy/1", "ann", "ann/1", "ann/2", "ann/3", "anna/1", "bob/1"):
        await scene.admin.open(key)
    ann = await scene.connect(prefix="ann/")
    page = await ann.sessions(limit=2, order=order)
    rest = await ann.sessions(limit=2, order=order, after=page.next)
    assert sorted(info.key for info in page + rest) == ["ann/1", "ann/2", "ann/3"]
    assert rest.next is None
    assert len(await ann.sessions(after="a")) == len(await ann.sessions(prefix="an")) == 3
    assert await ann.sessions(prefix="bob/") == await ann.sessions(after="ann/3") == []
    assert [await ann.purge(prefix) for prefix in ("bob/", "ann/1", "")] == [0, 1, 2]
    left = [info.key for info in await scene.admin.sessions()]
    assert left == ["amy/1", "ann", "anna/1", "bob/1"]


async def test_an_agents_client_reaches_the_whole_tenant_and_acts_as_nobody():
    async def delegate(turn):
        async def who(turn):
            return turn.user

        client = turn.session.client
        child, other = await client.open(parent=turn.session.key), await client.open("bob/chat")
        return child.key, await run(other, script(who))

    async with (
        remoor.Supervisor(Scripted) as supervisor,
        supervisor.connect(remoor.Grant("acme", user="ann", prefix="ann/")) as ann,
    ):
        key, user = await run(await ann.open(KEY), script(delegate))
        assert user is None
        assert (await ann.inspect(key)).parent == KEY


async def test_a_reader_keeps_its_credit_when_large_questions_are_hidden_from_it():
    async def ask_much(turn):
        for _ in range(4):
            with pytest.raises(TimeoutError):
                await turn.ask("?" * WINDOW, timeout=0)

    async with remoor.Supervisor(Scripted) as supervisor, supervisor.connect("acme") as admin:
        await admin.open(KEY)
        await run(await admin.open(OUTSIDE, parent=KEY), script(ask_much))
        async with supervisor.connect(remoor.Grant("acme", prefix="ann/")) as ann:
            assert kinds(await history(await ann.open(KEY))).count("hidden") == 4


async def test_an_owner_recreates_a_lost_session_only_as_far_as_its_grant_reaches(socket_folder):
    def supervisor():
        listen = f"ipc://{socket_folder}/socket"
        return remoor.Supervisor(AGENTS, listen=listen, auth=authenticate, policy=POLICY)

    async with supervisor() as first:
        token = token_for(remoor.Grant("acme", prefix="ann/"))
        ann = await remoor.connect(address_of(first, "ipc"), token=token)
        session = await ann.open(KEY)
        facts = session._handle._facts  # What the client says of its session is its own to write.
        facts.names, facts.parent = {NAME: "a.0", "bob/tab": "b.0"}, "bob/chat"
    async with supervisor() as second, ann, second.connect("acme") as admin:
        (info,) = await until(admin.sessions)
        assert (info.key, info.names, info.parent) == (KEY, [NAME], None)
