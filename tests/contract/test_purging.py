"""`purge()`, as its clients see it. `tests/durability/test_purging.py` looks at the files."""

import asyncio

from tests.contract.rig import agentless, only
from tests.support.agents import forever, script
from tests.support.checks import collect, logged, raises, run


async def test_a_purge_takes_the_prefix_with_its_children_names_and_turns(rig):
    busy = await rig.open("ann/busy")
    running, queued = await busy.submit(script(forever)), await busy.submit("never")
    await logged(busy, "turn_started")
    results = asyncio.gather(running.result(), queued.result(), return_exceptions=True)
    await run(await rig.open("ann/busy/helper", parent=busy), "counted")
    await run(await rig.open("elsewhere", parent=busy), "not counted")
    await rig.client.bind("tab", "ann/busy")
    kept = await rig.open("anna")
    await rig.open("ann/child of anna", parent=kept)
    namesake = await (await rig.connect(f"{rig.tenant}-2")).open("ann/busy")
    watching = asyncio.create_task(collect(busy.events()))

    assert await (await rig.connect()).purge("ann/") == 3

    assert await rig.keys() == ["anna"]
    assert [failure.code for failure in await results] == ["cancelled", "cancelled"]
    assert (await watching)[-1].kind == "closed"
    with raises("not_found"):
        await rig.client.open(name="tab", create=False)
    assert (await run(kept, 1), await run(namesake, 2)) == (1, 2)
    assert await rig.client.purge("ann/") == 0
    assert await rig.client.purge("") == 1


@agentless
@only(transport=("tcp", "ws"))
async def test_a_purge_needs_a_prefix_and_a_grant_to_write(rig):
    await rig.open()
    for prefix in (None, 0, "x" * 257):
        with raises("invalid"):
            await rig.client.purge(prefix)
    reader = await rig.connect(readonly=True)
    for prefix in ("", "no such key"):
        with raises("forbidden"):
            await reader.purge(prefix)
    assert await rig.keys() == ["chat"]
