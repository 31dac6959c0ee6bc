"""Plays plans against any supervisor, and afterwards waits for it to come to rest."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from contextlib import suppress

from remoor import Client, RemoorError
from tests.checker.history import History
from tests.checker.plan import Step, tenant_of
from tests.checker.user import User

AUDITOR = -1


class Workload:
    """`connect(user, tenant)` gives a client that is not yet connected."""

    def __init__(self, history: History, connect: Callable[[int, str], Client]):
        self.history = history
        self.connect = connect
        self.users: dict[int, User] = {}
        self._tokens = itertools.count(1)
        self._calls: dict[asyncio.Task, None] = {}
        self._readers: dict[asyncio.Task, None] = {}
        self._crash: BaseException | None = None

    def new_token(self) -> str:
        return f"t{next(self._tokens)}"

    async def play(self, steps: Iterable[Step]) -> None:
        """Start each step at its time. Steps overlap, and the last ones go on after this."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        for step in steps:
            if (pause := began + step.at - loop.time()) > 0:
                await asyncio.sleep(pause)
            self.start(step)

    def start(self, step: Step) -> None:
        if step.user not in self.users:
            self.users[step.user] = User(self, step.user, tenant_of(step.user))
        self._spawn(getattr(self.users[step.user], step.do)(**step.how), self._calls)

    def watch(self, reading) -> None:
        self._spawn(reading, self._readers)

    async def settle(self, patience: float = 120, poll: float = 1) -> None:
        """With the faults over, every call must return, and every session be reaped unasked.

        What is stored is then read once more and closed, so that nothing should be left.
        """
        tenants = sorted({user.tenant for user in self.users.values()})
        auditors = [User(self, AUDITOR, tenant) for tenant in tenants]
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._come_to_rest(auditors, poll)
                    self.history.record("final", at_rest=True)
                    return
            self.history.record("final", at_rest=False)
        finally:
            await self._stop([*self.users.values(), *auditors])

    async def _come_to_rest(self, auditors, poll):
        while self._calls:
            await asyncio.wait(self._calls)
        await self._reaped(auditors, poll)
        for user in self.users.values():
            with suppress(RemoorError):
                await user.leave()
        for auditor in auditors:
            await asyncio.sleep(poll)  # For what their leaving closes.
            while infos := await self._reaped([auditor], poll):
                self._take_census(auditor.tenant, infos)
                for info in infos:
                    with suppress(RemoorError):  # Its parent, or retention, may take it first.
                        await self._audit(auditor, info.key)

    async def _reaped(self, auditors, poll):
        while True:
            with suppress(RemoorError):
                infos = [info for auditor in auditors for info in await auditor.look()]
                if all(info.state == "hibernated" for info in infos):
                    return infos
            await asyncio.sleep(poll)

    def _take_census(self, tenant, infos):
        fields = ("parent", "children", "names", "queued", "questions", "holds")
        sessions = {info.key: {field: getattr(info, field) for field in fields} for info in infos}
        self.history.record("census", tenant=tenant, sessions=sessions)

    async def _audit(self, auditor, key):
        session = await auditor.open(key=key, role="caller", create=False)
        await auditor.read_log(session, "start", False, 0)
        head = auditor.cursor.rpartition(".")
        seq = int(head[2]) if head[0] == session.id else 0
        self.history.record("audit", session=session.id, head=seq)
        await auditor.close(session)

    async def _stop(self, users):
        tasks = [*self._calls, *self._readers]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        for user in users:
            with suppress(RemoorError):
                await user.leave()
        if self._crash:
            raise self._crash

    def _spawn(self, work, tasks):
        def done(task):
            del tasks[task]
            if not task.cancelled() and not isinstance(task.exception(), RemoorError | None):
                self._crash = task.exception()

        task = asyncio.create_task(work)
        tasks[task] = None
        task.add_done_callback(done)
