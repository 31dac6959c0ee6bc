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
from remoor.supervisor.store.schema import CONTENTS
from tests.checker import (
    AGENT,
    ALL,
    FOLDER,
    POLICY,
    History,
    Step,
    Terms,
    Violation,
    Workload,
    judge,
    plan,
)
from tests.checker.evidence import grouped
from tests.checker.history import describe
from tests.checker.machine import record_stalls
from tests.checker.plan import BYSTANDER, name_of
from tests.cluster.rig import SHORT_LEASE, Machines, Wire
from tests.durability.rig import Launcher
from tests.support import postgres
from tests.support.processes import descendants
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until

NAMES = ("a", "b", "c")
LIMITS = dataclasses.replace(POLICY, lease=SHORT_LEASE, start_timeout=10)
PAST_THE_LEASE = SHORT_LEASE * 1.5
FAULTS = ("kill", "freeze", "cut_from_database", "cut_from_peers", "restart_database")
BYSTANDERS = range(BYSTANDER, BYSTANDER + len(NAMES))
"""One user for each node, with a session of its own there."""
BYSTANDER_TURNS = 40
LOSES_USERS = ("disconnects", "delays", "rejects")
LOSES_SESSIONS = ("suspends", "restarts")
REJOIN_SECONDS = 1
"""How long the nodes may take to find that their database is back."""
CRASH = "session crashed|directory failed|Exception in callback|never retrieved"

# A node publishes the address at which it listens. This trigger publishes its proxy's instead.
_DETOURS = """
    CREATE TABLE detours (address TEXT, proxy TEXT);
    CREATE FUNCTION detour() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.address := (SELECT proxy FROM detours WHERE address = NEW.address); RETURN NEW;
    END $$;
    CREATE TRIGGER detour BEFORE INSERT ON nodes FOR EACH ROW EXECUTE FUNCTION detour()"""


class Member:
    """One node's place, with a proxy on its way to the database and one before its peer port."""

    def __init__(self, machines, name, wire, port, peer_proxy):
        self.machines, self.name, self.wire, self.peer_proxy = machines, name, wire, peer_proxy
        self.peer_address = f"tcp://127.0.0.1:{port}"
        self.process = None

    async def start(self):
        limits = {k: v for k, v in dataclasses.asdict(LIMITS).items() if v}
        self.process = await self.machines.node(
            self.name,
            AGENT,
            store=self.wire.url,
            peer_address=self.peer_address,
            **limits,
        )


