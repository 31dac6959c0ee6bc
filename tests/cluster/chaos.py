"""Three nodes under faults, judged by the checker: `python -m tests.cluster.chaos --help`."""

import asyncio
import contextlib
import dataclasses
import os
import random
import re
import signal
import socket
import sys
import tempfile
from collections import Counter
from itertools import pairwise
from unittest import mock

import click

import remoor
from remoor.supervisor.store.postgres import prepare
from tests.checker import FOLDER, POLICY, History, Step, Terms, Workload, check, plan
from tests.checker.evidence import grouped
from tests.checker.history import describe
from tests.cluster.rig import SHORT_LEASE, Machines, Wire
from tests.durability.rig import Launcher
from tests.support import postgres
from tests.support.proxy import Proxy
from tests.support.waiting import until

NAMES = ("a", "b", "c")
LIMITS = dataclasses.replace(POLICY, lease=SHORT_LEASE, start_timeout=10)
PAST_THE_LEASE = SHORT_LEASE * 1.5
FAULTS = ("kill", "freeze", "cut_from_database", "cut_from_peers", "restart_database")
CRASH = "session crashed|directory failed|Exception in callback|never retrieved"

# A node listens at the address that it publishes. This publishes its proxy's instead.
_DETOURS = """
    CREATE TABLE detours (address TEXT, proxy TEXT);
    CREATE FUNCTION detour() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.address := (SELECT proxy FROM detours WHERE address = NEW.address); RETURN NEW;
    END $$;
    CREATE TRIGGER detour BEFORE INSERT ON nodes FOR EACH ROW EXECUTE FUNCTION detour()"""


class Member:
    """One node's place, with a proxy on its way to the database and one before its peer port."""

    def __init__(self, machines, name, wire, port, door):
        self.machines, self.name, self.wire, self.door = machines, name, wire, door
        self.peer_address = f"tcp://127.0.0.1:{port}"
        self.process = None

    async def start(self):
        limits = {k: v for k, v in dataclasses.asdict(LIMITS).items() if v}
        self.process = await self.machines.node(
            self.name,
            "tests.checker.agent:Witness",
            store=self.wire.url,
            peer_address=self.peer_address,
            **limits,
        )


class Trial:
    """Each fault is a method, and has ended when that returns."""

    def __init__(self, server, machines, members, seed):
        self.server, self.machines, self.members = server, machines, members
        self.chance = random.Random(seed)
        self.history = History()
        self.workload = Workload(self.history, self._connect)

    async def round(self, fault, steps):
        both = sorted([*plan(self.chance, steps, wedges=False), *_streams()], key=lambda s: s.at)
        playing = asyncio.create_task(self.workload.play(both))
        await asyncio.sleep(self.chance.uniform(0.3, 1))
        self.history.fault(fault, "connection", "agents", "time", "restart", lasts=PAST_THE_LEASE)
        await getattr(self, fault)(self._busiest())
        await playing

    async def kill(self, member):
        await member.process.kill()
        await member.start()

    async def freeze(self, member):
        member.process.signal(signal.SIGSTOP)
        await asyncio.sleep(PAST_THE_LEASE)
        member.process.signal(signal.SIGCONT)

    async def cut_from_database(self, member):
        member.wire.sever()
        await asyncio.sleep(PAST_THE_LEASE)
        member.wire.mend()

    async def cut_from_peers(self, member):
        member.door.stall()
        await asyncio.sleep(self.chance.uniform(0, PAST_THE_LEASE))
        self.chance.choice((member.door.cut, member.door.resume))()

    async def restart_database(self, _):
        await asyncio.to_thread(self.server.stop, crash=self.chance.random() < 0.5)
        await asyncio.sleep(self.chance.choice((0, 0, PAST_THE_LEASE)))
        await asyncio.to_thread(self.server.start)

    async def judge(self):
        machines = self.machines
        await self.workload.settle(60, poll=0.2)
        with contextlib.suppress(AssertionError):
            await until(lambda: not machines.leases(), timeout=10)
        counts = {"leases": len(machines.leases())}
        await asyncio.gather(*(member.process.stop() for member in self.members))
        with contextlib.suppress(AssertionError):
            await until(lambda: not machines.processes(), timeout=10)
        counts["processes"] = len(machines.processes())
        counts["crashes"] = sum(len(re.findall(CRASH, node.log)) for node in machines.servers)
        for table in ("sessions", "events", "memos"):
            ((counts[table],),) = postgres.query(machines.url, f"SELECT count(*) FROM {table}")
        self.history.gather(machines.folder)
        self.history.record("leftovers", counts=counts)
        return [*check(self.history, Terms(LIMITS, durable=True)), *_overlaps(self.history)]

    def _connect(self, user, tenant):
        first = user % len(NAMES)
        names = NAMES[first:] + NAMES[:first]
        return remoor.connect(list(map(self.machines.socket, names)), tenant=tenant)

    def _busiest(self):
        sql = "SELECT address FROM nodes JOIN leases ON node = id"
        held = Counter(address for (address,) in postgres.query(self.machines.url, sql))
        return max(self.members, key=lambda member: held[member.door.address])


