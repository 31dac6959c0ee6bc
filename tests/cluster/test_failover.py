"""Nodes that are processes, and die or freeze."""

import asyncio
import os
import signal

import pytest

from tests.cli.running import User
from tests.cluster.rig import SHORT_LEASE, Wire
from tests.durability.agents import halves, tally
from tests.support.agents import WHO, script
from tests.support.checks import data, history, logged, raises, run
from tests.support.postgres import query
from tests.support.processes import alive
from tests.support.waiting import until


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
async def test_a_lost_nodes_sessions_come_back_elsewhere(machines, fault, gate, journal):
    async with Wire(machines.url) as wire:
        victim = await machines.node("a", store=wire.url, lease=SHORT_LEASE)
        survivor = await machines.node("b")
        lost, kept = machines.nodes()
        async with machines.client("a", "b") as direct, machines.client("b") as forwarded:
            session = await direct.open("chat")
            assert await run(session, script(tally)) == 1
            agent = (await run(session, WHO))["pid"]
            running = await session.submit(script(halves(gate, journal)))
            queued = await session.submit(script(tally))
            view = await forwarded.open("chat", role="viewer")
            await logged(view, "output")
            await gate.reached()
            seen = await history(view)

            if fault == "cut off":
                wire.sever()
            else:
                victim.signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
            await until(lambda: lost not in machines.nodes())
            assert not alive(agent)
            gate.open()
            for handle in (session, view):
                with raises("interrupted"):
                    await handle.turn(running.id).result()
            assert await queued.result() == 2
            assert machines.leases() == {"chat": kept}

            if fault != "killed":  # It comes back with a stale session in memory.
                wire.mend()
                victim.signal(signal.SIGCONT)
                await until(lambda: len(machines.nodes()) == 2)
                async with machines.client("a") as returned:
                    assert await run(await returned.open("chat"), script(tally)) == 3

            events = await history(view)
            assert events[: len(seen)] == seen
            assert [event.seq for event in events] == list(range(1, len(events) + 1))
            endings = data((event for event in events if event.turn == running.id), "turn_ended")
            assert [ending["status"] for ending in endings] == ["interrupted"]
            assert journal.read() == [running.id]

        await asyncio.gather(survivor.stop(), *[victim.stop() for _ in range(fault != "killed")])
        assert (machines.nodes(), machines.leases()) == ([], {})


async def test_queued_turns_of_a_dead_node_run_with_no_client_asking(machines, new_gate):
    victim = await machines.node("a", lease=SHORT_LEASE)
    first, second = new_gate(), new_gate()
    async with machines.client("a") as client:
        await client.open("parent")
        child = await client.open("child", parent="parent")
        await child.submit(script(first.wait))
        await child.submit(script(second.wait))
        await first.reached()
    await victim.kill()
    await machines.node("b", lease=SHORT_LEASE)
    await second.reached()


async def test_the_command_line_takes_a_peer_address_and_hides_the_store_from_agents(
    machines, server, socket_folder
):
    async def environment(_turn):
        return dict(os.environ)

    with User(socket_folder) as user:
        line = user.refused("serve", "--store", machines.url, "--handoff")
        assert "start a new node and then stop the old one" in line
        node = user.serve(
            *("tests.support.agents:Scripted", "--listen", machines.socket("a"), "--workers", 1),
            *("--peer-address", "tcp://localhost:0"),
            env={"REMOOR_STORE": machines.url},
        )
        assert query(machines.url, "SELECT address FROM nodes")[0][0].startswith("tcp://localhost:")
        async with machines.client("a") as client:
            variables = await run(await client.open("chat"), script(environment))
    assert "PATH" in variables
    assert server.password not in f"{variables} {line} {node.log.read_text()}"