class Trial:
    """Each fault is a method, and has ended when that returns."""

    def __init__(self, server, machines, members, seed, stack):
        self.server, self.machines, self.members = server, machines, members
        self.chance = random.Random(seed)
        self.history = History()
        self.workload = Workload(self.history, self._connect)
        self._stack = stack
        self._bystanders = set()
        """Those that are at work. One that a fault names finishes its turn and then rests."""
        self._routes = {}
        """A proxy for each user and node. It shows which node a user is connected to."""

    async def play(self, faults, steps):
        stalls = asyncio.create_task(record_stalls(self.history, self.machines.processes))
        self._stack.callback(stalls.cancel)
        for fault in faults:
            await self.round(fault, steps)

    async def round(self, fault, steps):
        both = sorted([*plan(self.chance, steps, wedges=False), *_streams()], key=lambda s: s.at)
        playing = asyncio.create_task(self.workload.play(both))
        self._bystanders = set(BYSTANDERS)
        bystanders = asyncio.gather(*map(self._stand_by, BYSTANDERS))
        try:
            await asyncio.sleep(self.chance.uniform(0.3, 1))
            await getattr(self, fault)(self._busiest())
            await playing
        finally:
            self._bystanders.clear()
        await asyncio.wait_for(bystanders, 2 * PATIENCE)

    async def _stand_by(self, number):
        """It leaves after each fault. Otherwise all three would drift to the same node."""
        user = self.workload.user(number)
        await user.stand_by(lambda: number in self._bystanders, pause=0.05)
        await user.leave()

    async def kill(self, member):
        async with self._harming("kill", member, ("disconnects",), ("kills",), LOSES_SESSIONS):
            await member.process.kill()
            # Its sessions stay with it until its lease has run out.
            await asyncio.gather(member.start(), self._last(PAST_THE_LEASE))

    async def freeze(self, member):
        async with self._harming("freeze", member, LOSES_USERS, ("kills",), LOSES_SESSIONS):
            member.process.signal(signal.SIGSTOP)
            await self._last(PAST_THE_LEASE)
            member.process.signal(signal.SIGCONT)

    async def cut_from_database(self, member):
        to_sessions = (*LOSES_SESSIONS, "slows", "refuses")
        async with self._harming("cut_from_database", member, LOSES_USERS, ("kills",), to_sessions):
            member.wire.sever()
            await self._last(PAST_THE_LEASE)
            member.wire.mend()

    async def cut_from_peers(self, member):
        """Other nodes cannot reach this one. Its turns must go on, and no call may fail."""
        async with self._harming("cut_from_peers", member, (), (), LOSES_SESSIONS):
            member.peer_proxy.stall()
            await self._last(self.chance.uniform(0, PAST_THE_LEASE))
            self.chance.choice((member.peer_proxy.cut, member.peer_proxy.resume))()

    async def restart_database(self, _):
        self._bystanders.clear()
        harms = dict.fromkeys(("disconnects", "slows", "refuses", *LOSES_SESSIONS), ALL)
        with self.history.during("restart_database", kills=self.machines.processes(), **harms):
            await asyncio.to_thread(self.server.stop, crash=self.chance.random() < 0.5)
            await asyncio.sleep(self.chance.choice((0, 0, PAST_THE_LEASE)))
            await asyncio.to_thread(self.server.start)
            await asyncio.sleep(REJOIN_SECONDS)

    @contextlib.asynccontextmanager
    async def _harming(self, name, member, to_users, to_processes, to_sessions):
        """Record a fault of one node. It may do the given harms to the users that are connected to
        that node, to the node's processes, and to the sessions that it holds. They are looked up
        again and again, since more can come to the node while the fault lasts."""
        users, processes, sessions, pid = set(), set(), set(), member.process.pid
        routes = [(user, via) for (user, node), via in self._routes.items() if node == member.name]
        accepted = {user: via.accepted for user, via in routes}
        sql = "SELECT tenant, key FROM leases JOIN nodes ON node = id WHERE address = %s"

        def look_up():
            for (user, node), via in self._routes.items():
                if node == member.name and (
                    via.connections or via.accepted > accepted.get(user, 0)
                ):
                    users.add(user)
                    self._bystanders.discard(user)
            rows = postgres.query(self.machines.url, sql, member.peer_proxy.address)
            sessions.update((tenant.decode(), key.decode()) for tenant, key in rows)

        async def keep_looking():
            while True:
                await asyncio.sleep(0.2)
                look_up()

        harms = dict.fromkeys(to_users, users) | dict.fromkeys(to_sessions, sessions)
        look_up()
        processes.update(descendants(pid))
        with self.history.during(name, **harms, **dict.fromkeys(to_processes, processes)):
            looking = asyncio.create_task(keep_looking())
            try:
                yield
            finally:
                looking.cancel()
            look_up()

    async def _last(self, seconds):
        """Let a fault last this long and, on a slow machine, until bystanders have worked in it."""
        facts, seen = self.history.facts, len(self.history.facts)

        def enough():
            turns = sum(f.kind == "outcome" and f.tenant == "calm" for f in facts[seen:])
            return turns >= BYSTANDER_TURNS or not self._bystanders

        await asyncio.sleep(seconds)
        with contextlib.suppress(AssertionError):  # If they are stuck, the checker will say so.
            await until(enough, timeout=PATIENCE / 3)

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
        for table in ("sessions", *CONTENTS):
            ((counts[table],),) = postgres.query(machines.url, f"SELECT count(*) FROM {table}")
        self.history.gather(machines.folder)
        self.history.record("leftovers", counts=counts)
        terms = Terms(LIMITS, durable=True, call_timeout=PATIENCE, clustered=True)
        verdict = judge(self.history, terms)
        verdict.violations.extend(_overlaps(self.history))
        return verdict

    async def _connect(self, user, tenant):
        first = user % len(NAMES)
        names = NAMES[first:] + NAMES[:first]
        for name in names:
            if (user, name) not in self._routes:
                proxy = Proxy(self.machines.socket(name), self.machines.folder)
                self._routes[user, name] = await self._stack.enter_async_context(proxy)
        addresses = [self._routes[user, name].address for name in names]
        return await remoor.connect(addresses, tenant=tenant, user=name_of(user), timeout=PATIENCE)

    def _busiest(self):
        sql = "SELECT address FROM nodes JOIN leases ON node = id"
        held = Counter(address for (address,) in postgres.query(self.machines.url, sql))
        return max(self.members, key=lambda member: held[member.peer_proxy.address])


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
                    both = f"{describe(new)}\n{describe(last[old.agent])}"
                    yield Violation("one at a time", "two agents at once", both)


async def run(server, seed, faults, steps=30):
    """Returns the history, the checker's verdict on it, and the nodes' logs."""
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
        trial = Trial(server, machines, members, seed, stack)
        await trial.play(faults, steps)
        return trial.history, await trial.judge(), [node.log for node in machines.servers]


async def _member(stack, machines, name):
    reserved = stack.enter_context(socket.socket())  # This keeps the port across restarts.
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    wire = await stack.enter_async_context(Wire(machines.url))
    peer_proxy = await stack.enter_async_context(Proxy(f"tcp://127.0.0.1:{port}"))
    member = Member(machines, name, wire, port, peer_proxy)
    detour = (member.peer_address, peer_proxy.address)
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
        history, (violations, coverage), logs = asyncio.run(run(server, seed, faults))
    kinds = Counter(fact.kind for fact in history.facts)
    endings = Counter(fact.status for fact in history.facts if fact.kind == "outcome")
    print(f"{rounds} faults, {kinds['call']} calls, {kinds['ran']} turns run; ends {dict(endings)}")
    print(coverage, *violations, f"{len(violations)} violations", sep="\n")
    if violations:
        with tempfile.NamedTemporaryFile("w", prefix="remoor-history-", delete=False) as file:
            print(history, *logs, sep="\n\n", file=file)
        sys.exit(f"the history and the nodes' logs are in {file.name}")
    if lenient := coverage.shortfall():
        sys.exit(f"the run does not count: {lenient}")


if __name__ == "__main__":
    main()
