"""Each version's client works with the other version's server."""

import json

import pytest

from tests.compatibility.versions import PROGRAMS, version_of

NETWORK = ("--token", "secret", "--listen", "tcp://127.0.0.1:0", "--listen", "http://127.0.0.1:0")

pytestmark = pytest.mark.parametrize(
    ("client", "server"),
    [("released", "new"), ("new", "released")],
    ids=["released client", "released server"],
)


async def test_every_call_works_on_every_transport(machine, client, server):
    ipc, tcp, http = (await machine.serve(server, machine.folder / "store.db", *NETWORK)).addresses
    for address in (ipc, tcp, http.replace("http", "ws") + "/v1/ws"):
        assert version_of(await machine.run(client, PROGRAMS / "every_call.py", address)) == client


async def test_the_command_line_works(machine, client, server):
    await machine.serve(server, machine.folder / "store.db")

    async def command(*arguments):
        return await machine.run(client, "-m", "remoor", *arguments, "--connect", machine.address)

    await (await (await (await machine.connect()).open("chat")).submit(["say", "hi"])).result()
    assert json.loads(await command("ls", "--json"))["key"] == "chat"
    assert json.loads(await command("why", "chat", "--json"))["state"] == "idle"
    await command("close", "chat")
    assert await command("ls", "--json") == ""
