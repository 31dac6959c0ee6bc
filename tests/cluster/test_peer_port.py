"""The port on which nodes reach each other serves nobody else."""

import asyncio
import socket

import pytest

import remoor
from remoor._client.pending import Call
from remoor._link.curve import keygen
from remoor._link.dialing import dial
from remoor._link.link import Link
from remoor.protocol.address import parse
from remoor.protocol.client import Hello, Infos, Unname
from remoor.protocol.link import VERSION
from remoor.protocol.peer import PEER, Survey
from remoor.protocol.worker import Tunnel
from tests.support import proxy as proxies
from tests.support.checks import raises, run
from tests.support.postgres import query
from tests.support.waiting import PATIENCE

SURVEY = Survey(1, "default", ["chat"])


@pytest.fixture
async def identity(cluster):
    """The address, public key and secret that a running node has published."""
    await (await cluster.join()).open("chat")
    return query(cluster.url, "SELECT address, public_key, secret FROM nodes")[0]


async def answer_to(identity, *messages):
    """The first message that comes back, or why the link ended."""
    answers = asyncio.Queue()
    link = Link(
        await dial(parse(identity[0]), identity[1]), PEER, answers.put_nowait, answers.put_nowait
    )
    for message in messages:
        link.send(message)
    try:
        return await asyncio.wait_for(answers.get(), PATIENCE)
    finally:
        link.close()


async def test_only_the_secret_from_the_database_opens_it(identity):
    for greeting in (
        Hello(VERSION, "node"),
        Hello(VERSION, "node", "wrong 🙂"),
        SURVEY,
        Tunnel("[]", 1, b""),
    ):
        assert (await answer_to(identity, greeting, SURVEY)).code == "unauthorized"
    answer = await answer_to(identity, Hello(VERSION, "node", identity[2]), SURVEY)
    assert isinstance(answer, Infos) and answer.infos[0].key == "chat"


async def test_the_secret_is_of_no_use_without_encryption_to_the_right_key(identity):
    for key in (None, keygen()[0]):
        with raises("invalid", "unauthorized", "unavailable") as caught:
            await remoor.connect(identity[0], token=identity[2], server_key=key, timeout=0.3)
        assert "not a node" not in caught.value.message


async def test_what_nodes_say_to_each_other_is_encrypted(cluster, identity, monkeypatch):
    carried, carry = bytearray(), proxies._Direction.carry
    monkeypatch.setattr(proxies._Direction, "carry", lambda s, b: (carried.extend(b), carry(s, b)))
    query(cluster.url, "UPDATE nodes SET address = %s", (await cluster.proxy(identity[0])).address)
    await run(await (await cluster.join()).open("chat"), "confidential")
    assert b"CURVE" in carried
    assert b"confidential" not in carried and identity[2].encode() not in carried


async def test_a_client_cannot_send_what_only_nodes_may(cluster):
    client = await cluster.join()
    with raises("forbidden"):
        await client._send(Call(Unname(1, False, "chat", "tab", "a.0", "not_found")))


async def test_peer_address_is_where_other_nodes_dial(cluster):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://localhost:{reserved.getsockname()[1]}"
        await (await cluster.join(peer_address=address)).open("chat")
    assert query(cluster.url, "SELECT address FROM nodes") == [(address,)]
    assert not (await (await cluster.join()).open("chat")).created
    with raises("unavailable", match="cannot listen on"):
        await cluster.add(peer_address=address)