def _streams():
    """Beside each plan, a user of each node streams, so that no fault finds the cluster idle."""
    turn = {"script": [["emit", 10, 0, 0.03], ["save"]], "follow": "events"}
    for user in (4, 5, 6):
        yield Step(0, user, "open", {"key": f"stream-{user % 2}"})
        yield from (Step(0.1 + 0.4 * number, user, "submit", turn) for number in range(4))


def _overlaps(history):
    """No fault excuses an agent that is still at work once its session has another."""
    last = {fact.agent: fact for fact in history.facts if fact.kind in ("ran", "finished")}
    for of_key in grouped((f for f in history.facts if f.kind == "born"), "key").values():
        for births in grouped(of_key, "tenant").values():
            for old, new in pairwise(births):
                if old.agent in last and last[old.agent].at > new.at:
                    yield f"two agents at once:\n{describe(new)}\n{describe(last[old.agent])}"


async def run(server, seed, faults, steps=30):
    """Returns the history, the violations found in it, and the nodes' logs."""
    async with contextlib.AsyncExitStack() as stack:
        url = stack.enter_context(server.database())
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="remoor-", dir="/tmp"))
        with mock.patch.dict(os.environ, {FOLDER: folder}):
            launcher = stack.enter_context(Launcher())
        machines = await stack.enter_async_context(Machines(launcher, folder, url))
        prepare(url, SHORT_LEASE)
        postgres.query(url, _DETOURS)
        members = [await _member(stack, machines, name) for name in NAMES]
        await asyncio.gather(*(member.start() for member in members))
        trial = Trial(server, machines, members, seed)
        for fault in faults:
            await trial.round(fault, steps)
        return trial.history, await trial.judge(), [node.log for node in machines.servers]


async def _member(stack, machines, name):
    reserved = stack.enter_context(socket.socket())  # It keeps the port ours between processes.
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    wire = await stack.enter_async_context(Wire(machines.url))
    door = await stack.enter_async_context(Proxy(f"tcp://127.0.0.1:{port}"))
    member = Member(machines, name, wire, port, door)
    detour = (member.peer_address, door.address)
    postgres.query(machines.url, "INSERT INTO detours VALUES (%s, %s)", *detour)
    return member


@click.command()
@click.option("--seed", default=1, help="Chooses the plans and the faults, but not their timing.")
@click.option("--rounds", default=30, help="Faults, each under a plan of its own: about 7 s each.")
def main(seed, rounds):
    """Kill, freeze and cut off three nodes, restart their database, and check the promises."""
    faults = [FAULTS[number % len(FAULTS)] for number in range(rounds)]
    random.Random(seed).shuffle(faults)
    with postgres.Server() as server:
        history, violations, logs = asyncio.run(run(server, seed, faults))
    kinds = Counter(fact.kind for fact in history.facts)
    endings = Counter(fact.status for fact in history.facts if fact.kind == "outcome")
    print(f"{rounds} faults, {kinds['call']} calls, {kinds['ran']} turns run; ends {dict(endings)}")
    print(*violations, f"{len(violations)} violations", sep="\n")
    if violations:
        with tempfile.NamedTemporaryFile("w", prefix="remoor-history-", delete=False) as file:
            print(history, *logs, sep="\n\n", file=file)
        sys.exit(f"the history and the nodes' logs are in {file.name}")


if __name__ == "__main__":
    main()
