"""A client sends the released supervisor nothing that it would ignore."""

import remoor.web
from remoor.web._remote import RemoteBackend
from tests.compatibility.versions import version_of
from tests.support.checks import raises, run
from tests.web.support import TOKENS, as_ws, hosting, http_client, refusal


async def test_naming_an_agent_is_refused_until_the_supervisor_is_upgraded(machine):
    store = machine.folder / "store.db"
    await machine.serve("released", store)
    client = await machine.connect()
    session = await client.open("chat")
    with raises("version", match="too old for 'agents'"):
        await client.open("other", agent="research")
    assert [(info.key, info.agent) for info in await client.sessions()] == [("chat", "default")]

    await machine.serve("new", store, "--handoff", agent="main=agent:Agent research=agent:Agent")
    assert version_of(await run(session, ["where"])) == "new"
    assert session.agent == "main"
    assert (await client.open("other", agent="research")).agent == "research"


async def test_the_release_is_sent_no_context_and_is_not_asked_for_the_inbox(machine):
    await machine.serve("released", "none")
    client = await machine.connect()
    session = await client.open("chat")
    with raises("version", match="too old for 'inbox'"):
        await client.questions()
    with raises("version", match="too old for 'context'"):
        await session.submit(["where"], context={"token": "a"})
    with raises("version", match="too old for 'context'"):
        await session.answer("question", True, context={"token": "a"})


async def test_the_release_recreates_no_session_of_an_agent_that_it_lacks(machine):
    new = await machine.serve("new", "none", agent="default=agent:Agent research=agent:Agent")
    client = await machine.connect()
    plain, named = await client.open("plain"), await client.open("named", agent="research")
    await new.stop()

    await machine.serve("released", "none")
    assert version_of(await run(plain, ["where"])) == "released"
    with raises("version"):
        await named.submit(["where"])
    assert [info.key for info in await client.sessions()] == ["plain"]


async def test_the_web_app_serves_nothing_from_a_release_that_would_ignore_its_grants(machine):
    await machine.serve("released", "none")
    app = remoor.web.app(machine.address, auth=TOKENS)
    async with hosting(app) as url, http_client(url, "token-to-read") as http:
        assert refusal(await http.put("/v1/sessions/chat")) == (400, "version")
        with raises("version", match="too old for 'act_as'"):
            await remoor.connect(as_ws(url), token="token-to-read")
    with raises("invalid"):  # An app that still had the policy of a newer one would get this far.
        await RemoteBackend(machine.address, None).client(TOKENS["token-to-read"])
