"""Real supervisors get contexts in every way, and then all that they have left is searched."""

import contextlib

import pytest

import remoor
from remoor.supervisor.store.schema import TABLES
from tests.secrecy.secret import leaks, proof_of, secret
from tests.support.checks import history, logged
from tests.support.postgres import query
from tests.web.support import TOKEN, http_client

pytestmark = pytest.mark.long

AGENTS = "ordinary=tests.secrecy.app:agent durable=tests.secrecy.app:durable"
OPTIONS = {
    "token": TOKEN,
    "log_level": "debug",
    "on_event": "tests.secrecy.app:on_event",
    "suspend_after": 0,
}


async def begin(client):
    """Leave two turns waiting for an answer, with a turn queued and a steer behind one."""
    ordinary = await client.open("ordinary")
    await ordinary.submit("ask", id="asking", context=secret("ordinary"))
    await ordinary.submit("queued", id="queued", context=secret("queued"))
    await ordinary.submit("steer", if_busy="steer", context=secret("steer"))
    await client.open("parent")
    durable = await client.open("durable", agent="durable", parent="parent")
    await durable.submit("ask", id="asking", context=secret("durable"))
    await logged(durable, "turn_suspended")
    return (await logged(ordinary, "question")).data, (await logged(durable, "question")).data


async def finish(client, http, questions):
    """Answer those two, fail in several ways, and return all that a client can see."""
    seen = [await client.questions(), await client.sessions()]
    ordinary, parent = await client.open("ordinary"), await client.open("parent")
    for value in (False, True, True):  # One is invalid, one wins, and one is too late.
        body = {"id": questions[1]["id"], "value": value, "context": secret("answer")}
        seen.append((await http.post("/v1/sessions/parent/answers", json=body)).text)
    await ordinary.answer(questions[0]["id"], True)
    proofs = await (await client.open("durable")).turn("asking").result()
    assert proofs == [proof_of(secret("durable")), proof_of(secret("answer"))]
    assert await ordinary.turn("asking").result() == [proof_of(secret("ordinary"))] * 2
    await ordinary.turn("queued").result()

    for input, id in (("raise", "raise"), ("die", "die"), ("another input", "die")):
        with pytest.raises(remoor.RemoorError) as caught:
            await (await parent.submit(input, id=id, context=secret(input))).result()
        seen.append(caught.value)
    assert [error.code for error in seen[-3:]] == ["failed", "interrupted", "conflict"]

    await ordinary.fork("fork")
    for info in await client.sessions():
        session = await client.open(info.key)
        seen += [info, await history(session), await session.turns()]
    metrics = await http.get("/metrics")
    assert "remoor_turns" in metrics.text
    return [*seen, metrics.text]


def files_in(folder):
    files = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # A stopping worker removes its files.
            if path.is_file():
                files[str(path.relative_to(folder))] = path.read_bytes()
    return files


def leaking(files):
    return [name for name, content in files.items() if leaks(content)]


def check_what_is_left(site):
    files = files_in(site.folder)
    assert leaking(files) == []
    # The search means something only if these have been written.
    assert b"turn_ended" in files["notifications.txt"]
    assert b"step fail" in files["spans.txt"] and b"KeyError" in files["spans.txt"]
    assert any("KeyError: 'missing'" in server.log for server in site.servers)


def http_of(server):
    return http_client(next(address for address in server.addresses if "http" in address))


async def test_no_context_is_left_by_a_supervisor_or_its_successor(site):
    options = OPTIONS | {"listen": [site.address, "http://127.0.0.1:0"]}
    old = await site.serve(AGENTS, **options)
    async with site.connect() as client:
        questions = await begin(client)
        assert leaking(files_in(site.folder)) == []
        new = await site.serve(AGENTS, handoff=True, **options)
        async with http_of(new) as http:
            assert not leaks(await finish(client, http, questions))
        # The turn that the successor adopted kept its context, and the one that it loaded did not.
        assert await (await client.open("ordinary")).turn("queued").result() == [None]
    assert leaking(files_in(site.folder)) == []
    await old.exited()
    await new.stop()
    check_what_is_left(site)


async def test_no_context_is_left_by_a_node_that_forwards_or_by_the_holder(machines):
    def rows():
        return {table: query(machines.url, f"SELECT * FROM {table}") for table in TABLES}

    holder = await machines.node("holder", AGENTS, **OPTIONS)
    async with machines.client("holder") as at_holder:
        await at_holder.open("ordinary")
        await at_holder.open("durable", agent="durable", parent=await at_holder.open("parent"))
        listen = [machines.socket("edge"), "http://127.0.0.1:0"]
        edge = await machines.serve(AGENTS, listen=listen, **OPTIONS)
        async with machines.client("edge") as client, http_of(edge) as http:
            questions = await begin(client)
            assert len(set(machines.leases().values())) == 1 and leaking(rows()) == []
            assert {q["id"] for q in await client.questions()} == {q["id"] for q in questions}
            assert not leaks(await finish(client, http, questions))
    await edge.stop()
    await holder.stop()
    assert rows()["turns"] and leaking(rows()) == []
    check_what_is_left(machines)
