"""Plays plans against any supervisor, and afterwards waits for it to come to rest."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from remoor import Client, RemoorError
from tests.checker.history import History
from tests.checker.plan import Step, tenant_of
from tests.checker.user import User

AUDITOR = -1
"""The user who inspects and closes what is left at the end."""


class Workload:
    """`connect(user, tenant)` gives a client that acts as `name_of(user)`, not yet connected."""

    def __init__(self, history: History, connect: Callable[[int, str], Client]):
        self.history = history
        self.connect = connect
        self.users: dict[int, User] = {}
        self._tokens = itertools.count(1)
        self._turn_counts: Counter[str] = Counter()
        self._calls: dict[asyncio.Task, None] = {}
        self._readers: dict[asyncio.Task, None] = {}
        self._crash: BaseException | None = None

    def new_token(self) -> str:
        return f"t{next(self._tokens)}"

    def new_turn_id(self, tenant: str) -> str:
        """All tenants use the same ids, so that a table that forgets the tenant mixes them up."""
        self._turn_counts[tenant] += 1
        return f"turn-{self._turn_counts[tenant]}"

    async def play(self, steps: Iterable[Step]) -> None:
        """Start each step at its time. Steps overlap, and the last ones go on after this."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        for step in steps:
            if (pause := began + step.at - loop.time()) > 0:
                await asyncio.sleep(pause)
            self.start(step)

    def start(self, step: Step) -> None:
        self.spawn(getattr(self.user(step.user), step.do)(**step.how))

    def user(self, number: int) -> User:
        if number not in self.users:
            self.users[number] = User(self, number, tenant_of(number))
        return self.users[number]

    def spawn(self, call) -> None:
        """Make a call in the background. `settle` waits for it."""
        self._spawn(call, self._calls)

    def watch(self, reading) -> None:
        """Read in the background. `settle` does not wait for that."""
        self._spawn(reading, self._readers)

    async def settle(self, patience: float = 120, poll: float = 1) -> None:
        """Call this when the faults are over. It waits until every call has returned and every
        session has been reaped, which must happen without anybody asking.

        It then reads each stored session once more and closes it, so that nothing should be left.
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
            self.spawn(user.revisit())  # Only the store remembers its turns now.
        while self._calls:
            await asyncio.wait(self._calls)
        for user in self.users.values():
            with suppress(RemoorError):
                await user.leave()
        for auditor in auditors:
            await asyncio.sleep(poll)  # The users' leaving may close sessions.
            while infos := await self._reaped([auditor], poll):
                self._take_census(auditor.tenant, infos)
                for info in infos:
                    with suppress(RemoorError):  # Its parent or retention may end it first.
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
        turns = [[turn.number, turn.id, turn.status] for turn in await session.turns(last=2**20)]
        await auditor.read_log(session, "start", False, 0)
        head = auditor.cursor.rpartition(".")
        seq = int(head[2]) if head[0] == session.id else 0
        self.history.record("audit", session=session.id, head=seq, turns=turns)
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
