"""Scopes, and the keys by which a later attempt finds what an earlier one recorded.

The turn is a scope, and so is each step. A call's key is its scope's key, its kind, its name, and
how often that name has been called in the scope before:

    /step:look%20up:0
    /step:research:0/step:search:2

So a key does not depend on calls with other names. Those can run concurrently, and new code can
add them without disturbing the turns that are under way.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from urllib.parse import quote

from remoor._client.derived_ids import derive_id
from remoor._tracing import step_span
from remoor.protocol.errors import RemoorError

MAX_KEY_CHARS = 16 * 1024

_current: ContextVar["Scope | None"] = ContextVar("remoor_scope", default=None)
_callers: ContextVar[tuple[int, ...]] = ContextVar("remoor_step_callers", default=())
"""The ids of the tasks that have called a step, among this one and those that created it."""


class Scope:
    """`seed` differs for every incarnation, turn and checkpoint. `owner` is the turn object."""

    def __init__(
        self, owner: object, seed: str, parent: "Scope | None" = None, name: str = ""
    ) -> None:
        self.owner = owner
        self.seed = seed
        self.parent = parent
        self.name = name
        self.key: str = parent.next_key("step", name) if parent else ""
        self.under_way = 0
        """How many steps, questions and sleeps are under way directly in this scope."""
        self.finished = False
        self.running_names: set[str] = set()
        self._calls: Counter[tuple[str, str]] = Counter()
        self._last_callers: dict[str, asyncio.Task[object]] = {}

    @property
    def step_key(self) -> str:
        return self.digest(self.key)

    @property
    def is_unused(self) -> bool:
        return not self._calls

    def digest(self, key: str) -> str:
        """A short form of a key, which no other turn or checkpoint has."""
        return blake2b(f"{self.seed}{key}".encode(), digest_size=16).hexdigest()

    def next_key(self, kind: str, name: str = "") -> str:
        count = self._calls[kind, name]
        key = f"{self.key}/{kind}:{quote(name, safe='')}:{count}"
        if len(key) > MAX_KEY_CHARS:
            raise RemoorError("capacity", "steps are nested too deeply; use a loop instead")
        self._calls[kind, name] = count + 1
        return key

    def child(self, name: str) -> "Scope":
        return Scope(self.owner, self.seed, self, name)

    def claim_name(self, name: str, task: asyncio.Task[object] | None) -> None:
        """Refuse a step's name if another task or thread is using it.

        The two could reach it in the other order in the next attempt, and would then get each
        other's results. The task that created this one is no such risk, because it came first.
        """
        last = self._last_callers.get(name)
        rival = last is not None and not last.done() and id(last) not in _callers.get()
        if rival or name in self.running_names:
            raise RemoorError(
                "invalid",
                f"two tasks or threads use the step name {name!r} at once; put the item in the"
                " name, or wrap each branch in a step of its own",
            )
        if task:
            self._last_callers[name] = task
            if id(task) not in _callers.get():
                _callers.set((*_callers.get(), id(task)))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make this step the scope of the running code, and of the tasks and threads it starts."""
        scope_token, id_token = _current.set(self), derive_id.set(self._derive_id)
        try:
            with step_span(self.name):
                yield
        finally:
            _current.reset(scope_token)
            derive_id.reset(id_token)

    def _derive_id(self, kind: str) -> str | None:
        if self.finished:  # The caller is a task that has outlived the step.
            return None
        count = self._calls["id", kind]
        self._calls["id", kind] = count + 1
        return f"{self.step_key}-{count}"


def current_step(owner: object) -> Scope | None:
    """Return the innermost step of a turn that the running code is inside, if there is one.

    A task may outlive the step that started it, and then belongs to the scope around that step.
    """
    scope = _current.get()
    while scope and scope.finished:
        scope = scope.parent
    return scope if scope and scope.parent and scope.owner is owner else None
