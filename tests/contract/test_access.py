"""Tenants, tokens and grants."""

import asyncio

import pytest
import zmq

import remoor
from tests.contract.rig import KEY, address_of, only
from tests.support.agents import echo, script
from tests.support.checks import history, logged, raises, run

with_grants = only(transport=("in-process", "tcp", "ws"))
LOOPBACK = {"tcp": "tcp://127.0.0.1:0", "ws": "http://127.0.0.1:0"}


async def test_what_a_viewer_sees_does_not_give_away_the_secret_id_of_a_client(rig):
    turn = await (await rig.open()).submit([])
    await rig.client.bind("tab", KEY)
    viewer = await rig.client.open(name="tab", role="viewer")
    assert rig.client._connection.hello.client not in turn.id + viewer._handle._name_version


async def test_another_tenants_session_cannot_be_told_from_a_missing_one(rig):
    stranger = await rig.connect(f"other-{rig.tenant}")

    async def probe():
        refusals = []
        for call in (
            stranger.inspect(KEY),
            stranger.open(KEY, create=False),
            stranger.open(KEY, create=False, takeover=True),
            stranger.open(KEY, role="viewer"),
            stranger.open(name="tab", create=False),
            stranger.open("child", parent=KEY),
            stranger.bind("mine", KEY),
            stranger.unbind("tab", expect=KEY),
        ):
            with raises("not_found", "conflict") as caught:
                await call
            refusals.append(str(caught.value))
        return refusals, await stranger.sessions()

    missing = await probe()
    await rig.open()
    await rig.client.bind("tab", KEY)
    assert await probe() == missing
    assert missing[1] == []


async def test_tenants_that_use_the_same_keys_names_and_ids_do_not_meet(rig):
    async def asks(turn):
        return await turn.ask("secret")

    async def looks_around(turn):
        return [info.id for info in await turn.session.client.sessions()]

    mine = await rig.open(config="mine")
    await rig.client.bind("tab", KEY)
    turn = await mine.submit(script(asks), id="t1")
    question = await logged(mine, "question")
    before = await history(mine)

    stranger = await rig.connect(f"other-{rig.tenant}")
    theirs = await stranger.open(KEY, takeover=True)
    assert theirs.created
    with raises("not_found"):
        await theirs.answer(question.data["id"], "forged")
    with raises("not_found"):
        await theirs.turn("t1").result()
    (gap,) = [event async for event in theirs.events(before[0].cursor, follow=False)]
    assert (gap.kind, gap.data["questions"]) == ("gap", [])
    assert await run(theirs, script(looks_around), id="t1") == [theirs.id]
    await stranger.bind("tab", KEY)
    await stranger.unbind("tab")
    await theirs.report(title="theirs")
    await theirs.cancel()
    await theirs.close()

    info = await rig.info()
    assert (info.owners, info.names, info.config, info.report) == (1, ["tab"], "mine", {})
    assert await history(mine) == before
    await mine.answer(question.data["id"], "yes")
    assert await turn.result() == "yes"


@with_grants
async def test_a_readonly_grant_can_look_and_nothing_else(rig):
    await run(await rig.open(), "hello")
    await rig.client.bind("tab", KEY)
    reader = await rig.connect(readonly=True)
    viewer = await reader.open(name="tab", role="viewer")
    assert len(await history(viewer)) == 3
    assert [info.key for info in await reader.sessions()] == [(await reader.inspect(KEY)).key]
    for call in (
        reader.open(KEY),
        reader.open(KEY, role="caller"),
        reader.open("new"),
        reader.bind("other", KEY),
        reader.unbind("tab"),
        viewer.submit("hello"),
    ):
        with raises("forbidden"):
            await call
    assert await rig.keys() == [KEY]


@with_grants
async def test_a_grant_without_configure_can_do_all_but_set_a_config(rig):
    user = await rig.connect(configure=False)
    with raises("forbidden"):
        await user.open(KEY, config={"model": "dear"})
    session = await user.open(KEY)
    for merge in (False, True):
        with raises("forbidden"):
            await session.reconfigure({"model": "dear"}, merge=merge)
    await session.reload()
    assert await run(session, "hello") == "hello"


def by_function(token):
    if token == "explosive":
        raise RuntimeError("the directory is down")
    return {"right": "acme"}.get(token)


async def by_async_function(token):
    await asyncio.sleep(0)
    return remoor.Grant(tenant) if (tenant := by_function(token)) else None


@pytest.mark.parametrize("transport", LOOPBACK)
@pytest.mark.parametrize("auth", [{"right": "acme"}, by_function, by_async_function])
async def test_auth_maps_a_token_to_its_tenant_and_refuses_the_rest(auth, transport):
    async with remoor.Supervisor(echo, listen=[LOOPBACK[transport]], auth=auth) as server:
        address = address_of(server, transport)
        for token in (None, "", "wrong", "righ", "rightly", "rïght"):
            with raises("unauthorized"):
                await remoor.connect(address, token=token)
        with raises("unauthorized", "unavailable"):
            await remoor.connect(address, token="explosive", timeout=0.2)
        with raises("unauthorized", "forbidden"):
            await remoor.connect(address, token="right", tenant="another")
        async with remoor.connect(address, token="right") as client:
            await client.open(KEY)
            assert client.tenant == "acme"
        async with server.connect("acme") as local:
            assert (await local.inspect(KEY)).key == KEY


@pytest.mark.parametrize("address", LOOPBACK.values())
async def test_a_network_listener_does_not_start_without_auth(address):
    with raises("invalid", match="auth"):
        async with remoor.Supervisor(echo, listen=[address]):
            pass


async def test_tcp_beyond_loopback_does_not_start_without_a_secret_key():
    # A documentation address: no machine has it, so nothing is bound even if the guard is missing.
    with raises("invalid", match="secret_key"):
        async with remoor.Supervisor(echo, listen=["tcp://192.0.2.1:0"], auth={"t": "acme"}):
            pass


async def test_with_a_secret_key_only_a_client_that_knows_the_server_key_gets_in():
    public, secret = (key.decode() for key in zmq.curve_keypair())
    wrong = zmq.curve_keypair()[0].decode()
    async with remoor.Supervisor(
        echo, listen=[LOOPBACK["tcp"]], auth={"right": "acme"}, secret_key=secret
    ) as server:
        (address,) = server.addresses
        for key in (None, wrong):
            with raises("unavailable", "invalid"):  # ZeroMQ does not always learn why.
                await remoor.connect(address, token="right", server_key=key, timeout=0.2)
        with raises("invalid"):
            await remoor.connect(address, token="right", server_key="not a key")
        with raises("unauthorized"):
            await remoor.connect(address, token="wrong", server_key=public)
        async with remoor.connect(address, token="right", server_key=public) as client:
            turn = await (await client.open()).submit("hello")
            assert [value async for value in turn.outputs()] == ["hello"]


async def test_a_socket_that_cannot_be_trusted_is_refused(socket_folder):
    async with remoor.Supervisor(echo, listen=[f"ipc://{socket_folder}/real"]):
        (socket_folder / "link").symlink_to("real")
        (socket_folder / "file").touch()
        for name in ("link", "file"):
            with raises("unsafe_socket"):
                await remoor.connect(f"ipc://{socket_folder}/{name}")
        socket_folder.chmod(0o777)
        with raises("unsafe_socket"):
            await remoor.connect(f"ipc://{socket_folder}/real")
